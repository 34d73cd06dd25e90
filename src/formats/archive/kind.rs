//! The kinds of archive that can be opened.

use crate::formats::format::Format;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArchiveKind {
    /// A static library.
    Ar,
    /// A zip, jar or wheel.
    Zip,
    Tar,
    /// A compressed tar, or one compressed file.
    Compressed(Compression),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
    Xz,
}

impl ArchiveKind {
    /// The kind of archive that a file of this format is; `None` if it has no members to list.
    pub fn of(format: Format) -> Option<ArchiveKind> {
        match format {
            Format::Archive => Some(ArchiveKind::Ar),
            Format::Zip => Some(ArchiveKind::Zip),
            Format::Tar => Some(ArchiveKind::Tar),
            Format::Gzip => Some(ArchiveKind::Compressed(Compression::Gzip)),
            Format::Zstd => Some(ArchiveKind::Compressed(Compression::Zstd)),
            Format::Xz => Some(ArchiveKind::Compressed(Compression::Xz)),
            Format::Elf | Format::Pe | Format::Coff | Format::Bitcode => None,
            Format::Bundle | Format::CodeObject | Format::Kpack => None,
            Format::OtherArchive | Format::Other => None,
        }
    }
}
