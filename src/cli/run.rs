//! `run`: guards a whole build, and says what that did.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result};

use super::status::Status;
use super::{cmake_dir, stats};
use crate::formats::record;
use crate::release::views::stats::Summary;
use crate::release::views::text;
use crate::support::env::Env;
use crate::support::stamp::Stamp;
use crate::support::{folders, message, os};
use crate::wrapper::settings::{self, Compress, Name, Settings};
use crate::wrapper::{self, Surroundings, aftermath, cmake, ledger};

/// A list of files in a message is cut off after this many.
const MAX_NAMED: usize = 20;
/// The options by which a build tool is told of a folder to build in.
const FOLDER_OPTIONS: [&str; 4] = ["-C", "-B", "--build", "--directory"];

#[derive(clap::Args)]
pub struct Args {
    /// Any of the guard's settings, and then the build command
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

/// Ends as the build did, unless the build cannot be started.
pub fn run(args: &Args) -> Result<Status> {
    let (flags, rest) = settings::split_leading_flags(&args.words);
    let command = rest.strip_prefix(&["--".into()]).unwrap_or(rest);
    let (program, arguments) = command.split_first().context("no command is given; try `hipcc-guard run -- make`")?;

    let env = Env::capture();
    let guard = std::env::current_exe().context("cannot tell where this program is")?;
    let settings = Settings::read(flags, &env)?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder (set TMPDIR to a writable one)")?;
    let scratch_path = std::path::absolute(scratch.path())?;
    let home = folders::links(&env).map(std::path::absolute).transpose()?;
    let here = dunce::canonicalize(".").context("cannot tell the working folder")?;
    let ledgers = home.as_ref().map(|home| home.join("ledger"));
    let own_ledger = ledgers.as_ref().context("there is no home folder").and_then(|all| ledger::open(all, &here));
    let find_stale =
        || ledgers.iter().flat_map(|all| ledger::find_stale(all, &build_folders(&here, command))).collect::<Vec<_>>();
    backdate(&find_stale());

    let report = scratch_path.join("record");
    let surroundings = Surroundings {
        guard: &guard,
        home: home.as_ref().unwrap_or(&scratch_path),
        scratch: &scratch_path,
        report: &report,
        ledger: own_ledger.as_deref().ok(),
        cmake_script: &cmake_dir::in_usual_place(&guard)?.join("HipccGuardRun.cmake"),
        flags,
        env: &env,
        has_warned: Once::new(),
    };
    let changes = surroundings.set_up()?;
    let program = surroundings.in_mirror(program)?;
    File::create(&report)?;
    // By the clock of the file systems, which lags behind the system's.
    let start = Stamp::of(&report).unwrap_or_default();
    let status = wrapper::run_build(&program, arguments, &changes)?;

    match stats::summarise(&report) {
        Ok((summary, damaged)) => {
            print(&summary, command, status.success(), &env);
            if damaged.count > 0 {
                message::warning(format_args!("{} commands are not counted; was the disk full?", damaged.count));
            }
            if let Err(error) = &own_ledger
                && summary.hip_compiles > 0
            {
                message::warning(format_args!(
                    "a header edit will not rebuild the outputs whose rules ask for no depfile: {error:#}; \
                     HIPCC_GUARD_CACHE_DIR names another place"
                ));
            }
        }
        Err(error) => message::warning(format_args!("there is no summary: {}: {error:#}", os::show(&report))),
    }
    name_stale(&find_stale(), &here);
    if settings.compress != Compress::Off {
        name_plain_code(&build_folders(&here, command), &start);
    }
    // A run around this one counts these commands too. If it has ended, its file is gone.
    if let Some(outer) = env.path(&Name::Report.variable()) {
        let _ = File::options().append(true).open(outer).and_then(|file| record::append(file, &fs::read(&report)?));
    }
    drop(scratch);
    wrapper::exit_like(status)
}

/// The working folder first, and then any other that the command says it builds in.
fn build_folders(here: &Path, command: &[OsString]) -> Vec<PathBuf> {
    let mut folders = vec![here.to_owned()];
    for named in named_folders(command).into_iter().filter_map(|folder| dunce::canonicalize(folder).ok()) {
        if named.is_dir() && !folders.iter().any(|folder| named.starts_with(folder)) {
            folders.push(named);
        }
    }
    folders
}

fn named_folders(command: &[OsString]) -> Vec<PathBuf> {
    let value = |index: usize| match FOLDER_OPTIONS
        .iter()
        .find_map(|option| os::bytes(&command[index]).strip_prefix(option.as_bytes()))?
    {
        [] => command.get(index + 1).map(PathBuf::from),
        [b'=', joined @ ..] | joined => Some(os::from_bytes(joined).into()),
    };
    (1..command.len()).filter_map(value).collect()
}

fn backdate(stale: &[ledger::Stale]) {
    let mut count = 0;
    for output in stale {
        match output.backdate() {
            Ok(()) => count += 1,
            Err(error) => message::warning(format_args!("a stale output cannot be backdated: {error:#}")),
        }
    }
    if count > 0 {
        message::notice(format_args!("outputs that are backdated, since their headers have changed: {count}"));
    }
}

fn name_stale(stale: &[ledger::Stale], here: &Path) {
    let shown = |path: &Path| os::show(path.strip_prefix(here).unwrap_or(path));
    let names = stale.iter().map(|it| format!("{} ({} has changed)", shown(&it.output), shown(&it.changed)));
    warn_of_each("these outputs are still stale; build them, or remove them", names.collect());
}

fn name_plain_code(folders: &[PathBuf], start: &Stamp) {
    let findings = aftermath::find_plain_code(folders, start);
    let prefix = format!("{}/", os::slashed(&folders[0]));
    let shown = |name: &str| name.strip_prefix(&prefix).unwrap_or(name).to_owned();
    warn_of_each(
        "the build wrote uncompressed GPU code; name `hip-guard` as the compiler of these files, or run `hipcc-guard shrink`",
        findings.plain.iter().map(|name| shown(name)).collect(),
    );
    warn_of_each(
        "the build wrote files that could not be checked for uncompressed GPU code",
        findings.unread.iter().map(|(name, cause)| format!("{} ({cause})", shown(name))).collect(),
    );
}

fn warn_of_each(heading: &str, mut lines: Vec<String>) {
    let left_out = lines.split_off(lines.len().min(MAX_NAMED)).len();
    lines.extend((left_out > 0).then(|| format!("and {left_out} more")));
    if !lines.is_empty() {
        message::warning(format_args!("{heading}:\n  {}", lines.join("\n  ")));
    }
}

fn print(summary: &Summary, command: &[OsString], has_succeeded: bool, env: &Env) {
    if summary.commands > 0 {
        // With stderr closed there is nobody to tell.
        let _ = write!(io::stderr(), "\n{}", text::render(&summary.document()));
    }
    let is_configured = has_succeeded && only_configures(command) && unguarded_cmake_folder(command).is_none();
    match (is_configured, summary.saw_no_hip()) {
        (true, true) => message::notice("no HIP compile reached the guard, since the command only configures"),
        (true, false) => message::notice("the command only configures, so these were trials of the compiler"),
        (false, true) => {
            let cause = likely_cause(command, has_succeeded, summary.commands, env);
            message::warning(format_args!("no HIP compile reached the guard. {cause}"));
        }
        (false, false) => {}
    }
}

fn only_configures(command: &[OsString]) -> bool {
    match os::program_name(&command[0]).as_str() {
        "cmake" => cmake::configures(&command[1..]),
        "meson" => command.iter().any(|word| word == "setup"),
        _ => false,
    }
}

fn likely_cause(command: &[OsString], has_succeeded: bool, commands_seen: u64, env: &Env) -> String {
    const OTHER_WAYS: &str = "or it calls clang by its path; then name `hip-guard` as the compiler";
    let program = os::program_name(&command[0]);
    if let Some(folder) = unguarded_cmake_folder(command) {
        format!("CMake configured {} without the guard; configure it again under `hipcc-guard run`", os::show(&folder))
    } else if matches!(env.text("HIP_PLATFORM"), Some("nvidia" | "nvcc")) {
        "Under HIP_PLATFORM=nvidia, hipcc runs nvcc".to_owned()
    } else if !has_succeeded {
        "The build probably failed before it came to one".to_owned()
    } else if ["docker", "podman", "ssh", "sudo", "bazel", "bazelisk"].contains(&program.as_str()) {
        format!("{program} does not pass the environment on to the compiles; put `hipcc-guard run` inside it")
    } else if commands_seen > 0 {
        format!("Other commands did, so either the build had no HIP source to compile, {OTHER_WAYS}")
    } else {
        format!("Either the build was up to date, or it clears the environment, {OTHER_WAYS}")
    }
}

/// A CMake build folder that the command names or runs in, and whose cache knows nothing of the guard.
fn unguarded_cmake_folder(command: &[OsString]) -> Option<PathBuf> {
    let named = command[1..].iter().map(PathBuf::from).chain(named_folders(command));
    let is_unguarded = |folder: &PathBuf| cmake::Cache::of(folder).is_some_and(|cache| !cache.names_guard("CMAKE_"));
    named.filter(|folder| folder != Path::new("")).chain([PathBuf::from(".")]).find(is_unguarded)
}
