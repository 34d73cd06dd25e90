//! Containers that are known by their first bytes, and are not opened. Reports name them as not checked.

use anyhow::Result;
use bstr::ByteSlice;

use crate::support::span::Span;

/// The bytes that one kind of container has at a fixed place.
struct Signature {
    at: usize,
    magic: &'static [u8],
    /// What a message calls the container, with its article.
    name: &'static str,
}

const fn signature(at: usize, magic: &'static [u8], name: &'static str) -> Signature {
    Signature { at, magic, name }
}

const SIGNATURES: &[Signature] = &[
    signature(0, b"7z\xBC\xAF", "a 7z archive"),
    signature(0, b"Rar!\x1A", "a rar archive"),
    signature(0, b"\xED\xAB\xEE\xDB", "an rpm package"),
    signature(0, b"\x04\x22\x4D\x18", "an lz4 stream"),
    signature(0, b"\x02\x21\x4C\x18", "an lz4 stream"),
    signature(0, b"LZIP\x01", "an lzip stream"),
    signature(0, b"\x89LZO\0", "an lzop stream"),
    signature(0, b"\x5D\0\0\x80\0", "an lzma stream"),
    signature(0, b"\x1F\x9D\x90", "a compress (.Z) stream"),
    signature(0, b"\xFF\x06\0\0sNaPpY", "a snappy stream"),
    signature(0, b"hsqs", "a squashfs image"),
    signature(0, b"\x45\x3D\xCD\x28", "a cramfs image"),
    signature(0, b"QFI\xFB", "a qcow disk image"),
    signature(0, b"MSWIM\0", "a WIM image"),
    signature(0, b"MSCF\0\0\0\0", "a cabinet archive"),
    signature(0, b"\xD0\xCF\x11\xE0\xA1\xB1\x1A\xE1", "an MSI installer or other compound file"),
    signature(0, b"xar!\0", "a xar archive"),
    signature(0, b"070701", "a cpio archive"),
    signature(0, b"070702", "a cpio archive"),
    signature(0, b"070707", "a cpio archive"),
    signature(0, b"\xC7\x71", "a cpio archive"),
    signature(0, b"zlb\x1A", "an Inno Setup installer"),
    signature(8, b"NullsoftInst", "an NSIS installer"),
    signature(32, b"SIF_MAGIC", "a Singularity image"),
];

/// File systems, whose first bytes are left to a boot loader.
const LATE_SIGNATURES: &[Signature] =
    &[signature(0x400, b"\xE2\xE1\xF5\xE0", "an EROFS image"), signature(0x8001, b"CD001\x01", "an ISO image")];

/// The name of the container that begins with these bytes, such as "an lz4 stream".
pub fn name(head: &[u8]) -> Option<&'static str> {
    match head {
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, ..] => Some("a bzip2 stream"),
        [0x7F, b'E', b'L', b'F', _, _, _, _, b'A', b'I', 1 | 2, ..] => Some("an AppImage"),
        [b'#', b'!', ..] if head.contains_str("generated using Makeself") => Some("a Makeself installer"),
        _ => {
            let matches = |known: &&Signature| head.get(known.at..).is_some_and(|rest| rest.starts_with(known.magic));
            SIGNATURES.iter().find(matches).map(|known| known.name)
        }
    }
}

/// The name of the file system image that `data` is, for those that [`name`] cannot tell.
pub fn image_name(data: &Span) -> Result<Option<&'static str>> {
    for known in LATE_SIGNATURES {
        if let Ok(place) = data.part(known.at as u64, known.magic.len() as u64, "a signature")
            && place.to_vec()? == known.magic
        {
            return Ok(Some(known.name));
        }
    }
    Ok(None)
}
