//! Does as the loader does on a clean machine: finds each library by the search paths, in their order. Pure.
//!
//! Each program is started in a [`Process`] of its own. A library that none of them loads is opened by something
//! unknown, which may be any of those programs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::tree::{ReleaseTree, TreeBinary};
use super::tree_file::{Content, TreeFile};
use super::{binding, run_time, system_libraries};
use crate::binary::imports::{Imports, Platform};
use crate::support::{os, paths};

/// What the user says of the machine, and of how the release is started.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    /// More libraries that users are sure to have.
    pub extra_system: &'a [String],
    /// The keys of the folders that a launcher puts on the loader's path.
    pub library_path: &'a [String],
    /// Whether the release is meant to use a GPU, even if it has no HIP runtime in it.
    pub is_for_gpu: bool,
}

/// What comes of loading a whole release.
#[derive(Default)]
pub struct Loading<'a> {
    /// For each cause, the paths of the binaries that it stops, each with what it misses.
    pub failures: BTreeMap<Cause, BTreeMap<&'a str, BTreeSet<String>>>,
    /// Each library that is loaded, by the key of the folder where it is found and its own. A link leads it to no
    /// other folder.
    pub libraries: BTreeMap<(String, &'a str), TreeBinary<'a>>,
}

/// Why loading fails.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The library of this name is nowhere.
    Missing(String),
    /// Libraries are in the folder at this path, where the loader will not look.
    NotSearched { folder: String, platform: Platform },
    /// The loader takes the file at this path, which is no library.
    NoLibrary { path: String, flaw: String },
    /// The library at this path has another major version than its name promises.
    OtherVersion { path: String, soname: String },
    /// The library at this path lacks symbols, or versions of them.
    LacksSymbols(String),
    /// The system's C++ runtime of this name is too old.
    OldSystemLibrary(String),
    /// ggml finds no back end of this name.
    NoBackEnd(&'static str),
}

/// A binary in a process.
#[derive(Clone)]
pub struct Object<'a> {
    pub file: TreeBinary<'a>,
    /// The key of the folder that `$ORIGIN` stands for.
    home: String,
    /// The index of the object that imports it.
    importer: Option<usize>,
}

/// What a library's name has led to.
#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    /// The object with this index.
    Shipped(usize),
    System,
    Failed,
}

/// A program or library, and all that it has loaded.
pub struct Process<'a> {
    pub objects: Vec<Object<'a>>,
    pub platform: Platform,
    by_name: HashMap<String, Bound>,
    /// The number of objects whose own needs have been seen to.
    finished: usize,
}

/// A name under which the release has a file.
#[derive(Clone, Copy)]
struct Shipped<'a> {
    key: &'a str,
    file: &'a TreeFile,
}

struct Loader<'a> {
    tree: &'a ReleaseTree,
    launch: Launch<'a>,
    /// The files and links, by their names in lower case.
    by_name: BTreeMap<String, Vec<Shipped<'a>>>,
    newest_glibc: Option<&'a str>,
    /// What the programs have loaded, by name, and the folders that they hand down. An unknown opener may have these.
    preloaded: HashMap<(Platform, String), Object<'a>>,
    program_folders: BTreeSet<String>,
    /// The objects whose symbols have been bound, each with the libraries that it had then.
    bound: BTreeSet<Vec<&'a str>>,
    reached: BTreeSet<&'a str>,
    loading: Loading<'a>,
}

/// Loads every program and library of a release.
pub fn load<'a>(tree: &'a ReleaseTree, launch: Launch<'a>) -> Loading<'a> {
    let mut loader = Loader::new(tree, launch);
    let (programs, libraries): (Vec<_>, Vec<_>) = tree.binaries().partition(|file| file.binary.imports.is_program);
    for program in programs {
        let process = loader.start(program);
        loader.remember_program(process);
    }
    // A library that another imports is judged with that one, whose search path it may inherit.
    let imported: BTreeSet<String> =
        libraries.iter().flat_map(|file| &file.binary.imports.needed).map(|name| name.to_lowercase()).collect();
    let is_imported = |file: &TreeBinary| {
        let names = file.binary.imports.soname.as_deref().into_iter().chain([paths::name_of(file.key)]);
        names.into_iter().any(|name| imported.contains(&name.to_lowercase()))
    };
    let (inner, outer): (Vec<_>, Vec<_>) = libraries.into_iter().partition(is_imported);
    for library in outer.into_iter().chain(inner) {
        if !loader.reached.contains(library.key) {
            loader.start(library);
        }
    }
    loader.loading
}

/// What follows `$ORIGIN` in a folder of a search path; `None` if it does not move with the file.
pub fn after_origin(entry: &[u8]) -> Option<&[u8]> {
    let rest = entry.strip_prefix(b"$ORIGIN").or(entry.strip_prefix(b"${ORIGIN}"))?;
    matches!(rest, [] | [b'/', ..]).then_some(rest)
}

impl<'a> Process<'a> {
    pub fn bound_to(&self, name: &str) -> Option<Bound> {
        self.by_name.get(&self.platform.key(name)).copied()
    }

    /// The shipped library that a name has led to.
    pub fn shipped(&self, name: &str) -> Option<&Object<'a>> {
        if let Some(Bound::Shipped(index)) = self.bound_to(name) { self.objects.get(index) } else { None }
    }

    pub fn has_failed(&self) -> bool {
        self.by_name.values().any(|bound| *bound == Bound::Failed)
    }

    pub fn is_program(&self) -> bool {
        self.objects[0].imports().is_program
    }

    /// Takes in a binary, unless it has that file already.
    fn add(&mut self, object: Object<'a>) -> Bound {
        if let Some(index) = self.objects.iter().position(|loaded| loaded.file.key == object.file.key) {
            return Bound::Shipped(index);
        }
        let bound = Bound::Shipped(self.objects.len());
        if let Some(soname) = &object.imports().soname {
            self.by_name.entry(soname.clone()).or_insert(bound);
        }
        self.objects.push(object);
        bound
    }
}

impl<'a> Object<'a> {
    pub fn imports(&self) -> &'a Imports {
        &self.file.binary.imports
    }

    /// The name that tells which library it is.
    fn name(&self) -> &'a str {
        self.imports().soname.as_deref().unwrap_or(paths::name_of(self.file.key))
    }
}

impl<'a> Loader<'a> {
    fn new(tree: &'a ReleaseTree, launch: Launch<'a>) -> Loader<'a> {
        let mut by_name: BTreeMap<String, Vec<Shipped>> = BTreeMap::new();
        for key in tree.files.keys().chain(tree.links.keys()) {
            if let Some(file) = tree.file_at(key) {
                by_name.entry(paths::name_of(key).to_lowercase()).or_default().push(Shipped { key, file });
            }
        }
        let versions = tree.binaries().flat_map(|file| &file.binary.imports.versions);
        let newest_glibc = system_libraries::newest_glibc(versions.map(|needed| needed.version.as_str()));
        let (preloaded, program_folders, bound, reached, loading) = Default::default();
        Loader { tree, launch, by_name, newest_glibc, preloaded, program_folders, bound, reached, loading }
    }

    fn fail(&mut self, cause: Cause, needer: &Object<'a>, missed: impl IntoIterator<Item = String>) {
        self.loading.failures.entry(cause).or_default().entry(needer.file.shown_path).or_default().extend(missed);
    }

    fn start(&mut self, file: TreeBinary<'a>) -> Process<'a> {
        let platform = file.binary.imports.platform;
        let mut process = Process { objects: Vec::new(), platform, by_name: HashMap::new(), finished: 0 };
        process.add(Object { file, home: paths::folder_of(file.key).to_owned(), importer: None });
        self.load_needs(&mut process);
        if process.is_program() {
            self.open_back_ends(&mut process);
        }
        for object in &process.objects {
            self.bind(object, &process);
            self.reached.insert(object.file.key);
            if !object.imports().is_program {
                self.loading.libraries.insert((object.home.clone(), object.file.key), object.file);
            }
        }
        process
    }

    fn remember_program(&mut self, process: Process<'a>) {
        if process.objects[0].imports().path_is_inherited {
            self.program_folders.extend(self.own_folders(&process.objects[0]));
        }
        for name in process.by_name.keys() {
            if let Some(object) = process.shipped(name) {
                self.preloaded.entry((process.platform, name.clone())).or_insert_with(|| object.clone());
            }
        }
    }

    /// Loads what the unfinished objects need, breadth first. A name that has been loaded is not searched for again.
    fn load_needs(&mut self, process: &mut Process<'a>) {
        while let Some(needer) = process.objects.get(process.finished).cloned() {
            for name in run_time::needs(needer.name(), needer.imports(), &needer.file.binary.texts) {
                let bound = match process.bound_to(&name) {
                    Some(Bound::Failed) | None => self.find(&name, &needer, process),
                    Some(bound) => bound,
                };
                process.by_name.insert(process.platform.key(&name), bound);
                if bound == Bound::System {
                    self.check_system_library(&name, &needer);
                }
            }
            process.finished += 1;
        }
    }

    /// Finds a library for the first unfinished object, which is `needer`.
    fn find(&mut self, name: &str, needer: &Object<'a>, process: &mut Process<'a>) -> Bound {
        let platform = process.platform;
        let importer = Some(process.finished);
        let shipped = self.shipped_as(paths::name_of(name), platform);
        let folders = self.searched_folders(name, process);
        let in_folder = |folder: &String| shipped.iter().find(|one| paths::folder_of(one.key) == folder);
        if let Some(found) = folders.iter().find_map(in_folder) {
            return self.open(*found, needer, importer, process);
        }
        if let Some(object) = self.preloaded.get(&(platform, platform.key(name))).filter(|_| !process.is_program()) {
            return process.add(Object { importer, ..object.clone() });
        }
        if self.is_system(name, needer) {
            return Bound::System;
        }
        let Some(elsewhere) = shipped.into_iter().find(|one| one.file.binary().is_some()) else {
            self.fail(Cause::Missing(platform.key(name)), needer, [name.to_owned()]);
            return Bound::Failed;
        };
        self.fail(self.not_searched(elsewhere, platform), needer, [name.to_owned()]);
        // Going on as if it had been found shows the faults that mending this one would bring to light.
        self.open(elsewhere, needer, importer, process)
    }

    fn is_system(&self, name: &str, needer: &Object) -> bool {
        system_libraries::is_system(needer.imports().platform, name, self.launch.extra_system)
            || system_libraries::is_its_python(name, needer.file.shown_path)
    }

    fn not_searched(&self, shipped: Shipped, platform: Platform) -> Cause {
        Cause::NotSearched { folder: paths::folder_of(self.tree.shown_path(shipped.key)).to_owned(), platform }
    }

    /// The files of this name that the platform's loader would not pass over.
    fn shipped_as(&self, name: &str, platform: Platform) -> Vec<Shipped<'a>> {
        let is_taken = |one: &Shipped| {
            let is_foreign = match &one.file.content {
                Content::Binary(binary) => binary.imports.platform != platform,
                other => matches!(other, Content::ForeignElf),
            };
            !is_foreign && (platform.is_windows() || paths::name_of(one.key) == name)
        };
        self.by_name.get(&name.to_lowercase()).into_iter().flatten().copied().filter(is_taken).collect()
    }

    /// The keys of the folders where the first unfinished object's loader looks for a library, in their order.
    fn searched_folders(&self, name: &str, process: &Process) -> Vec<String> {
        let needer = &process.objects[process.finished];
        if let Some((folder, _)) = name.rsplit_once('/') {
            return self.relative_folder(needer, folder.as_bytes()).into_iter().collect();
        }
        let library_path = self.launch.library_path.iter().cloned();
        if !needer.imports().path_is_inherited {
            return library_path.chain(self.own_folders(needer)).collect();
        }
        let importers = std::iter::successors(Some(needer), |object| process.objects.get(object.importer?));
        let handing_down = importers.chain(&process.objects[..1]).filter(|object| object.imports().path_is_inherited);
        let of_any_program = self.program_folders.iter().filter(|_| !process.is_program()).cloned();
        handing_down.flat_map(|object| self.own_folders(object)).chain(of_any_program).chain(library_path).collect()
    }

    fn own_folders(&self, object: &Object) -> Vec<String> {
        object.imports().search_path.iter().filter_map(|entry| self.relative_folder(object, entry)).collect()
    }

    fn relative_folder(&self, object: &Object, entry: &[u8]) -> Option<String> {
        self.tree.resolve(&paths::normalise(&format!("{}{}", object.home, os::lossless(after_origin(entry)?))))
    }

    /// Loads the file that the loader has come to.
    fn open(
        &mut self,
        found: Shipped<'a>,
        needer: &Object<'a>,
        importer: Option<usize>,
        process: &mut Process<'a>,
    ) -> Bound {
        let (name, path) = (paths::name_of(found.key), found.file.shown_path.clone());
        let Some(file) = self.tree.binary_at(found.key) else {
            self.fail(Cause::NoLibrary { path, flaw: found.file.content.flaw("a library") }, needer, [name.to_owned()]);
            return Bound::Failed;
        };
        if let Some(soname) = file.binary.imports.soname.as_ref().filter(|soname| is_other_version(name, soname)) {
            self.fail(Cause::OtherVersion { path, soname: soname.clone() }, needer, [name.to_owned()]);
            self.reached.insert(file.key);
            return Bound::Failed;
        }
        process.add(Object { file, home: paths::folder_of(found.key).to_owned(), importer })
    }

    /// The process has the system's library of this name. A C++ runtime may be too old for the needer.
    fn check_system_library(&mut self, name: &str, needer: &Object<'a>) {
        let platform = needer.imports().platform;
        let needed = needer.imports().versions.iter().filter(|needed| needed.library == name && !needed.is_weak);
        let mut versions: Vec<String> = needed.map(|needed| needed.version.clone()).collect();
        versions.retain(|version| system_libraries::is_too_new(version, self.newest_glibc));
        if versions.is_empty() || system_libraries::is_among(platform, name, self.launch.extra_system) {
            return;
        }
        match self.shipped_as(name, platform).first() {
            Some(shipped) => self.fail(self.not_searched(*shipped, platform), needer, [name.to_owned()]),
            None => self.fail(Cause::OldSystemLibrary(name.to_owned()), needer, versions),
        }
    }

    /// Opens the back ends that lie beside a program, if it has ggml do so.
    fn open_back_ends(&mut self, process: &mut Process<'a>) {
        let is_ggml = |object: &Object| run_time::is_ggml_without_back_ends(object.name(), object.imports());
        let asks = |object: &Object| {
            object.file.binary.symbols.needed.iter().any(|symbol| symbol.name == run_time::LOAD_BACK_ENDS)
        };
        if !process.objects.iter().any(is_ggml) || !process.objects.iter().any(asks) {
            return;
        }
        let (program, platform) = (process.objects[0].clone(), process.platform);
        let start = if platform.is_windows() { "ggml-" } else { "libggml-" };
        let named_so = self.by_name.range(start.to_owned()..).take_while(|(name, _)| name.starts_with(start));
        let is_opened = |one: &Shipped| {
            let folder = paths::folder_of(one.key);
            run_time::is_back_end(paths::name_of(one.key), platform)
                && (folder == program.home || self.launch.library_path.iter().any(|named| named == folder))
        };
        let opened: Vec<Shipped> = named_so.flat_map(|(_, files)| files).copied().filter(is_opened).collect();
        let is_for_gpu = self.launch.is_for_gpu || self.by_name.keys().any(|name| run_time::stem(name) == "amdhip64");
        for needed in [run_time::CPU_BACK_END].into_iter().chain(is_for_gpu.then_some(run_time::HIP_BACK_END)) {
            if !opened.iter().any(|one| run_time::stem(paths::name_of(one.key)).starts_with(needed)) {
                self.fail(Cause::NoBackEnd(needed), &program, []);
            }
        }
        for back_end in opened {
            self.open(back_end, &program, None, process);
            self.load_needs(process);
        }
    }

    fn bind(&mut self, object: &Object<'a>, process: &Process<'a>) {
        let libraries = object.imports().needed.iter().filter_map(|name| process.shipped(name));
        if self.bound.insert([object].into_iter().chain(libraries).map(|one| one.file.key).collect()) {
            for (library, missed) in binding::unbound(object, process, self.tree) {
                self.fail(Cause::LacksSymbols(library.to_owned()), object, missed);
            }
        }
    }
}

/// Whether a library that is asked for as `libx.so.5` calls itself `libx.so.4`.
fn is_other_version(asked: &str, soname: &str) -> bool {
    let (Some((asked_stem, asked)), Some((own_stem, own))) = (asked.split_once(".so."), soname.split_once(".so."))
    else {
        return false;
    };
    asked_stem == own_stem && asked.split('.').next() != own.split('.').next()
}
