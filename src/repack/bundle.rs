//! Decides what each bundle becomes, and makes it.

use anyhow::Result;

use super::gpu_file::GpuFile;
use super::options::{BundleForm, DebugSections, ShrinkOptions};
use super::stats::ShrinkStats;
use super::{ShrinkJob, Shrunk};
use crate::binary::elf::strip::{self, Stripped};
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::{self, BundleVersion, Method, Packing};
use crate::gpu::bundle::plain::BundleEntry;
use crate::gpu::bundle::write::{self, NewBundle, Zstd};
use crate::gpu::target::Target;
use crate::support::phrases;
use crate::support::progress::Progress;
use crate::support::refusal::Refusal;
use crate::support::span::Spool;

const PLAIN_AND_PRUNED: &str = "with plain bundles, ROCm 6.3 fails on every GPU of a machine whose first GPU has no \
    code left, such as an integrated one; hide that GPU with HIP_VISIBLE_DEVICES, or compress";

/// Refuses a list of GPUs that would leave a bundle empty, and gives notice where it names more than there is.
pub fn check_archs(file: &GpuFile, options: &ShrinkOptions, stats: &mut ShrinkStats) -> Result<()> {
    if !file.is_pruned(options) {
        return Ok(());
    }
    for (index, bundle) in file.bundles.iter().enumerate() {
        if !bundle.device_entries().any(|entry| file.keeps(entry, options)) {
            let kept = phrases::list(options.keep);
            let has = phrases::list(archs(bundle));
            return Err(Refusal(format!("keeping only {kept} would leave bundle {index} empty; it has {has}")).into());
        }
    }
    let is_missing = |target: &&Target| file.bundles.iter().any(|bundle| !target.is_served_by(archs(bundle).iter()));
    let missing = phrases::list(options.keep.iter().filter(is_missing));
    if !missing.is_empty() {
        stats.notices.about(&file.input.path, format!("not every bundle has code for {missing}"));
    }
    Ok(())
}

fn archs(bundle: &Bundle) -> Vec<String> {
    bundle.device_entries().map(BundleEntry::arch).collect()
}

/// Whether a bundle is converted or pruned. Another may still lose debug sections, or be compressed better.
pub fn is_sure_to_change(file: &GpuFile, bundle: &Bundle, options: &ShrinkOptions) -> bool {
    let is_converted = match options.compression {
        BundleForm::To(version) => bundle.version() != Some(version.fitted_to(bundle.unpacked_size)),
        BundleForm::AsFound => false,
    };
    let loses_entries = bundle.entries.iter().any(|entry| !file.keeps(entry, options));
    (options.select)(bundle) && (is_converted || loses_entries)
}

/// The bundle's new bytes; none if it is best left as it is.
pub fn repack(file: &GpuFile, bundle: &Bundle, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let options = job.options;
    // A new header would give damaged code a true hash, and hide the damage for good.
    bundle.check().map_err(|error| Refusal(format!("{error:#}; the file is damaged, so get a sound copy of it")))?;
    let mut stats = ShrinkStats::default();
    let scratch = job.spool.another();
    let stripped = match options.debug_sections {
        DebugSections::Keep => None,
        DebugSections::Drop => without_debug_sections(file, bundle, options, &scratch, &mut stats)?,
    };
    let contents = NewBundle::of(stripped.as_ref().unwrap_or(bundle), |entry| file.keeps(entry, options));
    stats.is_converted = stripped.is_some() || is_sure_to_change(file, bundle, options);

    let version = match (options.compression, bundle.version()) {
        (BundleForm::To(version), _) => version,
        (BundleForm::AsFound, _) if !stats.is_converted => return Ok(Shrunk::unchanged(stats)),
        (BundleForm::AsFound, Some(found)) => found.max(BundleVersion::V2),
        (BundleForm::AsFound, None) => {
            if is_sure_to_change(file, bundle, options) {
                stats.side_effects.general(PLAIN_AND_PRUNED);
            }
            return Ok(Shrunk { data: Some(contents.plain(job.spool)?), unpacked: None, stats });
        }
    };
    let new = compress(&contents, version, file.zstd(options), job, progress, &mut stats)?;
    let old_is_as_good =
        |old: &Packing| old.method == Method::Zstd && old.hash == new.hash && old.payload.len() <= new.payload.len();
    let best = match &bundle.packing {
        Some(old) if old_is_as_good(old) && old.version == new.version => return Ok(Shrunk::unchanged(stats)),
        Some(old) if old_is_as_good(old) => Packing { version: new.version, ..old.clone() },
        _ => new,
    };
    Ok(Shrunk { data: Some(best.stored(contents.size)), unpacked: None, stats })
}

pub fn compress(
    contents: &NewBundle,
    version: BundleVersion,
    zstd: Zstd,
    job: ShrinkJob,
    progress: &Progress,
    stats: &mut ShrinkStats,
) -> Result<Packing> {
    if version.fitted_to(contents.size) != version {
        stats.notices.general(compressed::TOO_LARGE_FOR_VERSION_2);
    }
    let _turn = contents.is_split().then(|| job.threads.take_turn());
    contents.compressed(version, zstd, job.spool, &|bytes| progress.advance(bytes))
}

/// A plain bundle of the kept entries without their debug sections; `None` if none loses any.
fn without_debug_sections(
    file: &GpuFile,
    bundle: &Bundle,
    options: &ShrinkOptions,
    scratch: &Spool,
    stats: &mut ShrinkStats,
) -> Result<Option<Bundle>> {
    let mut payloads = bundle.payloads();
    let mut code_by_id = Vec::new();
    let mut is_any_stripped = false;
    for entry in bundle.entries.iter().filter(|entry| file.keeps(entry, options)) {
        let mut code = scratch.keep(payloads.open(entry)?)?;
        match strip::strip(&code)? {
            Stripped::To(smaller) => {
                code = smaller;
                is_any_stripped = true;
            }
            Stripped::NothingToDrop => {}
            Stripped::NotSafe => stats.notices.about(&file.input.path, strip::NOT_SAFE),
        }
        code_by_id.push((entry.id.clone(), code));
    }
    is_any_stripped.then(|| Bundle::read(&write::assemble(code_by_id))).transpose()
}
