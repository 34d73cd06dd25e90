//! What a rewrite is asked to do.

use crate::formats::bundle::target::Target;
use crate::formats::bundle::{Bundle, BundleVersion, Zstd};

pub struct Options<'a> {
    pub zstd: Zstd,
    pub compression: Compression,
    /// The GPUs whose code is kept; empty keeps all.
    pub keep: &'a [Target],
    pub signature: Signature,
    pub freed_pages: FreedPages,
    /// Which bundles may change. Those that it rejects stay as they are.
    pub select: &'a (dyn Fn(&Bundle) -> bool + Sync),
}

/// The form that the bundles get.
#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    /// Each is compressed, in this version if that can hold it.
    To(BundleVersion),
    /// Plain bundles stay plain and compressed ones compressed, so only pruning changes them.
    AsFound,
}

/// What happens to a signed file, whose signature any change would break.
#[derive(Clone, Copy, PartialEq)]
pub enum Signature {
    Refuse,
    Drop,
}

/// What happens to a linked ELF file from which the freed pages cannot be dropped.
#[derive(Clone, Copy, PartialEq)]
pub enum FreedPages {
    /// It is refused, because it would be no smaller.
    MustBeDropped,
    /// It keeps its size, with zeros in those pages.
    MayStay,
}
