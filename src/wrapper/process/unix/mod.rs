//! Processes and signals on Unix. docs/design.md explains the watchdog.

mod signals;
mod supervisor;
mod watchdog;

use std::ffi::{OsStr, OsString};

pub use self::signals::{die_with_parent, exit_like};
pub use self::supervisor::Supervisor;
use crate::wrapper::args::Chain;

/// The name to start a program by. The system searches `PATH` itself.
pub fn program(name: &OsStr) -> OsString {
    name.to_owned()
}

/// The longest command line. What reached the guard fits, and edited response files are kept short.
pub fn line_limit(_chain: &Chain) -> usize {
    usize::MAX
}
