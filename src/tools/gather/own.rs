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
    let own = relative_folders(binary, atomic::folder_of(&binary.path));
    let mut folders: Vec<PathBuf> = own.chain(inherited.iter().cloned()).collect();
    let mut seen = BTreeSet::new();
    folders.retain(|folder| seen.insert(folder.clone()));
    folders
}

/// The folders to which the relative entries of a binary's search path lead, if it lies in `home`.
pub fn relative_folders(binary: &Linked, home: &Path) -> impl Iterator<Item = PathBuf> {
    let rests = binary.imports.search_path.iter().filter_map(|entry| loader::after_origin(entry));
    rests.map(move |rest| tidy(Path::new(&os::from_bytes([os::bytes(home), rest].concat()))))
}

/// The real folder that `$ORIGIN` stands for. For a program the loader follows a link, and for a library it does not.
pub fn origin(binary: &Linked) -> PathBuf {
    let real_program = binary.imports.is_program.then(|| dunce::canonicalize(&binary.path).ok()).flatten();
    real_folder(atomic::folder_of(real_program.as_ref().unwrap_or(&binary.path)))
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

/// The real path that a folder has, or will have once it is made.
pub fn real_folder(folder: &Path) -> PathBuf {
    let absolute = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let from_existing = |start: &Path| Some(dunce::canonicalize(start).ok()?.join(absolute.strip_prefix(start).ok()?));
    tidy(&absolute.ancestors().find_map(from_existing).unwrap_or_else(|| absolute.clone()))
}

/// One spelling for a file's path. The file itself may be a link.
pub fn absolute(path: &Path) -> PathBuf {
    real_folder(atomic::folder_of(path)).join(path.file_name().unwrap_or_default())
}
