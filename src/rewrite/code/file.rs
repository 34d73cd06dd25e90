//! The steps for one file: refuse what must be refused, repack each bundle, put the file together, and prove it.

use std::cmp::Reverse;

use anyhow::{Context, Result};

use super::leaf::Leaf;
use super::{bare, proof, repack, runtime};
use crate::formats::Format;
use crate::formats::bundle::Bundle;
use crate::rewrite::account::{Account, Tally};
use crate::rewrite::binary::{self, Replaced};
use crate::rewrite::input::{Input, Job, Outcome, Role};
use crate::rewrite::options::Options;
use crate::rewrite::pass::Pass;
use crate::rewrite::refusals::failed_proof;
use crate::support::progress::Share;
use crate::support::span::Span;

/// Rewrites the GPU code of a file.
pub fn rewrite(input: &Input, job: Job, share: &Share) -> Result<Outcome> {
    let outcome = match input.format {
        _ if input.role == Role::Untouchable => Ok(Outcome::default()),
        Format::CodeObject => bare::rewrite(input, job, share),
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
    runtime::check_bundles(leaf, options, &mut account.notices)?;
    repack::check_archs(leaf, options, account)?;
    let changing = leaf.bundles.iter().filter(|bundle| repack::is_sure_to_change(leaf, bundle, options));
    let stand_ins: Replaced = changing.map(|bundle| (bundle.data.origin(), Span::zeros(1))).collect();
    if stand_ins.is_empty() {
        return Ok(false);
    }
    binary::assemble(leaf.input.format, &leaf.input.data, &stand_ins, options, Pass::Trial, &mut |_| ())?;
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
    let new = binary::assemble(input.format, &input.data, &replaced, job.options, Pass::Final(job.spool), &mut notice)?;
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
    let work = |bundle: &&Bundle| repack::repack(leaf, bundle, job, &share.part(bundle.unpacked_size, total));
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
