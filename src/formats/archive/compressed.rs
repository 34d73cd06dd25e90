//! What a gzip, zstd or xz stream holds: a tar's members, or else one file.

use std::io::{self, Read};

use anyhow::{Error, Result};
use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

use super::kind::Compression;
use super::member::{Content, Listing, Member, member_path, sniff};
use super::tar;
use crate::formats::format::Format;
use crate::support::span::Span;

const MAX_XZ_MEMORY: u64 = 2 << 30;
/// The largest zstd window that is read, which is what `zstd --long=31` writes.
const MAX_ZSTD_WINDOW_LOG: u32 = 31;

/// Lists the stream's files. A single file of a format that is never read is not unpacked, and not listed.
pub fn list(path: &str, data: &Span, compression: Compression, listing: &mut Listing) -> Result<()> {
    let damaged = |error: Error| data.fault(0, format_args!("cannot unpack it: {error:#}"));
    let (format, mut stream) = sniff(decoder(compression, data)?).map_err(|error| damaged(error.into()))?;
    if format == Format::Tar {
        tar::list(path, &mut stream, listing)?;
        // The checksum comes after the tar's end.
        io::copy(&mut listing.budget.meter(stream), &mut io::sink()).map_err(|error| damaged(error.into()))?;
    } else if format.is_read() {
        let data = listing.storage.keep(listing.budget.meter(stream)).map_err(damaged)?;
        let path = member_path(path, file_stem(path).as_bytes());
        // There is no later member for the visitor to decline.
        let _ = (listing.visit)(Member { path, position: 0, content: Content::File { format, data } });
    }
    Ok(())
}

fn decoder(compression: Compression, data: &Span) -> Result<Box<dyn Read>> {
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

/// The file's name without its last extension.
fn file_stem(path: &str) -> &str {
    let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}
