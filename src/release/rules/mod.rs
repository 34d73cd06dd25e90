//! The release gate's rules. They are pure: a scan and a policy go in, and a report comes out.

mod archs;
mod compression;
mod gate;
mod kpack;
mod libraries;
mod limits;
mod policy;
mod runtime;

pub use self::gate::judge;
pub use self::policy::{GrowthLimit, Policy};
