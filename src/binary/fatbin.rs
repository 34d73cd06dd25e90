//! HIP's fat binary: the bundles in `.hip_fatbin`, and the records that point to them.
//!
//! The section is a run of bundles and bare code objects with zero padding between them. A run is walked by the size
//! of each piece, and never searched for magic bytes.
//!
//! A program hands each bundle to the runtime through a 24-byte record: `FPIH`, 1, a pointer, unused. The pointers
//! are followed as the loader or linker would.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self as abi, Sym64};

use super::coff::Coff;
use super::elf::{self, Elf, ElfSymbol};
use super::{Binary, GpuSection};
use crate::gpu::bundle::Bundle;
use crate::gpu::code::{ArchSize, Code, Visit};
use crate::gpu::code_object::CodeObject;
use crate::support::span::Span;

/// One bundle or bare code object.
pub struct StoredCode {
    pub code: Code,
    /// Exactly the stored bytes.
    pub stored: Span,
}

/// Visits each piece of a run.
pub fn visit_code(run: &Span, visit: Visit) -> Result<()> {
    walk(run, &mut |piece| visit(piece.code))
}

/// The stored bytes of each piece of a run.
pub fn stored_pieces(run: &Span) -> Result<Vec<Span>> {
    let mut pieces = Vec::new();
    walk(run, &mut |piece| {
        pieces.push(piece.stored);
        Ok(())
    })?;
    Ok(pieces)
}

fn walk(run: &Span, visit: &mut dyn FnMut(StoredCode) -> Result<()>) -> Result<()> {
    let mut position = 0;
    while let Some(start) = run.skip_zeros(position)? {
        let piece = piece_at(&run.rest(start, "a bundle")?)?;
        position = start + piece.stored.len();
        visit(piece)?;
    }
    Ok(())
}

/// The piece that `data` begins with.
pub fn piece_at(data: &Span) -> Result<StoredCode> {
    if data.head(4)? == b"\x7fELF" {
        let (object, stored) = code_object_at(data)?;
        return Ok(StoredCode { code: Code::Bare(object, stored.clone()), stored });
    }
    let bundle = Bundle::read(data)?;
    let stored = bundle.data.clone();
    if bundle.is_unlinked() {
        let sizes = bundle.device_entries().map(|entry| ArchSize { arch: entry.arch(), size: entry.size });
        return Ok(StoredCode { code: Code::Unlinked(sizes.collect()), stored });
    }
    Ok(StoredCode { code: Code::Bundle(bundle), stored })
}

/// The code object that `data` begins with, and its bytes, which end where its last table or section does.
pub fn code_object_at(data: &Span) -> Result<(CodeObject, Span)> {
    let object = CodeObject::from_header(&data.head(CodeObject::HEADER_SIZE)?)
        .ok_or_else(|| data.fault(0, "expected a GPU code object"))?;
    let stored = data.part(0, Elf::read(data)?.extent(), "a code object")?;
    Ok((object, stored))
}

/// The bytes of a record that come before its pointer.
pub const RECORD_START: [u8; 8] = *b"FPIH\x01\0\0\0";
const RECORD_SIZE: u64 = 24;

/// For the place of each relocated pointer, the file from where it points; `None` if it leads out of the file.
type Targets = BTreeMap<u64, Option<Span>>;

/// The pointer in a record, through which one bundle is registered with the runtime.
pub struct Registration {
    /// Where the pointer is in the file.
    pub slot: u64,
    /// The file from where it points.
    pub target: Span,
}

/// Every record's pointer, in file order.
pub fn registered(binary: &Binary) -> Result<Vec<Registration>> {
    let mut found: Vec<Registration> = Vec::new();
    for section in binary.gpu_sections()?.iter().filter(|section| section.holds_records()) {
        let mut offsets: Vec<u64> = Vec::new();
        let mut position = 0;
        while let Some(start) = section.data.skip_zeros(position)? {
            if section.data.get::<[u8; 8]>(start, "a record")? != RECORD_START {
                return Err(section.data.fault(start, "a record of GPU code is of an unknown kind"));
            }
            offsets.push(start + RECORD_START.len() as u64);
            position = start + RECORD_SIZE;
        }
        for (offset, target) in offsets.iter().zip(follow(binary, section, &offsets)?) {
            let target =
                target.ok_or_else(|| section.data.fault(*offset, "a pointer to GPU code leads out of this file"))?;
            found.push(Registration { slot: section.data.origin() + offset, target });
        }
    }
    Ok(found)
}

/// Where the pointers at these offsets of a section lead; `None` for one that leads out of the file.
pub fn follow(binary: &Binary, section: &GpuSection, offsets: &[u64]) -> Result<Vec<Option<Span>>> {
    let base = if binary.is_linked() { section.address } else { 0 };
    let slots: Vec<u64> = offsets.iter().map(|offset| base.wrapping_add(*offset)).collect();
    let relocated = match binary {
        Binary::Elf(file) if file.is_linked() => relocated_by_loader(file, &slots.iter().copied().collect())?,
        Binary::Elf(file) => in_elf_object(file, section)?,
        Binary::Coff(file) if file.image.is_none() => in_coff_object(file, section)?,
        Binary::Coff(_) => BTreeMap::new(),
    };
    let mut targets = Vec::new();
    for (slot, offset) in slots.iter().zip(offsets) {
        let target = match relocated.get(slot) {
            Some(target) => target.clone(),
            None => match section.data.u64(*offset, "a pointer")? {
                0 => None,
                address => binary.at_address(address),
            },
        };
        targets.push(target);
    }
    Ok(targets)
}

/// The targets of those `slots` that have a dynamic relocation. In the others, the file holds the
/// address: the program is not position-independent, or its relocations are packed.
pub fn relocated_by_loader(file: &Elf, slots: &BTreeSet<u64>) -> Result<Targets> {
    let mut targets = Targets::new();
    let dynamic = file.dynamic()?;
    let size = dynamic.value(abi::DT_RELASZ).unwrap_or(0);
    if size == 0 {
        return Ok(targets);
    }
    let Some(table) = file.dynamic_table(&dynamic, abi::DT_RELA) else { return Ok(targets) };
    let symbols = file.dynamic_table(&dynamic, abi::DT_SYMTAB).unwrap_or(Span::zeros(0));
    for relocation in elf::relocations(&table.part(0, size, "the relocation table")?) {
        let relocation = relocation?;
        if !slots.contains(&relocation.slot) {
            continue;
        }
        // Symbol zero stands for the start of the file's addresses.
        let base = if relocation.symbol == 0 { Some(0) } else { defined_address(&symbols, relocation.symbol)? };
        let target = base.and_then(|base| file.at_address(base.wrapping_add(relocation.addend)));
        targets.insert(relocation.slot, target);
    }
    Ok(targets)
}

/// The address of a dynamic symbol; `None` if another file defines it.
fn defined_address(symbols: &Span, index: usize) -> Result<Option<u64>> {
    let at = (index * size_of::<Sym64<LE>>()) as u64;
    let symbol = ElfSymbol::new(symbols.origin().saturating_add(at), &symbols.get(at, "a symbol")?);
    Ok(if symbol.section.is_some() { Some(symbol.value) } else { None })
}

/// The targets that the linker will give to a section's pointers, by their offsets in it.
fn in_elf_object(file: &Elf, section: &GpuSection) -> Result<Targets> {
    let mut targets = Targets::new();
    let Some(table) = file.sections.iter().find(|table| table.kind == abi::SHT_RELA && table.info == section.index)
    else {
        return Ok(targets);
    };
    let symbols = file.symbols(table.link)?;
    for relocation in elf::relocations(&file.bytes_of(table)?) {
        let relocation = relocation?;
        let target = |symbol: &ElfSymbol| {
            let home = file.bytes_of(file.sections.get(symbol.section?)?).ok()?;
            home.rest(symbol.value.wrapping_add(relocation.addend), "").ok()
        };
        targets.insert(relocation.slot, symbols.get(relocation.symbol).and_then(target));
    }
    Ok(targets)
}

/// The same for COFF, where each pointer holds its own addend.
fn in_coff_object(file: &Coff, section: &GpuSection) -> Result<Targets> {
    let symbols = file.symbols()?;
    let mut targets = Targets::new();
    for relocation in file.relocations(&file.sections[section.index])? {
        let addend = file.data.u64(relocation.slot, "a pointer")?;
        let target = symbols.get(relocation.symbol).and_then(|symbol| {
            let home = file.bytes_of(&file.sections[symbol.section?]).ok()?;
            home.rest(symbol.value.wrapping_add(addend), "").ok()
        });
        targets.insert(relocation.slot - section.data.origin(), target);
    }
    Ok(targets)
}
