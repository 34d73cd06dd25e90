//! Reads the inputs into a report. Bundles stream through, and heavy work runs on every core.

mod analysis;
mod collector;
mod findings;
mod inputs;
mod published;
mod unread;

pub use self::analysis::ESTIMATE_LEVEL;
pub use self::findings::{Oversized, Scan, Wanted};
pub use self::inputs::scan;
