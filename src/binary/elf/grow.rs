//! Makes room in a linked file for more program headers, dynamic entries and names.
//!
//! The program header table grows where it is, because moving it breaks a later `strip` or `patchelf`. The notes and
//! the interpreter's name slide along behind it, and so stay in the first page, which a core dump keeps. The loader's
//! tables that are in the way, or too small, are copied to a new last segment. No code or data changes its address.
//!
//! The builder of the `object` crate, on which the ELF editors among the crates rest, cannot do this: it writes the
//! tables anew, and leaves out versions that no symbol uses and the hashes of a program's imported functions.

use std::collections::BTreeMap;
use std::mem::offset_of;

use anyhow::{Context, Result, bail, ensure};
use object::elf::{self as abi, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::{LittleEndian as LE, pod};

use super::symbols::SymbolTable;
use super::{Dynamic, Elf, ElfSection, MAX_SEGMENTS, PAGE, Segment, notes};
use crate::binary::edits::Edits;
use crate::support::os;
use crate::support::span::Span;

const ROW: u64 = size_of::<ProgramHeader64<LE>>() as u64;
/// No real address, size or alignment comes near it, and sums of numbers below it cannot overflow.
const MAX_NUMBER: u64 = 1 << 48;

/// The tags of the tables that only the dynamic segment points to.
pub const MOVABLE_TABLES: [abi::DynamicTag; 7] =
    [abi::DT_HASH, abi::DT_GNU_HASH, abi::DT_SYMTAB, abi::DT_STRTAB, abi::DT_VERSYM, abi::DT_VERDEF, abi::DT_VERNEED];

/// What the file is to have.
pub struct Wanted<'a> {
    /// All its dynamic entries, with the addresses and sizes that the tables have now.
    pub dynamic: Dynamic,
    /// What to append to the table of names.
    pub more_names: &'a [u8],
    /// How many `PT_NULL` entries to add.
    pub unused_entries: u64,
}

/// The sections that make way for more program headers, by their indexes.
#[derive(Default)]
struct Clearing {
    new_rows: u64,
    /// They move on by as much as the table grows.
    sliding: Vec<usize>,
    /// They go to the new segment.
    leaving: Vec<usize>,
}

/// Where a section is from now on.
#[derive(Clone, Copy)]
struct Place {
    offset: u64,
    address: u64,
    size: u64,
}

/// The new places, by section index.
type Places = BTreeMap<usize, Place>;

/// The file with what is wanted. The error says what stands in the way.
pub fn grow(file: &Elf, wanted: Wanted) -> Result<Span> {
    check_numbers(file)?;
    let dynamic_index = dynamic_section(file)?;
    let names_index = names_section(file, &wanted.dynamic)?;
    let dynamic_size = ((wanted.dynamic.0.len() + 1) * size_of::<Dyn64<LE>>()) as u64;
    let names_size = file.sections[names_index].size + wanted.more_names.len() as u64;
    let mut longer = BTreeMap::from([(dynamic_index, dynamic_size), (names_index, names_size)]);
    longer.retain(|&index, size| *size > file.sections[index].size);

    let mut clearing = clear(file, &wanted.dynamic, wanted.unused_entries)?;
    if !clearing.leaving.is_empty() || !longer.is_empty() {
        clearing = clear(file, &wanted.dynamic, wanted.unused_entries + 1)?;
    }
    let mut leaving: BTreeMap<usize, u64> =
        clearing.leaving.iter().map(|&index| (index, file.sections[index].size)).collect();
    leaving.extend(longer);
    // The loader writes to the dynamic entries.
    let flags = if leaving.contains_key(&dynamic_index) { abi::PF_R | abi::PF_W } else { abi::PF_R };
    let (added, mut places) = new_segment(file, &leaving, flags);
    for &index in &clearing.sliding {
        let ElfSection { offset, address, size, .. } = file.sections[index];
        let step = clearing.new_rows * ROW;
        places.insert(index, Place { offset: offset + step, address: address + step, size });
    }

    let entries = followed_entries(file, &wanted.dynamic, &places, names_size);
    let content = |index: usize| -> Result<Span> {
        let old = file.bytes_of(&file.sections[index])?;
        Ok(match index {
            _ if index == names_index => Span::join([old, wanted.more_names.to_vec().into()]),
            _ if index == dynamic_index => {
                Span::join([entries.clone(), Span::zeros(old.len().max(dynamic_size) - entries.len())])
            }
            _ => old,
        })
    };
    let mut edits = Edits::new(&file.data);
    let mut overwritten: Vec<(u64, Span)> = Vec::new();
    for &index in &clearing.sliding {
        overwritten.push((places[&index].offset, content(index)?));
    }
    if !leaving.contains_key(&dynamic_index) {
        overwritten.push((file.sections[dynamic_index].offset, content(dynamic_index)?));
    }
    for (at, bytes) in overwritten {
        edits.put(at, &bytes.to_vec()?);
    }
    if let Some(added) = &added {
        let parts = leaving.keys().map(|&index| Ok((places[&index].offset, content(index)?)));
        insert_segment(file, added, parts.collect::<Result<_>>()?, &mut edits);
    }
    put_segments(file, &places, added, wanted.unused_entries, &mut edits);
    put_sections(file, &places, &mut edits);
    with_followed_symbols(file, &places, &edits.apply()?)
}

fn check_numbers(file: &Elf) -> Result<()> {
    let alignments = file.sections.iter().map(|section| section.alignment);
    let mut alignments = alignments.chain(file.loads().map(|load| load.alignment));
    let of_sections = file.sections.iter().flat_map(|section| [section.offset, section.address, section.size]);
    let of_segments = file.segments.iter().flat_map(|row| [row.offset, row.address, row.file_size, row.memory_size]);
    ensure!(
        file.segments.len() < MAX_SEGMENTS
            && alignments.all(|step| step == 0 || (step.is_power_of_two() && step <= u32::MAX.into()))
            && of_sections.chain(of_segments).all(|number| number < MAX_NUMBER),
        "its tables hold absurd numbers"
    );
    ensure!(file.has_orderly_loads(), "its segments overlap or are out of order");
    Ok(())
}

fn dynamic_section(file: &Elf) -> Result<usize> {
    let segment = file.segments.iter().find(|segment| segment.kind == abi::PT_DYNAMIC);
    let segment = segment.context("it is not linked dynamically")?;
    ensure!(!file.sections.is_empty(), "its section table is stripped");
    let is_it = |section: &ElfSection| {
        section.kind == abi::SHT_DYNAMIC && section.offset == segment.offset && section.size <= segment.file_size
    };
    file.sections.iter().position(is_it).context("no section holds its dynamic entries")
}

/// The index of the section that holds the dynamic entries' names.
pub fn names_section(file: &Elf, dynamic: &Dynamic) -> Result<usize> {
    let is_it = |section: &ElfSection| {
        section.kind == abi::SHT_STRTAB
            && section.is_loaded
            && dynamic.value(abi::DT_STRTAB) == Some(section.address)
            && dynamic.value(abi::DT_STRSZ).is_some_and(|size| size <= section.size)
    };
    file.sections.iter().position(is_it).context("no section holds the names of its dynamic entries")
}

/// Finds what has to move so that the table can have `new_rows` more.
fn clear(file: &Elf, dynamic: &Dynamic, new_rows: u64) -> Result<Clearing> {
    let mut clearing = Clearing { new_rows, ..Clearing::default() };
    if new_rows == 0 {
        return Ok(clearing);
    }
    let table = file.header.e_phoff.get(LE);
    let step = new_rows * ROW;
    let table_end = table + file.segments.len() as u64 * ROW + step;
    let home = file.loads().find(|load| load.offset <= table && table_end <= load.offset + load.file_size);
    let home = home.context("no segment has room for its program headers")?;
    let home_end = home.offset + home.file_size;
    // patchelf adds a row for itself and one for each note. It looks for what is in their way in the order of the
    // section table, and so overlooks whatever is listed after a section that has left.
    let note_count = file.sections.iter().filter(|section| section.kind == abi::SHT_NOTE).count() as u64;
    let patchelfs_end = table_end + (1 + note_count) * ROW;

    let mut following: Vec<(usize, &ElfSection)> = file.sections.iter().enumerate().collect();
    following.retain(|(_, section)| section.has_bytes() && (table..home_end).contains(&section.offset));
    following.sort_by_key(|(_, section)| section.offset);
    let mut needed_end = table_end;
    for (index, section) in following {
        let is_table = MOVABLE_TABLES.iter().any(|&tag| dynamic.value(tag) == Some(section.address));
        if is_table && section.offset < needed_end.max(patchelfs_end) {
            clearing.leaving.push(index);
        } else if section.offset < needed_end {
            let name = os::printable(file.name(section));
            ensure!(may_move(file, section)?, "section {name} follows its program headers, and must stay");
            let end = group_end(file, section);
            if table < PAGE && section.kind != abi::SHT_DYNAMIC {
                ensure!(end + step <= home_end && section.alignment <= 8, "there is no room for section {name}");
                clearing.sliding.push(index);
                needed_end = end + step;
            } else {
                clearing.leaving.push(index);
                needed_end = needed_end.max(end);
            }
        }
    }
    Ok(clearing)
}

/// Whether it is found through a program header at most, and nothing else is known to depend on its address.
fn may_move(file: &Elf, section: &ElfSection) -> Result<bool> {
    if section.kind == abi::SHT_NOTE {
        check_unnamed(file, section)?;
        return Ok(notes::in_section(file, section)?.iter().all(notes::Note::may_move));
    }
    let is_its_header =
        |row: &Segment| matches!(row.kind, abi::PT_INTERP | abi::PT_DYNAMIC) && row.offset == section.offset;
    Ok(file.segments.iter().any(is_its_header))
}

/// The end of a section, or of the notes that share a program header with it, which must stay together.
fn group_end(file: &Elf, section: &ElfSection) -> u64 {
    let earlier_notes = file.segments.iter().filter(|row| row.kind == abi::PT_NOTE && row.offset <= section.offset);
    earlier_notes.map(|row| row.offset + row.file_size).fold(section.offset + section.size, u64::max)
}

/// Code can reach a note through a symbol, as with a linker script that names the build id.
fn check_unnamed(file: &Elf, note: &ElfSection) -> Result<()> {
    for kind in [abi::SHT_SYMTAB, abi::SHT_DYNSYM] {
        let Some(table) = SymbolTable::read(file, kind)? else { continue };
        for symbol in table.of_kinds(&[abi::STT_NOTYPE, abi::STT_OBJECT])? {
            // glibc's label for its note, and the marks that Arm's assemblers put on data.
            let is_label = matches!(symbol.name, b"__abi_tag" | [b'$', ..]);
            let is_loaded =
                symbol.section.and_then(|index| file.sections.get(index)).is_some_and(|home| home.is_loaded);
            if is_loaded && !is_label && (note.address..note.address + note.size).contains(&symbol.value) {
                bail!("symbol {} points into a note that would have to move", os::printable(symbol.name));
            }
        }
    }
    Ok(())
}

/// Lays out sections of these sizes after all that is loaded, in the order that they had. `None` if there are none.
fn new_segment(file: &Elf, sizes: &BTreeMap<usize, u64>, flags: abi::ProgramFlags) -> (Option<Segment>, Places) {
    let mut in_order: Vec<(usize, &ElfSection)> = sizes.keys().map(|&index| (index, &file.sections[index])).collect();
    in_order.sort_by_key(|(_, section)| section.offset);
    let alignment = file.page_size();
    let start = file.loaded_end().next_multiple_of(in_order.first().map_or(1, |(_, first)| first.alignment.max(8)));
    let address =
        file.loads().map(Segment::memory_end).fold(0, u64::max).next_multiple_of(alignment) + start % alignment;
    let mut places = Places::new();
    let mut end = start;
    for (index, section) in in_order {
        let offset = end.next_multiple_of(section.alignment.max(1));
        places.insert(index, Place { offset, address: address + (offset - start), size: sizes[&index] });
        end = offset + sizes[&index];
    }
    let size = end - start;
    let segment = Segment {
        kind: abi::PT_LOAD,
        flags,
        offset: start,
        address,
        physical_address: address,
        file_size: size,
        memory_size: size,
        alignment,
    };
    ((!places.is_empty()).then_some(segment), places)
}

/// Puts the segment's parts, which are given by their offsets, before the sections that are not loaded.
fn insert_segment(file: &Elf, segment: &Segment, parts: BTreeMap<u64, Span>, edits: &mut Edits) {
    let at = file.loaded_end();
    let mut pieces = Vec::new();
    let mut end = at;
    for (offset, part) in parts {
        let padding = Span::zeros(offset.saturating_sub(end));
        end = offset + part.len();
        pieces.extend([padding, part]);
    }
    let unloaded = file.sections.iter().filter(|section| !section.is_loaded);
    let alignment = unloaded.map(|section| section.alignment.min(PAGE)).fold(8, u64::max);
    let len = segment.offset + segment.file_size - at;
    pieces.push(Span::zeros(len.next_multiple_of(alignment) - len));
    edits.insert(at, Span::join(pieces));
}

/// The bytes of the dynamic entries, with the tables' new addresses.
fn followed_entries(file: &Elf, dynamic: &Dynamic, places: &Places, names_size: u64) -> Span {
    let mut entries = dynamic.0.clone();
    for entry in &mut entries {
        let (tag, value) = (entry.d_tag.get(LE), entry.d_val.get(LE));
        let place = places.iter().find(|(index, _)| file.sections[**index].address == value);
        match place {
            Some((_, place)) if MOVABLE_TABLES.contains(&tag) => entry.d_val.set(LE, place.address),
            _ if tag == abi::DT_STRSZ => entry.d_val.set(LE, names_size),
            _ => {}
        }
    }
    pod::bytes_of_slice(&entries).to_vec().into()
}

fn put_segments(file: &Elf, places: &Places, added: Option<Segment>, unused_entries: u64, edits: &mut Edits) {
    let mut table = file.segments.clone();
    let after_loads = table.iter().rposition(|segment| segment.kind == abi::PT_LOAD).map_or(0, |last| last + 1);
    table.splice(after_loads..after_loads, added);
    let count = table.len() as u64 + unused_entries;
    for segment in table.iter_mut().filter(|segment| !file.is_stale(segment)) {
        let place = places.iter().find(|(index, _)| file.sections[**index].offset == segment.offset);
        match (segment.kind, place) {
            (abi::PT_PHDR, _) => (segment.file_size, segment.memory_size) = (count * ROW, count * ROW),
            (abi::PT_NOTE | abi::PT_GNU_PROPERTY | abi::PT_INTERP | abi::PT_DYNAMIC, Some((_, place))) => {
                segment.offset = place.offset;
                (segment.address, segment.physical_address) = (place.address, place.address);
                if segment.kind == abi::PT_DYNAMIC {
                    (segment.file_size, segment.memory_size) = (place.size, place.size);
                }
            }
            _ => {}
        }
    }
    let mut rows: Vec<u8> = table.iter().flat_map(Segment::row).collect();
    rows.resize((count * ROW) as usize, 0);
    edits.put(file.header.e_phoff.get(LE), &rows);
    edits.put(offset_of!(FileHeader64<LE>, e_phnum) as u64, &(count as u16).to_le_bytes());
}

fn put_sections(file: &Elf, places: &Places, edits: &mut Edits) {
    for (index, section) in file.sections.iter().enumerate() {
        let field = |offset: usize| file.section_header_at(index) + offset as u64;
        let offset_field = field(offset_of!(SectionHeader64<LE>, sh_offset));
        if let Some(place) = places.get(&index) {
            edits.put_u64(field(offset_of!(SectionHeader64<LE>, sh_addr)), place.address);
            edits.put_u64(offset_field, place.offset);
            edits.put_u64(field(offset_of!(SectionHeader64<LE>, sh_size)), place.size);
        } else if !section.is_loaded {
            edits.put_u64(offset_field, edits.moved(section.offset));
        }
    }
    edits.put_u64(offset_of!(FileHeader64<LE>, e_shoff) as u64, edits.moved(file.header.e_shoff.get(LE)));
}

/// Patches the symbols of the sections that have moved. It comes last, because their table may have moved too.
fn with_followed_symbols(old: &Elf, places: &Places, data: &Span) -> Result<Span> {
    let file = Elf::read(data)?;
    let mut edits = Edits::new(data);
    for (table, _) in file.sections.iter().enumerate().filter(|(_, section)| section.is_symbol_table()) {
        for symbol in file.symbols(table)? {
            let Some((&index, place)) = symbol.section.and_then(|index| places.get_key_value(&index)) else { continue };
            let section = &old.sections[index];
            if let Some(skipped) = symbol.value.checked_sub(section.address).filter(|&skipped| skipped < section.size) {
                edits.put_u64(symbol.at + offset_of!(Sym64<LE>, st_value) as u64, place.address + skipped);
            }
        }
    }
    edits.apply()
}
