//! Follows imports from some programs into ROCm, reading files and running none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::index::{Linked, RocmIndex, file_name};
use super::own::{self, DirListings};
use crate::binary::imports::{Imports, Platform};
use crate::release::loader::{self, Trouble, Unresolved};
use crate::release::system_libraries;
use crate::release::tree::ReleaseTree;
use crate::support::{atomic, os};

/// A library that opens another at run time, both by the start of their names.
struct Opens {
    opener: &'static str,
    opened: &'static str,
}

const OPENED_AT_RUN_TIME: [Opens; 6] = [
    Opens { opener: "amdhip64", opened: "amd_comgr" },
    Opens { opener: "libamdhip64", opened: "libamd_comgr.so." },
    Opens { opener: "hiprtc", opened: "amd_comgr" },
    Opens { opener: "libhiprtc.", opened: "libamd_comgr.so." },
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
    /// Those of its own libraries that are links with an absolute target.
    pub outside_links: Vec<PathBuf>,
    pub notices: Vec<String>,
}

impl Closure {
    /// The imports whose loader will not look where they are, once ROCm's libraries are in `destination`.
    pub fn not_searched(&self, destination: &Path, extra_system: &[String]) -> Vec<Unresolved> {
        let mut folder = ReleaseTree::default();
        for binary in &self.own {
            folder.add_binary(&os::slashed(&binary.path), binary.imports.clone());
        }
        for (name, library) in &self.libraries {
            folder.add_binary(&os::slashed(&destination.join(name)), library.imports.clone());
        }
        let mut unresolved = loader::unresolved(&folder, extra_system);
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
pub struct LibrarySearch<'a> {
    pub index: &'a RocmIndex,
    pub destination: &'a Path,
    pub extra_system: &'a [String],
}

/// A closure in the making.
#[derive(Default)]
struct PartialClosure {
    closure: Closure,
    queue: VecDeque<Need>,
    /// The names of the libraries that have been found, as their platform compares them.
    found_names: BTreeSet<(Platform, String)>,
    /// The absolute paths of the release's own binaries.
    own_paths: BTreeSet<PathBuf>,
    listings: DirListings,
}

impl Need {
    fn key(&self) -> (Platform, String) {
        (self.platform, self.platform.key(&self.name))
    }
}

impl LibrarySearch<'_> {
    /// What the programs need. `also` are the names or paths of libraries that are opened at run time.
    pub fn closure(&self, programs: &[PathBuf], also: &[String]) -> Result<Closure> {
        let mut progress = PartialClosure::default();
        let mut homes: BTreeSet<(Platform, PathBuf)> = BTreeSet::new();
        let also_by_path = also.iter().map(PathBuf::from).filter(|path| path.components().count() > 1);
        for path in programs.iter().cloned().chain(also_by_path) {
            let program = Linked::read(&path).with_context(|| os::show(&path))?;
            let platform = program.imports.platform;
            let home = atomic::folder_of(&path).to_owned();
            if homes.insert((platform, home.clone())) {
                let opened = opened_by_program(&home, platform, also, &mut progress.listings);
                progress.queue.extend(opened);
            }
            self.add_own(program, &[home], &mut progress);
        }
        // All that resolves inside the release comes first, so that no copy from ROCm can take its place.
        let mut unresolved = VecDeque::new();
        while let Some(need) = progress.queue.pop_front() {
            if !self.is_left_to_system(&need) && !self.resolve_in_release(&need, &mut progress) {
                unresolved.push_back(need);
            }
        }
        progress.queue = unresolved;
        while let Some(need) = progress.queue.pop_front() {
            if let Some(needers) = progress.closure.missing.get_mut(&need.name) {
                needers.insert(need.needer.to_string());
            } else if !self.is_left_to_system(&need) && progress.found_names.insert(need.key()) {
                self.resolve_in_rocm(need, &mut progress);
            }
        }
        Ok(progress.closure)
    }

    fn is_system(&self, need: &Need) -> bool {
        system_libraries::is_system(need.platform, &need.name, self.extra_system)
            || system_libraries::is_its_python(&need.name, &need.needer.to_string())
    }

    fn is_left_to_system(&self, need: &Need) -> bool {
        self.is_system(need) && !need.is_too_new && need.needer != Needer::User
    }

    /// Takes in a binary of the release, once, and queues what it needs. `inherited` are its needer's folders.
    fn add_own(&self, binary: Linked, inherited: &[PathBuf], progress: &mut PartialClosure) {
        let platform = binary.imports.platform;
        if progress.own_paths.insert(own::absolute(&binary.path)) {
            progress.found_names.insert((platform, platform.key(&file_name(&binary.path))));
            progress.queue.extend(self.needs(&binary, &own::search_folders(&binary, inherited)));
            progress.closure.own.push(binary);
        }
    }

    /// Takes a library from the needer's own folders, and says whether it did.
    fn resolve_in_release(&self, need: &Need, progress: &mut PartialClosure) -> bool {
        let Some(library) = progress.listings.library(&need.folders, &need.name, need.platform) else { return false };
        let real_path = dunce::canonicalize(&library.path).unwrap_or_default();
        let destination = own::real_folder(self.destination);
        let lies_in_rocm = self.index.root_of(&real_path).is_some_and(|root| !destination.starts_with(root));
        // One at the destination may be from an earlier run, and is compared with ROCm's.
        let is_at_destination = own::real_folder(atomic::folder_of(&library.path)) == destination;
        if (lies_in_rocm || is_at_destination) && self.index.library(&need.name, need.platform).is_some() {
            return false;
        }
        let is_absolute_link = library.path.read_link().is_ok_and(|target| target.is_absolute());
        if is_absolute_link && !progress.closure.outside_links.contains(&library.path) {
            progress.closure.outside_links.push(library.path.clone());
        }
        self.add_own(library, &need.folders, progress);
        true
    }

    /// Finds a library in ROCm or else at the destination, and queues what it needs in turn.
    fn resolve_in_rocm(&self, need: Need, progress: &mut PartialClosure) {
        let destination = [self.destination.to_owned()];
        if let Some(library) = self.index.library(&need.name, need.platform) {
            // Its neighbours in ROCm will not come with it, so it has no folders of its own.
            progress.queue.extend(self.needs(&library, &[]));
            let name = if need.platform.is_windows() { file_name(&library.path) } else { need.name };
            progress.closure.libraries.insert(name, library);
        } else if let Some(library) =
            progress.listings.library(&[&need.folders[..], &destination].concat(), &need.name, need.platform)
        {
            self.add_own(library, &need.folders, progress);
        } else if self.is_system(&need) && need.is_too_new {
            let notice = format!("{} needs a newer {} than GCC 12's, and ROCm brings none", need.needer, need.name);
            progress.closure.notices.push(notice);
        } else {
            progress.closure.missing.entry(need.name).or_default().insert(need.needer.to_string());
        }
    }

    /// What a binary imports, and what it is known to open at run time.
    fn needs(&self, binary: &Linked, folders: &[PathBuf]) -> Vec<Need> {
        let imports = &binary.imports;
        let needer = file_name(&binary.path);
        let mut names = imports.needed.clone();
        for Opens { opener, opened } in OPENED_AT_RUN_TIME {
            let starts = |name: &str, start: &str| name.to_lowercase().starts_with(start);
            let is_opener = starts(&needer, opener) && !starts(&needer, "hiprtc-builtins");
            let is_imported = imports.needed.iter().any(|name| starts(name, opened));
            if is_opener
                && !is_imported
                && let Some(name) = self.index.name_starting(opened, binary)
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
    imports.versions.iter().any(|needed| needed.library == library && system_libraries::is_too_new(&needed.version))
}

/// What a program in `home` opens at run time: the plain names among `also`, and ggml's back ends.
fn opened_by_program(home: &Path, platform: Platform, also: &[String], listings: &mut DirListings) -> Vec<Need> {
    let need = |name, needer| Need { name, needer, platform, folders: vec![home.to_owned()], is_too_new: false };
    let names = also.iter().filter(|name| Path::new(name).components().count() == 1);
    let mut needs: Vec<Need> = names.map(|name| need(name.clone(), Needer::User)).collect();
    let (start, end) = if platform.is_windows() { ("ggml-", ".dll") } else { ("libggml-", ".so") };
    for path in listings.of(home).values().flatten() {
        let name = file_name(path);
        let key = platform.key(&name);
        if key.starts_with(start) && key.ends_with(end) {
            needs.push(need(name, Needer::Ggml));
        }
    }
    needs
}
