//! Puts new bundles into an ELF object, library or program.

use std::collections::BTreeMap;
use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64, Rela64, SectionHeader64, Sym64};

use super::layout::{Layout, Layouts};
use super::segments;
use crate::formats::binary::Section;
use crate::formats::binary::elf::{self, Elf, Symbol};
use crate::rewrite::edits::Edits;
use crate::rewrite::options::{Options, Signature};
use crate::rewrite::refusals::{check_may_drop, not_understood};
use crate::support::span::Span;

/// The last bytes of a file that is signed as Linux modules are.
const SIGNATURE_MARK: &[u8; 28] = b"~Module signature appended~\n";
/// What lies between such a signature and its mark. It ends with the signature's length.
const SIGNATURE_DESCRIPTOR_SIZE: u64 = 12;

/// The file with these layouts in its sections, and with every reference to them mended.
pub fn assemble(file: &Elf, layouts: &Layouts, options: &Options, notice: &mut dyn FnMut(&str)) -> Result<Span> {
    if file.is_linked() && file.machine() != abi::EM_X86_64 {
        return Err(not_understood("it is not for x86-64"));
    }
    let mut edits = Edits::new(&file.data);
    let header_of = |index: usize| file.header.e_shoff.get(LE) + (index * size_of::<SectionHeader64<LE>>()) as u64;
    for (section, layout) in &layouts.sections {
        if file.is_linked() {
            segments::cut(file, section, &layout.content, &mut edits, options.freed_pages, notice)?;
            repoint_stored(file, section, layout, layouts, &mut edits)?;
        } else {
            edits.replace_aligned(&section.data, &layout.content, 64);
        }
        repoint_tables(file, section, layout, &mut edits)?;
        edits.put_u64(header_of(section.index) + offset_of!(SectionHeader64<LE>, sh_size) as u64, layout.content.len());
    }
    drop_signature(file, options.signature, &mut edits)?;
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

fn drop_signature(file: &Elf, signature: Signature, edits: &mut Edits) -> Result<()> {
    let Some(mark_at) = file.data.len().checked_sub(SIGNATURE_MARK.len() as u64) else { return Ok(()) };
    if mark_at < file.extent() || file.data.get::<[u8; 28]>(mark_at, "a signature")? != *SIGNATURE_MARK {
        return Ok(());
    }
    check_may_drop(signature, "an appended signature")?;
    let length: u64 = u32::from_be_bytes(file.data.get(mark_at - 4, "a signature")?).into();
    let start = mark_at.saturating_sub(SIGNATURE_DESCRIPTOR_SIZE + length).max(file.extent());
    edits.replace(start, file.data.len() - start, Span::zeros(0));
    Ok(())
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
