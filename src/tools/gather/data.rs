//! Finds the [data](LibraryData) of rocFFT, MIOpen, AOTriton and RCCL in an installation.

use std::path::{Path, PathBuf};

use super::index::RocmIndex;
use super::own;
use crate::release::run_time::LibraryData;
use crate::support::{folders, paths};

/// The file or folder that the library in one of these folders reads: where it looks, or else under the same root.
pub fn find(data: &LibraryData, homes: &[PathBuf], index: &RocmIndex) -> Option<PathBuf> {
    let mut beside = homes.iter().flat_map(|home| data.places.iter().flat_map(move |place| expand(home, place)));
    beside.find(|path| path.exists()).or_else(|| {
        // A distribution keeps `share` two folders above its libraries, and helpers in `libexec`.
        let root = index.root_of(homes.first()?)?;
        let is_it =
            |path: &&PathBuf, place: &str| path.starts_with(root) && path.ends_with(place.trim_start_matches("../"));
        let in_root = |place: &&str| index.named(paths::name_of(place)).iter().find(|path| is_it(path, place)).cloned();
        data.places.iter().find_map(in_root)
    })
}

/// The paths that a place stands for, the latest version first.
fn expand(home: &Path, place: &str) -> Vec<PathBuf> {
    let Some((before, after)) = place.split_once("/*/") else { return vec![own::tidy(&home.join(place))] };
    let mut versions: Vec<PathBuf> = folders::paths_in(&home.join(before)).collect();
    versions.sort();
    versions.iter().rev().map(|version| version.join(after)).collect()
}
