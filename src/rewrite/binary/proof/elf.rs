//! Checks the fields of an ELF file's tables that may change.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Result, ensure};
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64};

use super::comparison::{Comparison, field};
use crate::formats::binary::elf::{self, Elf, Symbol};

/// Checks that symbols and relocations have followed their bundles, and excuses them and the file offsets.
pub fn check_tables(old: &Elf, new: &Elf, comparison: &mut Comparison) -> Result<()> {
    let mut fields = placement_fields(old, comparison);
    for (index, table) in old.sections.iter().enumerate() {
        if table.kind == abi::SHT_SYMTAB || table.kind == abi::SHT_DYNSYM {
            fields.extend(check_symbols(&old.symbols(index)?, &new.symbols(index)?, comparison)?);
        }
    }
    fields.extend(check_relocations(old, new, comparison)?);
    comparison.excuse(fields);
    Ok(())
}

/// The fields that say where things are in the file. A wrong one shows when what it leads to is compared.
fn placement_fields(old: &Elf, comparison: &Comparison) -> Vec<Range<u64>> {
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
fn check_symbols(old: &[Symbol], new: &[Symbol], comparison: &Comparison) -> Result<Vec<Range<u64>>> {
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
fn check_relocations(old: &Elf, new: &Elf, comparison: &Comparison) -> Result<Vec<Range<u64>>> {
    let mut tables: Vec<_> =
        old.sections.iter().zip(&new.sections).filter(|(old, _)| old.kind == abi::SHT_RELA).collect();
    // An object can have thousands of tables for one table of symbols, which is read only once.
    tables.sort_by_key(|(old, _)| old.link);
    let mut fields = Vec::new();
    for group in tables.chunk_by(|(one, _), (other, _)| one.link == other.link) {
        let link = group[0].0.link;
        let has_symbols =
            old.sections.get(link).is_some_and(|table| matches!(table.kind, abi::SHT_SYMTAB | abi::SHT_DYNSYM));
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
