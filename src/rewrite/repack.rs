//! Decides what each bundle becomes, and makes it.

use std::cmp::Reverse;

use anyhow::{Context, Result};

use super::leaf::{Leaf, NewBundles};
use super::options::{Compression, Options};
use crate::formats::bundle::target::{self, Target};
use crate::formats::bundle::{self, Bundle, BundleVersion, Contents, Entry, Method, Packing};
use crate::support::parallel;
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};

/// Refuses a list of GPUs that would leave a bundle empty. Returns notices where it names more than there is.
pub fn check_archs(leaves: &[&Leaf], options: &Options) -> Result<Vec<String>> {
    let mut notices = Vec::new();
    for leaf in leaves.iter().filter(|leaf| leaf.is_pruned(options)) {
        for (index, bundle) in leaf.bundles.iter().enumerate() {
            if !bundle.device_entries().any(|entry| leaf.keeps(entry, options)) {
                let kept = target::list(options.keep);
                let has = target::list(archs(bundle));
                let cause = format!("keeping only {kept} would leave bundle {index} empty; it has {has}");
                return Err(Refusal(cause)).with_context(|| leaf.path.clone());
            }
        }
        let is_missing =
            |target: &&Target| leaf.bundles.iter().any(|bundle| !target.is_served_by(archs(bundle).iter()));
        let missing = target::list(options.keep.iter().filter(is_missing));
        if !missing.is_empty() {
            notices.push(format!("{}: not every bundle has code for {missing}", leaf.path));
        }
    }
    Ok(notices)
}

fn archs(bundle: &Bundle) -> Vec<String> {
    bundle.device_entries().map(Entry::arch).collect()
}

/// A tiny replacement for each bundle that is sure to change.
pub fn stand_ins(leaf: &Leaf, options: &Options) -> NewBundles {
    let stand_in = |bundle: &Bundle| {
        let is_converted = match options.compression {
            Compression::To(version) => bundle.version() != Some(version.fitted_to(bundle.unpacked_size)),
            Compression::AsFound => false,
        };
        let loses_entries = bundle.entries.iter().any(|entry| !leaf.keeps(entry, options));
        if (options.select)(bundle) && (is_converted || loses_entries) { Some(Span::zeros(1)) } else { None }
    };
    leaf.bundles.iter().map(stand_in).collect()
}

/// One bundle to repack.
struct Task<'a> {
    place: Place,
    leaf: &'a Leaf,
    bundle: &'a Bundle,
    contents: Contents<'a>,
}

/// Which bundle of which leaf, both by index.
#[derive(Clone, Copy)]
struct Place {
    leaf: usize,
    bundle: usize,
}

/// Repacks every selected bundle, on all threads. The result has one item for each leaf.
pub fn repack_all(
    leaves: &[&Leaf],
    options: &Options,
    spool: &Spool,
    advance: &(dyn Fn(u64) + Sync),
    notices: &mut Vec<String>,
) -> Result<Vec<NewBundles>> {
    let mut tasks = list_tasks(leaves, options);
    if let Compression::To(version) = options.compression
        && tasks.iter().any(|task| version.fitted_to(task.contents.size) != version)
    {
        notices.push(bundle::TOO_LARGE_FOR_VERSION_2.to_owned());
    }
    // Largest first, so that the threads finish together.
    tasks.sort_by_key(|task| Reverse(task.contents.size));
    let work = |task: Task| {
        let new = repack(&task, options, spool, advance).with_context(|| task.leaf.path.clone())?;
        advance(task.bundle.unpacked_size.saturating_sub(task.contents.size));
        Ok((task.place, new))
    };
    // A bundle that is split takes all threads itself, so only one such is in memory at a time.
    let (split, whole): (Vec<Task>, Vec<Task>) = tasks.into_iter().partition(|task| task.contents.is_split());
    let mut done = parallel::try_map(1, split, work)?;
    done.extend(parallel::try_map(options.zstd.threads, whole, work)?);

    let mut results: Vec<NewBundles> = leaves.iter().map(|leaf| vec![None; leaf.bundles.len()]).collect();
    for (place, new) in done {
        results[place.leaf][place.bundle] = new;
    }
    Ok(results)
}

fn list_tasks<'a>(leaves: &[&'a Leaf], options: &Options) -> Vec<Task<'a>> {
    let mut tasks = Vec::new();
    for (leaf_index, leaf) in leaves.iter().enumerate() {
        for (bundle_index, bundle) in leaf.bundles.iter().enumerate() {
            if (options.select)(bundle) {
                let contents = Contents::of(bundle, |entry| leaf.keeps(entry, options));
                tasks.push(Task { place: Place { leaf: leaf_index, bundle: bundle_index }, leaf, bundle, contents });
            }
        }
    }
    tasks
}

/// The bundle's new bytes; `None` if it is best left as it is.
fn repack(task: &Task, options: &Options, spool: &Spool, advance: &dyn Fn(u64)) -> Result<Option<Span>> {
    let contents = &task.contents;
    let version = match (options.compression, task.bundle.version()) {
        (Compression::To(version), _) => version,
        (Compression::AsFound, _) if !contents.is_pruned() => return Ok(None),
        (Compression::AsFound, Some(found)) => found.max(BundleVersion::V2),
        (Compression::AsFound, None) => return contents.plain(spool).map(Some),
    };
    let new = contents.compressed(version, options.zstd, spool, advance)?;
    let old_is_as_good =
        |old: &Packing| old.method == Method::Zstd && old.hash == new.hash && old.payload.len() <= new.payload.len();
    let best = match &task.bundle.packing {
        Some(old) if old_is_as_good(old) && old.version == new.version => return Ok(None),
        Some(old) if old_is_as_good(old) => Packing { version: new.version, ..old.clone() },
        _ => new,
    };
    Ok(Some(best.stored(contents.size)))
}
