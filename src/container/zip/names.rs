//! What the name of a member says of it.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::Zip;
use crate::support::span::Span;

/// The members that change, by their [normal] names, each with its new content or `None` if it is dropped.
pub type Changed<'a> = BTreeMap<Vec<u8>, Option<&'a Span>>;

/// A name in the form in which a zip's and a RECORD's spellings of it agree.
pub fn normal(name: &[u8]) -> Vec<u8> {
    let name = name.replace(b"\\", b"/");
    name.strip_prefix(b"./").unwrap_or(&name).to_vec()
}

/// The [normal] name of a member.
pub fn of_member(zip: &Zip, index: usize) -> Vec<u8> {
    normal(&zip.name(index))
}

/// Whether a member is a wheel's RECORD, which lists the hash and size of every other.
pub fn is_record(name: &[u8]) -> bool {
    name.strip_suffix(b".dist-info/RECORD").is_some_and(|package| !package.contains(&b'/'))
}

/// Whether a member is a jar's manifest, which may list the digests of others.
pub fn is_manifest(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"META-INF/MANIFEST.MF")
}

/// Whether a member is a jar's or a wheel's signature.
pub fn is_signature(name: &[u8]) -> bool {
    let upper = name.to_ascii_uppercase();
    let of_jar = |file: &[u8]| {
        !file.contains(&b'/') && [&b".SF"[..], b".RSA", b".DSA", b".EC"].iter().any(|end| file.ends_with(end))
    };
    upper.strip_prefix(b"META-INF/").is_some_and(of_jar)
        || name.strip_suffix(b".jws").or(name.strip_suffix(b".p7s")).is_some_and(is_record)
}
