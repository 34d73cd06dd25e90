//! The error that ends a subcommand with status 1. Any other ends it with 2.

use std::fmt;

/// The input can be read, but doing as asked would be wrong.
#[derive(Debug)]
pub struct Refusal(pub String);

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}
