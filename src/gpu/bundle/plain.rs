//! The table at the start of a plain bundle.

use std::io::Read;

use anyhow::{Context, Result, ensure};

use crate::gpu::target;
use crate::support::os;

pub const PLAIN_MAGIC: &[u8; 24] = b"__CLANG_OFFLOAD_BUNDLE__";
/// The magic, and the number of entries.
const HEADER_SIZE: u64 = 32;
/// An entry's offset, its size and the length of its id.
const ENTRY_FIELDS_SIZE: u64 = 24;
const MAX_ENTRIES: u64 = 4096;
const MAX_ID_LENGTH: u64 = 1024;
/// HIP's alignment of code objects, and of bundles.
pub const ALIGNMENT: u64 = 4096;

/// One row of the table: the code for one target.
#[derive(Clone, Debug, PartialEq)]
pub struct BundleEntry {
    /// The kind of code and its target, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`.
    pub id: Vec<u8>,
    /// Where its code is, from the start of the plain bundle.
    pub offset: u64,
    pub size: u64,
}

impl BundleEntry {
    pub fn is_host(&self) -> bool {
        self.id.starts_with(b"host-")
    }

    pub fn arch(&self) -> String {
        target::arch_of_id(&os::printable(&self.id))
    }
}

/// A bundle's table, read and checked.
pub struct BundleTable {
    pub entries: Vec<BundleEntry>,
    /// The size of the plain bundle, which ends with its last entry.
    pub bundle_size: u64,
}

/// Reads the table of a bundle whose size may not exceed `room`.
pub fn read_table(input: &mut dyn Read, room: u64) -> Result<BundleTable> {
    let mut magic = [0; 24];
    input.read_exact(&mut magic).context("a bundle's header is truncated")?;
    ensure!(&magic == PLAIN_MAGIC, "expected a GPU code bundle, and found other data");
    let count = read_u64(input)?;
    ensure!(count <= MAX_ENTRIES, "a bundle claims {count} entries, and the limit is {MAX_ENTRIES}");
    let mut entries: Vec<BundleEntry> = Vec::new();
    for _ in 0..count {
        let offset = read_u64(input)?;
        let size = read_u64(input)?;
        let length = read_u64(input)?;
        ensure!(length <= MAX_ID_LENGTH, "a bundle claims an id of {length} bytes, and the limit is {MAX_ID_LENGTH}");
        let mut id = vec![0; length as usize];
        input.read_exact(&mut id).context("a bundle's table is truncated")?;
        let fits = offset.checked_add(size).is_some_and(|end| end <= room);
        ensure!(
            fits,
            "the bundle is truncated: entry '{}' has {size} bytes at {offset}, of {room} in all",
            os::printable(&id)
        );
        entries.push(BundleEntry { id, offset, size });
    }
    let mut payloads: Vec<&BundleEntry> = entries.iter().filter(|entry| entry.size > 0).collect();
    payloads.sort_by_key(|entry| entry.offset);
    let mut end = table_size(&entries);
    for entry in payloads {
        ensure!(
            entry.offset >= end,
            "the bundle's entry '{}' overlaps its table or another entry",
            os::printable(&entry.id)
        );
        end = entry.offset + entry.size;
    }
    let size = entries.iter().map(|entry| entry.offset).fold(end, u64::max);
    ensure!(size <= room, "a bundle's table is truncated");
    Ok(BundleTable { entries, bundle_size: size })
}

fn read_u64(input: &mut dyn Read) -> Result<u64> {
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes).context("a bundle's table is truncated")?;
    Ok(u64::from_le_bytes(bytes))
}

pub fn table_size(entries: &[BundleEntry]) -> u64 {
    HEADER_SIZE + entries.iter().map(|entry| ENTRY_FIELDS_SIZE + entry.id.len() as u64).sum::<u64>()
}

pub fn write_table(entries: &[BundleEntry]) -> Vec<u8> {
    let mut table = [&PLAIN_MAGIC[..], &(entries.len() as u64).to_le_bytes()].concat();
    for entry in entries {
        for field in [entry.offset, entry.size, entry.id.len() as u64] {
            table.extend(field.to_le_bytes());
        }
        table.extend_from_slice(&entry.id);
    }
    table
}
