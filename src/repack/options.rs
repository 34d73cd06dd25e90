//! What a rewrite is asked to do.

use crate::binary::rebuild::FreedPages;
use crate::binary::refusals::Signature;
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::BundleVersion;
use crate::gpu::bundle::write::Zstd;
use crate::gpu::target::Target;

#[derive(Clone, Copy)]
pub struct ShrinkOptions<'a> {
    pub zstd: Zstd,
    /// The zstd level for a BLAS library's kernel files.
    pub kernel_level: i32,
    pub compression: BundleForm,
    /// Whether a bundle gets that version even in a file whose runtime surely loads the one it has.
    pub insists_on_version: bool,
    /// A file is left as it is if it gains less than this, and nothing in it is converted.
    pub least_gain_percent: u64,
    /// The GPUs whose code is kept; empty keeps all.
    pub keep: &'a [Target],
    pub kernel_files: KernelFiles,
    pub debug_sections: DebugSections,
    pub old_runtime: OldRuntime,
    pub signature: Signature,
    pub freed_pages: FreedPages,
    /// Which bundles may change. Those that it rejects stay as they are.
    pub select: &'a (dyn Fn(&Bundle) -> bool + Sync),
}

impl ShrinkOptions<'_> {
    /// Compresses every bundle to version 2, and drops nothing.
    pub fn compressing(zstd: Zstd) -> ShrinkOptions<'static> {
        ShrinkOptions {
            zstd,
            kernel_level: zstd.level,
            compression: BundleForm::To(BundleVersion::V2),
            insists_on_version: true,
            least_gain_percent: 0,
            keep: &[],
            kernel_files: KernelFiles::Leave,
            debug_sections: DebugSections::Keep,
            old_runtime: OldRuntime::Unchecked,
            signature: Signature::Refuse,
            freed_pages: FreedPages::MustBeDropped,
            select: &|_| true,
        }
    }
}

/// What happens to the bare code objects in a BLAS library's kernel folder, and to its files for other GPUs.
#[derive(Clone, Copy, PartialEq)]
pub enum KernelFiles {
    Leave,
    /// The former are put into compressed bundles, and the latter are dropped.
    Shrink,
}

/// What happens to the debug sections of code objects.
#[derive(Clone, Copy, PartialEq)]
pub enum DebugSections {
    Keep,
    /// They are kept, and what dropping them would save is measured.
    Weigh,
    Drop,
}

/// What happens to a file that is meant for a runtime which could not load the result.
#[derive(Clone, Copy, PartialEq)]
pub enum OldRuntime {
    Refuse,
    Allow,
    /// The caller has checked the runtime already, so nothing is said of it.
    Unchecked,
}

/// The form that the bundles get.
#[derive(Clone, Copy, PartialEq)]
pub enum BundleForm {
    /// Each is compressed, in this version if that can hold it.
    To(BundleVersion),
    /// Plain bundles stay plain and compressed ones compressed, so only pruning changes them.
    AsFound,
}
