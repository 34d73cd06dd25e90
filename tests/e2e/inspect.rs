//! The rows of `inspect`.
