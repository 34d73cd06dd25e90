//! Repacks the GPU code of one file that is not taken apart any further.

mod bare;
mod debug;
mod debug_proof;
mod file;
mod leaf;
mod proof;
mod repack;
mod runtime;

pub use self::file::{rewrite, try_out};
pub use self::leaf::Leaf;
#[cfg(test)]
pub use self::proof::prove;
