//! GPU code that a binary carries as data: an array from `.incbin`, a renamed section, or OpenMP's images.
//!
//! The bytes that are not known to be GPU code already are searched for magic numbers. A match counts only if
//! sound tables follow it, so a program that merely knows those numbers raises no alarm.

use std::ops::Range;

use anyhow::Result;
use bstr::{ByteSlice, Finder};

use super::Binary;
use super::elf::Elf;
use super::fatbin::{self, StoredCode};
use crate::gpu::bundle::compressed::COMPRESSED_MAGIC;
use crate::gpu::bundle::plain::PLAIN_MAGIC;
use crate::gpu::code::{Code, Visit};
use crate::gpu::code_object::CodeObject;
use crate::support::paths;
use crate::support::span::Span;

/// How a 64-bit little-endian ELF file for AMD's HSA runtime begins.
const CODE_OBJECT_MAGIC: &[u8] = b"\x7fELF\x02\x01\x01\x40";
/// Small enough to stay in the processor's cache while it is searched for each magic.
const CHUNK_SIZE: u64 = 128 << 10;
/// The most places in one file that may begin like GPU code, and prove not to be.
const MAX_FALSE_STARTS: usize = 1024;
/// How the names of ROCm's runtime libraries begin, after any `lib`. They carry kernels for copying and for
/// traps, and choose among those themselves.
const RUNTIME_NAMES: [&str; 7] =
    ["amdhip64", "hsa-runtime", "amd_comgr", "hiprtc", "amdocl", "rocprofiler", "rocm-dbgapi"];

/// Whether the file at this path is one of ROCm's own runtime libraries, under any version or wheel's suffix, or a
/// member of its static form.
pub fn is_runtime_library(path: &str) -> bool {
    let library = path.rsplit_once(".a!/").map_or(path, |(archive, _)| archive);
    let name = paths::name_of(library).to_ascii_lowercase();
    let name = name.strip_prefix("lib").unwrap_or(&name);
    RUNTIME_NAMES.iter().any(|start| name.starts_with(start))
}

/// How far a search has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Searched {
    Whole,
    /// So much only looked like GPU code that the search was given up, for the sake of time.
    InPart,
}

/// What a report says of a file that is [searched in part](Searched::InPart).
pub const SEARCH_GIVEN_UP: &str =
    "so many places in it only begin like GPU code that the search for code that is embedded as data was given up";

/// Visits the code in `data`, the bytes of `binary`, that lies neither in the sections that the runtime is given
/// nor in `known`, the file offsets of the code that has been found already.
pub fn visit_code(binary: &Binary, data: &Span, mut known: Vec<Range<u64>>, visit: Visit) -> Result<Searched> {
    for section in binary.gpu_sections()? {
        // In an object, each of these sections is read as unlinked code.
        if section.holds_bundles() || !binary.is_linked() {
            known.push(section.data.origin()..section.data.origin() + section.data.len());
        }
    }
    known.push(data.len()..data.len());
    known.sort_by_key(|range| range.start);
    let finders = [&PLAIN_MAGIC[..], COMPRESSED_MAGIC, CODE_OBJECT_MAGIC].map(Finder::new);
    let mut search = MagicSearch { finders, false_starts: 0, visit };
    let mut position = 0;
    for range in known {
        if position < range.start {
            search.gap(&data.part(position, range.start - position, "a section")?)?;
        }
        position = position.max(range.end);
    }
    Ok(if search.is_given_up() { Searched::InPart } else { Searched::Whole })
}

struct MagicSearch<'a> {
    finders: [Finder<'static>; 3],
    false_starts: usize,
    visit: Visit<'a>,
}

impl MagicSearch<'_> {
    fn is_given_up(&self) -> bool {
        self.false_starts > MAX_FALSE_STARTS
    }

    /// Visits the code in a stretch of the file that holds none of the known code.
    fn gap(&mut self, gap: &Span) -> Result<()> {
        // The first byte that is neither searched nor part of a piece that was found.
        let mut position = 0;
        while position < gap.len() && !self.is_given_up() {
            let chunk_start = position;
            // With enough of the next chunk for a header that starts in this one.
            let chunk = gap.rest(chunk_start, "data")?.head(CHUNK_SIZE + CodeObject::HEADER_SIZE)?;
            for start in self.likely_starts(&chunk) {
                let start = chunk_start + start;
                if start >= position && !self.is_given_up() {
                    position = start + self.try_piece(&gap.rest(start, "data")?)?;
                }
            }
            position = position.max(chunk_start + CHUNK_SIZE);
        }
        Ok(())
    }

    /// The offsets in a chunk at which a likely header stands, in order.
    fn likely_starts(&self, chunk: &[u8]) -> Vec<u64> {
        let mut starts = Vec::new();
        for finder in &self.finders {
            let mut from = 0;
            while let Some(distance) = finder.find(&chunk[from..]) {
                let start = from + distance;
                if (start as u64) < CHUNK_SIZE && is_likely_header(&chunk[start..]) {
                    starts.push(start as u64);
                }
                from = start + 1;
            }
        }
        starts.sort_unstable();
        starts
    }

    /// Visits the piece that `data` begins with, and returns its length: zero if it proves to be other data.
    fn try_piece(&mut self, data: &Span) -> Result<u64> {
        if let Ok(StoredCode { code, stored }) = fatbin::piece_at(data)
            && holds_code(&code)
        {
            (self.visit)(code)?;
            return Ok(stored.len());
        }
        self.false_starts += 1;
        Ok(0)
    }
}

/// Whether the bytes after a magic are a header's, as opposed to the rest of a text.
fn is_likely_header(bytes: &[u8]) -> bool {
    if let Some(rest) = bytes.strip_prefix(PLAIN_MAGIC) {
        return rest.first_chunk().is_some_and(|count| (1..=0xFFFF).contains(&u64::from_le_bytes(*count)));
    }
    if let Some(rest) = bytes.strip_prefix(COMPRESSED_MAGIC) {
        // The format version, and the compression method.
        return matches!(rest, [1..=3, 0, 0 | 1, 0, ..]);
    }
    CodeObject::from_header(bytes).is_some()
}

/// Whether a piece with sound tables is more than a bare header.
fn holds_code(code: &Code) -> bool {
    match code {
        Code::Bundle(bundle) => bundle.device_entries().any(|entry| entry.size > 0 && entry.id.contains_str("-")),
        Code::Bare(_, data) => Elf::read(data).is_ok_and(|elf| !elf.sections.is_empty() || !elf.segments.is_empty()),
        _ => true,
    }
}
