//! The header of a compressed bundle, in its three versions.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::Result;
use flate2::bufread::ZlibDecoder;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use crate::support::span::Span;

pub const COMPRESSED_MAGIC: &[u8] = b"CCOB";
pub const ZSTD_MAGIC: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
const MAX_UNPACKED: u64 = 32 << 30;
/// The most that a bundle can unpack to for each stored byte. zstd's best case is 4 bytes for 128 KiB.
const MAX_RATIO: u64 = 32 << 10;
/// The largest zstd window that is read: 1 GiB. clang uses at most 128 MiB.
const MAX_WINDOW_LOG: u32 = 30;

/// How a bundle is compressed. The numbers are those in its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Zlib = 0,
    Zstd = 1,
}

/// The compressed form of a bundle.
#[derive(Clone, Debug)]
pub struct Packing {
    pub version: BundleVersion,
    pub method: Method,
    /// The first 8 bytes of the plain bundle's MD5.
    pub hash: [u8; 8],
    /// The compressed stream, without the header.
    pub payload: Span,
}

impl Packing {
    /// The plain bundle, as a stream.
    pub fn decoder(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(Box::new(BufReader::with_capacity(128 << 10, self.unbuffered_decoder()?)))
    }

    /// The same stream, for a reader that wants only its first bytes.
    pub fn unbuffered_decoder(&self) -> io::Result<Box<dyn Read>> {
        match self.method {
            Method::Zlib => Ok(Box::new(ZlibDecoder::new(self.payload.buffered()))),
            Method::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(self.payload.buffered())?;
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Ok(Box::new(decoder))
            }
        }
    }

    /// The whole stored bundle, in version 2 or 3. The version must be able to hold the sizes.
    pub fn stored(&self, unpacked_size: u64) -> Span {
        let size_width = if self.version == BundleVersion::V2 { 4 } else { 8 };
        let total_size = header_size(self.version) + self.payload.len();
        let mut header = COMPRESSED_MAGIC.to_vec();
        header.extend(u16::from(self.version).to_le_bytes());
        header.extend((self.method as u16).to_le_bytes());
        header.extend(&total_size.to_le_bytes()[..size_width]);
        header.extend(&unpacked_size.to_le_bytes()[..size_width]);
        header.extend(self.hash);
        Span::join([header.into(), self.payload.clone()])
    }
}

/// A compressed bundle whose header is read.
pub struct CompressedBundle {
    /// Exactly the stored bytes.
    pub data: Span,
    pub packing: Packing,
    pub unpacked_size: u64,
}

/// The hash that a header holds, from a hasher that has seen the plain bundle.
pub fn short_hash(hasher: Md5) -> [u8; 8] {
    let digest = hasher.finalize();
    std::array::from_fn(|index| digest[index])
}

fn header_size(version: BundleVersion) -> u64 {
    match version {
        BundleVersion::V1 => 20,
        BundleVersion::V2 => 24,
        BundleVersion::V3 => 32,
    }
}

/// Reads the header of the compressed bundle that `data` begins with.
pub fn read(data: &Span) -> Result<CompressedBundle> {
    const HEADER: &str = "a compressed bundle's header";
    let [version, method] = data.get::<[[u8; 2]; 2]>(4, HEADER)?.map(u16::from_le_bytes);
    let method = match method {
        0 => Method::Zlib,
        1 => Method::Zstd,
        _ => return Err(data.fault(6, format_args!("a bundle has the unknown compression method {method}"))),
    };
    let version = BundleVersion::try_from(version).map_err(|cause| data.fault(4, cause))?;
    let (stated_total, unpacked_size) = match version {
        BundleVersion::V1 => (None, data.u32(8, HEADER)?.into()),
        BundleVersion::V2 => (Some(data.u32(8, HEADER)?.into()), data.u32(12, HEADER)?.into()),
        BundleVersion::V3 => (Some(data.u64(8, HEADER)?), data.u64(16, HEADER)?),
    };
    let header_size = header_size(version);
    let hash = data.get(header_size - 8, HEADER)?;
    let total = match (stated_total, method) {
        (Some(total), _) if total <= header_size => {
            return Err(data.fault(8, "a compressed bundle is smaller than its header"));
        }
        (Some(total), _) => total,
        (None, Method::Zstd) => header_size + zstd_frame_length(&data.rest(header_size, HEADER)?)?,
        (None, Method::Zlib) => header_size + zlib_length(&data.rest(header_size, HEADER)?, unpacked_size)?,
    };
    let data = data.part(0, total, "a compressed bundle")?;
    if unpacked_size > MAX_UNPACKED.min(total.saturating_mul(MAX_RATIO)) {
        let limit = MAX_UNPACKED >> 30;
        let cause = format!("a bundle of {total} bytes claims to unpack to {unpacked_size} (the limit is {limit} GiB)");
        return Err(data.fault(8, cause));
    }
    let packing = Packing { version, method, hash, payload: data.rest(header_size, HEADER)? };
    Ok(CompressedBundle { data, packing, unpacked_size })
}

/// The length of the zstd frame at the start of `data`, from its block headers (RFC 8878, section 3.1.1).
pub fn zstd_frame_length(data: &Span) -> Result<u64> {
    const FRAME: &str = "a zstd frame";
    let [magic @ .., flags] = data.get::<[u8; 5]>(0, FRAME)?;
    if magic != ZSTD_MAGIC {
        return Err(data.fault(0, "expected a zstd frame"));
    }
    let is_single_segment = flags & 0x20 != 0;
    let window_field = if is_single_segment { 0 } else { 1 };
    let dictionary_field = [0, 1, 2, 4][usize::from(flags & 3)];
    let content_size_field = [u64::from(is_single_segment), 2, 4, 8][usize::from(flags >> 6)];
    let checksum_field = if flags & 4 != 0 { 4 } else { 0 };
    let mut at = 5 + window_field + dictionary_field + content_size_field;
    loop {
        let [low, middle, high] = data.get::<[u8; 3]>(at, FRAME)?;
        let block_header = u32::from_le_bytes([low, middle, high, 0]);
        if block_header == 0 {
            return Err(data.fault(at, "a zstd frame runs into padding"));
        }
        let is_last = block_header & 1 == 1;
        let repeats_one_byte = (block_header >> 1) & 3 == 1;
        let block_size = if repeats_one_byte { 1 } else { u64::from(block_header >> 3) };
        at += 3 + block_size;
        if is_last {
            return Ok(data.part(0, at + checksum_field, FRAME)?.len());
        }
    }
}

/// The length of the zlib stream at the start of `data`, which shows its end only to a decoder.
fn zlib_length(data: &Span, unpacked_size: u64) -> Result<u64> {
    let mut decoder = ZlibDecoder::new(data.buffered());
    match io::copy(&mut decoder.by_ref().take(unpacked_size + 1), &mut io::sink()) {
        Ok(size) if size == unpacked_size => Ok(decoder.total_in()),
        Ok(_) => Err(data.fault(0, "a bundle does not unpack to the size in its header")),
        Err(error) => Err(data.fault(0, format_args!("a bundle cannot be unpacked: {error}"))),
    }
}

/// The notice for a bundle that is [fitted](BundleVersion::fitted_to) to a later version than was asked for.
pub const TOO_LARGE_FOR_VERSION_2: &str =
    "a bundle is too large for format version 2, so it gets version 3, which needs ROCm 7";

/// The layout of a compressed bundle's header. In JSON and in messages it is its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "u16", try_from = "u16")]
pub enum BundleVersion {
    /// Has no total size. LLVM 18 writes it, and no runtime loads it.
    V1 = 1,
    /// Has 32-bit sizes.
    V2 = 2,
    /// Has 64-bit sizes.
    V3 = 3,
}

impl BundleVersion {
    /// The version that a bundle of this size gets when `self` is asked for.
    pub fn fitted_to(self, unpacked_size: u64) -> BundleVersion {
        // The margin is for the stored size of data that does not compress.
        let largest_stored_size = unpacked_size.saturating_add(unpacked_size >> 7);
        if largest_stored_size > u64::from(u32::MAX) { BundleVersion::V3 } else { self }
    }
}

impl From<BundleVersion> for u16 {
    fn from(version: BundleVersion) -> u16 {
        version as u16
    }
}

impl TryFrom<u16> for BundleVersion {
    type Error = String;

    fn try_from(number: u16) -> Result<BundleVersion, String> {
        match number {
            1 => Ok(BundleVersion::V1),
            2 => Ok(BundleVersion::V2),
            3 => Ok(BundleVersion::V3),
            _ => Err(format!("a bundle has format version {number}, and this program knows 1 to 3")),
        }
    }
}

impl fmt::Display for BundleVersion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        u16::from(*self).fmt(out)
    }
}
