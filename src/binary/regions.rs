//! Accounts for every byte of a binary: the parts that its tables describe, and what is appended to them.

use anyhow::{Result, ensure};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, ProgramHeader64, SectionHeader64};
use object::pe::{self, ImageSectionHeader};

use super::Binary;
use super::coff::Coff;
use super::elf::Elf;
use crate::support::os;
use crate::support::span::Span;

/// The last bytes of a file that is signed as Linux modules are.
const SIGNATURE_MARK: &[u8; 28] = b"~Module signature appended~\n";
/// What lies between such a signature and its mark. It ends with the signature's length.
const SIGNATURE_DESCRIPTOR_SIZE: u64 = 12;
const LINE_NUMBER_SIZE: u64 = 6;

/// A header, a table, or a section's bytes in the file.
pub struct Region {
    /// What a message calls it.
    pub name: String,
    /// For a section's bytes, its place in the section table.
    pub section: Option<usize>,
    pub data: Span,
}

/// All that a binary consists of, but for the gaps between its parts.
pub struct Regions {
    /// In the order of the tables that describe them. Some are empty.
    pub described: Vec<Region>,
    /// What follows the last part or segment, up to the signature.
    pub appended: Span,
    /// An Authenticode certificate or a Linux module's signature, to the end of the file. Empty if there is none.
    pub signature: Span,
}

impl Regions {
    /// Fails if two parts overlap, or one reaches past the end of the file.
    pub fn of(binary: &Binary) -> Result<Regions> {
        let (data, described) = match binary {
            Binary::Elf(file) => (&file.data, of_elf(file)?),
            Binary::Coff(file) => (&file.data, of_coff(file)?),
        };
        let mut in_file_order: Vec<&Region> = described.iter().filter(|part| part.data.len() > 0).collect();
        in_file_order.sort_by_key(|part| part.data.origin());
        for [earlier, later] in in_file_order.array_windows() {
            ensure!(earlier.end() <= later.data.origin(), "{} overlaps {}", earlier.name, later.name);
        }
        let end = in_file_order.iter().map(|part| part.end()).fold(binary.extent(), u64::max);
        let rest = data.rest(end, "a segment or section")?;
        let signature_at = match binary {
            Binary::Elf(_) => module_signature_in(&rest)?,
            Binary::Coff(file) => certificate_in(file, &rest)?,
        };
        let signature_at = signature_at.unwrap_or(rest.len());
        let appended = rest.part(0, signature_at, "the appended data")?;
        Ok(Regions { described, appended, signature: rest.rest(signature_at, "the signature")? })
    }

    /// Whether more than zero padding is appended.
    pub fn has_appended_data(&self) -> Result<bool> {
        Ok(self.appended.skip_zeros(0)?.is_some())
    }
}

impl Region {
    fn new(file: &Span, name: &str, at: u64, len: u64) -> Result<Region> {
        let data = if len == 0 { Span::zeros(0) } else { file.part(at, len, name)? };
        Ok(Region { name: name.to_owned(), section: None, data })
    }

    /// The file offset just after it.
    pub fn end(&self) -> u64 {
        self.data.origin() + self.data.len()
    }
}

fn of_elf(file: &Elf) -> Result<Vec<Region>> {
    let segment_table_size = (file.segments.len() * size_of::<ProgramHeader64<LE>>()) as u64;
    let section_table_size = (file.sections.len() * size_of::<SectionHeader64<LE>>()) as u64;
    let mut parts = vec![
        Region::new(&file.data, "the ELF header", 0, size_of::<FileHeader64<LE>>() as u64)?,
        Region::new(&file.data, "the segment table", file.header.e_phoff.get(LE), segment_table_size)?,
        Region::new(&file.data, "the section table", file.header.e_shoff.get(LE), section_table_size)?,
    ];
    for (index, section) in file.sections.iter().enumerate() {
        let name = format!("section {}", os::printable(file.name(section)));
        parts.push(Region { name, section: Some(index), data: file.bytes_of(section)? });
    }
    Ok(parts)
}

fn of_coff(file: &Coff) -> Result<Vec<Region>> {
    let part = |name: &str, at: u64, len: u64| Region::new(&file.data, name, at, len);
    let headers_end = file.sections.last().map_or(0, |last| last.header_at + size_of::<ImageSectionHeader>() as u64);
    let mut parts = vec![part("the header", 0, headers_end)?];
    let symbols = file.symbols_and_strings()?;
    parts.push(part("the symbol table", symbols.origin(), symbols.len())?);
    for (index, section) in file.sections.iter().enumerate() {
        let name = format!("section {}", os::printable(section.raw.raw_name()));
        let padded_size = if section.offset == 0 { 0 } else { section.raw.size_of_raw_data.get(LE).into() };
        parts.push(Region { section: Some(index), ..part(&name, section.offset, padded_size)? });
        let relocations = file.relocation_table(section)?;
        parts.push(part("a relocation table", relocations.origin(), relocations.len())?);
        let lines_size = u64::from(section.raw.number_of_linenumbers.get(LE)) * LINE_NUMBER_SIZE;
        parts.push(part("a table of line numbers", section.raw.pointer_to_linenumbers.get(LE).into(), lines_size)?);
    }
    // Debug data with an address is inside a section.
    for entry in file.debug_entries()?.iter().filter(|entry| entry.value.address_of_raw_data.get(LE) == 0) {
        let data = file.debug_data(&entry.value)?;
        parts.push(part("the debug data", data.origin(), data.len())?);
    }
    Ok(parts)
}

/// Where a Linux module's signature begins in the bytes after an ELF file's last part.
fn module_signature_in(rest: &Span) -> Result<Option<u64>> {
    let Some(mark_at) = rest.len().checked_sub(SIGNATURE_MARK.len() as u64) else { return Ok(None) };
    if rest.get::<[u8; 28]>(mark_at, "the signature")? != *SIGNATURE_MARK {
        return Ok(None);
    }
    let length: u64 = u32::from_be_bytes(rest.get(mark_at.saturating_sub(4), "the signature")?).into();
    let start = mark_at.checked_sub(SIGNATURE_DESCRIPTOR_SIZE + length);
    ensure!(start.is_some(), "its signature is cut short");
    Ok(start)
}

/// Where an Authenticode certificate begins in the bytes after an image's last part.
fn certificate_in(file: &Coff, rest: &Span) -> Result<Option<u64>> {
    let entry = file.image.as_ref().and_then(|image| image.directories.get(pe::IMAGE_DIRECTORY_ENTRY_SECURITY));
    let Some(entry) = entry.filter(|entry| entry.value.size.get(LE) > 0) else { return Ok(None) };
    // This directory's entry holds a file offset, unlike the others.
    let at: u64 = entry.value.virtual_address.get(LE).into();
    let certificate = file.data.part(at, entry.value.size.get(LE).into(), "the signature")?;
    let is_last = at >= rest.origin() && file.data.skip_zeros(at + certificate.len())?.is_none();
    ensure!(is_last, "its signature is not at its end");
    Ok(Some(at - rest.origin()))
}
