//! Puts new members into a static library or a zip.

pub mod ar;
pub mod change;
pub mod zip;
