//! Puts new bundles into an object, a library or a program.

pub mod coff;
pub mod elf;
pub mod layout;
mod segments;
