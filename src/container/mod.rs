//! Files that hold other files: folders, static libraries, zips, tars and compressed streams.
//!
//! The module of each format lists it, rebuilds it and checks the result. [`walk`] visits every file under a path, and
//! [`shrink`] goes down through archives to the GPU code and puts them together again. This file has the terms that
//! fit every format.

mod ar;
pub mod budget;
pub mod disk_file;
pub mod folder;
pub mod new_archive;
pub mod output_name;
pub mod plain_code;
pub mod roles;
pub mod shrink;
pub mod stream;
mod tar;
pub mod walk;
pub mod zip;

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Error, Result};

use self::budget::Budget;
use self::tar::TarReader;
use crate::binary::format::{Format, HEAD_SIZE};
use crate::gpu::tensile;
use crate::support::os;
use crate::support::span::{Span, Spool};

/// A file that holds other files.
pub struct Archive<'a> {
    pub kind: ArchiveKind,
    /// Its path as reports show it, which its members' paths begin with.
    pub path: &'a str,
    pub data: &'a Span,
}

impl Archive<'_> {
    /// Hands each member to the listing's visitor, in the archive's own order.
    ///
    /// An error means that the rest cannot be listed. Damage that concerns one member alone comes as that
    /// member's content.
    pub fn list(&self, listing: &mut Listing) -> Result<()> {
        match self.kind {
            ArchiveKind::Ar => ar::list(self.path, self.data, listing),
            ArchiveKind::Zip => zip::list(self.path, self.data, listing),
            ArchiveKind::Tar => tar::list(self.path, TarReader::of_file(self.data), listing),
            ArchiveKind::Compressed(codec) => stream::list(self.path, self.data, codec, listing),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArchiveKind {
    /// A static library.
    Ar,
    /// A zip, jar or wheel.
    Zip,
    Tar,
    /// A compressed tar, or one compressed file.
    Compressed(Codec),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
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
            Format::Gzip => Some(ArchiveKind::Compressed(Codec::Gzip)),
            Format::Zstd => Some(ArchiveKind::Compressed(Codec::Zstd)),
            Format::Xz => Some(ArchiveKind::Compressed(Codec::Xz)),
            Format::Elf | Format::Pe | Format::Coff | Format::Bitcode => None,
            Format::Bundle | Format::CodeObject | Format::Kpack => None,
            Format::OtherArchive | Format::Other => None,
        }
    }
}

/// What a file proves to be once its end is looked at too, which is where a zip has its directory.
struct Examined {
    format: Format,
    /// How to list its members, if it has any. A program with a zip appended does.
    members: Option<ArchiveKind>,
}

fn examine(by_head: Format, data: &Span) -> Result<Examined> {
    let format = match by_head {
        Format::Zip if zip::is_part(data)? => Format::OtherArchive,
        Format::Other => match zip::ending(data)? {
            Some(zip::Ending::Whole) => Format::Zip,
            Some(zip::Ending::LastPart) => Format::OtherArchive,
            None => Format::Other,
        },
        Format::Elf | Format::Pe if zip::ending(data)? == Some(zip::Ending::Whole) => {
            return Ok(Examined { format: by_head, members: Some(ArchiveKind::Zip) });
        }
        _ => by_head,
    };
    Ok(Examined { format, members: ArchiveKind::of(format) })
}

/// The format under which a file is reported.
pub fn format_of(data: &Span) -> Result<Format> {
    Ok(examine(Format::of_span(data)?, data)?.format)
}

pub struct Member {
    /// The archive's path, then `!/`, then the member's name.
    pub path: String,
    /// What finds it again when the archive is rebuilt: the offset of its content in a static library, its
    /// index in a zip, or the offset of its first header in a tar.
    pub position: u64,
    /// Its Unix permissions, if the archive has such.
    pub mode: Option<u32>,
    pub content: MemberContent,
}

pub enum MemberContent {
    /// A regular file. Only the length and the first bytes of `data` are true unless the format [is
    /// read](Format::is_read).
    File { format: Format, data: Span },
    /// A folder, a device or a pipe.
    NoData,
    /// A symbolic link, with its target as it is stored.
    SymbolicLink(Vec<u8>),
    /// Another name for a member, with that member's path.
    HardLink(String),
    /// A member of a thin archive, which is a file at this path from the archive's folder.
    External(PathBuf),
    /// A member that is damaged, in an archive whose others can still be read.
    Unreadable(Error),
}

/// How members are listed, and who is told of them.
pub struct Listing<'a> {
    pub budget: &'a Budget,
    pub storage: Storage<'a>,
    pub integrity: Integrity,
    pub visit: &'a mut dyn FnMut(Member) -> ControlFlow<()>,
}

/// Whether an archive is proved whole, or read only as far as its GPU code needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Integrity {
    Assumed,
    /// Every member is read to its checksum, and a tar must have its end marker.
    Checked,
}

/// Where the members that have to be unpacked are kept.
#[derive(Clone, Copy)]
pub enum Storage<'a> {
    /// Each has its own temporary file, whose room is free again as soon as the member is dropped.
    Separate,
    /// All share one spool, so that any number can be held at once.
    Shared(&'a Spool),
}

impl Storage<'_> {
    pub fn keep(self, stream: impl Read) -> Result<Span> {
        match self {
            Storage::Separate => Spool::default().keep(stream),
            Storage::Shared(spool) => spool.keep(stream),
        }
    }
}

/// The path that reports show for a member.
pub fn member_path(archive: &str, name: &[u8]) -> String {
    format!("{archive}!/{}", os::lossless(name).trim_start_matches("./"))
}

/// A file in a stream, of which the first bytes are read.
pub struct Sniffed<R> {
    pub format: Format,
    head: Vec<u8>,
    rest: R,
}

/// Reads enough of a stream to tell its format.
pub fn sniff<R: Read>(mut stream: R) -> io::Result<Sniffed<R>> {
    let mut head = Vec::new();
    stream.by_ref().take(HEAD_SIZE).read_to_end(&mut head)?;
    Ok(Sniffed { format: Format::of(&head), head, rest: stream })
}

impl<R: Read> Sniffed<R> {
    /// Whether its bytes are needed. A script's are, since it may be the launcher of a zip that follows it, and so are
    /// those of a BLAS library's table.
    pub fn is_needed(&self) -> bool {
        let is_script_or_table = self.head.starts_with(b"#!") || tensile::may_start_table(&self.head);
        self.format.is_read() || (self.format == Format::Other && is_script_or_table)
    }

    /// The stream from its start.
    pub fn into_stream(self) -> impl Read {
        io::Cursor::new(self.head).chain(self.rest)
    }

    /// Reads it to its end. The result is a [stand-in](Sniffed::stand_in) unless its bytes are needed.
    pub fn read_through(mut self, storage: Storage) -> Result<Span> {
        if self.is_needed() {
            return storage.keep(self.into_stream());
        }
        let size = self.head.len() as u64 + io::copy(&mut self.rest, &mut io::sink())?;
        Ok(self.stand_in(size))
    }

    /// Its first bytes, and then zeros up to `size`.
    pub fn stand_in(self, size: u64) -> Span {
        let zeros = Span::zeros(size.saturating_sub(self.head.len() as u64));
        Span::join([self.head.into(), zeros])
    }
}

/// What becomes of one member.
pub struct MemberChange {
    /// The member's [position](crate::container::Member::position) in its archive.
    pub position: u64,
    pub old_size: u64,
    /// Its new content; `None` if the member is dropped.
    pub data: Option<Span>,
}
