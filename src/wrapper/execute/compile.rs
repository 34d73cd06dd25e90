//! Runs the compiler, and again if its bundle is too large for the format that was asked for.

use std::process::ExitStatus;

use anyhow::Result;

use crate::formats::bundle::TOO_LARGE_FOR_VERSION_2;
use crate::support::message;
use crate::wrapper::plan::Compile;
use crate::wrapper::process::Spawner;

/// A part of the message with which LLVM 22 refuses such a bundle.
const TOO_LARGE: &str = "exceeds version 2 ";
/// Parts of messages that show that the compiler is not what it was when it was probed.
const REJECTS_FLAG: &str = "'--offload-compress";
const LACKS_LIBRARIES: &str = "cannot find ROCm device library;";

/// `on_outdated_probe` is called after a failure that a new probe could avoid.
pub fn run(step: &Compile, spawner: &Spawner, on_outdated_probe: &dyn Fn()) -> Result<ExitStatus> {
    let Some(retry) = &step.as_version_3 else {
        let status = spawner.run(&step.command)?;
        let is_other_success = step.other_success.is_some_and(|code| status.code() == Some(code.into()));
        return Ok(if is_other_success { ExitStatus::default() } else { status });
    };
    let first = spawner.run_watching(&step.command, &[TOO_LARGE, REJECTS_FLAG, LACKS_LIBRARIES])?;
    if first.status.success() {
        return Ok(first.status);
    }
    if first.seen.contains(&REJECTS_FLAG) || first.seen.contains(&LACKS_LIBRARIES) {
        on_outdated_probe();
    }
    if !first.seen.contains(&TOO_LARGE) || step.command.reads_stdin {
        return Ok(first.status);
    }
    message::notice(TOO_LARGE_FOR_VERSION_2);
    spawner.run(retry)
}
