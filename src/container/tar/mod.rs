//! Tar files, and several that were joined with `cat`. The one reader takes a file or a stream, from front to back.

mod member;
pub mod rebuild;
mod sparse;

use std::io::{self, BufReader, Read};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use self::member::Extension;
pub use self::member::TarMember;
use self::sparse::Sparse;
use super::budget::Budget;
use super::{Integrity, Listing, Member, MemberContent, Storage, member_path, sniff};
use crate::binary::format::{self, Format};
use crate::support::span::{Reader, Span};

/// Every part of a tar takes a whole number of these.
const BLOCK: u64 = 512;
/// The most that the long names and pax records of one member may take.
const MAX_EXTENSIONS: u64 = 1 << 20;
/// The type of the header that `tar -V` puts first.
const VOLUME_LABEL: u8 = b'V';
/// The name under which bytes that follow the last tar of a stream are listed.
const TRAILER_NAME: &[u8] = b"(after the end)";

const TRUNCATED: &str = "the archive is truncated";
const NO_END_MARKER: &str = "the archive is truncated: it has no end marker";

/// Lists the members. What follows the last tar comes as one more, so that it is either read or named as not checked.
pub fn list(path: &str, mut reader: TarReader, listing: &mut Listing) -> Result<()> {
    loop {
        let (name, position, mode, content) = match reader.next()? {
            Next::Member(member) => {
                let content = reader.content(path, &member, listing).map_err(|error| fault(member.start, error))?;
                (member.name(), member.start, member.header.mode().ok(), content)
            }
            Next::Trailer { at, first_block } => {
                let rest = listing.budget.meter(first_block.as_slice().chain(&mut reader));
                let content = read_trailer(rest, listing.storage).map_err(|error| fault(at, error))?;
                // There is no later member for the visitor to decline.
                let _ = (listing.visit)(Member {
                    path: member_path(path, TRAILER_NAME),
                    position: at,
                    mode: None,
                    content,
                });
                return Ok(());
            }
            Next::End { has_marker: false } if listing.integrity == Integrity::Checked => {
                return Err(fault(reader.position, anyhow!(NO_END_MARKER)));
            }
            Next::End { .. } => return Ok(()),
        };
        let member = Member { path: member_path(path, &name), position, mode, content };
        if (listing.visit)(member).is_break() || listing.budget.is_spent() {
            return Ok(());
        }
    }
}

/// The members of a file that must be nothing but whole tars, as for a rebuild. After an error there are no more.
pub fn members(data: &Span) -> impl Iterator<Item = Result<TarMember>> + use<> {
    let mut unread = Some(TarReader::of_file(data));
    std::iter::from_fn(move || {
        let mut reader = unread.take()?;
        match reader.next() {
            Ok(Next::Member(member)) => {
                unread = Some(reader);
                Some(Ok(*member))
            }
            Ok(Next::End { has_marker: true }) => None,
            Ok(Next::End { has_marker: false }) => Some(Err(fault(reader.position, anyhow!(NO_END_MARKER)))),
            Ok(Next::Trailer { at, .. }) => Some(Err(fault(at, anyhow!("data that is no tar follows its end")))),
            Err(error) => Some(Err(error)),
        }
    })
}

/// The content of a file in the tar `data`. One with holes is filled in, at the budget's cost.
pub fn file_content(data: &Span, member: &TarMember, budget: &Budget, storage: Storage) -> Result<Span> {
    let stored = data.part(member.content_at, member.stored_size, "a member")?.as_file();
    let Some(sparse) = Sparse::of(member)? else { return Ok(stored) };
    budget.spend_on_member(sparse.size)?;
    unpack(sparse.size, sparse.expand(stored.buffered())?, storage)
}

/// Reads the headers of a tar, and skips what is not asked for.
pub struct TarReader<'a> {
    source: TarSource<'a>,
    /// The offset of the next byte that the source gives.
    position: u64,
    /// Where the last member ends.
    next_header: u64,
}

enum TarSource<'a> {
    /// Its members are read where they lie.
    File(Span, BufReader<Reader>),
    /// Its members have to be copied out, and what it unpacks to has a limit.
    Stream(&'a mut dyn Read, &'a Budget),
}

/// What a reader comes to.
enum Next {
    Member(Box<TarMember>),
    /// The end of the input. A whole tar has at least one block of zeros before that.
    End {
        has_marker: bool,
    },
    /// Something that is no tar, after the end marker.
    Trailer {
        at: u64,
        first_block: Vec<u8>,
    },
}

impl<'a> TarReader<'a> {
    pub fn of_file(data: &Span) -> TarReader<'static> {
        TarReader { source: TarSource::File(data.as_file(), data.buffered()), position: 0, next_header: 0 }
    }

    pub fn of_stream(stream: &'a mut dyn Read, budget: &'a Budget) -> TarReader<'a> {
        TarReader { source: TarSource::Stream(stream, budget), position: 0, next_header: 0 }
    }

    fn next(&mut self) -> Result<Next> {
        let from = self.next_header;
        let mut at = from;
        self.skip_to(from).map_err(|error| fault(self.position, error))?;
        loop {
            let block = self.read_up_to(BLOCK).map_err(|error| fault(at, error))?;
            let has_marker = at > from;
            let is_zeros = block.iter().all(|&byte| byte == 0);
            if is_zeros && block.len() as u64 == BLOCK {
                at += BLOCK;
            } else if block.is_empty() || (is_zeros && has_marker) {
                return Ok(Next::End { has_marker });
            } else if has_marker && Format::of(&block) != Format::Tar {
                return Ok(Next::Trailer { at, first_block: block });
            } else {
                return self
                    .read_member(at, block)
                    .map(|member| Next::Member(member.into()))
                    .map_err(|error| fault(at, error));
            }
        }
    }

    /// Reads the headers of the member that begins with this block.
    fn read_member(&mut self, start: u64, mut block: Vec<u8>) -> Result<TarMember> {
        let mut extensions: Vec<Extension> = Vec::new();
        let header = loop {
            ensure!(block.len() as u64 == BLOCK, TRUNCATED);
            ensure!(format::starts_tar(&block), "a header is damaged");
            let header = Header::from_byte_slice(&block).clone();
            if !matches!(header.entry_type(), EntryType::XHeader | EntryType::GNULongName | EntryType::GNULongLink) {
                break header;
            }
            let size = header.entry_size()?;
            ensure!((self.position - start).saturating_add(size) <= MAX_EXTENSIONS, "a header has an absurd size");
            let mut data = self.read_exactly(size.next_multiple_of(BLOCK))?;
            data.truncate(size as usize);
            let extension = Extension { header, data };
            ensure!(!extension.is_damaged(), "an extended header is damaged");
            extensions.push(extension);
            block = self.read_up_to(BLOCK)?;
        };
        let stored_size = match member::pax_value(&extensions, b"size") {
            Some(digits) => member::number(digits).context("a member's size is no number")?,
            // GNU tar leaves the size of a label blank.
            None if header.entry_type().as_byte() == VOLUME_LABEL && header.as_old().size == [0; 12] => 0,
            None => header.entry_size()?,
        };
        let gnu_sparse_map = self.read_gnu_sparse_map(&header)?;
        let member = TarMember { start, extensions, header, gnu_sparse_map, content_at: self.position, stored_size };
        self.next_header = member.end();
        if let TarSource::File(data, _) = &self.source {
            ensure!(member.end() <= data.len(), TRUNCATED);
        }
        Ok(member)
    }

    /// The map begins in the member's header, and may go on in blocks of its own.
    fn read_gnu_sparse_map(&mut self, header: &Header) -> Result<Vec<u64>> {
        let mut map = Vec::new();
        let Some(gnu) = header.as_gnu().filter(|_| header.entry_type().is_gnu_sparse()) else { return Ok(map) };
        let mut add = |parts: &[GnuSparseHeader]| -> Result<()> {
            for part in parts.iter().filter(|part| !part.is_empty()) {
                map.extend([part.offset()?, part.length()?]);
            }
            ensure!(map.len() as u64 <= 2 * sparse::MAX_PARTS, "a file has over {} holes", sparse::MAX_PARTS);
            Ok(())
        };
        add(&gnu.sparse)?;
        let mut goes_on = gnu.is_extended();
        while goes_on {
            let mut block = GnuExtSparseHeader::new();
            block.as_mut_bytes().copy_from_slice(&self.read_exactly(BLOCK)?);
            add(block.sparse())?;
            goes_on = block.is_extended();
        }
        Ok(map)
    }

    /// What the member whose headers have just been read holds.
    fn content(&mut self, tar_path: &str, member: &TarMember, listing: &Listing) -> Result<MemberContent> {
        listing.budget.spend_on_member(member.stored_size)?;
        if let Some(target) = member.link_target() {
            return Ok(match member.header.entry_type() {
                EntryType::Link => MemberContent::HardLink(member_path(tar_path, &target)),
                _ => MemberContent::SymbolicLink(target),
            });
        }
        if !member.is_file() {
            return Ok(MemberContent::NoData);
        }
        let data = match (&self.source, Sparse::of(member)?) {
            (TarSource::File(data, _), _) => file_content(data, member, listing.budget, listing.storage)?,
            (TarSource::Stream(..), None) => {
                unpack(member.stored_size, self.take(member.stored_size), listing.storage)?
            }
            (TarSource::Stream(..), Some(sparse)) => {
                listing.budget.spend_on_member(sparse.size)?;
                unpack(sparse.size, sparse.expand(self.take(member.stored_size))?, listing.storage)?
            }
        };
        Ok(MemberContent::File { format: Format::of_span(&data)?, data })
    }

    fn skip_to(&mut self, offset: u64) -> Result<()> {
        let count = offset - self.position;
        if let TarSource::File(_, reader) = &mut self.source {
            reader.seek_relative(count.try_into()?)?;
            self.position = offset;
        } else if io::copy(&mut self.take(count), &mut io::sink())? < count {
            bail!(TRUNCATED);
        }
        Ok(())
    }

    /// Reads headers or padding, which are paid for here. A member's content is paid for before it is read.
    fn read_up_to(&mut self, count: u64) -> Result<Vec<u8>> {
        if let TarSource::Stream(_, budget) = self.source {
            budget.spend_bytes(count)?;
        }
        let mut bytes = Vec::with_capacity(count as usize);
        self.take(count).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn read_exactly(&mut self, count: u64) -> Result<Vec<u8>> {
        let bytes = self.read_up_to(count)?;
        ensure!(bytes.len() as u64 == count, TRUNCATED);
        Ok(bytes)
    }
}

impl Read for TarReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.source {
            TarSource::File(_, reader) => reader.read(buffer)?,
            TarSource::Stream(stream, _) => stream.read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

/// Reads a file of this size from a stream.
fn unpack(size: u64, stream: impl Read, storage: Storage) -> Result<Span> {
    let data = sniff(stream)?.read_through(storage)?;
    ensure!(data.len() == size, TRUNCATED);
    Ok(data)
}

fn read_trailer(rest: impl Read, storage: Storage) -> Result<MemberContent> {
    let file = sniff(rest)?;
    let format = if file.format == Format::Other { Format::OtherArchive } else { file.format };
    Ok(MemberContent::File { format, data: file.read_through(storage)? })
}

fn fault(position: u64, error: Error) -> Error {
    anyhow!("at offset {position:#x} of the tar stream: {error:#}")
}
