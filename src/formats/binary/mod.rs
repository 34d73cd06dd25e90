//! Host binaries: ELF, PE and COFF files, their imports, and the GPU code in their sections.

pub mod coff;
pub mod elf;
pub mod embedded;
mod file;
pub mod imports;
pub mod notes;
pub mod parts;
pub mod pointers;
pub mod run;
mod section;
pub(super) mod stripped;
pub(super) mod sycl_list;
pub(super) mod unlinked;

pub use self::file::Binary;
pub use self::section::Section;
