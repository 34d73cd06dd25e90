//! A command as a value: everything about a process that has not been started yet.

use std::ffi::OsString;
use std::fmt::{self, Display, Formatter};

use crate::support::os;
use crate::wrapper::args::Chain;
use crate::wrapper::args::response::{ArgPiece, Quoting};

/// A change to the environment that a command inherits.
#[derive(Clone, Debug, PartialEq)]
pub struct EnvChange {
    pub name: OsString,
    /// The new value; `None` removes the variable.
    pub value: Option<OsString>,
}

impl EnvChange {
    pub fn set(name: impl Into<OsString>, value: impl Into<OsString>) -> EnvChange {
        EnvChange { name: name.into(), value: Some(value.into()) }
    }

    pub fn remove(name: impl Into<OsString>) -> EnvChange {
        EnvChange { name: name.into(), value: None }
    }

    pub fn apply_all(changes: &[EnvChange], process: &mut std::process::Command) {
        for change in changes {
            match &change.value {
                Some(value) => process.env(&change.name, value),
                None => process.env_remove(&change.name),
            };
        }
    }
}

/// Where a command puts its temporary files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TemporaryFiles {
    AsUsual,
    /// In the guard's own folder, because clang leaves them behind when it is ended early.
    WithTheGuards,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub chain: Chain,
    pub args: Vec<ArgPiece>,
    /// Applied in order, so the last change to a variable wins.
    pub env: Vec<EnvChange>,
    /// How the compiler reads a response file, should the arguments need one.
    pub quoting: Quoting,
    /// Whether one of its sources is the guard's standard input.
    pub reads_stdin: bool,
    pub temporary_files: TemporaryFiles,
}

impl Command {
    /// Set for everything that a working guard runs, so that a second guard below it stands back.
    pub const ACTIVE_VARIABLE: &str = "HIPCC_GUARD_ACTIVE";

    /// Set for the guard that runs one part of a split compile.
    pub const PART_VARIABLE: &str = "HIPCC_GUARD_PART";

    pub fn mark_active(&mut self) {
        self.env.push(EnvChange::set(Command::ACTIVE_VARIABLE, "1"));
    }
}

/// As a POSIX shell would take it.
impl Display for Command {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let removed: Vec<&EnvChange> = self.env.iter().filter(|change| change.value.is_none()).collect();
        if !removed.is_empty() {
            write!(out, "env ")?;
        }
        for change in removed {
            write!(out, "-u {} ", os::show(&change.name))?;
        }
        for change in &self.env {
            if let Some(value) = &change.value {
                write!(out, "{}={} ", os::show(&change.name), shell_words::quote(&os::show(value)))?;
            }
        }
        let args = self.args.iter().map(|piece| match piece {
            ArgPiece::Word(word) => os::show(word),
            ArgPiece::File(_) => "@EDITED-RESPONSE-FILE".to_owned(),
        });
        let words: Vec<String> = self.chain.words().map(os::show).chain(args).map(quote_for_shell).collect();
        write!(out, "{}", words.join(" "))
    }
}

fn quote_for_shell(word: String) -> String {
    // An `=` needs no quotes in an option.
    let is_plain_option = word.starts_with('-') && !shell_words::quote(&word.replace('=', "")).starts_with('\'');
    if is_plain_option { word } else { shell_words::quote(&word).into_owned() }
}
