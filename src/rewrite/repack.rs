//! What each bundle becomes.

use std::cmp::Reverse;

use anyhow::{Context, Result};

use super::{Leaf, Options, Refusal};
use crate::formats::bundle::target::{self, Target};
use crate::formats::bundle::{self, Bundle, BundleVersion, Contents, Entry, Method, Packing};
use crate::support::parallel;
use crate::support::span::{Span, Spool};

/// Refuses a list that would leave a bundle empty, and says where it names more than there is.
pub fn check_archs(leaves: &[&Leaf], options: &Options) -> Result<Vec<String>> {
    let mut notices: Vec<String> = Vec::new();
    for leaf in leaves.iter().filter(|leaf| !leaf.is_blas_kernel && !options.keep.is_empty()) {
        let archs = |bundle: &Bundle| bundle.device_entries().map(Entry::arch).collect::<Vec<String>>();
        for (index, bundle) in leaf.bundles.iter().enumerate() {
            if !bundle.device_entries().any(|entry| options.keeps(leaf, entry)) {
                let (kept, has) = (target::list(options.keep), target::list(archs(bundle)));
                let cause: String = format!("keeping only {kept} would leave bundle {index} empty; it has {has}");
                return Err(Refusal(cause)).with_context(|| leaf.path.clone());
            }
        }
        let is_missing =
            |target: &&Target| leaf.bundles.iter().any(|bundle| !target.is_served_by(archs(bundle).iter()));
        let missing: String = target::list(options.keep.iter().filter(is_missing));
        notices
            .extend((!missing.is_empty()).then(|| format!("{}: not every bundle has code for {missing}", leaf.path)));
    }
    Ok(notices)
}

/// A tiny replacement for each bundle that is sure to change.
pub fn stand_ins(leaf: &Leaf, options: &Options) -> Vec<Option<Span>> {
    let changes = |bundle: &Bundle| {
        let converts: bool =
            options.compress && bundle.version() != Some(options.version.fitted_to(bundle.unpacked_size));
        (options.select)(bundle) && (converts || !bundle.entries.iter().all(|entry| options.keeps(leaf, entry)))
    };
    leaf.bundles.iter().map(|bundle| changes(bundle).then(|| Span::zeros(1))).collect()
}

struct Task<'a> {
    place: (usize, usize),
    leaf: &'a Leaf,
    bundle: &'a Bundle,
    contents: Contents<'a>,
}

pub fn all(
    leaves: &[&Leaf],
    options: &Options,
    spool: &Spool,
    advance: &(dyn Fn(u64) + Sync),
    notices: &mut Vec<String>,
) -> Result<Vec<Vec<Option<Span>>>> {
    let mut tasks: Vec<Task> = Vec::new();
    for (row, leaf) in leaves.iter().enumerate() {
        for (column, bundle) in leaf.bundles.iter().enumerate().filter(|(_, bundle)| (options.select)(bundle)) {
            tasks.push(Task {
                place: (row, column),
                leaf,
                bundle,
                contents: Contents::of(bundle, |entry| options.keeps(leaf, entry)),
            });
        }
    }
    if options.compress && tasks.iter().any(|task| options.version.fitted_to(task.contents.size) != options.version) {
        notices.push(bundle::TOO_LARGE_FOR_VERSION_2.to_owned());
    }
    // Largest first, so that the threads finish together.
    tasks.sort_by_key(|task| Reverse(task.contents.size));
    let work = |task: Task| {
        let new: Option<Span> = one(&task, options, spool, advance).with_context(|| task.leaf.path.clone())?;
        advance(task.bundle.unpacked_size.saturating_sub(task.contents.size));
        Ok((task.place, new))
    };
    // A bundle that is split takes all threads itself, so only one such is in memory at a time.
    let (split, whole): (Vec<Task>, Vec<Task>) = tasks.into_iter().partition(|task| task.contents.is_split());
    let done =
        parallel::try_map(1, split, work)?.into_iter().chain(parallel::try_map(options.zstd.threads, whole, work)?);
    let mut results: Vec<Vec<Option<Span>>> = leaves.iter().map(|leaf| vec![None; leaf.bundles.len()]).collect();
    for ((row, column), new) in done {
        results[row][column] = new;
    }
    Ok(results)
}

/// `None` if the bundle is best left as it is.
fn one(task: &Task, options: &Options, spool: &Spool, advance: &dyn Fn(u64)) -> Result<Option<Span>> {
    let (contents, old) = (&task.contents, task.bundle.packing.as_ref());
    let version = match old {
        _ if options.compress => options.version,
        _ if !contents.is_pruned() => return Ok(None),
        Some(old) => old.version.max(BundleVersion::V2),
        None => return contents.plain(spool).map(Some),
    };
    let new: Packing = contents.compressed(version, options.zstd, spool, advance)?;
    let is_as_good =
        |old: &&Packing| old.method == Method::Zstd && old.hash == new.hash && old.payload.len() <= new.payload.len();
    Ok(match old.filter(is_as_good) {
        Some(old) if old.version == new.version => None,
        Some(old) => Some(Packing { version: new.version, ..old.clone() }.stored(contents.size)),
        None => Some(new.stored(contents.size)),
    })
}
