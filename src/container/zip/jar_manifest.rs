//! A jar's manifest: sections that blank lines part, of which all but the first are about one member each.

use bstr::ByteSlice;

use super::names::{self, Changed};

/// The manifest without the digests of the changed members, which a signer adds again, and without the sections of
/// the dropped ones. The rest stays byte for byte.
pub fn update(text: &[u8], changed: &Changed) -> Vec<u8> {
    let mut updated: Vec<u8> = Vec::new();
    for section in attributes(text).split_inclusive(|attribute| attribute.trim_ascii().is_empty()) {
        let member = section.iter().find_map(|attribute| named_member(attribute));
        match member.and_then(|name| changed.get(&name)) {
            None => updated.extend(section.concat()),
            Some(Some(_)) => {
                updated.extend(section.iter().filter(|attribute| !is_digest(attribute)).copied().flatten())
            }
            Some(None) => {}
        }
    }
    updated
}

/// The lines with their endings, each together with those that continue it, which begin with a space.
fn attributes(text: &[u8]) -> Vec<&[u8]> {
    let belong_together = |byte: &u8, next: &u8| match (byte, next) {
        (b'\r', b'\n') | (_, b' ') => true,
        _ => !b"\r\n".contains(byte),
    };
    text.chunk_by(belong_together).collect()
}

/// The member that a `Name` attribute names.
fn named_member(attribute: &[u8]) -> Option<Vec<u8>> {
    let (key, value) = attribute.split_once_str(":")?;
    // The space after the colon goes in the same way as that which begins each further line.
    let pieces = value.split(|byte| b"\r\n".contains(byte)).filter_map(|line| line.strip_prefix(b" "));
    key.eq_ignore_ascii_case(b"Name").then(|| names::normal(&bstr::concat(pieces)))
}

/// Whether an attribute is such as `SHA-256-Digest`.
fn is_digest(attribute: &[u8]) -> bool {
    attribute.split_once_str(":").is_some_and(|(key, _)| key.to_ascii_lowercase().ends_with(b"-digest"))
}
