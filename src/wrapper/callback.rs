//! The receiving end of ccache's call back: restores the call that the first guard got, less ccache.

use std::ffi::OsString;

use anyhow::{Context, Result};

use super::command::EnvChange;
use super::driver::response::{self, Quoting};
use super::plan::ccache::{HANDOVER_VARIABLE, SAVED_PREFIX};
use super::plan::is_key_option;
use super::process;
use crate::support::env::Env;
use crate::support::os;

pub struct Restored {
    /// The user's own prefix, the compiler and its arguments.
    pub words: Vec<OsString>,
    /// The environment as the first guard had it.
    pub env: Env,
    /// What turns this process's environment into that one.
    pub changes: Vec<EnvChange>,
}

/// `None` unless ccache is calling back.
pub fn restore(words: &[OsString], env: &Env) -> Result<Option<Restored>> {
    let Some(handover) = env.get(HANDOVER_VARIABLE) else { return Ok(None) };
    // On Windows, ccache may have moved the key into a response file.
    let may_hold_key = |word: &OsString| is_key_option(word) || (cfg!(windows) && os::bytes(word).starts_with(b"@"));
    if !words.iter().any(may_hold_key) || words.iter().any(|word| word == "-E") {
        return Ok(None);
    }
    process::die_with_parent();
    let changes = saved_variables(env);
    let mut handed = response::split(os::bytes(handover), Quoting::Gnu).into_iter().map(os::from_bytes);
    let ccache = handed.next().context("HIPCC_GUARD_REENTRY is the guard's own variable; unset it")?;

    let mut restored = users_prefix(ccache, &changes);
    let end_of_options = words.iter().position(|word| word == "--").unwrap_or(words.len());
    let (options, inputs) = words.split_at(end_of_options);
    restored.extend(options.iter().filter(|word| !is_key_option(word)).cloned());
    restored.extend(handed);
    restored.extend_from_slice(inputs);

    let mut env = env.clone();
    for change in &changes {
        env.0.retain(|(name, _)| *name != change.name);
        if let Some(value) = &change.value {
            env.0.push((change.name.clone(), value.clone()));
        }
    }
    Ok(Some(Restored { words: restored, env, changes }))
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

/// The user's own `prefix_command`, such as distcc, whose place the guard has taken.
fn users_prefix(ccache: OsString, changes: &[EnvChange]) -> Vec<OsString> {
    // Not through duct, whose threads would come before the supervisor.
    let mut question = std::process::Command::new(ccache);
    question.args(["--get-config", "prefix_command"]);
    EnvChange::apply_all(changes, &mut question);
    let answer = question.output().map(|output| output.stdout).unwrap_or_default();
    answer.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).map(os::from_bytes).collect()
}
