//! What libraries keep in files of their own: kernel folders, kpack archives and other data.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::closure::Closure;
use super::copies::{Copies, FileCopy, Missing};
use super::index::{Linked, RocmIndex, file_name};
use super::shrunk_copy::{self, Kinship};
use super::{data, own};
use crate::container::folder;
use crate::gpu::kernel_dir::{self, Coverage, KernelDir, OwnFolders};
use crate::gpu::kpack::{self, KpackReference, KpackTable, Reached};
use crate::gpu::target::Target;
use crate::release::run_time::{self, LibraryData};
use crate::support::folders;
use crate::support::phrases;
use crate::support::span::Span;
use crate::support::{atomic, os};

/// A library whose GPU code is to be put where it will look.
struct CodeOwner<'a> {
    name: String,
    /// The file that it is a copy of, beside which its code lies. That is the library itself if ROCm has none such.
    original: &'a Path,
    /// Its folder in the release.
    home: &'a Path,
}

/// A file or folder of GPU code.
struct CodeSource {
    path: PathBuf,
    /// Its path from the library's folder.
    relative: PathBuf,
}

struct Planner<'a> {
    index: &'a RocmIndex,
    gpus: &'a [Target],
    copies: &'a mut Copies,
    /// For each file that is planned, where it comes from. Several libraries share one archive.
    planned: BTreeMap<PathBuf, PathBuf>,
    tables: BTreeMap<PathBuf, KpackTable>,
    /// What is nowhere, with the names of those who need it.
    missing: BTreeMap<String, BTreeSet<String>>,
}

/// Adds the GPU code for `gpus`, or for all if none is named. It reads both sides, and writes nothing.
pub fn plan(
    closure: &Closure,
    index: &RocmIndex,
    destination: &Path,
    gpus: &[Target],
    copies: &mut Copies,
) -> Result<()> {
    let mut planner =
        Planner { index, gpus, copies, planned: BTreeMap::new(), tables: BTreeMap::new(), missing: BTreeMap::new() };
    for (name, linked) in &closure.libraries {
        planner.add(&CodeOwner { name: name.clone(), original: &linked.path, home: destination }, linked)?;
    }
    for linked in &closure.own {
        let name = file_name(&linked.path);
        let has_data = kernel_dir::blas_library(&name).is_some() || run_time::data_of(&name).next().is_some();
        if !has_data && matches!(linked.kpack, Ok(None)) {
            continue;
        }
        let in_rocm = index.named(&name).iter().find(|path| is_copy_of(path, &linked.path));
        let original = in_rocm.unwrap_or(&linked.path);
        planner.add(&CodeOwner { name, original, home: atomic::folder_of(&linked.path) }, linked)?;
    }
    for (what, names) in planner.missing {
        let why = format!("needed by {}, whose GPU code is there", phrases::first_few(&names));
        copies.missing.push(Missing { what, why });
    }
    Ok(())
}

fn is_copy_of(original: &Path, other: &Path) -> bool {
    let (Ok(original), Ok(other)) = (Span::open(original), Span::open(other)) else { return false };
    shrunk_copy::kinship(&original, &other, &[]) == Kinship::Copy
}

impl CodeOwner<'_> {
    /// The folders from which the original's code is reached: that of the file, and that of any link to it.
    fn original_folders(&self) -> [PathBuf; 2] {
        let real = dunce::canonicalize(self.original).unwrap_or_else(|_| self.original.to_owned());
        [atomic::folder_of(&real).to_owned(), atomic::folder_of(self.original).to_owned()]
    }
}

impl Planner<'_> {
    fn add(&mut self, library: &CodeOwner, linked: &Linked) -> Result<()> {
        match &linked.kpack {
            Ok(None) => {}
            Ok(Some(reference)) => self.add_archives(library, reference)?,
            Err(error) => self.lack(format!("kpack archives that cannot be named ({error:#})"), library),
        }
        for data in run_time::data_of(&library.name) {
            self.add_data(library, data)?;
        }
        match kernel_dir::blas_library(&library.name) {
            Some(blas) => self.add_kernel_folder(library, blas, &OwnFolders::of(blas, &linked.texts)),
            None => Ok(()),
        }
    }

    fn lack(&mut self, what: String, library: &CodeOwner) {
        self.missing.entry(what).or_default().insert(library.name.clone());
    }

    /// Plans one copy, unless the file is in its place or planned already.
    fn copy(&mut self, from: &Path, to: PathBuf, folder: &Path, library: &CodeOwner) -> Result<()> {
        match self.planned.entry(to.clone()) {
            Entry::Occupied(earlier) if earlier.get() == from || is_copy_of(earlier.get(), from) => {}
            Entry::Occupied(_) => self.lack(format!("a second {}, from another --from", os::slashed(&to)), library),
            Entry::Vacant(_) if own::absolute(from) == own::absolute(&to) && self.index.root_of(from).is_none() => {
                self.copies.in_place.push(to);
            }
            Entry::Vacant(place) => {
                place.insert(from.to_owned());
                let copy = FileCopy { data_folder: Some(os::slashed(folder)), ..FileCopy::new(from, to, self.gpus)? };
                self.copies.files.push(copy);
            }
        }
        Ok(())
    }

    fn add_archives(&mut self, library: &CodeOwner, reference: &KpackReference) -> Result<()> {
        let mut archives: Vec<FoundArchive> = Vec::new();
        for pattern in reference.relative_paths() {
            let mut found = library.original_folders().into_iter().map(|folder| find_archives(&folder, &pattern));
            archives.extend(found.find(|archives| !archives.is_empty()).unwrap_or_default());
        }
        for path in archives.iter().map(|archive| &archive.source.path) {
            if let Entry::Vacant(place) = self.tables.entry(path.clone()) {
                place.insert(read_table(path).with_context(|| os::show(path))?);
            }
        }
        let units_in =
            |archive: &FoundArchive| self.tables.get(&archive.source.path)?.libraries.get(&reference.kernel_name);
        archives.retain(|archive| units_in(archive).is_some());
        let reached: Vec<Reached> = archives
            .iter()
            .filter_map(|archive| Some(Reached { label: &archive.label, units: units_in(archive)? }))
            .collect();
        let lacking = phrases::list(self.gpus.iter().filter(|gpu| !kpack::serves(&reached, gpu)));
        if archives.is_empty() || !lacking.is_empty() {
            self.lack(for_gpus(&phrases::list(&reference.search_paths), &lacking), library);
        }
        for FoundArchive { source, label } in archives {
            if self.gpus.is_empty() || self.gpus.iter().any(|gpu| kpack::is_opened(&label, gpu)) {
                let to = own::tidy(&library.home.join(&source.relative));
                let folder = atomic::folder_of(&to).to_owned();
                if source.relative.starts_with("..") {
                    self.copies.outer_folders.insert(os::slashed(&folder));
                }
                self.copy(&source.path, to, &folder, library)?;
            }
        }
        Ok(())
    }

    fn add_kernel_folder(&mut self, library: &CodeOwner, blas: &'static str, own: &OwnFolders) -> Result<()> {
        let mut kernels = KernelDir::new(blas);
        if let Some(folder) = self.kernel_folder(library, blas, own) {
            let mut files = files_under(&folder.path)?;
            files.retain(|file| kernel_dir::is_for_any(&os::slashed(file), self.gpus));
            // Files that name no architecture are of no use without some that do.
            if !self.gpus.is_empty()
                && files.iter().all(|file| kernel_dir::archs_in_name(&os::slashed(file)).is_empty())
            {
                files.clear();
            }
            let to = library.home.join(&folder.relative);
            for file in files {
                kernels.add(&os::slashed(&file));
                self.copy(&folder.path.join(&file), to.join(&file), &to, library)?;
            }
        }
        let with = |coverages: &[Coverage]| {
            phrases::list(self.gpus.iter().filter(|gpu| coverages.contains(&kernels.coverage(gpu))))
        };
        let (lacking, unsupported) = (with(&[Coverage::NoCode, Coverage::NoTable]), with(&[Coverage::Unsupported]));
        if !unsupported.is_empty() {
            let notice =
                format!("{} does not support {unsupported}, and fails there only if it is called", library.name);
            self.copies.notices.push(notice);
        }
        if !lacking.is_empty() || (self.gpus.is_empty() && !(kernels.has_code() && kernels.has_table())) {
            self.lack(format!("{} in {}", for_gpus(&format!("{blas} kernel files"), &lacking), own.usual()), library);
        }
        Ok(())
    }

    /// A BLAS library's own kernel folder: where it looks, or else under the same root.
    fn kernel_folder(&self, library: &CodeOwner, blas: &str, own: &OwnFolders) -> Option<CodeSource> {
        let root = self.index.root_of(library.original);
        let in_same_root =
            self.index.named(blas).iter().filter(|path| root.is_some() && self.index.root_of(path) == root);
        let homes =
            library.original_folders().into_iter().chain(in_same_root.map(|top| atomic::folder_of(top).to_owned()));
        homes.into_iter().find_map(|home| {
            let choices = own.among(names_in(&home.join(blas)).iter().map(String::as_str));
            let found = choices.into_iter().find(|choice| home.join(choice).is_dir())?;
            Some(CodeSource { path: own::tidy(&home.join(&found)), relative: own.inside(&found).into() })
        })
    }

    fn add_data(&mut self, library: &CodeOwner, data: &LibraryData) -> Result<()> {
        let to = own::tidy(&library.home.join(data.places[0]));
        let source = data::find(data, &library.original_folders(), self.index);
        let mut files: Vec<(PathBuf, PathBuf)> = Vec::new();
        match &source {
            // A helper program is among the libraries.
            Some(path) if Linked::read(path).is_ok() => return Ok(()),
            Some(path) if path.is_file() => files.push((path.clone(), to.clone())),
            Some(folder) => {
                let is_for = |file: &PathBuf, gpu| run_time::data_names_gpu(&os::slashed(file), gpu) != Some(false);
                let takes_all = self.gpus.is_empty() || !data.is_by_gpu;
                let mut wanted = files_under(folder)?;
                wanted.retain(|file| takes_all || self.gpus.iter().any(|gpu| is_for(file, gpu)));
                files.extend(wanted.iter().map(|file| (folder.join(file), to.join(file))));
            }
            None => {}
        }
        let what = for_gpus(data.what, &phrases::list(self.gpus.iter().filter(|_| source.is_some())));
        if files.is_empty() && data.is_required_for(self.gpus) {
            self.lack(format!("{what} ({})", data.places[0]), library);
        } else if files.is_empty() {
            let (name, place) = (&library.name, data.places[0]);
            self.copies.notices.push(format!("missing from ROCm: {what} ({place}); {name} starts without"));
        } else if data.places[0].starts_with("..") {
            self.copies.outer_folders.insert(os::slashed(&to));
        }
        files.into_iter().try_for_each(|(from, place)| self.copy(&from, place, &to, library))
    }
}

fn for_gpus(what: &str, gpus: &str) -> String {
    if gpus.is_empty() { what.to_owned() } else { format!("{what} for {gpus}") }
}

/// A kpack archive that a search path leads to.
struct FoundArchive {
    source: CodeSource,
    /// What stands for the GPU in its path.
    label: String,
}

/// The files that a search path leads to from a library's folder.
fn find_archives(folder: &Path, pattern: &str) -> Vec<FoundArchive> {
    let parts: Vec<&str> = pattern.split('/').collect();
    let varying = parts.iter().position(|part| part.contains(kpack::PLACEHOLDER)).unwrap_or(parts.len() - 1);
    let mut archives = Vec::new();
    for name in names_in(&folder.join(parts[..varying].join("/"))) {
        let Some(label) = kpack::label_in(parts[varying], &name) else { continue };
        let relative = own::tidy(Path::new(&pattern.replacen(kpack::PLACEHOLDER, label, 1)));
        let path = own::tidy(&folder.join(&relative));
        if path.is_file() {
            archives.push(FoundArchive { source: CodeSource { path, relative }, label: label.to_owned() });
        }
    }
    archives
}

fn read_table(path: &Path) -> Result<KpackTable> {
    KpackTable::read(&Span::open(path)?)?.context("this kpack archive is of a later version; update hipcc-guard")
}

/// The names in a folder; none if it cannot be read.
fn names_in(folder: &Path) -> BTreeSet<String> {
    folders::paths_in(folder).map(|path| file_name(&path)).collect()
}

/// The paths of a folder's files, from that folder. A link to a folder is followed, but no such link behind it.
fn files_under(root: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in folder::entries(root) {
        let entry = entry?;
        if entry.metadata.is_symlink() && entry.path.is_dir() {
            for linked in folder::entries(&entry.path) {
                paths.push(linked?.path);
            }
        } else {
            paths.push(entry.path);
        }
    }
    let mut files = Vec::new();
    for path in paths {
        if fs::metadata(&path).with_context(|| os::show(&path))?.is_file() {
            files.push(path.strip_prefix(root)?.to_owned());
        }
    }
    Ok(files)
}
