//! Whether the programs in a folder or archive find their libraries wherever it is put. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::system;
use crate::formats::Format;
use crate::formats::binary;
use crate::formats::binary::imports::{Imports, Platform};
use crate::formats::walk::{Event, Origin};

const MAX_LINK_STEPS: usize = 40;

/// The binaries and links of one folder or archive. Paths are separated by `/`.
#[derive(Debug, Default)]
pub struct Folder {
    /// Each binary, by its normalised path.
    binaries: BTreeMap<String, Binary>,
    /// For the normalised path of each link, that of its target.
    links: BTreeMap<String, String>,
}

#[derive(Debug)]
struct Binary {
    /// Its path as reports show it.
    shown_path: String,
    imports: Imports,
}

/// Why a loader would not find a library.
#[derive(Debug, PartialEq)]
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

/// Resolves `.` and `..` by the text alone.
fn normalise(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for part in path.split('/') {
        match (part, parts.last()) {
            (".", _) | ("", Some(_)) => {}
            ("..", Some(last)) if !["..", ""].contains(last) => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(folder, _)| folder)
}

fn name_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The folders of a search path that move with the file.
pub fn relative_folders(path: &str, imports: &Imports) -> Vec<String> {
    let rests = imports
        .search_path
        .iter()
        .filter_map(|entry| entry.strip_prefix("$ORIGIN").or(entry.strip_prefix("${ORIGIN}")));
    rests.map(|rest| normalise(&format!("{}{rest}", folder_of(path)))).collect()
}

impl Folder {
    /// Takes in what a walk comes across. A binary that cannot be read is the scan's to report.
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Link { path, target } => self.add_link(path, target),
            Event::File(file)
                if matches!(file.format, Format::Elf | Format::Pe) && file.origin != Origin::OutsideLink =>
            {
                if let Ok(Some(imports)) =
                    binary::Binary::read(file.format, &file.data).and_then(|binary| Imports::read(&binary))
                {
                    self.add_binary(&file.path, imports);
                }
            }
            Event::File(_) | Event::Input(_) | Event::Unreadable { .. } => {}
        }
    }

    pub fn add_binary(&mut self, path: &str, imports: Imports) {
        self.binaries.insert(normalise(path), Binary { shown_path: path.to_owned(), imports });
    }

    pub fn add_link(&mut self, path: &str, target: &str) {
        self.links.insert(normalise(path), normalise(target));
    }

    /// The platform of the binary that a path leads to, through any links.
    fn platform_at<'a>(&'a self, mut path: &'a String) -> Option<Platform> {
        for _ in 0..MAX_LINK_STEPS {
            path = self.links.get(path).unwrap_or(path);
        }
        self.binaries.get(path).map(|binary| binary.imports.platform)
    }

    /// Every import that is not the system's and that the loader would not find.
    pub fn unresolved(&self, extra_system: &[String]) -> Vec<Unresolved> {
        // For each library's name, the folders that hold it.
        let mut homes: BTreeMap<(Platform, String), BTreeSet<String>> = BTreeMap::new();
        for path in self.binaries.keys().chain(self.links.keys()) {
            if let Some(platform) = self.platform_at(path) {
                homes.entry((platform, platform.key(name_of(path)))).or_default().insert(normalise(folder_of(path)));
            }
        }
        let programs = || self.binaries.iter().filter(|(_, binary)| binary.imports.is_program);
        let inherited: Vec<String> = programs()
            .filter(|(_, program)| program.imports.path_is_inherited)
            .flat_map(|(path, program)| relative_folders(path, &program.imports))
            .collect();
        let mut found: Vec<Unresolved> = Vec::new();
        for (path, Binary { shown_path, imports }) in &self.binaries {
            let mut searched = relative_folders(path, imports);
            if imports.path_is_inherited && !imports.is_program {
                searched.extend_from_slice(&inherited);
            }
            for name in imports.needed.iter().filter(|name| !system::is_system(imports.platform, name, extra_system)) {
                // What a program has loaded itself is not searched for again.
                let is_loaded =
                    || !imports.is_program && programs().any(|(_, program)| program.imports.needed.contains(name));
                let trouble = match homes.get(&(imports.platform, imports.platform.key(name))) {
                    None => Trouble::Missing,
                    Some(folders) if searched.iter().any(|folder| folders.contains(folder)) || is_loaded() => continue,
                    Some(_) => Trouble::NotSearched,
                };
                found.push(Unresolved {
                    needer: shown_path.clone(),
                    name: name.clone(),
                    trouble,
                    platform: imports.platform,
                });
            }
        }
        found
    }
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
