//! Runs the `-M` passes of a depfile and writes it, and notices if a file that the compile reads was edited meanwhile.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use super::syntax::{self, DepName};
use super::{DepListing, Depfile};
use crate::support::atomic::{self, AtomicFile};
use crate::support::stamp::{COARSEST_CLOCK, Stamp};
use crate::support::{message, os, output};
use crate::wrapper::args::{Language, Side};
use crate::wrapper::preprocess;
use crate::wrapper::process::{Command, Spawner};

/// For each rule of a depfile, the files that each of its jobs has read.
type FilesByJob = Vec<Vec<Vec<DepName>>>;

/// What the passes of one depfile have found, beside a compile.
pub struct Scanned {
    jobs: FilesByJob,
    started: SystemTime,
    snapshot: Snapshot,
}

/// What a compile has read, as far as the passes tell.
#[derive(Default)]
pub struct FilesRead {
    pub files: Vec<PathBuf>,
    /// Whether one of them was edited during the compile.
    pub saw_edit: bool,
}

/// How many files the depfiles list besides their sources.
#[derive(Clone, Copy, Default)]
pub struct HeaderCounts {
    pub all: u64,
    /// Those that the last job did not read. That is the host's job if there is one, and clang's depfile is its alone.
    pub beyond_last_job: u64,
}

pub fn run(file: &Depfile, spawner: &Spawner) -> Result<Scanned> {
    let started = SystemTime::now();
    Ok(Scanned::of(file, run_passes(file, spawner)?, started))
}

/// Writes the depfile, once the compile has written `outputs`.
///
/// If a file was edited meanwhile, each job of the compile may have read it as it was or as it is.
/// The depfile then names what both versions include, and the outputs get an mtime from before the
/// edit, so that the next build makes them again.
pub fn write(file: &Depfile, scanned: Scanned, outputs: &[&Path], spawner: &Spawner) -> Result<FilesRead> {
    let Scanned { mut jobs, started, snapshot } = scanned;
    // The depfile must never be newer than the output.
    let mut mtime = started;
    let edited = snapshot.edited().next();
    if let Some(edited) = edited {
        message::notice(format_args!(
            "{} changed during the compile, so the output is left out of date",
            os::show(edited)
        ));
        // The edit may be half done. The output's mtime makes up for a pass that fails.
        for (rule, more) in jobs.iter_mut().zip(run_passes(file, spawner).unwrap_or_default()) {
            rule.extend(more);
        }
        let edits = snapshot.edited().filter_map(Stamp::of).map(|stamp| stamp.modified());
        mtime = edits.fold(started, SystemTime::min) - COARSEST_CLOCK;
        for output in outputs {
            let backdated = File::options().write(true).open(output).and_then(|file| file.set_modified(mtime));
            backdated.with_context(|| atomic::cannot_write(output))?;
        }
    }
    store(&file.path, &render_rules(file, &jobs), mtime)?;
    Ok(FilesRead { files: snapshot.paths().map(Path::to_owned).collect(), saw_edit: edited.is_some() })
}

/// Answers `-M`.
pub fn list(listing: &DepListing, spawner: &Spawner) -> Result<ExitStatus> {
    let found: Result<Vec<FilesByJob>> = listing.depfiles.iter().map(|file| run_passes(file, spawner)).collect();
    match found {
        Ok(found) if listing.side == Side::Device || found.iter().flatten().any(|rule| sides_differ(rule)) => {
            for (file, jobs) in listing.depfiles.iter().zip(found) {
                store(&file.path, &render_rules(file, &jobs), SystemTime::now())?;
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

impl Scanned {
    /// Notes the state of the files that these jobs have read since `started`, and of those that their assembly reads.
    pub fn of(file: &Depfile, mut jobs: FilesByJob, started: SystemTime) -> Scanned {
        for rule in &mut jobs {
            let of_assembler = assemblers_files(file, &syntax::union(rule));
            rule.iter_mut().take(1).for_each(|first_job| first_job.extend_from_slice(&of_assembler));
        }
        Scanned::without_assembly(file, jobs, started)
    }

    /// The same, where the preprocessed text has shown that no assembly reads a file.
    pub fn without_assembly(file: &Depfile, jobs: FilesByJob, started: SystemTime) -> Scanned {
        let names = jobs.iter().flat_map(|rule| syntax::union(rule));
        let paths = names.map(|name| file.dir.join(os::from_bytes(&name[..])));
        let inputs = paths.filter(|path| !file.outputs.contains(path) && !os::is_stream(path));
        Scanned { snapshot: Snapshot::take(inputs, started), jobs, started }
    }
}

impl HeaderCounts {
    pub fn add(&mut self, file: &Depfile, scanned: &Scanned) {
        for (rule, jobs) in file.rules.iter().zip(&scanned.jobs) {
            let all = syntax::union(jobs).len();
            self.all += all.saturating_sub(rule.sources.len()) as u64;
            self.beyond_last_job += all.saturating_sub(jobs.last().map_or(0, Vec::len)) as u64;
        }
    }
}

/// The files that assembly in these sources and headers reads, as far as their names are spelled out.
fn assemblers_files(file: &Depfile, sources: &[&DepName]) -> Vec<DepName> {
    let mut found = Vec::new();
    let paths = sources.iter().map(|name| file.dir.join(os::from_bytes(&name[..])));
    for text in paths.filter(|path| path.is_file()).filter_map(|path| fs::read(path).ok()) {
        for name in preprocess::assembly_files(&text).into_iter().map(os::from_bytes) {
            let dirs = [Path::new("")].into_iter().chain(file.include_dirs.iter().map(PathBuf::as_path));
            let path = dirs.map(|dir| dir.join(&name)).find(|path| file.dir.join(path).is_file());
            found.extend(path.map(|path| os::bytes(&path).to_vec()));
        }
    }
    found
}

fn run_passes(file: &Depfile, spawner: &Spawner) -> Result<FilesByJob> {
    let mut jobs = FilesByJob::new();
    for rule in &file.rules {
        let of_rule = jobs.push_mut(Vec::new());
        for source in &rule.sources {
            // A source has several passes if only one side gets to read it. The other side may well reject it.
            let results = source.passes.iter().map(|pass| run_pass(pass, source.language, spawner));
            let (good, bad): (Vec<_>, Vec<_>) = results.partition(Result::is_ok);
            for result in if good.is_empty() { bad } else { good } {
                of_rule.extend(result?);
            }
        }
    }
    Ok(jobs)
}

/// The files that each job of the pass has read.
pub fn run_pass(pass: &Command, language: Language, spawner: &Spawner) -> Result<Vec<Vec<DepName>>> {
    const REMEDY: &str = "`hipcc-guard explain` shows the pass; --guard-deps=off leaves depfiles to the compiler";
    let Output { status, stdout, stderr } = spawner.capture(pass)?;
    if !status.success() {
        bail!("the -M dependency pass failed ({status}):\n{}\n{REMEDY}", String::from_utf8_lossy(&stderr).trim_end());
    }
    match syntax::parse(&stdout) {
        None => bail!("the -M dependency pass printed text that is not whole rules\n{REMEDY}"),
        // A device-only compile may have no job for a host source.
        Some(rules) if rules.is_empty() && language.is_hip() => {
            bail!("the -M dependency pass printed no rule\n{REMEDY}")
        }
        Some(rules) => Ok(rules),
    }
}

/// Whether some architecture, or the host, includes a header that another does not.
fn sides_differ(jobs: &[Vec<DepName>]) -> bool {
    let all = syntax::union(jobs).len();
    jobs.iter().any(|job| job.len() < all)
}

fn render_rules(file: &Depfile, jobs: &FilesByJob) -> Vec<u8> {
    let mut text = Vec::new();
    for (rule, jobs) in file.rules.iter().zip(jobs) {
        let sources: Vec<DepName> = rule.sources.iter().map(|source| source.name.clone()).collect();
        text.extend(syntax::render(&rule.style, jobs, &sources));
    }
    text
}

fn store(path: &Path, text: &[u8], mtime: SystemTime) -> Result<()> {
    if os::is_stream(path) || fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return append(path, text);
    }
    let mut output = AtomicFile::create(path)?;
    output.file.write_all(text).with_context(|| atomic::cannot_write(path))?;
    // Some network file systems refuse; the content matters more than the mtime.
    let _ = output.file.set_modified(mtime);
    output.commit(None)
}

/// Appends to a file or stream. To a compiler, `-` is stdout.
pub fn append(path: &Path, text: &[u8]) -> Result<()> {
    if path == Path::new("-") { output::print(text) } else { output::append(path, text) }
}

/// The files that a pass has listed, as they were when it ended.
struct Snapshot {
    files: Vec<(PathBuf, Option<Stamp>)>,
    /// When the pass and the compile began.
    started: SystemTime,
    taken: SystemTime,
}

impl Snapshot {
    fn take(paths: impl Iterator<Item = PathBuf>, started: SystemTime) -> Snapshot {
        let files = paths.map(|path| (path.clone(), Stamp::of(&path))).collect();
        Snapshot { files, started, taken: SystemTime::now() }
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| path.as_path())
    }

    /// The files that have been edited, replaced or removed since the compile began.
    fn edited(&self) -> impl Iterator<Item = &Path> {
        let was_edited = |path: &Path, then: &Option<Stamp>| match (then, Stamp::of(path)) {
            // An mtime in the future is a wrong clock, and no edit.
            (Some(then), Some(now)) => {
                !now.has_content_of(then) || (self.started..=self.taken).contains(&then.modified())
            }
            (None, None) => false,
            (Some(_), None) | (None, Some(_)) => true,
        };
        self.files.iter().filter(move |(path, then)| was_edited(path, then)).map(|(path, _)| path.as_path())
    }
}
