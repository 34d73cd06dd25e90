//! What a gzip, zstd or xz stream holds: a tar's members, or else one file.

use std::io::Read;

use anyhow::{Error, Result};
use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

use super::kind::Compression;
use super::member::{Content, Integrity, Listing, Member, member_path, sniff};
use super::tar;
use crate::formats::format::Format;
use crate::support::span::Span;

const MAX_XZ_MEMORY: u64 = 2 << 30;
/// The largest zstd window that is read, which is what `zstd --long=31` writes.
const MAX_ZSTD_WINDOW_LOG: u32 = 31;

/// Lists the stream's files. A single file that can hold no GPU code is not listed, and is unpacked only to
/// check the stream's integrity.
pub fn list(path: &str, data: &Span, compression: Compression, listing: &mut Listing) -> Result<()> {
    let damaged = |error: Error| data.fault(0, format_args!("cannot unpack it: {error:#}"));
    let file = sniff(decoder(compression, data)?).map_err(|error| damaged(error.into()))?;
    let format = file.format;
    if format == Format::Tar {
        // This reads past the tar's end, and so to the stream's checksum.
        return tar::list(path, &mut file.into_stream(), listing);
    }
    if format == Format::Other && !file.is_needed() && listing.integrity == Integrity::Assumed {
        return Ok(());
    }
    let file = sniff(listing.budget.meter(file.into_stream())).map_err(|error| damaged(error.into()))?;
    let is_listed = format != Format::Other || file.is_needed();
    let data = file.read_through(listing.storage).map_err(damaged)?;
    if is_listed {
        let path = inner_path(path);
        // There is no later member for the visitor to decline.
        let _ = (listing.visit)(Member { path, position: 0, content: Content::File { format, data } });
    }
    Ok(())
}

/// What the stream holds. Its checksum is checked when the end is read.
pub fn decoder(compression: Compression, data: &Span) -> Result<Box<dyn Read>> {
    match compression {
        Compression::Gzip => Ok(Box::new(MultiGzDecoder::new(data.buffered()))),
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(data.buffered())?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
            Ok(Box::new(decoder))
        }
        Compression::Xz => {
            let stream = Stream::new_stream_decoder(MAX_XZ_MEMORY, CONCATENATED)?;
            Ok(Box::new(XzDecoder::new_stream(data.buffered(), stream)))
        }
    }
}

/// The format of what the stream holds.
pub fn inner_format(compression: Compression, data: &Span) -> Result<Format> {
    let file = sniff(decoder(compression, data)?);
    Ok(file.map_err(|error| data.fault(0, format_args!("cannot unpack it: {error}")))?.format)
}

/// The path that reports show for the one file in the stream at `path`.
pub fn inner_path(path: &str) -> String {
    member_path(path, file_stem(path).as_bytes())
}

/// The file's name without its last extension.
fn file_stem(path: &str) -> &str {
    let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}
