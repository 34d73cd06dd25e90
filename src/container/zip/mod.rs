//! The members of a zip, jar or wheel.

mod deflate;
mod jar_manifest;
mod layout;
mod names;
mod proof;
pub mod rebuild;
#[cfg(test)]
mod tests;
mod wheel_record;

use std::io::{self, BufReader, Read};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::{Integrity, Listing, Member, MemberContent, member_path, sniff};
use crate::binary::format::{HEAD_SIZE, starts_split_zip};
use crate::support::span::{Reader, Span};

const MAX_LINK_TARGET: u64 = 4096;
/// The size of the record that ends a zip, without the comment that follows it.
const END_RECORD_SIZE: usize = 22;
/// The size of the record that precedes that one in a zip64 file.
const ZIP64_LOCATOR_SIZE: u64 = 20;

/// What the record at the end of a zip says of the file.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Whole,
    /// It is the last of several parts, as from `zip -s`.
    LastPart,
}

/// How a file ends, if it ends as a zip does. Anything may come before a zip, such as a script that launches it.
pub fn ending(data: &Span) -> Result<Option<Ending>> {
    let tail_start = data.len().saturating_sub(END_RECORD_SIZE as u64 + u64::from(u16::MAX));
    let tail = data.rest(tail_start, "the end")?.to_vec()?;
    for at in tail.find_iter(b"PK\x05\x06") {
        let Some((record, comment)) = tail[at..].split_first_chunk::<END_RECORD_SIZE>() else { break };
        if comment.len() != usize::from(u16::from_le_bytes([record[20], record[21]])) {
            continue;
        }
        let record_at = tail_start + at as u64;
        let stands_before = |distance: u64, magic: &[u8; 4]| {
            record_at.checked_sub(distance).is_some_and(|at| data.get::<[u8; 4]>(at, "").is_ok_and(|got| got == *magic))
        };
        let directory_size = u32::from_le_bytes([record[12], record[13], record[14], record[15]]);
        if stands_before(ZIP64_LOCATOR_SIZE, b"PK\x06\x07") {
            let parts = data.u32(record_at - 4, "the number of parts")?;
            return Ok(Some(if parts > 1 { Ending::LastPart } else { Ending::Whole }));
        }
        if stands_before(directory_size.into(), b"PK\x01\x02") {
            let is_first_part = record[4..6] == [0, 0];
            return Ok(Some(if is_first_part { Ending::Whole } else { Ending::LastPart }));
        }
    }
    Ok(None)
}

/// Whether a file is the first or the last of several parts of a zip. Those between have no mark.
pub fn is_part(data: &Span) -> Result<bool> {
    Ok(match ending(data)? {
        Some(ending) => ending == Ending::LastPart,
        None => starts_split_zip(&data.head(HEAD_SIZE)?),
    })
}

type Inflater = DeflateDecoder<BufReader<Reader>>;

/// A zip whose directory is read and checked.
pub struct Zip {
    data: Span,
    pub archive: ZipArchive<BufReader<Reader>>,
}

pub fn list(path: &str, data: &Span, listing: &mut Listing) -> Result<()> {
    let mut zip = Zip::open(data)?;
    // One for all members. A new one for each leaves holes in glibc's heap that are never filled, 40 kB a member.
    let mut inflater = DeflateDecoder::new(Span::zeros(0).buffered());
    for index in 0..zip.archive.len() {
        let content = zip.content(index, &mut inflater, listing).unwrap_or_else(MemberContent::Unreadable);
        // Some Windows tools write backslashes, which unzip and Python read as slashes.
        let name = zip.name(index).replace(b"\\", b"/");
        let mode = zip.archive.by_index_data(index).ok().and_then(|entry| entry.unix_mode());
        let member = Member { path: member_path(path, &name), position: index as u64, mode, content };
        if (listing.visit)(member).is_break() || listing.budget.is_spent() {
            break;
        }
    }
    Ok(())
}

impl Zip {
    pub fn open(data: &Span) -> Result<Zip> {
        let broken =
            |error: ZipError| data.fault(data.len(), format_args!("the zip directory is missing or damaged: {error}"));
        let mut archive = ZipArchive::new(BufReader::new(data.reader())).map_err(broken)?;
        let directory = archive.central_directory_start();
        if archive.has_overlapping_entries().map_err(broken)? {
            return Err(data.fault(directory, "the zip's members overlap, as in an archive bomb"));
        }
        if archive.has_duplicate_names() {
            return Err(data.fault(directory, "two members of the zip have one name, so one of them would go unseen"));
        }
        Ok(Zip { data: data.clone(), archive })
    }

    /// The name of a member, as it is stored.
    pub fn name(&self, index: usize) -> Vec<u8> {
        self.archive.by_index_data(index).map(|entry| entry.name_raw().to_vec()).unwrap_or_default()
    }

    fn content(&mut self, index: usize, inflater: &mut Inflater, listing: &Listing) -> Result<MemberContent> {
        let entry = self.archive.by_index_data(index)?;
        let header_at = entry.header_start();
        let obstacle = match entry.compression() {
            _ if entry.encrypted() => Some("the member is encrypted".to_owned()),
            CompressionMethod::Stored | CompressionMethod::Deflated => None,
            method => Some(format!("the member's compression method is not supported: {method}")),
        };
        if let Some(obstacle) = obstacle {
            let cause = format!("{obstacle}; pack the zip again with deflate and no password");
            return Err(self.data.fault(header_at, cause));
        }
        self.unpack(index, inflater, listing).map_err(|error| match error.downcast_ref::<ZipError>() {
            // The zip crate's own message names its cause already.
            Some(error) => self.data.fault(header_at, error),
            None => self.data.fault(header_at, format_args!("{error:#}")),
        })
    }

    fn unpack(&mut self, index: usize, inflater: &mut Inflater, listing: &Listing) -> Result<MemberContent> {
        let entry = self.archive.by_index_raw(index)?;
        let size = entry.size();
        listing.budget.spend_on_member(size)?;
        if entry.is_dir() {
            return Ok(MemberContent::NoData);
        }
        let start = entry.data_start().context("the member has no data")?;
        let stored = self.data.part(start, entry.compressed_size(), "a member")?.as_file();
        let is_deflated = entry.compression() == CompressionMethod::Deflated;
        let stream: Box<dyn Read> = if is_deflated {
            inflater.reset(stored.buffered());
            Box::new(inflater.take(size.saturating_add(1)))
        } else {
            Box::new(stored.buffered())
        };
        let mut stream = CrcReader::new(stream);
        if entry.is_symlink() {
            let mut target = Vec::new();
            stream.take(MAX_LINK_TARGET).read_to_end(&mut target)?;
            return Ok(MemberContent::SymbolicLink(target));
        }
        let member = sniff(&mut stream)?;
        let format = member.format;
        let is_read_through = listing.integrity == Integrity::Checked || (is_deflated && member.is_needed());
        let data = match (is_deflated, is_read_through) {
            (true, true) => member.read_through(listing.storage)?,
            (true, false) => member.stand_in(size),
            (false, true) => io::copy(&mut member.into_stream(), &mut io::sink()).map(|_| stored)?,
            (false, false) => stored,
        };
        ensure!(data.len() == size, "the member does not unpack to the {size} bytes that the directory gives");
        ensure!(!is_read_through || stream.crc().sum() == entry.crc32(), "the member's checksum is wrong");
        Ok(MemberContent::File { format, data })
    }
}
