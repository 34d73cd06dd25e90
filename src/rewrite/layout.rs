//! Packs a section's bundles one after another, and says where each has gone.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{Refusal, not_understood};
use crate::formats::{self, Binary, Registration, Section};
use crate::support::span::Span;

/// New content, by the file offset of the bundle that it replaces.
pub type Replaced = BTreeMap<u64, Span>;

pub struct Layout {
    pub content: Span,
    /// Old offset in the section to new.
    moves: BTreeMap<u64, u64>,
}

/// The sections of a binary that change, and the records that point to bundles.
pub struct Layouts {
    pub sections: Vec<(Section, Layout)>,
    pub records: Vec<Registration>,
}

impl Layout {
    /// In a linked file the content must fit the `room` that there was.
    pub fn new(old: &Span, replaced: &Replaced, room: Option<u64>) -> Result<Layout> {
        let pieces: Vec<(u64, Span)> = formats::pieces_in(old)?
            .into_iter()
            .map(|piece| (piece.origin() - old.origin(), replaced.get(&piece.origin()).cloned().unwrap_or(piece)))
            .collect();
        // As aligned as they all were, up to HIP's 4096; tighter if that is what it takes.
        let usual: u64 = 1 << pieces.iter().fold(4096, |bits, (offset, _)| bits | offset).trailing_zeros();
        let fits = |layout: &Layout| room.is_none_or(|room| layout.content.len() <= room);
        let no_room =
            || Refusal("the new bundles need more room than the old ones had; try a higher --level".to_owned()).into();
        [usual, usual.min(8)]
            .into_iter()
            .map(|alignment| Layout::packed(&pieces, alignment))
            .find(fits)
            .ok_or_else(no_room)
    }

    fn packed(pieces: &[(u64, Span)], alignment: u64) -> Layout {
        let (mut parts, mut moves, mut end) = (Vec::<Span>::new(), BTreeMap::<u64, u64>::new(), 0_u64);
        for (old, piece) in pieces {
            let start: u64 = end.next_multiple_of(alignment);
            parts.extend([Span::zeros(start - end), piece.clone()]);
            moves.insert(*old, start);
            end = start + piece.len();
        }
        Layout { content: Span::join(parts), moves }
    }

    /// The new offset for something that refers to `old`, which has to be a bundle's start.
    pub fn moved(&self, old: u64, what: &str) -> Result<u64> {
        self.moves
            .get(&old)
            .copied()
            .ok_or_else(|| not_understood(format_args!("{what} points into the middle of its GPU code")))
    }
}

pub fn for_binary(binary: &Binary, replaced: &Replaced) -> Result<Layouts> {
    let records: Vec<Registration> =
        formats::registered(binary).map_err(|error| not_understood(format_args!("{error:#}")))?;
    let targets: BTreeSet<u64> = records.iter().map(|record| record.target.origin()).collect();
    let mut sections: Vec<(Section, Layout)> = Vec::new();
    for section in binary.gpu_sections()?.into_iter().filter(Section::is_fatbin) {
        let layout: Layout = Layout::new(&section.data, replaced, binary.is_linked().then_some(section.data.len()))?;
        // In a linked file, code can hold a bundle's address with no trace in any table.
        if binary.is_linked() && layout.moves.keys().any(|old| !targets.contains(&(section.data.origin() + old))) {
            return Err(not_understood("no record points to one of its bundles"));
        }
        sections.push((section, layout));
    }
    match sections.len() {
        0 => Err(not_understood("its section table is stripped")),
        2.. if binary.is_linked() => Err(not_understood("it has several sections of GPU code")),
        _ => Ok(Layouts { sections, records }),
    }
}
