//! The members of a static archive.

use anyhow::Result;
use object::ReadCache;
use object::read::archive::ArchiveFile;

use crate::support::span::Span;

pub struct Member {
    pub name: Vec<u8>,
    /// Where its content is in the archive.
    pub offset: u64,
    /// `None` in a thin archive, where the name is a path.
    pub data: Option<Span>,
}

/// All but the symbol index and the table of names.
pub fn members(data: &Span) -> Result<Vec<Member>> {
    let cache = ReadCache::new(data.reader());
    let archive = ArchiveFile::parse(&cache).map_err(|error| data.fault(8, error))?;
    let (mut members, mut position) = (Vec::<Member>::new(), 8_u64);
    for member in archive.members() {
        let member = member.map_err(|error| data.fault(position, error))?;
        let (offset, size) = member.file_range();
        let content: Option<Span> =
            (!member.is_thin()).then(|| data.part(offset, size, "an archive's member")).transpose()?;
        members.push(Member { name: member.name().to_vec(), offset, data: content.as_ref().map(Span::as_file) });
        position = offset.saturating_add(size);
    }
    Ok(members)
}
