//! The members of a static library.

use anyhow::Result;
use object::ReadCache;
use object::read::archive::ArchiveFile;

use super::member::{Content, Listing, Member, member_path};
use super::thin;
use crate::formats::format::Format;
use crate::support::span::Span;

const MAGIC_SIZE: u64 = 8;

/// What a member's header says.
struct Header {
    name: Vec<u8>,
    /// Where its content is in the archive.
    offset: u64,
    data: Span,
}

/// Lists all members but the symbol index and the table of names.
pub fn list(path: &str, data: &Span, listing: &mut Listing) -> Result<()> {
    if data.head(MAGIC_SIZE)? == object::archive::THIN_MAGIC {
        return thin::list(path, data, listing);
    }
    for header in headers(data)? {
        // Nothing is unpacked, so a member costs no bytes.
        listing.budget.spend_on_member(0)?;
        let path = member_path(path, &header.name);
        let content = Content::File { format: Format::of_span(&header.data)?, data: header.data };
        if (listing.visit)(Member { path, position: header.offset, content }).is_break() {
            break;
        }
    }
    Ok(())
}

fn headers(data: &Span) -> Result<Vec<Header>> {
    let cache = ReadCache::new(data.reader());
    let archive = ArchiveFile::parse(&cache).map_err(|error| data.fault(MAGIC_SIZE, error))?;
    let mut headers = Vec::new();
    let mut position = MAGIC_SIZE;
    for member in archive.members() {
        let member = member.map_err(|error| data.fault(position, error))?;
        let (offset, size) = member.file_range();
        let content = data.part(offset, size, "an archive's member")?.as_file();
        headers.push(Header { name: member.name().to_vec(), offset, data: content });
        position = offset.saturating_add(size);
    }
    Ok(headers)
}
