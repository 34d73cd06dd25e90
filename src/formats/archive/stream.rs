//! Containers that can only be read from front to back: tar, gzip, zstd and xz.

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Error, Result, anyhow, ensure};

use super::budget::{Budget, Metered};
use super::walk::{Event, Walker, link, member_path};
use crate::formats::{Format, HEAD};
use crate::support::span::{Span, Spool};

const MAX_XZ_MEMORY: u64 = 2 << 30;

/// A stream's format, and the stream from its start.
pub fn sniff(mut stream: impl Read) -> io::Result<(Format, impl Read)> {
    let mut head: Vec<u8> = Vec::new();
    stream.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((Format::of(&head), io::Cursor::new(head).chain(stream)))
}

impl Walker<'_> {
    pub(super) fn compressed(
        &mut self,
        path: &str,
        format: Format,
        data: &Span,
        budget: &Budget,
        depth: usize,
    ) -> Result<()> {
        let damaged = |error: Error| data.fault(0, format_args!("cannot unpack it: {error:#}"));
        let decoder: Box<dyn Read> = match format {
            Format::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(data.buffered())),
            Format::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(data.buffered())?;
                // As `zstd --long=31` writes.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
            _ => {
                let stream = liblzma::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY, liblzma::stream::CONCATENATED)?;
                Box::new(liblzma::bufread::XzDecoder::new_stream(data.buffered(), stream))
            }
        };
        let (inner, mut stream) = sniff(decoder).map_err(|error| damaged(error.into()))?;
        if inner == Format::Tar {
            self.tar(path, &mut stream, budget, depth)?;
            // The checksum comes after the tar's end.
            io::copy(&mut Metered(stream, budget), &mut io::sink()).map_err(|error| damaged(error.into()))?;
        } else if inner.is_read() {
            let name: &str =
                path.rsplit('/').next().map_or("", |name| name.rsplit_once('.').map_or(name, |(stem, _)| stem));
            let content: Span = Spool::default().keep(Metered(stream, budget)).map_err(damaged)?;
            self.member(member_path(path, name.as_bytes()), inner, content, budget, depth);
        }
        Ok(())
    }

    pub(super) fn tar(&mut self, path: &str, stream: &mut dyn Read, budget: &Budget, depth: usize) -> Result<()> {
        // The tar crate keeps a long name in memory, however long it claims to be.
        const MAX_HEADER: u64 = 1 << 20;
        let allowed: Cell<u64> = Cell::new(MAX_HEADER);
        let mut archive = tar::Archive::new(Allowance(stream, &allowed));
        let mut position: u64 = 0;
        let at = |position: u64, error: Error| anyhow!("at offset {position:#x} of the tar stream: {error:#}");
        for entry in archive.entries()? {
            let mut entry = entry.map_err(|error| at(position, error.into()))?;
            let (member, kind, size) =
                (member_path(path, &entry.path_bytes()), entry.header().entry_type(), entry.size());
            position = entry.raw_header_position();
            budget.spend(size).map_err(|error| at(position, error))?;
            allowed.set(size.saturating_add(MAX_HEADER));
            let target: Vec<u8> = entry.link_name_bytes().unwrap_or_default().into_owned();
            if kind.is_symlink() {
                (self.visit)(link(member, &target));
            } else if kind.is_hard_link() {
                (self.visit)(Event::Link { path: member, target: member_path(path, &target) });
            } else if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() {
                let (format, data) = tar_member(&mut entry, size).map_err(|error| at(position, error))?;
                allowed.set(MAX_HEADER);
                self.member(member, format, data, budget, depth);
            }
            if budget.is_spent() {
                break;
            }
        }
        Ok(())
    }
}

fn tar_member(entry: &mut dyn Read, size: u64) -> Result<(Format, Span)> {
    let (format, mut stream) = sniff(entry)?;
    let data: Span = if format.is_read() {
        Spool::default().keep(stream)?
    } else {
        Span::zeros(io::copy(&mut stream, &mut io::sink())?)
    };
    ensure!(data.len() == size, "the archive is truncated");
    Ok((format, data))
}

/// A stream that fails once more has been read than is allowed.
struct Allowance<'a>(&'a mut dyn Read, &'a Cell<u64>);

impl Read for Allowance<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count: usize = self.0.read(buffer)?;
        self.1.set(
            self.1.get().checked_sub(count as u64).ok_or_else(|| io::Error::other("a header has an absurd size"))?,
        );
        Ok(count)
    }
}
