//! A file that is not taken apart any further, and the bundles in it.

use std::fmt;

use anyhow::Result;

use super::options::{Compression, Options};
use crate::formats::archive::ArchiveKind;
use crate::formats::bundle::{Bundle, Entry, target};
use crate::formats::{self, Code, Format, kernel_folders};
use crate::support::span::Span;

pub struct Leaf {
    pub path: String,
    pub format: Format,
    pub data: Span,
    /// Its bundles, in file order.
    pub bundles: Vec<Bundle>,
    /// Whether it is one of a BLAS library's kernel files.
    pub is_blas_kernel: bool,
    /// Why GPU code that it may hold besides its bundles is left as it is.
    pub skip_reason: Option<SkipReason>,
}

/// What each bundle of one leaf becomes; `None` for one that stays as it is.
pub type NewBundles = Vec<Option<Span>>;

/// Why some GPU code is not rewritten. It is shown as a clause of a message.
#[derive(Clone, Copy)]
pub enum SkipReason {
    ArchiveNotRebuilt,
    BareCodeObject,
    SyclImage,
    Unlinked,
    Kpack,
}

impl Leaf {
    pub(super) fn read(path: &str, format: Format, data: &Span) -> Result<Leaf> {
        let mut bundles = Vec::new();
        let mut skip_reason = None;
        if ArchiveKind::of(format).is_some() {
            skip_reason = Some(SkipReason::ArchiveNotRebuilt);
        }
        formats::gpu_code(format, data, &mut |code| {
            match code {
                Code::Bundle(bundle) => bundles.push(bundle),
                Code::Bare(..) => skip_reason = Some(SkipReason::BareCodeObject),
                Code::Sycl(_) => skip_reason = Some(SkipReason::SyclImage),
                Code::Unlinked(_) => skip_reason = Some(SkipReason::Unlinked),
                Code::Kpack => skip_reason = Some(SkipReason::Kpack),
            }
            Ok(())
        })?;
        let is_blas_kernel = format == Format::Bundle && kernel_folders::blas_folder(path).is_some();
        Ok(Leaf { path: path.to_owned(), format, data: data.clone(), bundles, is_blas_kernel, skip_reason })
    }

    /// Whether any entries may be dropped. A BLAS library's kernel files are one per architecture, and
    /// `gather` chooses among those.
    pub(super) fn is_pruned(&self, options: &Options) -> bool {
        !options.keep.is_empty() && !self.is_blas_kernel
    }

    /// Whether the rewrite would compress SPIR-V that is plain now.
    pub fn compresses_spirv(&self, options: &Options) -> bool {
        let plain_bundles = self.bundles.iter().filter(|bundle| bundle.packing.is_none());
        let mut kept = plain_bundles.flat_map(Bundle::device_entries).filter(|entry| self.keeps(entry, options));
        options.compression != Compression::AsFound && kept.any(|entry| target::is_spirv(&entry.arch()))
    }

    /// Whether an entry of one of its bundles stays.
    pub(super) fn keeps(&self, entry: &Entry, options: &Options) -> bool {
        if !self.is_pruned(options) || entry.is_host() {
            return true;
        }
        let arch = entry.arch();
        options.keep.iter().any(|target| target.can_use(&arch))
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            SkipReason::ArchiveNotRebuilt => "tar and compressed streams are not rewritten; unpack it first",
            SkipReason::BareCodeObject => "a bare code object cannot be compressed",
            SkipReason::SyclImage => "SYCL images are compressed only by their compiler",
            SkipReason::Unlinked => "its device code is not linked yet; shrink the linked file",
            SkipReason::Kpack => "kpack code is compressed and split by architecture already",
        })
    }
}
