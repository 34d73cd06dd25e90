//! A list of replacements in a file, and the file that results.

use std::collections::BTreeMap;

use anyhow::Result;

use super::refusals::not_understood;
use crate::support::span::Span;

/// The changes to one file, all by offsets in the original.
pub struct Edits {
    source: Span,
    /// Every edit, by its offset.
    edits: BTreeMap<u64, Edit>,
    /// The bytes that go before an offset, and so before any edit there.
    insertions: BTreeMap<u64, Span>,
    /// The edits that may change the length, in file order.
    shifts: Vec<Shift>,
}

struct Edit {
    /// How many bytes go.
    removed: u64,
    inserted: Span,
}

/// A replaced range, and where its end goes.
struct Shift {
    start: u64,
    end: u64,
    new_end: u64,
}

impl Edits {
    pub fn new(source: &Span) -> Edits {
        Edits { source: source.clone(), edits: BTreeMap::new(), insertions: BTreeMap::new(), shifts: Vec::new() }
    }

    /// Replaces `removed` bytes with any number of others. Such edits must be made in file order, and before
    /// [`Edits::moved`] is asked about what follows them.
    pub fn replace(&mut self, at: u64, removed: u64, inserted: Span) {
        self.shifts.push(Shift { start: at, end: at + removed, new_end: self.moved(at) + inserted.len() });
        self.edits.insert(at, Edit { removed, inserted });
    }

    /// Like [`Edits::replace`], with nothing removed. The bytes at `at` may have an edit of their own.
    pub fn insert(&mut self, at: u64, inserted: Span) {
        self.shifts.push(Shift { start: at, end: at, new_end: self.moved(at) + inserted.len() });
        self.insertions.insert(at, inserted);
    }

    /// Like [`Edits::replace`], with padding so that what follows keeps its alignment.
    pub fn replace_aligned(&mut self, old: &Span, new: &Span, alignment: u64) {
        let padding = old.len().wrapping_sub(new.len()) % alignment;
        self.replace(old.origin(), old.len(), Span::join([new.clone(), Span::zeros(padding)]));
    }

    /// Overwrites bytes in place.
    pub fn put(&mut self, at: u64, bytes: &[u8]) {
        self.edits.insert(at, Edit { removed: bytes.len() as u64, inserted: bytes.to_vec().into() });
    }

    pub fn put_u64(&mut self, at: u64, value: u64) {
        self.put(at, &value.to_le_bytes());
    }

    pub fn put_u32(&mut self, at: u64, value: u64) -> Result<()> {
        let value: u32 = value.try_into().map_err(|_| not_understood("an offset would pass 4 GiB"))?;
        self.put(at, &value.to_le_bytes());
        Ok(())
    }

    /// Patches a 32-bit field that holds a file offset.
    pub fn follow_u32(&mut self, at: u64) -> Result<()> {
        self.put_u32(at, self.moved(self.source.u32(at, "an offset")?.into()))
    }

    /// Where the byte at `offset` will be. An offset inside a replaced range goes no further than its end.
    pub fn moved(&self, offset: u64) -> u64 {
        let passed = self.shifts.partition_point(|shift| shift.end <= offset);
        let (before, after) = self.shifts.split_at(passed);
        let moved = match before.last() {
            Some(shift) => shift.new_end.saturating_add(offset - shift.end),
            None => offset,
        };
        match after.first() {
            Some(shift) if offset > shift.start => moved.min(shift.new_end),
            _ => moved,
        }
    }

    /// The file with all edits made.
    pub fn apply(&self) -> Result<Span> {
        let mut parts = Vec::new();
        let mut position = 0;
        let insertions = self.insertions.iter().map(|(&at, inserted)| (at, 0, inserted));
        let edits = self.edits.iter().map(|(&at, edit)| (at, edit.removed, &edit.inserted));
        let mut in_order: Vec<(u64, u64, &Span)> = insertions.chain(edits).collect();
        in_order.sort_by_key(|(at, ..)| *at);
        for (at, removed, inserted) in in_order {
            let kept = at
                .checked_sub(position)
                .ok_or_else(|| not_understood("its tables overlap each other or the GPU code"))?;
            parts.extend([self.source.part(position, kept, "a table")?, inserted.clone()]);
            position = at.saturating_add(removed);
        }
        parts.push(self.source.rest(position, "a table")?);
        Ok(Span::join(parts))
    }
}
