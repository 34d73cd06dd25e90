//! Reads a rewritten file back, and holds it against the original with the ordinary readers.

use anyhow::{Context, Result, ensure};

use super::{Leaf, Options, Tree};
use crate::formats::bundle::{Bundle, Entry};
use crate::formats::{self, Binary, Format, Section};
use crate::support::parallel;
use crate::support::span::{self, Span, Spool};

pub fn prove(
    before: &Tree,
    written: Span,
    replaced: &[Vec<Option<Span>>],
    options: &Options,
    spool: &Spool,
) -> Result<()> {
    let after: Tree = Tree::read(&before.path, written, spool)?;
    let (old_leaves, new_leaves) = (before.leaves(), after.leaves());
    ensure!(old_leaves.len() == new_leaves.len(), "the number of files with GPU code has changed");
    let mut pairs: Vec<(&Leaf, &Bundle, &Bundle)> = Vec::new();
    for ((old, new), _) in
        old_leaves.into_iter().zip(new_leaves).zip(replaced).filter(|(_, new)| new.iter().any(Option::is_some))
    {
        ensure!(
            old.path == new.path && old.bundles.len() == new.bundles.len(),
            "{}: the number of bundles has changed",
            old.path
        );
        ensure!(pointers(old)? == pointers(new)?, "{}: a pointer leads to another bundle", old.path);
        pairs.extend(old.bundles.iter().zip(&new.bundles).map(|(one, other)| (old, one, other)));
    }
    let compare = |(leaf, old, new)| same_code(leaf, old, new, options).with_context(|| leaf.path.clone());
    parallel::try_map(options.zstd.threads, pairs, compare).map(drop)
}

/// For each record, the number of the bundle that the loader would hand to the runtime.
fn pointers(leaf: &Leaf) -> Result<Vec<usize>> {
    if leaf.format == Format::Bundle {
        return Ok(Vec::new());
    }
    let binary: Binary = Binary::read(leaf.format, &leaf.data)?;
    let mut pieces: Vec<Span> = Vec::new();
    for section in binary.gpu_sections()?.into_iter().filter(Section::is_fatbin) {
        pieces.extend(formats::pieces_in(&section.data)?);
    }
    let number = |target: &Span| {
        let index: Option<usize> = pieces.binary_search_by_key(&target.origin(), Span::origin).ok();
        index
            .filter(|&index| pieces[index].len() <= target.len())
            .ok_or_else(|| target.fault(0, "a pointer leads to no whole bundle"))
    };
    formats::registered(&binary)?.iter().map(|record| number(&record.target)).collect()
}

fn same_code(leaf: &Leaf, old: &Bundle, new: &Bundle, options: &Options) -> Result<()> {
    let kept = old.entries.iter().filter(|entry| !(options.select)(old) || options.keeps(leaf, entry));
    ensure!(
        kept.clone().map(|entry| (&entry.id, entry.size)).eq(new.entries.iter().map(|entry| (&entry.id, entry.size))),
        "a table differs"
    );
    let mut pairs: Vec<(&Entry, &Entry)> = kept.zip(&new.entries).filter(|(entry, _)| entry.size > 0).collect();
    pairs.sort_by_key(|(entry, _)| entry.offset);
    let (mut before, mut after) = (old.payloads(), new.payloads());
    for (one, other) in pairs {
        ensure!(span::same(before.open(one)?, after.open(other)?)?, "the code for {} differs", one.arch());
    }
    Ok(())
}
