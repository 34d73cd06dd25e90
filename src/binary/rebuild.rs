//! Puts new bundles into an object, a library, a program, or a file that is only bundles.
//!
//! The bundles of each section are packed one after another, the format's own editor patches what refers to them, and
//! the result is proved.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::edits::Edits;
use super::fatbin::{self, Registration};
use super::format::Format;
use super::proof::{self, Allowed};
use super::refusals::{Signature, check_may_drop, failed_proof, not_understood};
use super::regions::Regions;
use super::{Binary, GpuSection, coff, elf};
use crate::gpu::bundle::plain::ALIGNMENT;
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};

/// The file with these bundles replaced.
pub fn rebuild(
    format: Format,
    data: &Span,
    replaced: &Replaced,
    signature: Signature,
    freed_pages: FreedPages,
    pass: Pass,
    notice: &mut dyn FnMut(&str),
) -> Result<Span> {
    if format == Format::Bundle {
        return Ok(Layout::new(data, replaced, None)?.content);
    }
    let binary = Binary::read(format, data)?;
    let regions = Regions::of(&binary).map_err(|error| not_understood(format_args!("{error:#}")))?;
    let mut layouts = for_binary(&binary, replaced, file_size(&regions, freed_pages)?)?;
    if regions.signature.len() > 0 {
        let kind = if format == Format::Elf { "an appended signature" } else { "an Authenticode signature" };
        check_may_drop(signature, kind)?;
    }
    if let Binary::Elf(file) = &binary
        && let Some(saving) = elf::edit::saving_that_needs_entry(file, &layouts)?
        && let Ok(grown) = elf::phdr::with_unused_entry(&data.part(0, regions.signature.origin(), "the file")?)
    {
        // The bundles are at the same offsets in the grown file.
        if grown.len().saturating_sub(saving) < data.len() {
            return rebuild(format, &grown, replaced, signature, freed_pages, pass, notice);
        }
        layouts.file_size = FileSize::MustStay;
    }
    let (result, loss) = match &binary {
        Binary::Elf(file) => elf::edit::rebuild(file, &layouts, &regions.signature, freed_pages, notice)?,
        Binary::Coff(file) => (coff::edit::rebuild(file, &layouts, &regions.signature)?, None),
    };
    if let Some(loss) = loss {
        notice(loss.notice());
    }
    if let Pass::Final(_) = pass {
        proof::prove(format, data, &result, Allowed { signature, loss }).map_err(failed_proof)?;
    }
    Ok(result)
}

/// Appended data must stay where it is: a zip or an installer's payload may hold offsets from the file's start.
fn file_size(regions: &Regions, freed_pages: FreedPages) -> Result<FileSize> {
    if !regions.has_appended_data()? {
        return Ok(FileSize::MayChange);
    }
    match freed_pages {
        FreedPages::MayStay => Ok(FileSize::MustStay),
        FreedPages::MustBeDropped => Err(Refusal(format!(
            "it has {} bytes of appended data at offset {:#x}, which may work only at that offset; \
             shrink the file before the data is appended",
            regions.appended.len(),
            regions.appended.origin()
        ))
        .into()),
    }
}

/// What happens to a linked ELF file from which the freed pages cannot be dropped.
#[derive(Clone, Copy, PartialEq)]
pub enum FreedPages {
    /// It is refused, because it would be no smaller.
    MustBeDropped,
    /// It keeps its size, with zeros in those pages.
    MayStay,
}

/// Why a file is being put together.
#[derive(Clone, Copy)]
pub enum Pass<'a> {
    /// Only to refuse what must be refused. The result is thrown away, so costly work is skipped.
    Trial,
    /// For real, with a spool for what has to be written out.
    Final(&'a Spool),
}

/// New content, by the file offset of the bundle that it replaces.
pub type Replaced = BTreeMap<u64, Span>;

/// The new content of one section, or of a file that is only bundles.
pub struct Layout {
    pub content: Span,
    /// For each bundle's old offset in the section, its new one.
    moves: BTreeMap<u64, u64>,
}

/// The sections of a binary that change, and the records that point to bundles.
pub struct Layouts {
    pub sections: Vec<(GpuSection, Layout)>,
    pub records: Vec<Registration>,
    pub file_size: FileSize,
}

/// Whether what follows a section of bundles may move in the file.
#[derive(Clone, Copy, PartialEq)]
pub enum FileSize {
    MayChange,
    /// Nothing moves, and zeros fill the room that is freed.
    MustStay,
}

/// A bundle's new bytes, with the offset in the section that it had.
struct PlacedBundle {
    old_offset: u64,
    data: Span,
}

impl Layout {
    /// Packs the bundles of `old`, with the replaced ones swapped in. In a linked file the content must fit
    /// the `room` that there was.
    pub fn new(old: &Span, replaced: &Replaced, room: Option<u64>) -> Result<Layout> {
        let mut pieces = Vec::new();
        for stored in fatbin::stored_pieces(old)? {
            let data = replaced.get(&stored.origin()).unwrap_or(&stored).clone();
            pieces.push(PlacedBundle { old_offset: stored.origin() - old.origin(), data });
        }
        // As aligned as they all were, up to HIP's own alignment; tighter if that is what it takes.
        let offset_bits = pieces.iter().fold(ALIGNMENT, |bits, piece| bits | piece.old_offset);
        let old_alignment = 1 << offset_bits.trailing_zeros();
        for alignment in [old_alignment, u64::min(old_alignment, 8)] {
            let layout = Layout::packed(&pieces, alignment);
            if room.is_none_or(|room| layout.content.len() <= room) {
                return Ok(layout);
            }
        }
        Err(Refusal("the new bundles need more room than the old ones had; try a higher --level".to_owned()).into())
    }

    fn packed(pieces: &[PlacedBundle], alignment: u64) -> Layout {
        let mut parts = Vec::new();
        let mut moves = BTreeMap::new();
        let mut end = 0_u64;
        for piece in pieces {
            let start = end.next_multiple_of(alignment);
            parts.extend([Span::zeros(start - end), piece.data.clone()]);
            moves.insert(piece.old_offset, start);
            end = start + piece.data.len();
        }
        Layout { content: Span::join(parts), moves }
    }

    /// The content, filled up with zeros to `len` bytes.
    pub fn padded_to(&self, len: u64) -> Span {
        Span::join([self.content.clone(), Span::zeros(len - self.content.len())])
    }

    /// Whether a bundle began at this offset of the old section.
    pub fn had_bundle_at(&self, old: u64) -> bool {
        self.moves.contains_key(&old)
    }

    /// The new offset for something that refers to `old`, which has to be a bundle's start.
    pub fn moved(&self, old: u64, what: &str) -> Result<u64> {
        self.moves
            .get(&old)
            .copied()
            .ok_or_else(|| not_understood(format_args!("{what} points into the middle of its GPU code")))
    }
}

impl Layouts {
    /// Gives an object's section its new content. What follows keeps `alignment`, or its very offset if it must.
    pub fn replace_in_object(&self, section: &GpuSection, layout: &Layout, alignment: u64, edits: &mut Edits) {
        let old = &section.data;
        match self.file_size {
            FileSize::MayChange => edits.replace_aligned(old, &layout.content, alignment),
            FileSize::MustStay => edits.replace(old.origin(), old.len(), layout.padded_to(old.len())),
        }
    }
}

/// Lays out each section of bundles. Refuses a binary in which a bundle could not be moved safely.
fn for_binary(binary: &Binary, replaced: &Replaced, file_size: FileSize) -> Result<Layouts> {
    let records = fatbin::registered(binary).map_err(|error| not_understood(format_args!("{error:#}")))?;
    let targets: BTreeSet<u64> = records.iter().map(|record| record.target.origin()).collect();
    let mut sections: Vec<(GpuSection, Layout)> = Vec::new();
    for section in binary.gpu_sections()?.into_iter().filter(GpuSection::holds_bundles) {
        let room = if binary.is_linked() || file_size == FileSize::MustStay { Some(section.data.len()) } else { None };
        let layout = Layout::new(&section.data, replaced, room)?;
        // In a linked file, code can hold a bundle's address with no trace in any table.
        if binary.is_linked() && layout.moves.keys().any(|old| !targets.contains(&(section.data.origin() + old))) {
            return Err(not_understood("no record points to one of its bundles"));
        }
        sections.push((section, layout));
    }
    match sections.len() {
        0 => Err(not_understood("its section table is stripped")),
        2.. if binary.is_linked() => Err(not_understood("it has several sections of GPU code")),
        _ => Ok(Layouts { sections, records, file_size }),
    }
}
