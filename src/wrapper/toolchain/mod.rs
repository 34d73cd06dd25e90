//! Learns from the machine what a plan needs to know.

mod cache;
mod facts;
pub mod locate;
mod probe;
pub mod rocm;
mod sources;

pub use self::facts::Toolchain;
pub use self::probe::{Identity, Probe};
