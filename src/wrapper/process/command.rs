//! A command as a value: everything about a process that has not been started yet, and how its arguments are fitted
//! into the length that the system allows.

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display, Formatter};

use super::platform;
use crate::support::os;
use crate::wrapper::args::response::{self, ArgPiece, Quoting};
use crate::wrapper::args::{self, Chain, Family, OptionRole};
use crate::wrapper::handoff::Handoff;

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
    /// Has any guard below the command stand back.
    pub fn mark_active(&mut self) {
        self.env.extend(Handoff::active().set());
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
    /// In the guard's own directory, because clang leaves them behind when it is ended early.
    WithTheGuards,
}

/// The programs and the arguments that are plain words.
pub fn plain_words(command: &Command) -> impl Iterator<Item = &OsString> {
    command.chain.words().chain(command.args.iter().filter_map(ArgPiece::word))
}

/// Whether running the command takes temporary response files.
pub fn needs_response_files(command: &Command) -> bool {
    is_too_long(command) || command.args.iter().any(|piece| piece.word().is_none())
}

/// The arguments, with as many as possible in response files if the line is too long.
pub fn fitted_args(command: &Command) -> Vec<ArgPiece> {
    if !is_too_long(command) {
        return command.args.clone();
    }
    let family = command.chain.family();
    let can_move = |piece: &ArgPiece| piece.word().is_some_and(|word| may_be_in_file(word, family));
    let mut pieces = Vec::new();
    for run in command.args.chunk_by(|left, right| can_move(left) && can_move(right)) {
        if can_move(&run[0]) {
            let text = response::join(run.iter().filter_map(ArgPiece::word).map(os::bytes), command.quoting);
            pieces.push(ArgPiece::File(text.into()));
        } else {
            pieces.extend_from_slice(run);
        }
    }
    pieces
}

fn may_be_in_file(word: &OsStr, family: Family) -> bool {
    if family == Family::Hipcc {
        // hipcc has to see sources and modes; the long part of its line is -I and -D.
        return matches!(args::lone_option(word), Some((OptionRole::IncludeDir | OptionRole::Define, _)));
    }
    let word = os::bytes(word);
    !word.is_empty() && !word.starts_with(b"--driver-mode=") && !word.starts_with(b"--rsp-quoting=")
}

fn is_too_long(command: &Command) -> bool {
    // Room for a blank and two quotes, and for escapes.
    let length = |word: &OsString| word.len() + 3 + 2 * os::bytes(word).iter().filter(|&&byte| byte == b'"').count();
    plain_words(command).map(length).sum::<usize>() > platform::line_limit(&command.chain)
}
