//! The compiler wrapper: words → request → toolchain → plan → steps.
//!
//! Its parts import only from those before them: `driver`, `command`, `process`, `toolchain`,
//! `plan`, `execute`. The files beside them join those together, or are used by all.

pub mod aftermath;
pub mod assembly;
pub mod build_log;
mod call;
mod callback;
pub mod cmake;
pub mod command;
pub mod depfile;
pub mod driver;
mod execute;
mod header_notes;
pub mod ledger;
mod logging;
mod outer_cache;
pub mod plan;
mod prepared;
mod process;
mod record;
pub mod settings;
mod surround;
pub mod toolchain;

pub use self::call::{Call, Form};
pub use self::prepared::{Prepared, Purpose};
pub use self::process::{CannotRun, exit_like, run_build};
pub use self::surround::Surroundings;
