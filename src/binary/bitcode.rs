//! The bundles in a host object that `-flto` left as LLVM bitcode.
//!
//! A bundle is a constant array there, with 8 bits for each byte. Its bytes follow one another, but the first may
//! start at any bit, so the file is searched once for each of the 8 ways to cut it into bytes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::Write;

use anyhow::{Result, ensure};
use bstr::ByteSlice;

use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::compressed::COMPRESSED_MAGIC;
use crate::gpu::bundle::plain::PLAIN_MAGIC;
use crate::support::span::Span;

const CHUNK_SIZE: u64 = 64 << 10;
/// The most magics that are tried. An object has one bundle, and chance adds a magic for each 512 MB.
const MAX_MAGICS: usize = 1024;

/// The bundles in a bitcode file, in file order. A magic that no sound table follows is taken for other data, so a
/// damaged bundle is missing from the result. Offsets in the result are not the file's.
pub fn bundles(data: &Span) -> Result<Vec<Bundle>> {
    let mut copies: BTreeMap<u64, Span> = BTreeMap::new();
    let mut found = Vec::new();
    let mut first_free_bit = 0;
    for bit in magic_bits(data)? {
        if bit < first_free_bit {
            continue;
        }
        let shift = bit % 8;
        let copy = match copies.entry(shift) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(shifted_copy(data, shift)?),
        };
        if let Ok(bundle) = Bundle::read(&copy.rest(bit / 8, "a bundle")?) {
            first_free_bit = bit + 8 * bundle.data.len();
            found.push(bundle);
        }
    }
    Ok(found)
}

/// The bit offsets at which either magic stands, in order.
fn magic_bits(data: &Span) -> Result<Vec<u64>> {
    let mut bits = Vec::new();
    for start in (0..data.len()).step_by(CHUNK_SIZE as usize) {
        // With enough of the next chunk for a magic that starts in this one.
        let chunk = data.rest(start, "bitcode")?.head(CHUNK_SIZE + PLAIN_MAGIC.len() as u64)?;
        for shift in 0..8 {
            let bytes = shifted(&chunk, shift);
            let offsets = bytes.find_iter(PLAIN_MAGIC).chain(bytes.find_iter(COMPRESSED_MAGIC)).map(|at| at as u64);
            bits.extend(offsets.filter(|at| *at < CHUNK_SIZE).map(|at| 8 * (start + at) + shift));
        }
        ensure!(bits.len() <= MAX_MAGICS, "the bitcode has more than {MAX_MAGICS} places that look like a bundle");
    }
    bits.sort_unstable();
    Ok(bits)
}

/// The whole file without its first `shift` bits, in a temporary file.
fn shifted_copy(data: &Span, shift: u64) -> Result<Span> {
    if shift == 0 {
        return Ok(data.clone());
    }
    let mut file = tempfile::tempfile()?;
    for start in (0..data.len()).step_by(CHUNK_SIZE as usize) {
        // The next chunk's first byte completes this chunk's last.
        let mut bytes = shifted(&data.rest(start, "bitcode")?.head(CHUNK_SIZE + 1)?, shift);
        bytes.truncate(CHUNK_SIZE as usize);
        file.write_all(&bytes)?;
    }
    Span::of_file(file)
}

/// The whole bytes that are left without the first `shift` bits. Bitcode fills each byte from its lowest bit.
fn shifted(bytes: &[u8], shift: u64) -> Vec<u8> {
    if shift == 0 {
        return bytes.to_vec();
    }
    bytes.windows(2).map(|pair| (pair[0] >> shift) | (pair[1] << (8 - shift))).collect()
}
