//! Frees one entry of the program header table.
//!
//! A new segment takes the place of an entry that says nothing new, or of one of two entries that can be joined.
//! Failing that, the table grows. Where it cannot, an entry goes whose loss is stated.

use anyhow::Result;
use object::{LittleEndian as LE, elf as abi};

use super::grow::{self, Wanted};
use super::notes::{self, Note};
use super::{Elf, Segment, grow_proof};
use crate::support::span::Span;

/// What a file gives up for the entry, when no way is free of cost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PhdrLoss {
    /// A library's `PT_PHDR`, which describes the table itself.
    OwnHeader,
    /// The headers and dynamic tables are mapped with the code, and so become executable.
    SeparateCode,
}

/// An entry that can go.
pub struct FreedPhdr {
    pub index: usize,
    /// The entry that takes over its range, if one has to.
    pub merged: Option<Merged>,
    pub padding: Option<Padding>,
    pub loss: Option<PhdrLoss>,
}

/// An entry of the table, with the range that it has from now on.
pub struct Merged {
    pub index: usize,
    pub segment: Segment,
}

/// Zeros that go into the file, so that two segments lie as far apart there as in memory.
#[derive(Clone, Copy)]
pub struct Padding {
    /// The file offset of the second segment.
    pub at: u64,
    /// The address of the second segment.
    pub address: u64,
    pub len: u64,
}

/// The pages that are about to be dropped.
pub struct Cut {
    /// The index of the segment that holds them.
    pub home: usize,
    pub len: u64,
    /// The step by which parts of the file may move.
    pub alignment: u64,
}

impl PhdrLoss {
    pub fn notice(self) -> &'static str {
        match self {
            PhdrLoss::OwnHeader => "it no longer has a PT_PHDR entry, as GNU ld's libraries have none",
            PhdrLoss::SeparateCode => "its headers now share the code's segment, as with -z noseparate-code",
        }
    }
}

impl FreedPhdr {
    fn at(index: usize) -> FreedPhdr {
        FreedPhdr { index, merged: None, padding: None, loss: None }
    }

    /// The second of two entries, once the first has become `both`.
    fn by_joining(first: usize, second: usize, both: Segment) -> FreedPhdr {
        FreedPhdr { merged: Some(Merged { index: first, segment: both }), ..FreedPhdr::at(second) }
    }
}

/// The entry that costs least.
pub fn find(file: &Elf, cut: &Cut) -> Result<Option<FreedPhdr>> {
    Ok(without_loss(file, cut)?.or_else(|| own_header(file)).or_else(|| joined_code(file, cut.home)))
}

pub fn without_loss(file: &Elf, cut: &Cut) -> Result<Option<FreedPhdr>> {
    match needless_entry(file).or_else(|| joined_notes(file)) {
        None => joined_data(file, cut),
        spare => Ok(spare),
    }
}

/// The file with an unused entry added, and proved. Fails if the table cannot grow.
pub fn with_unused_entry(data: &Span) -> Result<Span> {
    let file = Elf::read(data)?;
    let grown = grow::grow(&file, Wanted { dynamic: file.dynamic()?, more_names: &[], unused_entries: 1 })?;
    grow_proof::prove(data, &grown, None)?;
    Ok(grown)
}

/// The entries of one kind, with their indexes.
fn of_kind(file: &Elf, kind: abi::ProgramType) -> Vec<(usize, &Segment)> {
    file.segments.iter().enumerate().filter(|(_, segment)| segment.kind == kind).collect()
}

/// An unused entry, or a `PT_NOTE` whose whole content `PT_GNU_PROPERTY` describes too.
fn needless_entry(file: &Elf) -> Option<FreedPhdr> {
    let properties = file.segments.iter().find(|segment| segment.kind == abi::PT_GNU_PROPERTY);
    let is_needless = |segment: &Segment| match segment.kind {
        abi::PT_NULL => true,
        abi::PT_NOTE => properties == Some(&Segment { kind: abi::PT_GNU_PROPERTY, ..*segment }),
        _ => false,
    };
    file.segments.iter().position(is_needless).map(FreedPhdr::at)
}

/// Two `PT_NOTE`s, one right after the other, that read the same as one.
fn joined_notes(file: &Elf) -> Option<FreedPhdr> {
    let entries = of_kind(file, abi::PT_NOTE);
    entries.array_windows().find_map(|[(first_index, first), (second_index, second)]| {
        Some(FreedPhdr::by_joining(*first_index, *second_index, notes_as_one(file, first, second)?))
    })
}

fn notes_as_one(file: &Elf, first: &Segment, second: &Segment) -> Option<Segment> {
    let are_adjacent = first.offset.checked_add(first.file_size) == Some(second.offset)
        && first.address.checked_add(first.file_size) == Some(second.address);
    if !are_adjacent || first.flags != second.flags || !is_all_in_file(first) || !is_all_in_file(second) {
        return None;
    }
    let expected = [notes::in_segment(file, first).ok()?, notes::in_segment(file, second).ok()?].concat();
    let mut alignments = vec![first.alignment.max(second.alignment)];
    if !expected.iter().any(Note::instructs_loader) {
        alignments.push(first.alignment.min(second.alignment));
    }
    let size = first.file_size + second.file_size;
    let mut candidates =
        alignments.into_iter().map(|alignment| Segment { file_size: size, memory_size: size, alignment, ..*first });
    candidates.find(|both| {
        both.address.is_multiple_of(both.alignment) && notes::in_segment(file, both).is_ok_and(|read| read == expected)
    })
}

/// Two neighbouring segments with the same permissions. lld and mold write two for data where GNU ld writes one.
fn joined_data(file: &Elf, cut: &Cut) -> Result<Option<FreedPhdr>> {
    let home = &file.segments[cut.home];
    for [(first_index, first), (second_index, second)] in of_kind(file, abi::PT_LOAD).array_windows() {
        let follows_home = *first_index > cut.home && first.offset >= home.offset + home.file_size;
        if !follows_home || first.flags != second.flags || !is_only_padding_between(file, first, second)? {
            continue;
        }
        let distance = second.address - first.address;
        let Some(len) = distance.checked_sub(second.offset - first.offset) else { continue };
        if len.is_multiple_of(cut.alignment) && len <= cut.len.min(cut.alignment.saturating_mul(2)) {
            let both = Segment {
                file_size: distance + second.file_size,
                memory_size: distance + second.memory_size,
                ..**first
            };
            let padding = Some(Padding { at: second.offset, address: second.address, len });
            return Ok(Some(FreedPhdr { padding, ..FreedPhdr::by_joining(*first_index, *second_index, both) }));
        }
    }
    Ok(None)
}

/// Whether only zeros of no section or segment lie between two segments in the file, and a section opens the second.
fn is_only_padding_between(file: &Elf, first: &Segment, second: &Segment) -> Result<bool> {
    let start = first.offset + first.file_size;
    let Some(len) = second.offset.checked_sub(start) else { return Ok(false) };
    let reaches_in = |offset: u64, size: u64| size > 0 && offset < second.offset && offset.saturating_add(size) > start;
    let stored = || file.sections.iter().filter(|section| section.has_bytes());
    Ok(stored().any(|section| section.offset == second.offset)
        && !stored().any(|section| reaches_in(section.offset, section.size))
        && !file.segments.iter().any(|segment| reaches_in(segment.offset, segment.file_size))
        && file.data.part(start, len, "padding")?.skip_zeros(0)?.is_none())
}

/// Only a program needs to find its own table.
fn own_header(file: &Elf) -> Option<FreedPhdr> {
    let is_program = file.header.e_entry.get(LE) != 0 || file.segments.iter().any(|other| other.kind == abi::PT_INTERP);
    let index = file.segments.iter().position(|segment| segment.kind == abi::PT_PHDR && !is_program)?;
    Some(FreedPhdr { loss: Some(PhdrLoss::OwnHeader), ..FreedPhdr::at(index) })
}

/// GNU ld's first segment holds only headers and tables, and the code comes next.
fn joined_code(file: &Elf, home: usize) -> Option<FreedPhdr> {
    let [(headers_index, headers), (code_index, code), ..] = of_kind(file, abi::PT_LOAD)[..] else { return None };
    let has_usual_flags = headers.flags.0 == abi::PF_R.0 && code.flags.0 == abi::PF_R.0 | abi::PF_X.0;
    let distance = code.address - headers.address;
    let lie_alike_in_memory = code.offset.checked_sub(headers.offset) == Some(distance);
    let precedes_home = code_index < home && code.offset + code.file_size <= file.segments[home].offset;
    if !(precedes_home && is_all_in_file(headers) && is_all_in_file(code) && has_usual_flags && lie_alike_in_memory) {
        return None;
    }
    let size = distance + code.file_size;
    let both = Segment { flags: code.flags, file_size: size, memory_size: size, ..*headers };
    Some(FreedPhdr { loss: Some(PhdrLoss::SeparateCode), ..FreedPhdr::by_joining(headers_index, code_index, both) })
}

fn is_all_in_file(segment: &Segment) -> bool {
    segment.file_size == segment.memory_size
}
