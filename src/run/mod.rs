//! A whole build under the guard.

pub mod outputs;
pub mod summary;
