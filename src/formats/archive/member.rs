//! The members of an archive, in terms that fit every kind.

use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Error, Result};

use super::budget::Budget;
use crate::formats::format::{Format, HEAD_SIZE};
use crate::support::os;
use crate::support::span::{Span, Spool};

pub struct Member {
    /// The archive's path, then `!/`, then the member's name.
    pub path: String,
    /// What finds it again when the archive is rebuilt: the offset of its content in a static library, its
    /// index in a zip, or the offset of its header in a tar stream.
    pub position: u64,
    pub content: Content,
}

pub enum Content {
    /// A regular file. Only the length of `data` is true unless the format [is read](Format::is_read).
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
    pub visit: &'a mut dyn FnMut(Member) -> ControlFlow<()>,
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
    pub(super) fn keep(self, stream: impl Read) -> Result<Span> {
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

/// A stream's format, and the stream from its start.
pub fn sniff(mut stream: impl Read) -> io::Result<(Format, impl Read)> {
    let mut head = Vec::new();
    stream.by_ref().take(HEAD_SIZE).read_to_end(&mut head)?;
    Ok((Format::of(&head), io::Cursor::new(head).chain(stream)))
}
