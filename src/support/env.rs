//! Environment variables as a value.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// A snapshot of the environment, in its order, so that decisions are functions of their arguments.
#[derive(Clone, Debug, Default)]
pub struct Env(pub Vec<(OsString, OsString)>);

impl Env {
    pub fn capture() -> Env {
        Env(std::env::vars_os().collect())
    }

    /// A variable's value. An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&OsStr> {
        let named = |key: &OsStr| key == name || (cfg!(windows) && key.eq_ignore_ascii_case(name));
        self.0.iter().find(|(key, value)| named(key) && !value.is_empty()).map(|(_, value)| &**value)
    }

    /// The value without the blanks around it, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str().map(str::trim)
    }

    pub fn path(&self, name: &str) -> Option<&Path> {
        self.get(name).map(Path::new)
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }
}
