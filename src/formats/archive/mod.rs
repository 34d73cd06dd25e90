//! Files that hold other files.

pub mod ar;
pub mod budget;
mod stream;
pub mod walk;
pub mod zip;
