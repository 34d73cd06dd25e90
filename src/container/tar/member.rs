//! What the headers of one member of a tar say, in the ustar, GNU and pax dialects.

use bstr::ByteSlice;
use tar::{EntryType, Header};

use super::BLOCK;

/// A member's headers, and where it lies in its tar.
pub struct TarMember {
    /// The offset of its first header.
    pub start: u64,
    /// The headers that come before its own, with a long name or pax records.
    pub extensions: Vec<Extension>,
    pub header: Header,
    /// In GNU's old format for a file with holes, the offset and the length of each stored part, in turn.
    pub gnu_sparse_map: Vec<u64>,
    pub content_at: u64,
    /// The size of its content as it is stored, and so without any holes.
    pub stored_size: u64,
}

/// A header that says more about the member that follows it.
pub struct Extension {
    pub header: Header,
    pub data: Vec<u8>,
}

/// One `LENGTH KEY=VALUE` record of a pax header.
pub struct PaxRecord<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl TarMember {
    /// The offset of the first byte after it and its padding.
    pub fn end(&self) -> u64 {
        self.content_at.saturating_add(self.stored_size.div_ceil(BLOCK).saturating_mul(BLOCK))
    }

    pub fn is_file(&self) -> bool {
        matches!(self.header.entry_type(), EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse)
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
    pub fn is_damaged(&self) -> bool {
        self.header.entry_type() == EntryType::XHeader && pax_records(&self.data).is_none()
    }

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

pub fn pax_value<'a>(extensions: &'a [Extension], key: &[u8]) -> Option<&'a [u8]> {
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

pub fn number(digits: &[u8]) -> Option<u64> {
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
