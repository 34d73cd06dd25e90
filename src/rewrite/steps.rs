//! The two steps of a rewrite: making the new file, and storing it once it is proved.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter};
use std::path::Path;

use anyhow::{Context, Result};

use super::assemble::assemble;
use super::leaf::NewBundles;
use super::options::Options;
use super::pass::Pass;
use super::tree::Tree;
use super::{proof, repack};
use crate::support::atomic::{self, AtomicFile};
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};

/// The result of a rewrite, which is not yet written or proved.
pub struct Rewritten {
    /// The new file; `None` if nothing changes.
    pub data: Option<Span>,
    /// For each leaf in order, what its bundles become.
    pub bundles: Vec<NewBundles>,
    pub notices: Vec<String>,
}

/// Repacks the bundles, and puts the file together. `advance` is told of the unpacked bytes that are done.
pub fn rewrite(tree: &Tree, options: &Options, spool: &Spool, advance: &(dyn Fn(u64) + Sync)) -> Result<Rewritten> {
    let leaves = tree.leaves();
    let mut notices = repack::check_archs(&leaves, options)?;
    // A refusal should not come after minutes of compression, so it is tried with stand-ins first.
    let stand_ins: Vec<NewBundles> = leaves.iter().map(|leaf| repack::stand_ins(leaf, options)).collect();
    assemble(tree, &stand_ins, options, Pass::Trial, &mut Vec::new())?;
    let bundles = repack::repack_all(&leaves, options, spool, advance, &mut notices)?;
    let data = assemble(tree, &bundles, options, Pass::Final(spool), &mut notices)?;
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
    let output = AtomicFile::create(destination)?;
    write_durably(result.data.as_ref().unwrap_or(&tree.data), &output.file)
        .with_context(|| atomic::cannot_write(destination))?;
    if result.data.is_some() {
        let written = Span::of_file(output.file.try_clone()?)?;
        proof::prove(&tree, written, &result.bundles, options, &Spool::beside(destination))
            .map_err(|error| Refusal(format!("the result failed its own check, and was discarded: {error:#}")))?;
    }
    // Windows does not replace a file that is open.
    drop(tree);
    drop(result);
    output.commit(Some(permissions))
}

fn write_durably(data: &Span, file: &File) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 20, file);
    data.write_to(&mut writer)?;
    writer.into_inner()?.sync_data()
}
