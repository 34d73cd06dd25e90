//! Drops the freed pages from a linked ELF file while every address stays what it was.
//!
//! The segment that held them ends early, and what followed them gets a segment of its own.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf as abi;

use super::layout::{FileSize, Layout};
use super::spare::{self, Cut, Loss, Padding};
use crate::formats::binary::Section;
use crate::formats::binary::elf::{Elf, Segment};
use crate::rewrite::edits::Edits;
use crate::rewrite::options::FreedPages;
use crate::rewrite::refusals::not_understood;
use crate::support::refusal::Refusal;
use crate::support::span::Span;

const PAGE: u64 = 4096;
/// Linkers write about a dozen.
const MAX_SEGMENTS: usize = 256;

const NO_SPARE_ENTRY: &str = "it has no spare program header, so no page can be dropped; relink it with -Wl,--build-id \
                              or -Wl,-z,separate-code, or rebuild it through hipcc-guard";

/// What freeing a program header has meant for the rest of the file.
#[derive(Default)]
pub struct Outcome {
    pub loss: Option<Loss>,
    padding: Option<Padding>,
}

impl Outcome {
    /// The new file offset of a section or segment.
    pub fn new_offset(&self, offset: u64, address: u64, edits: &Edits) -> u64 {
        match self.padding {
            // What has no bytes in the file can share the offset of the segment that follows it.
            Some(padding) if offset == padding.at && (1..padding.address).contains(&address) => {
                edits.moved(offset) - padding.len
            }
            _ => edits.moved(offset),
        }
    }
}

/// Gives a section its shorter content, and drops the whole pages that this frees.
pub fn cut(
    file: &Elf,
    section: &Section,
    layout: &Layout,
    file_size: FileSize,
    freed_pages: FreedPages,
    edits: &mut Edits,
) -> Result<Outcome> {
    let home = home_of(file, section)?;
    let alignment = file.loads().map(|load| load.alignment).fold(PAGE, u64::max);
    let mut dropped = match file_size {
        FileSize::MayChange => (section.data.len() - layout.content.len()) / alignment * alignment,
        FileSize::MustStay => 0,
    };
    let mut table = file.segments.clone();
    let mut outcome = Outcome::default();
    if dropped > 0 {
        let new_end = section.data.origin() + layout.content.len();
        match tail_of(file, &table[home], section)? {
            None => end_at(&mut table[home], new_end),
            Some(tail) => match (spare::find(file, &Cut { home, len: dropped, alignment })?, freed_pages) {
                (Some(spare), _) => {
                    end_at(&mut table[home], new_end);
                    if let Some(heir) = spare.heir {
                        table[heir.index] = heir.segment;
                    }
                    table.insert(home + 1, tail);
                    table.remove(if spare.index > home { spare.index + 1 } else { spare.index });
                    outcome = Outcome { loss: spare.loss, padding: spare.padding };
                }
                (None, FreedPages::MayStay) => dropped = 0,
                (None, FreedPages::MustBeDropped) => return Err(Refusal(NO_SPARE_ENTRY.to_owned()).into()),
            },
        }
    }
    edits.replace(section.data.origin(), section.data.len(), layout.padded_to(section.data.len() - dropped));
    if let Some(padding) = outcome.padding {
        edits.insert(padding.at, Span::zeros(padding.len));
    }
    let row = |segment: &Segment| record(segment, outcome.new_offset(segment.offset, segment.address, edits));
    let records: Vec<u8> = table.iter().flat_map(row).collect();
    edits.put(file.header.e_phoff.get(LE), &records);
    Ok(outcome)
}

/// Makes a segment end at this file offset.
fn end_at(segment: &mut Segment, end: u64) {
    segment.file_size = end - segment.offset;
    segment.memory_size = segment.file_size;
}

/// The one segment that touches the section, which must hold all of it and nothing else there.
fn home_of(file: &Elf, section: &Section) -> Result<usize> {
    if file.segments.len() > MAX_SEGMENTS {
        return Err(not_understood(format_args!("it has over {MAX_SEGMENTS} program headers")));
    }
    let is_aligned = |load: &Segment| load.alignment == 0 || load.alignment.is_power_of_two();
    if !file.has_orderly_loads() || !file.loads().all(is_aligned) {
        return Err(not_understood("its segments overlap, are out of order, or are aligned in an unusual way"));
    }
    let start = section.data.origin();
    let end = start + section.data.len();
    let touches = |offset: u64, size: u64| size > 0 && offset < end && offset.saturating_add(size) > start;
    let mut touching =
        file.segments.iter().enumerate().filter(|(_, segment)| touches(segment.offset, segment.file_size));
    let holds_section = |load: &Segment| {
        load.kind == abi::PT_LOAD
            && load.offset <= start
            && load.offset.saturating_add(load.file_size) >= end
            && load.address + (start - load.offset) == section.address
    };
    match (touching.next(), touching.next()) {
        (Some((index, load)), None) if holds_section(load) => Ok(index),
        _ => Err(not_understood("its GPU code is not simply a part of one segment")),
    }
}

/// The part of the segment after the section, unless that is only padding.
fn tail_of(file: &Elf, load: &Segment, section: &Section) -> Result<Option<Segment>> {
    let section_end = section.address + section.data.len();
    let following = file
        .sections
        .iter()
        .filter(|other| other.is_loaded && other.size > 0 && (section_end..load.memory_end()).contains(&other.address));
    // A linker script can put bytes, or reserve memory, outside every section.
    let stored = file.data.part(load.offset, load.file_size, "a segment")?;
    let first_byte = stored.skip_zeros(section_end - load.address)?.map(|offset| load.address + offset);
    let reserved = (load.memory_size > load.file_size).then_some(load.file_end());
    let Some(start) = following.map(|other| other.address).chain(first_byte).chain(reserved).min() else {
        return Ok(None);
    };
    let skipped = start - load.address;
    Ok(Some(Segment {
        offset: load.offset + skipped,
        address: start,
        physical_address: load.physical_address.wrapping_add(skipped),
        file_size: load.file_size - skipped,
        memory_size: load.memory_size - skipped,
        ..*load
    }))
}

/// A segment's row in the program header table, with this file offset.
fn record(segment: &Segment, offset: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.extend(segment.kind.0.to_le_bytes());
    bytes.extend(segment.flags.0.to_le_bytes());
    for field in
        [offset, segment.address, segment.physical_address, segment.file_size, segment.memory_size, segment.alignment]
    {
        bytes.extend(field.to_le_bytes());
    }
    bytes
}
