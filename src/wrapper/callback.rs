//! The receiving end of ccache's call back: restores the call that the first guard got, less ccache. ccache calls
//! once to preprocess, and after a miss again to compile.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::args::response::{self, Quoting};
use super::execute::Executed;
use super::plan::ccache::{DEPEND_VARIABLE, DONE_BUT_NOT_TO_BE_STORED, HANDOVER_VARIABLE, SAVED_PREFIX};
use super::plan::{is_key_option, not_cached};
use super::process::{self, EnvChange};
use super::request::{Caller, OuterCache, Request};
use super::{assembly, outer_cache};
use crate::support::env::Env;
use crate::support::{message, os};

pub struct Restored {
    /// The user's own prefix, the compiler and its arguments.
    pub words: Vec<OsString>,
    /// The environment as the first guard had it.
    pub env: Env,
    /// What turns this process's environment into that one.
    pub changes: Vec<EnvChange>,
    pub cache: OuterCache,
}

/// `None` unless ccache is calling back.
pub fn restore(words: &[OsString], env: &Env) -> Result<Option<Restored>> {
    let Some(handover) = env.get(HANDOVER_VARIABLE) else { return Ok(None) };
    // On Windows, ccache may have moved the key into a response file.
    let may_hold_key = |word: &OsString| is_key_option(word) || (cfg!(windows) && os::bytes(word).starts_with(b"@"));
    if !words.iter().any(may_hold_key) {
        return Ok(None);
    }
    process::die_with_parent();
    let changes = saved_variables(env);
    let mut handed = response::split(os::bytes(handover), Quoting::Gnu).into_iter().map(os::from_bytes);
    let ccache = handed.next().context("HIPCC_GUARD_REENTRY is the guard's own variable; unset it")?;

    // The guard has taken the place of the user's own prefix, such as distcc.
    let setting = if words.iter().any(|word| word == "-E") { "prefix_command_cpp" } else { "prefix_command" };
    let prefix = outer_cache::ccache_setting(&ccache, setting, &changes);
    let mut restored: Vec<OsString> =
        prefix.fields_with(|letter| letter.is_ascii_whitespace()).map(os::from_bytes).collect();
    let end_of_options = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let (options, inputs) = words.split_at(end_of_options);
    restored.extend(options.iter().filter(|word| !is_key_option(word)).cloned());
    restored.extend(handed);
    restored.extend_from_slice(inputs);

    let cache = if env.has(DEPEND_VARIABLE) { OuterCache::CcacheInDependMode } else { OuterCache::Ccache };
    let mut env = env.clone();
    for change in &changes {
        env.0.retain(|(name, _)| *name != change.name);
        if let Some(value) = &change.value {
            env.0.push((change.name.clone(), value.clone()));
        }
    }
    Ok(Some(Restored { words: restored, env, changes, cache }))
}

/// Puts back each variable that the first guard changed for ccache, and removes its messages.
fn saved_variables(env: &Env) -> Vec<EnvChange> {
    let mut changes = vec![EnvChange::remove(HANDOVER_VARIABLE)];
    for (name, value) in &env.0 {
        if let Some(original @ [_, ..]) = os::bytes(name).strip_prefix(SAVED_PREFIX.as_bytes()) {
            let value = if value.is_empty() { None } else { Some(value.clone()) };
            changes.push(EnvChange { name: os::from_bytes(original), value });
            changes.push(EnvChange::remove(name));
        }
    }
    changes
}

/// How a guard that ccache has called to compile must end. It keeps ccache from storing a result that its key does
/// not answer for.
pub fn final_status(request: &Request, finished: &Executed) -> ExitStatus {
    if request.caller != Caller::CcacheCallback || !finished.status.success() {
        return finished.status;
    }
    let has_directive = |path: &&PathBuf| fs::read(path).is_ok_and(|text| assembly::assembly_reads_file(&text));
    let goes_by_depfile = request.outer_cache == Some(OuterCache::CcacheInDependMode);
    let with_directive = finished.inputs.files.iter().filter(|_| goes_by_depfile).find(has_directive);
    if let Some(file) = with_directive {
        message::notice(format_args!("{}, in {}", not_cached(assembly::ASSEMBLY_HIDES_FILES), os::show(file)));
    }
    if with_directive.is_some() || finished.inputs.saw_edit {
        process::status_of(DONE_BUT_NOT_TO_BE_STORED)
    } else {
        finished.status
    }
}
