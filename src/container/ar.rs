//! Static libraries: listing their members, replacing some, and checking the result.
//!
//! The object crate's reader hides the symbol index, which a rebuild has to patch. It also refuses the names that GNU
//! ar gives to the members of an archive inside a thin one, `/NAME:POSITION`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use object::archive::{TERMINATOR, THIN_MAGIC};

use super::{Listing, Member, MemberChange, MemberContent, member_path};
use crate::binary::edits::Edits;
use crate::binary::format::Format;
use crate::binary::rebuild::Pass;
use crate::binary::refusals::{failed_proof, not_understood};
use crate::binary::until_nul;
use crate::support::os;
use crate::support::span::Span;

const MAGIC_SIZE: u64 = 8;
const HEADER_SIZE: u64 = 60;
const NAME_FIELD: Range<usize> = 0..16;
/// In a member's header, the decimal size; then comes the header's end mark.
const SIZE_FIELD: Range<usize> = 48..58;
const MAX_NAME: u64 = 4096;

/// Lists all members but the symbol indexes and the table of names. In a thin archive, the path of a nested archive
/// comes once for each of its members.
pub fn list(path: &str, data: &Span, listing: &mut Listing) -> Result<()> {
    let is_thin = data.head(MAGIC_SIZE)? == THIN_MAGIC;
    let mut long_names = Span::zeros(0);
    for member in members(data, is_thin) {
        let member = member?;
        // Nothing is unpacked, so a member costs no bytes.
        listing.budget.spend_on_member(0)?;
        if member.name_field() == b"//" {
            long_names = member.content.clone();
        }
        if member.is_table() {
            continue;
        }
        let (name, file) = member.name_and_file(&long_names).ok_or_else(|| damaged_header(data, member.header_at))?;
        if name.starts_with(b"__.SYMDEF") {
            continue;
        }
        let content = if is_thin {
            MemberContent::External(PathBuf::from(os::from_bytes(&name[..])))
        } else {
            MemberContent::File { format: Format::of_span(&file)?, data: file.as_file() }
        };
        if (listing.visit)(Member { path: member_path(path, &name), position: file.origin(), mode: None, content })
            .is_break()
        {
            break;
        }
    }
    Ok(())
}

/// A member as it is stored. The symbol index and the table of names are members too.
struct ArMember {
    header_at: u64,
    header: [u8; HEADER_SIZE as usize],
    /// In a thin archive, it is empty for all but the tables.
    content: Span,
}

/// The members in file order. After an error there are no more.
fn members(data: &Span, is_thin: bool) -> impl Iterator<Item = Result<ArMember>> {
    let data = data.as_file();
    let mut next = Some(MAGIC_SIZE);
    std::iter::from_fn(move || {
        let member = ArMember::read(&data, next.take().filter(|&at| at < data.len())?, is_thin);
        // Members start at even offsets.
        next = member.as_ref().ok().map(|member| member.content.origin() + member.content.len().next_multiple_of(2));
        Some(member)
    })
}

impl ArMember {
    fn read(data: &Span, header_at: u64, is_thin: bool) -> Result<ArMember> {
        let header: [u8; HEADER_SIZE as usize] = data.get(header_at, "a member's header")?;
        let size = decimal(&header[SIZE_FIELD]).filter(|_| header.ends_with(&TERMINATOR));
        let size = size.ok_or_else(|| damaged_header(data, header_at))?;
        let content_of = |size: u64| data.part(header_at + HEADER_SIZE, size, "an archive's member");
        let member = ArMember { header_at, header, content: content_of(0)? };
        Ok(if is_thin && !member.is_table() { member } else { ArMember { content: content_of(size)?, ..member } })
    }

    fn name_field(&self) -> &[u8] {
        self.header[NAME_FIELD].trim_ascii_end()
    }

    /// Whether it is a symbol index of GNU's or Microsoft's, or the table of long names.
    fn is_table(&self) -> bool {
        matches!(self.name_field(), b"/" | b"//" | b"/SYM64/" | [b'/', b'<', ..])
    }

    /// Its name, and its content without that name; `None` if the name is not where the header says.
    fn name_and_file(&self, long_names: &Span) -> Option<(Vec<u8>, Span)> {
        let (mut name, file) = match self.name_field() {
            // BSD puts a long name before the content.
            [b'#', b'1', b'/', digits @ ..] if !digits.is_empty() => {
                let length = decimal(digits).filter(|&length| length <= MAX_NAME)?;
                (until_nul(&self.content.head(length).ok()?).to_vec(), self.content.rest(length, "a member").ok()?)
            }
            // In the table, GNU ends a name with a line break and Microsoft with a NUL.
            [b'/', reference @ ..] => {
                let offset = decimal(reference.split(|byte| !byte.is_ascii_digit()).next()?)?;
                let rest = long_names.rest(offset, "a name").ok()?.head(MAX_NAME).ok()?;
                (rest[..rest.find_byteset(b"\n\0")?].to_vec(), self.content.clone())
            }
            short => (short.to_vec(), self.content.clone()),
        };
        name.pop_if(|last| *last == b'/');
        Some((name, file))
    }

    fn header_but_size(&self) -> [&[u8]; 2] {
        [&self.header[..SIZE_FIELD.start], &self.header[SIZE_FIELD.end..]]
    }
}

fn decimal(field: &[u8]) -> Option<u64> {
    field.trim_ascii().to_str().ok()?.parse().ok()
}

fn damaged_header(data: &Span, at: u64) -> anyhow::Error {
    data.fault(at, "a member's header is damaged")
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
        let padding = vec![b'\n'; (new.len() % 2) as usize].into();
        let removed = change.old_size.next_multiple_of(2).min(data.len() - change.position);
        edits.replace(change.position, removed, Span::join([new.clone(), padding]));
    }
    for (index, member) in library.indexes.iter().zip(&library.members) {
        let mut patched: Vec<u8> = Vec::new();
        for &offset in &index.offsets {
            patched.extend(index.encode(edits.moved(offset))?);
        }
        if !patched.is_empty() {
            edits.put(member.content.origin() + index.width as u64, &patched);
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
fn prove(before: &Span, after: &Span, changes: &[MemberChange]) -> Result<()> {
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

impl StaticLibrary {
    fn read(data: &Span) -> Result<StaticLibrary> {
        let mut library = StaticLibrary { members: members(data, false).collect::<Result<_>>()?, indexes: Vec::new() };
        for (member, order) in library.members.iter().zip([ByteOrder::BigEndian, ByteOrder::LittleEndian]) {
            library.indexes.push(match member.name_field() {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::container::budget::Budget;
    use crate::container::{Integrity, Storage};
    use crate::support::span::Spool;

    fn member(name: &str, content: &[u8]) -> Vec<u8> {
        let header = format!("{name:16}{:12}{:6}{:6}{:8}{:<10}`\n", "7", "0", "0", "644", content.len());
        [header.as_bytes(), content, &b"\n"[..content.len() % 2]].concat()
    }

    /// A library with both of Microsoft's indexes, in which `f` is in the first object and `g` in the second.
    fn library(first: &[u8]) -> Vec<u8> {
        let objects = [member("a.o/", first), member("b.o/", b"second")];
        let numbers = [2, 160, 160 + objects[0].len() as u32];
        let indexes = [numbers.map(u32::to_be_bytes), numbers.map(u32::to_le_bytes)];
        let indexes = indexes.map(|numbers| member("/", &[numbers.as_flattened(), b"f\0g\0"].concat()));
        [b"!<arch>\n".to_vec(), indexes.concat(), objects.concat()].concat()
    }

    fn changes() -> [MemberChange; 1] {
        [MemberChange { position: 220, old_size: 12, data: Some(b"new".to_vec().into()) }]
    }

    #[test]
    fn a_library_comes_out_as_if_it_were_made_of_the_new_members() {
        let result = rebuild(&library(b"old and long").into(), &changes(), Pass::Final(&Spool::default()));
        assert_eq!(result.unwrap().to_vec().unwrap(), library(b"new"));
    }

    #[test]
    fn the_proof_of_a_library_sees_every_wrong_byte() {
        let before: Span = library(b"old and long").into();
        let right = library(b"new");
        let padding_at = 223;
        for at in (8..right.len()).filter(|&at| at != padding_at) {
            let mut wrong = right.clone();
            wrong[at] ^= 1;
            assert!(prove(&before, &wrong.into(), &changes()).is_err(), "byte {at}");
        }
        let mut swapped = right;
        swapped[72..80].rotate_left(4);
        let error = prove(&before, &swapped.into(), &changes()).unwrap_err();
        assert_eq!(error.to_string(), "a symbol leads to another member");
    }

    #[test]
    fn an_index_that_leads_into_a_member_is_refused_early() {
        let mut odd = library(b"old and long");
        odd[75] += 2;
        let error = rebuild(&odd.into(), &changes(), Pass::Trial).unwrap_err();
        assert!(error.to_string().contains("leads to no member"), "{error}");
    }

    #[test]
    fn names_are_read_in_every_dialect() {
        let gnu = [member("//", b"a long name.o/\n"), member("/0", b"1"), member("short.o/", b"1")];
        let microsoft = [
            member("//", b"a long name.o\0"),
            member("/<ECSYMBOLS>/", b""),
            member("/0", b"1"),
            member("short.o/", b"1"),
        ];
        let bsd =
            [member("#1/12", b"__.SYMDEF\0\0\0"), member("#1/16", b"a long name.o\0\0\x001"), member("short.o", b"1")];
        for members in [gnu.concat(), microsoft.concat(), bsd.concat()] {
            let mut found = Vec::new();
            let mut visit = |member: Member| {
                let MemberContent::File { data, .. } = member.content else { panic!("{} is no file", member.path) };
                found.push(format!("{} {}", member.path, data.to_vec().unwrap().as_bstr()));
                std::ops::ControlFlow::Continue(())
            };
            let budget = &Budget::for_size(0);
            let mut listing =
                Listing { budget, storage: Storage::Separate, integrity: Integrity::Checked, visit: &mut visit };
            list("l", &[b"!<arch>\n", &members[..]].concat().into(), &mut listing).unwrap();
            assert_eq!(found, ["l!/a long name.o 1", "l!/short.o 1"]);
        }
    }
}
