//! Lets two objects with the same unit id be linked together.
//!
//! Without `-fgpu-rdc`, the only global symbol that holds the id is a marker that nothing refers to. In ELF it becomes
//! weak, and in COFF static. Either is a change of one byte.

use std::mem::offset_of;

use anyhow::Result;
use object::elf::{self, Sym64};
use object::{LittleEndian as LE, pe};

use super::edits::Edits;
use crate::formats::Format;
use crate::formats::binary::coff::Coff;
use crate::formats::binary::elf::Elf;
use crate::support::span::Span;

const MARKER: &[u8] = b"__hip_cuid_";

/// The edited object; `None` if it has no such marker, or is of another format.
pub fn share_unit_id(object: &Span) -> Result<Option<Span>> {
    let edit = match Format::of_span(object)? {
        Format::Elf => in_elf(&Elf::read(object)?)?,
        Format::Coff => in_coff(&Coff::read(object)?)?,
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
fn in_elf(file: &Elf) -> Result<Option<(u64, u8)>> {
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

fn in_coff(file: &Coff) -> Result<Option<(u64, u8)>> {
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
