//! Decides what each bundle becomes, and makes it.

use anyhow::Result;

use super::gpu_file::GpuFile;
use super::old_runtime::{self, Runtime};
use super::options::{BundleForm, DebugSections, ShrinkOptions};
use super::stats::ShrinkStats;
use super::{ShrinkJob, Shrunk, debug_sections, forecast};
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::{self, BundleVersion, Method, Packing};
use crate::gpu::bundle::plain::BundleEntry;
use crate::gpu::bundle::write::{NewBundle, Zstd};
use crate::gpu::rocm_support::Feature;
use crate::gpu::target::Target;
use crate::support::phrases;
use crate::support::progress::Progress;
use crate::support::refusal::Refusal;

/// The levels that are tried in turn while a compressed bundle comes out larger than it was.
const HARDER_LEVELS: [i32; 2] = [Zstd::RELEASE_LEVEL, 22];
const FIRST_GPU_WITHOUT_CODE: &str = "ROCm 7.2, and with plain bundles ROCm 6 too, fails on every GPU of a machine \
    whose first GPU has no code left, such as an integrated one; keep its code, or hide it with HIP_VISIBLE_DEVICES";
const MISREAD: &str = "ROCm 6 takes the wrong one of several generic targets from a compressed bundle; keep one with \
    --keep-arch, or give --allow-old-runtime if it will run only on ROCm 7 or later";

/// Refuses a list of GPUs that would leave a bundle empty, and gives notice where it names more than there is.
pub fn check_archs(file: &GpuFile, options: &ShrinkOptions, stats: &mut ShrinkStats) -> Result<()> {
    // A kernel folder is judged as a whole.
    if !file.is_pruned(options) || file.is_kernel_file() {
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

/// The form that this bundle gets.
fn form_of(file: &GpuFile, bundle: &Bundle, options: &ShrinkOptions) -> BundleForm {
    if old_runtime::would_be_misread(file, bundle, options) { BundleForm::AsFound } else { options.compression }
}

/// Whether a bundle is converted or pruned. Another may still lose debug sections, or be compressed better.
pub fn is_sure_to_change(file: &GpuFile, bundle: &Bundle, options: &ShrinkOptions) -> bool {
    let is_converted = match (form_of(file, bundle, options), &bundle.packing) {
        (BundleForm::AsFound, _) => false,
        (BundleForm::To(_), None) => true,
        (BundleForm::To(version), Some(old)) => {
            let loads_as_it_is =
                |runtime: Runtime| runtime.surely_loads(Feature::CompressedBundle(old.version, old.method));
            let may_stay = !options.insists_on_version && file.runtime.is_some_and(loads_as_it_is);
            // Not every runtime is known to read zlib.
            old.method != Method::Zstd || !(may_stay || old.version == version.fitted_to(bundle.unpacked_size))
        }
    };
    (options.select)(bundle) && (is_converted || loses_entries(file, bundle, options))
}

fn loses_entries(file: &GpuFile, bundle: &Bundle, options: &ShrinkOptions) -> bool {
    bundle.entries.iter().any(|entry| !file.keeps(entry, options))
}

/// The bundle's new bytes; none if it is best left as it is.
pub fn repack(file: &GpuFile, bundle: &Bundle, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let options = job.options;
    // A new header would give damaged code a true hash, and hide the damage for good.
    bundle.check().map_err(|error| Refusal(format!("{error:#}; the file is damaged, so get a sound copy of it")))?;
    let mut shrunk = rewrite(file, bundle, job, progress)?;
    let form = form_of(file, bundle, options);
    let is_compressed = form != BundleForm::AsFound || bundle.packing.is_some();
    if old_runtime::would_be_misread(file, bundle, options) {
        match (is_compressed, &shrunk.data) {
            (true, Some(_)) => return Err(Refusal(MISREAD.to_owned()).into()),
            (true, None) => shrunk.stats.skipped.about(&file.input.path, MISREAD),
            (false, _) if options.compression == BundleForm::AsFound => {}
            (false, _) => shrunk.stats.notices.about(&file.input.path, format!("it stays uncompressed: {MISREAD}")),
        }
    }
    let may_run_on_rocm_7 = file.runtime.is_none_or(|runtime| runtime.releases.newest.major >= 7);
    if loses_entries(file, bundle, options) && (may_run_on_rocm_7 || !is_compressed) {
        shrunk.stats.side_effects.general(FIRST_GPU_WITHOUT_CODE);
    }
    if options.debug_sections == DebugSections::Weigh && form != BundleForm::AsFound {
        let (size, keeps) = (shrunk.sizes(bundle.data.len()).new, |entry: &BundleEntry| file.keeps(entry, options));
        shrunk.stats.debug_savings = forecast::of_debug_sections(bundle, size, &keeps, &job.spool.another());
    }
    Ok(shrunk)
}

fn rewrite(file: &GpuFile, bundle: &Bundle, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let options = job.options;
    let mut stats = ShrinkStats::default();
    let scratch = job.spool.another();
    let keeps = |entry: &BundleEntry| file.keeps(entry, options);
    let mut notice = |text: &str| stats.notices.about(&file.input.path, text);
    let stripped = match options.debug_sections {
        DebugSections::Keep | DebugSections::Weigh => None,
        DebugSections::Drop => debug_sections::without(bundle, &keeps, &scratch, &mut notice)?,
    };
    let contents = NewBundle::of(stripped.as_ref().unwrap_or(bundle), keeps);
    stats.is_converted = stripped.is_some() || is_sure_to_change(file, bundle, options);

    let version = match (form_of(file, bundle, options), bundle.version()) {
        (BundleForm::To(version), _) => version,
        (BundleForm::AsFound, _) if !stats.is_converted => return Ok(Shrunk::unchanged(stats)),
        (BundleForm::AsFound, Some(found)) => found.max(BundleVersion::V2),
        (BundleForm::AsFound, None) => {
            return Ok(Shrunk { data: Some(contents.plain(job.spool)?), unpacked: None, stats });
        }
    };
    let zstd = file.zstd(options);
    let mut new = compress(&contents, version, zstd, job, progress, &mut stats)?;
    // Other content must take the old one's place, which in a linked file cannot grow.
    for level in HARDER_LEVELS.into_iter().filter(|level| *level > zstd.level) {
        let must_go = |old: &Packing| old.method != Method::Zstd || old.hash != new.hash;
        if bundle.packing.as_ref().is_some_and(|old| must_go(old) && old.payload.len() < new.payload.len()) {
            new = compress(&contents, version, Zstd { level, ..zstd }, job, &Progress::hidden(), &mut stats)?;
        }
    }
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
