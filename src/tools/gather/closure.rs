//! Follows imports from some programs into ROCm, reading files and running none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::index::{Linked, RocmIndex, file_name};
use super::own::{self, DirListings};
use crate::binary::imports::{Imports, Platform};
use crate::release::{run_time, system_libraries};
use crate::support::{atomic, folders, os};

/// Everything that some programs need, directly or through their libraries.
#[derive(Debug, Default)]
pub struct Closure {
    /// The programs, and the libraries that ship with them.
    pub own: Vec<Linked>,
    /// The paths of those that the user has named.
    pub named: BTreeSet<PathBuf>,
    /// The libraries from ROCm, by the name that is asked for.
    pub libraries: BTreeMap<String, Linked>,
    /// The libraries that are nowhere, each with the names of those who need it.
    pub missing: BTreeMap<String, BTreeSet<String>>,
    /// Those of its own libraries that are links with an absolute target.
    pub outside_links: Vec<PathBuf>,
}

impl Closure {
    /// Whether anything in it is, or imports, a runtime for AMD's GPUs.
    pub fn uses_gpu(&self) -> bool {
        let binaries = self.own.iter().chain(self.libraries.values());
        let mut names = binaries.flat_map(|binary| binary.needs().into_iter().chain([file_name(&binary.path)]));
        names.any(|name| ["amdhip64", "hsa-runtime", "amdocl"].contains(&&*run_time::stem(&name)))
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
            progress.closure.named.insert(path);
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
        // One at the destination may be from an earlier run, and is compared with ROCm's. A back end is the user's.
        let is_at_destination = own::real_folder(atomic::folder_of(&library.path)) == destination;
        let may_be_copy = is_at_destination && need.needer != Needer::Ggml;
        if (lies_in_rocm || may_be_copy) && self.index.library(&need.name, need.platform).is_some() {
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
            if run_time::is_ggml_without_back_ends(&need.name, &library.imports) {
                progress.queue.extend(self.back_ends_to_bring(need.platform));
            }
            let name = if need.platform.is_windows() { file_name(&library.path) } else { need.name };
            progress.closure.libraries.insert(name, library);
        } else if let Some(library) =
            progress.listings.library(&[&need.folders[..], &destination].concat(), &need.name, need.platform)
        {
            self.add_own(library, &need.folders, progress);
        } else if !(self.is_system(&need) && need.is_too_new) {
            progress.closure.missing.entry(need.name).or_default().insert(need.needer.to_string());
        }
    }

    /// What a binary imports, and what it is known to open at run time.
    fn needs(&self, binary: &Linked, folders: &[PathBuf]) -> Vec<Need> {
        let imports = &binary.imports;
        let needer = file_name(&binary.path);
        let mut names = binary.needs();
        for stem in run_time::opened_stems(&needer) {
            if !names.iter().any(|name| run_time::stem(name) == stem) {
                names.extend(self.index.name_with_stem(stem, binary));
            }
        }
        // A helper program comes as a library does, with all that it needs.
        let helpers = run_time::data_of(&needer).flat_map(|data| data.places).map(|place| (*place).to_owned());
        names.extend(helpers.filter(|name| self.index.library(name, imports.platform).is_some()));
        let need = |name: String| Need {
            is_too_new: needs_too_new(imports, &name),
            name,
            needer: Needer::Binary(needer.clone()),
            platform: imports.platform,
            folders: folders.to_vec(),
        };
        names.into_iter().map(need).collect()
    }

    /// The back ends of an installed ggml, of each kind that the destination has none of.
    fn back_ends_to_bring(&self, platform: Platform) -> Vec<Need> {
        let present: Vec<String> =
            folders::paths_in(self.destination).map(|path| run_time::stem(&file_name(&path))).collect();
        let kinds = [run_time::CPU_BACK_END, run_time::HIP_BACK_END].into_iter();
        let lacking = kinds.filter(|kind| !present.iter().any(|stem| stem.starts_with(kind)));
        let names = lacking.flat_map(|kind| self.index.libraries_starting(kind, platform)).map(|path| file_name(path));
        let need = |name| Need { name, needer: Needer::Ggml, platform, folders: Vec::new(), is_too_new: false };
        names.filter(|name| run_time::is_back_end(name, platform)).map(need).collect()
    }
}

fn needs_too_new(imports: &Imports, library: &str) -> bool {
    let mut of_library = imports.versions.iter().filter(|needed| needed.library == library);
    of_library.any(|needed| system_libraries::is_too_new(&needed.version, None))
}

/// What a program in `home` opens at run time: the plain names among `also`, and ggml's back ends.
fn opened_by_program(home: &Path, platform: Platform, also: &[String], listings: &mut DirListings) -> Vec<Need> {
    let need = |name, needer| Need { name, needer, platform, folders: vec![home.to_owned()], is_too_new: false };
    let names = also.iter().filter(|name| Path::new(name).components().count() == 1);
    let mut needs: Vec<Need> = names.map(|name| need(name.clone(), Needer::User)).collect();
    let beside = listings.of(home).values().flatten().map(|path| file_name(path));
    needs.extend(beside.filter(|name| run_time::is_back_end(name, platform)).map(|name| need(name, Needer::Ggml)));
    needs
}
