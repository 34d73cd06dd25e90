//! Has the parts of a HIP compile run on the Remote Execution server that recc is set up for. docs/remote.md describes
//! the result.
//!
//! The first guard takes recc out of the command, splits the compile, and starts every part at once. The last guard of
//! each [`part`] asks clang for its [`jobs`], and hands [`recc`] a [`script`] that checks the worker's [`compiler`] and
//! runs them on the [`inputs`]. Whatever goes wrong, it then compiles the part itself, and leaves a [`note`].

mod compiler;
mod inputs;
mod jobs;
pub mod note;
pub mod part;
pub mod recc;
mod script;

use std::ffi::OsString;

use super::args::{Chain, Phase};
use super::cache::{Route, outer};
use super::plan::Remarks;
use super::process::ancestors;
use super::request::{Caller, Request};
use super::settings::Splitting;
use super::this_build::ThisBuild;
use super::toolchain::Toolchain;
use crate::support::os;

/// The launchers that spread a build over machines, and compile HIP on this one.
const KEEPING_HIP_LOCAL: [&str; 2] = ["distcc", "icecc"];

/// What the guard does about a launcher for other machines.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Remote {
    /// There is none, or the command is no HIP compile.
    #[default]
    NotAsked,
    /// The parts go to this program, which is no longer among the launchers.
    Through(OsString),
    /// The command is left as it is, for this reason.
    Impossible(String),
}

/// What [`take_recc`] has changed in a request.
pub struct Taken {
    chain: Chain,
    split: Splitting,
}

/// Takes recc out of a HIP compile, which is then to be split. A part hears of recc from the guard that has made it.
pub fn take_recc(request: &mut Request, toolchain: &Toolchain) -> Option<Taken> {
    let (call, handoff) = (&request.invocation, &request.handoff);
    let is_kept_here = handoff.is_part && handoff.remote_note.is_none();
    if !call.compiles_hip() || call.phase() < Phase::Object || is_kept_here {
        return None;
    }
    let handed_down = handoff.recc.as_ref().filter(|_| handoff.is_part || request.caller == Caller::CcacheCallback);
    let program = request.chain.launchers.iter().find(|word| recc::is_recc(word)).or(handed_down)?.clone();
    let taken = Taken { chain: request.chain.clone(), split: request.settings.split };
    request.chain.launchers.retain(|word| !recc::is_recc(word));
    if !handoff.is_part {
        request.settings.split = Splitting::On;
    }
    request.remote = Remote::Through(program);
    if cfg!(not(target_os = "linux")) {
        taken.put_back(request, "only a Linux compiler can be sent");
    } else if Route::of(request, toolchain) == Route::Opaque {
        taken.put_back(request, "a launcher or a cache other than ccache runs the compiler");
    } else {
        return Some(taken);
    }
    None
}

impl Taken {
    pub fn put_back(self, request: &mut Request, reason: &str) {
        request.chain = self.chain;
        request.settings.split = self.split;
        request.remote = Remote::Impossible(reason.to_owned());
    }
}

impl Remote {
    pub fn recc(&self) -> Option<&OsString> {
        if let Remote::Through(program) = self { Some(program) } else { None }
    }
}

/// Notes a launcher that the user may expect to send this compile away, and that will not.
pub fn note_other_launchers(request: &mut Request, toolchain: &Toolchain) {
    if request.remote == Remote::NotAsked
        && let Some(reason) = why_kept_local(request, toolchain)
    {
        request.remote = Remote::Impossible(reason);
    }
}

/// The launcher may also have started the guard. Only a compile that is sure to run looks for that, so that a cache's
/// hit stays quick.
fn why_kept_local(request: &Request, toolchain: &Toolchain) -> Option<String> {
    let call = &request.invocation;
    if !call.compiles_hip() || call.phase() < Phase::Object || request.handoff.is_part {
        return None;
    }
    let parent = (Route::of(request, toolchain) != Route::Ccache).then(|| ancestors::nearest().next()).flatten();
    let parent = parent.map(|parent| os::program_name(parent.program));
    if parent.as_deref() == Some(recc::NAME) {
        return Some("recc is in front of the guard; put the guard first".to_owned());
    }
    let mut names = request.chain.launchers.iter().map(os::program_name).chain(parent);
    let name = names.find(|name| KEEPING_HIP_LOCAL.contains(&name.as_str()))?;
    Some(format!("{name} keeps HIP local; with recc as the launcher, the guard sends it to a cluster"))
}

/// Says where a HIP compile will run, if the user has a launcher for other machines.
pub fn explain(request: &Request, remarks: &mut Remarks) {
    match &request.remote {
        _ if request.handoff.is_part => {}
        Remote::Through(_) => remarks.reason("remote: each part runs on recc's server, or else here"),
        Remote::Impossible(reason) => remarks.stays_local(reason),
        Remote::NotAsked => {}
    }
}

/// Tells the user, once in a build, why HIP is compiled here. A ccache in front does not store that with the object.
pub fn say_why_local(request: &Request, reason: &str) {
    if ThisBuild::find(&request.env).is_none_or(|build| build.is_first_to_mark(reason)) {
        outer::notice(&format!("HIP is compiled on this machine: {reason}"), &request.env);
    }
}
