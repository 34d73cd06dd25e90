//! The notes of an ELF file, as a program finds them through its program headers.

use anyhow::{Result, ensure};
use object::LittleEndian as LE;
use object::elf::{self as abi, FileHeader64};
use object::read::elf::NoteIterator;

use super::{Elf, ElfSection, Segment};
use crate::support::span::Span;

const MAX_SIZE: u64 = 1 << 20;
/// The content of a property note which says only that the code needs the x86-64 baseline.
const NEEDS_BASELINE: [u8; 16] = [2, 0x80, 0, 0xC0, 4, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0];

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    owner: Vec<u8>,
    kind: abi::NoteType,
    content: Vec<u8>,
}

impl Note {
    /// Whether its owner's notes mean the same at any address. Others may hold a distance to code or data.
    pub fn may_move(&self) -> bool {
        matches!(&self.owner[..], b"GNU" | b"FDO" | b"Go")
    }

    /// Whether it asks something of the loader, such as a shadow stack. The loader heeds such a note only in a
    /// segment that is aligned to 8 bytes.
    pub fn instructs_loader(&self) -> bool {
        self.owner == abi::ELF_NOTE_GNU && self.kind == abi::NT_GNU_PROPERTY_TYPE_0 && self.content != NEEDS_BASELINE
    }
}

/// The notes in a segment. Its alignment decides how they are padded.
pub fn in_segment(file: &Elf, segment: &Segment) -> Result<Vec<Note>> {
    read(&file.data.part(segment.offset, segment.file_size, "a segment of notes")?, segment.alignment)
}

pub fn in_section(file: &Elf, section: &ElfSection) -> Result<Vec<Note>> {
    read(&file.bytes_of(section)?, section.alignment)
}

fn read(data: &Span, alignment: u64) -> Result<Vec<Note>> {
    ensure!(data.len() <= MAX_SIZE, "its notes have an absurd size");
    let bytes = data.to_vec()?;
    let mut walk = NoteIterator::<FileHeader64<LE>>::new(LE, alignment, &bytes)?;
    let mut notes = Vec::new();
    while let Some(note) = walk.next()? {
        notes.push(Note { owner: note.name().to_vec(), kind: note.n_type(LE), content: note.desc().to_vec() });
    }
    Ok(notes)
}
