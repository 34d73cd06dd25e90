//! What ELF, PE and COFF files have in common.

use anyhow::Result;

use super::coff::Coff;
use super::elf::Elf;
use super::section::Section;
use crate::formats::format::Format;
use crate::support::span::Span;

/// A host object, library or program, with its tables read.
pub enum Binary {
    Elf(Elf),
    /// A COFF object or a PE image.
    Coff(Coff),
}

impl Binary {
    /// Reads a file whose format is ELF, PE or COFF.
    pub fn read(format: Format, data: &Span) -> Result<Binary> {
        match format {
            Format::Elf => Ok(Binary::Elf(Elf::read(data)?)),
            Format::Pe | Format::Coff => Ok(Binary::Coff(Coff::read(data)?)),
            _ => Err(data.fault(0, "expected an ELF, PE or COFF file")),
        }
    }

    /// Whether it is a library or program, as opposed to an object.
    pub fn is_linked(&self) -> bool {
        match self {
            Binary::Elf(elf) => elf.is_linked(),
            Binary::Coff(coff) => coff.image.is_some(),
        }
    }

    /// The sections that have to do with GPU code, in file order.
    pub fn gpu_sections(&self) -> Result<Vec<Section>> {
        let mut sections = match self {
            Binary::Elf(elf) => elf.gpu_sections()?,
            Binary::Coff(coff) => coff.gpu_sections()?,
        };
        sections.retain(|section| section.data.len() > 0);
        sections.sort_by_key(|section| section.data.origin());
        for [earlier, later] in sections.array_windows() {
            if earlier.data.origin() + earlier.data.len() > later.data.origin() {
                return Err(later.data.fault(0, "two sections of GPU code overlap"));
            }
        }
        Ok(sections)
    }

    /// What the loader maps from `address` on, as far as it comes from one piece of the file.
    pub fn at_address(&self, address: u64) -> Option<Span> {
        match self {
            Binary::Elf(elf) => elf.at_address(address),
            Binary::Coff(coff) => coff.at_rva(address.checked_sub(coff.image.as_ref()?.base)?),
        }
    }

    /// Where the last of its sections, segments or ELF tables ends in the file.
    pub fn extent(&self) -> u64 {
        match self {
            Binary::Elf(elf) => elf.extent(),
            Binary::Coff(coff) => coff.sections.iter().map(|section| section.offset + section.size).max().unwrap_or(0),
        }
    }

    /// How much of the 2 GiB that a link can span is taken.
    pub fn loaded_size(&self) -> u64 {
        match self {
            Binary::Elf(elf) => elf.loads().map(|load| load.memory_size).fold(0, u64::saturating_add),
            Binary::Coff(coff) => coff.sections.iter().map(|section| section.size).sum(),
        }
    }
}
