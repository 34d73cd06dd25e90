//! Replaces and drops members of a zip, jar or wheel. Every other byte is copied, so that only checksums, sizes and
//! offsets change, and a wheel's RECORD and a jar's manifest stay true.

mod deflate;
mod layout;
mod manifest;
mod names;
mod plan;
mod proof;
mod rebuild;
mod record;
#[cfg(test)]
mod tests;
mod write;

pub use self::rebuild::assemble;
