//! Runs the parts of a split compile, and makes the output of them.

use super::parts::{SplitCompile, SplitPart};
use std::fs;
use std::io::{self, Write};
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use crate::binary::host_object;
use crate::gpu::bundle;
use crate::support::atomic::{self, AtomicFile};
use crate::support::os;
use crate::support::span::Span;
use crate::wrapper::depfile::scan::Scanned;
use crate::wrapper::depfile::syntax;
use crate::wrapper::process::pool::{self, Permits};
use crate::wrapper::process::{Spawner, Supervisor};

/// Returns the status of the part that failed first, or success once the output is written.
pub fn run(split: &SplitCompile, spawner: &Spawner, supervisor: &Supervisor, permits: &Permits) -> Result<ExitStatus> {
    let parts: Vec<(usize, &SplitPart)> = split.parts().enumerate().collect();
    let first_failure: OnceLock<usize> = OnceLock::new();
    let limit = split.jobs.limit().unwrap_or(parts.len());
    let mut outcomes = pool::run_permitted(
        &parts,
        limit,
        || permits.try_extra_job(split.jobs.limit().is_some()),
        |&(index, part)| {
            if first_failure.get().is_some() {
                return None;
            }
            let outcome = spawner.run_logged(&part.command, &part.log);
            if !outcome.as_ref().is_ok_and(ExitStatus::success) && first_failure.set(index).is_ok() {
                supervisor.cancel();
            }
            Some(outcome)
        },
    );
    let failed = first_failure.get().copied();
    let has_succeeded = |index: usize| matches!(&outcomes[index], Some(Ok(status)) if status.success());
    // clang would have stopped at the failure. What was ended early may stop in the middle of a message.
    let is_heard =
        |index: usize| failed.is_none_or(|failed| index == failed || (index < failed && has_succeeded(index)));
    print_diagnostics(split, parts.iter().filter(|(index, _)| is_heard(*index)).map(|(_, part)| *part));
    let Some(failed) = failed else { return assemble(split).map(|()| ExitStatus::default()) };
    if failed == split.devices.len() && !supervisor.is_signalled() {
        // clang removes an older object when the job that would have replaced it fails.
        let _ = fs::remove_file(&split.output);
    }
    outcomes.swap_remove(failed).context("a part was not run")?
}

/// The driver's warnings once, and then what each part has said besides those.
fn print_diagnostics<'a>(split: &SplitCompile, parts: impl Iterator<Item = &'a SplitPart>) {
    let mut text = split.warnings.concat();
    for part in parts {
        let log = fs::read(&part.log).unwrap_or_default();
        text.extend(
            log.lines_with_terminator().filter(|line| !split.warnings.iter().any(|seen| seen == line)).flatten(),
        );
    }
    let _ = io::stderr().write_all(&text);
}

fn assemble(split: &SplitCompile) -> Result<()> {
    let open = |part: &SplitPart| Span::open(&part.output).with_context(|| written_by_part(part));
    let mut code = vec![Span::zeros(0)];
    for device in &split.devices {
        code.push(open(device)?);
    }
    let bundle = bundle::write::assemble(split.entry_ids.iter().cloned().zip(code).collect());
    let content = match &split.host {
        Some(host) => host_object::embed(&open(host)?, &bundle).with_context(|| written_by_part(host))?,
        None => bundle,
    };
    let mut output = AtomicFile::create(&split.output)?;
    content.write_to(&mut output.file).with_context(|| atomic::cannot_write(&split.output))?;
    output.commit(None)
}

/// What the parts' passes have found, as if one pass had run from `started` on.
pub fn dependencies(split: &SplitCompile, started: SystemTime) -> Result<Scanned> {
    let file = split.depfile.as_ref().context("no depfile is asked for")?;
    let mut jobs = Vec::new();
    for part in split.parts() {
        let text = part.depfile.as_ref().and_then(|path| fs::read(path).ok());
        let rules = text.and_then(|text| syntax::parse(&text)).filter(|rules| !rules.is_empty());
        jobs.extend(rules.context("a part has left no whole rule").with_context(|| written_by_part(part))?);
    }
    Ok(Scanned::of(file, vec![jobs], started))
}

fn written_by_part(part: &SplitPart) -> String {
    format!("cannot use {} of a split compile (--guard-split=off compiles it whole)", os::show(&part.output))
}
