//! Repacks the GPU code of one file that is not taken apart any further. The wrapper and `shrink` both use it.
//!
//! The steps are: refuse what must be refused, repack each bundle, put the file together, and prove it.

mod bundle;
mod code_object;
mod debug_sections;
pub mod forecast;
pub mod gpu_file;
pub mod old_runtime;
pub mod options;
pub mod proof;
pub mod stats;

use std::cmp::Reverse;

use anyhow::{Context, Result};

use self::gpu_file::GpuFile;
use self::old_runtime::Neighbour;
use self::options::{KernelFiles, ShrinkOptions};
use self::stats::{ShrinkStats, SizeChange, Tally};
use crate::binary::format::Format;
use crate::binary::rebuild::{self, Pass, Replaced};
use crate::binary::refusals::failed_proof;
use crate::gpu::bundle::Bundle;
use crate::support::progress::Progress;
use crate::support::span::{Span, Spool};
use crate::support::threads::Threads;

/// Rewrites the GPU code of a file.
pub fn shrink_binary(input: &InputFile, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let shrunk = match input.format {
        _ if input.role == Role::Untouchable => Ok(Shrunk::default()),
        Format::CodeObject => code_object::shrink_code_object(input, job, progress),
        _ => shrink_bundles(input, job, progress),
    };
    let mut shrunk = shrunk.with_context(|| input.path.clone())?.if_worthwhile(input.data.len(), job.options);
    if input.role == Role::UnusedKernelFile {
        shrunk.stats.potential_savings = Tally::of_one(shrunk.sizes(input.data.len()).new, Some(0));
    }
    Ok(shrunk)
}

/// Refuses at once what [`shrink_binary`] would refuse after minutes of compression. Says whether the file is sure to
/// change.
pub fn try_out(input: &InputFile, options: &ShrinkOptions) -> Result<bool> {
    let trial = || check(&GpuFile::read(input)?.with_runtime(options)?, options, &mut ShrinkStats::default());
    if input.role == Role::Untouchable { Ok(false) } else { trial().with_context(|| input.path.clone()) }
}

/// Makes the checks that need no compression, among them a trial with a tiny stand-in for each bundle that is sure
/// to change. Says whether there is such a bundle.
fn check(file: &GpuFile, options: &ShrinkOptions, stats: &mut ShrinkStats) -> Result<bool> {
    old_runtime::check_bundles(file, options, &mut stats.notices)?;
    bundle::check_archs(file, options, stats)?;
    let changing = file.bundles.iter().filter(|bundle| bundle::is_sure_to_change(file, bundle, options));
    let stand_ins: Replaced = changing.map(|bundle| (bundle.data.origin(), Span::zeros(1))).collect();
    if stand_ins.is_empty() {
        return Ok(false);
    }
    file.input.with_bundles(&stand_ins, options, Pass::Trial, &mut |_| ())?;
    Ok(true)
}

fn shrink_bundles(input: &InputFile, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let file = GpuFile::read(input)?.with_runtime(job.options)?;
    let mut stats = ShrinkStats::default();
    if let Some(reason) = file.skip_reason {
        stats.skipped.about(&input.path, reason.to_string());
    }
    check(&file, job.options, &mut stats)?;
    if !file.bundles.is_empty() {
        progress.show(&input.path);
    }
    let replaced = repack_all(&file, job, progress, &mut stats)?;
    if replaced.is_empty() {
        return Ok(Shrunk::unchanged(stats));
    }
    let mut notice = |text: &str| stats.side_effects.about(&input.path, text);
    let new = input.with_bundles(&replaced, job.options, Pass::Final(job.spool), &mut notice)?;
    proof::prove(input, &new, job).map_err(failed_proof)?;
    Ok(Shrunk { data: Some(new), unpacked: None, stats })
}

/// Repacks every selected bundle, on all cores that are free.
fn repack_all<'a>(file: &'a GpuFile, job: ShrinkJob, progress: &Progress, stats: &mut ShrinkStats) -> Result<Replaced> {
    let mut selected: Vec<&Bundle> = file.bundles.iter().filter(|bundle| (job.options.select)(bundle)).collect();
    // Largest first, so that the threads finish together.
    selected.sort_by_key(|bundle| Reverse(bundle.unpacked_size));
    let total = selected.iter().fold(0, |sum: u64, bundle| sum.saturating_add(bundle.unpacked_size));
    let progress = progress.part(total);
    let work =
        |bundle: &'a Bundle| Ok((bundle, bundle::repack(file, bundle, job, &progress.part(bundle.unpacked_size))?));
    let mut replaced = Replaced::new();
    job.threads.for_each(selected, work, |(bundle, shrunk)| {
        stats.add(shrunk.stats);
        stats.bundles += Tally::of_one(bundle.data.len(), shrunk.data.as_ref().map(Span::len));
        if let Some(new) = shrunk.data {
            replaced.insert(bundle.data.origin(), new);
        }
    })?;
    Ok(replaced)
}

/// A file on disk or in an archive.
#[derive(Clone)]
pub struct InputFile {
    /// Its path as messages show it.
    pub path: String,
    pub format: Format,
    pub data: Span,
    pub role: Role,
    /// The files around it that show which runtime will load it.
    pub neighbours: Vec<Neighbour>,
}

/// What a file's name and place say of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ordinary,
    /// The user named it.
    Named,
    /// It is in a BLAS library's kernel folder.
    KernelFile,
    /// It is a kernel file that none of the kept GPUs can use.
    UnusedKernelFile,
    /// It must stay as it is. Whoever gave it this role has said why.
    Untouchable,
}

/// What all the work on one file on disk shares.
#[derive(Clone, Copy)]
pub struct ShrinkJob<'a> {
    pub options: &'a ShrinkOptions<'a>,
    pub threads: &'a Threads,
    /// Where new bytes are kept until they are written.
    pub spool: &'a Spool,
}

/// The proved result for one file.
#[derive(Default)]
pub struct Shrunk {
    /// The new file; `None` if nothing changes.
    pub data: Option<Span>,
    /// For a zip, a tar or a compressed stream, the size of what it holds.
    pub unpacked: Option<SizeChange>,
    pub stats: ShrinkStats,
}

impl InputFile {
    pub fn new(path: String, format: Format, data: Span) -> InputFile {
        InputFile { path, format, data, role: Role::Ordinary, neighbours: Vec::new() }
    }

    /// Its bytes with these bundles replaced.
    fn with_bundles(
        &self,
        new: &Replaced,
        options: &ShrinkOptions,
        pass: Pass,
        notice: &mut dyn FnMut(&str),
    ) -> Result<Span> {
        rebuild::rebuild(self.format, &self.data, new, options.signature, options.freed_pages, pass, notice)
    }
}

impl Role {
    pub fn is_kernel_file(self) -> bool {
        matches!(self, Role::KernelFile | Role::UnusedKernelFile)
    }

    pub fn is_dropped(self, options: &ShrinkOptions) -> bool {
        self == Role::UnusedKernelFile && options.kernel_files == KernelFiles::Shrink
    }
}

impl Shrunk {
    pub fn unchanged(stats: ShrinkStats) -> Shrunk {
        Shrunk { stats, ..Shrunk::default() }
    }

    /// The sizes of a file that had `old` bytes.
    pub fn sizes(&self, old: u64) -> SizeChange {
        SizeChange { old, new: self.data.as_ref().map_or(old, Span::len) }
    }

    /// Discards a result that gains too little on the `old` bytes, unless it has a change that was asked for.
    pub fn if_worthwhile(mut self, old: u64, options: &ShrinkOptions) -> Shrunk {
        let least_gain = (old / 100).saturating_mul(options.least_gain_percent).max(1);
        if self.data.as_ref().is_some_and(|new| old.saturating_sub(new.len()) < least_gain) && !self.stats.is_converted
        {
            self.data = None;
            self.unpacked = self.unpacked.map(|sizes| SizeChange::unchanged(sizes.old));
            self.stats.take_back_changes();
        }
        self
    }
}
