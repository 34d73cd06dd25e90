//! Puts new bundles into an object, a library, a program, or a file that is only bundles.

mod assemble;
mod coff;
mod elf;
mod layout;
mod proof;
mod segments;
mod spare;

pub use self::assemble::assemble;
pub use self::layout::Replaced;
