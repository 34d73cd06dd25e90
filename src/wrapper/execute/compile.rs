//! Runs the compiler, and again if its bundle is too large for the format that was asked for.

use std::process::ExitStatus;

use anyhow::Result;

use crate::formats::bundle::TOO_LARGE_FOR_VERSION_2;
use crate::support::message;
use crate::wrapper::plan::Compile;
use crate::wrapper::process::Spawner;

/// A part of the message with which LLVM 22 refuses such a bundle.
const REFUSAL: &[u8] = b"exceeds version 2 ";

pub fn run(step: &Compile, spawner: &Spawner) -> Result<ExitStatus> {
    let Some(retry) = &step.as_version_3 else { return spawner.run(&step.command) };
    let first = spawner.run_watching(&step.command, REFUSAL)?;
    if first.status.success() || !first.saw_phrase || step.command.reads_stdin {
        return Ok(first.status);
    }
    message::notice(TOO_LARGE_FOR_VERSION_2);
    spawner.run(retry)
}
