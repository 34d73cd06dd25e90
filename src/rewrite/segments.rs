//! Drops the freed pages from a linked ELF file while every address stays what it was.
//!
//! The segment that held them ends early, and what followed them gets a segment of its own. The
//! table of segments cannot grow, and moving it breaks a later `strip` or `patchelf`, so the new
//! segment takes the place of an entry that the loader does not need.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf as abi;

use super::edits::Edits;
use super::{Options, Refusal, not_understood};
use crate::formats::Section;
use crate::formats::binary::elf::{Elf, Segment};
use crate::support::span::Span;

const PAGE: u64 = 4096;

pub fn cut(
    file: &Elf,
    section: &Section,
    content: &Span,
    edits: &mut Edits,
    options: &Options,
    notice: &mut dyn FnMut(&str),
) -> Result<()> {
    let home: usize = home_of(file, section)?;
    let mut table: Vec<Segment> = file.segments.clone();
    let alignment: u64 = file.loads().map(|load| load.alignment).fold(PAGE, u64::max);
    let mut dropped: u64 = (section.data.len() - content.len()) / alignment * alignment;
    let tail: Option<Segment> = tail_of(file, &table[home], section).filter(|_| dropped > 0);
    let spare: Option<usize> = tail.as_ref().and_then(|_| free_entry(file, home, &mut table, notice));
    if tail.is_some() && spare.is_none() {
        if options.must_shrink {
            let cause: &str =
                "it has no spare program header, so no page can be dropped; relink it with -Wl,--build-id";
            return Err(Refusal(cause.to_owned()).into());
        }
        dropped = 0;
    }
    if dropped > 0 {
        let head: &mut Segment = &mut table[home];
        head.file_size = section.data.origin() + content.len() - head.offset;
        head.memory_size = head.file_size;
    }
    if let (Some(tail), Some(spare)) = (tail, spare) {
        table.insert(home + 1, tail);
        table.remove(if spare > home { spare + 1 } else { spare });
    }
    let padding: Span = Span::zeros(section.data.len() - content.len() - dropped);
    edits.replace(section.data.origin(), section.data.len(), Span::join([content.clone(), padding]));
    let records: Vec<u8> = table.iter().flat_map(|segment| record(segment, edits.moved(segment.offset))).collect();
    edits.put(file.header.e_phoff.get(LE), &records);
    Ok(())
}

/// The one segment that touches the section, which must hold all of it and nothing else there.
fn home_of(file: &Elf, section: &Section) -> Result<usize> {
    let (start, end) = (section.data.origin(), section.data.origin() + section.data.len());
    let touches = |offset: u64, size: u64| size > 0 && offset < end && offset.saturating_add(size) > start;
    let mut touching =
        file.segments.iter().enumerate().filter(|(_, segment)| touches(segment.offset, segment.file_size));
    let is_shared: bool =
        file.sections.iter().filter(|other| other.has_bytes() && touches(other.offset, other.size)).count() > 1;
    match (touching.next(), touching.next()) {
        (Some((index, load)), None)
            if load.kind == abi::PT_LOAD
                && !is_shared
                && load.offset <= start
                && load.offset.saturating_add(load.file_size) >= end
                && load.memory_size >= load.file_size
                && load.address.checked_add(load.memory_size).is_some()
                && load.address + (start - load.offset) == section.address =>
        {
            Ok(index)
        }
        _ => Err(not_understood("its GPU code is not simply a part of one segment")),
    }
}

/// The part of the segment after the section, if any section is there.
fn tail_of(file: &Elf, load: &Segment, section: &Section) -> Option<Segment> {
    let rest = section.address + section.data.len()..load.address + load.memory_size;
    let following =
        file.sections.iter().filter(|other| other.is_loaded && other.size > 0 && rest.contains(&other.address));
    let skipped: u64 = (following.map(|other| other.address).min()? - load.address).min(load.file_size);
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
    let can_join: bool =
        [&*headers, &*code].iter().all(|load| load.kind == abi::PT_LOAD && load.file_size == load.memory_size)
            && (headers.flags.0, code.flags.0) == (abi::PF_R.0, abi::PF_R.0 | abi::PF_X.0)
            && code
                .offset
                .checked_sub(headers.offset)
                .is_some_and(|gap| gap >= headers.file_size && Some(gap) == code.address.checked_sub(headers.address));
    if !can_join {
        return None;
    }
    notice("its headers now share the code's segment, as with -z noseparate-code");
    let size: u64 = (code.offset - headers.offset).saturating_add(code.file_size);
    *code = Segment { flags: code.flags, file_size: size, memory_size: size, ..*headers };
    Some(0)
}

/// The entry whose loss costs least.
fn spare_entry(file: &Elf) -> Option<usize> {
    let has = |kind: abi::ProgramType, at: Option<u64>| {
        file.segments.iter().any(|other| other.kind == kind && at.is_none_or(|at| at == other.offset))
    };
    let cost = |segment: &Segment| match segment.kind {
        abi::PT_NULL => Some(0),
        abi::PT_NOTE if has_build_id(file, segment) => Some(4),
        abi::PT_NOTE if has(abi::PT_GNU_PROPERTY, Some(segment.offset)) => Some(1),
        // Only a program that has an interpreter needs to find its own table.
        abi::PT_PHDR if !has(abi::PT_INTERP, None) && file.header.e_entry.get(LE) == 0 => Some(2),
        abi::PT_NOTE => Some(3),
        _ => None,
    };
    file.segments
        .iter()
        .enumerate()
        .filter_map(|(index, segment)| Some((cost(segment)?, index)))
        .min()
        .map(|(_, index)| index)
}

fn has_build_id(file: &Elf, segment: &Segment) -> bool {
    let range = segment.offset..segment.offset.saturating_add(segment.file_size);
    file.sections.iter().any(|section| file.name(section) == b".note.gnu.build-id" && range.contains(&section.offset))
}

fn record(segment: &Segment, offset: u64) -> Vec<u8> {
    let words: [u64; 6] =
        [offset, segment.address, segment.physical_address, segment.file_size, segment.memory_size, segment.alignment];
    [segment.kind.0, segment.flags.0]
        .iter()
        .flat_map(|half| half.to_le_bytes())
        .chain(words.iter().flat_map(|word| word.to_le_bytes()))
        .collect()
}
