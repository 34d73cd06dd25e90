//! Files that must not outlive a command that fails or is killed.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::support::stamp::Stamp;

/// A file that a command is expected to write, as it was before the command ran.
///
/// The path is an `OsString` because that can be sent to the watchdog whatever its encoding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExpectedOutput {
    path: OsString,
    before: Option<Stamp>,
}

impl ExpectedOutput {
    pub fn now(path: &Path) -> ExpectedOutput {
        ExpectedOutput { path: path.into(), before: Stamp::of(path) }
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Whether a regular file is there that has been written since.
    pub fn is_written(&self) -> bool {
        self.path().is_file() && Stamp::of(self.path()) != self.before
    }

    /// Removes what the command wrote. A file that it has not touched is not the guard's to remove.
    pub fn remove_if_written(&self) {
        if self.is_written() {
            let _ = fs::remove_file(self.path());
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Leftover {
    /// A file that a build tool could take for up to date.
    Output(ExpectedOutput),
    /// The guard's own temporary directory.
    Scratch(OsString),
    /// A jobserver's token, which must go back unless a [`Leftover::TokenReturned`] follows.
    TokenTaken,
    TokenReturned,
}

impl Leftover {
    #[cfg(unix)]
    pub fn remove(&self) {
        match self {
            Leftover::Output(output) => output.remove_if_written(),
            Leftover::Scratch(path) => _ = fs::remove_dir_all(path),
            Leftover::TokenTaken | Leftover::TokenReturned => {}
        }
    }
}
