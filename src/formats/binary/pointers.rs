//! Follows the pointers in a binary as its loader or linker would.
//!
//! A program hands each bundle to the runtime through a 24-byte record: `FPIH`, 1, a pointer, unused.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self as abi, Sym64};

use super::coff::Coff;
use super::elf::{self, Elf};
use crate::formats::binary::{self, Binary, Section};
use crate::formats::{Code, Visit};
use crate::support::span::Span;

const RECORD_START: [u8; 8] = *b"FPIH\x01\0\0\0";
const KPACK_RECORD_START: [u8; 8] = *b"HIPK\x01\0\0\0";
const RECORD_SIZE: u64 = 24;

/// A record's pointer.
pub struct Registration {
    /// Where the pointer is in the file.
    pub slot: u64,
    /// The file from where it points.
    pub target: Span,
}

/// Every record's pointer, in file order.
pub fn registered(binary: &Binary) -> Result<Vec<Registration>> {
    let mut found: Vec<Registration> = Vec::new();
    for section in binary.gpu_sections()?.iter().filter(|section| section.is_records()) {
        let mut offsets: Vec<u64> = Vec::new();
        let mut position: u64 = 0;
        while let Some(start) = section.data.skip_zeros(position)? {
            if section.data.get::<[u8; 8]>(start, "a record")? != RECORD_START {
                return Err(section.data.fault(start, "a record of GPU code is of an unknown kind"));
            }
            offsets.push(start + 8);
            position = start + RECORD_SIZE;
        }
        for (offset, target) in offsets.iter().zip(follow(binary, section, &offsets)?) {
            let target: Span =
                target.ok_or_else(|| section.data.fault(*offset, "a pointer to GPU code leads out of this file"))?;
            found.push(Registration { slot: section.data.origin() + offset, target });
        }
    }
    Ok(found)
}

/// Where the pointers at these offsets of a section lead.
pub fn follow(binary: &Binary, section: &Section, offsets: &[u64]) -> Result<Vec<Option<Span>>> {
    let base: u64 = if binary.is_linked() { section.address } else { 0 };
    let slots: Vec<u64> = offsets.iter().map(|offset| base.wrapping_add(*offset)).collect();
    let relocated: BTreeMap<u64, Option<Span>> = match binary {
        Binary::Elf(file) if file.is_linked() => by_loader(file, &slots.iter().copied().collect())?,
        Binary::Elf(file) => in_elf_object(file, section)?,
        Binary::Coff(file) if file.image.is_none() => in_coff_object(file, section)?,
        Binary::Coff(_) => BTreeMap::new(),
    };
    let target = |(slot, offset): (&u64, &u64)| match relocated.get(slot) {
        Some(target) => Ok(target.clone()),
        None => Ok(Some(section.data.u64(*offset, "a pointer")?)
            .filter(|&address| address != 0)
            .and_then(|address| binary.at_address(address))),
    };
    slots.iter().zip(offsets).map(target).collect()
}

/// The targets of those `slots` that have a dynamic relocation. In the others, the file holds the
/// address: the program is not position-independent, or its relocations are packed.
fn by_loader(file: &Elf, slots: &BTreeSet<u64>) -> Result<BTreeMap<u64, Option<Span>>> {
    let mut targets: BTreeMap<u64, Option<Span>> = BTreeMap::new();
    let dynamic: Vec<(abi::DynamicTag, u64)> = file.dynamic()?;
    let size: u64 = dynamic.iter().find(|entry| entry.0 == abi::DT_RELASZ).map_or(0, |entry| entry.1);
    let Some(table) = file.dynamic_table(&dynamic, abi::DT_RELA).filter(|_| size > 0) else { return Ok(targets) };
    let symbols: Span = file.dynamic_table(&dynamic, abi::DT_SYMTAB).unwrap_or(Span::zeros(0));
    for relocation in elf::relocations(&table.part(0, size, "the relocation table")?) {
        let relocation: elf::Relocation = relocation?;
        if slots.contains(&relocation.slot) {
            let base: Option<u64> = match relocation.symbol {
                0 => Some(0),
                index => {
                    let symbol: elf::Symbol =
                        elf::symbol(0, &symbols.get((index * size_of::<Sym64<LE>>()) as u64, "a symbol")?);
                    symbol.section.map(|_| symbol.value)
                }
            };
            targets
                .insert(relocation.slot, base.and_then(|base| file.at_address(base.wrapping_add(relocation.addend))));
        }
    }
    Ok(targets)
}

fn in_elf_object(file: &Elf, section: &Section) -> Result<BTreeMap<u64, Option<Span>>> {
    let mut targets: BTreeMap<u64, Option<Span>> = BTreeMap::new();
    let Some(table) = file.sections.iter().find(|table| table.kind == abi::SHT_RELA && table.info == section.index)
    else {
        return Ok(targets);
    };
    let symbols: Vec<elf::Symbol> = file.symbols(table.link)?;
    for relocation in elf::relocations(&file.bytes_of(table)?) {
        let relocation: elf::Relocation = relocation?;
        let target = |symbol: &elf::Symbol| {
            let home: Span = file.bytes_of(file.sections.get(symbol.section?)?).ok()?;
            home.rest(symbol.value.wrapping_add(relocation.addend), "").ok()
        };
        targets.insert(relocation.slot, symbols.get(relocation.symbol).and_then(target));
    }
    Ok(targets)
}

fn in_coff_object(file: &Coff, section: &Section) -> Result<BTreeMap<u64, Option<Span>>> {
    let symbols = file.symbols()?;
    let mut targets: BTreeMap<u64, Option<Span>> = BTreeMap::new();
    for relocation in file.relocations(&file.sections[section.index])? {
        let addend: u64 = file.data.u64(relocation.slot, "a pointer")?;
        let target: Option<Span> = symbols.get(relocation.symbol).and_then(|symbol| {
            let home = &file.sections[symbol.section?];
            file.data
                .part(home.offset, home.size, "")
                .and_then(|bytes| bytes.rest(symbol.value.wrapping_add(addend), ""))
                .ok()
        });
        targets.insert(relocation.slot - section.data.origin(), target);
    }
    Ok(targets)
}

/// With the section table stripped, the records are looked for in the loaded data. One counts only
/// if its pointer leads to a bundle, so the same bytes in the runtime's own constants do not.
pub fn without_sections(file: &Elf, visit: Visit) -> Result<()> {
    let mut stored: BTreeMap<u64, u64> = BTreeMap::new();
    let mut has_kpack: bool = false;
    // Where a record needs no relocation, it may be in a read-only segment.
    let is_fixed: bool = file.header.e_type.get(LE) == abi::ET_EXEC;
    let mut scanned_to: u64 = 0;
    for load in file.loads().filter(|load| load.flags.0 & abi::PF_W.0 != 0 || is_fixed) {
        if load.offset < scanned_to {
            continue;
        }
        scanned_to = load.offset.saturating_add(load.file_size);
        let skipped: u64 = (load.address.wrapping_neg() % 8).min(load.file_size);
        let bytes: Span = file.data.part(load.offset, load.file_size, "a segment")?.rest(skipped, "a segment")?;
        let mut previous: [u8; 8] = [0; 8];
        for word in bytes.records::<[u8; 8]>() {
            let (at, word) = word?;
            if previous == RECORD_START {
                stored.insert(load.address.wrapping_add(at - bytes.origin() + skipped), u64::from_le_bytes(word));
            }
            has_kpack |= previous == KPACK_RECORD_START;
            previous = word;
        }
    }
    let mut relocated = by_loader(file, &stored.keys().copied().collect())?;
    let targets =
        stored.iter().filter_map(|(slot, &address)| relocated.remove(slot).unwrap_or_else(|| file.at_address(address)));
    let targets: BTreeMap<u64, Span> = targets.map(|target| (target.origin(), target)).collect();
    if has_kpack {
        visit(Code::Kpack)?;
    }
    for target in targets.values() {
        if crate::formats::bundle::starts_bundle(&target.head(32)?) {
            visit(binary::code_at(target)?.0)?;
        }
    }
    Ok(())
}
