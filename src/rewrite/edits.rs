//! A list of replacements in a file, and the file that results.

use std::collections::BTreeMap;

use anyhow::Result;

use super::not_understood;
use crate::support::span::Span;

pub struct Edits {
    source: Span,
    /// By offset: how many bytes go, and what comes.
    edits: BTreeMap<u64, (u64, Span)>,
    /// For each edit that changes the length, in order: its start, its end, and where that end goes.
    shifts: Vec<(u64, u64, u64)>,
}

impl Edits {
    pub fn new(source: &Span) -> Edits {
        Edits { source: source.clone(), edits: BTreeMap::new(), shifts: Vec::new() }
    }

    /// Replacements that change the length must be made in file order, before [`Edits::moved`] is used.
    pub fn replace(&mut self, at: u64, removed: u64, inserted: Span) {
        self.shifts.push((at, at + removed, self.moved(at) + inserted.len()));
        self.edits.insert(at, (removed, inserted));
    }

    /// Like [`Edits::replace`], with padding so that what follows keeps its alignment.
    pub fn replace_aligned(&mut self, old: &Span, new: &Span, alignment: u64) {
        let padding: u64 = old.len().wrapping_sub(new.len()) % alignment;
        self.replace(old.origin(), old.len(), Span::join([new.clone(), Span::zeros(padding)]));
    }

    pub fn put(&mut self, at: u64, bytes: &[u8]) {
        self.edits.insert(at, (bytes.len() as u64, bytes.to_vec().into()));
    }

    pub fn put_u64(&mut self, at: u64, value: u64) {
        self.put(at, &value.to_le_bytes());
    }

    pub fn put_u32(&mut self, at: u64, value: u64) -> Result<()> {
        let value: u32 = value.try_into().map_err(|_| not_understood("an offset would pass 4 GiB"))?;
        self.put(at, &value.to_le_bytes());
        Ok(())
    }

    /// Mends a 32-bit field that holds a file offset.
    pub fn follow_u32(&mut self, at: u64) -> Result<()> {
        self.put_u32(at, self.moved(self.source.u32(at, "an offset")?.into()))
    }

    /// Where the byte at `offset` will be. An offset inside a replaced range goes no further than its end.
    pub fn moved(&self, offset: u64) -> u64 {
        let passed: usize = self.shifts.partition_point(|&(_, end, _)| end <= offset);
        let (end, new_end) = passed.checked_sub(1).map_or((0, 0), |last| (self.shifts[last].1, self.shifts[last].2));
        let moved: u64 = new_end.saturating_add(offset - end);
        self.shifts.get(passed).filter(|&&(start, ..)| offset > start).map_or(moved, |&(.., limit)| moved.min(limit))
    }

    pub fn apply(&self) -> Result<Span> {
        let (mut parts, mut position) = (Vec::<Span>::new(), 0_u64);
        for (&at, (removed, inserted)) in &self.edits {
            let kept: u64 = at
                .checked_sub(position)
                .ok_or_else(|| not_understood("its tables overlap each other or the GPU code"))?;
            parts.extend([self.source.part(position, kept, "a table")?, inserted.clone()]);
            position = at.saturating_add(*removed);
        }
        parts.push(self.source.rest(position, "a table")?);
        Ok(Span::join(parts))
    }
}
