//! Where GPU code sits. Files are told apart by structure, and never by name.

pub mod archive;
pub mod binary;
pub mod bundle;
pub mod kernel_folders;
pub mod runtime;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::archive::budget::Budget;
pub use self::binary::pointers::{Registration, registered};
pub use self::binary::sycl::SyclImage;
pub use self::binary::{Binary, Section, pieces_in};
use crate::formats::bundle::{Bundle, CodeObject};
use crate::support::span::Span;

/// How many first bytes [`Format::of`] wants.
pub const HEAD: u64 = 512;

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
    Archive,
    Zip,
    Tar,
    Gzip,
    Zstd,
    Xz,
    /// bzip2, 7z, rar and rpm, which are not opened.
    OtherArchive,
    #[default]
    #[serde(other)]
    Other,
}

impl Format {
    pub fn of(head: &[u8]) -> Format {
        match head {
            _ if bundle::starts_bundle(head) => Format::Bundle,
            _ if CodeObject::from_header(head).is_some() => Format::CodeObject,
            // HIP has no 32-bit or big-endian host.
            [0x7F, b'E', b'L', b'F', 1, ..] | [0x7F, b'E', b'L', b'F', _, 2, ..] => Format::Other,
            [0x7F, b'E', b'L', b'F', ..] => Format::Elf,
            _ if head.starts_with(b"!<arch>\n") || head.starts_with(b"!<thin>\n") => Format::Archive,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Zip,
            _ if head.get(257..262) == Some(b"ustar") => Format::Tar,
            _ if binary::coff::starts_image(head) => Format::Pe,
            _ if binary::coff::starts_object(head) => Format::Coff,
            [0x1F, 0x8B, 8, ..] => Format::Gzip,
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Format::Zstd,
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Format::Xz,
            [b'K', b'P', b'A', b'K', _, 0, 0, 0, ..] => Format::Kpack,
            [b'B', b'C', 0xC0, 0xDE, ..] => Format::Bitcode,
            [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, ..]
            | [b'7', b'z', 0xBC, 0xAF, ..]
            | [b'R', b'a', b'r', b'!', 0x1A, ..]
            | [0xED, 0xAB, 0xEE, 0xDB, ..] => Format::OtherArchive,
            _ => Format::Other,
        }
    }

    pub fn of_span(data: &Span) -> Result<Format> {
        Ok(Format::of(&data.head(HEAD)?))
    }

    pub fn holds_files(self) -> bool {
        matches!(self, Format::Archive | Format::Zip | Format::Tar | Format::Gzip | Format::Zstd | Format::Xz)
    }

    /// Whether anything past its first bytes is ever read.
    pub fn is_read(self) -> bool {
        !matches!(self, Format::Other | Format::OtherArchive | Format::Bitcode | Format::Kpack)
    }
}

/// One piece of GPU code.
#[derive(Clone, Debug)]
pub enum Code {
    Bundle(Bundle),
    /// A code object outside any bundle.
    Bare(CodeObject, Span),
    Sycl(SyclImage),
    /// Device code that a later link will pack, by architecture and size.
    Unlinked(Vec<(String, u64)>),
    /// TheRock's split packaging: the code is in `.kpack` files.
    Kpack,
}

pub type Visit<'a> = &'a mut dyn FnMut(Code) -> Result<()>;

/// Visits the GPU code of a file that holds no other files, in file order.
pub fn gpu_code(format: Format, data: &Span, visit: Visit) -> Result<()> {
    match format {
        Format::Elf | Format::Pe | Format::Coff => Binary::read(format, data)?.gpu_code(visit),
        Format::Bundle => binary::bundles_in(data, visit),
        Format::CodeObject => visit(binary::bare(data, true)?),
        Format::Kpack => visit(Code::Kpack),
        _ => Ok(()),
    }
}
