//! The members of a tar stream, which can only be read from front to back.

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Error, Result, anyhow, ensure};

use super::member::{Content, Listing, Member, Storage, member_path, sniff};
use crate::support::span::Span;

/// The most that a member's headers may take. The tar crate keeps a long name in memory, however long it
/// claims to be.
const MAX_HEADER: u64 = 1 << 20;

pub fn list(path: &str, stream: &mut dyn Read, listing: &mut Listing) -> Result<()> {
    let allowed = Cell::new(MAX_HEADER);
    let mut archive = tar::Archive::new(Limited { stream, allowed: &allowed });
    let mut position = 0;
    for entry in archive.entries()? {
        let mut entry = entry.map_err(|error| fault(position, error.into()))?;
        position = entry.raw_header_position();
        let size = entry.size();
        listing.budget.spend_on_member(size).map_err(|error| fault(position, error))?;
        allowed.set(size.saturating_add(MAX_HEADER));

        let kind = entry.header().entry_type();
        let link_target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let content = if kind.is_symlink() {
            Content::SymbolicLink(link_target)
        } else if kind.is_hard_link() {
            Content::HardLink(member_path(path, &link_target))
        } else if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() {
            let file = read_file(&mut entry, size, listing.storage).map_err(|error| fault(position, error))?;
            allowed.set(MAX_HEADER);
            file
        } else {
            Content::NoData
        };
        let member = Member { path: member_path(path, &entry.path_bytes()), position, content };
        if (listing.visit)(member).is_break() || listing.budget.is_spent() {
            break;
        }
    }
    Ok(())
}

fn fault(position: u64, error: Error) -> Error {
    anyhow!("at offset {position:#x} of the tar stream: {error:#}")
}

fn read_file(entry: &mut dyn Read, size: u64, storage: Storage) -> Result<Content> {
    let (format, mut stream) = sniff(entry)?;
    let data =
        if format.is_read() { storage.keep(stream)? } else { Span::zeros(io::copy(&mut stream, &mut io::sink())?) };
    ensure!(data.len() == size, "the archive is truncated");
    Ok(Content::File { format, data })
}

/// A stream that fails once more has been read than is allowed.
struct Limited<'a> {
    stream: &'a mut dyn Read,
    /// The bytes that may still be read. It is set anew for each member.
    allowed: &'a Cell<u64>,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let left = self.allowed.get().checked_sub(count as u64);
        self.allowed.set(left.ok_or_else(|| io::Error::other("a header has an absurd size"))?);
        Ok(count)
    }
}
