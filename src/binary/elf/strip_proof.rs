//! Holds a code object without its debug sections against the original.

use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Result, ensure};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, ProgramHeader64, SHT_SYMTAB, SectionHeader64, Sym64};

use super::strip::{has_index_in_info, is_debug};
use super::{Elf, ElfSection};
use crate::support::os;
use crate::support::span::Span;

const HEADER_SIZE: usize = size_of::<FileHeader64<LE>>();
/// The fields of the ELF header that describe the section table. No kernel reads them.
const TABLE_FIELDS: [Range<usize>; 2] = [
    offset_of!(FileHeader64<LE>, e_shoff)..offset_of!(FileHeader64<LE>, e_flags),
    offset_of!(FileHeader64<LE>, e_shnum)..HEADER_SIZE,
];

/// Checks that every byte that gets loaded is unchanged, and that every section but the debug ones is.
pub fn prove(old: &Span, new: &Span) -> Result<()> {
    let old = Elf::read(&old.as_file())?;
    let new = Elf::read(&new.as_file())?;
    ensure!(header(&old)? == header(&new)?, "the ELF header differs");
    let table_size = old.segments.len() * size_of::<ProgramHeader64<LE>>();
    let table_end = old.header.e_phoff.get(LE).saturating_add(table_size as u64);
    let ends = old.segments.iter().map(|segment| segment.offset.saturating_add(segment.file_size));
    let loaded_size = ends.fold(table_end, u64::max).saturating_sub(HEADER_SIZE as u64);
    let loaded = |file: &Elf| file.data.part(HEADER_SIZE as u64, loaded_size, "what is loaded");
    ensure!(loaded(&old)?.equals(&loaded(&new)?)?, "what is loaded differs");

    let kept: Vec<usize> = (0..old.sections.len()).filter(|&index| !is_debug(&old, &old.sections[index])).collect();
    ensure!(kept.len() == new.sections.len(), "the number of sections is wrong");
    let pair = StrippedPair { old: &old, new: &new, kept: &kept };
    for (new_index, &old_index) in kept.iter().enumerate() {
        let name = os::printable(old.name(&old.sections[old_index]));
        ensure!(pair.has_same_section(old_index, new_index)?, "section {name} differs");
    }
    let trailer = |file: &Elf| file.data.rest(file.extent(), "the end");
    ensure!(trailer(&old)?.equals(&trailer(&new)?)?, "what follows the code object differs");
    Ok(())
}

fn header(file: &Elf) -> Result<[u8; HEADER_SIZE]> {
    let mut bytes: [u8; HEADER_SIZE] = file.data.get(0, "the ELF header")?;
    for field in TABLE_FIELDS {
        bytes[field].fill(0);
    }
    Ok(bytes)
}

struct StrippedPair<'a> {
    old: &'a Elf,
    new: &'a Elf,
    /// For each new section, its old index.
    kept: &'a [usize],
}

impl StrippedPair<'_> {
    fn is_same_index(&self, old: usize, new: usize) -> bool {
        self.kept.get(new) == Some(&old)
    }

    fn has_same_section(&self, old_index: usize, new_index: usize) -> Result<bool> {
        let old = &self.old.sections[old_index];
        let new = &self.new.sections[new_index];
        let has_same_info =
            if has_index_in_info(old) { self.is_same_index(old.info, new.info) } else { old.info == new.info };
        let has_same_row = fixed_fields(self.old, old_index)? == fixed_fields(self.new, new_index)?
            && self.old.name(old) == self.new.name(new)
            && (!old.is_loaded || old.offset == new.offset)
            && self.is_same_index(old.link, new.link)
            && has_same_info;
        Ok(has_same_row && self.has_same_content(old, new)?)
    }

    fn has_same_content(&self, old: &ElfSection, new: &ElfSection) -> Result<bool> {
        let old_bytes = self.old.bytes_of(old)?;
        let new_bytes = self.new.bytes_of(new)?;
        if old.kind != SHT_SYMTAB {
            return Ok(old_bytes.equals(&new_bytes)?);
        }
        for (old, new) in old_bytes.records::<Sym64<LE>>().zip(new_bytes.records::<Sym64<LE>>()) {
            let old = old?.value;
            let new = new?.value;
            let (old_index, new_index) = (old.st_shndx.get(LE).0, new.st_shndx.get(LE).0);
            let is_special = usize::from(old_index) >= self.old.sections.len();
            let has_same_section = if is_special {
                old_index == new_index
            } else {
                self.is_same_index(old_index.into(), new_index.into())
            };
            if !has_same_section || object::bytes_of(&Sym64 { st_shndx: old.st_shndx, ..new }) != object::bytes_of(&old)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A section's row without the fields that may change.
fn fixed_fields(file: &Elf, index: usize) -> Result<Vec<u8>> {
    let at = file.header.e_shoff.get(LE) + (index * size_of::<SectionHeader64<LE>>()) as u64;
    let mut row: SectionHeader64<LE> = file.data.get(at, "the section table")?;
    row.sh_offset.set(LE, 0);
    row.sh_link.set(LE, 0);
    row.sh_info.set(LE, 0);
    Ok(object::bytes_of(&row).to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binary::elf::strip::{Stripped, strip};

    /// A code object with `.text`, which is loaded, then `.debug_x`, `.note`, and the names of these.
    fn with_debug_section() -> Vec<u8> {
        let mut file = vec![0; 0x300];
        let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
        put(0, b"\x7fELF\x02\x01\x01\x40\x02");
        put(16, &[3, 0, 224, 0]);
        put(32, &words(&[0x40, 0x1C0]));
        put(54, &[56, 0, 1, 0, 64, 0, 5, 0, 4, 0]);
        put(0x40, &words(&[1, 0, 0, 0, 0x100, 0x100, 0x1000]));
        put(0x80, &[[1; 0x80], [2; 0x80]].concat());
        put(0x180, &[3; 0x10]);
        put(0x190, b"\0.text\0.debug_x\0.note\0");
        let rows = [(1, 2, 0x80, 0x80), (7, 0, 0x100, 0x80), (16, 0, 0x180, 0x10), (0, 0, 0x190, 0x30)];
        for (index, (name, flags, at, size)) in rows.into_iter().enumerate() {
            put(0x200 + 64 * index, &words(&[name | 1 << 32, flags, 0, at, size]));
        }
        file
    }

    #[test]
    fn a_change_to_any_byte_of_the_result_is_found() {
        let old = Span::from(with_debug_section());
        let Stripped::To(new) = strip(&old).unwrap() else { panic!("it has a debug section") };
        let new = new.to_vec().unwrap();
        assert_eq!(new.len(), 0x300 - 0x80 - 64);
        prove(&old, &new.clone().into()).unwrap();
        assert!(prove(&old, &old).is_err());
        // The first row of the section table is empty, and its offset means nothing.
        let unused = 0x140 + 24..0x140 + 32;
        for at in (0..new.len()).filter(|at| !unused.contains(at)) {
            let mut wrong = new.clone();
            wrong[at] ^= 4;
            assert!(prove(&old, &wrong.into()).is_err(), "{at:#x}");
        }
    }

    #[test]
    fn a_damaged_code_object_is_refused_or_rightly_stripped() {
        let sound = with_debug_section();
        for (at, bit) in (0..sound.len()).flat_map(|at| [1, 4, 0x80].map(|bit| (at, bit))) {
            let mut damaged = sound.clone();
            damaged[at] ^= bit;
            let damaged = Span::from(damaged);
            if let Ok(Stripped::To(new)) = strip(&damaged) {
                prove(&damaged, &new).unwrap_or_else(|error| panic!("{at:#x} ^ {bit}: {error:#}"));
            }
        }
    }
}
