//! Finds the source file that each bundle was compiled from.

use std::collections::BTreeMap;

use anyhow::Result;
use object::elf;

use crate::binary::Binary;
use crate::binary::elf::Elf;
use crate::binary::elf::symbols::{NamedSymbol, SymbolTable};
use crate::binary::fatbin::{self, RECORD_START};
use crate::support::os;
use crate::support::span::Span;

/// The local symbol that clang gives to the record which points to a translation unit's bundle.
const RECORD_SYMBOL: &[u8] = b"__hip_fatbin_wrapper";

/// The names of the sources, by the offsets of their bundles in the file. Only an ELF file that is not stripped has
/// them: its symbol table names each source, and then lists that source's local symbols.
pub fn by_bundle_offset(binary: &Binary) -> Result<BTreeMap<u64, String>> {
    let mut sources = BTreeMap::new();
    let Binary::Elf(file) = binary else { return Ok(sources) };
    let bundle_by_slot: BTreeMap<u64, u64> =
        fatbin::registered(binary)?.iter().map(|record| (record.slot, record.target.origin())).collect();
    if bundle_by_slot.is_empty() {
        return Ok(sources);
    }
    let Some(table) = SymbolTable::read(file, elf::SHT_SYMTAB)? else { return Ok(sources) };
    let mut source: &[u8] = b"";
    for symbol in table.of_kinds(&[elf::STT_FILE, elf::STT_OBJECT])? {
        if symbol.kind == elf::STT_FILE {
            source = symbol.name;
        } else if symbol.name == RECORD_SYMBOL
            && is_source_name(source)
            && let Some(record) = bytes_at(file, &symbol)
            && let Some(bundle) = bundle_by_slot.get(&(record.origin() + RECORD_START.len() as u64))
        {
            sources.insert(*bundle, os::lossless(source));
            // A source has one bundle, so a further record is from an object that names no source.
            source = b"";
        }
    }
    Ok(sources)
}

/// The file from where a symbol points. A linked file goes by the address, since patchelf leaves the section indices
/// of symbols stale.
fn bytes_at(file: &Elf, symbol: &NamedSymbol) -> Option<Span> {
    if file.is_linked() {
        return file.at_address(symbol.value);
    }
    file.bytes_of(file.sections.get(symbol.section?)?).ok()?.rest(symbol.value, "a record").ok()
}

/// Whether a file symbol names a source. Link-time optimisation leaves a made-up name, such as `ld-temp.o`.
fn is_source_name(name: &[u8]) -> bool {
    !name.is_empty() && !name.ends_with(b".o")
}
