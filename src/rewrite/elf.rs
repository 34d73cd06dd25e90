//! Puts new bundles into an ELF object, library or program.

use std::collections::BTreeMap;
use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64, Rela64, SectionHeader64, Sym64};

use super::edits::Edits;
use super::layout::{Layout, Layouts};
use super::{Options, not_understood, segments, signed};
use crate::formats::Section;
use crate::formats::binary::elf::{self, Elf, Relocation, Symbol};
use crate::support::span::Span;

/// Ends a file that is signed as Linux modules are, after a 12-byte descriptor.
const SIGNATURE_MARK: &[u8; 28] = b"~Module signature appended~\n";

pub fn assemble(file: &Elf, layouts: &Layouts, options: &Options, notice: &mut dyn FnMut(&str)) -> Result<Span> {
    if file.is_linked() && file.machine() != abi::EM_X86_64 {
        return Err(not_understood("it is not for x86-64"));
    }
    let mut edits = Edits::new(&file.data);
    let header_of = |index: usize| file.header.e_shoff.get(LE) + (index * size_of::<SectionHeader64<LE>>()) as u64;
    for (section, layout) in &layouts.sections {
        if file.is_linked() {
            segments::cut(file, section, &layout.content, &mut edits, options, notice)?;
            repoint_stored(file, section, layout, layouts, &mut edits)?;
        } else {
            edits.replace_aligned(&section.data, &layout.content, 64);
        }
        repoint_tables(file, section, layout, &mut edits)?;
        edits.put_u64(header_of(section.index) + offset_of!(SectionHeader64<LE>, sh_size) as u64, layout.content.len());
    }
    drop_signature(file, options, &mut edits)?;
    for (index, section) in file.sections.iter().enumerate() {
        if edits.moved(section.offset) != section.offset {
            edits.put_u64(
                header_of(index) + offset_of!(SectionHeader64<LE>, sh_offset) as u64,
                edits.moved(section.offset),
            );
        }
    }
    edits.put_u64(offset_of!(FileHeader64<LE>, e_shoff) as u64, edits.moved(file.header.e_shoff.get(LE)));
    edits.put_u64(offset_of!(FileHeader64<LE>, e_phoff) as u64, edits.moved(file.header.e_phoff.get(LE)));
    edits.apply()
}

fn drop_signature(file: &Elf, options: &Options, edits: &mut Edits) -> Result<()> {
    let Some(mark_at) = file.data.len().checked_sub(28).filter(|&at| at >= file.extent()) else { return Ok(()) };
    if file.data.get::<[u8; 28]>(mark_at, "a signature")? != *SIGNATURE_MARK {
        return Ok(());
    } else if !options.drop_signature {
        return Err(signed("an appended signature"));
    }
    let length: u64 = u32::from_be_bytes(file.data.get(mark_at - 4, "a signature")?).into();
    let start: u64 = mark_at.saturating_sub(12 + length).max(file.extent());
    edits.replace(start, file.data.len() - start, Span::zeros(0));
    Ok(())
}

/// The offset in the section of an address, if it is there.
fn inside(section: &Section, address: u64) -> Option<u64> {
    address.checked_sub(section.address).filter(|&offset| offset < section.data.len())
}

/// Mends symbols, and the addends of relocations.
fn repoint_tables(file: &Elf, section: &Section, layout: &Layout, edits: &mut Edits) -> Result<()> {
    let is_ours = |symbol: &Symbol| symbol.section == Some(section.index);
    let mut tables: BTreeMap<usize, Vec<Symbol>> = BTreeMap::new();
    for (index, _) in
        file.sections.iter().enumerate().filter(|(_, table)| [abi::SHT_SYMTAB, abi::SHT_DYNSYM].contains(&table.kind))
    {
        let symbols: Vec<Symbol> = file.symbols(index)?;
        for symbol in symbols.iter().filter(|symbol| is_ours(symbol) && !symbol.is_section) {
            if let Some(offset) = inside(section, symbol.value) {
                let address: u64 = section.address.wrapping_add(layout.moved(offset, "a symbol")?);
                edits.put_u64(symbol.at + offset_of!(Sym64<LE>, st_value) as u64, address);
            }
        }
        tables.insert(index, symbols);
    }
    for table in file.sections.iter().filter(|table| table.kind == abi::SHT_RELA) {
        for relocation in elf::relocations(&file.bytes_of(table)?) {
            let relocation: Relocation = relocation?;
            let symbol: Option<&Symbol> = tables.get(&table.link).and_then(|symbols| symbols.get(relocation.symbol));
            let addend: u64 = match (symbol.filter(|symbol| is_ours(symbol)), inside(section, relocation.addend)) {
                (Some(symbol), _) if symbol.is_section => layout.moved(relocation.addend, "a relocation")?,
                // A negative addend only allows for the length of an instruction.
                (Some(_), _) if (relocation.addend as i64) <= 0 => continue,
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

/// Mends the pointers whose address is stored in place: in records, and under packed relocations.
fn repoint_stored(file: &Elf, section: &Section, layout: &Layout, layouts: &Layouts, edits: &mut Edits) -> Result<()> {
    for record in &layouts.records {
        repoint_slot(Some(file.data.rest(record.slot, "a record")?), section, layout, edits)?;
    }
    for table in file.sections.iter().filter(|table| table.kind == abi::SHT_RELR) {
        let mut next: u64 = 0;
        for word in file.bytes_of(table)?.records::<[u8; 8]>() {
            // An even word is an address. An odd one is a bitmap of the 63 slots after the last.
            let word: u64 = u64::from_le_bytes(word?.1);
            let (first, bits, count) = if word.is_multiple_of(2) { (word, 1, 1) } else { (next, word >> 1, 63) };
            for index in (0..count).filter(|index| bits >> index & 1 == 1) {
                repoint_slot(file.at_address(first.wrapping_add(8 * index)), section, layout, edits)?;
            }
            next = first.wrapping_add(8 * count);
        }
    }
    Ok(())
}

fn repoint_slot(slot: Option<Span>, section: &Section, layout: &Layout, edits: &mut Edits) -> Result<()> {
    let Some(slot) = slot else { return Ok(()) };
    if let Some(offset) = inside(section, slot.u64(0, "a pointer")?) {
        edits.put_u64(slot.origin(), section.address + layout.moved(offset, "a pointer")?);
    }
    Ok(())
}
