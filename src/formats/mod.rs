//! Reading the files that GPU code sits in: bundles, host binaries and archives.

pub mod archive;
pub mod binary;
pub mod bitcode;
pub mod bundle;
mod code;
mod find;
mod format;
pub mod kernel_folders;
pub mod kpack;
pub mod plain_code;
pub mod runtime;
mod sycl;
pub mod unopened;
pub mod walk;

pub use self::code::{ArchSize, Code};
pub use self::find::gpu_code;
pub use self::format::{Format, HEAD_SIZE};
pub use self::sycl::SyclImage;
