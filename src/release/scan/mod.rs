//! Reads the inputs into a report. Bundles stream through, and heavy work runs on every core.

mod analysis;
mod collector;
mod contents;
mod findings;
mod inputs;
mod published;
mod savings;
mod sources;
mod unread;

pub use self::findings::{Oversized, Scan, Wanted};
pub use self::inputs::scan;
pub use self::savings::ESTIMATE_LEVEL;
