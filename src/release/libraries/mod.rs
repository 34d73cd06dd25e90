//! Where a loader finds libraries.

pub mod folder;
pub mod system;
