//! What ELF, PE and COFF files have in common, and the GPU code in their sections.

pub mod coff;
pub mod elf;
pub mod imports;
pub mod pointers;
pub mod sycl;
mod unlinked;

use anyhow::Result;

use self::coff::Coff;
use self::elf::Elf;
use super::{Code, Format, Visit};
use crate::formats::bundle::{Bundle, CodeObject};
use crate::support::span::Span;

pub enum Binary {
    Elf(Elf),
    Coff(Coff),
}

/// A section that has bytes in the file.
#[derive(Clone, Debug)]
pub struct Section {
    /// In the format's own table, from zero.
    pub index: usize,
    pub name: Vec<u8>,
    /// Zero in an object.
    pub address: u64,
    pub data: Span,
}

impl Section {
    /// A PE image cuts names to 8 bytes.
    pub fn is_fatbin(&self) -> bool {
        matches!(&self.name[..], b".hip_fatbin" | b".hip_fat")
    }

    pub fn is_records(&self) -> bool {
        matches!(&self.name[..], b".hipFatBinSegment" | b".hipFatB")
    }
}

/// Whether a section by this name is read at all. No other is checked, or kept in memory.
pub fn is_of_interest(name: &[u8]) -> bool {
    let starts: [&[u8]; 7] =
        [b".hip_fat", b".hipFatB", b"__CLANG_", b".llvm.offloading", b".tgtimg", b".rocm_kpack_ref", b".kpackrf"];
    starts.iter().any(|start| name.starts_with(start))
}

impl Binary {
    pub fn read(format: Format, data: &Span) -> Result<Binary> {
        Ok(if format == Format::Elf { Binary::Elf(Elf::read(data)?) } else { Binary::Coff(Coff::read(data)?) })
    }

    /// A library or program, as opposed to an object.
    pub fn is_linked(&self) -> bool {
        match self {
            Binary::Elf(elf) => elf.is_linked(),
            Binary::Coff(coff) => coff.image.is_some(),
        }
    }

    /// The sections that have to do with GPU code, in file order.
    pub fn gpu_sections(&self) -> Result<Vec<Section>> {
        let mut sections: Vec<Section> = match self {
            Binary::Elf(elf) => elf.named(is_of_interest)?,
            Binary::Coff(coff) => coff.named(is_of_interest)?,
        };
        sections.retain(|section| section.data.len() > 0);
        sections.sort_by_key(|section| section.data.origin());
        match sections.windows(2).find(|pair| pair[0].data.origin() + pair[0].data.len() > pair[1].data.origin()) {
            Some(pair) => Err(pair[1].data.fault(0, "two sections of GPU code overlap")),
            None => Ok(sections),
        }
    }

    /// What the loader maps from `address` on, as far as it comes from one piece of the file.
    pub fn at_address(&self, address: u64) -> Option<Span> {
        match self {
            Binary::Elf(elf) => elf.at_address(address),
            Binary::Coff(coff) => coff.at_rva(address.checked_sub(coff.image.as_ref()?.base)?),
        }
    }

    /// How much of the 2 GiB that a link can span is taken.
    pub fn loaded_size(&self) -> u64 {
        match self {
            Binary::Elf(elf) => elf.loads().fold(0, |sum, load| sum.saturating_add(load.memory_size)),
            Binary::Coff(coff) => coff.sections.iter().map(|section| section.size).sum(),
        }
    }

    pub fn gpu_code(&self, visit: Visit) -> Result<()> {
        let sections: Vec<Section> = self.gpu_sections()?;
        let is_kpack = |section: &Section| {
            matches!(&section.name[..], b".rocm_kpack_ref" | b".kpackrf")
                || (section.is_records() && section.data.head(4).is_ok_and(|magic| magic == b"HIPK"))
        };
        if sections.iter().any(is_kpack) {
            visit(Code::Kpack)?;
        }
        match self {
            Binary::Elf(elf) if elf.sections.is_empty() => return pointers::without_sections(elf, visit),
            _ if self.is_linked() => sycl::images(self, &sections, visit)?,
            _ => unlinked::in_object(&sections, visit)?,
        }
        sections.iter().filter(|section| section.is_fatbin()).try_for_each(|section| bundles_in(&section.data, visit))
    }
}

/// Walks a run of bundles with zero padding between them, by their sizes.
fn walk(data: &Span, visit: &mut dyn FnMut(Code, Span) -> Result<()>) -> Result<()> {
    let mut position: u64 = 0;
    while let Some(start) = data.skip_zeros(position)? {
        let (code, length) = code_at(&data.rest(start, "a bundle")?)?;
        visit(code, data.part(start, length, "a bundle")?)?;
        position = start + length;
    }
    Ok(())
}

pub fn bundles_in(data: &Span, visit: Visit) -> Result<()> {
    walk(data, &mut |code, _| visit(code))
}

/// The stored bytes of each bundle in a run.
pub fn pieces_in(data: &Span) -> Result<Vec<Span>> {
    let mut pieces: Vec<Span> = Vec::new();
    walk(data, &mut |_, piece| {
        pieces.push(piece);
        Ok(())
    })?;
    Ok(pieces)
}

/// The bundle or bare code object that starts here, and its length.
pub fn code_at(data: &Span) -> Result<(Code, u64)> {
    let code: Code = if data.head(4)? == b"\x7fELF" { bare(data, false)? } else { Code::Bundle(Bundle::read(data)?) };
    Ok(match code {
        Code::Bundle(bundle) if bundle.is_unlinked() => (
            Code::Unlinked(bundle.device_entries().map(|entry| (entry.arch(), entry.size)).collect()),
            bundle.data.len(),
        ),
        Code::Bundle(Bundle { data: ref stored, .. }) | Code::Bare(_, ref stored) => (code.clone(), stored.len()),
        other => (other, data.len()),
    })
}

/// A code object that is `whole` file, or else ends where its last table or section does.
pub fn bare(data: &Span, whole: bool) -> Result<Code> {
    let object: CodeObject =
        CodeObject::from_header(&data.head(64)?).ok_or_else(|| data.fault(0, "expected a GPU code object"))?;
    let extent: Span = data.part(0, Elf::read(data)?.extent(), "a code object")?;
    Ok(Code::Bare(object, if whole { data.clone() } else { extent }))
}
