//! GPU code by itself: bundles, code objects, targets, what each ROCm release loads, and folders of kernels.

pub mod bundle;
pub mod code;
pub mod code_object;
pub mod flaw;
pub mod kernel_dir;
pub mod kpack;
pub mod label;
pub mod rocm_support;
pub mod target;
pub mod tensile;
pub mod twins;
