//! `--format html`: one page that needs nothing beside it, with the verdict, a treemap and the tables.
//!
//! The scripts in this folder are joined into one at build time. `scripts/lint-page` checks them and their types.

mod assemble;
mod tree;

pub use self::assemble::Page;
