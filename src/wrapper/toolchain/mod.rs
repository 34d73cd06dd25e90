//! Learns from the machine what a plan needs to know.

mod cache;
mod correct;
mod facts;
pub mod hipcc;
mod jobs;
pub mod locate;
pub mod mirror;
pub mod preprocessed;
mod probe;
mod recipe;
pub mod rocm;
mod script;
mod suspicion;
mod unit;
mod workshop;

pub use self::cache::forget_probe;
pub use self::facts::Toolchain;
pub use self::probe::{Identity, OffloadDriver, Probe};
pub use self::recipe::DriverJobs;
pub use self::suspicion::{OVERRIDE_VARIABLE, may_hide_hip};
pub use self::workshop::SplitDir;
