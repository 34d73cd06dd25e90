//! A wheel's RECORD: a CSV file in which each row is a path, a hash and a size.

use std::io;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bstr::ByteSlice;
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::names::{self, Changed};
use crate::support::span::{Span, Tap};

const BOM: &[u8] = b"\xef\xbb\xbf";

/// A row, in the pieces that it is written in.
struct RecordRow<'a> {
    /// The path, with its quotes if it has any.
    path: &'a [u8],
    /// The other fields, from the comma before them.
    facts: &'a [u8],
    ending: &'a [u8],
}

/// The RECORD with true rows for the changed members, and none for the dropped. The others stay byte for byte.
pub fn update(text: &[u8], changed: &Changed) -> Result<Vec<u8>> {
    let mut rest = text.strip_prefix(BOM).unwrap_or(text);
    let mut updated = text[..text.len() - rest.len()].to_vec();
    while !rest.is_empty() {
        let row = RecordRow::take(&mut rest);
        match changed.get(&names::normal(&row.unquoted_path())) {
            None => updated.extend([row.path, row.facts, row.ending].concat()),
            Some(Some(content)) => updated.extend([row.path, row.facts_of(content)?.as_bytes(), row.ending].concat()),
            Some(None) => {}
        }
    }
    Ok(updated)
}

/// The hash of `content` as a RECORD spells it, by the algorithm of `model` if that is one that wheels may use.
pub fn hash_like(model: &[u8], content: &Span) -> Result<String> {
    match model.split_str("=").next() {
        Some(b"sha384") => hash::<Sha384>("sha384", content),
        Some(b"sha512") => hash::<Sha512>("sha512", content),
        _ => hash::<Sha256>("sha256", content),
    }
}

fn hash<Algorithm: Digest>(name: &str, content: &Span) -> Result<String> {
    let mut hasher = Algorithm::new();
    content.write_to(&mut Tap::new(io::sink(), |chunk| hasher.update(chunk)))?;
    Ok(format!("{name}={}", URL_SAFE_NO_PAD.encode(hasher.finalize())))
}

impl<'a> RecordRow<'a> {
    /// Takes the first row off a text.
    fn take(text: &mut &'a [u8]) -> RecordRow<'a> {
        let (path, rest) = text.split_at(path_length(text));
        let (facts, rest) = rest.split_at(rest.find_byteset(b"\r\n").unwrap_or(rest.len()));
        let (ending, rest) = rest.split_at(rest.find_not_byteset(b"\r\n").unwrap_or(rest.len()));
        *text = rest;
        RecordRow { path, facts, ending }
    }

    fn unquoted_path(&self) -> Vec<u8> {
        match self.path.strip_prefix(b"\"").and_then(|path| path.strip_suffix(b"\"")) {
            Some(quoted) => quoted.replace(b"\"\"", b"\""),
            None => self.path.to_vec(),
        }
    }

    /// The hash and size of a new content, quoted as this row's are.
    fn facts_of(&self, content: &Span) -> Result<String> {
        let mut old_fields = self.facts.split_str(",").skip(1);
        let (old_hash, old_size) = (old_fields.next().unwrap_or_default(), old_fields.next().unwrap_or_default());
        let like = |old: &[u8], new: String| if old.starts_with(b"\"") { format!("\"{new}\"") } else { new };
        let hash = hash_like(old_hash.strip_prefix(b"\"").unwrap_or(old_hash), content)?;
        Ok(format!(",{},{}", like(old_hash, hash), like(old_size, content.len().to_string())))
    }
}

/// The length of a row's first field. A comma or a line's end between its quotes is part of it.
fn path_length(row: &[u8]) -> usize {
    let is_quoted = row.starts_with(b"\"");
    let mut is_inside = false;
    for (at, byte) in row.iter().enumerate() {
        match byte {
            b'"' if is_quoted => is_inside = !is_inside,
            b',' | b'\r' | b'\n' if !is_inside => return at,
            _ => {}
        }
    }
    row.len()
}
