//! Reads a rebuilt zip back, and holds it against the original.

use std::io::BufReader;

use anyhow::{Context, Result, bail, ensure};

use super::layout::{ZipLayout, ZipMember, ZipRecord, slice};
use super::names::{self, Changed};
use super::rebuild::{ZipPlan, read_list};
use super::{Zip, wheel_record};
use crate::support::os;
use crate::support::span::{self, Span};

/// A zip, read anew. Reading it shows that all its copies of a checksum, a size or an offset agree.
struct ReadZip<'a> {
    data: &'a Span,
    zip: Zip,
    layout: ZipLayout,
}

/// Checks that `after` is `before` with the planned contents, and differs in nothing else but checksums, sizes and
/// offsets.
pub fn prove(before: &Span, after: &Span, plan: &ZipPlan) -> Result<()> {
    let old = ReadZip::read(before)?;
    let mut new = ReadZip::read(after)?;
    let kept: Vec<usize> = (0..old.layout.members.len()).filter(|&index| !plan.drops(index)).collect();
    ensure!(kept.len() == new.layout.members.len(), "the number of members is wrong");
    ensure!(old.prefix()?.equals(&new.prefix()?)?, "what comes before the zip differs");
    ensure!(old.but_numbers(&old.layout.end)? == new.but_numbers(&new.layout.end)?, "the end of the zip differs");
    let old_order = file_order(kept.iter().map(|&index| &old.layout.members[index]));
    ensure!(old_order == file_order(new.layout.members.iter()), "the order of the members differs");
    let changed = plan.by_name(&old.zip);
    for (new_index, old_index) in kept.into_iter().enumerate() {
        let name = names::of_member(&old.zip, old_index);
        let content = plan.changes.get(&old_index).and_then(Option::as_ref);
        check_member(&old, old_index, &mut new, new_index, content).with_context(|| os::lossless(&name))?;
        if names::is_record(&name) {
            check_record(&read_list(&mut new.zip, new_index)?, &changed)?;
        }
    }
    Ok(())
}

impl ReadZip<'_> {
    fn read(data: &Span) -> Result<ReadZip<'_>> {
        let zip = Zip::open(data)?;
        Ok(ReadZip { data, layout: ZipLayout::read(data, &zip)?, zip })
    }

    fn prefix(&self) -> Result<Span> {
        slice(self.data, &(0..self.layout.prefix))
    }

    /// A record with zeros for its checksums, sizes and offsets.
    fn but_numbers(&self, record: &ZipRecord) -> Result<Vec<u8>> {
        let mut bytes = record.read(self.data)?;
        for field in &record.fields {
            bytes[field.bytes()].fill(0);
        }
        Ok(bytes)
    }

    /// All that is said of a member: its name, method, flags, dates, attributes, extra fields and comment.
    fn metadata(&self, index: usize) -> Result<Vec<Vec<u8>>> {
        let ZipMember { header, descriptor, entry, .. } = &self.layout.members[index];
        [header, descriptor, entry].into_iter().map(|record| self.but_numbers(record)).collect()
    }

    fn stored_bytes(&self, index: usize) -> Result<Span> {
        slice(self.data, &self.layout.members[index].data)
    }
}

/// The numbers of these members, in the order in which their data lies in the file.
fn file_order<'a>(members: impl Iterator<Item = &'a ZipMember>) -> Vec<usize> {
    let mut numbered: Vec<(usize, &ZipMember)> = members.enumerate().collect();
    numbered.sort_by_key(|(_, member)| member.data.start);
    numbered.into_iter().map(|(number, _)| number).collect()
}

/// Checks one member. `content` is what it must unpack to, or `None` if it must be as it was.
fn check_member(
    old: &ReadZip,
    old_index: usize,
    new: &mut ReadZip,
    new_index: usize,
    content: Option<&Span>,
) -> Result<()> {
    ensure!(old.metadata(old_index)? == new.metadata(new_index)?, "its headers differ");
    if let Some(content) = content {
        // The zip crate's reader fails at the end of a member whose checksum is wrong.
        let member = new.zip.archive.by_index(new_index)?;
        ensure!(member.size() == content.len(), "its size is wrong");
        ensure!(span::same(&mut BufReader::new(member), &mut content.buffered())?, "it unpacks to something else");
    } else {
        let (was, is) = (old.zip.archive.by_index_data(old_index)?, new.zip.archive.by_index_data(new_index)?);
        ensure!(was.crc32() == is.crc32() && was.size() == is.size(), "its checksum or size differs");
        ensure!(old.stored_bytes(old_index)?.equals(&new.stored_bytes(new_index)?)?, "its data differs");
    }
    Ok(())
}

/// Checks that a RECORD is true of the changed members.
fn check_record(text: &[u8], changed: &Changed) -> Result<()> {
    for row in csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text).byte_records() {
        let row = row?;
        let [path, hash, size] = [0, 1, 2].map(|column| row.get(column).unwrap_or_default());
        let path = names::normal(path);
        match changed.get(&path) {
            // A RECORD cannot hold its own hash.
            Some(Some(content)) if !names::is_record(&path) => ensure!(
                hash == wheel_record::hash_like(hash, content)?.as_bytes()
                    && size == content.len().to_string().as_bytes(),
                "RECORD is wrong about {}",
                os::lossless(&path)
            ),
            Some(None) => bail!("RECORD still lists {}", os::lossless(&path)),
            _ => {}
        }
    }
    Ok(())
}
