//! clang's offload bundles, plain and compressed. docs/formats.md describes the layouts.

mod code_object;
mod compressed;
pub mod family;
mod labels;
mod plain;
mod read;
pub mod target;
mod version;
mod write;

pub use self::code_object::{CodeObject, Kernel, is_known_processor, kernels};
pub use self::compressed::{MAGIC as COMPRESSED_MAGIC, Method, Packing, ZSTD_MAGIC, zstd_frame_length};
pub use self::labels::Mislabelled;
pub use self::plain::{ALIGNMENT, Entry, PLAIN_MAGIC};
pub use self::read::{Bundle, starts_bundle};
pub use self::version::{BundleVersion, TOO_LARGE_FOR_VERSION_2};
pub use self::write::{Contents, Zstd, assemble};
