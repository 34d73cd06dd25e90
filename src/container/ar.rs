//! Replaces members of a static archive, and mends the offsets in its symbol index.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use object::ReadCache;
use object::archive::{Header, TERMINATOR, THIN_MAGIC};
use object::read::archive::ArchiveFile;

use super::{Listing, Member, MemberChange, MemberContent, member_path};
use crate::binary::edits::Edits;
use crate::binary::format::Format;
use crate::binary::rebuild::Pass;
use crate::binary::refusals::{failed_proof, not_understood};
use crate::support::os;
use crate::support::span::Span;

const MAGIC_SIZE: u64 = 8;
const HEADER_SIZE: u64 = 60;
/// In a member's header, the decimal size; then comes the header's end mark.
const SIZE_FIELD: Range<usize> = 48..58;

/// A member as it is stored. The symbol index and the table of names are members too.
struct ArMember {
    header_at: u64,
    header: [u8; HEADER_SIZE as usize],
    content: Span,
}

/// A symbol index, which begins with a count and that many offsets of members' headers.
struct SymbolIndex {
    /// The size of the count, and of each offset.
    width: usize,
    order: ByteOrder,
    offsets: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum ByteOrder {
    BigEndian,
    LittleEndian,
}

/// A static library that is read and checked.
struct StaticLibrary {
    members: Vec<ArMember>,
    /// What the first members hold. A Microsoft library has two indexes.
    indexes: Vec<SymbolIndex>,
}

/// The library with these members changed.
pub fn rebuild(data: &Span, changes: &[MemberChange], pass: Pass) -> Result<Span> {
    let data = &data.as_file();
    let library = StaticLibrary::read(data)?;
    let mut edits = Edits::new(data);
    for change in changes {
        let new = change.data.as_ref().ok_or_else(|| not_understood("it is a static library with kernel files"))?;
        let header_at = change.position.saturating_sub(HEADER_SIZE);
        if library.number_at(header_at).is_none_or(|number| library.members[number].content.len() != change.old_size) {
            // There, a long name lies between the header and the content.
            return Err(not_understood("it is a BSD archive"));
        }
        edits.put(header_at + SIZE_FIELD.start as u64, format!("{:<10}", new.len()).as_bytes());
        // Members start at even offsets.
        let padding = vec![b'\n'; (new.len() % 2) as usize].into();
        let removed = change.old_size.next_multiple_of(2).min(data.len() - change.position);
        edits.replace(change.position, removed, Span::join([new.clone(), padding]));
    }
    for (index, member) in library.indexes.iter().zip(&library.members) {
        let mut mended: Vec<u8> = Vec::new();
        for &offset in &index.offsets {
            mended.extend(index.encode(edits.moved(offset))?);
        }
        if !mended.is_empty() {
            edits.put(member.content.origin() + index.width as u64, &mended);
        }
    }
    let result = edits.apply()?;
    if let Pass::Final(_) = pass {
        prove(data, &result, changes).map_err(failed_proof)?;
    }
    Ok(result)
}

/// Checks that the result has the same headers, the old or the wanted contents, and indexes that lead to the same
/// members.
pub fn prove(before: &Span, after: &Span, changes: &[MemberChange]) -> Result<()> {
    let (old, new) = (StaticLibrary::read(before)?, StaticLibrary::read(after)?);
    ensure!(old.members.len() == new.members.len(), "the number of members has changed");
    ensure!(old.targets() == new.targets(), "a symbol leads to another member");
    let changed: BTreeMap<u64, &Span> =
        changes.iter().filter_map(|change| Some((change.position, change.data.as_ref()?))).collect();
    for (number, (old_member, new_member)) in old.members.iter().zip(&new.members).enumerate() {
        ensure!(old_member.header_but_size() == new_member.header_but_size(), "the header of member {number} differs");
        let wanted = changed.get(&(old_member.header_at + HEADER_SIZE)).copied().unwrap_or(&old_member.content);
        // The offsets in an index have been compared above.
        let start = old.indexes.get(number).map_or(0, |index| index.width * (1 + index.offsets.len())) as u64;
        let (wanted, found) = (wanted.rest(start, "a member")?, new_member.content.rest(start, "a member")?);
        ensure!(wanted.equals(&found)?, "member {number} differs");
    }
    Ok(())
}

impl StaticLibrary {
    fn read(data: &Span) -> Result<StaticLibrary> {
        let mut library = StaticLibrary { members: Vec::new(), indexes: Vec::new() };
        let mut position = MAGIC_SIZE;
        while position < data.len() {
            let member = ArMember::read(data, position)?;
            position += HEADER_SIZE + member.content.len().next_multiple_of(2);
            library.members.push(member);
        }
        for (member, order) in library.members.iter().zip([ByteOrder::BigEndian, ByteOrder::LittleEndian]) {
            library.indexes.push(match member.header[..16].trim_ascii_end() {
                b"/" => SymbolIndex::read(&member.content, 4, order)?,
                b"/SYM64/" => SymbolIndex::read(&member.content, 8, ByteOrder::BigEndian)?,
                name if name.starts_with(b"__.SYMDEF") || name.starts_with(b"#1/") => {
                    return Err(not_understood("it is a BSD archive"));
                }
                _ => break,
            });
        }
        if library.targets().iter().flatten().any(Option::is_none) {
            return Err(not_understood("its symbol index leads to no member"));
        }
        Ok(library)
    }

    /// The number of the member whose header is at this offset.
    fn number_at(&self, offset: u64) -> Option<usize> {
        self.members.binary_search_by_key(&offset, |member| member.header_at).ok()
    }

    /// For each index, the numbers of the members that its entries lead to.
    fn targets(&self) -> Vec<Vec<Option<usize>>> {
        self.indexes.iter().map(|index| index.offsets.iter().map(|&offset| self.number_at(offset)).collect()).collect()
    }
}

impl ArMember {
    fn read(data: &Span, header_at: u64) -> Result<ArMember> {
        let header: [u8; HEADER_SIZE as usize] = data.get(header_at, "a member's header")?;
        let size: Option<u64> = str::from_utf8(header[SIZE_FIELD].trim_ascii()).ok().and_then(|text| text.parse().ok());
        let size = size.ok_or_else(|| data.fault(header_at, "a member's size is no number"))?;
        Ok(ArMember { header_at, header, content: data.part(header_at + HEADER_SIZE, size, "a member")? })
    }

    fn header_but_size(&self) -> [&[u8]; 2] {
        [&self.header[..SIZE_FIELD.start], &self.header[SIZE_FIELD.end..]]
    }
}

impl SymbolIndex {
    fn read(content: &Span, width: usize, order: ByteOrder) -> Result<SymbolIndex> {
        let append = |sum: u64, byte: &u8| sum << 8 | u64::from(*byte);
        let decode = |bytes: &[u8]| match order {
            ByteOrder::BigEndian => bytes.iter().fold(0, append),
            ByteOrder::LittleEndian => bytes.iter().rev().fold(0, append),
        };
        let count = decode(&content.part(0, width as u64, "the symbol index")?.to_vec()?);
        let table = content.part(width as u64, count.saturating_mul(width as u64), "the symbol index")?.to_vec()?;
        Ok(SymbolIndex { width, order, offsets: table.chunks(width).map(decode).collect() })
    }

    fn encode(&self, offset: u64) -> Result<Vec<u8>> {
        if self.width == 4 && u32::try_from(offset).is_err() {
            return Err(not_understood("an offset would pass 4 GiB"));
        }
        let mut bytes = offset.to_le_bytes()[..self.width].to_vec();
        if self.order == ByteOrder::BigEndian {
            bytes.reverse();
        }
        Ok(bytes)
    }
}

const LISTED_MAGIC_SIZE: u64 = 8;

/// What a member's header says.
struct ListedHeader {
    name: Vec<u8>,
    /// Where its content is in the archive.
    offset: u64,
    data: Span,
}

/// Lists all members but the symbol index and the table of names.
pub fn list(path: &str, data: &Span, listing: &mut Listing) -> Result<()> {
    if data.head(LISTED_MAGIC_SIZE)? == object::archive::THIN_MAGIC {
        return list_thin(path, data, listing);
    }
    for header in headers(data)? {
        // Nothing is unpacked, so a member costs no bytes.
        listing.budget.spend_on_member(0)?;
        let path = member_path(path, &header.name);
        let content = MemberContent::File { format: Format::of_span(&header.data)?, data: header.data };
        if (listing.visit)(Member { path, position: header.offset, content }).is_break() {
            break;
        }
    }
    Ok(())
}

fn headers(data: &Span) -> Result<Vec<ListedHeader>> {
    let cache = ReadCache::new(data.reader());
    let archive = ArchiveFile::parse(&cache).map_err(|error| data.fault(LISTED_MAGIC_SIZE, error))?;
    let mut headers = Vec::new();
    let mut position = LISTED_MAGIC_SIZE;
    for member in archive.members() {
        let member = member.map_err(|error| data.fault(position, error))?;
        let (offset, size) = member.file_range();
        let content = data.part(offset, size, "an archive's member")?.as_file();
        headers.push(ListedHeader { name: member.name().to_vec(), offset, data: content });
        position = offset.saturating_add(size);
    }
    Ok(headers)
}

// The members of a thin archive, which are paths.
//
// The object crate refuses the names that GNU ar gives to the members of a nested archive, `/NAME:POSITION`.

const MAX_PATH: usize = 4096;

/// Lists the paths. That of a nested archive comes once for each of its members.
pub fn list_thin(path: &str, data: &Span, listing: &mut Listing) -> Result<()> {
    let mut long_names = Vec::new();
    let mut next = THIN_MAGIC.len() as u64;
    while next < data.len() {
        let position = next;
        let damaged = || data.fault(position, "a member's header is damaged");
        let header: Header = data.get(position, "a member's header")?;
        if header.terminator != TERMINATOR {
            return Err(damaged());
        }
        listing.budget.spend_on_member(0)?;
        next += size_of::<Header>() as u64;
        let field = header.name.trim_ascii_end();
        // Only the symbol index and the table of names are stored in the archive itself.
        if matches!(field, b"/" | b"/SYM64/" | b"//") {
            let table = data.part(next, leading_number(&header.size).ok_or_else(damaged)?, "an archive's table")?;
            next += table.len().next_multiple_of(2);
            if field == b"//" {
                long_names = table.to_vec()?;
            }
            continue;
        }
        let name = name(field, &long_names).ok_or_else(damaged)?;
        let content = MemberContent::External(PathBuf::from(os::from_bytes(name)));
        if (listing.visit)(Member { path: member_path(path, name), position, content }).is_break() {
            break;
        }
    }
    Ok(())
}

/// The name that a header's field holds, or points to in the table of long names.
fn name<'a>(field: &'a [u8], long_names: &'a [u8]) -> Option<&'a [u8]> {
    let name = match field.strip_prefix(b"/") {
        Some(reference) => {
            let rest = long_names.get(usize::try_from(leading_number(reference)?).ok()?..)?;
            &rest[..rest[..rest.len().min(MAX_PATH)].find_byte(b'\n')?]
        }
        None => field,
    };
    Some(name.strip_suffix(b"/").unwrap_or(name))
}

fn leading_number(field: &[u8]) -> Option<u64> {
    let digits = field.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}
