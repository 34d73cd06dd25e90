//! Checks the fields of a COFF object's or a PE image's tables that may change.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Result, ensure};
use object::LittleEndian as LE;
use object::pe::{self, ImageDebugDirectory, ImageOptionalHeader64, ImageSectionHeader};

use super::{Coff, Image, SECTION_CHECKSUM, SECTION_OFFSET_FIELDS, SYMBOL_VALUE};
use crate::binary::proof::{ByteComparison, field};
use crate::support::span::Span;

/// Checks that what refers to bundles or to file offsets has followed them, and excuses those fields.
pub fn check_tables(old: &Coff, new: &Coff, comparison: &mut ByteComparison) -> Result<()> {
    let mut fields = vec![field::<u32>(old.symbols_field, 0)];
    for (index, section) in old.sections.iter().enumerate() {
        fields.extend(SECTION_OFFSET_FIELDS.map(|offset| field::<u32>(section.header_at, offset)));
        if comparison.bundle_section(Some(index)).is_some() {
            fields.push(field::<u32>(section.header_at, offset_of!(ImageSectionHeader, size_of_raw_data)));
        }
    }
    fields.extend(check_symbols(old, new, comparison)?);
    let Some(image) = &old.image else {
        fields.extend(check_relocations(old, new, comparison)?);
        comparison.excuse(fields);
        return Ok(());
    };
    fields.extend(check_header(old, new, image)?);
    for (before, after) in old.exports()?.iter().zip(new.exports()?) {
        if let Some(expected) = comparison.moved_address(image.base.wrapping_add(before.value.into())) {
            ensure!(image.base.wrapping_add(after.value.into()) == expected, "an export has not followed its bundle");
            fields.push(field::<u32>(before.at, 0));
        }
    }
    let debug_entries = old.debug_entries()?;
    let data_offset = offset_of!(ImageDebugDirectory, pointer_to_raw_data);
    fields.extend(debug_entries.iter().map(|entry| field::<u32>(entry.at, data_offset)));
    comparison.excuse(fields);
    for (before, after) in debug_entries.iter().zip(new.debug_entries()?) {
        let is_same = comparison.same(&old.debug_data(&before.value)?, &new.debug_data(&after.value)?)?;
        ensure!(is_same, "a debug entry leads to other data");
    }
    Ok(())
}

/// Returns the fields that it has checked.
fn check_symbols(old: &Coff, new: &Coff, comparison: &ByteComparison) -> Result<Vec<Range<u64>>> {
    let mut fields = Vec::new();
    for (before, after) in old.symbols()?.iter().zip(new.symbols()?) {
        let Some(section) = comparison.bundle_section(before.section) else { continue };
        if before.value < section.old.data.len() {
            ensure!(section.moves.get(&before.value) == Some(&after.value), "a symbol has not followed its bundle");
            fields.push(field::<u32>(before.at + SYMBOL_VALUE, 0));
        }
        if before.is_section && old.image.is_none() {
            let length = new.data.u32(after.at + new.symbol_size, "a section's symbol")?;
            ensure!(u64::from(length) == section.new.data.len(), "a section's symbol has the wrong length");
            let next_row = before.at + old.symbol_size;
            fields.extend([field::<u32>(next_row, 0), field::<u32>(next_row + SECTION_CHECKSUM, 0)]);
        }
    }
    Ok(fields)
}

/// Checks an object's pointers, which hold their own addends. Returns those that it has checked.
fn check_relocations(old: &Coff, new: &Coff, comparison: &ByteComparison) -> Result<Vec<Range<u64>>> {
    let old_symbols = old.symbols()?;
    let new_symbols = new.symbols()?;
    let mut fields = Vec::new();
    for (old_section, new_section) in old.sections.iter().zip(&new.sections) {
        for (before, after) in old.relocations(old_section)?.iter().zip(new.relocations(new_section)?) {
            let symbols = old_symbols.get(before.symbol).zip(new_symbols.get(before.symbol));
            let Some((old_symbol, new_symbol)) = symbols.filter(|_| before.is_absolute_64) else { continue };
            let Some(section) = comparison.bundle_section(old_symbol.section) else { continue };
            let old_target = old_symbol.value.wrapping_add(old.data.u64(before.slot, "a pointer")?);
            let new_target = new_symbol.value.wrapping_add(new.data.u64(after.slot, "a pointer")?);
            ensure!(section.moves.get(&old_target) == Some(&new_target), "a relocation has not followed its bundle");
            fields.push(field::<u64>(before.slot, 0));
        }
    }
    Ok(fields)
}

/// Checks an image's alignment, sizes and checksum. Returns the fields that it has checked.
fn check_header(old: &Coff, new: &Coff, image: &Image) -> Result<Vec<Range<u64>>> {
    let header_field = |offset: usize| field::<u32>(image.header_at, offset);
    let read = |file: &Coff, field: &Range<u64>| file.data.u32(field.start, "the PE header").map(u64::from);

    let alignment = read(old, &header_field(offset_of!(ImageOptionalHeader64, file_alignment)))?;
    for (before, after) in old.sections.iter().zip(&new.sections).filter(|(before, _)| before.size > 0) {
        ensure!(before.offset.abs_diff(after.offset).is_multiple_of(alignment), "a section is no longer aligned");
    }

    let data_size = header_field(offset_of!(ImageOptionalHeader64, size_of_initialized_data));
    let stored = |file: &Coff| -> u64 {
        file.sections.iter().map(|section| u64::from(section.raw.size_of_raw_data.get(LE))).sum()
    };
    let expected_size = (read(old, &data_size)? + stored(new)).saturating_sub(stored(old));
    ensure!(read(new, &data_size)? == expected_size, "the size of its data is wrong");

    let checksum = header_field(offset_of!(ImageOptionalHeader64, check_sum));
    let expected_checksum = if read(old, &checksum)? == 0 { 0 } else { checksum_of(&new.data, &checksum)? };
    ensure!(read(new, &checksum)? == expected_checksum, "its checksum is wrong");

    let mut fields = vec![data_size, checksum];
    // That the new file names no signature is checked with its parts.
    fields.extend(image.directories.get(pe::IMAGE_DIRECTORY_ENTRY_SECURITY).map(|entry| field::<u64>(entry.at, 0)));
    Ok(fields)
}

/// An image's checksum: its length, plus the sum of its 16-bit words outside `field`, reduced to 1..=0xFFFF.
fn checksum_of(file: &Span, field: &Range<u64>) -> Result<u64> {
    const CHUNK: u64 = 128 << 10;
    let blanked =
        Span::join([file.part(0, field.start, "the header")?, Span::zeros(4), file.rest(field.end, "the header")?]);
    let mut sum: u64 = 0;
    for start in (0..blanked.len()).step_by(CHUNK as usize) {
        for word in blanked.rest(start, "the file")?.head(CHUNK)?.chunks(2) {
            sum += u64::from(word[0]) + (u64::from(word.get(1).copied().unwrap_or(0)) << 8);
        }
    }
    Ok((sum.saturating_sub(1) % 0xFFFF + 1 + file.len()) & 0xFFFF_FFFF)
}
