//! Device code in an object that only the link will pack: `-fgpu-rdc`, and SYCL.

use anyhow::Result;

use super::Section;
use crate::formats::bundle::{PLAIN_MAGIC, target};
use crate::formats::{Code, Visit};
use crate::support::os;
use crate::support::span::Span;

const OFFLOAD_BINARY_MAGIC: [u8; 4] = [0x10, 0xFF, 0x10, 0xAD];
const ENTRY_SIZE: u64 = 40;
const MAX_ENTRIES: u64 = 4096;
const MAX_STRINGS: u64 = 256;

pub fn in_object(sections: &[Section], visit: Visit) -> Result<()> {
    let mut images: Vec<(String, u64)> = Vec::new();
    for section in sections {
        // The old driver names a section after each bundle entry; the new one has its own records.
        if let Some(id) = section.name.strip_prefix(PLAIN_MAGIC).filter(|id| !id.starts_with(b"host-")) {
            images.push((target::arch_of_id(&os::printable(id)).to_owned(), section.data.len()));
        } else if section.name == b".llvm.offloading" {
            let mut position: u64 = 0;
            while let Some(start) = section.data.skip_zeros(position)? {
                position = start + offload_binary(&section.data.rest(start, "")?, &mut images)?;
            }
        }
    }
    if images.is_empty() { Ok(()) } else { visit(Code::Unlinked(images)) }
}

/// Reads one of LLVM's `OffloadBinary` records, and returns its length.
fn offload_binary(data: &Span, images: &mut Vec<(String, u64)>) -> Result<u64> {
    const WHAT: &str = "an offloading record";
    if data.get::<[u8; 4]>(0, WHAT)? != OFFLOAD_BINARY_MAGIC {
        return Err(data.fault(0, "expected an offloading record, and found other data"));
    }
    let record: Span = data.part(0, data.u64(8, WHAT)?, WHAT)?;
    let count: u64 = if record.u32(4, WHAT)? == 1 { 1 } else { record.u64(24, WHAT)? };
    if count > MAX_ENTRIES {
        return Err(data.fault(24, "an offloading record has an absurd number of entries"));
    }
    for entry in record.part(record.u64(16, WHAT)?, count * ENTRY_SIZE, WHAT)?.records::<[[u8; 8]; 5]>() {
        let [_kinds, strings_at, strings, image_at, size] = entry?.1.map(u64::from_le_bytes);
        let value = |wanted: &[u8]| -> Result<Option<Vec<u8>>> {
            // Version 2 adds the value's length to each pair.
            let step: u64 = if record.u32(4, WHAT)? == 1 { 16 } else { 24 };
            for pair in (0..strings.min(MAX_STRINGS)).map(|index| strings_at.saturating_add(index * step)) {
                if record.c_string(record.u64(pair, WHAT)?, WHAT)? == wanted {
                    return Ok(
                        Some(record.c_string(record.u64(pair + 8, WHAT)?, WHAT)?).filter(|text| !text.is_empty())
                    );
                }
            }
            Ok(None)
        };
        let arch: Vec<u8> = value(b"arch")?.or(value(b"triple")?).unwrap_or_default();
        images.push((os::printable(&arch), record.part(image_at, size, "an offloading image")?.len()));
    }
    Ok(record.len())
}
