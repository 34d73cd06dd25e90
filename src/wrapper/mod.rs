//! The compiler wrapper: words → request → toolchain → plan → steps.
//!
//! Its parts import only from those before them: `driver`, `command`, `process`, `toolchain`,
//! `plan`, `execute`. The files beside them join those together, or are used by all.

pub mod args;
pub mod assembly;
pub mod build_log;
mod callback;
pub mod cmake;
pub mod depfile;
mod execute;
mod header_notes;
pub mod ledger;
mod logging;
mod outer_cache;
pub mod plan;
pub mod prepared;
pub mod process;
mod record;
pub mod request;
pub mod settings;
pub mod toolchain;
