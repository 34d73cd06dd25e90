//! The members of a zip, jar or wheel.

use std::io::{BufReader, Read};

use anyhow::{Result, bail};
use zip::{CompressionMethod, ZipArchive};

use super::stream::sniff;
use crate::formats::{Budget, Format};
use crate::support::span::{Reader, Span, Spool};

pub struct Zip {
    data: Span,
    pub archive: ZipArchive<BufReader<Reader>>,
}

pub enum Content {
    Folder,
    Link(Vec<u8>),
    /// The bytes are there if the format [is read](Format::is_read).
    File(Format, Span),
}

impl Zip {
    pub fn open(data: &Span) -> Result<Zip> {
        let broken = |error: zip::result::ZipError| {
            data.fault(data.len(), format_args!("the zip directory is missing or damaged: {error}"))
        };
        let mut archive = ZipArchive::new(BufReader::new(data.reader())).map_err(broken)?;
        let directory: u64 = archive.central_directory_start();
        if archive.has_overlapping_entries().map_err(broken)? {
            return Err(data.fault(directory, "the zip's members overlap, as in an archive bomb"));
        } else if archive.has_duplicate_names() {
            return Err(data.fault(directory, "two members of the zip have one name, so one of them would go unseen"));
        }
        Ok(Zip { data: data.clone(), archive })
    }

    pub fn name(&self, index: usize) -> Vec<u8> {
        self.archive.by_index_data(index).map(|entry| entry.name_raw().to_vec()).unwrap_or_default()
    }

    pub fn member(&mut self, index: usize, budget: &Budget, spool: &Spool) -> Result<Content> {
        let at: u64 = self.archive.by_index_data(index)?.header_start();
        let data: &Span = &self.data;
        let fault = |error: &dyn std::fmt::Display| data.fault(at, format_args!("{error:#}"));
        let mut file = self.archive.by_index(index).map_err(|error| fault(&error))?;
        let size: u64 = file.size();
        let mut read = || -> Result<Content> {
            budget.spend(size)?;
            if file.is_dir() {
                return Ok(Content::Folder);
            } else if file.is_symlink() {
                let mut target: Vec<u8> = Vec::new();
                file.by_ref().take(4096).read_to_end(&mut target)?;
                return Ok(Content::Link(target));
            } else if let (CompressionMethod::Stored, Some(start)) = (file.compression(), file.data_start()) {
                let stored: Span = data.part(start, size, "a member")?.as_file();
                return Ok(Content::File(Format::of_span(&stored)?, stored));
            }
            let (format, stream) = sniff(file.by_ref().take(size.saturating_add(1)))?;
            let bytes: Span = if format.is_read() { spool.keep(stream)? } else { Span::zeros(size) };
            if bytes.len() != size {
                bail!("the member does not unpack to the {size} bytes that the directory gives");
            }
            Ok(Content::File(format, bytes))
        };
        read().map_err(|error| fault(&error))
    }
}
