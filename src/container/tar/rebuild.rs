//! Gives members of a tar new content, or drops them. All else that their headers say is kept.

use anyhow::{Context, Result, ensure};
use tar::{EntryType, Header};

use super::member::{Extension, PaxRecord, TarMember};
use super::{BLOCK, members};
use crate::binary::edits::Edits;
use crate::binary::refusals::{Signature, check_may_drop, failed_proof};
use crate::container::MemberChange;
use crate::support::span::{self, Span};

/// tar pads a file to a multiple of this, unless it is told otherwise.
const RECORD: u64 = 20 * BLOCK;
/// The ends of the keys of pax records that vouch for a member's content.
const SIGNATURE_KEYS: [&[u8]; 3] = [b".security.ima", b".security.evm", b"APK-TOOLS.checksum.SHA1"];

/// The tar with these changes, which are in file order. Each replaces a member whole: see [`with_content`].
pub fn rebuild(data: &Span, changes: &[MemberChange]) -> Result<Span> {
    let (old_count, old_end) = count_and_end(data)?;
    let mut edits = Edits::new(&data.as_file());
    for change in changes {
        edits.replace(change.position, change.old_size, change.data.clone().unwrap_or(Span::zeros(0)));
    }
    // The end marker is padded to whole records if the old one was, and otherwise keeps its size.
    if data.len().is_multiple_of(RECORD) {
        let new_end = edits.moved(old_end);
        let marker = Span::zeros((new_end + 2 * BLOCK).next_multiple_of(RECORD) - new_end);
        edits.replace(old_end, data.len() - old_end, marker);
    }
    let new = edits.apply()?;
    let kept = old_count - changes.iter().filter(|change| change.data.is_none()).count();
    let prove_count = || {
        ensure!(count_and_end(&new)?.0 == kept, "the number of members is wrong");
        Ok(())
    };
    prove_count().map_err(failed_proof)?;
    Ok(new)
}

/// The number of members, and where the last one ends.
fn count_and_end(data: &Span) -> Result<(usize, u64)> {
    members(data).try_fold((0, 0), |(count, _), member| Ok((count + 1, member?.end())))
}

/// The headers and padded data of a member with this content. A file with holes is stored whole.
pub fn with_content(member: &TarMember, content: &Span, signature: Signature) -> Result<Span> {
    if member.pax_records().any(|record| is_signature(record.key)) {
        check_may_drop(signature, "a signature or checksum in its tar header")?;
    }
    let mut parts: Vec<Span> = member.extensions.iter().map(extension).collect();
    let mut header = member.header.clone();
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
    parts.push(resized(header, content.clone()));
    let new = Span::join(parts);
    prove(member, &new, content).map_err(failed_proof)?;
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
        return blocks(&old.header, old.data.clone().into());
    }
    // A file with holes is stored under a made-up name.
    let real_name = records.iter().rfind(|record| record.key == b"GNU.sparse.name").map(|record| record.value);
    let is_replaced = |record: &PaxRecord| describes_content(record) || (record.key == b"path" && real_name.is_some());
    let mut text: Vec<u8> =
        records.iter().filter(|record| !is_replaced(record)).flat_map(PaxRecord::to_bytes).collect();
    if let Some(value) = real_name {
        text.extend(PaxRecord { key: b"path", value }.to_bytes());
    }
    if text.is_empty() { Span::zeros(0) } else { resized(old.header.clone(), text.into()) }
}

/// The header with the size of `data`, then that, in whole blocks.
fn resized(mut header: Header, data: Span) -> Span {
    header.set_size(data.len());
    header.set_cksum();
    blocks(&header, data)
}

fn blocks(header: &Header, data: Span) -> Span {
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
