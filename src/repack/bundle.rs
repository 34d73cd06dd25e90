//! Decides what each bundle becomes, and makes it.

use anyhow::Result;

use super::gpu_file::Leaf;
use super::options::{Compression, DebugSections, Options};
use super::stats::Account;
use super::{Job, Outcome};
use crate::binary::elf::strip::{self, Stripped};
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::{self, BundleVersion, Method, Packing};
use crate::gpu::bundle::plain::Entry;
use crate::gpu::bundle::write::{self, Contents, Zstd};
use crate::gpu::target::{self, Target};
use crate::support::progress::Share;
use crate::support::refusal::Refusal;
use crate::support::span::Spool;

const PLAIN_AND_PRUNED: &str = "with plain bundles, ROCm 6.3 fails on every GPU of a machine whose first GPU has no \
    code left, such as an integrated one; hide that GPU with HIP_VISIBLE_DEVICES, or compress";

/// Refuses a list of GPUs that would leave a bundle empty, and gives notice where it names more than there is.
pub fn check_archs(leaf: &Leaf, options: &Options, account: &mut Account) -> Result<()> {
    if !leaf.is_pruned(options) {
        return Ok(());
    }
    for (index, bundle) in leaf.bundles.iter().enumerate() {
        if !bundle.device_entries().any(|entry| leaf.keeps(entry, options)) {
            let kept = target::list(options.keep);
            let has = target::list(archs(bundle));
            return Err(Refusal(format!("keeping only {kept} would leave bundle {index} empty; it has {has}")).into());
        }
    }
    let is_missing = |target: &&Target| leaf.bundles.iter().any(|bundle| !target.is_served_by(archs(bundle).iter()));
    let missing = target::list(options.keep.iter().filter(is_missing));
    if !missing.is_empty() {
        account.notices.about(&leaf.input.path, format!("not every bundle has code for {missing}"));
    }
    Ok(())
}

fn archs(bundle: &Bundle) -> Vec<String> {
    bundle.device_entries().map(Entry::arch).collect()
}

/// Whether a bundle is converted or pruned. Another may still lose debug sections, or be compressed better.
pub fn is_sure_to_change(leaf: &Leaf, bundle: &Bundle, options: &Options) -> bool {
    let is_converted = match options.compression {
        Compression::To(version) => bundle.version() != Some(version.fitted_to(bundle.unpacked_size)),
        Compression::AsFound => false,
    };
    let loses_entries = bundle.entries.iter().any(|entry| !leaf.keeps(entry, options));
    (options.select)(bundle) && (is_converted || loses_entries)
}

/// The bundle's new bytes; none if it is best left as it is.
pub fn repack(leaf: &Leaf, bundle: &Bundle, job: Job, share: &Share) -> Result<Outcome> {
    let options = job.options;
    // A new header would give damaged code a true hash, and hide the damage for good.
    bundle.check().map_err(|error| Refusal(format!("{error:#}; the file is damaged, so get a sound copy of it")))?;
    let mut account = Account::default();
    let scratch = job.spool.another();
    let stripped = match options.debug_sections {
        DebugSections::Keep => None,
        DebugSections::Drop => without_debug_sections(leaf, bundle, options, &scratch, &mut account)?,
    };
    let contents = Contents::of(stripped.as_ref().unwrap_or(bundle), |entry| leaf.keeps(entry, options));
    account.is_converted = stripped.is_some() || is_sure_to_change(leaf, bundle, options);

    let version = match (options.compression, bundle.version()) {
        (Compression::To(version), _) => version,
        (Compression::AsFound, _) if !account.is_converted => return Ok(Outcome::unchanged(account)),
        (Compression::AsFound, Some(found)) => found.max(BundleVersion::V2),
        (Compression::AsFound, None) => {
            if is_sure_to_change(leaf, bundle, options) {
                account.side_effects.general(PLAIN_AND_PRUNED);
            }
            return Ok(Outcome { data: Some(contents.plain(job.spool)?), unpacked: None, account });
        }
    };
    let new = compress(&contents, version, leaf.zstd(options), job, share, &mut account)?;
    let old_is_as_good =
        |old: &Packing| old.method == Method::Zstd && old.hash == new.hash && old.payload.len() <= new.payload.len();
    let best = match &bundle.packing {
        Some(old) if old_is_as_good(old) && old.version == new.version => return Ok(Outcome::unchanged(account)),
        Some(old) if old_is_as_good(old) => Packing { version: new.version, ..old.clone() },
        _ => new,
    };
    Ok(Outcome { data: Some(best.stored(contents.size)), unpacked: None, account })
}

pub fn compress(
    contents: &Contents,
    version: BundleVersion,
    zstd: Zstd,
    job: Job,
    share: &Share,
    account: &mut Account,
) -> Result<Packing> {
    if version.fitted_to(contents.size) != version {
        account.notices.general(compressed::TOO_LARGE_FOR_VERSION_2);
    }
    let _turn = contents.is_split().then(|| job.cores.take_turn());
    contents.compressed(version, zstd, job.spool, &|bytes| share.advance(bytes, contents.size))
}

/// A plain bundle of the kept entries without their debug sections; `None` if none loses any.
fn without_debug_sections(
    leaf: &Leaf,
    bundle: &Bundle,
    options: &Options,
    scratch: &Spool,
    account: &mut Account,
) -> Result<Option<Bundle>> {
    let mut payloads = bundle.payloads();
    let mut code_by_id = Vec::new();
    let mut is_any_stripped = false;
    for entry in bundle.entries.iter().filter(|entry| leaf.keeps(entry, options)) {
        let mut code = scratch.keep(payloads.open(entry)?)?;
        match strip::strip(&code)? {
            Stripped::To(smaller) => {
                code = smaller;
                is_any_stripped = true;
            }
            Stripped::NothingToDrop => {}
            Stripped::NotSafe => account.notices.about(&leaf.input.path, strip::NOT_SAFE),
        }
        code_by_id.push((entry.id.clone(), code));
    }
    is_any_stripped.then(|| Bundle::read(&write::assemble(code_by_id))).transpose()
}
