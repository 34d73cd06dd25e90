//! Drops the freed pages from a linked ELF file while every address stays what it was.
//!
//! The segment that held them ends early, and what followed them gets a segment of its own. The
//! table of segments cannot grow, and moving it breaks a later `strip` or `patchelf`, so the new
//! segment takes the place of an entry that the loader does not need.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf as abi;

use crate::formats::binary::Section;
use crate::formats::binary::elf::{Elf, Segment};
use crate::rewrite::edits::Edits;
use crate::rewrite::options::FreedPages;
use crate::rewrite::refusals::not_understood;
use crate::support::refusal::Refusal;
use crate::support::span::Span;

const PAGE: u64 = 4096;

/// Gives a section its shorter content, and drops the whole pages that this frees.
pub fn cut(
    file: &Elf,
    section: &Section,
    content: &Span,
    edits: &mut Edits,
    freed_pages: FreedPages,
    notice: &mut dyn FnMut(&str),
) -> Result<()> {
    let home = home_of(file, section)?;
    let mut table = file.segments.clone();
    let alignment = file.loads().map(|load| load.alignment).fold(PAGE, u64::max);
    let mut dropped = (section.data.len() - content.len()) / alignment * alignment;
    if dropped > 0 {
        let tail = tail_of(file, &table[home], section);
        let spare = if tail.is_some() { free_entry(file, home, &mut table, notice) } else { None };
        let new_end = section.data.origin() + content.len();
        match (tail, spare) {
            (None, _) => end_at(&mut table[home], new_end),
            (Some(tail), Some(spare)) => {
                end_at(&mut table[home], new_end);
                table.insert(home + 1, tail);
                table.remove(if spare > home { spare + 1 } else { spare });
            }
            (Some(_), None) => match freed_pages {
                FreedPages::MayStay => dropped = 0,
                FreedPages::MustBeDropped => {
                    let cause =
                        "it has no spare program header, so no page can be dropped; relink it with -Wl,--build-id";
                    return Err(Refusal(cause.to_owned()).into());
                }
            },
        }
    }
    let padding = Span::zeros(section.data.len() - content.len() - dropped);
    edits.replace(section.data.origin(), section.data.len(), Span::join([content.clone(), padding]));
    let records: Vec<u8> = table.iter().flat_map(|segment| record(segment, edits.moved(segment.offset))).collect();
    edits.put(file.header.e_phoff.get(LE), &records);
    Ok(())
}

/// Makes a segment end at this file offset.
fn end_at(segment: &mut Segment, end: u64) {
    segment.file_size = end - segment.offset;
    segment.memory_size = segment.file_size;
}

/// The one segment that touches the section, which must hold all of it and nothing else there.
fn home_of(file: &Elf, section: &Section) -> Result<usize> {
    let start = section.data.origin();
    let end = start + section.data.len();
    let touches = |offset: u64, size: u64| size > 0 && offset < end && offset.saturating_add(size) > start;
    let mut touching =
        file.segments.iter().enumerate().filter(|(_, segment)| touches(segment.offset, segment.file_size));
    let is_shared =
        file.sections.iter().filter(|other| other.has_bytes() && touches(other.offset, other.size)).count() > 1;
    let holds_section = |load: &Segment| {
        load.kind == abi::PT_LOAD
            && load.offset <= start
            && load.offset.saturating_add(load.file_size) >= end
            && load.memory_size >= load.file_size
            && load.address.checked_add(load.memory_size).is_some()
            && load.address + (start - load.offset) == section.address
    };
    match (touching.next(), touching.next()) {
        (Some((index, load)), None) if !is_shared && holds_section(load) => Ok(index),
        _ => Err(not_understood("its GPU code is not simply a part of one segment")),
    }
}

/// The part of the segment after the section, if any section is there.
fn tail_of(file: &Elf, load: &Segment, section: &Section) -> Option<Segment> {
    let rest = section.address + section.data.len()..load.address + load.memory_size;
    let following =
        file.sections.iter().filter(|other| other.is_loaded && other.size > 0 && rest.contains(&other.address));
    let skipped = (following.map(|other| other.address).min()? - load.address).min(load.file_size);
    Some(Segment {
        offset: load.offset + skipped,
        address: load.address + skipped,
        physical_address: load.physical_address.wrapping_add(skipped),
        file_size: load.file_size - skipped,
        memory_size: load.memory_size - skipped,
        ..*load
    })
}

/// An entry that can go, if need be because the one after it has taken over its range.
fn free_entry(file: &Elf, home: usize, table: &mut [Segment], notice: &mut dyn FnMut(&str)) -> Option<usize> {
    if let Some(spare) = spare_entry(file) {
        if has_build_id(file, &table[spare]) {
            notice(
                "its build id is now found through its section only, as readelf and debuggers do; a core dump will lack it",
            );
        }
        return Some(spare);
    }
    // GNU ld's first segment holds only headers and tables, and the code comes next.
    let [headers, code, ..] = &mut table[..home] else { return None };
    let is_all_in_file = |load: &Segment| load.kind == abi::PT_LOAD && load.file_size == load.memory_size;
    let has_usual_flags = headers.flags.0 == abi::PF_R.0 && code.flags.0 == abi::PF_R.0 | abi::PF_X.0;
    let distance = code.offset.checked_sub(headers.offset)?;
    let lie_alike_in_memory =
        distance >= headers.file_size && code.address.checked_sub(headers.address) == Some(distance);
    if !(is_all_in_file(headers) && is_all_in_file(code) && has_usual_flags && lie_alike_in_memory) {
        return None;
    }
    notice("its headers now share the code's segment, as with -z noseparate-code");
    let size = distance.saturating_add(code.file_size);
    *code = Segment { flags: code.flags, file_size: size, memory_size: size, ..*headers };
    Some(0)
}

/// What a file loses with a program header, from the least to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    Nothing,
    /// A note that another header describes too.
    RepeatedNote,
    /// The header that describes the table itself.
    OwnTable,
    Note,
    BuildId,
}

/// The index of the entry whose loss costs least.
fn spare_entry(file: &Elf) -> Option<usize> {
    let is_property = |note: &Segment| {
        file.segments.iter().any(|other| other.kind == abi::PT_GNU_PROPERTY && other.offset == note.offset)
    };
    // Only a program needs to find its own table.
    let is_program = file.header.e_entry.get(LE) != 0 || file.segments.iter().any(|other| other.kind == abi::PT_INTERP);
    let loss = |segment: &Segment| match segment.kind {
        abi::PT_NULL => Some(Loss::Nothing),
        abi::PT_NOTE if has_build_id(file, segment) => Some(Loss::BuildId),
        abi::PT_NOTE if is_property(segment) => Some(Loss::RepeatedNote),
        abi::PT_NOTE => Some(Loss::Note),
        abi::PT_PHDR if !is_program => Some(Loss::OwnTable),
        _ => None,
    };
    let candidates = file.segments.iter().enumerate().filter_map(|(index, segment)| Some((loss(segment)?, index)));
    candidates.min().map(|(_, index)| index)
}

fn has_build_id(file: &Elf, segment: &Segment) -> bool {
    let range = segment.offset..segment.offset.saturating_add(segment.file_size);
    file.sections.iter().any(|section| file.name(section) == b".note.gnu.build-id" && range.contains(&section.offset))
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
