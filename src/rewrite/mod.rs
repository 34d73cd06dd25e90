//! Replaces the bundles in a finished file: read it, repack each bundle, put the file together
//! again, and prove the result. `shrink` and the wrapper's output check both use this.

mod archive;
mod coff;
mod edits;
mod elf;
mod layout;
mod proof;
mod repack;
mod segments;
mod tree;
mod zip;

use std::fmt;
use std::fs::Permissions;
use std::io::BufWriter;
use std::path::Path;

use anyhow::{Context, Result};

pub use self::tree::{Leaf, Tree};
use crate::formats::bundle::target::Target;
use crate::formats::bundle::{Bundle, BundleVersion, Entry, Zstd};
use crate::support::atomic::{self, AtomicFile};
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};

pub struct Options<'a> {
    pub zstd: Zstd,
    pub version: BundleVersion,
    /// If not, plain bundles stay plain.
    pub compress: bool,
    /// Empty keeps all.
    pub keep: &'a [Target],
    pub drop_signature: bool,
    /// Refuse a file whose freed pages cannot be dropped.
    pub must_shrink: bool,
    /// Bundles that this rejects stay as they are.
    pub select: &'a (dyn Fn(&Bundle) -> bool + Sync),
}

impl Options<'_> {
    /// A BLAS library's kernel files are one per architecture; `gather` chooses among those.
    fn keeps(&self, leaf: &Leaf, entry: &Entry) -> bool {
        let arch: String = entry.arch();
        self.keep.is_empty()
            || leaf.is_blas_kernel
            || entry.is_host()
            || self.keep.iter().any(|target| target.can_use(&arch))
    }
}

fn not_understood(what: impl fmt::Display) -> anyhow::Error {
    Refusal(format!("its layout is not fully understood: {what}; rebuild it through hipcc-guard instead")).into()
}

fn signed(kind: &str) -> anyhow::Error {
    Refusal(format!("it has {kind}, which any change would break; give --drop-signature, and sign the result")).into()
}

pub struct Rewritten {
    /// `None` if nothing changes.
    pub data: Option<Span>,
    /// For each leaf in order, what each of its bundles becomes.
    pub bundles: Vec<Vec<Option<Span>>>,
    pub notices: Vec<String>,
}

/// `advance` is told of the unpacked bytes that are done.
pub fn rewrite(tree: &Tree, options: &Options, spool: &Spool, advance: &(dyn Fn(u64) + Sync)) -> Result<Rewritten> {
    let leaves: Vec<&Leaf> = tree.leaves();
    let mut notices: Vec<String> = repack::check_archs(&leaves, options)?;
    // A refusal should not come after minutes of compression, so it is tried with stand-ins first.
    let stand_ins: Vec<Vec<Option<Span>>> = leaves.iter().map(|leaf| repack::stand_ins(leaf, options)).collect();
    tree.assemble(&mut stand_ins.iter(), options, None, &mut Vec::new())?;
    let bundles: Vec<Vec<Option<Span>>> = repack::all(&leaves, options, spool, advance, &mut notices)?;
    let data: Option<Span> = tree.assemble(&mut bundles.iter(), options, Some(spool), &mut notices)?;
    Ok(Rewritten { data, bundles, notices })
}

/// Writes the result, reads it back and proves it, and only then gives it its name.
pub fn store(
    tree: Tree,
    result: Rewritten,
    options: &Options,
    destination: &Path,
    permissions: Permissions,
) -> Result<()> {
    let output: AtomicFile = AtomicFile::create(destination)?;
    let write = || -> std::io::Result<()> {
        let mut writer = BufWriter::with_capacity(1 << 20, &output.file);
        result.data.as_ref().unwrap_or(&tree.data).write_to(&mut writer)?;
        writer.into_inner()?.sync_data()
    };
    write().with_context(|| atomic::cannot_write(destination))?;
    if result.data.is_some() {
        let written: Span = Span::of_file(output.file.try_clone()?)?;
        proof::prove(&tree, written, &result.bundles, options, &Spool::beside(destination))
            .map_err(|error| Refusal(format!("the result failed its own check, and was discarded: {error:#}")))?;
    }
    // Windows does not replace a file that is open.
    drop((tree, result));
    output.commit(Some(permissions))
}
