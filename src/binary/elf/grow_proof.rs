//! Holds a file in which room was made against the original.
//!
//! Both are read with the ordinary readers, and nothing is taken from the editor. Every old byte must be the same
//! unless a check here has accounted for it. A table that has moved keeps its bytes, and names are only appended, so
//! symbols, versions, hashes and relocations mean what they meant.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};

use super::grow::MOVABLE_TABLES;
use super::{Dynamic, Elf, ElfSection, PAGE, Segment};
use crate::binary::Binary;
use crate::binary::proof::field;
use crate::binary::regions::Regions;
use crate::support::os;
use crate::support::span::Span;

/// The two files.
struct ElfPair {
    old: Elf,
    new: Elf,
    /// How far the bytes after the old file's last segment have moved.
    shift: u64,
}

/// Checks that `new` has all that `old` had, and the same search path unless another is given. The error names the
/// first thing that differs.
pub fn prove(old: &Span, new: &Span, search_path: Option<&[u8]>) -> Result<()> {
    let shift = new.len().checked_sub(old.len()).context("it has become shorter")?;
    let files = ElfPair { old: Elf::read(old)?, new: Elf::read(new)?, shift };
    // No two parts overlap, so what excuses a change in one cannot hide a change in another.
    Regions::of(&Binary::Elf(Elf::read(new)?))?;
    ensure!(old.skip_zeros(files.old.extent())?.is_none(), "it has appended data");
    ensure!(files.old.sections.len() == files.new.sections.len(), "the number of sections has changed");
    files.check_loads()?;
    let mut excused = files.check_headers()?;
    for index in 0..files.old.sections.len() {
        excused.extend(files.check_section(index)?);
    }
    files.check_descriptions()?;
    files.check_dynamic(search_path)?;

    let loaded_end = files.old.loaded_end();
    let added = loaded_end..loaded_end + shift;
    let without_added = Span::join([new.part(0, added.start, "a segment")?, new.rest(added.end, "a section")?]);
    let as_in_old = |offset: u64| if offset >= added.end { offset - shift } else { offset.min(added.start) };
    let excused = excused.iter().map(|range| as_in_old(range.start)..as_in_old(range.end));
    check_same(old, &without_added, excused.collect(), "the file")
}

impl ElfPair {
    /// The old segments are as they were. One more may follow, which holds no code.
    fn check_loads(&self) -> Result<()> {
        let (old, new): (Vec<&Segment>, Vec<&Segment>) = (self.old.loads().collect(), self.new.loads().collect());
        ensure!(new.starts_with(&old) && self.new.has_orderly_loads(), "a segment is lost or changed");
        let added = match new[old.len()..] {
            [] => return Ok(()),
            [added] => added,
            _ => bail!("it has several new segments"),
        };
        let step = self.old.page_size();
        ensure!(
            added.alignment == step
                && added.offset % step == added.address % step
                && old.iter().all(|load| load.memory_end() <= added.address - added.address % step),
            "the new segment has no pages of its own"
        );
        let holds_dynamic = |row: &Segment| row.kind == abi::PT_DYNAMIC && added.offset_of(row.address).is_some();
        let flags = if self.new.segments.iter().any(holds_dynamic) { abi::PF_R | abi::PF_W } else { abi::PF_R };
        ensure!(added.memory_size == added.file_size, "the new segment has the wrong size");
        ensure!(added.flags == flags, "the new segment has the wrong permissions");
        Ok(())
    }

    /// Returns the ranges of the new file that hold the program headers and say where the tables are.
    fn check_headers(&self) -> Result<Vec<Range<u64>>> {
        let table = self.new.header.e_phoff.get(LE);
        let size = (self.new.segments.len() * size_of::<ProgramHeader64<LE>>()) as u64;
        for own in self.new.segments.iter().filter(|segment| segment.kind == abi::PT_PHDR) {
            let is_right = own.offset == table && own.file_size == size && own.memory_size == size;
            ensure!(is_right && self.is_loaded(own.address, table, size), "PT_PHDR does not lead to its headers");
        }
        let sections = self.old.header.e_shoff.get(LE);
        ensure!(self.new.header.e_shoff.get(LE) == self.shifted(sections), "its section table is misplaced");
        Ok(vec![
            field::<u16>(0, offset_of!(FileHeader64<LE>, e_phnum)),
            field::<u64>(0, offset_of!(FileHeader64<LE>, e_shoff)),
            table..table + size,
        ])
    }

    /// Returns the ranges of the new file that it has checked.
    fn check_section(&self, index: usize) -> Result<Vec<Range<u64>>> {
        let (old, new) = (&self.old.sections[index], &self.new.sections[index]);
        let name = format!("section {}", os::printable(self.old.name(old)));
        let row = self.new.section_header_at(index);
        let mut checked = vec![field::<u64>(row, offset_of!(SectionHeader64<LE>, sh_offset))];
        let has_moved = old.address != new.address;
        if has_moved {
            ensure!(self.may_move(old)?, "{name} has moved");
            let is_aligned = new.address.is_multiple_of(old.alignment.max(1));
            ensure!(is_aligned && self.is_loaded(new.address, new.offset, new.size), "{name} is not at its address");
            checked.push(field::<u64>(row, offset_of!(SectionHeader64<LE>, sh_addr)));
            if matches!(old.kind, abi::SHT_STRTAB | abi::SHT_DYNAMIC) {
                ensure!(self.loaders_size(new)? == Some(new.size), "{name} has the wrong size");
                checked.push(field::<u64>(row, offset_of!(SectionHeader64<LE>, sh_size)));
            }
        } else {
            let offset = if old.is_loaded { old.offset } else { self.shifted(old.offset) };
            ensure!(new.offset == offset, "{name} is misplaced");
        }
        if has_moved || old.is_symbol_table() || old.kind == abi::SHT_DYNAMIC {
            let bytes = self.new.bytes_of(new)?;
            if old.kind != abi::SHT_DYNAMIC {
                let values = if old.is_symbol_table() { self.check_symbols(index)? } else { Vec::new() };
                check_same(&self.old.bytes_of(old)?, &bytes, values, &name)?;
            }
            checked.push(bytes.origin()..bytes.origin() + bytes.len());
        }
        Ok(checked)
    }

    /// The size that the loader takes the new file's names or dynamic entries to have.
    fn loaders_size(&self, section: &ElfSection) -> Result<Option<u64>> {
        Ok(match section.kind {
            abi::SHT_STRTAB => self.new.dynamic()?.value(abi::DT_STRSZ),
            _ => self.new.segments.iter().find(|row| row.kind == abi::PT_DYNAMIC).map(|row| row.file_size),
        })
    }

    /// Whether the loader finds a section through a program header or a dynamic entry.
    fn may_move(&self, section: &ElfSection) -> Result<bool> {
        let dynamic = self.old.dynamic()?;
        let is_interpreter = |row: &Segment| row.kind == abi::PT_INTERP && row.address == section.address;
        Ok(matches!(section.kind, abi::SHT_NOTE | abi::SHT_DYNAMIC)
            || self.old.segments.iter().any(is_interpreter)
            || MOVABLE_TABLES.iter().any(|&tag| dynamic.value(tag) == Some(section.address)))
    }

    /// Returns the values that have followed their sections, as ranges of the table.
    fn check_symbols(&self, table: usize) -> Result<Vec<Range<u64>>> {
        let mut values = Vec::new();
        for (old, new) in self.old.symbols(table)?.iter().zip(self.new.symbols(table)?) {
            let home = old.section.and_then(|index| self.old.sections.get(index).zip(self.new.sections.get(index)));
            let expected = home.and_then(|(before, after)| followed(before, after, old.value)).unwrap_or(old.value);
            ensure!(new.value == expected, "a symbol has not followed its section");
            if new.value != old.value {
                values.push(field::<u64>(old.at - self.old.sections[table].offset, offset_of!(Sym64<LE>, st_value)));
            }
        }
        Ok(values)
    }

    /// Checks the program headers that describe a range without loading it.
    fn check_descriptions(&self) -> Result<()> {
        let describes = |segment: &&Segment| !matches!(segment.kind, abi::PT_LOAD | abi::PT_NULL);
        let old: Vec<&Segment> = self.old.segments.iter().filter(describes).collect();
        let new: Vec<&Segment> = self.new.segments.iter().filter(describes).collect();
        ensure!(old.len() == new.len(), "a program header is lost or added");
        for (old, new) in old.into_iter().zip(new) {
            let resized = Segment { file_size: new.file_size, memory_size: new.memory_size, ..*old };
            let placed = |row: &Segment| Segment {
                offset: new.offset,
                address: new.address,
                physical_address: new.physical_address,
                ..*row
            };
            let has_followed = new.address == self.followed(old.address)
                && (new == old || self.is_loaded(new.address, new.offset, new.file_size));
            let is_right = match old.kind {
                _ if self.old.is_stale(old) => new == old,
                abi::PT_PHDR => *new == resized,
                abi::PT_DYNAMIC if new.address != old.address => {
                    has_followed && *new == placed(&resized) && new.memory_size == new.file_size
                }
                abi::PT_DYNAMIC => has_followed && new == old,
                abi::PT_NOTE | abi::PT_GNU_PROPERTY | abi::PT_INTERP => {
                    let bytes = |file: &Elf, row: &Segment| file.data.part(row.offset, row.file_size, "a segment");
                    has_followed
                        && *new == placed(old)
                        && bytes(&self.old, old)?.equals(&bytes(&self.new, new)?)?
                        && (new.offset + new.file_size <= PAGE || old.offset + old.file_size > PAGE)
                }
                _ => new == old,
            };
            ensure!(is_right, "its program header of type {:#x} has changed", old.kind.0);
        }
        Ok(())
    }

    /// Checks the dynamic entries, and the tables that they lead the loader to.
    fn check_dynamic(&self, search_path: Option<&[u8]>) -> Result<()> {
        let (old, new) = (self.old.dynamic()?, self.new.dynamic()?);
        let segment = self.new.segments.iter().find(|segment| segment.kind == abi::PT_DYNAMIC);
        let end = size_of_val(&new.0[..]) as u64;
        ensure!(segment.is_some_and(|segment| end < segment.file_size), "its dynamic entries have no end");
        let names = names_of(&self.new, &new)?;
        check_same(&names_of(&self.old, &old)?, &names, Vec::new(), "the table of names")?;

        let is_path = |tag: abi::DynamicTag| search_path.is_some() && matches!(tag, abi::DT_RPATH | abi::DT_RUNPATH);
        // The count of relative relocations only saves the loader a test for each.
        let is_dropped = |tag| search_path.is_some() && tag == abi::DT_RELACOUNT && new.value(tag).is_none();
        let others = |dynamic: &Dynamic| -> Vec<(abi::DynamicTag, u64)> {
            let entries = dynamic.0.iter().map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)));
            entries.filter(|&(tag, _)| tag != abi::DT_STRSZ && !is_path(tag) && !is_dropped(tag)).collect()
        };
        let mut expected = others(&old);
        for (_, address) in expected.iter_mut().filter(|(tag, _)| MOVABLE_TABLES.contains(tag)) {
            *address = self.followed(*address);
        }
        ensure!(others(&new) == expected, "its dynamic entries differ");

        let Some(search_path) = search_path else { return Ok(()) };
        let is_old_style =
            |dynamic: &Dynamic| dynamic.value(abi::DT_RPATH).is_some() && dynamic.value(abi::DT_RUNPATH).is_none();
        let paths: Vec<u64> = new.values(abi::DT_RPATH).chain(new.values(abi::DT_RUNPATH)).collect();
        ensure!(!paths.is_empty() && is_old_style(&old) == is_old_style(&new), "its search path has the wrong tag");
        let text = [search_path, b"\0"].concat();
        for at in paths {
            ensure!(names.rest(at, "the search path")?.head(text.len() as u64)? == text, "its search path is wrong");
        }
        Ok(())
    }

    /// Whether the new file's loader maps `size` bytes from `offset` at `address`.
    fn is_loaded(&self, address: u64, offset: u64, size: u64) -> bool {
        self.new.at_address(address).is_some_and(|bytes| bytes.origin() == offset && bytes.len() >= size)
    }

    /// The new address of what was at `address`.
    fn followed(&self, address: u64) -> u64 {
        let mut sections = self.old.sections.iter().zip(&self.new.sections);
        sections.find_map(|(old, new)| followed(old, new, address)).unwrap_or(address)
    }

    /// The new file offset of something that is not loaded.
    fn shifted(&self, offset: u64) -> u64 {
        if offset < self.old.loaded_end() { offset } else { offset.saturating_add(self.shift) }
    }
}

/// The new address of what was at `address`, if that is in this section and the section has moved.
fn followed(old: &ElfSection, new: &ElfSection, address: u64) -> Option<u64> {
    let skipped = address.checked_sub(old.address).filter(|&skipped| skipped < old.size)?;
    (old.address != new.address).then_some(new.address.wrapping_add(skipped))
}

/// The table of names, as the loader finds it.
fn names_of(file: &Elf, dynamic: &Dynamic) -> Result<Span> {
    let table = file.dynamic_table(dynamic, abi::DT_STRTAB).context("its table of names is not loaded")?;
    table.part(0, dynamic.value(abi::DT_STRSZ).unwrap_or(0), "the table of names")
}

/// Checks that `new` begins with the bytes of `old`, but for the excused ranges.
fn check_same(old: &Span, new: &Span, mut excused: Vec<Range<u64>>, what: &str) -> Result<()> {
    excused.push(old.len()..old.len());
    excused.sort_by_key(|range| range.start);
    let mut start = 0;
    for range in excused {
        if let Some(len) = range.start.checked_sub(start) {
            let is_same = old.part(start, len, what)?.equals(&new.part(start, len, what)?)?;
            ensure!(is_same, "{what} differs between offsets {start:#x} and {:#x}", range.start);
        }
        start = start.max(range.end);
    }
    Ok(())
}
