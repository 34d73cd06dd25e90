//! Intel's SYCL images in a linked file. `.tgtimg` lists each one's address and unpacked size.

use std::io::{self, Read};

use anyhow::Result;

use super::{Binary, Section, pointers};
use crate::formats::bundle;
use crate::formats::{Code, Visit};
use crate::support::os;
use crate::support::span::Span;

/// The compiler leaves smaller images as they are.
const THRESHOLD: u64 = 512;

#[derive(Clone, Debug)]
pub struct SyclImage {
    pub data: Span,
    pub unpacked_size: u64,
    pub compressed: bool,
    /// Such as `spir64`.
    pub target: String,
}

impl SyclImage {
    pub fn should_be_compressed(&self) -> bool {
        !self.compressed && self.unpacked_size >= THRESHOLD
    }

    /// Unpacks a compressed image, and holds it against the listed size.
    pub fn check(&self) -> Result<()> {
        let unpack = || {
            io::copy(
                &mut zstd::Decoder::with_buffer(self.data.buffered())?.take(self.unpacked_size.saturating_add(1)),
                &mut io::sink(),
            )
        };
        match self.compressed.then(unpack) {
            Some(Err(error)) => Err(self.data.fault(0, format_args!("a SYCL image cannot be unpacked: {error}"))),
            Some(Ok(size)) if size != self.unpacked_size => {
                Err(self.data.fault(0, "a SYCL image does not unpack to its listed size"))
            }
            _ => Ok(()),
        }
    }
}

pub fn images(binary: &Binary, sections: &[Section], visit: Visit) -> Result<()> {
    for list in sections.iter().filter(|section| section.name == b".tgtimg") {
        let mut rows: Vec<(u64, u64)> = Vec::new();
        for row in list.data.records::<[[u8; 8]; 2]>() {
            let (at, [_, size]) = row?;
            rows.extend(Some((at - list.data.origin(), u64::from_le_bytes(size))).filter(|&(_, size)| size > 0));
        }
        let offsets: Vec<u64> = rows.iter().map(|&(offset, _)| offset).collect();
        for ((offset, unpacked_size), start) in rows.into_iter().zip(pointers::follow(binary, list, &offsets)?) {
            let start: Span = start.ok_or_else(|| list.data.fault(offset, "a SYCL image is outside this file"))?;
            let compressed: bool = start.head(4)? == [0x28, 0xB5, 0x2F, 0xFD];
            let size: u64 = if compressed { bundle::zstd_frame_length(&start)? } else { unpacked_size };
            let home = sections.iter().rfind(|section| section.data.origin() <= start.origin());
            let target: &[u8] =
                home.and_then(|section| section.name.strip_prefix(b"__CLANG_OFFLOAD_BUNDLE__sycl-")).unwrap_or(b"sycl");
            let data: Span = start.part(0, size, "a SYCL image")?;
            visit(Code::Sycl(SyclImage { data, unpacked_size, compressed, target: os::printable(target) }))?;
        }
    }
    Ok(())
}
