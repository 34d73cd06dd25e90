//! Puts new bundles into a COFF object, or a PE library or program.
//!
//! In an image the section keeps its size in memory, where the loader fills the rest with zeros, so
//! no address changes.

use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::pe::{self, ImageDebugDirectory, ImageExportDirectory, ImageOptionalHeader64, ImageSectionHeader};

use super::edits::Edits;
use super::layout::{Layout, Layouts};
use super::{Options, not_understood, signed};
use crate::formats::Section;
use crate::formats::binary::coff::{Coff, Image, Symbol};
use crate::support::span::Span;

const RAW_SIZE: u64 = offset_of!(ImageSectionHeader, size_of_raw_data) as u64;
/// The fields of a section's header that are file offsets.
const OFFSETS: [usize; 3] = [
    offset_of!(ImageSectionHeader, pointer_to_raw_data),
    offset_of!(ImageSectionHeader, pointer_to_relocations),
    offset_of!(ImageSectionHeader, pointer_to_linenumbers),
];

pub fn assemble(file: &Coff, layouts: &Layouts, options: &Options) -> Result<Span> {
    if file.machine != pe::IMAGE_FILE_MACHINE_AMD64 {
        return Err(not_understood("it is not for x86-64"));
    }
    let mut edits = Edits::new(&file.data);
    let symbols: Vec<Symbol> = file.symbols()?;
    for (section, layout) in &layouts.sections {
        match &file.image {
            Some(image) => in_image(file, image, section, layout, layouts, options, &mut edits)?,
            None => in_object(file, &symbols, section, layout, &mut edits)?,
        }
        for symbol in
            symbols.iter().filter(|symbol| symbol.section == Some(section.index) && symbol.value < section.data.len())
        {
            edits.put_u32(symbol.at + 8, layout.moved(symbol.value, "a symbol")?)?;
        }
    }
    for section in &file.sections {
        OFFSETS.iter().try_for_each(|field| edits.follow_u32(section.header_at + *field as u64))?;
    }
    edits.follow_u32(file.symbols_field)?;
    if let Some(image) = &file.image {
        update_checksum(file, image, &mut edits)?;
    }
    edits.apply()
}

fn in_object(file: &Coff, symbols: &[Symbol], section: &Section, layout: &Layout, edits: &mut Edits) -> Result<()> {
    let is_ours = |symbol: &&Symbol| symbol.section == Some(section.index);
    edits.replace_aligned(&section.data, &layout.content, 16);
    edits.put_u32(file.sections[section.index].header_at + RAW_SIZE, layout.content.len())?;
    for symbol in symbols.iter().filter(is_ours).filter(|symbol| symbol.is_section) {
        // The section's length, and a checksum that only COMDAT sections need.
        edits.put_u32(symbol.at + file.symbol_size, layout.content.len())?;
        edits.put_u32(symbol.at + file.symbol_size + 8, 0)?;
    }
    for other in &file.sections {
        for relocation in file.relocations(other)? {
            let Some(symbol) = symbols.get(relocation.symbol).filter(is_ours) else { continue };
            if relocation.is_absolute_64 {
                let target: u64 = symbol.value.wrapping_add(file.data.u64(relocation.slot, "a pointer")?);
                let addend: u64 =
                    layout.moved(target, "a relocation")?.wrapping_sub(layout.moved(symbol.value, "a symbol")?);
                edits.put_u64(relocation.slot, addend);
            } else if file.data.u32(relocation.slot, "a pointer")? != 0 {
                return Err(not_understood("a relocation points into the middle of its GPU code"));
            }
        }
    }
    Ok(())
}

fn in_image(
    file: &Coff,
    image: &Image,
    section: &Section,
    layout: &Layout,
    layouts: &Layouts,
    options: &Options,
    edits: &mut Edits,
) -> Result<()> {
    let header = &file.sections[section.index];
    let field = |offset: usize| image.header_at + offset as u64;
    let alignment: u64 =
        file.data.u32(field(offset_of!(ImageOptionalHeader64, file_alignment)), "the PE header")?.into();
    let old_size: u64 = header.raw.size_of_raw_data.get(LE).into();
    // Below a page, the loader maps the file as it lies.
    let page: u32 = file.data.u32(field(offset_of!(ImageOptionalHeader64, section_alignment)), "the PE header")?;
    if !alignment.is_power_of_two()
        || !old_size.is_multiple_of(alignment)
        || page < 4096
        || header.raw.virtual_size.get(LE) == 0
    {
        return Err(not_understood("its sections are aligned in an unusual way"));
    }
    let new_size: u64 = layout.content.len().next_multiple_of(alignment);
    edits.replace(
        header.offset,
        old_size,
        Span::join([layout.content.clone(), Span::zeros(new_size - layout.content.len())]),
    );
    edits.put_u32(header.header_at + RAW_SIZE, new_size)?;
    let data_size: u64 = field(offset_of!(ImageOptionalHeader64, size_of_initialized_data));
    edits.put_u32(
        data_size,
        u64::from(file.data.u32(data_size, "the PE header")?).saturating_sub(old_size - new_size),
    )?;
    drop_signature(file, image, options, edits)?;

    let inside = |address: u64| address.checked_sub(section.address).filter(|&offset| offset < section.data.len());
    for slot in layouts.records.iter().map(|record| record.slot).chain(relocated_slots(file)?) {
        if let Some(offset) = inside(file.data.u64(slot, "a pointer")?) {
            edits.put_u64(slot, section.address.wrapping_add(layout.moved(offset, "a pointer")?));
        }
    }
    if let Some((exports, _)) = file.directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT)? {
        let exports: ImageExportDirectory = exports.get(0, "the export table")?;
        let addresses: Span = file.at_rva(exports.address_of_functions.get(LE).into()).unwrap_or(Span::zeros(0));
        for export in addresses.records::<[u8; 4]>().take(exports.number_of_functions.get(LE) as usize) {
            let (at, rva) = export?;
            if let Some(offset) = inside(image.base.wrapping_add(u32::from_le_bytes(rva).into())) {
                edits.put_u32(at, header.rva + layout.moved(offset, "an export")?)?;
            }
        }
    }
    if let Some((entries, size)) = file.directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG)? {
        for entry in entries.part(0, size, "the debug directory")?.records::<ImageDebugDirectory>() {
            edits.follow_u32(entry?.0 + offset_of!(ImageDebugDirectory, pointer_to_raw_data) as u64)?;
        }
    }
    Ok(())
}

/// The file offsets of the 64-bit pointers that the loader adjusts.
fn relocated_slots(file: &Coff) -> Result<Vec<u64>> {
    const WHAT: &str = "the base relocations";
    let Some((table, size)) = file.directory(pe::IMAGE_DIRECTORY_ENTRY_BASERELOC)? else { return Ok(Vec::new()) };
    let (mut slots, mut position) = (Vec::<u64>::new(), 0_u64);
    while position + 8 <= size {
        let (page, length) = (u64::from(table.u32(position, WHAT)?), u64::from(table.u32(position + 4, WHAT)?).max(8));
        for entry in table.part(position + 8, length - 8, WHAT)?.records::<[u8; 2]>() {
            let entry: u16 = u16::from_le_bytes(entry?.1);
            if entry >> 12 == 10 {
                slots.extend(file.at_rva(page + u64::from(entry & 0xFFF)).map(|slot| slot.origin()));
            }
        }
        position += length;
    }
    Ok(slots)
}

/// The certificate's directory entry holds a file offset, unlike the others.
fn drop_signature(file: &Coff, image: &Image, options: &Options, edits: &mut Edits) -> Result<()> {
    let entry = image.directories.get(pe::IMAGE_DIRECTORY_ENTRY_SECURITY).filter(|(_, entry)| entry.size.get(LE) > 0);
    let Some((at, entry)) = entry else { return Ok(()) };
    if !options.drop_signature {
        return Err(signed("an Authenticode signature"));
    }
    let certificate: Span =
        file.data.part(entry.virtual_address.get(LE).into(), entry.size.get(LE).into(), "the signature")?;
    if file.sections.iter().any(|section| section.offset + section.size > certificate.origin()) {
        return Err(not_understood("its signature is not at its end"));
    }
    edits.replace(certificate.origin(), certificate.len(), Span::zeros(0));
    edits.put_u64(*at, 0);
    Ok(())
}

/// The sum of all 16-bit words with end-around carry, plus the length. Zero means there is none.
fn update_checksum(file: &Coff, image: &Image, edits: &mut Edits) -> Result<()> {
    let at: u64 = image.header_at + offset_of!(ImageOptionalHeader64, check_sum) as u64;
    if file.data.u32(at, "the PE header")? == 0 {
        return Ok(());
    }
    edits.put_u32(at, 0)?;
    let result: Span = edits.apply()?;
    let mut sum: u64 = 0;
    let padded: Span = Span::join([result.clone(), Span::zeros(result.len().wrapping_neg() % 512)]);
    for block in padded.records::<[[u8; 2]; 256]>() {
        sum += block?.1.into_iter().map(|word| u64::from(u16::from_le_bytes(word))).sum::<u64>();
    }
    while sum > 0xFFFF {
        sum = (sum & 0xFFFF) + (sum >> 16);
    }
    edits.put_u32(at, (sum + result.len()) & 0xFFFF_FFFF)
}
