//! Entry points for cargo-fuzz and the seeded property tests. Each panics if a property fails.

mod commands;
mod files;

pub use self::files::{read, rewrite};

/// Response files, depfiles, command lines and option values.
pub fn text(bytes: &[u8]) {
    commands::check(bytes);
    files::option_values(bytes);
}
