//! Puts a bundle into a host object that was compiled with an empty one.
//!
//! Everything that refers to the empty section refers to its start, so only the section's own header changes.

use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SectionHeader64};
use object::pe::ImageSectionHeader;

use super::edits::Edits;
use super::refusals::not_understood;
use crate::formats::Format;
use crate::formats::binary::coff::Coff;
use crate::formats::binary::elf::Elf;
use crate::formats::binary::{Binary, Section};
use crate::formats::bundle::ALIGNMENT;
use crate::support::span::Span;

/// The object with the bundle in it. A unit with no kernel and no device variable has no place for one, and stays as it is.
pub fn embed(object: &Span, bundle: &Span) -> Result<Span> {
    let binary = Binary::read(Format::of_span(object)?, object)?;
    let sections = match &binary {
        Binary::Elf(file) => file.gpu_sections()?,
        Binary::Coff(file) => file.gpu_sections()?,
    };
    let has_record = sections.iter().any(Section::holds_records);
    match (&Vec::from_iter(sections.iter().filter(|section| section.holds_bundles()))[..], &binary) {
        ([], _) if !has_record => Ok(object.clone()),
        ([section], Binary::Elf(file)) if section.data.len() == 0 => into_elf(file, section.index, bundle),
        ([section], Binary::Coff(file)) if section.data.len() == 0 => into_coff(file, section.index, bundle),
        _ => Err(not_understood("it does not have exactly one empty section for GPU code")),
    }
}

/// The bundle goes before the section table, which is the last thing in the file.
fn into_elf(file: &Elf, index: usize, bundle: &Span) -> Result<Span> {
    let table = file.header.e_shoff.get(LE);
    if file.sections.iter().any(|section| section.offset > table) {
        return Err(not_understood("its section table is not at its end"));
    }
    let mut edits = Edits::new(&file.data);
    let start = insert(&mut edits, table, bundle);
    let header = file.section_header_at(index);
    edits.put_u64(header + offset_of!(SectionHeader64<LE>, sh_offset) as u64, start);
    edits.put_u64(header + offset_of!(SectionHeader64<LE>, sh_size) as u64, bundle.len());
    edits.put_u64(offset_of!(FileHeader64<LE>, e_shoff) as u64, edits.moved(table));
    edits.apply()
}

/// The bundle goes before the symbol table, which follows all sections.
fn into_coff(file: &Coff, index: usize, bundle: &Span) -> Result<Span> {
    let table: u64 = file.data.u32(file.symbols_field, "the header")?.into();
    if file.sections.iter().any(|section| section.offset > table) {
        return Err(not_understood("its symbol table is not at its end"));
    }
    let mut edits = Edits::new(&file.data);
    let start = insert(&mut edits, table, bundle);
    let header = file.sections[index].header_at;
    edits.put_u32(header + offset_of!(ImageSectionHeader, pointer_to_raw_data) as u64, start)?;
    edits.put_u32(header + offset_of!(ImageSectionHeader, size_of_raw_data) as u64, bundle.len())?;
    for symbol in file.symbols()?.iter().filter(|symbol| symbol.is_section && symbol.section == Some(index)) {
        // The row after a section's symbol begins with its length.
        edits.put_u32(symbol.at + file.symbol_size, bundle.len())?;
    }
    edits.follow_u32(file.symbols_field)?;
    edits.apply()
}

/// Inserts the bundle so that it, and all that follows, is aligned. Returns its offset.
fn insert(edits: &mut Edits, at: u64, bundle: &Span) -> u64 {
    let start = at.next_multiple_of(ALIGNMENT);
    let after = (start - at + bundle.len()).wrapping_neg() % 8;
    edits.insert(at, Span::join([Span::zeros(start - at), bundle.clone(), Span::zeros(after)]));
    start
}
