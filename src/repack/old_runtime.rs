//! Finds the runtime that will load a file, and refuses to compress code that it could not load then.

use std::cmp::Reverse;
use std::fmt;

use anyhow::Result;

use super::InputFile;
use super::gpu_file::GpuFile;
use super::options::{BundleForm, OldRuntime, ShrinkOptions};
use super::stats::Notices;
use crate::binary::format::Format;
use crate::binary::rocm::{self, RocmRange};
use crate::gpu::bundle::Bundle;
use crate::gpu::rocm_support::{CodeForm, Feature, Loads, Rocm};
use crate::gpu::{label, target};
use crate::support::refusal::Refusal;
use crate::support::{os, paths};

/// What is known of the HIP runtime that will load a file. It is shown as a clause of a message.
#[derive(Clone, Copy)]
pub struct Runtime {
    pub releases: RocmRange,
    pub witness: Witness,
}

/// The file that shows it.
#[derive(Clone, Copy, PartialEq)]
pub enum Witness {
    Itself,
    BlasLibrary,
    ShippedRuntime,
}

/// Another file of the same release that shows a runtime.
#[derive(Clone, Copy)]
pub struct Neighbour {
    pub runtime: Runtime,
    /// How many leading parts its path has in common with the file's.
    pub closeness: usize,
}

impl Runtime {
    /// Where the file and the runtime that is shipped with it differ, the older counts.
    pub fn of(input: &InputFile, bundles: &[Bundle]) -> Result<Option<Runtime>> {
        let itself = |releases| Runtime { releases, witness: Witness::Itself };
        if matches!(input.format, Format::Bundle | Format::CodeObject) {
            // Loose code is often built by an older compiler than the program that loads it.
            return Ok(Runtime::of_loose_code(&input.neighbours).or_else(|| compiler_of(input, bundles).map(itself)));
        }
        let own = rocm::shown_by(paths::name_of(&input.path), input.format, &input.data)?;
        Ok(with_shipped(own.map(itself), &input.neighbours))
    }

    pub fn of_loose_code(neighbours: &[Neighbour]) -> Option<Runtime> {
        with_shipped(nearest(neighbours, |runtime| runtime.witness == Witness::BlasLibrary), neighbours)
    }

    pub fn surely_loads(self, feature: Feature) -> bool {
        self.releases.oldest.loads(feature) == Loads::Yes
    }

    /// Why code is not compressed for it; `None` if that may be done.
    pub fn objection_to_compression(self, options: &ShrinkOptions) -> Option<String> {
        let is_refused = options.compression != BundleForm::AsFound && options.old_runtime == OldRuntime::Refuse;
        (is_refused && !self.releases.newest.loads_compressed_code()).then(|| {
            format!(
                "{self}, and compressed code needs ROCm {} or later. Give --allow-old-runtime if it will run on a \
                 newer one, or --no-compress with --keep-arch to prune only",
                Rocm::FIRST_WITH_COMPRESSION
            )
        })
    }
}

/// The compiler of a code object, or of the first in a plain bundle. An entry may hold anything.
fn compiler_of(input: &InputFile, bundles: &[Bundle]) -> Option<RocmRange> {
    let code = match bundles.iter().find(|bundle| bundle.packing.is_none()) {
        Some(bundle) => {
            let entry = *bundle.code_by_position().first()?;
            bundle.data.part(entry.offset, entry.size, "an entry").ok()?.as_file()
        }
        None => input.data.clone(),
    };
    rocm::shown_by("", Format::of_span(&code).ok()?, &code).ok()?
}

fn with_shipped(known: Option<Runtime>, neighbours: &[Neighbour]) -> Option<Runtime> {
    let may_load_it = |runtime: &Runtime| {
        runtime.witness == Witness::ShippedRuntime
            && known.is_none_or(|known| known.releases.shares_major_with(runtime.releases))
    };
    known.into_iter().chain(nearest(neighbours, may_load_it)).min_by_key(|runtime| runtime.releases.newest)
}

/// Of several that are as near, the oldest.
fn nearest(neighbours: &[Neighbour], counts: impl Fn(&Runtime) -> bool) -> Option<Runtime> {
    let counting = neighbours.iter().filter(|neighbour| counts(&neighbour.runtime));
    counting.min_by_key(|one| (Reverse(one.closeness), one.runtime.releases.newest)).map(|one| one.runtime)
}

impl fmt::Display for Runtime {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match self.witness {
            Witness::Itself => "it is built for",
            Witness::BlasLibrary => "the BLAS library beside it is built for",
            Witness::ShippedRuntime => "the HIP runtime beside it is that of",
        };
        write!(out, "{subject} ROCm {}", self.releases)
    }
}

/// Checks the runtime of a file whose plain bundles are to be compressed.
pub fn check_bundles(file: &GpuFile, options: &ShrinkOptions, notices: &mut Notices) -> Result<()> {
    let plain: Vec<&Bundle> = file.bundles.iter().filter(|bundle| bundle.packing.is_none()).collect();
    if plain.is_empty() || options.compression == BundleForm::AsFound || options.old_runtime == OldRuntime::Unchecked {
        return Ok(());
    }
    check_compression(file.runtime, options, notices)?;
    let entries = plain.into_iter().flat_map(|bundle| &bundle.entries);
    let mut kept = entries.filter(|entry| !entry.is_host() && file.keeps(entry, options));
    if let Some(id) = kept.clone().map(|entry| os::lossless(&entry.id)).find(|id| is_found_only_plain(id)) {
        let cause = format!("the runtime finds the label {id} only in a plain bundle; compile it with a newer clang");
        return Err(Refusal(cause).into());
    }
    if kept.any(|entry| target::is_spirv(&entry.arch())) {
        check_spirv(file.runtime, options, notices)?;
    }
    Ok(())
}

fn is_found_only_plain(id: &str) -> bool {
    [CodeForm::Plain, CodeForm::Compressed].map(|form| label::is_found(id, form, None)) == [Loads::Yes, Loads::No]
}

/// Checks the runtime of a bare code object that is to be compressed.
pub fn check_bare(input: &InputFile, options: &ShrinkOptions, notices: &mut Notices) -> Result<()> {
    check_compression(Runtime::of(input, &[])?, options, notices)
}

/// Whether the file may run on ROCm 6, which would confuse this bundle's generic targets if it were compressed.
pub fn would_be_misread(file: &GpuFile, bundle: &Bundle, options: &ShrinkOptions) -> bool {
    let reads_them = |runtime: Runtime| runtime.surely_loads(Feature::CompressedGenericTargets);
    if options.old_runtime != OldRuntime::Refuse || file.runtime.is_some_and(reads_them) {
        return false;
    }
    let kept = bundle.device_entries().filter(|entry| file.keeps(entry, options));
    let archs: Vec<String> = kept.map(|entry| entry.arch()).collect();
    target::has_several_generic_targets(archs.iter().map(String::as_str))
}

fn check_compression(runtime: Option<Runtime>, options: &ShrinkOptions, notices: &mut Notices) -> Result<()> {
    let Some(runtime) = runtime else {
        notices.general(format!(
            "the runtime that some of the code is meant for is unknown; compressed code needs ROCm {} or later",
            Rocm::FIRST_WITH_COMPRESSION
        ));
        return Ok(());
    };
    runtime.objection_to_compression(options).map_or(Ok(()), |cause| Err(Refusal(cause).into()))
}

/// Only some releases of ROCm 7 find compressed SPIR-V, so a file that does not show which it is for gets a notice.
fn check_spirv(runtime: Option<Runtime>, options: &ShrinkOptions, notices: &mut Notices) -> Result<()> {
    let requirement = format!("compressed SPIR-V needs ROCm {} or later", Rocm::FIRST_WITH_COMPRESSED_SPIRV);
    let loads = |rocm: Rocm| rocm.loads(Feature::CompressedSpirv) == Loads::Yes;
    match runtime {
        Some(runtime) if loads(runtime.releases.oldest) => {}
        Some(runtime) if !loads(runtime.releases.newest) && options.old_runtime == OldRuntime::Refuse => {
            let remedy = "Give --allow-old-runtime if it will run on a newer one";
            return Err(Refusal(format!("{runtime}, and {requirement}. {remedy}")).into());
        }
        _ => notices.general(format!("it holds SPIR-V, and {requirement}")),
    }
    Ok(())
}
