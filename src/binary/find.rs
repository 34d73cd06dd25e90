//! Finds the GPU code in one file: HIP's bundles, SYCL images, and device code that is not linked yet.

use std::collections::BTreeMap;

use anyhow::Result;
use object::{LittleEndian as LE, elf as abi};

use super::elf::Elf;
use super::fatbin::{self, RECORD_START};
use super::format::Format;
use super::{Binary, GpuSection};
use crate::gpu::bundle;
use crate::gpu::bundle::compressed::{self, ZSTD_MAGIC};
use crate::gpu::bundle::plain::PLAIN_MAGIC;
use crate::gpu::code::{ArchSize, Code, SyclImage, Visit};
use crate::gpu::target;
use crate::support::os;
use crate::support::span::Span;

/// Visits the GPU code of a file, in file order. An archive has none of its own: list its members.
pub fn gpu_code(format: Format, data: &Span, visit: Visit) -> Result<()> {
    match format {
        Format::Elf | Format::Pe | Format::Coff => in_binary(&Binary::read(format, data)?, visit),
        Format::Bundle => fatbin::visit_code(data, visit),
        Format::CodeObject => {
            let (object, _) = fatbin::code_object_at(data)?;
            visit(Code::Bare(object, data.clone()))
        }
        Format::Kpack => visit(Code::Kpack),
        Format::Archive | Format::Zip | Format::Tar | Format::Gzip | Format::Zstd | Format::Xz => Ok(()),
        Format::Bitcode | Format::OtherArchive | Format::Other => Ok(()),
    }
}

fn in_binary(binary: &Binary, visit: Visit) -> Result<()> {
    let sections = binary.gpu_sections()?;
    if sections.iter().any(|section| section.refers_to_kpack()) {
        visit(Code::Kpack)?;
    }
    if let Binary::Elf(elf) = binary
        && elf.sections.is_empty()
    {
        return visit_without_section_table(elf, visit);
    }
    if binary.is_linked() {
        visit_sycl_images(binary, &sections, visit)?;
    } else {
        visit_unlinked(&sections, visit)?;
    }
    for section in sections.iter().filter(|section| section.holds_bundles()) {
        fatbin::visit_code(&section.data, visit)?;
    }
    Ok(())
}

const KPACK_RECORD_START: [u8; 8] = *b"HIPK\x01\0\0\0";

/// What looks like a record in the loaded data.
#[derive(Default)]
struct Candidates {
    /// For the address of each pointer, the value that the file holds there.
    pointers: BTreeMap<u64, u64>,
    has_kpack: bool,
}

/// In an ELF file whose section table is stripped, the [records](fatbin) are looked for in the loaded data. One counts
/// only if its pointer leads to a bundle, so the same bytes in the runtime's own constants do not.
fn visit_without_section_table(file: &Elf, visit: Visit) -> Result<()> {
    let candidates = find_candidates(file)?;
    let mut relocated = fatbin::relocated_by_loader(file, &candidates.pointers.keys().copied().collect())?;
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
            visit(fatbin::piece_at(target)?.code)?;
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

/// A linked file's `.tgtimg` section lists the address and the unpacked size of each SYCL image.
fn visit_sycl_images(binary: &Binary, sections: &[GpuSection], visit: Visit) -> Result<()> {
    for list in sections.iter().filter(|section| section.name == b".tgtimg") {
        let mut offsets = Vec::new();
        let mut sizes = Vec::new();
        for row in list.data.records::<[[u8; 8]; 2]>() {
            let row = row?;
            let [_address, size] = row.value.map(u64::from_le_bytes);
            if size > 0 {
                offsets.push(row.at - list.data.origin());
                sizes.push(size);
            }
        }
        for (index, start) in fatbin::follow(binary, list, &offsets)?.into_iter().enumerate() {
            let start = start.ok_or_else(|| list.data.fault(offsets[index], "a SYCL image is outside this file"))?;
            visit(Code::Sycl(image_at(&start, sizes[index], sections)?))?;
        }
    }
    Ok(())
}

/// The image that `start` begins with. The section that it lies in is named after its target.
fn image_at(start: &Span, unpacked_size: u64, sections: &[GpuSection]) -> Result<SyclImage> {
    let compressed = start.head(4)? == ZSTD_MAGIC;
    let stored_size = if compressed { compressed::zstd_frame_length(start)? } else { unpacked_size };
    let home = sections.iter().rfind(|section| section.data.origin() <= start.origin());
    let target = home.and_then(|section| section.name.strip_prefix(b"__CLANG_OFFLOAD_BUNDLE__sycl-"));
    Ok(SyclImage {
        data: start.part(0, stored_size, "a SYCL image")?,
        unpacked_size,
        compressed,
        target: os::printable(target.unwrap_or(b"sycl")),
    })
}

const OFFLOAD_BINARY_MAGIC: [u8; 4] = [0x10, 0xFF, 0x10, 0xAD];
const ENTRY_SIZE: u64 = 40;
const MAX_ENTRIES: u64 = 4096;
const MAX_STRINGS: u64 = 256;
/// What errors call the record.
const OFFLOAD_RECORD: &str = "an offloading record";

/// Visits the device code that only the link will pack, as from `-fgpu-rdc` and SYCL. It comes as one piece.
fn visit_unlinked(sections: &[GpuSection], visit: Visit) -> Result<()> {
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
    if data.get::<[u8; 4]>(0, OFFLOAD_RECORD)? != OFFLOAD_BINARY_MAGIC {
        return Err(data.fault(0, "expected an offloading record, and found other data"));
    }
    let record = data.part(0, data.u64(8, OFFLOAD_RECORD)?, OFFLOAD_RECORD)?;
    let count = if record.u32(4, OFFLOAD_RECORD)? == 1 { 1 } else { record.u64(24, OFFLOAD_RECORD)? };
    if count > MAX_ENTRIES {
        return Err(data.fault(24, "an offloading record has an absurd number of entries"));
    }
    for entry in
        record.part(record.u64(16, OFFLOAD_RECORD)?, count * ENTRY_SIZE, OFFLOAD_RECORD)?.records::<[[u8; 8]; 5]>()
    {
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
    let row_size = if record.u32(4, OFFLOAD_RECORD)? == 1 { 16 } else { 24 };
    for index in 0..count.min(MAX_STRINGS) {
        let row = table_at.saturating_add(index * row_size);
        if record.c_string(record.u64(row, OFFLOAD_RECORD)?, OFFLOAD_RECORD)? == key {
            let value = record.c_string(record.u64(row + 8, OFFLOAD_RECORD)?, OFFLOAD_RECORD)?;
            return Ok(if value.is_empty() { None } else { Some(value) });
        }
    }
    Ok(None)
}
