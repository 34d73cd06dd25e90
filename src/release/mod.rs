//! The one model of a release: [`scan`] reads files into the [`model`], [`rollup`] sums its sizes by name, and
//! [`tree`] and [`loader`] know what a loader will find in it.

mod analysis;
mod binding;
pub mod blas;
pub mod causes;
mod collector;
pub mod glibc;
pub mod kernel_names;
pub mod loader;
pub mod model;
pub mod rollup;
pub mod run_time;
pub mod scan;
mod sources;
pub mod system_libraries;
pub mod tree;
pub mod tree_file;
mod unchecked;
pub mod working_dir;
