//! Runs the `-M` passes and stores their rules.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Output;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use crate::support::atomic::{self, AtomicFile};
use crate::support::os;
use crate::wrapper::depfile::{self, Name};
use crate::wrapper::plan::{Command, Depfile};
use crate::wrapper::process::launch::Launcher;

pub struct Text {
    pub bytes: Vec<u8>,
    /// Whether some architecture, or the host, includes a header that another does not.
    pub sides_differ: bool,
}

/// Each depfile is dated from before the compile, so that it is never newer than the output.
pub fn write_all(launcher: &Launcher, depfiles: &[Depfile]) -> Result<()> {
    let started: SystemTime = SystemTime::now();
    depfiles.iter().try_for_each(|file| store(&file.path, &compute(launcher, file)?.bytes, Some(started)))
}

pub fn compute(launcher: &Launcher, file: &Depfile) -> Result<Text> {
    let mut text = Text { bytes: Vec::new(), sides_differ: false };
    for rule in &file.rules {
        let mut jobs: Vec<Vec<Name>> = Vec::new();
        for pass in &rule.passes {
            jobs.extend(run_pass(launcher, pass)?);
        }
        let all: usize = depfile::union(&jobs).len();
        text.sides_differ |= jobs.iter().any(|job| job.len() < all);
        text.bytes.extend(depfile::render(&rule.style, &jobs, &rule.sources));
    }
    Ok(text)
}

fn run_pass(launcher: &Launcher, pass: &Command) -> Result<Vec<Vec<Name>>> {
    const REMEDY: &str = "`hipcc-guard explain` shows the pass; --guard-deps=off leaves depfiles to the compiler";
    let Output { status, stdout, stderr } = launcher.capture(pass)?;
    let rules: Vec<Vec<Name>> = depfile::parse(&stdout);
    if !status.success() {
        bail!("the -M dependency pass failed ({status}):\n{}\n{REMEDY}", String::from_utf8_lossy(&stderr).trim_end());
    } else if rules.is_empty() {
        bail!("the -M dependency pass printed no rule\n{REMEDY}");
    }
    Ok(rules)
}

pub fn store(path: &Path, bytes: &[u8], modified: Option<SystemTime>) -> Result<()> {
    if os::is_stream(path) || fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return super::append(path, bytes);
    }
    let mut output: AtomicFile = AtomicFile::create(path)?;
    output.file.write_all(bytes).with_context(|| atomic::cannot_write(path))?;
    if let Some(time) = modified {
        // Some network file systems refuse; the content matters more than the date.
        let _ = output.file.set_modified(time);
    }
    output.commit(None)
}
