//! Host binaries: ELF, PE and COFF files, and the sections in them that have to do with GPU code.
//!
//! [`find`] locates the GPU code of a file, [`rebuild`] replaces it, and [`proof`] checks the result. The `elf` and
//! `coff` folders hold what each of those needs to know of one format.

pub mod bitcode;
mod coff;
pub mod edits;
pub mod elf;
pub mod embedded;
pub mod exports;
pub mod fatbin;
pub mod find;
pub mod format;
pub mod host_object;
pub mod imports;
mod proof;
pub mod rebuild;
pub mod refusals;
mod regions;
pub mod rocm;
pub mod strings;

use anyhow::{Result, bail};
use bstr::ByteSlice;

use self::coff::Coff;
use self::elf::Elf;
use self::format::Format;
use crate::gpu::kpack::KpackReference;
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
    pub fn gpu_sections(&self) -> Result<Vec<GpuSection>> {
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

    /// Where its GPU code has been moved to; `None` if its sections show no sign of kpack.
    pub fn kpack_reference(&self) -> Result<Option<KpackReference>> {
        let mut sections = self.gpu_sections()?;
        sections.retain(|section| section.refers_to_kpack());
        match sections.iter().find(|section| !section.holds_records()) {
            Some(section) => KpackReference::read(&section.data).map(Some),
            None if sections.is_empty() => Ok(None),
            None => bail!("it has kpack's records, and no section that names the archives"),
        }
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

/// How the names of those sections begin. A PE image cuts names to 8 bytes.
const GPU_NAME_STARTS: [&[u8]; 7] =
    [b".hip_fat", b".hipFatB", b"__CLANG_", b".llvm.offloading", b".tgtimg", b".rocm_kpack_ref", b".kpackrf"];

/// A section that has bytes in the file.
#[derive(Clone, Debug)]
pub struct GpuSection {
    /// Its place in the file's section table, from zero.
    pub index: usize,
    pub name: Vec<u8>,
    /// Where it is loaded; zero in an object.
    pub address: u64,
    pub data: Span,
}

impl GpuSection {
    /// Whether it holds HIP's bundles, one after another.
    pub fn holds_bundles(&self) -> bool {
        matches!(&self.name[..], b".hip_fatbin" | b".hip_fat")
    }

    /// Whether it holds the records through which a program hands its bundles to the runtime.
    pub fn holds_records(&self) -> bool {
        matches!(&self.name[..], b".hipFatBinSegment" | b".hipFatB")
    }

    /// The offset in the section of an address, if it is there.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        address.checked_sub(self.address).filter(|&offset| offset < self.data.len())
    }

    /// Whether it shows that the GPU code has been moved out to `.kpack` files.
    pub fn refers_to_kpack(&self) -> bool {
        matches!(&self.name[..], b".rocm_kpack_ref" | b".kpackrf")
            || (self.holds_records() && self.data.head(4).is_ok_and(|magic| magic == b"HIPK"))
    }
}

/// Whether a section by this name has to do with GPU code. No other is checked, or kept in memory.
pub fn is_gpu_section(name: &[u8]) -> bool {
    GPU_NAME_STARTS.iter().any(|start| name.starts_with(start))
}

/// The bytes before the first NUL, or all of them if there is none.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.find_byte(0).unwrap_or(bytes.len())]
}
