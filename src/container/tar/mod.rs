//! The members of a tar stream, which can only be read from front to back.

pub mod reader;
pub mod rebuild;
mod sparse;

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Error, Result, anyhow, ensure};

use self::sparse::Sparse;
use super::{Integrity, Listing, Member, MemberContent, member_path, sniff};
use crate::binary::format::Format;

pub const BLOCK_SIZE: usize = 512;
/// The most that a member's headers may take. The tar crate keeps a long name in memory, however long it
/// claims to be.
pub const MAX_HEADER: u64 = 1 << 20;
/// The name under which bytes that follow the last tar of a stream are listed.
const TRAILER_NAME: &[u8] = b"(after the end)";

/// Why the listing of one tar stopped.
#[derive(PartialEq)]
enum Stop {
    /// It came to the block of zeros that ends a tar. The stream may go on.
    EndMarker,
    /// The stream is at its end, or no more members are wanted.
    Finished,
}

/// Lists the members of all tars in the stream, which holds several if they were joined with `cat`.
pub fn list(path: &str, stream: &mut dyn Read, listing: &mut Listing) -> Result<()> {
    let progress = Progress::default();
    let mut first_block = Vec::new();
    loop {
        let mut rest = first_block.as_slice().chain(&mut *stream);
        if list_one(path, &mut rest, &progress, listing)? == Stop::Finished {
            return Ok(());
        }
        first_block = skip_padding(listing.budget.meter(&mut *stream), &progress)
            .map_err(|error| fault(progress.position.get(), error.into()))?;
        if first_block.is_empty() {
            return Ok(());
        }
        if Format::of(&first_block) != Format::Tar {
            let rest = listing.budget.meter(first_block.as_slice().chain(stream));
            return list_trailer(path, rest, progress.position.get(), listing);
        }
    }
}

fn list_one(path: &str, stream: &mut dyn Read, progress: &Progress, listing: &mut Listing) -> Result<Stop> {
    let start = progress.position.get();
    progress.allowed.set(MAX_HEADER);
    let mut archive = tar::Archive::new(Watched { stream, progress });
    let mut position = start;
    for entry in archive.entries()? {
        let mut entry = entry.map_err(|error| fault(position, error.into()))?;
        position = start + entry.raw_header_position();
        let member = member(path, &mut entry, position, progress, listing).map_err(|error| fault(position, error))?;
        if (listing.visit)(member).is_break() || listing.budget.is_spent() {
            return Ok(Stop::Finished);
        }
    }
    if !progress.is_at_end.get() {
        return Ok(Stop::EndMarker);
    }
    match listing.integrity {
        Integrity::Assumed => Ok(Stop::Finished),
        Integrity::Checked => {
            Err(fault(progress.position.get(), anyhow!("the archive is truncated: it has no end marker")))
        }
    }
}

fn member(
    path: &str,
    entry: &mut tar::Entry<Watched>,
    position: u64,
    progress: &Progress,
    listing: &Listing,
) -> Result<Member> {
    let kind = entry.header().entry_type();
    let is_file = kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse();
    let mut sparse = None;
    if is_file && let Some(records) = entry.pax_extensions()? {
        sparse = Sparse::from_header(records)?;
    }
    let real_name = sparse.as_mut().and_then(|sparse| sparse.name.take());
    let name = real_name.unwrap_or_else(|| entry.path_bytes().into_owned());
    let size = sparse.as_ref().map_or(entry.size(), |sparse| sparse.size);
    listing.budget.spend_on_member(size.max(entry.size()))?;
    progress.allowed.set(entry.size().saturating_add(MAX_HEADER));

    let link_target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let content = if kind.is_symlink() {
        MemberContent::SymbolicLink(link_target)
    } else if kind.is_hard_link() {
        MemberContent::HardLink(member_path(path, &link_target))
    } else if is_file {
        let file = match sparse {
            Some(sparse) => read_file(&mut sparse.expand(entry)?, size, listing)?,
            None => read_file(entry, size, listing)?,
        };
        progress.allowed.set(MAX_HEADER);
        file
    } else {
        MemberContent::NoData
    };
    Ok(Member { path: member_path(path, &name), position, content })
}

fn fault(position: u64, error: Error) -> Error {
    anyhow!("at offset {position:#x} of the tar stream: {error:#}")
}

fn read_file(entry: &mut dyn Read, size: u64, listing: &Listing) -> Result<MemberContent> {
    let file = sniff(entry)?;
    let format = file.format;
    let data = file.read_through(listing.storage)?;
    ensure!(data.len() == size, "the archive is truncated");
    Ok(MemberContent::File { format, data })
}

/// Reads past blocks of zeros, and returns the first other block. It is empty at the end of the stream.
fn skip_padding(mut stream: impl Read, progress: &Progress) -> io::Result<Vec<u8>> {
    let mut block = Vec::with_capacity(BLOCK_SIZE);
    loop {
        block.clear();
        let count = stream.by_ref().take(BLOCK_SIZE as u64).read_to_end(&mut block)?;
        if count == 0 || block.iter().any(|&byte| byte != 0) {
            return Ok(block);
        }
        progress.position.update(|position| position + count as u64);
    }
}

/// Lists what follows the last tar as one more member, so that it is either read or named as not checked.
fn list_trailer(path: &str, rest: impl Read, position: u64, listing: &mut Listing) -> Result<()> {
    let file = sniff(rest).map_err(|error| fault(position, error.into()))?;
    let format = if file.format == Format::Other { Format::OtherArchive } else { file.format };
    let data = file.read_through(listing.storage).map_err(|error| fault(position, error))?;
    let member =
        Member { path: member_path(path, TRAILER_NAME), position, content: MemberContent::File { format, data } };
    // There is no later member for the visitor to decline.
    let _ = (listing.visit)(member);
    Ok(())
}

/// How far the reading of a stream has come.
#[derive(Default)]
struct Progress {
    position: Cell<u64>,
    /// The bytes that may still be read. It is set anew for each member.
    allowed: Cell<u64>,
    is_at_end: Cell<bool>,
}

/// A stream that records its progress, and fails once more has been read than is allowed.
struct Watched<'a> {
    stream: &'a mut dyn Read,
    progress: &'a Progress,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let Progress { position, allowed, is_at_end } = self.progress;
        if count == 0 && !buffer.is_empty() {
            is_at_end.set(true);
        }
        position.update(|position| position + count as u64);
        let left = allowed.get().checked_sub(count as u64);
        allowed.set(left.ok_or_else(|| io::Error::other("a header has an absurd size"))?);
        Ok(count)
    }
}
