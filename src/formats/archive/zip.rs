//! The members of a zip, jar or wheel.

use std::io::{BufReader, Read};

use anyhow::{Result, ensure};
use zip::result::ZipError;
use zip::{CompressionMethod, ZipArchive};

use super::member::{Content, Listing, Member, member_path, sniff};
use crate::formats::format::Format;
use crate::support::span::{Reader, Span};

const MAX_LINK_TARGET: u64 = 4096;

/// A zip whose directory is read and checked.
pub struct Zip {
    data: Span,
    pub archive: ZipArchive<BufReader<Reader>>,
}

pub(super) fn list(path: &str, data: &Span, listing: &mut Listing) -> Result<()> {
    let mut zip = Zip::open(data)?;
    for index in 0..zip.archive.len() {
        let content = zip.content(index, listing).unwrap_or_else(Content::Unreadable);
        let member = Member { path: member_path(path, &zip.name(index)), position: index as u64, content };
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

    fn content(&mut self, index: usize, listing: &Listing) -> Result<Content> {
        let header_at = self.archive.by_index_data(index)?.header_start();
        self.unpack(index, listing).map_err(|error| match error.downcast_ref::<ZipError>() {
            // The zip crate's own message names its cause already.
            Some(error) => self.data.fault(header_at, error),
            None => self.data.fault(header_at, format_args!("{error:#}")),
        })
    }

    fn unpack(&mut self, index: usize, listing: &Listing) -> Result<Content> {
        let mut file = self.archive.by_index(index)?;
        let size = file.size();
        listing.budget.spend_on_member(size)?;
        if file.is_dir() {
            return Ok(Content::NoData);
        }
        if file.is_symlink() {
            let mut target = Vec::new();
            file.by_ref().take(MAX_LINK_TARGET).read_to_end(&mut target)?;
            return Ok(Content::SymbolicLink(target));
        }
        if file.compression() == CompressionMethod::Stored
            && let Some(start) = file.data_start()
        {
            let data = self.data.part(start, size, "a member")?.as_file();
            return Ok(Content::File { format: Format::of_span(&data)?, data });
        }
        let (format, stream) = sniff(file.by_ref().take(size.saturating_add(1)))?;
        let data = if format.is_read() { listing.storage.keep(stream)? } else { Span::zeros(size) };
        ensure!(data.len() == size, "the member does not unpack to the {size} bytes that the directory gives");
        Ok(Content::File { format, data })
    }
}
