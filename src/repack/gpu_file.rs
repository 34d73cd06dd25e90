//! A file that is not taken apart any further, and the bundles in it.

use std::fmt;

use anyhow::Result;

use super::InputFile;
use super::old_runtime::Runtime;
use super::options::{OldRuntime, ShrinkOptions};
use crate::binary::find;
use crate::binary::format::Format;
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::plain::BundleEntry;
use crate::gpu::bundle::write::Zstd;
use crate::gpu::code::Code;

pub struct GpuFile<'a> {
    pub input: &'a InputFile,
    /// Its bundles, in file order.
    pub bundles: Vec<Bundle>,
    /// Why GPU code that it may hold besides its bundles is left as it is.
    pub skip_reason: Option<SkipReason>,
    /// The runtime that will load it, if that has been [looked for](GpuFile::with_runtime) and found.
    pub runtime: Option<Runtime>,
}

/// Why some GPU code is not rewritten. It is shown as a clause of a message.
#[derive(Clone, Copy)]
pub enum SkipReason {
    NestedArchive,
    UnknownArchive,
    AppendedZip,
    Bitcode,
    BareCodeObject,
    SyclImage,
    Unlinked,
    Kpack,
    /// A file that is one bare code object, which the user has not asked to have compressed.
    NotAskedFor,
    /// Such a file that the runtime would not load from a bundle.
    UnfitForBundle,
    /// A kernel file whose name is not that of its GPU.
    Misnamed,
}

impl<'a> GpuFile<'a> {
    pub fn read(input: &'a InputFile) -> Result<GpuFile<'a>> {
        let mut bundles = Vec::new();
        let mut skip_reason = None;
        find::gpu_code(input.format, &input.data, &mut |code| {
            match code {
                Code::Bundle(bundle) => bundles.push(bundle),
                Code::Bare(..) => skip_reason = Some(SkipReason::BareCodeObject),
                Code::Sycl(_) => skip_reason = Some(SkipReason::SyclImage),
                Code::Unlinked(_) => skip_reason = Some(SkipReason::Unlinked),
                Code::Kpack => skip_reason = Some(SkipReason::Kpack),
            }
            Ok(())
        })?;
        Ok(GpuFile { input, bundles, skip_reason, runtime: None })
    }

    /// Looks for its runtime, if that matters.
    pub fn with_runtime(mut self, options: &ShrinkOptions) -> Result<GpuFile<'a>> {
        if options.old_runtime != OldRuntime::Unchecked && !self.bundles.is_empty() {
            self.runtime = Runtime::of(self.input, &self.bundles)?;
        }
        Ok(self)
    }

    pub fn is_kernel_file(&self) -> bool {
        self.input.format == Format::Bundle && self.input.role.is_kernel_file()
    }

    /// Whether any entries may be dropped. A BLAS library's kernel file that has nothing for the kept GPUs is kept or
    /// dropped whole.
    pub fn is_pruned(&self, options: &ShrinkOptions) -> bool {
        let has_kept_code = |bundle: &Bundle| bundle.device_entries().any(|entry| is_for_kept_gpu(entry, options));
        !options.keep.is_empty() && (!self.is_kernel_file() || self.bundles.iter().all(has_kept_code))
    }

    /// Whether an entry of one of its bundles stays.
    pub fn keeps(&self, entry: &BundleEntry, options: &ShrinkOptions) -> bool {
        entry.is_host() || is_for_kept_gpu(entry, options) || !self.is_pruned(options)
    }

    /// How its bundles are compressed.
    pub fn zstd(&self, options: &ShrinkOptions) -> Zstd {
        if self.is_kernel_file() { Zstd { level: options.kernel_level, ..options.zstd } } else { options.zstd }
    }
}

fn is_for_kept_gpu(entry: &BundleEntry, options: &ShrinkOptions) -> bool {
    options.keep.iter().any(|target| target.can_use(&entry.arch()))
}

impl fmt::Display for SkipReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            SkipReason::NestedArchive => {
                "a tar or compressed stream inside another archive is not rewritten; unpack the outer one first"
            }
            SkipReason::UnknownArchive => "this kind of archive is not opened; unpack it first",
            SkipReason::AppendedZip => "a zip that is appended to a program is not opened",
            SkipReason::Bitcode => "bitcode is not rewritten; shrink the linked file",
            SkipReason::BareCodeObject => "a bare code object inside another file cannot be compressed",
            SkipReason::SyclImage => "SYCL images are compressed only by their compiler",
            SkipReason::Unlinked => "its device code is not linked yet; shrink the linked file",
            SkipReason::Kpack => "kpack code is compressed and split by architecture already",
            SkipReason::NotAskedFor => {
                "a bare code object is compressed only with --kernel-files, and only if it is named or lies in a BLAS \
                 kernel folder"
            }
            SkipReason::UnfitForBundle => {
                "this code object is not linked, or is too old or too new to be put into a bundle"
            }
            SkipReason::Misnamed => {
                "its name does not give the GPU that its code is for, and in a bundle it would abort on another"
            }
        })
    }
}
