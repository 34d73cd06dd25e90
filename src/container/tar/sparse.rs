//! Files with holes, as bsdtar writes them by default and GNU tar with `--sparse`.
//!
//! Only the parts that are no holes are stored. The map of those is in the member's own header (GNU's old format), in
//! its pax header (versions 0.0 and 0.1), or in lines of text before its data (version 1.0).

use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};

use super::member::{self, TarMember};

pub const MAX_PARTS: u64 = 1_000_000;
/// The digits of the largest 64-bit number.
const MAX_DIGITS: usize = 20;

/// What a member's headers say of its holes.
#[derive(Default)]
pub struct Sparse {
    /// Its size with the holes.
    pub size: u64,
    /// The offset and the length of each part, in turn; `None` if the map comes before the data.
    map: Option<Vec<u64>>,
}

/// A stretch of the file that is stored.
struct Extent {
    start: u64,
    end: u64,
}

impl Sparse {
    /// `None` if the member has no holes.
    pub fn of(member: &TarMember) -> Result<Option<Sparse>> {
        if member.header.entry_type().is_gnu_sparse() {
            let gnu = member.header.as_gnu().context("a file with holes has no GNU header")?;
            return Ok(Some(Sparse { size: gnu.real_size()?, map: Some(member.gnu_sparse_map.clone()) }));
        }
        let mut found: Option<Sparse> = None;
        for record in member.pax_records() {
            let Some(key) = record.key.strip_prefix(b"GNU.sparse.") else { continue };
            let sparse = found.get_or_insert_default();
            let value = record.value;
            match key {
                b"size" | b"realsize" => sparse.size = number(value)?,
                b"major" => ensure!(number(value)? <= 1, "a file with holes is stored in an unknown way"),
                b"offset" | b"numbytes" | b"map" => {
                    for digits in value.split(|&byte| byte == b',') {
                        sparse.map.get_or_insert_default().push(number(digits)?);
                    }
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// The whole file, from the member's stored bytes. It ends early if those do.
    pub fn expand(self, mut stored: impl Read) -> Result<impl Read> {
        let map = match self.map {
            Some(map) => map,
            None => read_map(&mut stored)?,
        };
        let mut parts = Vec::new();
        let mut previous_end = 0;
        for &[start, length] in map.as_chunks().0 {
            let end = start.saturating_add(length);
            ensure!(previous_end <= start && end <= self.size, "the map of a file with holes is out of order");
            parts.push(Extent { start, end });
            previous_end = end;
        }
        parts.push(Extent { start: self.size, end: self.size });
        parts.reverse();
        Ok(Expanded { stored, parts, position: 0 })
    }
}

fn number(digits: &[u8]) -> Result<u64> {
    member::number(digits).context("the map of a file with holes has something other than a number")
}

/// Reads a count of parts and two numbers for each, one on a line, and the padding to a whole block.
fn read_map(stored: &mut impl Read) -> Result<Vec<u64>> {
    let mut count = None;
    let mut map = Vec::new();
    let mut digits = Vec::new();
    loop {
        let mut block = [0; size_of::<tar::Header>()];
        stored.read_exact(&mut block).context("the map of a file with holes is truncated")?;
        for byte in block {
            if byte != b'\n' {
                ensure!(digits.len() < MAX_DIGITS, "the map of a file with holes has an absurd number");
                digits.push(byte);
                continue;
            }
            let value = number(&digits)?;
            digits.clear();
            match count {
                None if value > MAX_PARTS => bail!("a file has over {MAX_PARTS} holes"),
                None => count = Some(value),
                Some(_) => map.push(value),
            }
            if count.is_some_and(|count| map.len() as u64 == 2 * count) {
                return Ok(map);
            }
        }
    }
}

/// The stored parts, with zeros between them.
struct Expanded<R> {
    stored: R,
    /// The parts that are still to come, the next one last.
    parts: Vec<Extent>,
    position: u64,
}

impl<R: Read> Read for Expanded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.parts.pop_if(|part| part.end <= self.position).is_some() {}
        let Some(part) = self.parts.last() else { return Ok(0) };
        let count = if self.position < part.start {
            io::repeat(0).take(part.start - self.position).read(buffer)?
        } else {
            self.stored.by_ref().take(part.end - self.position).read(buffer)?
        };
        self.position += count as u64;
        Ok(count)
    }
}
