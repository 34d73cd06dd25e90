//! Works round clang-cl's `/Fo` and `/Fe`.
//!
//! Given either, clang-cl (19 and 22 at least) writes every architecture's code to one file, and
//! so bundles the same code under every label. With `/o`, which means the same, each has its own.

use std::ffi::OsString;

use crate::wrapper::args::{Arg, Dialect, Invocation, Phase, Role, Side};

/// Whether clang-cl would compile GPU code into a named binary.
fn has_cl_output_bug(call: &Invocation) -> bool {
    call.dialect == Dialect::Cl && call.compiles_hip() && call.phase() >= Phase::Object && call.side() != Side::Host
}

/// Whether the argument is one of those that [`output_option`] replaces.
pub fn is_cl_output(call: &Invocation, arg: &Arg) -> bool {
    matches!(arg.role, Role::Output | Role::ClOutput(_)) && has_cl_output_bug(call)
}

/// The command's output, named with `/o`.
pub fn cl_output_option(call: &Invocation) -> Vec<OsString> {
    let phase = if call.links_host() { Phase::Link } else { Phase::Object };
    match call.named_output(phase) {
        Some(name) if has_cl_output_bug(call) && !name.is_empty() => vec!["-o".into(), name.to_owned()],
        _ => Vec::new(),
    }
}

/// Whether a cache would bring the fault back. They all spell the output as `/Fo` when they run clang-cl.
pub fn cl_must_avoid_caches(call: &Invocation) -> bool {
    has_cl_output_bug(call) && (call.archs().count() > 1 || call.archs().any(|arch| arch == b"native"))
}
