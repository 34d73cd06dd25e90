//! The forms that GPU code takes in a file.

use anyhow::Result;

use super::bundle::{Bundle, CodeObject};
use super::sycl::SyclImage;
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
