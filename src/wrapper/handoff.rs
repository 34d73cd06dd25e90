//! What one guard hands to another. A command may pass through several: behind a launcher, through ccache's call back,
//! as the parts of a split compile, or under `run`.
//!
//! A guard that starts another itself gives it [flags](second_guard). Where other programs come between them, it sets
//! private variables, which are the [`Handoff`] and are spelled nowhere else.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::args::Family;
use super::args::response::{self, Quoting};
use super::plan::{CompilePlan, PlanAction, Remarks};
use super::process::EnvChange;
use super::request::Request;
use super::settings::{Setting, Settings};
use crate::support::env::Env;
use crate::support::os;

/// As the first argument: a guard is calling, and a compiler follows whatever this program is named.
pub const HANDOFF_FLAG: &str = "--guard-relayed";

const ACTIVE: &str = "HIPCC_GUARD_ACTIVE";
const PART: &str = "HIPCC_GUARD_PART";
const HOST_STUB: &str = "HIPCC_GUARD_HOST_STUB";
const RECC: &str = "HIPCC_GUARD_RECC";
const REMOTE_NOTE: &str = "HIPCC_GUARD_REMOTE_NOTE";
const DEPTH: &str = "HIPCC_GUARD_DEPTH";
const REENTRY: &str = "HIPCC_GUARD_REENTRY";
/// Stands before the name of a saved variable. The value is empty if that was unset.
const SAVED_PREFIX: &str = "HIPCC_GUARD_SAVED_";
const CACHE_FOR_PARTS: &str = "HIPCC_GUARD_CACHE_FOR_PARTS";
/// cmake/HipccGuardRunProject.cmake reads it too.
const OWNS_CLANG_PATH: &str = "HIPCC_GUARD_OWNS_CLANG_PATH";
const CMAKE_SCRIPT: &str = "HIPCC_GUARD_CMAKE_SCRIPT";

/// What a guard hears from those above it, or says to those below. The default says nothing.
#[derive(Debug, Default, PartialEq)]
pub struct Handoff {
    /// A guard is in charge of the command, so any below it stands back. Set for everything that a working guard runs.
    pub is_active: bool,
    /// The command is one part of a split compile.
    pub is_part: bool,
    /// For a part that writes an object of which only the GPU code is used: a source that the host's job may
    /// compile in place of the user's.
    pub host_stub: Option<PathBuf>,
    /// For a part, or the guard that ccache calls back: the recc that has been taken out of the command.
    pub recc: Option<OsString>,
    /// For a part that is to be sent there: the file for its [note](super::remote::note).
    pub remote_note: Option<PathBuf>,
    /// How many guards have searched for a compiler on the way here.
    pub depth: Option<u32>,
    /// For the guard that ccache calls back.
    pub reentry: Option<Reentry>,
    /// For the same guard: what puts back the variables that were changed for ccache alone.
    pub saved: Vec<EnvChange>,
    /// For the same guard, if it splits the compile: ccache and its own options, to put before each part.
    pub cache_for_parts: Vec<OsString>,
    /// From `run`: `HIP_CLANG_PATH` is its own, and not the user's.
    pub owns_clang_path: bool,
    /// From `run`: the script that a CMake configure gets with `-C`. Unlike a toolchain file or a launcher, there may
    /// be any number of those, so it takes no place that the project could want.
    pub cmake_script: Option<PathBuf>,
}

/// The part of a command that ccache does not pass on.
#[derive(Debug, PartialEq)]
pub struct Reentry {
    /// The path of the ccache that calls back. Only a value that no guard has written lacks it.
    pub ccache: Option<OsString>,
    /// The guard's settings, and the arguments that were kept from ccache.
    pub args: Vec<OsString>,
}

impl Handoff {
    pub fn active() -> Handoff {
        Handoff { is_active: true, ..Handoff::default() }
    }

    pub fn read(env: &Env) -> Handoff {
        let reentry = env.get(REENTRY).map(|value| {
            let mut words = split_words(value).into_iter();
            Reentry { ccache: words.next(), args: words.collect() }
        });
        let restoring = |(name, value): &(OsString, OsString)| {
            let name = os::bytes(name).strip_prefix(SAVED_PREFIX.as_bytes()).filter(|name| !name.is_empty())?;
            Some(EnvChange { name: os::from_bytes(name), value: (!value.is_empty()).then(|| value.clone()) })
        };
        Handoff {
            is_active: env.has(ACTIVE),
            is_part: env.has(PART),
            host_stub: env.path(HOST_STUB).map(PathBuf::from),
            recc: env.get(RECC).map(OsStr::to_owned),
            remote_note: env.path(REMOTE_NOTE).map(PathBuf::from),
            depth: env.has(DEPTH).then(|| env.text(DEPTH).and_then(|text| text.parse().ok()).unwrap_or(0)),
            saved: if reentry.is_some() { env.0.iter().filter_map(restoring).collect() } else { Vec::new() },
            reentry,
            cache_for_parts: env.get(CACHE_FOR_PARTS).map(split_words).unwrap_or_default(),
            owns_clang_path: env.has(OWNS_CLANG_PATH),
            cmake_script: env.path(CMAKE_SCRIPT).map(PathBuf::from),
        }
    }

    /// Sets the variables that say this. Whatever else a guard further up has said stays.
    pub fn set(&self) -> Vec<EnvChange> {
        let flag = |is_set: bool| is_set.then(|| OsString::from("1"));
        let values = [
            (ACTIVE, flag(self.is_active)),
            (PART, flag(self.is_part)),
            (HOST_STUB, self.host_stub.clone().map(OsString::from)),
            (RECC, self.recc.clone()),
            (REMOTE_NOTE, self.remote_note.clone().map(OsString::from)),
            (DEPTH, self.depth.map(|depth| depth.to_string().into())),
            (REENTRY, self.reentry.as_ref().map(|reentry| join_words(reentry.ccache.iter().chain(&reentry.args)))),
            (CACHE_FOR_PARTS, (!self.cache_for_parts.is_empty()).then(|| join_words(&self.cache_for_parts))),
            (OWNS_CLANG_PATH, flag(self.owns_clang_path)),
            (CMAKE_SCRIPT, self.cmake_script.clone().map(OsString::from)),
        ];
        let save = |original: &EnvChange| {
            EnvChange::set(os::concat(SAVED_PREFIX, &original.name), original.value.clone().unwrap_or_default())
        };
        let named = values.into_iter().filter_map(|(name, value)| Some(EnvChange::set(name, value?)));
        named.chain(self.saved.iter().map(save)).collect()
    }

    /// Removes the variables that say this.
    pub fn unset(&self) -> Vec<EnvChange> {
        self.set().into_iter().map(|change| EnvChange::remove(change.name)).collect()
    }

    /// Puts back each variable that the first guard changed for ccache, and removes those that told of the call back.
    pub fn undo_reentry(&self) -> Vec<EnvChange> {
        let undo =
            |original: &EnvChange| [original.clone(), EnvChange::remove(os::concat(SAVED_PREFIX, &original.name))];
        [EnvChange::remove(REENTRY)].into_iter().chain(self.saved.iter().flat_map(undo)).collect()
    }
}

impl Reentry {
    pub fn require_ccache(&self) -> Result<&OsStr> {
        self.ccache.as_deref().with_context(|| format!("{REENTRY} is the guard's own variable; unset it"))
    }
}

fn split_words(value: &OsStr) -> Vec<OsString> {
    response::split(os::bytes(value), Quoting::Gnu).into_iter().map(os::from_bytes).collect()
}

fn join_words<'a>(words: impl IntoIterator<Item = &'a OsString>) -> OsString {
    os::from_bytes(response::join(words.into_iter().map(os::bytes), Quoting::Gnu))
}

/// The words that start another guard with these `decisions`, and with this one's ROCm, record, time limit and log. All are given
/// as flags, since `env -i` would take variables away.
pub fn second_guard(request: &Request, decisions: &Settings) -> Vec<OsString> {
    let own = &request.settings;
    let mut words: Vec<OsString> = vec![request.guard.clone().into(), HANDOFF_FLAG.into()];
    words.extend(decisions.pinned());
    words.extend(own.rocm.iter().map(|root| Setting::Rocm.flag(root)));
    words.extend(own.recording());
    words.extend(own.for_the_server());
    words.extend(decisions.for_the_build_tool());
    words.extend(own.log.iter().map(|filter| Setting::Log.flag(filter)));
    words
}

/// The plan to leave the command to a second guard behind launchers such as `env` and `cmake -E chdir`, if it has any.
/// That one has the compile's own directory and environment, so it needs to guess neither.
pub fn behind_launchers(request: &Request) -> Option<CompilePlan> {
    const REASON: &str =
        "a launcher changes the folder or the environment, so the guard moves behind it and decides there";
    // Whether the command can be read is for the second guard to say.
    if request.is_below_another_guard() || request.invocation.family == Family::Foreign {
        return None;
    }
    let at = request.chain.end_of_context_changes()?;
    let mut command = request.untouched();
    command.chain.launchers.splice(at..at, second_guard(request, &request.settings));
    // Only a guard that ccache has called back gets this far below an active one.
    if request.handoff.is_active {
        command.env.extend(Handoff::active().unset());
    }
    let remarks = Remarks { reasons: vec![REASON.to_owned()], ..Remarks::default() };
    Some(CompilePlan { action: PlanAction::Forward(command), remarks })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handoff_reads_back_from_its_variables() {
        let said = Handoff {
            is_active: true,
            is_part: true,
            host_stub: Some("stub.hip".into()),
            recc: Some("recc".into()),
            remote_note: Some("0.where".into()),
            depth: Some(3),
            reentry: Some(Reentry { ccache: Some("my tools/ccache".into()), args: vec!["-D'a\\ \"b".into()] }),
            saved: vec![EnvChange::set("CCACHE_PREFIX", "distcc"), EnvChange::remove("CCACHE_DEPEND")],
            cache_for_parts: vec!["ccache".into(), "max_size=1 G".into()],
            owns_clang_path: true,
            cmake_script: Some("run.cmake".into()),
        };
        let variables = said.set().into_iter().map(|change| (change.name, change.value.unwrap()));
        assert_eq!(Handoff::read(&Env(variables.collect())), said);
        assert!(Handoff::default().set().is_empty());
    }
}
