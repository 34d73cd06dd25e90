//! Bringing the libraries that a release needs.

pub mod closure;
pub mod copies;
pub mod index;
pub mod kernels;
mod own;
