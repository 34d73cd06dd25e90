//! Checks what may change in a rebuilt ELF file: fields of its tables, and its program headers.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Result, ensure};
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64};

use super::phdr::PhdrLoss;
use super::{Elf, ElfSymbol, PAGE, Segment, notes};
use crate::binary::elf;
use crate::binary::proof::{BundleSection, ByteComparison, field};
use crate::support::span::Span;

/// Checks that symbols and relocations have followed their bundles, and excuses them and the file offsets.
pub fn check_tables(old: &Elf, new: &Elf, comparison: &mut ByteComparison) -> Result<()> {
    let mut fields = placement_fields(old, comparison);
    for (index, table) in old.sections.iter().enumerate() {
        if table.is_symbol_table() {
            fields.extend(check_symbols(&old.symbols(index)?, &new.symbols(index)?, comparison)?);
        }
    }
    fields.extend(check_relocations(old, new, comparison)?);
    comparison.excuse(fields);
    Ok(())
}

/// The fields that say where things are in the file. A wrong one shows when what it leads to is compared.
fn placement_fields(old: &Elf, comparison: &ByteComparison) -> Vec<Range<u64>> {
    let mut fields = vec![
        field::<u64>(0, offset_of!(FileHeader64<LE>, e_phoff)),
        field::<u64>(0, offset_of!(FileHeader64<LE>, e_shoff)),
    ];
    if !old.segments.is_empty() {
        let table = old.header.e_phoff.get(LE);
        fields.push(table..table + (old.segments.len() * size_of::<ProgramHeader64<LE>>()) as u64);
    }
    for index in 0..old.sections.len() {
        let row = old.section_header_at(index);
        fields.push(field::<u64>(row, offset_of!(SectionHeader64<LE>, sh_offset)));
        if comparison.bundle_section(Some(index)).is_some() {
            fields.push(field::<u64>(row, offset_of!(SectionHeader64<LE>, sh_size)));
        }
    }
    fields
}

/// Returns the values that it has checked.
fn check_symbols(old: &[ElfSymbol], new: &[ElfSymbol], comparison: &ByteComparison) -> Result<Vec<Range<u64>>> {
    let mut fields = Vec::new();
    for (old, new) in old.iter().zip(new).filter(|(old, _)| !old.is_section) {
        let Some(section) = comparison.bundle_section(old.section) else { continue };
        if section.old.offset_of(old.value).is_some() {
            ensure!(section.moved_address(old.value) == Some(new.value), "a symbol has not followed its bundle");
            fields.push(field::<u64>(old.at, offset_of!(Sym64<LE>, st_value)));
        }
    }
    Ok(fields)
}

/// Returns the addends that it has checked.
fn check_relocations(old: &Elf, new: &Elf, comparison: &ByteComparison) -> Result<Vec<Range<u64>>> {
    let mut tables: Vec<_> =
        old.sections.iter().zip(&new.sections).filter(|(old, _)| old.kind == abi::SHT_RELA).collect();
    // An object can have thousands of tables for one table of symbols, which is read only once.
    tables.sort_by_key(|(old, _)| old.link);
    let mut fields = Vec::new();
    for group in tables.chunk_by(|(one, _), (other, _)| one.link == other.link) {
        let link = group[0].0.link;
        let has_symbols = old.sections.get(link).is_some_and(|table| table.is_symbol_table());
        let (old_symbols, new_symbols) =
            if has_symbols { (old.symbols(link)?, new.symbols(link)?) } else { Default::default() };
        for (old_table, new_table) in group {
            let rows = elf::relocations(&old.bytes_of(old_table)?).zip(elf::relocations(&new.bytes_of(new_table)?));
            for (before, after) in rows {
                let (before, after) = (before?, after?);
                let symbol = old_symbols.get(before.symbol);
                let section = comparison.bundle_section(symbol.and_then(|symbol| symbol.section));
                let (expected, base) = match (symbol, section, new_symbols.get(before.symbol)) {
                    (Some(symbol), Some(section), Some(new_symbol)) => {
                        (section.moved_address(symbol.value.wrapping_add(before.addend)), new_symbol.value)
                    }
                    _ if old_table.is_loaded && before.kind == abi::R_X86_64_RELATIVE.0 => {
                        (comparison.moved_address(before.addend), 0)
                    }
                    _ => continue,
                };
                if let Some(expected) = expected {
                    ensure!(base.wrapping_add(after.addend) == expected, "a relocation has not followed its bundle");
                    fields.push(field::<u64>(before.at, offset_of!(Rela64<LE>, r_addend)));
                }
            }
        }
    }
    Ok(fields)
}

/// The two files, and how they may differ.
struct ElfPair<'a> {
    old: &'a Elf,
    new: &'a Elf,
    comparison: &'a ByteComparison,
    loss: Option<PhdrLoss>,
}

pub fn check_segments(old: &Elf, new: &Elf, comparison: &ByteComparison, loss: Option<PhdrLoss>) -> Result<()> {
    let files = ElfPair { old, new, comparison, loss };
    ensure!(new.has_orderly_loads(), "its segments overlap or are out of order");
    for (index, load) in old.loads().enumerate() {
        let may_become_code = index == 0 && loss == Some(PhdrLoss::SeparateCode);
        let flags = if may_become_code { load.flags.0 | abi::PF_X.0 } else { load.flags.0 };
        files.check_load(load, flags)?;
    }
    for segment in &old.segments {
        files.check_description(segment)?;
    }
    for segment in new.segments.iter().filter(|segment| segment.kind != abi::PT_LOAD && segment.kind != abi::PT_NOTE) {
        ensure!(old.segments.iter().any(|other| is_same_entry(other, segment)), "it has a new program header");
    }
    Ok(())
}

impl ElfPair<'_> {
    /// Checks that each address of an old segment holds the same byte, and has these permissions.
    fn check_load(&self, old: &Segment, flags: u32) -> Result<()> {
        let bundles = self.comparison.bundle_sections().next();
        let bundles_start = bundles.map_or(0, |section| section.old.address);
        let mut address = old.address;
        while address < old.memory_end() {
            let Some(new) = self.new.loads().find(|load| (load.address..load.memory_end()).contains(&address)) else {
                address = self.check_unmapped(old, address, bundles)?;
                continue;
            };
            ensure!(new.flags.0 == flags, "the permissions at address {address:#x} differ");
            ensure!(is_as_aligned(old, new), "the segment at address {address:#x} is no longer aligned");
            if let Some(section) = bundles.filter(|_| address == bundles_start) {
                let is_loaded = new.offset_of(address) == Some(section.new.data.origin())
                    && new.file_end() - address >= section.new.data.len();
                ensure!(is_loaded, "its GPU code is not loaded at its address");
                address += section.old.data.len();
                continue;
            }
            let boundaries = [old.file_end(), new.file_end(), new.memory_end(), bundles_start];
            let end = boundaries.into_iter().filter(|&boundary| boundary > address).fold(old.memory_end(), u64::min);
            let is_same = match (stored(self.old, old, address, end)?, stored(self.new, new, address, end)?) {
                (Some(old), Some(new)) => self.comparison.same(&old, &new)?,
                (Some(bytes), None) | (None, Some(bytes)) => bytes.skip_zeros(0)?.is_none(),
                (None, None) => true,
            };
            ensure!(is_same, "the bytes that are loaded from address {address:#x} on differ");
            address = end;
        }
        Ok(())
    }

    /// Only the padding right after the bundles may go unmapped. Returns its end.
    fn check_unmapped(&self, old: &Segment, address: u64, bundles: Option<&BundleSection>) -> Result<u64> {
        let later_starts = self.new.loads().map(|load| load.address).filter(|&start| start > address);
        let end = later_starts.fold(old.memory_end(), u64::min);
        let follows_bundles = bundles.is_some_and(|section| section.old.address + section.old.data.len() == address);
        let mut sections = self.old.sections.iter().filter(|section| section.is_loaded && section.size > 0);
        let is_padding = follows_bundles
            && end <= old.file_end()
            && !sections.any(|section| (address..end).contains(&section.address))
            && stored(self.old, old, address, end)?.map_or(Ok(None), |bytes| bytes.skip_zeros(0))?.is_none();
        ensure!(is_padding, "address {address:#x} is no longer loaded");
        Ok(end)
    }

    /// Checks an entry that describes a range without loading it.
    fn check_description(&self, old: &Segment) -> Result<()> {
        if old.kind == abi::PT_LOAD || old.kind == abi::PT_NULL {
            return Ok(());
        }
        for new in self.new.segments.iter().filter(|new| is_same_entry(old, new)) {
            if old.file_size == 0 || self.comparison.same(&covered(self.old, old)?, &covered(self.new, new)?)? {
                return Ok(());
            }
        }
        match old.kind {
            abi::PT_PHDR if self.loss == Some(PhdrLoss::OwnHeader) => Ok(()),
            abi::PT_NOTE => self.check_notes(old),
            kind => anyhow::bail!("its program header of type {:#x} is lost or changed", kind.0),
        }
    }

    /// Checks that the notes of an entry that is gone are all found through one that covers their addresses.
    fn check_notes(&self, old: &Segment) -> Result<()> {
        let properties = Segment { kind: abi::PT_GNU_PROPERTY, ..*old };
        if self.old.segments.contains(&properties) {
            return Ok(());
        }
        let mut wanted = notes::in_segment(self.old, old)?;
        let covers_old = |new: &&Segment| new.address <= old.address && old.memory_end() <= new.memory_end();
        for new in self.new.segments.iter().filter(|new| new.kind == abi::PT_NOTE).filter(covers_old) {
            let found = notes::in_segment(self.new, new).unwrap_or_default();
            wanted.retain(|note| !found.contains(note) || (note.instructs_loader() && new.alignment < old.alignment));
        }
        ensure!(wanted.is_empty(), "a note has lost its program header");
        Ok(())
    }
}

/// Whether two entries differ in their file offset at most.
fn is_same_entry(old: &Segment, new: &Segment) -> bool {
    *old == Segment { offset: old.offset, ..*new }
}

/// Whether the addresses have moved in the file only by steps that the loader can map.
fn is_as_aligned(old: &Segment, new: &Segment) -> bool {
    let lead = |load: &Segment| load.address.wrapping_sub(load.offset);
    let step = if old.alignment.is_power_of_two() { old.alignment.max(PAGE) } else { PAGE };
    old.file_size == 0 || lead(old).wrapping_sub(lead(new)).is_multiple_of(step)
}

/// The bytes of the file that a segment loads from `address` to `end`; `None` where the loader fills in zeros.
fn stored(file: &Elf, load: &Segment, address: u64, end: u64) -> Result<Option<Span>> {
    load.offset_of(address).map(|offset| file.data.part(offset, end - address, "a segment")).transpose()
}

fn covered(file: &Elf, segment: &Segment) -> Result<Span> {
    file.data.part(segment.offset, segment.file_size, "a segment")
}
