//! Puts new bundles into an ELF object, library or program.
//!
//! A linked file loses the pages that this frees, while every address stays what it was. The segment that held them
//! ends early, and what followed them gets a segment of its own.

use std::collections::BTreeMap;
use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64, Rela64, Relr64, SectionHeader64, Sym64};
use object::read::elf::RelrIterator;

use super::phdr::{self, Cut, Padding, PhdrLoss};
use super::{Elf, ElfSection, ElfSymbol, MAX_SEGMENTS, Segment};
use crate::binary::edits::Edits;
use crate::binary::rebuild::FreedPages;
use crate::binary::rebuild::{FileSize, Layout, Layouts};
use crate::binary::refusals::not_understood;
use crate::binary::{GpuSection, elf};
use crate::support::refusal::Refusal;
use crate::support::span::Span;

/// elfutils matches a debug file's sections by their size, and that of the bundles has to change.
const DEBUG_FILE_NOTICE: &str = "its separate debug file still serves debuggers, but eu-unstrip can no longer join the \
                                 two; if you need that, shrink the file before it is stripped";

/// The file with these layouts in its sections, with every reference to them patched, and without its `signature`.
/// Also returns what that has cost it.
pub fn rebuild(
    file: &Elf,
    layouts: &Layouts,
    signature: &Span,
    freed_pages: FreedPages,
    notice: &mut dyn FnMut(&str),
) -> Result<(Span, Option<PhdrLoss>)> {
    if file.is_linked() && file.machine() != abi::EM_X86_64 {
        return Err(not_understood("it is not for x86-64"));
    }
    if !file.is_linked() && !file.segments.is_empty() {
        return Err(not_understood("it is an object with segments"));
    }
    let mut edits = Edits::new(&file.data);
    let header_field = |index: usize, offset: usize| file.section_header_at(index) + offset as u64;
    let mut outcome = PhdrChange::default();
    for (section, layout) in &layouts.sections {
        if file.is_linked() {
            outcome = cut(file, section, layout, layouts.file_size, freed_pages, &mut edits)?;
            repoint_stored(file, section, layout, layouts, &mut edits)?;
        } else {
            layouts.replace_in_object(section, layout, 64, &mut edits);
        }
        repoint_tables(file, section, layout, &mut edits)?;
        edits.put_u64(header_field(section.index, offset_of!(SectionHeader64<LE>, sh_size)), layout.content.len());
    }
    if signature.len() > 0 {
        edits.replace(signature.origin(), signature.len(), Span::zeros(0));
    }
    for (index, section) in file.sections.iter().enumerate() {
        let offset = outcome.new_offset(nominal_offset(file, section), section.address, &edits);
        if offset != section.offset {
            edits.put_u64(header_field(index, offset_of!(SectionHeader64<LE>, sh_offset)), offset);
        }
    }
    edits.put_u64(offset_of!(FileHeader64<LE>, e_shoff) as u64, edits.moved(file.header.e_shoff.get(LE)));
    edits.put_u64(offset_of!(FileHeader64<LE>, e_phoff) as u64, edits.moved(file.header.e_phoff.get(LE)));
    if file.sections.iter().any(|section| file.name(section) == b".gnu_debuglink") {
        notice(DEBUG_FILE_NOTICE);
    }
    Ok((edits.apply()?, outcome.loss))
}

/// A section's file offset, or for one like `.bss` that has none, the place where its segment would hold it.
///
/// mold 1 gives such sections offset zero. patchelf then reads as many bytes from there as the section is long, which
/// fails or crashes once the file is shorter than that.
fn nominal_offset(file: &Elf, section: &ElfSection) -> u64 {
    if section.kind != abi::SHT_NOBITS || !section.is_loaded || section.offset != 0 {
        return section.offset;
    }
    let load = file.loads().find(|load| (load.address..load.memory_end()).contains(&section.address));
    load.map_or(0, |load| load.offset + (section.address - load.address).min(load.file_size))
}

/// Patches symbols, and the addends of relocations.
fn repoint_tables(file: &Elf, section: &GpuSection, layout: &Layout, edits: &mut Edits) -> Result<()> {
    let is_ours = |symbol: &ElfSymbol| symbol.section == Some(section.index);
    let mut tables: BTreeMap<usize, Vec<ElfSymbol>> = BTreeMap::new();
    for (index, table) in file.sections.iter().enumerate() {
        if !table.is_symbol_table() {
            continue;
        }
        let symbols = file.symbols(index)?;
        for symbol in symbols.iter().filter(|symbol| is_ours(symbol) && !symbol.is_section) {
            if let Some(offset) = section.offset_of(symbol.value) {
                let address = section.address.wrapping_add(layout.moved(offset, "a symbol")?);
                edits.put_u64(symbol.at + offset_of!(Sym64<LE>, st_value) as u64, address);
            }
        }
        tables.insert(index, symbols);
    }
    for table in file.sections.iter().filter(|table| table.kind == abi::SHT_RELA) {
        for relocation in elf::relocations(&file.bytes_of(table)?) {
            let relocation = relocation?;
            let symbol = tables.get(&table.link).and_then(|symbols| symbols.get(relocation.symbol));
            let addend = match (symbol.filter(|symbol| is_ours(symbol)), section.offset_of(relocation.addend)) {
                (Some(symbol), _) if symbol.is_section && symbol.value == section.address => {
                    layout.moved(relocation.addend, "a relocation")?
                }
                (Some(symbol), _) if follows_symbol(symbol, relocation.addend, section, layout) => continue,
                (Some(_), _) => return Err(not_understood("a relocation points into the middle of its GPU code")),
                (None, Some(offset))
                    if file.is_linked() && table.is_loaded && relocation.kind == abi::R_X86_64_RELATIVE.0 =>
                {
                    repoint_slot(file.at_address(relocation.slot), section, layout, edits)?;
                    section.address + layout.moved(offset, "a relocation")?
                }
                _ => continue,
            };
            edits.put_u64(relocation.at + offset_of!(Rela64<LE>, r_addend) as u64, addend);
        }
    }
    Ok(())
}

/// Whether a relocation stays right when only its symbol is patched. A negative addend allows for the length of an
/// instruction, unless it leads to another bundle.
fn follows_symbol(symbol: &ElfSymbol, addend: u64, section: &GpuSection, layout: &Layout) -> bool {
    let target = section.offset_of(symbol.value.wrapping_add(addend));
    let leads_to_bundle = target.is_some_and(|offset| layout.had_bundle_at(offset));
    !symbol.is_section && (addend == 0 || ((addend as i64) < 0 && !leads_to_bundle))
}

/// Patches the pointers whose address is stored in place: in records, and under packed relocations.
fn repoint_stored(
    file: &Elf,
    section: &GpuSection,
    layout: &Layout,
    layouts: &Layouts,
    edits: &mut Edits,
) -> Result<()> {
    for record in &layouts.records {
        repoint_slot(Some(file.data.rest(record.slot, "a record")?), section, layout, edits)?;
    }
    for table in file.sections.iter().filter(|table| table.kind == abi::SHT_RELR) {
        let words: Vec<Relr64<LE>> =
            file.bytes_of(table)?.records().map(|word| Ok(word?.value)).collect::<Result<_>>()?;
        for slot in RelrIterator::<FileHeader64<LE>>::new(LE, &words) {
            repoint_slot(file.at_address(slot), section, layout, edits)?;
        }
    }
    Ok(())
}

/// Patches the pointer that `slot` begins with, if it leads into the section.
fn repoint_slot(slot: Option<Span>, section: &GpuSection, layout: &Layout, edits: &mut Edits) -> Result<()> {
    let Some(slot) = slot else { return Ok(()) };
    if let Some(offset) = section.offset_of(slot.u64(0, "a pointer")?) {
        edits.put_u64(slot.origin(), section.address + layout.moved(offset, "a pointer")?);
    }
    Ok(())
}

const NO_SPARE_ENTRY: &str = "it has no spare program header, so no page can be dropped; relink it with \
                              -Wl,-z,separate-code, or rebuild it through hipcc-guard";

/// What freeing a program header has meant for the rest of the file.
#[derive(Default)]
struct PhdrChange {
    pub loss: Option<PhdrLoss>,
    padding: Option<Padding>,
}

impl PhdrChange {
    /// The new file offset of a section or segment.
    pub fn new_offset(&self, offset: u64, address: u64, edits: &Edits) -> u64 {
        match self.padding {
            // What has no bytes in the file can share the offset of the segment that follows it.
            Some(padding) if offset == padding.at && (1..padding.address).contains(&address) => {
                edits.moved(offset) - padding.len
            }
            _ => edits.moved(offset),
        }
    }
}

/// How many bytes could be dropped from a linked file, if that takes a program header which it cannot spare for free.
pub fn saving_that_needs_entry(file: &Elf, layouts: &Layouts) -> Result<Option<u64>> {
    let Some((section, layout)) = layouts.sections.first().filter(|_| file.is_linked()) else { return Ok(None) };
    let cut = plan_cut(file, section, layout, layouts.file_size)?;
    let needs_entry = cut.len > 0
        && tail_of(file, &file.segments[cut.home], section)?.is_some()
        && phdr::without_loss(file, &cut)?.is_none();
    Ok(needs_entry.then_some(cut.len))
}

fn plan_cut(file: &Elf, section: &GpuSection, layout: &Layout, file_size: FileSize) -> Result<Cut> {
    let home = home_of(file, section)?;
    let alignment = file.page_size();
    let len = match file_size {
        FileSize::MayChange => (section.data.len() - layout.content.len()) / alignment * alignment,
        FileSize::MustStay => 0,
    };
    Ok(Cut { home, len, alignment })
}

/// Gives a section its shorter content, and drops the whole pages that this frees.
fn cut(
    file: &Elf,
    section: &GpuSection,
    layout: &Layout,
    file_size: FileSize,
    freed_pages: FreedPages,
    edits: &mut Edits,
) -> Result<PhdrChange> {
    let cut = plan_cut(file, section, layout, file_size)?;
    let Cut { home, len: mut dropped, .. } = cut;
    let mut table = file.segments.clone();
    let mut outcome = PhdrChange::default();
    if dropped > 0 {
        let new_end = section.data.origin() + layout.content.len();
        match tail_of(file, &table[home], section)? {
            None => end_at(&mut table[home], new_end),
            Some(tail) => match (phdr::find(file, &cut)?, freed_pages) {
                (Some(spare), _) => {
                    end_at(&mut table[home], new_end);
                    if let Some(merged) = spare.merged {
                        table[merged.index] = merged.segment;
                    }
                    table.insert(home + 1, tail);
                    table.remove(if spare.index > home { spare.index + 1 } else { spare.index });
                    outcome = PhdrChange { loss: spare.loss, padding: spare.padding };
                }
                (None, FreedPages::MayStay) => dropped = 0,
                (None, FreedPages::MustBeDropped) => return Err(Refusal(NO_SPARE_ENTRY.to_owned()).into()),
            },
        }
    }
    edits.replace(section.data.origin(), section.data.len(), layout.padded_to(section.data.len() - dropped));
    if let Some(padding) = outcome.padding {
        edits.insert(padding.at, Span::zeros(padding.len));
    }
    let row = |segment: &Segment| {
        Segment { offset: outcome.new_offset(segment.offset, segment.address, edits), ..*segment }.row()
    };
    let records: Vec<u8> = table.iter().flat_map(row).collect();
    edits.put(file.header.e_phoff.get(LE), &records);
    Ok(outcome)
}

/// Makes a segment end at this file offset.
fn end_at(segment: &mut Segment, end: u64) {
    segment.file_size = end - segment.offset;
    segment.memory_size = segment.file_size;
}

/// The one segment that touches the section, which must hold all of it and nothing else there.
fn home_of(file: &Elf, section: &GpuSection) -> Result<usize> {
    if file.segments.len() > MAX_SEGMENTS {
        return Err(not_understood(format_args!("it has over {MAX_SEGMENTS} program headers")));
    }
    let is_aligned = |load: &Segment| load.alignment == 0 || load.alignment.is_power_of_two();
    if !file.has_orderly_loads() || !file.loads().all(is_aligned) {
        return Err(not_understood("its segments overlap, are out of order, or are aligned in an unusual way"));
    }
    let start = section.data.origin();
    let end = start + section.data.len();
    let touches = |offset: u64, size: u64| size > 0 && offset < end && offset.saturating_add(size) > start;
    let mut touching =
        file.segments.iter().enumerate().filter(|(_, segment)| touches(segment.offset, segment.file_size));
    let holds_section = |load: &Segment| {
        load.kind == abi::PT_LOAD
            && load.offset <= start
            && load.offset.saturating_add(load.file_size) >= end
            && load.address + (start - load.offset) == section.address
    };
    match (touching.next(), touching.next()) {
        (Some((index, load)), None) if holds_section(load) => Ok(index),
        _ => Err(not_understood("its GPU code is not simply a part of one segment")),
    }
}

/// The part of the segment after the section, unless that is only padding.
fn tail_of(file: &Elf, load: &Segment, section: &GpuSection) -> Result<Option<Segment>> {
    let section_end = section.address + section.data.len();
    let following = file
        .sections
        .iter()
        .filter(|other| other.is_loaded && other.size > 0 && (section_end..load.memory_end()).contains(&other.address));
    // A linker script can put bytes, or reserve memory, outside every section.
    let stored = file.data.part(load.offset, load.file_size, "a segment")?;
    let first_byte = stored.skip_zeros(section_end - load.address)?.map(|offset| load.address + offset);
    let reserved = (load.memory_size > load.file_size).then_some(load.file_end());
    let Some(start) = following.map(|other| other.address).chain(first_byte).chain(reserved).min() else {
        return Ok(None);
    };
    let skipped = start - load.address;
    Ok(Some(Segment {
        offset: load.offset + skipped,
        address: start,
        physical_address: load.physical_address.wrapping_add(skipped),
        file_size: load.file_size - skipped,
        memory_size: load.memory_size - skipped,
        ..*load
    }))
}
