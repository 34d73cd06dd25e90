//! Puts new bundles into a COFF object, or a PE library or program.
//!
//! In an image the section keeps its size in memory, where the loader fills the rest with zeros, so
//! no address changes.

use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::pe::{self, ImageDebugDirectory, ImageOptionalHeader64, ImageSectionHeader};
use object::read::pe::RelocationBlockIterator;

use super::{Coff, CoffSymbol, Directory, Image, SECTION_CHECKSUM, SECTION_OFFSET_FIELDS, SYMBOL_VALUE};
use crate::binary::GpuSection;
use crate::binary::edits::Edits;
use crate::binary::rebuild::{FileSize, Layout, Layouts};
use crate::binary::refusals::not_understood;
use crate::support::span::Span;

/// The field of a section's header that holds its size in the file.
const RAW_SIZE: u64 = offset_of!(ImageSectionHeader, size_of_raw_data) as u64;

/// The file with these layouts in its sections, with every reference to them patched, and without its `signature`.
pub fn rebuild(file: &Coff, layouts: &Layouts, signature: &Span) -> Result<Span> {
    if file.machine != pe::IMAGE_FILE_MACHINE_AMD64 {
        return Err(not_understood("it is not for x86-64"));
    }
    let mut edits = Edits::new(&file.data);
    let symbols = file.symbols()?;
    for (section, layout) in &layouts.sections {
        match &file.image {
            Some(image) => {
                resize_in_image(file, image, section, layout, layouts.file_size, &mut edits)?;
                drop_signature(image, signature, &mut edits);
                repoint_in_image(file, image, section, layout, layouts, &mut edits)?;
            }
            None => {
                layouts.replace_in_object(section, layout, 16, &mut edits);
                repoint_in_object(file, &symbols, section, layout, &mut edits)?;
            }
        }
        for symbol in
            symbols.iter().filter(|symbol| symbol.section == Some(section.index) && symbol.value < section.data.len())
        {
            edits.put_u32(symbol.at + SYMBOL_VALUE, layout.moved(symbol.value, "a symbol")?)?;
        }
    }
    for section in &file.sections {
        for field in SECTION_OFFSET_FIELDS {
            edits.follow_u32(section.header_at + field as u64)?;
        }
    }
    edits.follow_u32(file.symbols_field)?;
    if let Some(image) = &file.image {
        update_checksum(file, image, &mut edits)?;
    }
    edits.apply()
}

/// Patches what refers to an object's bundles: the section's length, and relocations.
fn repoint_in_object(
    file: &Coff,
    symbols: &[CoffSymbol],
    section: &GpuSection,
    layout: &Layout,
    edits: &mut Edits,
) -> Result<()> {
    let is_ours = |symbol: &&CoffSymbol| symbol.section == Some(section.index);
    edits.put_u32(file.sections[section.index].header_at + RAW_SIZE, layout.content.len())?;
    for symbol in symbols.iter().filter(is_ours).filter(|symbol| symbol.is_section) {
        if symbols.last().is_some_and(|last| last.at == symbol.at) {
            return Err(not_understood("its symbol table is cut short"));
        }
        // The section's length, and a checksum that only COMDAT sections need.
        edits.put_u32(symbol.at + file.symbol_size, layout.content.len())?;
        edits.put_u32(symbol.at + file.symbol_size + SECTION_CHECKSUM, 0)?;
    }
    for other in &file.sections {
        for relocation in file.relocations(other)? {
            let Some(symbol) = symbols.get(relocation.symbol).filter(is_ours) else { continue };
            if relocation.is_absolute_64 {
                if relocation.slot + 8 > other.offset + other.size {
                    return Err(not_understood("a relocation is outside its section"));
                }
                let target = symbol.value.wrapping_add(file.data.u64(relocation.slot, "a pointer")?);
                let addend =
                    layout.moved(target, "a relocation")?.wrapping_sub(layout.moved(symbol.value, "a symbol")?);
                edits.put_u64(relocation.slot, addend);
            } else if file.data.u32(relocation.slot, "a pointer")? != 0 {
                return Err(not_understood("a relocation points into the middle of its GPU code"));
            }
        }
    }
    Ok(())
}

/// Gives an image's section its new content and its new size in the file.
fn resize_in_image(
    file: &Coff,
    image: &Image,
    section: &GpuSection,
    layout: &Layout,
    file_size: FileSize,
    edits: &mut Edits,
) -> Result<()> {
    let header = &file.sections[section.index];
    let field = |offset: usize| image.header_at + offset as u64;
    let alignment: u64 =
        file.data.u32(field(offset_of!(ImageOptionalHeader64, file_alignment)), "the PE header")?.into();
    let old_size: u64 = header.raw.size_of_raw_data.get(LE).into();
    // Below a page, the loader maps the file as it lies.
    let page = file.data.u32(field(offset_of!(ImageOptionalHeader64, section_alignment)), "the PE header")?;
    if !alignment.is_power_of_two()
        || !old_size.is_multiple_of(alignment)
        || page < 4096
        || header.raw.virtual_size.get(LE) == 0
    {
        return Err(not_understood("its sections are aligned in an unusual way"));
    }
    if file.data.part(header.offset, old_size, "a section")?.skip_zeros(section.data.len())?.is_some() {
        return Err(not_understood("the padding after its GPU code holds data"));
    }
    let new_size = match file_size {
        FileSize::MayChange => layout.content.len().next_multiple_of(alignment),
        FileSize::MustStay => old_size,
    };
    edits.replace(header.offset, old_size, layout.padded_to(new_size));
    edits.put_u32(header.header_at + RAW_SIZE, new_size)?;
    let data_size = field(offset_of!(ImageOptionalHeader64, size_of_initialized_data));
    edits.put_u32(
        data_size,
        u64::from(file.data.u32(data_size, "the PE header")?).saturating_sub(old_size - new_size),
    )?;
    Ok(())
}

/// Patches what refers to an image's bundles or to file offsets: pointers, exports and debug entries.
fn repoint_in_image(
    file: &Coff,
    image: &Image,
    section: &GpuSection,
    layout: &Layout,
    layouts: &Layouts,
    edits: &mut Edits,
) -> Result<()> {
    for slot in layouts.records.iter().map(|record| record.slot).chain(relocated_slots(file)?) {
        if let Some(offset) = section.offset_of(file.data.u64(slot, "a pointer")?) {
            edits.put_u64(slot, section.address.wrapping_add(layout.moved(offset, "a pointer")?));
        }
    }
    for export in file.exports()? {
        if let Some(offset) = section.offset_of(image.base.wrapping_add(export.value.into())) {
            edits.put_u32(export.at, file.sections[section.index].rva + layout.moved(offset, "an export")?)?;
        }
    }
    for entry in file.debug_entries()? {
        let data = file.debug_data(&entry.value)?;
        let start = section.data.origin();
        let end = start + u64::from(file.sections[section.index].raw.size_of_raw_data.get(LE));
        if data.origin() < end && data.origin() + data.len() > start {
            return Err(not_understood("its debug data overlaps its GPU code"));
        }
        edits.follow_u32(entry.at + offset_of!(ImageDebugDirectory, pointer_to_raw_data) as u64)?;
    }
    Ok(())
}

/// The file offsets of the 64-bit pointers that the loader adjusts.
fn relocated_slots(file: &Coff) -> Result<Vec<u64>> {
    let Some(Directory { data: table, size }) = file.directory(pe::IMAGE_DIRECTORY_ENTRY_BASERELOC)? else {
        return Ok(Vec::new());
    };
    let bytes = table.part(0, size, "the base relocations")?.to_vec()?;
    let mut slots = Vec::new();
    for block in RelocationBlockIterator::new(&bytes) {
        let pointers = block.map_err(not_understood)?.filter(|entry| entry.typ == pe::IMAGE_REL_BASED_DIR64);
        slots.extend(pointers.filter_map(|entry| file.at_rva(entry.virtual_address.into())).map(|slot| slot.origin()));
    }
    Ok(slots)
}

/// Removes an Authenticode certificate and its entry in the header.
fn drop_signature(image: &Image, signature: &Span, edits: &mut Edits) {
    if let Some(entry) = image.directories.get(pe::IMAGE_DIRECTORY_ENTRY_SECURITY)
        && signature.len() > 0
    {
        edits.replace(signature.origin(), signature.len(), Span::zeros(0));
        edits.put_u64(entry.at, 0);
    }
}

/// Renews the checksum, if the image has one: the sum of all 16-bit words with end-around carry, plus the
/// length.
fn update_checksum(file: &Coff, image: &Image, edits: &mut Edits) -> Result<()> {
    let at = image.header_at + offset_of!(ImageOptionalHeader64, check_sum) as u64;
    if file.data.u32(at, "the PE header")? == 0 {
        return Ok(());
    }
    edits.put_u32(at, 0)?;
    let result = edits.apply()?;
    let mut sum: u64 = 0;
    let padded = Span::join([result.clone(), Span::zeros(result.len().wrapping_neg() % 512)]);
    for block in padded.records::<[[u8; 2]; 256]>() {
        sum += block?.value.into_iter().map(|word| u64::from(u16::from_le_bytes(word))).sum::<u64>();
    }
    while sum > 0xFFFF {
        sum = (sum & 0xFFFF) + (sum >> 16);
    }
    edits.put_u32(at, (sum + result.len()) & 0xFFFF_FFFF)
}
