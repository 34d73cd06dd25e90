//! Deflates a member, and spends no time on the parts of it that are compressed already.

use std::io::{Read, Write};

use anyhow::Result;
use flate2::{Compress, Compression, FlushCompress, Status};

use crate::support::span::Span;

/// How much is judged at once: the most that a stored block of deflate holds.
const PIECE: u64 = u16::MAX as u64;
/// From this many bits of entropy in a byte, Huffman codes would save 0.25% at most.
const DENSE: f64 = 7.98;
/// The flag of a member that was deflated with the "fast" or "super fast" option.
const FAST_FLAG: u16 = 1 << 2;

/// The level for a member with these flags. Below 9, zlib-rs finds fewer matches than the zlib that made most zips:
/// its level 6 has been 6% larger than zlib's on a real library.
pub fn level_for(flags: u16) -> Compression {
    if flags & FAST_FLAG != 0 { Compression::new(3) } else { Compression::best() }
}

/// Writes `content` as one raw deflate stream.
pub fn deflate(content: &Span, level: Compression, output: &mut dyn Write) -> Result<()> {
    let mut encoder = Compress::new(level, false);
    let mut input = content.reader();
    let mut piece: Vec<u8> = Vec::new();
    let mut is_flushed = true;
    while input.by_ref().take(PIECE).read_to_end(&mut piece)? > 0 {
        if is_incompressible(&piece)? {
            if !is_flushed {
                // This ends on a whole byte, and keeps later matches from reaching across the stored block.
                feed(&mut encoder, &[], FlushCompress::Full, output)?;
                is_flushed = true;
            }
            write_stored_block(&piece, output)?;
        } else {
            feed(&mut encoder, &piece, FlushCompress::None, output)?;
            is_flushed = false;
        }
        piece.clear();
    }
    feed(&mut encoder, &[], FlushCompress::Finish, output)
}

/// Whether a piece has neither frequent bytes nor repeats. zstd looks for the latter far faster than deflate does.
fn is_incompressible(piece: &[u8]) -> Result<bool> {
    let mut counts = [0_u32; 256];
    for &byte in piece {
        counts[usize::from(byte)] += 1;
    }
    let shares = counts.iter().filter(|&&count| count > 0).map(|&count| f64::from(count) / piece.len() as f64);
    let entropy: f64 = shares.map(|share| -share * share.log2()).sum();
    Ok(entropy >= DENSE && zstd::bulk::compress(piece, 1)?.len() >= piece.len())
}

fn write_stored_block(piece: &[u8], output: &mut dyn Write) -> Result<()> {
    const STORED_AND_NOT_LAST: u8 = 0;
    let length = u16::try_from(piece.len())?;
    output.write_all(&[&[STORED_AND_NOT_LAST][..], &length.to_le_bytes(), &(!length).to_le_bytes()].concat())?;
    Ok(output.write_all(piece)?)
}

/// Gives the encoder all of `input`, and writes all that it has ready.
fn feed(encoder: &mut Compress, mut input: &[u8], flush: FlushCompress, output: &mut dyn Write) -> Result<()> {
    let mut buffer: Vec<u8> = Vec::with_capacity(2 * PIECE as usize);
    loop {
        let taken_before = encoder.total_in();
        let status = encoder.compress_vec(input, &mut buffer, flush)?;
        input = &input[(encoder.total_in() - taken_before) as usize..];
        output.write_all(&buffer)?;
        if status == Status::StreamEnd || (input.is_empty() && buffer.len() < buffer.capacity()) {
            return Ok(());
        }
        buffer.clear();
    }
}
