//! Follows imports from some programs into ROCm, reading files and running none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result};

use super::index::{Index, Linked, file_name};
use crate::formats::binary::imports::{Imports, Platform};
use crate::release::libraries::folder::{self, Folder, Trouble, Unresolved};
use crate::release::libraries::system;
use crate::support::{atomic, os};

/// A library that opens another at run time, both by the start of their names.
struct Opens {
    opener: &'static str,
    opened: &'static str,
}

const OPENED_AT_RUN_TIME: [Opens; 4] = [
    Opens { opener: "amdhip64", opened: "amd_comgr" },
    Opens { opener: "libamdhip64", opened: "libamd_comgr.so." },
    Opens { opener: "hiprtc", opened: "hiprtc-builtins" },
    Opens { opener: "libhiprtc.", opened: "libhiprtc-builtins.so." },
];

/// Everything that some programs need, directly or through their libraries.
#[derive(Debug, Default)]
pub struct Closure {
    /// The programs, and the libraries that ship with them.
    pub own: Vec<Linked>,
    /// The libraries from ROCm, by the name that is asked for.
    pub libraries: BTreeMap<String, Linked>,
    /// The libraries that are nowhere, each with the names of those who need it.
    pub missing: BTreeMap<String, BTreeSet<String>>,
    pub notices: Vec<String>,
}

impl Closure {
    /// The imports whose loader will not look where they are, once ROCm's libraries are in `destination`.
    pub fn not_searched(&self, destination: &Path, extra_system: &[String]) -> Vec<Unresolved> {
        let absolute = |path: &Path| os::slashed(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        let mut folder = Folder::default();
        for binary in &self.own {
            folder.add_binary(&absolute(&binary.path), binary.imports.clone());
        }
        for (name, library) in &self.libraries {
            folder.add_binary(&absolute(&destination.join(name)), library.imports.clone());
        }
        let mut unresolved = folder.unresolved(extra_system);
        unresolved.retain(|import| import.trouble == Trouble::NotSearched);
        unresolved
    }
}

/// A library that is yet to be found.
struct Need {
    name: String,
    needer: Needer,
    platform: Platform,
    /// Where the needer's own libraries may be.
    folders: Vec<PathBuf>,
    /// Whether it needs a newer version than a common system has.
    is_too_new: bool,
}

/// Who asks for a library.
#[derive(PartialEq)]
enum Needer {
    /// A program or library that imports or opens it, by its file name.
    Binary(String),
    /// The user, with `--also`.
    User,
    /// ggml, which opens whatever back ends lie beside the program.
    Ggml,
}

impl fmt::Display for Needer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Needer::Binary(name) => name,
            Needer::User => "--also",
            Needer::Ggml => "ggml",
        })
    }
}

/// Where libraries are looked for.
pub struct Search<'a> {
    pub index: &'a Index,
    pub destination: &'a Path,
    pub extra_system: &'a [String],
}

impl Search<'_> {
    /// What the programs need. `also` are the names or paths of libraries that are opened at run time.
    pub fn closure(&self, programs: &[PathBuf], also: &[String]) -> Result<Closure> {
        let mut closure = Closure::default();
        let mut queue = VecDeque::new();
        let mut seen: BTreeSet<(Platform, String)> = BTreeSet::new();
        let also_by_path = also.iter().map(PathBuf::from).filter(|path| path.components().count() > 1);
        for path in programs.iter().cloned().chain(also_by_path) {
            let program = Linked::read(&path).with_context(|| os::show(&path))?;
            let platform = program.imports.platform;
            let home = atomic::folder_of(&path).to_owned();
            queue.extend(opened_by_program(&home, platform, also));
            if !closure.own.iter().any(|known| known.path == path) {
                seen.insert((platform, platform.key(&file_name(&path))));
                queue.extend(self.needs(&program, &own_folders(&program, &[home])));
                closure.own.push(program);
            }
        }
        while let Some(need) = queue.pop_front() {
            if let Some(needers) = closure.missing.get_mut(&need.name) {
                needers.insert(need.needer.to_string());
                continue;
            }
            let is_left_to_system = self.is_system(&need) && !need.is_too_new && need.needer != Needer::User;
            if !is_left_to_system && seen.insert((need.platform, need.platform.key(&need.name))) {
                self.resolve(need, &mut closure, &mut queue);
            }
        }
        Ok(closure)
    }

    fn is_system(&self, need: &Need) -> bool {
        system::is_system(need.platform, &need.name, self.extra_system)
    }

    /// Finds a library in ROCm or else among the release's own, and queues what it needs in turn.
    fn resolve(&self, need: Need, closure: &mut Closure, queue: &mut VecDeque<Need>) {
        if let Some(library) = self.index.library(&need.name, need.platform) {
            // Its neighbours in ROCm will not come with it, so it has no folders of its own.
            queue.extend(self.needs(&library, &[]));
            let name = if need.platform.is_windows() { file_name(&library.path) } else { need.name };
            closure.libraries.insert(name, library);
        } else if let Some(library) = self.find_own(&need) {
            queue.extend(self.needs(&library, &own_folders(&library, &need.folders)));
            closure.own.push(library);
        } else if self.is_system(&need) && need.is_too_new {
            closure
                .notices
                .push(format!("{} needs a newer {} than GCC 12's, and ROCm brings none", need.needer, need.name));
        } else {
            closure.missing.entry(need.name).or_default().insert(need.needer.to_string());
        }
    }

    fn find_own(&self, need: &Need) -> Option<Linked> {
        let folders = need.folders.iter().map(PathBuf::as_path).chain([self.destination]);
        folders.flat_map(sorted_entries).find_map(|path| Linked::as_library(&path, &need.name, need.platform))
    }

    /// What a binary imports, and what it is known to open at run time.
    fn needs(&self, binary: &Linked, folders: &[PathBuf]) -> Vec<Need> {
        let imports = &binary.imports;
        let needer = file_name(&binary.path);
        let mut names = imports.needed.clone();
        for Opens { opener, opened } in OPENED_AT_RUN_TIME {
            let starts = |name: &str, start: &str| name.to_lowercase().starts_with(start);
            let is_opener = starts(&needer, opener) && !starts(&needer, opened);
            let is_imported = imports.needed.iter().any(|name| starts(name, opened));
            if is_opener
                && !is_imported
                && let Some(name) = self.index.name_starting(opened, imports.platform)
            {
                names.push(name);
            }
        }
        let need = |name: String| Need {
            is_too_new: needs_too_new(imports, &name),
            name,
            needer: Needer::Binary(needer.clone()),
            platform: imports.platform,
            folders: folders.to_vec(),
        };
        names.into_iter().map(need).collect()
    }
}

fn needs_too_new(imports: &Imports, library: &str) -> bool {
    imports.versions.iter().any(|needed| needed.library == library && system::is_too_new(&needed.version))
}

/// Where a binary of the release finds its own libraries: where it was found itself, and on its relative search
/// path. One that a library of ROCm's asked for inherits no folders, and gets none.
fn own_folders(binary: &Linked, inherited: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders = inherited.to_vec();
    if !inherited.is_empty() {
        let relative = folder::relative_folders(&os::slashed(&binary.path), &binary.imports);
        folders.extend(relative.iter().map(|folder| Path::new(".").join(folder)));
    }
    folders
}

/// What a program in `home` opens at run time: the plain names among `also`, and ggml's back ends.
fn opened_by_program(home: &Path, platform: Platform, also: &[String]) -> Vec<Need> {
    let need = |name, needer| Need { name, needer, platform, folders: vec![home.to_owned()], is_too_new: false };
    let names = also.iter().filter(|name| Path::new(name).components().count() == 1);
    let mut needs: Vec<Need> = names.map(|name| need(name.clone(), Needer::User)).collect();
    let (start, end) = if platform.is_windows() { ("ggml-", ".dll") } else { ("libggml-", ".so") };
    for path in sorted_entries(home) {
        let name = file_name(&path);
        let key = platform.key(&name);
        if key.starts_with(start) && key.ends_with(end) {
            needs.push(need(name, Needer::Ggml));
        }
    }
    needs
}

/// The paths in a folder; none if it cannot be read.
fn sorted_entries(folder: &Path) -> BTreeSet<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return BTreeSet::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}
