//! Gives a member of a tar new content, and keeps all else that its headers say.

use anyhow::{Context, Result, ensure};
use tar::{EntryType, Header};

use super::reader::{BLOCK, Extension, PaxRecord, TarMember};
use crate::binary::refusals::{check_may_drop, failed_proof};
use crate::repack::options::Signature;
use crate::support::span::{self, Span};

/// The ends of the keys of pax records that vouch for a member's content.
const SIGNATURE_KEYS: [&[u8]; 3] = [b".security.ima", b".security.evm", b"APK-TOOLS.checksum.SHA1"];

/// The member's headers and padded data. A file with holes is stored whole.
pub fn with_content(stored: &TarMember, content: &Span, signature: Signature) -> Result<Span> {
    if stored.pax_records().any(|record| is_signature(record.key)) {
        check_may_drop(signature, "a signature or checksum in its tar header")?;
    }
    let mut parts: Vec<Span> = stored.extensions.iter().map(extension).collect();
    let mut header = stored.header.clone();
    if header.entry_type().is_gnu_sparse()
        && let Some(gnu) = header.as_gnu_mut()
    {
        gnu.typeflag = [EntryType::Regular.as_byte()];
        gnu.realsize.fill(0);
        gnu.isextended.fill(0);
        for part in &mut gnu.sparse {
            part.offset.fill(0);
            part.numbytes.fill(0);
        }
    }
    parts.push(padded(header, content.clone()));
    let new = Span::join(parts);
    prove(stored, &new, content).map_err(failed_proof)?;
    Ok(new)
}

fn is_signature(key: &[u8]) -> bool {
    SIGNATURE_KEYS.iter().any(|end| key.ends_with(end))
}

fn describes_content(record: &PaxRecord) -> bool {
    record.key == b"size" || record.is_about_holes() || is_signature(record.key)
}

/// An extension without what it says of the old content.
fn extension(old: &Extension) -> Span {
    let records = old.pax_records();
    if !records.iter().any(describes_content) {
        return old.whole.clone();
    }
    // A file with holes is stored under a made-up name.
    let real_name = records.iter().rfind(|record| record.key == b"GNU.sparse.name").map(|record| record.value);
    let is_replaced = |record: &PaxRecord| describes_content(record) || (record.key == b"path" && real_name.is_some());
    let mut text: Vec<u8> =
        records.iter().filter(|record| !is_replaced(record)).flat_map(PaxRecord::to_bytes).collect();
    if let Some(value) = real_name {
        text.extend(PaxRecord { key: b"path", value }.to_bytes());
    }
    if text.is_empty() { Span::zeros(0) } else { padded(old.header.clone(), text.into()) }
}

/// The header with the size of `data`, then that, in whole blocks.
fn padded(mut header: Header, data: Span) -> Span {
    header.set_size(data.len());
    header.set_cksum();
    let padding = Span::zeros(data.len().next_multiple_of(BLOCK) - data.len());
    Span::join([header.as_bytes().to_vec().into(), data, padding])
}

/// Reads the new member with another reader, and holds it against the old one.
fn prove(old: &TarMember, new: &Span, content: &Span) -> Result<()> {
    let mut archive = tar::Archive::new(new.reader());
    let entry = archive.entries()?.next().context("the member is missing")??;
    let name = old.name();
    // This reader does not find a name in a pax header that holds a line break.
    let has_line_break = old.pax_records().any(|record| record.value.contains(&b'\n'));
    ensure!(has_line_break || *entry.path_bytes() == name, "its name differs");
    ensure!(kept_fields(entry.header()) == kept_fields(&old.header), "its header differs");
    ensure!(entry.raw_file_position() + entry.size().next_multiple_of(BLOCK) == new.len(), "its size is wrong");
    ensure!(span::same(&mut std::io::BufReader::new(entry), &mut content.buffered())?, "its content differs");
    Ok(())
}

/// A header's mode, date, owner and group, as they are stored.
fn kept_fields(header: &Header) -> Vec<u8> {
    let old = header.as_old();
    let names = [header.username_bytes(), header.groupname_bytes()].map(Option::unwrap_or_default);
    [&old.mode[..], &old.mtime, names[0], names[1]].concat()
}
