//! Finds the libraries that a release has already.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use super::index::{Linked, file_name};
use crate::binary::imports::Platform;
use crate::release::loader;
use crate::support::{atomic, folders, os};

/// The paths in one folder, by their names in lower case.
type DirListing = BTreeMap<String, BTreeSet<PathBuf>>;

/// The content of folders, each read once.
#[derive(Default)]
pub struct DirListings {
    by_folder: BTreeMap<PathBuf, DirListing>,
}

impl DirListings {
    /// What a folder holds; nothing if it cannot be read.
    pub fn of(&mut self, folder: &Path) -> &DirListing {
        self.by_folder.entry(folder.to_owned()).or_insert_with(|| {
            let mut listing = DirListing::new();
            for path in folders::paths_in(folder) {
                listing.entry(file_name(&path).to_lowercase()).or_default().insert(path);
            }
            listing
        })
    }

    /// The first library by this name in the folders.
    pub fn library(&mut self, folders: &[PathBuf], name: &str, platform: Platform) -> Option<Linked> {
        folders.iter().find_map(|folder| {
            self.of(folder).get(&name.to_lowercase())?.iter().find_map(|path| Linked::as_library(path, name, platform))
        })
    }
}

/// Where a binary of the release finds its own libraries: on its relative search path, and then where its needer does.
pub fn search_folders(binary: &Linked, inherited: &[PathBuf]) -> Vec<PathBuf> {
    let home = atomic::folder_of(&binary.path);
    let own = loader::relative_folders(&binary.imports).map(|rest| PathBuf::from(concat(home, rest)));
    let mut folders: Vec<PathBuf> = own.map(|folder| tidy(&folder)).chain(inherited.iter().cloned()).collect();
    let mut seen = BTreeSet::new();
    folders.retain(|folder| seen.insert(folder.clone()));
    folders
}

fn concat(start: &Path, rest: &str) -> std::ffi::OsString {
    os::from_bytes([os::bytes(start), rest.as_bytes()].concat())
}

/// A path without `.`, and without any `..` that can go. One after a link stays, since it leads elsewhere.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidied.file_name().is_some() && !tidied.is_symlink() => _ = tidied.pop(),
            _ => tidied.push(part),
        }
    }
    if tidied.as_os_str().is_empty() { PathBuf::from(".") } else { tidied }
}

/// The real path of a folder, or its absolute one if it is yet to be made.
pub fn real_folder(folder: &Path) -> PathBuf {
    dunce::canonicalize(folder).or_else(|_| std::path::absolute(folder)).unwrap_or_else(|_| folder.to_owned())
}

/// One spelling for a file's path. The file itself may be a link.
pub fn absolute(path: &Path) -> PathBuf {
    real_folder(atomic::folder_of(path)).join(path.file_name().unwrap_or_default())
}
