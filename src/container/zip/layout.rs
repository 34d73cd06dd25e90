//! Where each record of a zip lies, and where in them the numbers are that a rebuild changes.
//!
//! A zip is a prefix, the members (each a local header, data, and perhaps a descriptor), the directory, and the end
//! records. One that holds anything else, or whose records contradict each other, is refused.

use std::fmt::Display;
use std::ops::Range;

use anyhow::{Error, Result};
use zip::CompressionMethod;

use super::Zip;
use crate::support::refusal::Refusal;
use crate::support::span::Span;

const LOCAL_HEADER_SIZE: u64 = 30;
const DIRECTORY_ENTRY_SIZE: u64 = 46;
const END_RECORD_SIZE: u64 = 22;
const ZIP64_LOCATOR_SIZE: u64 = 20;
/// The flag of a member whose checksum and sizes follow its data.
const DESCRIPTOR_FLAG: u16 = 1 << 3;
const ZIP64_EXTRA: u64 = 1;
/// The extra fields that pad a header so that its data is aligned: Android's, Apache Commons' and PyTorch's.
/// Older versions of zipalign pad with zeros.
const ALIGNMENT_EXTRAS: [u64; 4] = [0xd935, 0xa11e, 0x4246, 0];

pub struct ZipLayout {
    /// The length of what comes before the first member, such as a launcher script.
    pub prefix: u64,
    /// In the order of the directory, which need not be that of the file.
    pub members: Vec<ZipMember>,
    pub directory: Range<u64>,
    /// All that follows the directory.
    pub end: ZipRecord,
}

pub struct ZipMember {
    pub header: ZipRecord,
    pub data: Range<u64>,
    /// It is empty if the member has none.
    pub descriptor: ZipRecord,
    pub entry: ZipRecord,
    pub flags: u16,
    pub is_stored: bool,
}

/// A range of the file, and those numbers in it that may change.
pub struct ZipRecord {
    pub range: Range<u64>,
    pub fields: Vec<Field>,
}

/// A little-endian number in a record.
#[derive(Clone, Copy)]
pub struct Field {
    /// Its offset in the record.
    pub at: u32,
    pub width: u8,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Crc,
    StoredSize,
    Size,
    /// The offset of the member's header or, in the end records, that of the directory.
    Start,
    /// The offset of the zip64 end record, which follows the directory.
    DirectoryEnd,
    DirectorySize,
    MemberCount,
}

/// Refuses a zip that cannot be rebuilt without loss.
pub fn cannot_keep(what: impl Display) -> Error {
    Refusal(format!("the zip cannot be rebuilt without loss: {what}; shrink its files before they are packed")).into()
}

impl Field {
    pub fn bytes(self) -> Range<usize> {
        self.at as usize..self.at as usize + usize::from(self.width)
    }

    /// Its value in a record's bytes.
    pub fn read(self, record: &[u8]) -> u64 {
        number(record, self.at.into(), self.width.into())
    }

    /// The value with all bits set, which says that the true one is in a zip64 field.
    pub fn saturated(self) -> u64 {
        u64::MAX >> (64 - 8 * u32::from(self.width))
    }
}

impl ZipRecord {
    pub fn read(&self, data: &Span) -> Result<Vec<u8>> {
        slice(data, &self.range)?.to_vec()
    }
}

pub fn slice(data: &Span, range: &Range<u64>) -> Result<Span> {
    data.part(range.start, range.end.saturating_sub(range.start), "a record of the zip")
}

impl ZipLayout {
    pub fn read(data: &Span, zip: &Zip) -> Result<ZipLayout> {
        let directory_start = zip.archive.central_directory_start();
        let mut starts: Vec<u64> = vec![directory_start];
        for index in 0..zip.archive.len() {
            starts.push(zip.archive.by_index_data(index)?.header_start());
        }
        starts.sort_unstable();
        let mut members = Vec::with_capacity(zip.archive.len());
        let mut position = directory_start;
        for index in 0..zip.archive.len() {
            let member = read_member(data, zip, index, position, &starts)?;
            position = member.entry.range.end;
            members.push(member);
        }
        let directory = directory_start..position;
        let end = read_end(data, &directory, members.len() as u64, zip.archive.offset())?;
        Ok(ZipLayout { prefix: starts[0], members, directory, end })
    }
}

/// Reads the member whose directory entry is at `entry_at`. `starts` are the sorted offsets of all members and of the
/// directory.
fn read_member(data: &Span, zip: &Zip, index: usize, entry_at: u64, starts: &[u64]) -> Result<ZipMember> {
    let known = zip.archive.by_index_data(index)?;
    let is_stored = known.compression() == CompressionMethod::Stored;
    if known.encrypted() || !(is_stored || known.compression() == CompressionMethod::Deflated) {
        return Err(cannot_keep("a member is encrypted, or neither stored nor deflated"));
    }
    let truth = |meaning: Meaning| match meaning {
        Meaning::Crc => known.crc32().into(),
        Meaning::StoredSize => known.compressed_size(),
        Meaning::Size => known.size(),
        _ => known.header_start().wrapping_sub(zip.archive.offset()),
    };
    let fixed = data.part(known.header_start(), LOCAL_HEADER_SIZE, "a member's header")?.to_vec()?;
    let flags = number(&fixed, 6, 2) as u16;
    let extras_at = LOCAL_HEADER_SIZE + number(&fixed, 26, 2);
    let mut header = Draft::read(data, known.header_start(), extras_at + number(&fixed, 28, 2))?;
    let extras = header.extras(extras_at..header.bytes.len() as u64);
    if is_stored && extras.iter().any(|extra| ALIGNMENT_EXTRAS.contains(&extra.id)) {
        return Err(cannot_keep("its members are aligned, as by zipalign, and would move"));
    }
    header.add_run(14, 4, &[Meaning::Crc, Meaning::StoredSize, Meaning::Size]);
    header.add_zip64(&extras, &[Meaning::Size, Meaning::StoredSize]);
    let has_descriptor = flags & DESCRIPTOR_FLAG != 0;
    if has_descriptor {
        // What the writer did not yet know is zero, and stays so.
        header.fields.retain(|field| field.read(&header.bytes) != 0);
    }
    let data_start = header.start + header.bytes.len() as u64;
    let data_end = data_start.saturating_add(known.compressed_size());
    let next = starts.get(starts.partition_point(|&start| start <= known.header_start()));
    let Some(&next) = next.filter(|&&next| next >= data_end) else {
        return Err(cannot_keep("its records overlap, or are out of order"));
    };
    Ok(ZipMember {
        header: header.checked(truth)?,
        data: data_start..data_end,
        descriptor: read_descriptor(data, data_end..next, has_descriptor)?.checked(truth)?,
        entry: read_entry(data, entry_at)?.checked(truth)?,
        flags,
        is_stored,
    })
}

/// Reads the gap after a member's data, which must hold its descriptor and no more.
fn read_descriptor(data: &Span, gap: Range<u64>, has_descriptor: bool) -> Result<Draft> {
    let length = gap.end - gap.start;
    // The mark before the checksum is optional, and the sizes have 4 or 8 bytes.
    let (crc_at, width) = match (has_descriptor, length) {
        (false, 0) => return Draft::read(data, gap.start, 0),
        (true, 12) => (0, 4),
        (true, 16) => (4, 4),
        (true, 20) => (0, 8),
        (true, 24) => (4, 8),
        _ if slice(data, &(gap.end.saturating_sub(16)..gap.end))?.to_vec()? == b"APK Sig Block 42" => {
            return Err(cannot_keep("it has an APK signing block"));
        }
        _ => return Err(cannot_keep(format_args!("{length} bytes at offset {:#x} belong to no member", gap.start))),
    };
    let mut descriptor = Draft::read(data, gap.start, length)?;
    descriptor.add_run(crc_at, 4, &[Meaning::Crc]);
    descriptor.add_run(crc_at + 4, width, &[Meaning::StoredSize, Meaning::Size]);
    Ok(descriptor)
}

fn read_entry(data: &Span, at: u64) -> Result<Draft> {
    let fixed = data.part(at, DIRECTORY_ENTRY_SIZE, "the zip's directory")?.to_vec()?;
    let extras_at = DIRECTORY_ENTRY_SIZE + number(&fixed, 28, 2);
    let comment_at = extras_at + number(&fixed, 30, 2);
    let mut entry = Draft::read(data, at, comment_at + number(&fixed, 32, 2))?;
    entry.add_run(16, 4, &[Meaning::Crc, Meaning::StoredSize, Meaning::Size]);
    entry.add_run(42, 4, &[Meaning::Start]);
    entry.add_zip64(&entry.extras(extras_at..comment_at), &[Meaning::Size, Meaning::StoredSize, Meaning::Start]);
    Ok(entry)
}

/// Reads the end records. `base` is the place in the file from which the zip counts its offsets.
fn read_end(data: &Span, directory: &Range<u64>, count: u64, base: u64) -> Result<ZipRecord> {
    let has_mark = |at: u64, mark: &[u8; 4]| data.get::<[u8; 4]>(at, "").is_ok_and(|found| found == *mark);
    let is_zip64 = has_mark(directory.end, b"PK\x06\x06");
    let mut last_at = 0;
    if is_zip64 {
        let size = data.get(directory.end + 4, "the zip64 end record").map(u32::from_le_bytes)?;
        last_at = 12 + u64::from(size) + ZIP64_LOCATOR_SIZE;
    }
    if !has_mark(directory.end + last_at, b"PK\x05\x06") {
        return Err(cannot_keep("unknown bytes follow its directory"));
    }
    let comment_size = data.get(directory.end + last_at + 20, "the end record").map(u16::from_le_bytes)?;
    let mut end = Draft::read(data, directory.end, last_at + END_RECORD_SIZE + u64::from(comment_size))?;
    // bsdtar pads with zeros. Anything else may be a signature, or may hold an offset.
    if data.skip_zeros(end.start + end.bytes.len() as u64)?.is_some() {
        return Err(cannot_keep("unknown bytes follow its end"));
    }
    end.add_run(last_at + 8, 2, &[Meaning::MemberCount; 2]);
    end.add_run(last_at + 12, 4, &[Meaning::DirectorySize, Meaning::Start]);
    if is_zip64 {
        end.fields.retain(|field| field.read(&end.bytes) != field.saturated());
        end.add_run(24, 8, &[Meaning::MemberCount, Meaning::MemberCount, Meaning::DirectorySize, Meaning::Start]);
        end.add_run(last_at - ZIP64_LOCATOR_SIZE + 8, 8, &[Meaning::DirectoryEnd]);
    }
    let mut record = end.checked(|meaning| match meaning {
        Meaning::Start => directory.start.wrapping_sub(base),
        Meaning::DirectoryEnd => directory.end.wrapping_sub(base),
        Meaning::DirectorySize => directory.end - directory.start,
        _ => count,
    })?;
    record.range.end = data.len();
    Ok(record)
}

/// The little-endian number at `at`. Bytes past the end count as zeros.
fn number(bytes: &[u8], at: u64, width: u64) -> u64 {
    bytes.iter().skip(at as usize).take(width as usize).rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

/// An extra field of a header.
struct Extra {
    id: u64,
    /// Where its content is in the record.
    content: Range<u64>,
}

/// A record whose fields are being found.
struct Draft {
    start: u64,
    bytes: Vec<u8>,
    fields: Vec<Field>,
}

impl Draft {
    fn read(data: &Span, start: u64, length: u64) -> Result<Draft> {
        Ok(Draft { start, bytes: data.part(start, length, "a record of the zip")?.to_vec()?, fields: Vec::new() })
    }

    /// Adds fields of one width that follow each other.
    fn add_run(&mut self, start: u64, width: u8, meanings: &[Meaning]) {
        let places = (start..).step_by(width.into());
        self.fields.extend(meanings.iter().zip(places).map(|(&meaning, at)| Field { at: at as u32, width, meaning }));
    }

    fn extras(&self, area: Range<u64>) -> Vec<Extra> {
        let mut extras = Vec::new();
        let mut at = area.start;
        while at < area.end {
            let end = area.end.min(at + 4 + number(&self.bytes, at + 2, 2));
            extras.push(Extra { id: number(&self.bytes, at, 2), content: end.min(at + 4)..end });
            at = end;
        }
        extras
    }

    /// Adds the numbers of the zip64 extra field, in place of the saturated ones that they stand for. It holds only
    /// those, in this order, or else all of them.
    fn add_zip64(&mut self, extras: &[Extra], order: &[Meaning]) {
        let Some(extra) = extras.iter().find(|extra| extra.id == ZIP64_EXTRA) else { return };
        let room = ((extra.content.end - extra.content.start) / 8) as usize;
        let is_saturated = |field: &Field| field.read(&self.bytes) == field.saturated();
        let is_held = |meaning: &Meaning| {
            room >= order.len() || self.fields.iter().any(|field| field.meaning == *meaning && is_saturated(field))
        };
        let held: Vec<Meaning> = order.iter().copied().filter(is_held).take(room).collect();
        self.fields.retain(|field| !(held.contains(&field.meaning) && is_saturated(field)));
        self.add_run(extra.content.start, 8, &held);
    }

    /// The record, if each of its fields says what the directory says.
    fn checked(self, truth: impl Fn(Meaning) -> u64) -> Result<ZipRecord> {
        let is_true =
            |field: &Field| field.bytes().end <= self.bytes.len() && field.read(&self.bytes) == truth(field.meaning);
        if !self.fields.iter().all(is_true) {
            return Err(cannot_keep(format_args!("the record at offset {:#x} contradicts the directory", self.start)));
        }
        Ok(ZipRecord { range: self.start..self.start + self.bytes.len() as u64, fields: self.fields })
    }
}
