//! Finds the SYCL images in a linked file. Its `.tgtimg` section lists each one's address and unpacked size.

use anyhow::Result;

use super::file::Binary;
use super::pointers;
use super::section::Section;
use crate::formats::bundle::{self, ZSTD_MAGIC};
use crate::formats::code::{Code, Visit};
use crate::formats::sycl::SyclImage;
use crate::support::os;
use crate::support::span::Span;

pub fn visit_images(binary: &Binary, sections: &[Section], visit: Visit) -> Result<()> {
    for list in sections.iter().filter(|section| section.name == b".tgtimg") {
        let mut offsets = Vec::new();
        let mut sizes = Vec::new();
        for row in list.data.records::<[[u8; 8]; 2]>() {
            let row = row?;
            let [_address, size] = row.value.map(u64::from_le_bytes);
            if size > 0 {
                offsets.push(row.at - list.data.origin());
                sizes.push(size);
            }
        }
        for (index, start) in pointers::follow(binary, list, &offsets)?.into_iter().enumerate() {
            let start = start.ok_or_else(|| list.data.fault(offsets[index], "a SYCL image is outside this file"))?;
            visit(Code::Sycl(image_at(&start, sizes[index], sections)?))?;
        }
    }
    Ok(())
}

/// The image that `start` begins with. The section that it lies in is named after its target.
fn image_at(start: &Span, unpacked_size: u64, sections: &[Section]) -> Result<SyclImage> {
    let compressed = start.head(4)? == ZSTD_MAGIC;
    let stored_size = if compressed { bundle::zstd_frame_length(start)? } else { unpacked_size };
    let home = sections.iter().rfind(|section| section.data.origin() <= start.origin());
    let target = home.and_then(|section| section.name.strip_prefix(b"__CLANG_OFFLOAD_BUNDLE__sycl-"));
    Ok(SyclImage {
        data: start.part(0, stored_size, "a SYCL image")?,
        unpacked_size,
        compressed,
        target: os::printable(target.unwrap_or(b"sycl")),
    })
}
