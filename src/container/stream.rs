//! gzip, zstd and xz streams, which hold a tar or one other file: listing that, and compressing it again.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};

use anyhow::{Context, Error, Result, ensure};
use flate2::GzBuilder;
use flate2::bufread::{GzDecoder, MultiGzDecoder};
use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Check, MtStreamBuilder, Stream};
use liblzma::write::XzEncoder;
use zstd::zstd_safe::CParameter;

use super::{Codec, Integrity, Listing, Member, MemberContent, member_path, sniff, tar};
use crate::binary::format::Format;
use crate::binary::refusals::failed_proof;
use crate::gpu::bundle::compressed::ZSTD_MAGIC;
use crate::gpu::bundle::write::Zstd;
use crate::repack::ShrinkJob;
use crate::support::paths;
use crate::support::progress::Progress;
use crate::support::span::{self, NO_ROOM, Span, Tap};

const MAX_XZ_MEMORY: u64 = 2 << 30;
/// The largest zstd window that is read, which is what `zstd --long=31` writes.
const MAX_ZSTD_WINDOW_LOG: u32 = 31;

/// Lists the stream's files. A single file that can hold no GPU code is not listed, and is unpacked only to
/// check the stream's integrity.
pub fn list(path: &str, data: &Span, codec: Codec, listing: &mut Listing) -> Result<()> {
    let damaged = |error: Error| data.fault(0, format_args!("cannot unpack it: {error:#}"));
    let file = sniff(decoder(codec, data)?).map_err(|error| damaged(error.into()))?;
    let format = file.format;
    if format == Format::Tar {
        // This reads past the tar's end, and so to the stream's checksum.
        return tar::list(path, tar::TarReader::of_stream(&mut file.into_stream(), listing.budget), listing);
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
        let _ =
            (listing.visit)(Member { path, position: 0, mode: None, content: MemberContent::File { format, data } });
    }
    Ok(())
}

/// What the stream holds. Its checksum is checked when the end is read.
pub fn decoder(codec: Codec, data: &Span) -> Result<Box<dyn Read>> {
    match codec {
        Codec::Gzip => Ok(Box::new(MultiGzDecoder::new(data.buffered()))),
        Codec::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(data.buffered())?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
            Ok(Box::new(decoder))
        }
        Codec::Xz => {
            let stream = Stream::new_stream_decoder(MAX_XZ_MEMORY, CONCATENATED)?;
            Ok(Box::new(XzDecoder::new_stream(data.buffered(), stream)))
        }
    }
}

/// The format of what the stream holds.
pub fn inner_format(codec: Codec, data: &Span) -> Result<Format> {
    let file = sniff(decoder(codec, data)?);
    Ok(file.map_err(|error| data.fault(0, format_args!("cannot unpack it: {error}")))?.format)
}

/// The path that reports show for the one file in the stream at `path`.
pub fn inner_path(path: &str) -> String {
    member_path(path, file_stem(path).as_bytes())
}

/// The file's name without its last extension.
fn file_stem(path: &str) -> &str {
    let name = paths::name_of(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// xz's own default.
pub const XZ_PRESET: u32 = 6;
/// Each xz thread takes about 170 MB.
const MAX_XZ_THREADS: usize = 8;
/// A zstd window larger than this one comes from `--long` or `--ultra`.
const USUAL_WINDOW_LOG: u32 = 23;
/// The largest window that the zstd program reads with no option.
const PLAIN_READER_WINDOW_LOG: u32 = 27;
const ZSTD_JOB_SIZE: u32 = 16 << 20;

/// Writes the content into an encoder.
type Fill<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// `content`, compressed and proved to unpack to it. An `old` stream of this codec is followed, as far as it tells how
/// it was made. The result does not depend on the number of threads.
pub fn rebuild(old: Option<&Span>, codec: Codec, content: &Span, job: ShrinkJob, progress: &Progress) -> Result<Span> {
    let new = compress_like(old, codec, content, job, progress)?;
    let prove = || {
        let mut unpacked = BufReader::with_capacity(128 << 10, decoder(codec, &new)?);
        ensure!(span::same(&mut unpacked, &mut content.buffered())?, "it does not unpack to what was packed");
        Ok(())
    };
    prove().map_err(failed_proof)?;
    Ok(new)
}

fn compress_like(
    old: Option<&Span>,
    codec: Codec,
    content: &Span,
    job: ShrinkJob,
    progress: &Progress,
) -> Result<Span> {
    let output = BufWriter::new(job.spool.temporary_file()?);
    let fill = |encoder: &mut dyn Write| {
        content.write_to(&mut Tap::new(encoder, |chunk| progress.advance(chunk.len() as u64)))
    };
    let _turn = (codec != Codec::Gzip).then(|| job.threads.take_turn());
    let written = match codec {
        Codec::Gzip => write_gzip(old, output, &fill),
        Codec::Zstd => write_zstd(old, content.len(), job.options.zstd, output, &fill),
        Codec::Xz => write_xz(old, job.options.zstd.threads, output, &fill),
    };
    Span::of_file(written.and_then(|output| Ok(output.into_inner()?)).context(NO_ROOM)?)
}

fn write_gzip(old: Option<&Span>, output: BufWriter<File>, fill: Fill) -> Result<BufWriter<File>> {
    let (builder, level) = old.map(gzip_settings).transpose()?.unwrap_or_default();
    let mut encoder = builder.write(output, level);
    fill(&mut encoder)?;
    Ok(encoder.finish()?)
}

/// The header's name, date, system and comment, and the level if it was the lowest or the highest.
fn gzip_settings(old: &Span) -> Result<(GzBuilder, flate2::Compression)> {
    const LEVEL_HINT: u64 = 8;
    let level = match old.get::<u8>(LEVEL_HINT, "the gzip header")? {
        2 => flate2::Compression::best(),
        4 => flate2::Compression::fast(),
        _ => flate2::Compression::default(),
    };
    let decoder = GzDecoder::new(old.buffered());
    let header = decoder.header().context("the gzip header is damaged")?;
    // The extra field is left out: where there is one, it is an index of the old blocks.
    let mut builder = GzBuilder::new().mtime(header.mtime()).operating_system(header.operating_system());
    if let Some(name) = header.filename() {
        builder = builder.filename(name);
    }
    if let Some(comment) = header.comment() {
        builder = builder.comment(comment);
    }
    Ok((builder, level))
}

/// Keeps a long window, and never asks more of a reader than the old stream did.
fn write_zstd(
    old: Option<&Span>,
    size: u64,
    zstd: Zstd,
    output: BufWriter<File>,
    fill: Fill,
) -> Result<BufWriter<File>> {
    let mut encoder = zstd::Encoder::new(output, zstd.level)?;
    encoder.set_pledged_src_size(Some(size))?;
    encoder.include_checksum(true)?;
    encoder.multithread(zstd.threads.clamp(1, 200) as u32)?;
    encoder.set_parameter(CParameter::JobSize(ZSTD_JOB_SIZE))?;
    let head = old.map(|old| old.head(18)).transpose()?.unwrap_or_default();
    if let Some(window_log) = zstd_window_log(&head).filter(|&log| log > USUAL_WINDOW_LOG) {
        encoder.long_distance_matching(true)?;
        encoder.window_log(window_log)?;
    }
    fill(&mut encoder)?;
    Ok(encoder.finish()?)
}

/// The window of the frame that begins with these bytes, as a power of two (RFC 8878, section 3.1.1.1).
fn zstd_window_log(head: &[u8]) -> Option<u32> {
    let [flags, descriptor, ..] = *head.strip_prefix(&ZSTD_MAGIC)? else { return None };
    let is_single_segment = flags & 0x20 != 0;
    if !is_single_segment {
        return Some(10 + u32::from(descriptor >> 3));
    }
    // Then the window is the whole content.
    let size = zstd::zstd_safe::get_frame_content_size(head).ok()??;
    let log = size.checked_next_power_of_two()?.ilog2();
    Some(if log > PLAIN_READER_WINDOW_LOG { size.ilog2() } else { log })
}

/// Keeps the kind of checksum, since small decoders know only CRC32.
fn write_xz(old: Option<&Span>, threads: usize, output: BufWriter<File>, fill: Fill) -> Result<BufWriter<File>> {
    const CHECK_KIND: u64 = 7;
    let check = match old.map(|old| old.get::<u8>(CHECK_KIND, "the xz header")).transpose()? {
        Some(0) => Check::None,
        Some(1) => Check::Crc32,
        Some(10) => Check::Sha256,
        _ => Check::Crc64,
    };
    let mut encoder = xz_encoder(output, XZ_PRESET, check, threads)?;
    fill(&mut encoder)?;
    Ok(encoder.finish()?)
}

pub fn xz_encoder<W: Write>(output: W, preset: u32, check: Check, threads: usize) -> Result<XzEncoder<W>> {
    let threads = threads.clamp(1, MAX_XZ_THREADS) as u32;
    Ok(XzEncoder::new_stream(output, MtStreamBuilder::new().preset(preset).check(check).threads(threads).encoder()?))
}
