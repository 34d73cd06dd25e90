//! Keeps units linkable that have come by the same id.
//!
//! clang names a few symbols after an id that it makes from the source's path and the whole command. A cache may
//! give two units one object, and a split compile chooses an id that any checkout shares.

use std::path::PathBuf;

use super::steps::Step;
use crate::wrapper::args::{Invocation, Phase, Role, Side};

/// Whether two units of this kind cannot be linked if they have one id, whatever is done to them afterwards.
pub fn must_be_unique(call: &Invocation) -> bool {
    // Otherwise the only global symbol with the id is one that nothing refers to, in a file that the guard can edit.
    let is_finished_object = call.phase() != Phase::Assembly
        && call.side() == Side::Both
        && !call.is_on(Role::Lto)
        && !call.has(Role::EmitLlvm);
    let is_shareable = !call.is_on(Role::Rdc) && (is_finished_object || call.side() == Side::Device);
    call.compiles_hip() && !call.has(Role::UnitId) && !is_shareable
}

/// The steps that let these outputs be linked with others of the same id.
pub fn sharing_steps(call: &Invocation, outputs: &[PathBuf]) -> Vec<Step> {
    let has_symbol = call.compiles_hip() && call.phase() == Phase::Object && call.side() == Side::Both;
    if !has_symbol || call.has(Role::UnitId) || must_be_unique(call) {
        return Vec::new();
    }
    outputs.iter().cloned().map(Step::ShareUnitId).collect()
}
