//! Where each part of a tar file lies, for those who put it together again.

use anyhow::Result;
use bstr::ByteSlice;
use tar::{EntryType, GnuExtSparseHeader, Header};

use super::{BLOCK_SIZE, MAX_HEADER};
use crate::binary::format;
use crate::support::span::Span;

/// Every part of a tar takes a whole number of these.
pub const BLOCK: u64 = BLOCK_SIZE as u64;

/// A member, as it is stored.
pub struct TarMember {
    /// All its bytes, from its first header to the padding after its data.
    pub whole: Span,
    /// The headers that come before its own, with a long name or pax records.
    pub extensions: Vec<Extension>,
    pub header: Header,
    /// Its content, unless it [has holes](TarMember::has_holes).
    pub data: Span,
}

/// A header that says more about the member that follows it.
pub struct Extension {
    pub header: Header,
    pub data: Vec<u8>,
    /// All its bytes, with the padding.
    pub whole: Span,
}

/// One `LENGTH KEY=VALUE` record of a pax header.
pub struct PaxRecord<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// The members of a tar, or of several that were joined. After an error there are no more.
pub struct Members {
    data: Span,
    /// Where the last member ended; `None` at the end.
    position: Option<u64>,
}

impl Members {
    pub fn of(data: &Span) -> Members {
        Members { data: data.as_file(), position: Some(0) }
    }

    fn read(&self, after: u64) -> Result<Option<TarMember>> {
        let data = &self.data;
        let Some(first_byte) = data.skip_zeros(after)? else {
            if data.len() < after + BLOCK {
                return Err(data.fault(after, "the archive is truncated: it has no end marker"));
            }
            return Ok(None);
        };
        let start = first_byte - first_byte % BLOCK;
        let mut extensions: Vec<Extension> = Vec::new();
        let mut at = start;
        loop {
            let block = data.rest(at, "a header")?.head(BLOCK)?;
            if !format::starts_tar(&block) {
                let cause = if at > after { "data that is no tar follows its end" } else { "a header is damaged" };
                return Err(data.fault(at, cause));
            }
            let header = Header::from_byte_slice(&block).clone();
            let stated_size = header.entry_size().map_err(|error| data.fault(at, error))?;
            let kind = header.entry_type();
            if !matches!(kind, EntryType::XHeader | EntryType::GNULongName | EntryType::GNULongLink) {
                let data_at = self.skip_sparse_map(&header, at + BLOCK)?;
                let size = match pax_value(&extensions, b"size") {
                    Some(digits) => number(digits).ok_or_else(|| data.fault(start, "a member's size is no number"))?,
                    None => stated_size,
                };
                let content = data.part(data_at, size, "a member")?.as_file();
                let whole = data.part(start, data_at - start + size.next_multiple_of(BLOCK), "a member")?;
                return Ok(Some(TarMember { whole, extensions, header, data: content }));
            }
            if (at - start).saturating_add(stated_size) > MAX_HEADER {
                return Err(data.fault(at, "a header has an absurd size"));
            }
            let whole = data.part(at, BLOCK + stated_size.next_multiple_of(BLOCK), "a header")?;
            let text = whole.part(BLOCK, stated_size, "a header")?.to_vec()?;
            if kind == EntryType::XHeader && pax_records(&text).is_none() {
                return Err(data.fault(at, "an extended header is damaged"));
            }
            at += whole.len();
            extensions.push(Extension { header, data: text, whole });
        }
    }

    /// The offset after the blocks in which GNU's old format goes on listing a file's holes.
    fn skip_sparse_map(&self, header: &Header, mut at: u64) -> Result<u64> {
        let mut goes_on = header.entry_type().is_gnu_sparse() && header.as_gnu().is_some_and(|gnu| gnu.is_extended());
        while goes_on {
            let mut block = GnuExtSparseHeader::new();
            *block.as_mut_bytes() = self.data.get(at, "the map of a file with holes")?;
            goes_on = block.is_extended();
            at += BLOCK;
        }
        Ok(at)
    }
}

impl Iterator for Members {
    type Item = Result<TarMember>;

    fn next(&mut self) -> Option<Result<TarMember>> {
        let after = self.position.take()?;
        let member = self.read(after).transpose()?;
        self.position = member.as_ref().ok().map(TarMember::end);
        Some(member)
    }
}

impl TarMember {
    /// The offset of the first byte after it.
    pub fn end(&self) -> u64 {
        self.whole.origin() + self.whole.len()
    }

    pub fn is_file(&self) -> bool {
        matches!(self.header.entry_type(), EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse)
    }

    pub fn has_holes(&self) -> bool {
        self.header.entry_type().is_gnu_sparse() || self.pax_records().any(|record| record.is_about_holes())
    }

    pub fn name(&self) -> Vec<u8> {
        let long = pax_value(&self.extensions, b"GNU.sparse.name").or(self.long(b"path", EntryType::GNULongName));
        long.map_or_else(|| self.header.path_bytes().into_owned(), <[u8]>::to_vec)
    }

    /// What it leads to, if it is a symbolic or hard link.
    pub fn link_target(&self) -> Option<Vec<u8>> {
        if !matches!(self.header.entry_type(), EntryType::Symlink | EntryType::Link) {
            return None;
        }
        let long = self.long(b"linkpath", EntryType::GNULongLink).map(<[u8]>::to_vec);
        long.or_else(|| Some(self.header.link_name_bytes()?.into_owned()))
    }

    pub fn pax_records(&self) -> impl Iterator<Item = PaxRecord<'_>> {
        self.extensions.iter().flat_map(Extension::pax_records)
    }

    /// A name that did not fit the header, from a pax record or from GNU's extension of this kind.
    fn long(&self, key: &[u8], kind: EntryType) -> Option<&[u8]> {
        let of_gnu = self.extensions.iter().rfind(|extension| extension.header.entry_type() == kind);
        pax_value(&self.extensions, key).or_else(|| of_gnu?.data.split(|&byte| byte == 0).next())
    }
}

impl Extension {
    /// Its records; none if it is no pax header.
    pub fn pax_records(&self) -> Vec<PaxRecord<'_>> {
        if self.header.entry_type() == EntryType::XHeader {
            pax_records(&self.data).unwrap_or_default()
        } else {
            Vec::new()
        }
    }
}

impl PaxRecord<'_> {
    pub fn is_about_holes(&self) -> bool {
        self.key.starts_with(b"GNU.sparse.")
    }

    /// The record as it is stored. Its length counts its own digits too.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = [b" ", self.key, b"=", self.value, b"\n"].concat();
        let digits = |number: usize| number.to_string().len();
        let length = body.len() + digits(body.len() + digits(body.len()));
        [length.to_string().into_bytes(), body].concat()
    }
}

fn pax_value<'a>(extensions: &'a [Extension], key: &[u8]) -> Option<&'a [u8]> {
    extensions.iter().flat_map(Extension::pax_records).rfind(|record| record.key == key).map(|record| record.value)
}

/// The records of a pax header; `None` if it is damaged. They are cut by their lengths, since a value may hold a
/// line break.
fn pax_records(mut text: &[u8]) -> Option<Vec<PaxRecord<'_>>> {
    let mut records = Vec::new();
    while text.first().is_some_and(|&byte| byte != 0) {
        let digits = text.find_byte(b' ')?;
        let (record, rest) = text.split_at_checked(number(&text[..digits])?.try_into().ok()?)?;
        let (key, value) = record.get(digits + 1..)?.strip_suffix(b"\n")?.split_once_str("=")?;
        records.push(PaxRecord { key, value });
        text = rest;
    }
    Some(records)
}

fn number(digits: &[u8]) -> Option<u64> {
    digits.to_str().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lengths at which the number of digits grows are the hard ones.
    #[test]
    fn pax_records_of_every_length_are_read_as_they_were_written() {
        for length in 0..1100 {
            let value = vec![b'\n'; length];
            let text = PaxRecord { key: b"k", value: &value }.to_bytes().repeat(2);
            let records = pax_records(&text).unwrap();
            assert!(records.len() == 2 && records.iter().all(|record| record.key == b"k" && record.value == value));
            assert!(pax_records(&text[..text.len() - 1]).is_none());
        }
    }
}
