//! Puts new bundles into an ELF object, library or program.

use std::collections::BTreeMap;
use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64, Rela64, SectionHeader64, Sym64};

use super::layout::{Layout, Layouts};
use super::segments::{self, Outcome};
use super::spare::Loss;
use crate::formats::binary::Section;
use crate::formats::binary::elf::{self, Elf, Symbol};
use crate::rewrite::edits::Edits;
use crate::rewrite::options::FreedPages;
use crate::rewrite::refusals::not_understood;
use crate::support::span::Span;

/// elfutils matches a debug file's sections by their size, and that of the bundles has to change.
const DEBUG_FILE_NOTICE: &str = "its separate debug file still serves debuggers, but eu-unstrip can no longer join the \
                                 two; if you need that, shrink the file before it is stripped";

/// The file with these layouts in its sections, with every reference to them mended, and without its `signature`.
/// Also returns what that has cost it.
pub fn assemble(
    file: &Elf,
    layouts: &Layouts,
    signature: &Span,
    freed_pages: FreedPages,
    notice: &mut dyn FnMut(&str),
) -> Result<(Span, Option<Loss>)> {
    if file.is_linked() && file.machine() != abi::EM_X86_64 {
        return Err(not_understood("it is not for x86-64"));
    }
    if !file.is_linked() && !file.segments.is_empty() {
        return Err(not_understood("it is an object with segments"));
    }
    let mut edits = Edits::new(&file.data);
    let header_field = |index: usize, offset: usize| file.section_header_at(index) + offset as u64;
    let mut outcome = Outcome::default();
    for (section, layout) in &layouts.sections {
        if file.is_linked() {
            outcome = segments::cut(file, section, layout, layouts.file_size, freed_pages, &mut edits)?;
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
fn nominal_offset(file: &Elf, section: &elf::Section) -> u64 {
    if section.kind != abi::SHT_NOBITS || !section.is_loaded || section.offset != 0 {
        return section.offset;
    }
    let load = file.loads().find(|load| (load.address..load.memory_end()).contains(&section.address));
    load.map_or(0, |load| load.offset + (section.address - load.address).min(load.file_size))
}

/// Mends symbols, and the addends of relocations.
fn repoint_tables(file: &Elf, section: &Section, layout: &Layout, edits: &mut Edits) -> Result<()> {
    let is_ours = |symbol: &Symbol| symbol.section == Some(section.index);
    let mut tables: BTreeMap<usize, Vec<Symbol>> = BTreeMap::new();
    for (index, table) in file.sections.iter().enumerate() {
        if table.kind != abi::SHT_SYMTAB && table.kind != abi::SHT_DYNSYM {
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

/// Whether a relocation stays right when only its symbol is mended. A negative addend allows for the length of an
/// instruction, unless it leads to another bundle.
fn follows_symbol(symbol: &Symbol, addend: u64, section: &Section, layout: &Layout) -> bool {
    let target = section.offset_of(symbol.value.wrapping_add(addend));
    let leads_to_bundle = target.is_some_and(|offset| layout.had_bundle_at(offset));
    !symbol.is_section && (addend == 0 || ((addend as i64) < 0 && !leads_to_bundle))
}

/// Mends the pointers whose address is stored in place: in records, and under packed relocations.
fn repoint_stored(file: &Elf, section: &Section, layout: &Layout, layouts: &Layouts, edits: &mut Edits) -> Result<()> {
    for record in &layouts.records {
        repoint_slot(Some(file.data.rest(record.slot, "a record")?), section, layout, edits)?;
    }
    for table in file.sections.iter().filter(|table| table.kind == abi::SHT_RELR) {
        let mut next_slot = 0_u64;
        for word in file.bytes_of(table)?.records::<[u8; 8]>() {
            // An even word is an address. An odd one is a bitmap of the 63 slots after the last.
            let word = u64::from_le_bytes(word?.value);
            if word.is_multiple_of(2) {
                repoint_slot(file.at_address(word), section, layout, edits)?;
                next_slot = word.wrapping_add(8);
                continue;
            }
            for bit in 1..64 {
                if (word >> bit) & 1 == 1 {
                    repoint_slot(file.at_address(next_slot), section, layout, edits)?;
                }
                next_slot = next_slot.wrapping_add(8);
            }
        }
    }
    Ok(())
}

/// Mends the pointer that `slot` begins with, if it leads into the section.
fn repoint_slot(slot: Option<Span>, section: &Section, layout: &Layout, edits: &mut Edits) -> Result<()> {
    let Some(slot) = slot else { return Ok(()) };
    if let Some(offset) = section.offset_of(slot.u64(0, "a pointer")?) {
        edits.put_u64(slot.origin(), section.address + layout.moved(offset, "a pointer")?);
    }
    Ok(())
}
