//! What keeps every runtime from loading a code object, as its ELF header and section table show it.

use std::io;

use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::{LittleEndian as LE, pod};
use serde::{Deserialize, Serialize};

use super::code_object::CodeObject;
use crate::support::span::Span;

/// The ELF ABI of code for AMD's compute runtime.
const HSA_ABI: u8 = 64;
const BITCODE_MAGIC: &[u8] = b"BC\xC0\xDE";

/// Why a code object does not load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    /// It is no ELF file for an AMD GPU at all.
    NotCode,
    /// It is for another driver than HSA's, such as Mesa or PAL.
    OtherDriver,
    Unlinked,
    Truncated,
    /// It lacks its section table, a symbol table or global symbols. The runtime finds kernels only through those.
    Stripped,
    /// It lacks the note that describes its kernels.
    NoMetadata,
    /// A flaw in a report from a later release.
    #[serde(other)]
    Unknown,
}

/// Gives the bytes of a code object at an offset, up to a length. Each call asks for later bytes than the last.
pub type ReadAt<'a> = &'a mut dyn FnMut(u64, u64) -> io::Result<Vec<u8>>;

impl Flaw {
    /// The flaw of code of `size` bytes, which begins with `head`. At most 4 MiB more are read. Bitcode has none.
    pub fn find(head: &[u8], size: u64, read_at: ReadAt) -> io::Result<Option<Flaw>> {
        let (Some(_), Ok((header, _))) = (CodeObject::from_header(head), pod::from_bytes::<FileHeader64<LE>>(head))
        else {
            return Ok((!head.starts_with(BITCODE_MAGIC)).then_some(Flaw::NotCode));
        };
        let (table_at, count) = (header.e_shoff.get(LE), u64::from(header.e_shnum.get(LE)));
        let table_size = count * size_of::<SectionHeader64<LE>>() as u64;
        Ok(if header.e_ident.os_abi.0 != HSA_ABI {
            Some(Flaw::OtherDriver)
        } else if header.e_type.get(LE) == elf::ET_REL || header.e_phnum.get(LE) == 0 {
            Some(Flaw::Unlinked)
        } else if table_at < CodeObject::HEADER_SIZE || count == 0 {
            Some(Flaw::Stripped)
        } else if table_at.saturating_add(table_size) > size {
            Some(Flaw::Truncated)
        } else {
            let table = read_at(table_at, table_size)?;
            pod::slice_from_all_bytes(&table).map_or(Some(Flaw::Truncated), |sections| in_sections(sections, size))
        })
    }

    /// The flaw of code that can be read anywhere.
    pub fn of_span(code: &Span) -> anyhow::Result<Option<Flaw>> {
        let mut read_at =
            |at, length| code.part(at, length, "a table").and_then(|part| part.to_vec()).map_err(io::Error::other);
        Ok(Flaw::find(&code.head(CodeObject::HEADER_SIZE)?, code.len(), &mut read_at)?)
    }
}

fn in_sections(sections: &[SectionHeader64<LE>], size: u64) -> Option<Flaw> {
    let of_kind = |kind| sections.iter().find(|section| section.sh_type.get(LE) == kind);
    let is_cut = |section: &SectionHeader64<LE>| {
        section.sh_type.get(LE) != elf::SHT_NOBITS
            && section.sh_offset.get(LE).saturating_add(section.sh_size.get(LE)) > size
    };
    // A symbol table's local symbols come first, and its header has their number.
    let global_symbols = |table: &SectionHeader64<LE>| {
        (table.sh_size.get(LE) / size_of::<Sym64<LE>>() as u64).saturating_sub(table.sh_info.get(LE).into())
    };
    let has_symbols = match (of_kind(elf::SHT_SYMTAB), of_kind(elf::SHT_DYNSYM)) {
        (Some(all), Some(exported)) => global_symbols(all) >= global_symbols(exported),
        _ => false,
    };
    if sections.iter().any(is_cut) {
        Some(Flaw::Truncated)
    } else if !has_symbols {
        Some(Flaw::Stripped)
    } else if of_kind(elf::SHT_NOTE).is_none() {
        Some(Flaw::NoMetadata)
    } else {
        None
    }
}
