//! Holds a rebuilt binary against the original, for everything but the content of its bundles.
//!
//! Both files are read with the ordinary readers, and nothing is taken from the rebuilder but the loss that it has
//! stated. Every byte must be the same unless a check here has accounted for it.

#[cfg(test)]
mod samples;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::elf::phdr::PhdrLoss;
use super::format::Format;
use super::regions::{Region, Regions};
use super::{Binary, GpuSection, coff, elf, fatbin};
use crate::binary::refusals::Signature;
use crate::support::span::Span;

/// What the user has agreed to, or is told of.
#[derive(Clone, Copy)]
pub struct Allowed {
    pub signature: Signature,
    pub loss: Option<PhdrLoss>,
}

/// Checks that `new` has all that `old` had. The error names the first thing that differs.
pub fn prove(format: Format, old: &Span, new: &Span, allowed: Allowed) -> Result<()> {
    let old_binary = Binary::read(format, old)?;
    let new_binary = Binary::read(format, new)?;
    let old_parts = Regions::of(&old_binary)?;
    let new_parts = Regions::of(&new_binary)?;
    ensure!(old_parts.described.len() == new_parts.described.len(), "the number of sections has changed");
    ensure!(old_parts.signature.len() == 0 || allowed.signature == Signature::Drop, "its signature is lost");
    ensure!(new_parts.signature.len() == 0, "it has a signature that cannot be valid");

    let mut comparison = ByteComparison::new(&old_binary, &new_binary)?;
    match (&old_binary, &new_binary) {
        (Binary::Elf(old), Binary::Elf(new)) => elf::proof::check_tables(old, new, &mut comparison)?,
        (Binary::Coff(old), Binary::Coff(new)) => coff::proof::check_tables(old, new, &mut comparison)?,
        _ => bail!("its format has changed"),
    }
    check_parts(&old_parts, &new_parts, &comparison)?;
    check_gaps(old, new, &old_parts, &new_parts, &comparison)?;
    if let (Binary::Elf(old), Binary::Elf(new)) = (&old_binary, &new_binary) {
        elf::proof::check_segments(old, new, &comparison, allowed.loss)?;
    }
    Ok(())
}

fn check_parts(old: &Regions, new: &Regions, comparison: &ByteComparison) -> Result<()> {
    for (old, new) in old.described.iter().zip(&new.described) {
        let is_same = match comparison.bundle_section(old.section) {
            // An image pads its sections, and the padding is no part of the run of bundles.
            Some(bundles) => old.data.skip_zeros(bundles.old.data.len())?.is_none(),
            None => comparison.same(&old.data, &new.data)?,
        };
        ensure!(is_same, "{} differs", old.name);
    }
    Ok(())
}

/// Checks the bytes between the parts and after them.
fn check_gaps(
    old_file: &Span,
    new_file: &Span,
    old: &Regions,
    new: &Regions,
    comparison: &ByteComparison,
) -> Result<()> {
    let between = |file: &Span, start: u64, end: u64| match end.checked_sub(start) {
        Some(len) => file.part(start, len, "a gap"),
        None => bail!("its parts are in another order"),
    };
    let mut pairs: Vec<(&Region, &Region)> = old.described.iter().zip(&new.described).collect();
    pairs.retain(|(old, _)| old.data.len() > 0);
    pairs.sort_by_key(|(old, _)| old.data.origin());
    let mut old_start = 0;
    let mut new_start = 0;
    for (old_part, new_part) in pairs {
        let old_gap = between(old_file, old_start, old_part.data.origin())?;
        let new_gap = between(new_file, new_start, new_part.data.origin())?;
        ensure!(comparison.same_but_for_padding(&old_gap, &new_gap)?, "the bytes before {} differ", old_part.name);
        old_start = old_part.end();
        new_start = new_part.end();
    }
    let old_rest = between(old_file, old_start, old.signature.origin())?;
    let new_rest = between(new_file, new_start, new_file.len())?;
    ensure!(comparison.same_but_for_padding(&old_rest, &new_rest)?, "the bytes after its last part differ");
    if old.has_appended_data()? {
        let in_place = new_file.rest(old.appended.origin().min(new_file.len()), "the appended data")?;
        ensure!(comparison.same(&old.appended, &in_place)?, "its appended data has moved");
    }
    Ok(())
}

const CHUNK: u64 = 128 << 10;
const POINTER_SIZE: u64 = 8;

/// A section of bundles in both files.
pub struct BundleSection {
    pub old: GpuSection,
    pub new: GpuSection,
    /// For each bundle's old offset in the section, its new one.
    pub moves: BTreeMap<u64, u64>,
}

/// What may differ between the two files.
pub struct ByteComparison {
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

impl ByteComparison {
    /// Finds where each bundle has gone, by walking the sections of both files.
    pub fn new(old_file: &Binary, new_file: &Binary) -> Result<ByteComparison> {
        let old_sections: Vec<GpuSection> =
            old_file.gpu_sections()?.into_iter().filter(GpuSection::holds_bundles).collect();
        let new_sections: Vec<GpuSection> =
            new_file.gpu_sections()?.into_iter().filter(GpuSection::holds_bundles).collect();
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
        Ok(ByteComparison { bundle_sections, addresses, excused: BTreeMap::new() })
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

    /// Like [`ByteComparison::same`], but ranges of different lengths may begin and end with any number of zeros.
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

fn bundle_offsets(section: &GpuSection) -> Result<Vec<u64>> {
    Ok(fatbin::stored_pieces(&section.data)?.iter().map(|piece| piece.origin() - section.data.origin()).collect())
}

/// The range of the field of type `T` that is `offset` bytes into the row at `row`.
pub fn field<T>(row: u64, offset: usize) -> Range<u64> {
    let start = row + offset as u64;
    start..start + size_of::<T>() as u64
}
