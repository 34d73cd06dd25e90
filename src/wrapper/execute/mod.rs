//! Carries a plan out.

mod depfiles;
mod enforce;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};

use anyhow::{Context, Result, bail};

pub use super::process::launch::CannotRun;
use super::process::launch::{self, Launcher};
use super::process::platform;
pub use super::process::platform::{die_with_parent, exit_like};
use crate::support::message;
use crate::support::output;
use crate::wrapper::plan::{Action, Command, Depfile, Job};

/// Returns the compiler's status, unless the guard has become the compiler.
pub fn run(action: &Action) -> Result<ExitStatus> {
    let result: Result<ExitStatus> = match action {
        Action::Refuse(message) => bail!("{message}"),
        Action::Forward(command) => forward(command),
        Action::Compile(job) => compile(job),
        Action::List { depfiles, bare, bare_is_silent } => list(depfiles, bare, *bare_is_silent),
    };
    // A signal that comes after the compile and ends only the pass is still the cause.
    result.inspect_err(|_| platform::die_if_signalled())
}

/// All that a command prints. One that cannot be run prints nothing.
pub fn ask(command: &Command) -> String {
    let answer: Result<Output> = Launcher::start(&[command], false, &[]).and_then(|launcher| launcher.capture(command));
    platform::die_if_signalled();
    answer
        .map(|output| String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
        .unwrap_or_default()
}

fn forward(command: &Command) -> Result<ExitStatus> {
    match launch::in_place(command) {
        Some(process) => platform::become_process(process).with_context(|| launch::cannot_run(command)),
        None => Launcher::start(&[command], false, &[])?.run(command),
    }
}

fn passes(depfiles: &[Depfile]) -> impl Iterator<Item = &Command> {
    depfiles.iter().flat_map(|file| &file.rules).flat_map(|rule| &rule.passes)
}

fn compile(job: &Job) -> Result<ExitStatus> {
    let commands: Vec<&Command> = passes(&job.depfiles).chain([&job.command]).collect();
    let launcher: Launcher = Launcher::start(&commands, !job.depfiles.is_empty(), &job.outputs)?;
    let result: Result<ExitStatus> = compile_with(&launcher, job);
    if !result.as_ref().is_ok_and(ExitStatus::success) {
        launcher.stop_all();
        remove_outputs(&job.outputs);
    }
    result
}

fn compile_with(launcher: &Launcher, job: &Job) -> Result<ExitStatus> {
    let (status, written) = std::thread::scope(|scope| {
        let writer = (!job.depfiles.is_empty()).then(|| scope.spawn(|| depfiles::write_all(launcher, &job.depfiles)));
        let status: Result<ExitStatus> = run_compiler(launcher, job);
        if !status.as_ref().is_ok_and(ExitStatus::success) {
            launcher.cancel();
        }
        (status, writer.map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    });
    let status: ExitStatus = status?;
    if !status.success() {
        return Ok(status);
    }
    written.transpose().context("the compile succeeded, but its output was removed for want of a complete depfile")?;
    if let Some(check) = &job.check {
        job.outputs.iter().try_for_each(|output| enforce::check(output, check))?;
    }
    if let Some((file, text)) = &job.trailer {
        append(file.as_deref().unwrap_or(Path::new("-")), text.as_bytes())?;
    }
    Ok(status)
}

fn run_compiler(launcher: &Launcher, job: &Job) -> Result<ExitStatus> {
    let Some(retry) = &job.as_version_3 else { return launcher.run(&job.command) };
    let (status, too_large) = launcher.run_watching(&job.command, b"exceeds version 2 ")?;
    if status.success() || !too_large || job.command.reads_stdin {
        return Ok(status);
    }
    message::notice(crate::formats::bundle::TOO_LARGE_FOR_VERSION_2);
    launcher.run(retry)
}

fn list(depfiles: &[Depfile], bare: &Command, bare_is_silent: bool) -> Result<ExitStatus> {
    let commands: Vec<&Command> = passes(depfiles).chain([bare]).collect();
    let launcher: Launcher = Launcher::start(&commands, true, &[])?;
    let texts: Result<Vec<depfiles::Text>> = depfiles.iter().map(|file| depfiles::compute(&launcher, file)).collect();
    match texts {
        Ok(texts) if bare_is_silent || texts.iter().any(|text| text.sides_differ) => {
            depfiles.iter().zip(texts).try_for_each(|(file, text)| depfiles::store(&file.path, &text.bytes, None))?;
            Ok(ExitStatus::default())
        }
        Ok(_) => launcher.run(bare),
        // The compiler's own diagnostics say it best.
        Err(error) => launcher.run(bare).and_then(|status| if status.success() { Err(error) } else { Ok(status) }),
    }
}

/// To a compiler, `-` is stdout.
fn append(path: &Path, bytes: &[u8]) -> Result<()> {
    if path == Path::new("-") { output::print(bytes) } else { output::append(path, bytes) }
}

/// Leaves nothing that a build tool could take for up to date. Devices and pipes are left alone.
pub fn remove_outputs(outputs: &[PathBuf]) {
    for output in outputs.iter().filter(|output| output.is_file()) {
        let _ = fs::remove_file(output);
    }
}
