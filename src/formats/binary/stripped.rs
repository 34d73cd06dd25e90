//! Finds the GPU code of an ELF file whose section table is stripped.
//!
//! The [records](super::pointers) are looked for in the loaded data. One counts only if its pointer
//! leads to a bundle, so the same bytes in the runtime's own constants do not.

use std::collections::BTreeMap;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf as abi;

use super::elf::Elf;
use super::pointers::{self, RECORD_START};
use super::run;
use crate::formats::bundle;
use crate::formats::code::{Code, Visit};

const KPACK_RECORD_START: [u8; 8] = *b"HIPK\x01\0\0\0";

/// What looks like a record in the loaded data.
#[derive(Default)]
struct Candidates {
    /// For the address of each pointer, the value that the file holds there.
    pointers: BTreeMap<u64, u64>,
    has_kpack: bool,
}

pub fn visit_code(file: &Elf, visit: Visit) -> Result<()> {
    let candidates = find_candidates(file)?;
    let mut relocated = pointers::relocated_by_loader(file, &candidates.pointers.keys().copied().collect())?;
    let mut targets_by_offset = BTreeMap::new();
    for (slot, &stored_address) in &candidates.pointers {
        if let Some(target) = relocated.remove(slot).unwrap_or_else(|| file.at_address(stored_address)) {
            targets_by_offset.insert(target.origin(), target);
        }
    }
    if candidates.has_kpack {
        visit(Code::Kpack)?;
    }
    for target in targets_by_offset.values() {
        if bundle::starts_bundle(&target.head(32)?) {
            visit(run::piece_at(target)?.code)?;
        }
    }
    Ok(())
}

fn find_candidates(file: &Elf) -> Result<Candidates> {
    let mut found = Candidates::default();
    // At a fixed address a record needs no relocation, so it may be in a read-only segment.
    let has_fixed_address = file.header.e_type.get(LE) == abi::ET_EXEC;
    let mut scanned_to = 0;
    for load in file.loads().filter(|load| load.flags.0 & abi::PF_W.0 != 0 || has_fixed_address) {
        if load.offset < scanned_to {
            continue;
        }
        scanned_to = load.offset.saturating_add(load.file_size);
        // Records are at addresses that are multiples of 8.
        let skipped = (load.address.wrapping_neg() % 8).min(load.file_size);
        let bytes = file.data.part(load.offset, load.file_size, "a segment")?.rest(skipped, "a segment")?;
        let mut previous = [0; 8];
        for word in bytes.records::<[u8; 8]>() {
            let word = word?;
            if previous == RECORD_START {
                let slot = load.address.wrapping_add(word.at - bytes.origin() + skipped);
                found.pointers.insert(slot, u64::from_le_bytes(word.value));
            }
            found.has_kpack |= previous == KPACK_RECORD_START;
            previous = word.value;
        }
    }
    Ok(found)
}
