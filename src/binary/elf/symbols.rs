//! The symbols of an ELF file, with their names.

use anyhow::Result;
use bstr::ByteSlice;
use object::LittleEndian as LE;
use object::elf::{SHN_UNDEF, SectionType, Sym64, SymbolBind, SymbolType};

use super::{Elf, ElfSymbol};
use crate::support::span::Span;

/// How many times the names that are read may pass the size of their table. Linkers let names share their endings,
/// but a damaged file can point a million symbols at one huge name.
const MAX_NAME_REUSE: usize = 64;

/// One of a file's two symbol tables. Only its names are held in memory.
pub struct SymbolTable {
    rows: Span,
    names: Vec<u8>,
}

/// A symbol with its name.
pub struct NamedSymbol<'a> {
    pub name: &'a [u8],
    pub kind: SymbolType,
    pub binding: SymbolBind,
    pub is_defined: bool,
    /// The index of its section; `None` if it is undefined or absolute.
    pub section: Option<usize>,
    /// Its address, or in an object its offset in the section.
    pub value: u64,
    pub size: u64,
}

impl SymbolTable {
    pub fn new(rows: Span, names: Vec<u8>) -> SymbolTable {
        SymbolTable { rows, names }
    }

    /// The file's table of this kind, which is `SHT_SYMTAB` or `SHT_DYNSYM`; `None` if it has none.
    pub fn read(file: &Elf, kind: SectionType) -> Result<Option<SymbolTable>> {
        let Some(table) = file.sections.iter().find(|section| section.kind == kind) else { return Ok(None) };
        let names = file.bytes_of(file.section(table.link)?)?.to_vec()?;
        Ok(Some(SymbolTable { rows: file.bytes_of(table)?, names }))
    }

    /// The symbols of these kinds, in the order of the table.
    pub fn of_kinds(&self, kinds: &[SymbolType]) -> Result<Vec<NamedSymbol<'_>>> {
        self.matching(|kind| kinds.contains(&kind))
    }

    /// One symbol for each row.
    pub fn all(&self) -> Result<Vec<NamedSymbol<'_>>> {
        self.matching(|_| true)
    }

    fn matching(&self, is_wanted: impl Fn(SymbolType) -> bool) -> Result<Vec<NamedSymbol<'_>>> {
        let mut symbols = Vec::new();
        let mut name_bytes_left = self.names.len().saturating_mul(MAX_NAME_REUSE);
        for record in self.rows.records::<Sym64<LE>>() {
            let record = record?;
            let row = &record.value;
            if !is_wanted(row.st_type()) {
                continue;
            }
            let rest = self.names.get(row.st_name.get(LE) as usize..).unwrap_or_default();
            let name = &rest[..rest.find_byte(0).unwrap_or(rest.len())];
            let Some(left) = name_bytes_left.checked_sub(name.len()) else {
                return Err(self.rows.fault(0, "the names of the symbols are far larger than their table"));
            };
            name_bytes_left = left;
            let ElfSymbol { section, value, .. } = ElfSymbol::new(record.at, row);
            symbols.push(NamedSymbol {
                name,
                kind: row.st_type(),
                binding: row.st_bind(),
                is_defined: row.st_shndx.get(LE) != SHN_UNDEF,
                section,
                value,
                size: row.st_size.get(LE),
            });
        }
        Ok(symbols)
    }
}
