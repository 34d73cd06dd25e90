//! The forms that GPU code takes in a file.

use std::io::{self, Read};

use anyhow::Result;

use super::bundle::Bundle;
use super::code_object::CodeObject;
use crate::support::span::Span;

/// One piece of GPU code.
#[derive(Clone, Debug)]
pub enum Code {
    Bundle(Bundle),
    /// A code object outside any bundle, and its bytes.
    Bare(CodeObject, Span),
    Sycl(SyclImage),
    /// Device code that a later link will pack.
    Unlinked(Vec<ArchSize>),
    /// TheRock's split packaging: the code is in `.kpack` files.
    Kpack,
}

impl Code {
    /// Its bytes in the file, if it has one place there.
    pub fn stored(&self) -> Option<&Span> {
        match self {
            Code::Bundle(bundle) => Some(&bundle.data),
            Code::Bare(_, data) => Some(data),
            Code::Sycl(image) => Some(&image.data),
            _ => None,
        }
    }
}

/// The unpacked size of the code for one architecture.
#[derive(Clone, Debug)]
pub struct ArchSize {
    pub arch: String,
    pub size: u64,
}

/// A callback that is given each piece of GPU code. Its error ends the search.
pub type Visit<'a> = &'a mut dyn FnMut(Code) -> Result<()>;

/// The compiler leaves smaller images as they are.
const SMALLEST_COMPRESSED: u64 = 512;

/// The device code for one target, plain or as one zstd frame.
#[derive(Clone, Debug)]
pub struct SyclImage {
    /// Exactly the stored bytes.
    pub data: Span,
    pub unpacked_size: u64,
    pub compressed: bool,
    /// The target's name, such as `spir64`.
    pub target: String,
}

impl SyclImage {
    /// Whether it is plain, although it is large enough for the compiler to compress.
    pub fn should_be_compressed(&self) -> bool {
        !self.compressed && self.unpacked_size >= SMALLEST_COMPRESSED
    }

    /// Unpacks a compressed image, and holds it against the listed size.
    pub fn check(&self) -> Result<()> {
        if !self.compressed {
            return Ok(());
        }
        match self.measure() {
            Ok(size) if size == self.unpacked_size => Ok(()),
            Ok(_) => Err(self.data.fault(0, "a SYCL image does not unpack to its listed size")),
            Err(error) => Err(self.data.fault(0, format_args!("a SYCL image cannot be unpacked: {error}"))),
        }
    }

    /// The size that it really unpacks to, up to one byte more than is listed.
    fn measure(&self) -> io::Result<u64> {
        let decoder = zstd::Decoder::with_buffer(self.data.buffered())?;
        io::copy(&mut decoder.take(self.unpacked_size.saturating_add(1)), &mut io::sink())
    }
}
