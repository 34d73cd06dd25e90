//! TheRock's split packaging: a library's reference to `.kpack` archives, and an archive's table of contents.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::target::Target;
use crate::support::span::Span;

/// Stands for the GPU in a search path.
pub const PLACEHOLDER: &str = "@GFXARCH@";
/// The runtime reads no more of a reference either.
const MAX_REFERENCE_SIZE: u64 = 64 << 10;
const MAX_SEARCH_PATHS: usize = 256;
/// Enough for half a million code objects.
const MAX_TABLE_SIZE: u64 = 64 << 20;
const MAX_NESTING: usize = 32;
const KNOWN_VERSION: u32 = 1;

/// Where a library's GPU code has been moved to.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct KpackReference {
    /// The name under which the archives list the library.
    pub kernel_name: String,
    /// The paths of the archives, from the library's folder. Each may hold the [`PLACEHOLDER`].
    #[serde(rename = "kpack_search_paths")]
    pub search_paths: Vec<String>,
}

/// What one archive holds.
#[derive(Debug, Default, PartialEq)]
pub struct KpackTable {
    /// The units of each library, by its [`KpackReference::kernel_name`].
    pub libraries: BTreeMap<String, Units>,
}

/// For the index of each of a library's translation units, the architectures that it has code for.
pub type Units = BTreeMap<String, BTreeSet<String>>;

/// An archive as a library reaches it.
#[derive(Clone, Copy)]
pub struct Reached<'a> {
    /// What stands for the [`PLACEHOLDER`] in its path; empty if the search path has none.
    pub label: &'a str,
    pub units: &'a Units,
}

/// The part of a stored table that matters here. Its keys are `KERNEL_NAME#INDEX`, and then architectures.
#[derive(Deserialize)]
struct StoredTable {
    toc: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
}

impl KpackReference {
    /// Reads the content of a `.rocm_kpack_ref` section. Padding may follow it.
    pub fn read(data: &Span) -> Result<KpackReference> {
        let reference: KpackReference = decode(data, MAX_REFERENCE_SIZE, "the kpack reference")?;
        if !(1..=MAX_SEARCH_PATHS).contains(&reference.search_paths.len()) {
            return Err(data.fault(0, format_args!("a kpack reference must have 1 to {MAX_SEARCH_PATHS} paths")));
        }
        Ok(reference)
    }

    /// The search paths that move with the library.
    pub fn relative_paths(&self) -> impl Iterator<Item = String> {
        let slashed = self.search_paths.iter().map(|path| path.replace('\\', "/"));
        slashed.filter(|path| !path.starts_with('/') && path.get(1..3) != Some(":/"))
    }
}

impl KpackTable {
    /// Reads an archive's table; `None` if the archive is of a later version.
    pub fn read(archive: &Span) -> Result<Option<KpackTable>> {
        if archive.head(4)? != b"KPAK" {
            return Err(archive.fault(0, "expected a kpack archive"));
        }
        if archive.u32(4, "the kpack header")? != KNOWN_VERSION {
            return Ok(None);
        }
        let data = archive.rest(archive.u64(8, "the kpack header")?, "the kpack archive")?;
        if data.len() > MAX_TABLE_SIZE {
            return Err(data.fault(0, format_args!("the kpack table is over the limit of {MAX_TABLE_SIZE} bytes")));
        }
        let stored: StoredTable = decode(&data, MAX_TABLE_SIZE, "the kpack table")?;
        let mut table = KpackTable::default();
        for (key, code) in stored.toc {
            let (name, index) = key.rsplit_once('#').unwrap_or((&key, "0"));
            let units = table.libraries.entry(name.to_owned()).or_default();
            units.entry(index.to_owned()).or_default().extend(code.into_keys());
        }
        Ok(Some(table))
    }

    /// Every architecture that it has code for.
    pub fn archs(&self) -> BTreeSet<&String> {
        self.libraries.values().flat_map(Units::values).flatten().collect()
    }
}

fn decode<T: DeserializeOwned>(data: &Span, max_size: u64, what: &str) -> Result<T> {
    let bytes = data.head(max_size)?;
    let mut decoder = rmp_serde::Deserializer::from_read_ref(&bytes);
    decoder.set_max_depth(MAX_NESTING);
    T::deserialize(&mut decoder).map_err(|error| data.fault(0, format_args!("{what} is unreadable ({error})")))
}

/// What stands for the placeholder, if `path` is one that the runtime may make of `pattern`.
pub fn label_in<'a>(pattern: &str, path: &'a str) -> Option<&'a str> {
    let Some((before, after)) = pattern.split_once(PLACEHOLDER) else { return (pattern == path).then_some("") };
    path.strip_prefix(before)?.strip_suffix(after).filter(|label| Target::parse(label).is_ok())
}

/// Whether the runtime opens the archive with this label on this GPU.
pub fn is_opened(label: &str, gpu: &Target) -> bool {
    label.is_empty() || gpu.can_use(label)
}

/// Whether every unit that any of a library's archives lists has code in those that this GPU opens.
pub fn serves(archives: &[Reached], gpu: &Target) -> bool {
    let opened: Vec<&Reached> = archives.iter().filter(|archive| is_opened(archive.label, gpu)).collect();
    let units: BTreeSet<&String> = archives.iter().flat_map(|archive| archive.units.keys()).collect();
    let has_code = |unit: &String| gpu.is_served_by(opened.iter().filter_map(|one| one.units.get(unit)).flatten());
    !units.is_empty() && units.into_iter().all(has_code)
}

/// Reads any bytes as a reference and as an archive, for the fuzzer.
#[cfg(any(test, fuzzing))]
pub fn read_any(bytes: &[u8]) {
    let data = Span::from(bytes.to_vec());
    let _ = KpackReference::read(&data);
    let _ = KpackTable::read(&data);
}
