//! clang's offload bundles, plain and compressed. docs/formats.md describes the layouts.

mod anatomy;
mod code_object;
mod compressed;
pub mod family;
mod labels;
mod plain;
mod read;
mod symbols;
pub mod target;
mod version;
mod write;

#[cfg(any(test, fuzzing))]
pub use self::anatomy::kernels;
pub use self::anatomy::{Anatomy, Content};
pub use self::code_object::{CodeObject, is_known_processor};
pub use self::compressed::{MAGIC as COMPRESSED_MAGIC, Method, Packing, ZSTD_MAGIC, zstd_frame_length};
pub use self::labels::Mislabelled;
pub use self::plain::{ALIGNMENT, Entry, PLAIN_MAGIC};
pub use self::read::{Bundle, starts_bundle};
pub use self::symbols::{Symbol, SymbolTable};
pub use self::version::{BundleVersion, TOO_LARGE_FOR_VERSION_2};
pub use self::write::{Contents, Zstd, assemble, wrap};
