//! Where a loader finds libraries, and where those find their kernels.

pub mod blas;
pub mod folder;
pub mod loader;
pub mod needers;
pub mod paths;
pub mod system;
