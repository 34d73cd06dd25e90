//! Replaces the GPU code in finished files. `shrink` and the wrapper's output check both use this.
//!
//! `disk` walks folders and stores files, `container` takes archives apart, and `code` repacks what one file holds.
//! `archive` and `binary` put those together again. Each step proves its own result before it hands it back.

mod account;
mod archive;
mod binary;
mod code;
mod container;
mod disk;
mod edits;
mod embed;
mod input;
mod options;
mod pass;
mod plan;
mod refusals;
mod unit_id;

pub use self::account::{Account, Sizes, Tally};
#[cfg(test)]
pub use self::code::prove;
pub use self::container::bundles;
#[cfg(any(test, fuzzing))]
pub use self::container::rewrite;
pub use self::disk::{Destination, Shrunk, mend, shrink};
pub use self::embed::embed;
#[cfg(any(test, fuzzing))]
pub use self::input::{Input, Job};
pub use self::options::{Compression, DebugSections, FreedPages, KernelFiles, OldRuntime, Options, Signature};
#[cfg(any(test, fuzzing))]
pub use self::refusals::FAILED_PROOF;
pub use self::unit_id::share_unit_id;
