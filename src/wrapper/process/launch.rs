//! Turns a planned command into a process: its arguments, response files, stdin and supervision.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{ExitStatus, Output};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::platform::{self, Supervisor};
use super::relay::Relay;
use crate::support::{atomic, os};
use crate::wrapper::driver::{Family, Piece, response};
use crate::wrapper::plan::Command;

pub struct Launcher {
    /// Declared first, so that the processes are gone before their files.
    supervisor: Supervisor,
    scratch: Option<TempDir>,
    stdin: Option<PathBuf>,
    response_files: AtomicUsize,
}

impl Launcher {
    /// Prepares to run `commands`. If the guard is killed meanwhile, `outputs` are removed.
    pub fn start(commands: &[&Command], shares_stdin: bool, outputs: &[PathBuf]) -> Result<Launcher> {
        // Supervised processes are in the background, where they cannot read a terminal.
        let spools: bool =
            commands.iter().any(|command| command.reads_stdin) && (shares_stdin || io::stdin().is_terminal());
        let needs_scratch: bool = spools || commands.iter().any(|command| needs_files(command));
        let scratch: Option<TempDir> = needs_scratch.then(|| scratch_folder(outputs)).transpose()?;
        let supervisor: Supervisor =
            Supervisor::start(outputs, scratch.as_ref().map(TempDir::path)).context("cannot start a process")?;
        let stdin: Option<PathBuf> = scratch.as_ref().filter(|_| spools).map(|folder| folder.path().join("stdin"));
        if let Some(path) = &stdin {
            File::create(path)
                .and_then(|mut file| io::copy(&mut io::stdin(), &mut file))
                .with_context(|| atomic::cannot_write(path))?;
        }
        Ok(Launcher { supervisor, scratch, stdin, response_files: AtomicUsize::new(0) })
    }

    pub fn run(&self, command: &Command) -> Result<ExitStatus> {
        Ok(self.wait(command, self.expression(command)?)?.status)
    }

    /// Also says whether `phrase` was on stderr. A terminal is not watched, to keep clang's colours.
    pub fn run_watching(&self, command: &Command, phrase: &'static [u8]) -> Result<(ExitStatus, bool)> {
        if io::stderr().is_terminal() {
            return Ok((self.run(command)?, false));
        }
        let (relay, pipe) = Relay::start(phrase).context("cannot make a pipe")?;
        let status: ExitStatus = self.wait(command, self.expression(command)?.stderr_file(pipe))?.status;
        Ok((status, relay.finish()))
    }

    pub fn capture(&self, command: &Command) -> Result<Output> {
        let process: duct::Expression = self.expression(command)?.stdout_capture().stderr_capture();
        self.wait(command, if command.reads_stdin { process } else { process.stdin_null() })
    }

    /// Asks whatever is still running to end, and starts nothing more.
    pub fn cancel(&self) {
        self.supervisor.cancel();
    }

    /// Returns once nothing is left that could still write an output.
    pub fn stop_all(&self) {
        self.supervisor.stop_all();
    }

    fn wait(&self, command: &Command, process: duct::Expression) -> Result<Output> {
        tracing::debug!("running {command}");
        self.supervisor.run(process).with_context(|| cannot_run(command))
    }

    fn expression(&self, command: &Command) -> Result<duct::Expression> {
        let mut words: Vec<OsString> = command.chain.words().cloned().collect();
        for piece in fitted(command) {
            words.push(match piece {
                Piece::Word(word) => word,
                Piece::File(text) => {
                    let name: String = format!("{}.rsp", self.response_files.fetch_add(1, Ordering::Relaxed));
                    let path: PathBuf =
                        self.scratch.as_ref().context("there is no temporary folder")?.path().join(name);
                    fs::write(&path, text).with_context(|| atomic::cannot_write(&path))?;
                    os::concat("@", path)
                }
            });
        }
        let mut process: duct::Expression = duct::cmd(platform::program(&words[0]), &words[1..]).unchecked();
        // duct lets the innermost setting win; here the last one does.
        for (name, value) in command.env.iter().rev() {
            process = match value {
                Some(value) => process.env(name, value),
                None => process.env_remove(name),
            };
        }
        Ok(match &self.stdin {
            Some(path) if command.reads_stdin => process.stdin_path(path),
            _ => process,
        })
    }
}

/// The command as a process that can replace the guard, unless it needs files cleaned up after it.
pub fn in_place(command: &Command) -> Option<std::process::Command> {
    if needs_files(command) {
        return None;
    }
    let mut words = words(command);
    let mut process = std::process::Command::new(platform::program(words.next()?));
    process.args(words);
    for (name, value) in &command.env {
        match value {
            Some(value) => process.env(name, value),
            None => process.env_remove(name),
        };
    }
    Some(process)
}

/// The context of an error that is a mistake in the call.
#[derive(Debug)]
pub struct CannotRun(String);

impl std::fmt::Display for CannotRun {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "cannot run '{}' (a program by that path or on PATH is expected; see `hipcc-guard --help`)", self.0)
    }
}

pub fn cannot_run(command: &Command) -> CannotRun {
    CannotRun(os::show(command.chain.launchers.first().unwrap_or(&command.chain.compiler)))
}

fn words(command: &Command) -> impl Iterator<Item = &OsString> {
    command.chain.words().chain(command.args.iter().filter_map(Piece::word))
}

fn is_too_long(command: &Command) -> bool {
    // Room for a blank and two quotes, and for escapes.
    let length = |word: &OsString| word.len() + 3 + 2 * os::bytes(word).iter().filter(|&&byte| byte == b'"').count();
    words(command).map(length).sum::<usize>() > platform::line_limit(&command.chain)
}

fn needs_files(command: &Command) -> bool {
    is_too_long(command) || command.args.iter().any(|piece| piece.word().is_none())
}

/// The arguments, with as many as possible in response files if the line is too long.
fn fitted(command: &Command) -> Vec<Piece> {
    if !is_too_long(command) {
        return command.args.clone();
    }
    let is_hipcc: bool = command.chain.family() == Family::Hipcc;
    let can_move = |piece: &Piece| {
        piece.word().is_some_and(|word| {
            let starts = |prefix: &[u8]| os::bytes(word).starts_with(prefix);
            // hipcc has to see sources and modes; the long part of its line is -I and -D.
            let hipcc_reads: bool = is_hipcc && !(word.len() > 2 && (starts(b"-I") || starts(b"-D")));
            !(word.is_empty() || starts(b"--driver-mode=") || starts(b"--rsp-quoting=") || hipcc_reads)
        })
    };
    let file = |run: &[Piece]| {
        Piece::File(response::join(run.iter().filter_map(Piece::word).map(os::bytes), command.quoting).into())
    };
    let runs = command.args.chunk_by(|one, other| can_move(one) && can_move(other));
    runs.map(|run| if can_move(&run[0]) { file(run) } else { run[0].clone() }).collect()
}

/// In the temporary folder, or failing that beside the output.
fn scratch_folder(outputs: &[PathBuf]) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("hipcc-guard-");
    let beside = outputs.first().map_or(std::path::Path::new("."), |output| atomic::folder_of(output));
    builder
        .tempdir()
        .or_else(|_| builder.tempdir_in(beside))
        .context("cannot make a temporary folder; set TMPDIR to a writable one")
}
