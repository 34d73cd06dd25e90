//! What a scan is asked for, and what it gives.

use std::collections::BTreeSet;

use crate::release::libraries::folder::Folder;
use crate::release::model::{Message, Report};

/// What a scan finds out beyond the bundles' tables. Each costs time or memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    /// List every bundle, and not only sums.
    pub items: bool,
    /// Unpack everything, check sizes and hashes, and search binaries for code that they carry as data.
    pub deep: bool,
    /// Estimate what `shrink` would save on the bundles and the bare kernel files.
    pub savings: bool,
    /// Measure each kernel and section, and name each bundle that is listed.
    pub kernels: bool,
    /// With `kernels`, also keep those figures apart for each architecture.
    pub arch_contents: bool,
    /// Read what each binary needs beside it: libraries, and files of kernels.
    pub imports: bool,
    /// Measure each input as it is published.
    pub totals: bool,
    /// List the files that are larger than this.
    pub size_over: Option<u64>,
}

/// The report, before any rule has been applied, and what only the rules need.
#[derive(Debug, Default)]
pub struct Scan {
    pub report: Report,
    pub oversized: Vec<Oversized>,
    /// The binaries and links: first those that were named one by one, then those of each folder or archive.
    pub folders: Vec<Folder>,
    /// The kernel folders of BLAS libraries, even those that hold no code.
    pub blas_folders: BTreeSet<String>,
    /// The faults that [`Wanted::deep`] has found.
    pub corrupt: Vec<Message>,
    /// The ELF files whose program headers the loader would not map.
    pub unmapped_headers: Vec<String>,
    pub has_bitcode: bool,
}

/// A file that is larger than [`Wanted::size_over`].
#[derive(Debug)]
pub struct Oversized {
    pub path: String,
    pub size: u64,
}
