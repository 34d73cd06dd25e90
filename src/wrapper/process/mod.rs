//! Starts processes, and leaves none behind. A [`Spawner`] turns a [`Command`] into a supervised process, with its
//! response files and standard input.

pub mod ancestors;
mod command;
mod leftovers;
pub mod pool;
mod room;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command as Process, ExitStatus, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use tempfile::TempDir;

pub use self::command::{Command, EnvChange, TemporaryFiles};
pub use self::leftovers::{ExpectedOutput, Leftover};
pub use self::platform::{Supervisor, die_with_parent, exit_like, program};
use super::args::response::ArgPiece;
use crate::support::{atomic, os};

/// The context of an error for want of resources.
pub const NO_PROCESS: &str = "cannot start a process (run fewer jobs at once, or raise `ulimit -u`)";

/// Runs a known set of commands, from any thread, and owns the temporary files that they need.
pub struct Spawner<'a> {
    supervisor: &'a Supervisor,
    scratch: Option<TempDir>,
    /// A copy of the guard's standard input, if the commands cannot simply inherit it.
    saved_stdin: Option<PathBuf>,
    /// How many response files have been written, which names the next.
    response_files: AtomicUsize,
}

impl<'a> Spawner<'a> {
    /// Prepares to run `commands`. If the temporary directory cannot be written, `fallback` serves.
    pub fn new(supervisor: &'a Supervisor, commands: &[&Command], fallback: &Path) -> Result<Spawner<'a>> {
        let mut spawner = Spawner { supervisor, scratch: None, saved_stdin: None, response_files: AtomicUsize::new(0) };
        let saves_stdin = match commands.iter().filter(|command| command.reads_stdin).count() {
            0 => false,
            // Supervised processes are in the background, where they cannot read a terminal.
            1 => io::stdin().is_terminal(),
            _ => true,
        };
        let needs_dir = saves_stdin || commands.iter().any(|command| command::needs_response_files(command));
        if needs_dir || commands.iter().any(|command| command.temporary_files == TemporaryFiles::WithTheGuards) {
            match scratch_dir(fallback) {
                Ok(dir) => supervisor.remove_if_killed(&Leftover::Scratch(spawner.scratch.insert(dir).path().into())),
                Err(error) if needs_dir => return Err(error),
                Err(_) => {}
            }
        }
        if saves_stdin {
            let path = spawner.scratch_file("stdin")?;
            let copied = File::create(&path).and_then(|mut file| io::copy(&mut io::stdin(), &mut file));
            copied.with_context(|| atomic::cannot_write(&path))?;
            spawner.saved_stdin = Some(path);
        }
        Ok(spawner)
    }

    /// Runs a command with the guard's own output streams.
    pub fn run(&self, command: &Command) -> Result<ExitStatus> {
        Ok(self.wait(command, self.process(command)?)?.status)
    }

    /// Also looks for `phrases` on stderr. A terminal is not watched, to keep clang's colours.
    pub fn run_watching(&self, command: &Command, phrases: &'static [&'static str]) -> Result<WatchedRun> {
        let watcher = if io::stderr().is_terminal() { None } else { StderrWatcher::start(phrases).ok() };
        let Some((watcher, pipe)) = watcher else {
            return Ok(WatchedRun { status: self.run(command)?, seen: Vec::new() });
        };
        let mut process = self.process(command)?;
        process.stderr(pipe);
        let status = self.wait(command, process)?.status;
        Ok(WatchedRun { status, seen: watcher.finish() })
    }

    /// Runs a command with its stderr in a new file. Unlike a pipe, that cannot be held open by a server that it
    /// starts.
    pub fn run_logged(&self, command: &Command, log: &Path) -> Result<ExitStatus> {
        let mut process = self.process(command)?;
        process.stdin(Stdio::null()).stderr(File::create(log).with_context(|| atomic::cannot_write(log))?);
        Ok(self.wait(command, process)?.status)
    }

    /// Runs a command, and keeps what it prints.
    pub fn capture(&self, command: &Command) -> Result<Output> {
        let mut process = self.process(command)?;
        process.stdout(Stdio::piped()).stderr(Stdio::piped());
        if !command.reads_stdin {
            process.stdin(Stdio::null());
        }
        self.wait(command, process)
    }

    fn wait(&self, command: &Command, process: Process) -> Result<Output> {
        tracing::debug!("running {command}");
        self.supervisor.run(process).map_err(|error| explain_failure(error, command))
    }

    fn process(&self, command: &Command) -> Result<Process> {
        let mut words: Vec<OsString> = command.chain.words().cloned().collect();
        for piece in command::fitted_args(command) {
            words.push(match piece {
                ArgPiece::Word(word) => word,
                ArgPiece::File(text) => os::concat("@", self.write_response_file(&text)?),
            });
        }
        let mut process = process_of(&words, &command.env);
        if let (Some(dir), TemporaryFiles::WithTheGuards) = (&self.scratch, command.temporary_files) {
            process.env(if cfg!(windows) { "TMP" } else { "TMPDIR" }, dir.path());
        }
        if let Some(path) = &self.saved_stdin
            && command.reads_stdin
        {
            process.stdin(File::open(path)?);
        }
        Ok(process)
    }

    fn write_response_file(&self, text: &[u8]) -> Result<PathBuf> {
        let number = self.response_files.fetch_add(1, Ordering::Relaxed);
        let path = self.scratch_file(&format!("{number}.rsp"))?;
        fs::write(&path, text).with_context(|| atomic::cannot_write(&path))?;
        Ok(path)
    }

    fn scratch_file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.scratch.as_ref().context("there is no temporary folder")?.path().join(name))
    }
}

fn scratch_dir(fallback: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("hipcc-guard-");
    let dir = builder.tempdir().or_else(|_| builder.tempdir_in(std::path::absolute(fallback)?));
    dir.context("cannot make a temporary folder; set TMPDIR to a writable one")
}

/// A temporary directory that is removed even if the guard is killed.
pub fn temporary_dir(supervisor: &Supervisor) -> Option<TempDir> {
    let dir = TempDir::with_prefix("hipcc-guard-").ok()?;
    supervisor.remove_if_killed(&Leftover::Scratch(dir.path().into()));
    Some(dir)
}

/// Runs one command, and keeps what it prints. `None` if it cannot be run.
pub fn capture(supervisor: &Supervisor, command: &Command) -> Option<Output> {
    Spawner::new(supervisor, &[command], Path::new(".")).and_then(|spawner| spawner.capture(command)).ok()
}

/// All that a command prints, stdout first. One that cannot be run prints nothing.
pub fn ask(supervisor: &Supervisor, command: &Command) -> Vec<u8> {
    let answer = capture(supervisor, command);
    supervisor.die_if_signalled();
    answer.map(|output| [output.stdout, output.stderr].concat()).unwrap_or_default()
}

/// Whether [`forward`] needs a supervisor, because there are temporary files to remove afterwards.
pub fn needs_supervision(command: &Command) -> bool {
    command::needs_response_files(command)
}

/// Runs a command in the guard's place. It returns only on Windows, which cannot replace a process,
/// or if the command [needs supervision](needs_supervision).
pub fn forward(supervisor: Option<Supervisor>, command: &Command) -> Result<ExitStatus> {
    if let Some(supervisor) = &supervisor
        && needs_supervision(command)
    {
        return Spawner::new(supervisor, &[command], Path::new("."))?.run(command);
    }
    let words: Vec<OsString> = command::plain_words(command).cloned().collect();
    Supervisor::hand_over(supervisor, process_of(&words, &command.env)).map_err(|error| explain_failure(error, command))
}

fn process_of(words: &[OsString], env: &[EnvChange]) -> Process {
    let mut process = Process::new(platform::program(&words[0]));
    process.args(&words[1..]);
    EnvChange::apply_all(env, &mut process);
    process
}

fn explain_failure(error: io::Error, command: &Command) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => anyhow::Error::new(error).context(NO_PROCESS),
        _ => anyhow::Error::new(error).context(CannotRun::of(command)),
    }
}

/// The context of an error that is a mistake in the call.
#[derive(Debug)]
pub struct CannotRun {
    program: String,
}

impl CannotRun {
    fn of(command: &Command) -> CannotRun {
        CannotRun { program: os::show(command.chain.launchers.first().unwrap_or(&command.chain.compiler)) }
    }
}

impl fmt::Display for CannotRun {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = &self.program;
        write!(out, "cannot run '{program}' (a program by that path or on PATH is expected; see `hipcc-guard --help`)")
    }
}

/// The status of a process that has ended with this code.
pub fn status_of(code: u8) -> std::process::ExitStatus {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::from_raw(i32::from(code) << 8);
    #[cfg(windows)]
    return std::os::windows::process::ExitStatusExt::from_raw(code.into());
}

/// What the guard and the processes that it has waited for have used.
#[derive(Clone, Copy)]
pub struct Usage {
    /// User and system time.
    pub cpu: Duration,
    /// The bytes that the largest one process has had.
    pub peak_memory: u64,
}

/// The end of a command whose stderr was watched.
pub struct WatchedRun {
    pub status: ExitStatus,
    /// The phrases that were on its stderr.
    pub seen: Vec<&'static str>,
}

/// Passes a compiler's stderr on as it comes, and looks out for some phrases.
struct StderrWatcher {
    thread: JoinHandle<Vec<&'static str>>,
    pipe: PipeWriter,
    /// Set once the compiler has ended, when a zero byte in the pipe marks the end.
    finishing: Arc<AtomicBool>,
}

impl StderrWatcher {
    /// Starts watching, and also returns the end of the pipe that the compiler writes to.
    fn start(phrases: &'static [&'static str]) -> io::Result<(StderrWatcher, PipeWriter)> {
        let (reader, pipe) = io::pipe()?;
        let compilers_end = pipe.try_clone()?;
        let finishing = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&finishing);
        let thread = thread::Builder::new().spawn(move || copy_stderr(reader, phrases, &flag))?;
        Ok((StderrWatcher { thread, pipe, finishing }, compilers_end))
    }

    /// The phrases that were seen. A daemon that the compiler started may keep the pipe open for
    /// ever, so the end is marked by a zero byte.
    fn finish(mut self) -> Vec<&'static str> {
        self.finishing.store(true, Ordering::SeqCst);
        if self.pipe.write_all(&[0]).is_err() {
            return Vec::new();
        }
        self.thread.join().unwrap_or_default()
    }
}

fn copy_stderr(mut reader: PipeReader, phrases: &[&'static str], finishing: &AtomicBool) -> Vec<&'static str> {
    let mut buffer = [0; 8192];
    // A phrase may straddle two reads.
    let overlap = phrases.iter().map(|phrase| phrase.len()).max().unwrap_or(0);
    let mut recent = Vec::new();
    let mut seen = Vec::new();
    loop {
        let chunk = match reader.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return seen,
            Ok(count) => &buffer[..count],
        };
        let end = if finishing.load(Ordering::SeqCst) { chunk.rfind_byte(0) } else { None };
        let chunk = &chunk[..end.unwrap_or(chunk.len())];
        let _ = io::stderr().write_all(chunk);
        recent.drain(..recent.len().saturating_sub(overlap));
        recent.extend_from_slice(chunk);
        for &phrase in phrases {
            if !seen.contains(&phrase) && recent.contains_str(phrase) {
                seen.push(phrase);
            }
        }
        if end.is_some() {
            return seen;
        }
    }
}
