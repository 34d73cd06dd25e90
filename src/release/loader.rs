//! Whether the programs in a folder or archive find their libraries wherever it is put. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::system_libraries;
use super::tree::{ReleaseTree, TreeBinary};
use crate::binary::imports::{Imports, Platform};
use crate::support::paths;

/// Why a loader would not find a library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Missing,
    /// It is in the folder, where the loader will not look.
    NotSearched,
}

/// An import that would not be found.
#[derive(Debug)]
pub struct Unresolved {
    /// The path of the binary that imports it.
    pub needer: String,
    pub name: String,
    pub trouble: Trouble,
    pub platform: Platform,
}

/// Where the libraries of one name are.
#[derive(Default)]
struct Homes {
    folders: BTreeSet<String>,
    /// Whether one is on a search path that a program hands down to its libraries.
    is_on_inherited_path: bool,
}

/// What follows `$ORIGIN` in the folders of a search path that move with the file.
pub fn relative_folders(imports: &Imports) -> impl Iterator<Item = &str> {
    imports.search_path.iter().filter_map(|entry| entry.strip_prefix("$ORIGIN").or(entry.strip_prefix("${ORIGIN}")))
}

/// The keys of the folders where a binary's own search path leads.
fn searched_folders(folder: &ReleaseTree, binary: TreeBinary) -> Vec<String> {
    let home = paths::folder_of(binary.key);
    relative_folders(binary.imports)
        .filter_map(|rest| folder.resolve(&paths::normalise(&format!("{home}{rest}"))))
        .collect()
}

/// Every import that is not the system's and that the loader would not find.
pub fn unresolved(folder: &ReleaseTree, extra_system: &[String]) -> Vec<Unresolved> {
    let programs = || folder.binaries().filter(|binary| binary.imports.is_program);
    let inherited: BTreeSet<String> = programs()
        .filter(|program| program.imports.path_is_inherited)
        .flat_map(|program| searched_folders(folder, program))
        .collect();
    // What a program has loaded itself is not searched for again.
    let loaded: BTreeSet<&String> = programs().flat_map(|program| &program.imports.needed).collect();
    let mut homes_by_name: BTreeMap<(Platform, String), Homes> = BTreeMap::new();
    for key in folder.files.keys().chain(folder.links.keys()) {
        if let Some(Imports { platform, .. }) = folder.file_at(key).and_then(|file| file.imports.as_ref()) {
            let homes = homes_by_name.entry((*platform, platform.key(paths::name_of(key)))).or_default();
            homes.is_on_inherited_path |= inherited.contains(paths::folder_of(key));
            homes.folders.insert(paths::folder_of(key).to_owned());
        }
    }
    let mut found: Vec<Unresolved> = Vec::new();
    for binary @ TreeBinary { shown_path, imports, .. } in folder.binaries() {
        let platform = imports.platform;
        let searched = searched_folders(folder, binary);
        for name in &imports.needed {
            if system_libraries::is_system(platform, name, extra_system)
                || system_libraries::is_its_python(name, shown_path)
            {
                continue;
            }
            let is_found = |homes: &Homes| {
                let through_program =
                    loaded.contains(name) || (imports.path_is_inherited && homes.is_on_inherited_path);
                searched.iter().any(|place| homes.folders.contains(place)) || (!imports.is_program && through_program)
            };
            let trouble = match homes_by_name.get(&(platform, platform.key(name))) {
                None => Trouble::Missing,
                Some(homes) if is_found(homes) => continue,
                Some(_) => Trouble::NotSearched,
            };
            found.push(Unresolved { needer: shown_path.to_owned(), name: name.clone(), trouble, platform });
        }
    }
    found
}

impl Unresolved {
    /// How to make the loader look where the library is.
    pub fn search_remedy(&self) -> &'static str {
        if self.platform.is_windows() {
            "put it beside the program, or its folder on PATH"
        } else {
            "give it a relative search path (patchelf --set-rpath '$ORIGIN'), or set LD_LIBRARY_PATH"
        }
    }
}
