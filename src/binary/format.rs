//! Tells kinds of file apart by their first bytes, and never by their names.

use std::ops::Range;

use anyhow::Result;
use bstr::ByteSlice;
use object::pe::ANON_OBJECT_HEADER_BIGOBJ_CLASS_ID;
use serde::{Deserialize, Serialize};

use crate::gpu::bundle;
use crate::gpu::code_object::CodeObject;
use crate::support::span::Span;

/// How many of a file's first bytes [`Format::of`] looks at.
pub const HEAD_SIZE: u64 = 512;
/// Where a DOS header holds the offset of the PE header.
pub const PE_OFFSET_FIELD: usize = 0x3C;
/// The first two bytes of a COFF object, for x86-64 and for ARM64.
const COFF_MACHINES: [[u8; 2]; 2] = [[0x64, 0x86], [0x64, 0xAA]];

/// The kind of a file. The JSON report holds these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Elf,
    Pe,
    Coff,
    Bundle,
    CodeObject,
    Kpack,
    Bitcode,
    /// A static library.
    Archive,
    Zip,
    Tar,
    Gzip,
    Zstd,
    Xz,
    /// A container that is [not opened](crate::binary::format).
    OtherArchive,
    #[default]
    #[serde(other)]
    Other,
}

impl Format {
    /// The format of the file that begins with these bytes.
    pub fn of(head: &[u8]) -> Format {
        match head {
            _ if bundle::starts_bundle(head) => Format::Bundle,
            _ if CodeObject::from_header(head).is_some() => Format::CodeObject,
            _ if starts_tar(head) => Format::Tar,
            _ if unopened_name(head).is_some() => Format::OtherArchive,
            // HIP has no 32-bit or big-endian host.
            [0x7F, b'E', b'L', b'F', 1, ..] | [0x7F, b'E', b'L', b'F', _, 2, ..] => Format::Other,
            [0x7F, b'E', b'L', b'F', ..] => Format::Elf,
            _ if head.starts_with(b"!<arch>\n") || head.starts_with(b"!<thin>\n") => Format::Archive,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Zip,
            _ if starts_split_zip(head) => Format::Zip,
            // A tar whose first header is damaged, which its reader then reports.
            _ if head.get(257..262) == Some(b"ustar") => Format::Tar,
            _ if starts_pe_image(head) => Format::Pe,
            _ if starts_coff_object(head) => Format::Coff,
            [0x1F, 0x8B, 8, ..] => Format::Gzip,
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Format::Zstd,
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Format::Xz,
            [b'K', b'P', b'A', b'K', _, 0, 0, 0, ..] => Format::Kpack,
            [b'B', b'C', 0xC0, 0xDE, ..] => Format::Bitcode,
            _ => Format::Other,
        }
    }

    pub fn of_span(data: &Span) -> Result<Format> {
        Ok(Format::of(&data.head(HEAD_SIZE)?))
    }

    /// Whether anything past its first bytes is ever read.
    pub fn is_read(self) -> bool {
        !matches!(self, Format::Other | Format::OtherArchive | Format::Bitcode)
    }
}

/// Whether these first bytes are a tar header with the right checksum. The oldest format has no other mark.
pub fn starts_tar(head: &[u8]) -> bool {
    const CHECKSUM_FIELD: Range<usize> = 148..156;
    let Some(header) = head.first_chunk::<512>() else { return false };
    let digits = str::from_utf8(&header[CHECKSUM_FIELD]).unwrap_or_default().trim_matches([' ', '\0']);
    let Ok(stated) = u32::from_str_radix(digits, 8) else { return false };
    // The field itself counts as blanks.
    let value = |(at, &byte): (usize, &u8)| u32::from(if CHECKSUM_FIELD.contains(&at) { b' ' } else { byte });
    stated == header.iter().enumerate().map(value).sum::<u32>()
}

/// Whether these first bytes are those of `zip -s`, which marks its first part even if that is the only one.
pub fn starts_split_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x07\x08PK\x03\x04") || head.starts_with(b"PK00PK\x03\x04")
}

/// Whether these first bytes are a PE image's. A DOS program, or a text that begins with "MZ", has no PE header.
fn starts_pe_image(head: &[u8]) -> bool {
    let four_bytes_at = |at: usize| head.get(at..)?.first_chunk::<4>().copied();
    if !head.starts_with(b"MZ") {
        return false;
    }
    let Some(field) = four_bytes_at(PE_OFFSET_FIELD) else { return false };
    let header_at = u32::from_le_bytes(field) as usize;
    match four_bytes_at(header_at) {
        Some(signature) => &signature == b"PE\0\0",
        // The header is past the bytes in hand, so a plausible place has to do.
        None => header_at < 4096 && header_at.is_multiple_of(8),
    }
}

fn starts_coff_object(head: &[u8]) -> bool {
    let Some(header) = head.first_chunk::<20>() else { return false };
    let has_optional_header = header[16..18] != [0, 0];
    starts_big_coff_object(head) || (COFF_MACHINES.contains(&[header[0], header[1]]) && !has_optional_header)
}

/// Whether these first bytes are a `/bigobj` object's, which has a header of its own.
pub fn starts_big_coff_object(head: &[u8]) -> bool {
    head.starts_with(&[0, 0, 0xFF, 0xFF]) && head.get(12..28) == Some(&ANON_OBJECT_HEADER_BIGOBJ_CLASS_ID.0)
}

/// The bytes that one kind of container has at a fixed place. These containers are not opened, and reports name them as
/// not checked.
struct Magic {
    at: usize,
    magic: &'static [u8],
    /// What a message calls the container, with its article.
    name: &'static str,
}

const fn magic(at: usize, magic: &'static [u8], name: &'static str) -> Magic {
    Magic { at, magic, name }
}

const UNOPENED: &[Magic] = &[
    magic(0, b"7z\xBC\xAF", "a 7z archive"),
    magic(0, b"Rar!\x1A", "a rar archive"),
    magic(0, b"\xED\xAB\xEE\xDB", "an rpm package"),
    magic(0, b"\x04\x22\x4D\x18", "an lz4 stream"),
    magic(0, b"\x02\x21\x4C\x18", "an lz4 stream"),
    magic(0, b"LZIP\x01", "an lzip stream"),
    magic(0, b"\x89LZO\0", "an lzop stream"),
    magic(0, b"\x5D\0\0\x80\0", "an lzma stream"),
    magic(0, b"\x1F\x9D\x90", "a compress (.Z) stream"),
    magic(0, b"\xFF\x06\0\0sNaPpY", "a snappy stream"),
    magic(0, b"hsqs", "a squashfs image"),
    magic(0, b"\x45\x3D\xCD\x28", "a cramfs image"),
    magic(0, b"QFI\xFB", "a qcow disk image"),
    magic(0, b"MSWIM\0", "a WIM image"),
    magic(0, b"MSCF\0\0\0\0", "a cabinet archive"),
    magic(0, b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1", "an MSI installer or other compound file"),
    magic(0, b"xar!\0", "a xar archive"),
    magic(0, b"070701", "a cpio archive"),
    magic(0, b"070702", "a cpio archive"),
    magic(0, b"070707", "a cpio archive"),
    magic(0, b"\xC7\x71", "a cpio archive"),
    magic(0, b"zlb\x1A", "an Inno Setup installer"),
    magic(8, b"NullsoftInst", "an NSIS installer"),
    magic(32, b"SIF_MAGIC", "a Singularity image"),
];

/// File systems, whose first bytes are left to a boot loader.
const UNOPENED_IMAGES: &[Magic] =
    &[magic(0x400, b"\xE2\xE1\xF5\xE0", "an EROFS image"), magic(0x8001, b"CD001\x01", "an ISO image")];

/// The name of the container that begins with these bytes, such as "an lz4 stream".
pub fn unopened_name(head: &[u8]) -> Option<&'static str> {
    match head {
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, ..] => Some("a bzip2 stream"),
        [0x7F, b'E', b'L', b'F', _, _, _, _, b'A', b'I', 1 | 2, ..] => Some("an AppImage"),
        [b'#', b'!', ..] if head.contains_str("generated using Makeself") => Some("a Makeself installer"),
        _ => {
            let matches = |known: &&Magic| head.get(known.at..).is_some_and(|rest| rest.starts_with(known.magic));
            UNOPENED.iter().find(matches).map(|known| known.name)
        }
    }
}

/// The name of the file system image that `data` is, for those that [`unopened_name`] cannot tell.
pub fn unopened_image_name(data: &Span) -> Result<Option<&'static str>> {
    for known in UNOPENED_IMAGES {
        if let Ok(place) = data.part(known.at as u64, known.magic.len() as u64, "a signature")
            && place.to_vec()? == known.magic
        {
            return Ok(Some(known.name));
        }
    }
    Ok(None)
}
