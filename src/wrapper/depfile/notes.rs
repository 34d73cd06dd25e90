//! Tells a build tool of the headers that a compile has read, where the command's own depfile would not: through
//! `run`'s [ledger], or through the depfile that the CMake files have given to a rule.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::syntax::{self, DepName, RuleStyle};
use super::{lacks_depfile, ledger, options_for_own_depfile, written_depfiles};
use crate::support::key::Key;
use crate::support::{atomic, message, os};
use crate::wrapper::args::{Headers, Invocation};
use crate::wrapper::process::{self, Supervisor};
use crate::wrapper::request::{Caller, Request};
use crate::wrapper::toolchain::Toolchain;

/// In a rule's directory: its depfile, which is all the other files there, one for each compile.
const RULE_DEPFILE: &str = "rule.d";

/// The directory of a depfile that the guard has asked for itself.
pub struct OwnDepfile {
    _dir: TempDir,
}

/// Gives a command without a depfile one of the guard's own, if its headers are wanted. That takes the way of any
/// depfile, through caches and parts.
pub fn ask_for_depfile(request: &mut Request, toolchain: &Toolchain, supervisor: &Supervisor) -> Option<OwnDepfile> {
    let is_wanted = request.settings.ledger.is_some() || request.settings.rule_folder.is_some();
    if !is_wanted || request.caller != Caller::User || !lacks_depfile(request, toolchain) {
        return None;
    }
    let dir = process::temporary_dir(supervisor)?;
    let options = options_for_own_depfile(request.invocation.dialect, Headers::All, &dir.path().join("own.d"));
    request.invocation.prepend(&options, &request.env);
    Some(OwnDepfile { _dir: dir })
}

/// Call it once the compile that began at `started` has succeeded.
pub fn note_compile(request: &Request, own_depfile: Option<&OwnDepfile>, started: SystemTime) -> Result<()> {
    let outputs = request.invocation.outputs();
    if request.settings.rule_folder.is_some() {
        return note_for_rule(request, &files_read(request)?);
    }
    if let (Some(ledger), Some(_)) = (&request.settings.ledger, own_depfile)
        && let Err(error) = files_read(request).and_then(|inputs| ledger::note(ledger, &outputs, &inputs, started))
    {
        let names: Vec<String> = outputs.iter().map(os::show).collect();
        message::warning(format_args!("a header edit will not rebuild {}: {error:#}", names.join(", ")));
    }
    Ok(())
}

/// For a command that is only forwarded. Its rule needs a depfile all the same.
pub fn note_forwarded(request: &Request) -> Result<()> {
    note_for_rule(request, &[])
}

/// The absolute paths in the command's depfiles, each once, and the source first. They are read from the files, since
/// ccache or clang may have written those, and this guard has then run no pass.
fn files_read(request: &Request) -> Result<Vec<PathBuf>> {
    let call = &request.invocation;
    let mut files = Vec::new();
    // clang alone may have written none, and the guard has then said so.
    for text in written_depfiles(call).into_iter().filter_map(|path| fs::read(path).ok()) {
        for name in syntax::prerequisites(&text) {
            files.push(std::path::absolute(call.resolve(os::from_bytes(name)))?);
        }
    }
    let mut seen: HashSet<PathBuf> = HashSet::new();
    files.retain(|file| file.is_file() && seen.insert(file.clone()));
    Ok(files)
}

fn note_for_rule(request: &Request, files: &[PathBuf]) -> Result<()> {
    let (Some(dir), Some(output)) = (&request.settings.rule_folder, &request.settings.rule_output) else {
        return Ok(());
    };
    fs::create_dir_all(dir).with_context(|| atomic::cannot_write(dir))?;
    let lasting = files.iter().filter(|file| !is_generated_source(file, dir, &request.invocation));
    let mut names: Vec<DepName> = lasting.map(|file| os::bytes(file).to_vec()).collect();
    // A rule whose depfile is empty would run in every build.
    names.extend(names.is_empty().then(|| os::bytes(&request.guard).to_vec()));
    let style = RuleStyle { targets: vec![syntax::quote(os::bytes(output))], ..RuleStyle::default() };

    let mut compile = Key::default();
    compile.add("folder", std::env::current_dir().unwrap_or_default());
    compile.add_each("input", request.invocation.inputs.iter().map(|input| &input.path));
    compile.add_each("output", request.invocation.outputs());
    atomic::write(&dir.join(compile.finish()), &syntax::render(&style, &[names], &[]))?;

    let mut of_each_compile = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| os::show(dir))?.flatten() {
        if entry.file_name() != RULE_DEPFILE && !atomic::is_temporary(&entry.file_name()) {
            of_each_compile
                .push(syntax::prerequisites(&fs::read(entry.path()).with_context(|| os::show(&entry.path()))?));
        }
    }
    atomic::write(&dir.join(RULE_DEPFILE), &syntax::render(&style, &of_each_compile, &[]))
}

/// Whether the file is a source in CMake's binary directory. The rule may have made it, and may remove it again. If
/// another rule makes it, this one names it already.
fn is_generated_source(file: &Path, rule_folder: &Path, call: &Invocation) -> bool {
    let mut sources = call.inputs.iter().filter_map(|input| std::path::absolute(call.resolve(&input.path)).ok());
    // The rule's directory is `CMakeFiles/hipcc-guard/NAME`.
    let binary_dir = rule_folder.ancestors().nth(3).filter(|dir| !dir.join("CMakeLists.txt").exists());
    let is_inside = |dir: &Path| {
        let real_paths = dunce::canonicalize(file).ok().zip(dunce::canonicalize(dir).ok());
        real_paths.is_some_and(|(file, dir)| file.starts_with(dir))
    };
    sources.any(|source| source == file) && binary_dir.is_some_and(is_inside)
}
