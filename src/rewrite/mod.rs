//! Replaces the bundles in a finished file: read it, repack each bundle, put the file together
//! again, and prove the result. `shrink` and the wrapper's output check both use this.

mod archive;
mod assemble;
mod binary;
mod edits;
mod embed;
mod leaf;
mod options;
mod pass;
mod proof;
mod refusals;
mod repack;
mod steps;
mod tree;

pub use self::embed::embed;
pub use self::leaf::Leaf;
pub use self::options::{Compression, FreedPages, Options, Signature};
#[cfg(any(test, fuzzing))]
pub use self::proof::prove;
pub use self::steps::{Rewritten, rewrite, store};
pub use self::tree::Tree;
