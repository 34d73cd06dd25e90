//! Drops the debug sections of a code object.

use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64, SectionHeader64, Sym64};

use super::{Elf, ElfSection};
use crate::binary::edits::Edits;
use crate::gpu::code_object::CodeObject;
use crate::support::span::Span;

pub const NOT_SAFE: &str = "some debug sections stay, because other parts of their code object depend on them";

const HEADER_SIZE: u64 = CodeObject::HEADER_SIZE;
const ROW_SIZE: u64 = size_of::<SectionHeader64<LE>>() as u64;
/// Sections from this index on have their numbers in other places, which no linked code object needs.
const FIRST_RESERVED_INDEX: usize = 0xFF00;
/// The largest alignment of a section that is not loaded.
const ALIGNMENT: u64 = 8;

pub enum Stripped {
    To(Span),
    /// It has no debug sections, or is no linked code object.
    NothingToDrop,
    /// Dropping them would change something that is loaded, or leave a reference with no target.
    NotSafe,
}

pub fn is_debug(file: &Elf, section: &ElfSection) -> bool {
    let name = file.name(section);
    !section.is_loaded && (name.starts_with(b".debug_") || name.starts_with(b".zdebug_"))
}

pub fn strip(code: &Span) -> Result<Stripped> {
    if CodeObject::from_header(&code.head(HEADER_SIZE)?).is_none() {
        return Ok(Stripped::NothingToDrop);
    }
    let file = Elf::read(&code.as_file())?;
    let dropped: Vec<usize> =
        (0..file.sections.len()).filter(|&index| is_debug(&file, &file.sections[index])).collect();
    if dropped.is_empty() || !file.is_linked() {
        return Ok(Stripped::NothingToDrop);
    }
    if !stands_apart(&file, &dropped)? {
        return Ok(Stripped::NotSafe);
    }
    rebuild(&file, &dropped).map(Stripped::To)
}

/// Whether the dropped sections come after all that is loaded, in the file and in its table, and nothing refers to
/// them.
fn stands_apart(file: &Elf, dropped: &[usize]) -> Result<bool> {
    let is_gone = |index: usize| dropped.binary_search(&index).is_ok() || index >= file.sections.len();
    let segment_ends = file.segments.iter().map(|segment| segment.offset.saturating_add(segment.file_size));
    let mut end = segment_ends.fold(HEADER_SIZE, u64::max);
    for (index, section) in file.sections.iter().enumerate() {
        if section.is_loaded && index > dropped[0] {
            return Ok(false);
        }
        if is_gone(section.link) || (has_index_in_info(section) && is_gone(section.info)) {
            return Ok(false);
        }
        if is_symbol_table(section) {
            let must_not_move = |target: usize| is_gone(target) || (section.is_loaded && target > dropped[0]);
            if file.symbols(index)?.iter().filter_map(|symbol| symbol.section).any(must_not_move) {
                return Ok(false);
            }
        }
        // From the first debug section on, the file is in the order of the table, and nothing overlaps.
        let earliest = if index >= dropped[0] { end } else { HEADER_SIZE };
        if section.has_bytes() && section.offset < earliest {
            return Ok(false);
        }
        if section.has_bytes() {
            end = end.max(section.offset.saturating_add(section.size));
        }
    }
    let names = usize::from(file.header.e_shstrndx.get(LE).0);
    Ok(file.header.e_shoff.get(LE) >= end && file.sections.len() < FIRST_RESERVED_INDEX && !is_gone(names))
}

fn is_symbol_table(section: &ElfSection) -> bool {
    section.kind == abi::SHT_SYMTAB || section.kind == abi::SHT_DYNSYM
}

pub fn has_index_in_info(section: &ElfSection) -> bool {
    section.kind == abi::SHT_RELA || section.kind == abi::SHT_REL
}

fn rebuild(file: &Elf, dropped: &[usize]) -> Result<Span> {
    let renumbered = |index: usize| index - dropped.partition_point(|&other| other < index);
    let row_at = |index: usize| file.header.e_shoff.get(LE) + index as u64 * ROW_SIZE;
    let mut edits = Edits::new(&file.data);
    for section in dropped.iter().map(|&index| &file.sections[index]).filter(|section| section.has_bytes()) {
        edits.replace_aligned(&file.bytes_of(section)?, &Span::zeros(0), ALIGNMENT);
    }
    for &index in dropped {
        edits.replace(row_at(index), ROW_SIZE, Span::zeros(0));
    }
    for (index, section) in file.sections.iter().enumerate().filter(|(_, section)| !is_debug(file, section)) {
        let field = |offset: usize| row_at(index) + offset as u64;
        if !section.is_loaded {
            edits.put_u64(field(offset_of!(SectionHeader64<LE>, sh_offset)), edits.moved(section.offset));
        }
        edits.put_u32(field(offset_of!(SectionHeader64<LE>, sh_link)), renumbered(section.link) as u64)?;
        if has_index_in_info(section) {
            edits.put_u32(field(offset_of!(SectionHeader64<LE>, sh_info)), renumbered(section.info) as u64)?;
        }
        if is_symbol_table(section) {
            for symbol in file.symbols(index)? {
                if let Some(target) = symbol.section.filter(|&target| target > dropped[0]) {
                    let at = symbol.at + offset_of!(Sym64<LE>, st_shndx) as u64;
                    edits.put(at, &(renumbered(target) as u16).to_le_bytes());
                }
            }
        }
    }
    let mut put_index =
        |offset: usize, index: usize| edits.put(offset as u64, &(renumbered(index) as u16).to_le_bytes());
    put_index(offset_of!(FileHeader64<LE>, e_shnum), file.sections.len());
    put_index(offset_of!(FileHeader64<LE>, e_shstrndx), file.header.e_shstrndx.get(LE).0.into());
    edits.put_u64(offset_of!(FileHeader64<LE>, e_shoff) as u64, edits.moved(row_at(0)));
    edits.apply()
}
