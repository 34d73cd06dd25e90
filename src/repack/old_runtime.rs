//! Refuses to compress code for a runtime that could not load it then.

use anyhow::Result;

use super::InputFile;
use super::gpu_file::GpuFile;
use super::options::{BundleForm, OldRuntime, ShrinkOptions};
use super::stats::Notices;
use crate::binary::format::Format;
use crate::binary::imports::Imports;
use crate::gpu::bundle::Bundle;
use crate::gpu::rocm_support::{Feature, Loads, Rocm};
use crate::gpu::target;
use crate::support::refusal::Refusal;

/// Checks the runtime of a file whose plain bundles are to be compressed.
pub fn check_bundles(file: &GpuFile, options: &ShrinkOptions, notices: &mut Notices) -> Result<()> {
    let plain: Vec<&Bundle> = file.bundles.iter().filter(|bundle| bundle.packing.is_none()).collect();
    if plain.is_empty() || options.compression == BundleForm::AsFound || options.old_runtime == OldRuntime::Unchecked {
        return Ok(());
    }
    let runtime = LinkedRuntime::of(file.input)?;
    runtime.check_compression(options, notices)?;
    let mut kept = plain.into_iter().flat_map(Bundle::device_entries).filter(|entry| file.keeps(entry, options));
    if kept.any(|entry| target::is_spirv(&entry.arch())) {
        runtime.check_spirv(options, notices)?;
    }
    Ok(())
}

/// Checks the runtime of a bare code object that is to be compressed.
pub fn check_bare(input: &InputFile, options: &ShrinkOptions, notices: &mut Notices) -> Result<()> {
    LinkedRuntime::of(input)?.check_compression(options, notices)
}

/// Why code is not compressed for `linked`, a file that is linked against this major version of the runtime.
pub fn too_old_for_compression(linked: &str, major: u32) -> String {
    format!(
        "{linked} is linked against ROCm {major}, and compressed code needs ROCm {} or later. Give \
         --allow-old-runtime if it will run on a newer one, or --no-compress with --keep-arch to prune only",
        Rocm::FIRST_WITH_COMPRESSION
    )
}

/// The HIP runtime that will load a file.
struct LinkedRuntime {
    /// Its major version, which is all that a library's name tells.
    major: Option<u32>,
    /// Who is linked against it, as a message says it.
    linked: &'static str,
}

impl LinkedRuntime {
    fn of(input: &InputFile) -> Result<LinkedRuntime> {
        if matches!(input.format, Format::Bundle | Format::CodeObject) {
            return Ok(LinkedRuntime { major: input.runtime_around, linked: "a BLAS library beside it" });
        }
        let major = Imports::of_file(input.format, &input.data)?.and_then(|imports| imports.hip_runtime());
        Ok(LinkedRuntime { major, linked: "it" })
    }

    fn check_compression(&self, options: &ShrinkOptions, notices: &mut Notices) -> Result<()> {
        match self.major {
            None => notices.general(format!(
                "the runtime that some of the code is meant for is unknown; compressed code needs ROCm {} or later",
                Rocm::FIRST_WITH_COMPRESSION
            )),
            Some(major)
                if !Rocm::newest_of(major).loads_compressed_code() && options.old_runtime == OldRuntime::Refuse =>
            {
                return Err(Refusal(too_old_for_compression(self.linked, major)).into());
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// Only some releases of ROCm 7 find compressed SPIR-V, so those get a notice.
    fn check_spirv(&self, options: &ShrinkOptions, notices: &mut Notices) -> Result<()> {
        let requirement = format!("compressed SPIR-V needs ROCm {} or later", Rocm::FIRST_WITH_COMPRESSED_SPIRV);
        let loads = |rocm: Rocm| rocm.loads(Feature::CompressedSpirv) == Loads::Yes;
        match self.major {
            Some(major) if loads(Rocm::new(major, 0)) => {}
            Some(major) if !loads(Rocm::newest_of(major)) && options.old_runtime == OldRuntime::Refuse => {
                let cause = format!("{} is linked against ROCm {major}, and {requirement}", self.linked);
                return Err(Refusal(format!("{cause}. Give --allow-old-runtime if it will run on a newer one")).into());
            }
            _ => notices.general(format!("it holds SPIR-V, and {requirement}")),
        }
        Ok(())
    }
}
