//! Device code in an object that only the link will pack: `-fgpu-rdc`, and SYCL.

use anyhow::Result;

use super::section::Section;
use crate::formats::bundle::{PLAIN_MAGIC, target};
use crate::formats::code::{ArchSize, Code, Visit};
use crate::support::os;
use crate::support::span::Span;

const OFFLOAD_BINARY_MAGIC: [u8; 4] = [0x10, 0xFF, 0x10, 0xAD];
const ENTRY_SIZE: u64 = 40;
const MAX_ENTRIES: u64 = 4096;
const MAX_STRINGS: u64 = 256;
/// What errors call the record.
const WHAT: &str = "an offloading record";

/// Visits all such code of an object as one piece, if it has any.
pub fn visit_code(sections: &[Section], visit: Visit) -> Result<()> {
    let mut images: Vec<ArchSize> = Vec::new();
    for section in sections {
        // The old driver names a section after each bundle entry; the new one has its own records.
        if let Some(id) = section.name.strip_prefix(PLAIN_MAGIC).filter(|id| !id.starts_with(b"host-")) {
            let arch = target::arch_of_id(&os::printable(id));
            images.push(ArchSize { arch, size: section.data.len() });
        } else if section.name == b".llvm.offloading" {
            let mut position = 0;
            while let Some(start) = section.data.skip_zeros(position)? {
                position = start + offload_binary(&section.data.rest(start, "")?, &mut images)?;
            }
        }
    }
    if images.is_empty() { Ok(()) } else { visit(Code::Unlinked(images)) }
}

/// Adds the images of one of LLVM's `OffloadBinary` records, and returns its length.
fn offload_binary(data: &Span, images: &mut Vec<ArchSize>) -> Result<u64> {
    if data.get::<[u8; 4]>(0, WHAT)? != OFFLOAD_BINARY_MAGIC {
        return Err(data.fault(0, "expected an offloading record, and found other data"));
    }
    let record = data.part(0, data.u64(8, WHAT)?, WHAT)?;
    let count = if record.u32(4, WHAT)? == 1 { 1 } else { record.u64(24, WHAT)? };
    if count > MAX_ENTRIES {
        return Err(data.fault(24, "an offloading record has an absurd number of entries"));
    }
    for entry in record.part(record.u64(16, WHAT)?, count * ENTRY_SIZE, WHAT)?.records::<[[u8; 8]; 5]>() {
        let [_kinds, strings_at, string_count, image_at, size] = entry?.value.map(u64::from_le_bytes);
        let value_of = |key: &[u8]| string_value(&record, strings_at, string_count, key);
        let arch = value_of(b"arch")?.or(value_of(b"triple")?).unwrap_or_default();
        let image = record.part(image_at, size, "an offloading image")?;
        images.push(ArchSize { arch: os::printable(&arch), size: image.len() });
    }
    Ok(record.len())
}

/// Looks `key` up in an entry's table of strings. An empty value counts as none.
fn string_value(record: &Span, table_at: u64, count: u64, key: &[u8]) -> Result<Option<Vec<u8>>> {
    // Each row has the offsets of a key and of its value. Version 2 adds the value's length.
    let row_size = if record.u32(4, WHAT)? == 1 { 16 } else { 24 };
    for index in 0..count.min(MAX_STRINGS) {
        let row = table_at.saturating_add(index * row_size);
        if record.c_string(record.u64(row, WHAT)?, WHAT)? == key {
            let value = record.c_string(record.u64(row + 8, WHAT)?, WHAT)?;
            return Ok(if value.is_empty() { None } else { Some(value) });
        }
    }
    Ok(None)
}
