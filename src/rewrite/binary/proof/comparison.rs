//! Compares ranges of the old file and the new, a chunk at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};

use crate::formats::binary::{Binary, Section, run};
use crate::support::span::Span;

const CHUNK: u64 = 128 << 10;
const POINTER_SIZE: u64 = 8;

/// A section of bundles in both files.
pub struct BundleSection {
    pub old: Section,
    pub new: Section,
    /// For each bundle's old offset in the section, its new one.
    pub moves: BTreeMap<u64, u64>,
}

/// What may differ between the two files.
pub struct Comparison {
    /// By their place in the section table.
    bundle_sections: BTreeMap<usize, BundleSection>,
    /// In a linked file, each bundle's new address by its old one.
    addresses: BTreeMap<u64, u64>,
    /// The fields of the old file that have a check of their own: the end of each, by its start.
    excused: BTreeMap<u64, u64>,
}

impl BundleSection {
    /// The new address of the bundle that began at `address`, if one did.
    pub fn moved_address(&self, address: u64) -> Option<u64> {
        let offset = self.moves.get(&self.old.offset_of(address)?)?;
        Some(self.old.address.wrapping_add(*offset))
    }
}

impl Comparison {
    /// Finds where each bundle has gone, by walking the sections of both files.
    pub fn new(old_file: &Binary, new_file: &Binary) -> Result<Comparison> {
        let old_sections: Vec<Section> = old_file.gpu_sections()?.into_iter().filter(Section::holds_bundles).collect();
        let new_sections: Vec<Section> = new_file.gpu_sections()?.into_iter().filter(Section::holds_bundles).collect();
        ensure!(old_sections.len() == new_sections.len(), "the number of sections of GPU code has changed");
        let mut bundle_sections = BTreeMap::new();
        let mut addresses = BTreeMap::new();
        for (old, new) in old_sections.into_iter().zip(new_sections) {
            let old_offsets = bundle_offsets(&old)?;
            let new_offsets = bundle_offsets(&new)?;
            ensure!(old.index == new.index && old_offsets.len() == new_offsets.len(), "a bundle is lost or added");
            let moves: BTreeMap<u64, u64> = old_offsets.into_iter().zip(new_offsets).collect();
            if old_file.is_linked() {
                ensure!(new.data.len() <= old.data.len(), "its GPU code has outgrown its addresses");
                let address = |offset: &u64| old.address.wrapping_add(*offset);
                addresses.extend(moves.iter().map(|(from, to)| (address(from), address(to))));
            }
            bundle_sections.insert(old.index, BundleSection { old, new, moves });
        }
        Ok(Comparison { bundle_sections, addresses, excused: BTreeMap::new() })
    }

    /// The section with this index, if it is one of bundles.
    pub fn bundle_section(&self, index: Option<usize>) -> Option<&BundleSection> {
        self.bundle_sections.get(&index?)
    }

    pub fn bundle_sections(&self) -> impl Iterator<Item = &BundleSection> {
        self.bundle_sections.values()
    }

    /// In a linked file, the new address of the bundle that began at `address`, if one did.
    pub fn moved_address(&self, address: u64) -> Option<u64> {
        self.addresses.get(&address).copied()
    }

    /// Lets these ranges of the old file differ.
    pub fn excuse(&mut self, fields: Vec<Range<u64>>) {
        self.excused.extend(fields.into_iter().map(|field| (field.start, field.end)));
    }

    /// Whether a range of the old file and one of the new differ only in excused fields, and in pointers that have
    /// followed their bundles.
    pub fn same(&self, old: &Span, new: &Span) -> Result<bool> {
        if old.len() != new.len() {
            return Ok(false);
        }
        let mut explained_until = 0;
        for start in (0..old.len()).step_by(CHUNK as usize) {
            let old_chunk = old.rest(start, "a part")?.head(CHUNK)?;
            let new_chunk = new.rest(start, "a part")?.head(CHUNK)?;
            if old_chunk == new_chunk {
                continue;
            }
            for (at, (old_byte, new_byte)) in (start..).zip(old_chunk.iter().zip(&new_chunk)) {
                if old_byte != new_byte && at >= explained_until {
                    let Some(end) = self.explain(old, new, at)? else { return Ok(false) };
                    explained_until = end;
                }
            }
        }
        Ok(true)
    }

    /// Like [`Comparison::same`], but ranges of different lengths may begin and end with any number of zeros.
    pub fn same_but_for_padding(&self, old: &Span, new: &Span) -> Result<bool> {
        if old.len() == new.len() {
            return self.same(old, new);
        }
        let trim_start = |gap: &Span| gap.rest(gap.skip_zeros(0)?.unwrap_or(gap.len()), "a gap");
        let old = trim_start(old)?;
        let new = trim_start(new)?;
        let shared = old.len().min(new.len());
        Ok(self.same(&old.part(0, shared, "a gap")?, &new.part(0, shared, "a gap")?)?
            && old.skip_zeros(shared)?.is_none()
            && new.skip_zeros(shared)?.is_none())
    }

    /// The end of the field or pointer that accounts for the difference at `at`, if any does.
    fn explain(&self, old: &Span, new: &Span, at: u64) -> Result<Option<u64>> {
        let in_file = old.origin() + at;
        if let Some((_, &end)) = self.excused.range(..=in_file).next_back()
            && in_file < end
        {
            return Ok(Some(end - old.origin()));
        }
        // A pointer need not be aligned.
        for start in (at.saturating_sub(POINTER_SIZE - 1)..=at).filter(|start| start + POINTER_SIZE <= old.len()) {
            if self.moved_address(old.u64(start, "a pointer")?) == Some(new.u64(start, "a pointer")?) {
                return Ok(Some(start + POINTER_SIZE));
            }
        }
        Ok(None)
    }
}

fn bundle_offsets(section: &Section) -> Result<Vec<u64>> {
    Ok(run::stored_pieces(&section.data)?.iter().map(|piece| piece.origin() - section.data.origin()).collect())
}

/// The range of the field of type `T` that is `offset` bytes into the row at `row`.
pub fn field<T>(row: u64, offset: usize) -> Range<u64> {
    let start = row + offset as u64;
    start..start + size_of::<T>() as u64
}
