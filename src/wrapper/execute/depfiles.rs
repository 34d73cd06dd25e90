//! Runs the `-M` passes and stores their rules.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{ExitStatus, Output};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use crate::support::atomic::{self, AtomicFile};
use crate::support::{os, output};
use crate::wrapper::command::Command;
use crate::wrapper::depfile::{self, Name};
use crate::wrapper::driver::Side;
use crate::wrapper::plan::{Depfile, Listing};
use crate::wrapper::process::Spawner;

/// What the passes of one depfile have found.
struct Found {
    text: Vec<u8>,
    /// Whether some architecture, or the host, includes a header that another does not.
    sides_differ: bool,
}

/// Writes a depfile, dated from before its passes so that it is never newer than the output.
pub fn write(file: &Depfile, spawner: &Spawner) -> Result<()> {
    let started = SystemTime::now();
    store(&file.path, &find(file, spawner)?.text, started)
}

/// Answers `-M`.
pub fn list(listing: &Listing, spawner: &Spawner) -> Result<ExitStatus> {
    let found: Result<Vec<Found>> = listing.depfiles.iter().map(|file| find(file, spawner)).collect();
    match found {
        Ok(found) if listing.side == Side::Device || found.iter().any(|one| one.sides_differ) => {
            for (file, found) in listing.depfiles.iter().zip(found) {
                store(&file.path, &found.text, SystemTime::now())?;
            }
            Ok(ExitStatus::default())
        }
        Ok(_) => spawner.run(&listing.bare),
        Err(error) => {
            // The compiler's own diagnostics say it best.
            let status = spawner.run(&listing.bare)?;
            if status.success() { Err(error) } else { Ok(status) }
        }
    }
}

fn find(file: &Depfile, spawner: &Spawner) -> Result<Found> {
    let mut found = Found { text: Vec::new(), sides_differ: false };
    for rule in &file.rules {
        let mut jobs = Vec::new();
        for pass in &rule.passes {
            jobs.extend(run_pass(pass, spawner)?);
        }
        let all = depfile::union(&jobs).len();
        found.sides_differ |= jobs.iter().any(|job| job.len() < all);
        found.text.extend(depfile::render(&rule.style, &jobs, &rule.sources));
    }
    Ok(found)
}

/// The files that each job of the pass has read.
fn run_pass(pass: &Command, spawner: &Spawner) -> Result<Vec<Vec<Name>>> {
    const REMEDY: &str = "`hipcc-guard explain` shows the pass; --guard-deps=off leaves depfiles to the compiler";
    let Output { status, stdout, stderr } = spawner.capture(pass)?;
    if !status.success() {
        bail!("the -M dependency pass failed ({status}):\n{}\n{REMEDY}", String::from_utf8_lossy(&stderr).trim_end());
    }
    let rules = depfile::parse(&stdout);
    if rules.is_empty() {
        bail!("the -M dependency pass printed no rule\n{REMEDY}");
    }
    Ok(rules)
}

fn store(path: &Path, text: &[u8], date: SystemTime) -> Result<()> {
    if os::is_stream(path) || fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return append(path, text);
    }
    let mut output = AtomicFile::create(path)?;
    output.file.write_all(text).with_context(|| atomic::cannot_write(path))?;
    // Some network file systems refuse; the content matters more than the date.
    let _ = output.file.set_modified(date);
    output.commit(None)
}

/// Appends to a file or stream. To a compiler, `-` is stdout.
pub fn append(path: &Path, text: &[u8]) -> Result<()> {
    if path == Path::new("-") { output::print(text) } else { output::append(path, text) }
}
