//! Replaces members of a zip, jar or wheel, and keeps a wheel's RECORD true.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bstr::ByteSlice;
use sha2::{Digest, Sha256};
use zip::ZipWriter;

use super::change::Change;
use crate::formats::archive::zip::Zip;
use crate::rewrite::options::Signature;
use crate::rewrite::pass::Pass;
use crate::rewrite::refusals::check_may_drop;
use crate::support::span::{Span, Tap};

const MAX_RECORD: u64 = 256 << 20;
/// A member from this size on gets zip64 fields. The margin to 4 GiB is for data that grows when deflated.
const LARGE_MEMBER: u64 = 0xF000_0000;

/// The zip with these members changed, and without its signature files.
pub fn assemble(data: &Span, changes: &[Change], signature: Signature, pass: Pass) -> Result<Span> {
    let mut zip = Zip::open(data)?;
    let names: Vec<Vec<u8>> = (0..zip.archive.len()).map(|index| zip.name(index)).collect();
    if names.iter().any(|name| is_signature(name)) {
        check_may_drop(signature, "a signature file")?;
    }
    let Pass::Final(spool) = pass else { return Ok(data.clone()) };
    let changed: BTreeMap<&[u8], &Span> = changes
        .iter()
        .filter_map(|change| Some((&names[change.position as usize][..], change.data.as_ref()?)))
        .collect();
    let mut writer = ZipWriter::new(BufWriter::new(spool.temporary_file()?));
    writer.set_raw_comment(zip.archive.comment().into())?;
    for (index, name) in names.iter().enumerate().filter(|(_, name)| !is_signature(name)) {
        let content = match changed.get(&name[..]) {
            Some(&content) => content.clone(),
            None if is_record(name) => {
                let mut text: Vec<u8> = Vec::new();
                zip.archive.by_index(index)?.take(MAX_RECORD).read_to_end(&mut text)?;
                mend_record(&text, &changed).context("its RECORD cannot be read")?.into()
            }
            None => {
                writer.raw_copy_file(zip.archive.by_index_raw(index)?)?;
                continue;
            }
        };
        let style = zip.archive.by_index_raw(index)?.options().large_file(content.len() >= LARGE_MEMBER);
        writer.start_file_with_options(style.name(name))?;
        content.write_to(&mut writer)?;
    }
    Span::of_file(writer.finish()?.into_inner()?)
}

/// Whether a member is a wheel's RECORD, which lists the hash and size of every other.
fn is_record(name: &[u8]) -> bool {
    name.strip_suffix(b".dist-info/RECORD").is_some_and(|package| !package.contains(&b'/'))
}

/// Whether a member is a jar's or a wheel's signature.
fn is_signature(name: &[u8]) -> bool {
    let upper = name.to_ascii_uppercase();
    let of_jar = |file: &[u8]| {
        !file.contains(&b'/') && [&b".SF"[..], b".RSA", b".DSA", b".EC"].iter().any(|end| file.ends_with(end))
    };
    upper.strip_prefix(b"META-INF/").is_some_and(of_jar)
        || name.strip_suffix(b".jws").or(name.strip_suffix(b".p7s")).is_some_and(is_record)
}

/// A RECORD with new rows for the changed members. Each row is a path, a hash and a size.
fn mend_record(text: &[u8], changed: &BTreeMap<&[u8], &Span>) -> Result<Vec<u8>> {
    let ending = if text.contains(&b'\r') { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') };
    let mut writer = csv::WriterBuilder::new().flexible(true).terminator(ending).from_writer(Vec::new());
    for row in csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text).byte_records() {
        let row = row?;
        let path = row.get(0).unwrap_or_default();
        let with_slashes = path.replace(b"\\", b"/");
        match changed.get(path).or(changed.get(&with_slashes[..])) {
            Some(content) => {
                let mut hash = Sha256::new();
                content.write_to(&mut Tap::new(io::sink(), |chunk| hash.update(chunk)))?;
                let hash = format!("sha256={}", URL_SAFE_NO_PAD.encode(hash.finalize()));
                writer.write_record([path, hash.as_bytes(), content.len().to_string().as_bytes()])?;
            }
            None if is_signature(path) => {}
            None => writer.write_byte_record(&row)?,
        }
    }
    Ok(writer.into_inner()?)
}
