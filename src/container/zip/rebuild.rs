//! Replaces and drops members of a zip, jar or wheel. Every other byte is copied, so that only checksums, sizes and
//! offsets change, and a wheel's RECORD and a jar's manifest stay true.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Error, Result, ensure};
use flate2::Crc;

use super::layout::{Meaning, ZipLayout, ZipMember, ZipRecord, cannot_keep, slice};
use super::names::{self, Changed};
use super::{Zip, deflate, jar_manifest, proof, wheel_record};
use crate::binary::rebuild::Pass;
use crate::binary::refusals::Signature;
use crate::binary::refusals::{check_may_drop, failed_proof};
use crate::container::MemberChange;
use crate::support::os;
use crate::support::span::{Span, Tap};

/// The zip with these members changed or dropped, and without its signature files.
pub fn rebuild(data: &Span, changes: &[MemberChange], signature: Signature, pass: Pass) -> Result<Span> {
    let mut zip = Zip::open(data)?;
    let layout = ZipLayout::read(data, &zip)?;
    if (0..zip.archive.len()).any(|index| names::is_signature(&names::of_member(&zip, index))) {
        check_may_drop(signature, "a signature file")?;
    }
    let Pass::Final(spool) = pass else { return Ok(data.clone()) };
    let plan = ZipPlan::new(&mut zip, changes)?;
    drop(zip);
    let result = write(data, &layout, &plan, spool.temporary_file()?)?;
    drop(layout);
    proof::prove(data, &result, &plan).map_err(failed_proof)?;
    Ok(result)
}

/// The most that a RECORD or a manifest may unpack to.
const MAX_LIST: u64 = 256 << 20;

pub struct ZipPlan {
    /// The members that change, by index, each with its new content or `None` if it is dropped.
    pub changes: BTreeMap<usize, Option<Span>>,
}

/// A function that makes a list of members true again.
type UpdateList = fn(&[u8], &Changed) -> Result<Vec<u8>>;

impl ZipPlan {
    /// Adds to these changes that signatures are dropped, and that the lists of members are updated.
    pub fn new(zip: &mut Zip, changes: &[MemberChange]) -> Result<ZipPlan> {
        let changes = changes.iter().map(|change| (change.position as usize, change.data.clone())).collect();
        let mut plan = ZipPlan { changes };
        for index in (0..zip.archive.len()).filter(|&index| names::is_signature(&names::of_member(zip, index))) {
            plan.changes.insert(index, None);
        }
        // A RECORD lists the manifest too, so it comes last.
        plan.update_lists(zip, names::is_manifest, |text, changed| Ok(jar_manifest::update(text, changed)))?;
        plan.update_lists(zip, names::is_record, wheel_record::update)?;
        Ok(plan)
    }

    pub fn by_name(&self, zip: &Zip) -> Changed<'_> {
        self.changes.iter().map(|(&index, content)| (names::of_member(zip, index), content.as_ref())).collect()
    }

    pub fn drops(&self, index: usize) -> bool {
        matches!(self.changes.get(&index), Some(None))
    }

    fn update_lists(&mut self, zip: &mut Zip, is_list: fn(&[u8]) -> bool, update: UpdateList) -> Result<()> {
        let changed = self.by_name(zip);
        let mut updated = Vec::new();
        for index in 0..zip.archive.len() {
            let name = names::of_member(zip, index);
            if is_list(&name) && !self.changes.contains_key(&index) {
                let old = read_list(zip, index).with_context(|| format!("{} cannot be read", os::lossless(&name)))?;
                let new = update(&old, &changed)?;
                if new != old {
                    updated.push((index, Some(new.into())));
                }
            }
        }
        self.changes.extend(updated);
        Ok(())
    }
}

/// The text of a RECORD or a manifest.
pub fn read_list(zip: &mut Zip, index: usize) -> Result<Vec<u8>> {
    let mut text: Vec<u8> = Vec::new();
    zip.archive.by_index(index)?.take(MAX_LIST + 1).read_to_end(&mut text)?;
    ensure!(text.len() as u64 <= MAX_LIST, "it is over 256 MiB");
    Ok(text)
}

/// What became of a member that stays.
struct Written {
    /// Where its header is now.
    start: u64,
    /// `None` if its content is as it was.
    content: Option<NewContent>,
}

#[derive(Clone, Copy)]
struct NewContent {
    crc: u32,
    stored_size: u64,
    size: u64,
}

/// Writes the new zip to an empty temporary file.
fn write(data: &Span, layout: &ZipLayout, plan: &ZipPlan, file: File) -> Result<Span> {
    let mut writer = ZipCopier { data, output: BufWriter::new(file) };
    writer.zip(layout, plan).map_err(|error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::StorageFull) => {
            error.context("cannot write a temporary file (set TMPDIR to a folder with room)")
        }
        _ => error,
    })?;
    Span::of_file(writer.output.into_inner()?)
}

struct ZipCopier<'a> {
    /// The old zip.
    data: &'a Span,
    output: BufWriter<File>,
}

impl ZipCopier<'_> {
    fn zip(&mut self, layout: &ZipLayout, plan: &ZipPlan) -> Result<()> {
        slice(self.data, &(0..layout.prefix))?.write_to(&mut self.output)?;
        let mut in_file_order: Vec<usize> = (0..layout.members.len()).filter(|&index| !plan.drops(index)).collect();
        in_file_order.sort_by_key(|&index| layout.members[index].header.range.start);
        let mut written: BTreeMap<usize, Written> = BTreeMap::new();
        for index in in_file_order {
            let content = plan.changes.get(&index).and_then(Option::as_ref);
            written.insert(index, self.member(&layout.members[index], content)?);
        }
        let start = self.output.stream_position()?;
        for (&index, new) in &written {
            let member = &layout.members[index];
            self.record(&member.entry, |meaning, old| new.value(member, meaning, old))?;
        }
        let end = self.output.stream_position()?;
        self.record(&layout.end, |meaning, old| match meaning {
            Meaning::Start => follow(old, layout.directory.start, start),
            Meaning::DirectoryEnd => follow(old, layout.directory.end, end),
            Meaning::DirectorySize => end - start,
            _ => written.len() as u64,
        })?;
        Ok(self.output.flush()?)
    }

    fn member(&mut self, member: &ZipMember, content: Option<&Span>) -> Result<Written> {
        let start = self.output.stream_position()?;
        let Some(content) = content else {
            slice(self.data, &(member.header.range.start..member.descriptor.range.end))?.write_to(&mut self.output)?;
            return Ok(Written { start, content: None });
        };
        // The header holds the stored size, so it is written after the data.
        let data_start = start + (member.data.start - member.header.range.start);
        self.output.seek(SeekFrom::Start(data_start))?;
        if member.is_stored {
            content.write_to(&mut self.output)?;
        } else {
            deflate::deflate(content, deflate::level_for(member.flags), &mut self.output)?;
        }
        let data_end = self.output.stream_position()?;
        let mut crc = Crc::new();
        content.write_to(&mut Tap::new(io::sink(), |chunk| crc.update(chunk)))?;
        let content = NewContent { crc: crc.sum(), stored_size: data_end - data_start, size: content.len() };
        let new = Written { start, content: Some(content) };
        for (at, record) in [(start, &member.header), (data_end, &member.descriptor)] {
            self.output.seek(SeekFrom::Start(at))?;
            self.record(record, |meaning, old| new.value(member, meaning, old))?;
        }
        Ok(new)
    }

    /// Copies a record. `new_value` is given the meaning and the old value of each field.
    fn record(&mut self, record: &ZipRecord, new_value: impl Fn(Meaning, u64) -> u64) -> Result<()> {
        let mut bytes = record.read(self.data)?;
        for field in &record.fields {
            let old = field.read(&bytes);
            let new = new_value(field.meaning, old);
            if field.meaning != Meaning::Crc && new != old && new >= field.saturated() {
                return Err(cannot_keep("a size or an offset would pass 4 GiB, in a record without zip64 fields"));
            }
            bytes[field.bytes()].copy_from_slice(&new.to_le_bytes()[..field.width.into()]);
        }
        self.output.write_all(&bytes).map_err(Error::from)
    }
}

impl Written {
    /// The new value of a field in one of the member's records.
    fn value(&self, member: &ZipMember, meaning: Meaning, old: u64) -> u64 {
        match (meaning, self.content) {
            (Meaning::Start, _) => follow(old, member.header.range.start, self.start),
            (Meaning::Crc, Some(content)) => content.crc.into(),
            (Meaning::StoredSize, Some(content)) => content.stored_size,
            (Meaning::Size, Some(content)) => content.size,
            _ => old,
        }
    }
}

/// An offset after its target has moved. It counts from where it did: from the start of the file, or of the zip.
fn follow(offset: u64, old_place: u64, new_place: u64) -> u64 {
    offset.wrapping_add(new_place).wrapping_sub(old_place)
}
