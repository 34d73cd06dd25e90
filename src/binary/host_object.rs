//! The two patches that the wrapper makes to an object that clang has just written: a bundle, and a shared unit id.

use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::pe::{self, ImageSectionHeader};

use super::coff::Coff;
use super::edits::Edits;
use super::elf::Elf;
use super::format::Format;
use super::refusals::not_understood;
use super::{Binary, GpuSection};
use crate::gpu::bundle::plain::ALIGNMENT;
use crate::support::span::Span;

/// Puts a bundle into a host object that was compiled with an empty one. A unit with no kernel and no device variable
/// has no place for one, and stays as it is.
///
/// Everything that refers to the empty section refers to its start, so only the section's own header changes.
pub fn embed(object: &Span, bundle: &Span) -> Result<Span> {
    let binary = Binary::read(Format::of_span(object)?, object)?;
    let sections = match &binary {
        Binary::Elf(file) => file.gpu_sections()?,
        Binary::Coff(file) => file.gpu_sections()?,
    };
    let has_record = sections.iter().any(GpuSection::holds_records);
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

const MARKER: &[u8] = b"__hip_cuid_";

/// Lets two objects with the same unit id be linked together. Returns the patched object; `None` if it has no marker,
/// or is of another format.
///
/// Without `-fgpu-rdc`, the only global symbol that holds the id is a marker that nothing refers to. In ELF it becomes
/// weak, and in COFF static. Either is a change of one byte.
pub fn share_unit_id(object: &Span) -> Result<Option<Span>> {
    let edit = match Format::of_span(object)? {
        Format::Elf => marker_patch_in_elf(&Elf::read(object)?)?,
        Format::Coff => marker_patch_in_coff(&Coff::read(object)?)?,
        _ => None,
    };
    let Some((at, byte)) = edit else { return Ok(None) };
    let mut edits = Edits::new(object);
    edits.put(at, &[byte]);
    edits.apply().map(Some)
}

fn is_marker(strings: &[u8], name_at: u32) -> bool {
    strings.get(name_at as usize..).is_some_and(|name| name.starts_with(MARKER))
}

/// The offset of the byte to change, and its new value.
fn marker_patch_in_elf(file: &Elf) -> Result<Option<(u64, u8)>> {
    let Some(table) = file.sections.iter().find(|section| section.kind == elf::SHT_SYMTAB) else { return Ok(None) };
    let strings = file.bytes_of(file.section(table.link)?)?.to_vec()?;
    for record in file.bytes_of(table)?.records::<Sym64<LE>>() {
        let record = record?;
        let symbol = record.value;
        let is_defined_global = symbol.st_bind() == elf::STB_GLOBAL && symbol.st_shndx.get(LE) != elf::SHN_UNDEF;
        if is_defined_global && is_marker(&strings, symbol.st_name.get(LE)) {
            let info = elf::STB_WEAK.0 << 4 | symbol.st_type().0;
            return Ok(Some((record.at + offset_of!(Sym64<LE>, st_info) as u64, info)));
        }
    }
    Ok(None)
}

fn marker_patch_in_coff(file: &Coff) -> Result<Option<(u64, u8)>> {
    let symbols = file.symbols()?;
    let both = file.symbols_and_strings()?;
    let bytes = both.to_vec()?;
    let strings = bytes.get(symbols.len() * file.symbol_size as usize..).unwrap_or_default();
    for symbol in symbols.iter().filter(|symbol| symbol.section.is_some()) {
        // A long name is four zeros and its offset among the strings. The class is the last byte but one of a row.
        let row = bytes.get((symbol.at - both.origin()) as usize..).unwrap_or_default();
        if let Some(name_at) = row.strip_prefix(&[0; 4]).and_then(|rest| rest.first_chunk())
            && is_marker(strings, u32::from_le_bytes(*name_at))
        {
            return Ok(Some((symbol.at + file.symbol_size - 2, pe::IMAGE_SYM_CLASS_STATIC.0)));
        }
    }
    Ok(None)
}
