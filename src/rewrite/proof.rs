//! Reads a rewritten file back, and holds it against the original with the ordinary readers.

use anyhow::{Context, Result, ensure};

use super::leaf::{Leaf, NewBundles};
use super::options::Options;
use super::tree::Tree;
use crate::formats::Format;
use crate::formats::binary::{Binary, Section, pointers, run};
use crate::formats::bundle::{Bundle, Entry};
use crate::support::parallel;
use crate::support::span::{self, Span, Spool};

/// A bundle before and after the rewrite.
struct Pair<'a> {
    /// The original file that holds it.
    leaf: &'a Leaf,
    old: &'a Bundle,
    new: &'a Bundle,
}

/// Checks that in each leaf that has changed, every pointer leads to the same bundle as before, and every
/// bundle has exactly the code that was to be kept.
pub fn prove(before: &Tree, written: Span, replaced: &[NewBundles], options: &Options, spool: &Spool) -> Result<()> {
    let after = Tree::read(&before.path, written, spool)?;
    let old_leaves = before.leaves();
    let new_leaves = after.leaves();
    ensure!(old_leaves.len() == new_leaves.len(), "the number of files with GPU code has changed");
    let mut pairs = Vec::new();
    for ((leaf, new_leaf), new_bundles) in old_leaves.into_iter().zip(new_leaves).zip(replaced) {
        if new_bundles.iter().all(Option::is_none) {
            continue;
        }
        let path = &leaf.path;
        ensure!(
            *path == new_leaf.path && leaf.bundles.len() == new_leaf.bundles.len(),
            "{path}: the number of bundles has changed"
        );
        ensure!(
            registered_bundles(leaf)? == registered_bundles(new_leaf)?,
            "{path}: a pointer leads to another bundle"
        );
        pairs.extend(leaf.bundles.iter().zip(&new_leaf.bundles).map(|(old, new)| Pair { leaf, old, new }));
    }
    let compare = |pair: Pair| check_same_code(&pair, options).with_context(|| pair.leaf.path.clone());
    parallel::try_map(options.zstd.threads, pairs, compare)?;
    Ok(())
}

/// For each record, the number of the bundle that the loader would hand to the runtime.
fn registered_bundles(leaf: &Leaf) -> Result<Vec<usize>> {
    if leaf.format == Format::Bundle {
        return Ok(Vec::new());
    }
    let binary = Binary::read(leaf.format, &leaf.data)?;
    let mut pieces = Vec::new();
    for section in binary.gpu_sections()?.into_iter().filter(Section::holds_bundles) {
        pieces.extend(run::stored_pieces(&section.data)?);
    }
    let number = |target: &Span| match pieces.binary_search_by_key(&target.origin(), Span::origin) {
        Ok(index) if pieces[index].len() <= target.len() => Ok(index),
        _ => Err(target.fault(0, "a pointer leads to no whole bundle")),
    };
    pointers::registered(&binary)?.iter().map(|record| number(&record.target)).collect()
}

fn check_same_code(pair: &Pair, options: &Options) -> Result<()> {
    let may_change = (options.select)(pair.old);
    let kept: Vec<&Entry> =
        pair.old.entries.iter().filter(|entry| !may_change || pair.leaf.keeps(entry, options)).collect();
    ensure!(kept.len() == pair.new.entries.len(), "a table differs");
    let mut entries: Vec<(&Entry, &Entry)> = kept.into_iter().zip(&pair.new.entries).collect();
    ensure!(entries.iter().all(|(old, new)| old.id == new.id && old.size == new.size), "a table differs");

    // In the order of the payloads, each bundle is unpacked only once.
    entries.retain(|(old, _)| old.size > 0);
    entries.sort_by_key(|(old, _)| old.offset);
    let mut old_code = pair.old.payloads();
    let mut new_code = pair.new.payloads();
    for (old, new) in entries {
        ensure!(span::same(old_code.open(old)?, new_code.open(new)?)?, "the code for {} differs", old.arch());
    }
    Ok(())
}
