//! The kernels that `build.rs` compiles are linked into whatever uses this crate.
