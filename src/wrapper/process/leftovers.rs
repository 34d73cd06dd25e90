//! Files that must not outlive a command that fails or is killed.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Paths are `OsString`s because those can be sent to the watchdog whatever their encoding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Leftover {
    /// A file that a build tool could take for up to date.
    Output(OsString),
    /// The guard's own temporary folder.
    Scratch(OsString),
}

impl Leftover {
    /// Removes it if it is there. Devices and pipes are left alone.
    pub fn remove(&self) {
        let _ = match self {
            Leftover::Output(path) if Path::new(path).is_file() => fs::remove_file(path),
            Leftover::Output(_) => Ok(()),
            Leftover::Scratch(path) => fs::remove_dir_all(path),
        };
    }
}
