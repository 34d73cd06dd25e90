//! The symbols that a loader binds: those that a program or library takes from others, and those that it offers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use object::read::elf::{GnuHashTable, HashTable};
use object::{LittleEndian as LE, elf as abi, pe};

use super::Binary;
use super::coff::Coff;
use super::elf::symbols::SymbolTable;
use super::elf::{Dynamic, Elf};
use super::imports::{self, Imports, NeededVersion};
use crate::support::key::NameHash;
use crate::support::os;
use crate::support::span::Span;

/// Enough of a hash table to count two million symbols.
const MAX_HASH_TABLE: u64 = 16 << 20;
/// A version's index has 15 bits. The 16th hides a symbol from those who do not ask for that version.
const VERSION_INDEX: u16 = 0x7FFF;
/// A DLL has no more exports than it has ordinals for.
const MAX_PE_SYMBOLS: usize = 1 << 16;
const MAX_PE_IMPORTS: usize = 1_000_000;

/// What one binary takes and offers.
#[derive(Debug, Default)]
pub struct Symbols {
    /// Those that it cannot do without.
    pub needed: Vec<NeededSymbol>,
    /// Each offered name, with the version under which it is offered.
    offered: BTreeSet<(NameHash, Option<NameHash>)>,
    /// The symbol versions that it defines.
    pub versions: BTreeSet<String>,
}

#[derive(Debug)]
pub struct NeededSymbol {
    pub name: String,
    /// The library that is to have it, where the format says so: for every import of a PE image, and with a version.
    pub library: Option<String>,
    pub version: Option<String>,
    hashes: (NameHash, Option<NameHash>),
}

impl NeededSymbol {
    fn new(name: &[u8], library: Option<&String>, version: Option<&String>) -> NeededSymbol {
        let hashes = (NameHash::of(name), version.map(|version| NameHash::of(version.as_bytes())));
        NeededSymbol { name: os::lossless(name), library: library.cloned(), version: version.cloned(), hashes }
    }
}

impl Symbols {
    pub fn read(binary: &Binary, imports: &Imports) -> Result<Symbols> {
        match binary {
            Binary::Elf(file) => of_elf(file, &imports.versions),
            Binary::Coff(file) => of_pe(file),
        }
    }

    /// Whether the loader would bind a reference to one of these. A symbol without a version fits any.
    pub fn offers(&self, symbol: &NeededSymbol) -> bool {
        let (name, wanted) = symbol.hashes;
        let mut of_name = self.offered.range((name, None)..).take_while(|(offered, _)| *offered == name);
        of_name.any(|(_, version)| version.is_none() || wanted.is_none() || *version == wanted)
    }
}

fn of_elf(file: &Elf, needed_versions: &[NeededVersion]) -> Result<Symbols> {
    let dynamic = file.dynamic()?;
    let strings = file.dynamic_table(&dynamic, abi::DT_STRTAB).unwrap_or(Span::zeros(0));
    let Some(table) = symbol_table(file, &dynamic, &strings)? else { return Ok(Symbols::default()) };
    let rows = table.all()?;
    let indices = file.dynamic_table(&dynamic, abi::DT_VERSYM).unwrap_or(Span::zeros(0)).head(2 * rows.len() as u64)?;
    let index_of = |row: usize| Some(u16::from_le_bytes(*indices.as_chunks().0.get(row)?) & VERSION_INDEX);
    let own_versions = defined_versions(file, &dynamic, &strings)?;
    let needed_versions: BTreeMap<u16, &NeededVersion> =
        needed_versions.iter().map(|version| (version.index & VERSION_INDEX, version)).collect();

    let mut symbols = Symbols { versions: own_versions.values().cloned().collect(), ..Symbols::default() };
    for (row, symbol) in rows.iter().enumerate().filter(|(_, symbol)| symbol.binding != abi::STB_LOCAL) {
        let needed_version = index_of(row).and_then(|index| needed_versions.get(&index));
        // A program defines its own copy of a library's variable, and still needs the original.
        if symbol.is_defined && needed_version.is_none() {
            let version = index_of(row).and_then(|index| own_versions.get(&index));
            symbols.offered.insert((NameHash::of(symbol.name), version.map(|name| NameHash::of(name.as_bytes()))));
        } else if symbol.binding != abi::STB_WEAK {
            let (library, version) = needed_version.map(|needed| (&needed.library, &needed.version)).unzip();
            symbols.needed.push(NeededSymbol::new(symbol.name, library, version));
        }
    }
    Ok(symbols)
}

/// The dynamic symbols. Without a section table, only a hash table tells how many there are.
fn symbol_table(file: &Elf, dynamic: &Dynamic, strings: &Span) -> Result<Option<SymbolTable>> {
    if !file.sections.is_empty() {
        return SymbolTable::read(file, abi::SHT_DYNSYM);
    }
    type Header = abi::FileHeader64<LE>;
    let hash_table = |tag| file.dynamic_table(dynamic, tag).and_then(|table| table.head(MAX_HASH_TABLE).ok());
    let by_gnu_hash =
        || GnuHashTable::<Header>::parse(LE, &hash_table(abi::DT_GNU_HASH)?).ok()?.symbol_table_length(LE);
    let by_hash = || Some(HashTable::<Header>::parse(LE, &hash_table(abi::DT_HASH)?).ok()?.symbol_table_length());
    let (Some(count), Some(rows)) = (by_hash().or_else(by_gnu_hash), file.dynamic_table(dynamic, abi::DT_SYMTAB))
    else {
        return Ok(None);
    };
    let rows = rows.part(0, u64::from(count) * size_of::<abi::Sym64<LE>>() as u64, "the dynamic symbols")?;
    Ok(Some(SymbolTable::new(rows, strings.head(dynamic.value(abi::DT_STRSZ).unwrap_or(0))?)))
}

/// The names of the versions that a library defines, by their indices. The first, which is its own name, is left out.
fn defined_versions(file: &Elf, dynamic: &Dynamic, strings: &Span) -> Result<BTreeMap<u16, String>> {
    const WHAT: &str = "a version definition";
    let mut versions = BTreeMap::new();
    let Some(table) = file.dynamic_table(dynamic, abi::DT_VERDEF) else { return Ok(versions) };
    let mut at = 0;
    for _ in 0..dynamic.value(abi::DT_VERDEFNUM).unwrap_or(0).min(VERSION_INDEX.into()) {
        let definition: abi::Verdef<LE> = table.get(at, WHAT)?;
        let name: abi::Verdaux<LE> = table.get(at + u64::from(definition.vd_aux.get(LE)), WHAT)?;
        if definition.vd_flags.get(LE).0 & abi::VER_FLG_BASE.0 == 0 {
            versions.insert(definition.vd_ndx.get(LE).0, imports::name_at(strings, name.vda_name.get(LE).into())?);
        }
        at += u64::from(definition.vd_next.get(LE));
    }
    Ok(versions)
}

fn of_pe(file: &Coff) -> Result<Symbols> {
    let mut symbols = Symbols::default();
    // HIP has no 32-bit host. Such a program, as the launchers in a Python package, imports only the system's DLLs.
    if !file.image.as_ref().is_some_and(|image| image.is_64_bit) {
        return Ok(symbols);
    }
    if let Some(exports) = file.directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT)? {
        let directory: pe::ImageExportDirectory = exports.data.get(0, "the export directory")?;
        let names = file.at_rva(directory.address_of_names.get(LE).into()).unwrap_or(Span::zeros(0));
        for index in 0..u64::from(directory.number_of_names.get(LE)).min(MAX_PE_SYMBOLS as u64) {
            let name = imports::name_at_rva(file, names.u32(4 * index, "an export's name")?)?;
            symbols.offered.insert((NameHash::of(name.as_bytes()), None));
        }
    }
    for import in imports::dll_imports(file)? {
        let thunks = file.at_rva(import.thunks.into()).unwrap_or(Span::zeros(0));
        for thunk in thunks.records::<pe::ImageThunkData64>().take(MAX_PE_IMPORTS - symbols.needed.len()) {
            // Zero ends the list. A number that is no address asks for a symbol by its ordinal.
            match u32::try_from(thunk?.value.0.get(LE)) {
                Ok(0) => break,
                Ok(hint_and_name) => {
                    let name = imports::name_at_rva(file, hint_and_name.saturating_add(2))?;
                    symbols.needed.push(NeededSymbol::new(name.as_bytes(), Some(&import.name), None));
                }
                Err(_) => {}
            }
        }
    }
    Ok(symbols)
}
