//! The header of a compressed bundle, in its three versions.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::Result;
use flate2::bufread::ZlibDecoder;
use serde::{Deserialize, Serialize};

use super::{Bundle, BundleVersion, plain};
use crate::support::span::Span;

pub const MAGIC: &[u8] = b"CCOB";
const MAX_UNPACKED: u64 = 32 << 30;
/// zstd's best case is 4 bytes for a block of 128 KiB.
const MAX_RATIO: u64 = 32 << 10;
/// 1 GiB. clang uses at most 128 MiB.
const MAX_WINDOW_LOG: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Zlib,
    Zstd,
}

#[derive(Clone, Debug)]
pub struct Packing {
    pub version: BundleVersion,
    pub method: Method,
    /// The first 8 bytes of the plain bundle's MD5.
    pub hash: [u8; 8],
    pub payload: Span,
}

impl Packing {
    pub fn decoder(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(Box::new(BufReader::with_capacity(128 << 10, self.unbuffered()?)))
    }

    fn unbuffered(&self) -> io::Result<Box<dyn Read>> {
        match self.method {
            Method::Zlib => Ok(Box::new(ZlibDecoder::new(self.payload.buffered()))),
            Method::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(self.payload.buffered())?;
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Ok(Box::new(decoder))
            }
        }
    }

    /// The whole stored bundle. Version 2 must be able to hold the sizes.
    pub fn stored(&self, unpacked_size: u64) -> Span {
        let width: usize = if self.version == BundleVersion::V2 { 4 } else { 8 };
        let total: u64 = 16 + 2 * width as u64 + self.payload.len();
        let method: u16 = if self.method == Method::Zstd { 1 } else { 0 };
        let (total, unpacked) = (total.to_le_bytes(), unpacked_size.to_le_bytes());
        let fields: [&[u8]; 6] = [
            MAGIC,
            &u16::from(self.version).to_le_bytes(),
            &method.to_le_bytes(),
            &total[..width],
            &unpacked[..width],
            &self.hash,
        ];
        Span::join([fields.concat().into(), self.payload.clone()])
    }
}

pub fn read(data: &Span) -> Result<Bundle> {
    const HEADER: &str = "a compressed bundle's header";
    let [version, method] = data.get::<[[u8; 2]; 2]>(4, HEADER)?.map(u16::from_le_bytes);
    let method: Method = match method {
        0 => Method::Zlib,
        1 => Method::Zstd,
        _ => return Err(data.fault(6, format_args!("a bundle has the unknown compression method {method}"))),
    };
    let version = BundleVersion::try_from(version).map_err(|cause| data.fault(4, cause))?;
    let (total, unpacked_size, header_size): (Option<u64>, u64, u64) = match version {
        BundleVersion::V1 => (None, data.u32(8, HEADER)?.into(), 20),
        BundleVersion::V2 => (Some(data.u32(8, HEADER)?.into()), data.u32(12, HEADER)?.into(), 24),
        BundleVersion::V3 => (Some(data.u64(8, HEADER)?), data.u64(16, HEADER)?, 32),
    };
    let hash: [u8; 8] = data.get(header_size - 8, HEADER)?;
    let total: u64 = match (total, method) {
        (Some(total), _) if total <= header_size => {
            return Err(data.fault(8, "a compressed bundle is smaller than its header"));
        }
        (Some(total), _) => total,
        (None, Method::Zstd) => header_size + zstd_frame_length(&data.rest(header_size, HEADER)?)?,
        (None, Method::Zlib) => header_size + zlib_length(&data.rest(header_size, HEADER)?, unpacked_size)?,
    };
    let data: Span = data.part(0, total, "a compressed bundle")?;
    if unpacked_size > MAX_UNPACKED.min(total.saturating_mul(MAX_RATIO)) {
        let limit: u64 = MAX_UNPACKED >> 30;
        return Err(data.fault(
            8,
            format_args!("a bundle of {total} bytes claims to unpack to {unpacked_size} (the limit is {limit} GiB)"),
        ));
    }
    let packing = Packing { version, method, hash, payload: data.rest(header_size, HEADER)? };
    let table = packing
        .unbuffered()
        .map_err(anyhow::Error::from)
        .and_then(|mut input| plain::read_table(&mut input, unpacked_size));
    let (entries, _) = table.map_err(|error| data.fault(0, format_args!("in a compressed bundle: {error:#}")))?;
    Ok(Bundle { data, packing: Some(packing), unpacked_size, entries })
}

/// The length of the zstd frame at the start of `data`, from its block headers.
pub fn zstd_frame_length(data: &Span) -> Result<u64> {
    const FRAME: &str = "a zstd frame";
    let [0x28, 0xB5, 0x2F, 0xFD, flags] = data.get::<[u8; 5]>(0, FRAME)? else {
        return Err(data.fault(0, "expected a zstd frame"));
    };
    let single_segment: u64 = u64::from(flags >> 5 & 1);
    let content_size_field: u64 = [single_segment, 2, 4, 8][usize::from(flags >> 6)];
    let mut at: u64 = 5 + (1 - single_segment) + [0, 1, 2, 4][usize::from(flags & 3)] + content_size_field;
    loop {
        let [low, middle, high] = data.get::<[u8; 3]>(at, FRAME)?;
        let header: u32 = u32::from_le_bytes([low, middle, high, 0]);
        let (is_last, is_run) = (header & 1 == 1, header >> 1 & 3 == 1);
        if header == 0 {
            return Err(data.fault(at, "a zstd frame runs into padding"));
        }
        at += 3 + if is_run { 1 } else { u64::from(header >> 3) };
        if is_last {
            let checksum: u64 = u64::from(flags & 4);
            return Ok(data.part(0, at + checksum, FRAME)?.len());
        }
    }
}

/// A zlib stream shows its end only to a decoder.
fn zlib_length(data: &Span, unpacked_size: u64) -> Result<u64> {
    let mut decoder = ZlibDecoder::new(data.buffered());
    match io::copy(&mut decoder.by_ref().take(unpacked_size + 1), &mut io::sink()) {
        Ok(size) if size == unpacked_size => Ok(decoder.total_in()),
        Ok(_) => Err(data.fault(0, "a bundle does not unpack to the size in its header")),
        Err(error) => Err(data.fault(0, format_args!("a bundle cannot be unpacked: {error}"))),
    }
}
