//! Repacks the GPU code of one file that is not taken apart any further. The wrapper and `shrink` both use it.
//!
//! The steps are: refuse what must be refused, repack each bundle, put the file together, and prove it.

mod bundle;
mod code_object;
pub mod forecast;
pub mod gpu_file;
mod old_runtime;
pub mod options;
pub mod proof;
pub mod stats;

use std::cmp::Reverse;

use anyhow::{Context, Result};

use self::gpu_file::Leaf;
use self::options::{KernelFiles, Options};
use self::stats::{Account, Sizes, Tally};
use crate::binary::format::Format;
use crate::binary::rebuild::{self, Pass, Replaced};
use crate::binary::refusals::failed_proof;
use crate::container::budget::Budget;
use crate::container::walk;
use crate::gpu::bundle::Bundle;
use crate::support::cores::Cores;
use crate::support::progress::Share;
use crate::support::span::{Span, Spool};

/// Rewrites the GPU code of a file.
pub fn shrink_binary(input: &Input, job: Job, share: &Share) -> Result<Outcome> {
    let outcome = match input.format {
        _ if input.role == Role::Untouchable => Ok(Outcome::default()),
        Format::CodeObject => code_object::shrink_code_object(input, job, share),
        _ => with_bundles(input, job, share),
    };
    let mut outcome = outcome.with_context(|| input.path.clone())?.if_worthwhile(input.data.len());
    if input.role == Role::UnusedKernelFile {
        outcome.account.forgone = Tally::of_one(outcome.sizes(input.data.len()).new, Some(0));
    }
    Ok(outcome)
}

/// Refuses at once what [`rewrite`] would refuse after minutes of compression. Says whether the file is sure to change.
pub fn try_out(input: &Input, options: &Options) -> Result<bool> {
    let trial = || check(&Leaf::read(input)?, options, &mut Account::default());
    if input.role == Role::Untouchable { Ok(false) } else { trial().with_context(|| input.path.clone()) }
}

/// Makes the checks that need no compression, among them a trial with a tiny stand-in for each bundle that is sure
/// to change. Says whether there is such a bundle.
fn check(leaf: &Leaf, options: &Options, account: &mut Account) -> Result<bool> {
    old_runtime::check_bundles(leaf, options, &mut account.notices)?;
    bundle::check_archs(leaf, options, account)?;
    let changing = leaf.bundles.iter().filter(|bundle| bundle::is_sure_to_change(leaf, bundle, options));
    let stand_ins: Replaced = changing.map(|bundle| (bundle.data.origin(), Span::zeros(1))).collect();
    if stand_ins.is_empty() {
        return Ok(false);
    }
    rebuild::assemble(leaf.input.format, &leaf.input.data, &stand_ins, options, Pass::Trial, &mut |_| ())?;
    Ok(true)
}

fn with_bundles(input: &Input, job: Job, share: &Share) -> Result<Outcome> {
    let leaf = Leaf::read(input)?;
    let mut account = Account::default();
    if let Some(reason) = leaf.skip_reason {
        account.skipped.about(&input.path, reason.to_string());
    }
    check(&leaf, job.options, &mut account)?;
    if !leaf.bundles.is_empty() {
        share.show(&input.path);
    }
    let replaced = repack_all(&leaf, job, &share.part(9, 10), &mut account)?;
    if replaced.is_empty() {
        return Ok(Outcome::unchanged(account));
    }
    let mut notice = |text: &str| account.side_effects.about(&input.path, text);
    let new =
        rebuild::assemble(input.format, &input.data, &replaced, job.options, Pass::Final(job.spool), &mut notice)?;
    proof::prove(input, &new, job).map_err(failed_proof)?;
    Ok(Outcome { data: Some(new), unpacked: None, account })
}

/// Repacks every selected bundle, on all cores that are free.
fn repack_all(leaf: &Leaf, job: Job, share: &Share, account: &mut Account) -> Result<Replaced> {
    /// How many results are held at once.
    const BATCH: usize = 1024;
    let mut selected: Vec<&Bundle> = leaf.bundles.iter().filter(|bundle| (job.options.select)(bundle)).collect();
    // Largest first, so that the threads finish together.
    selected.sort_by_key(|bundle| Reverse(bundle.unpacked_size));
    let total = selected.iter().fold(0, |sum: u64, bundle| sum.saturating_add(bundle.unpacked_size));
    let work = |bundle: &&Bundle| bundle::repack(leaf, bundle, job, &share.part(bundle.unpacked_size, total));
    let mut replaced = Replaced::new();
    for batch in selected.chunks(BATCH) {
        for (bundle, outcome) in batch.iter().zip(job.cores.try_map(batch, work)?) {
            account.add(outcome.account);
            account.bundles += Tally::of_one(bundle.data.len(), outcome.data.as_ref().map(Span::len));
            if let Some(new) = outcome.data {
                replaced.insert(bundle.data.origin(), new);
            }
        }
    }
    Ok(replaced)
}

/// A file on disk or in an archive.
#[derive(Clone)]
pub struct Input {
    /// Its path as messages show it.
    pub path: String,
    pub format: Format,
    pub data: Span,
    pub role: Role,
    /// The major version of the HIP runtime that the BLAS libraries around it are linked against.
    pub runtime_around: Option<u32>,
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
    /// It must stay as it is. The plan that says so has given the reason.
    Untouchable,
}

/// What all the work on one file on disk shares.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub options: &'a Options<'a>,
    pub cores: &'a Cores,
    pub budget: &'a Budget,
    /// Where new bytes are kept until they are written.
    pub spool: &'a Spool,
}

/// The proved result for one file.
#[derive(Default)]
pub struct Outcome {
    /// The new file; `None` if nothing changes.
    pub data: Option<Span>,
    /// For a zip, a tar or a compressed stream, the size of what it holds.
    pub unpacked: Option<Sizes>,
    pub account: Account,
}

impl Input {
    pub fn new(path: String, data: Span) -> Result<Input> {
        Ok(Input { path, format: walk::format_of(&data)?, data, role: Role::Ordinary, runtime_around: None })
    }
}

impl Role {
    pub fn is_kernel_file(self) -> bool {
        matches!(self, Role::KernelFile | Role::UnusedKernelFile)
    }

    pub fn is_dropped(self, options: &Options) -> bool {
        self == Role::UnusedKernelFile && options.kernel_files == KernelFiles::Shrink
    }
}

impl Outcome {
    pub fn unchanged(account: Account) -> Outcome {
        Outcome { account, ..Outcome::default() }
    }

    /// The sizes of a file that had `old` bytes.
    pub fn sizes(&self, old: u64) -> Sizes {
        Sizes { old, new: self.data.as_ref().map_or(old, Span::len) }
    }

    /// Discards a result that is no smaller than the `old` bytes, unless it has a change that was asked for.
    pub fn if_worthwhile(mut self, old: u64) -> Outcome {
        if self.data.as_ref().is_some_and(|new| new.len() >= old) && !self.account.is_converted {
            self.data = None;
            self.unpacked = self.unpacked.map(|sizes| Sizes::unchanged(sizes.old));
            self.account.take_back_changes();
        }
        self
    }
}
