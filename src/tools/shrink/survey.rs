//! Looks at every name before anything is written.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};

use crate::binary::{find, rocm};
use crate::container::folder::{self, FileId, FolderEntry, ListError};
use crate::container::roles::{RoleSurvey, Roles, SurveyedName};
use crate::container::walk::{WalkEvent, Walker};
use crate::gpu::code::Code;
use crate::gpu::target::{self, Target};
use crate::gpu::{code_object, kernel_dir};
use crate::repack::Role;
use crate::repack::options::ShrinkOptions;
use crate::repack::stats::ShrinkStats;
use crate::support::span::Span;
use crate::support::{atomic, folders, os, paths};

/// How many of a root's own last parts can belong to a kernel folder's path, as in `rocblas/2.47.0/library/gfx942`.
const TELLING_PARTS: usize = 4;

/// A path that the user named.
pub struct Root {
    pub given: PathBuf,
    /// Its absolute path, with no links in it.
    pub real: PathBuf,
}

/// A root, or something under one.
#[derive(Clone)]
pub struct InputEntry {
    pub on_disk: FolderEntry,
    /// Its path as messages show it.
    pub shown: String,
    /// Its [key](SurveyedName::key) among the roles.
    pub key: String,
}

/// The roots, without those that another one covers. `lib*.so*` names most libraries three times.
pub fn roots(paths: &[PathBuf]) -> Result<Vec<Root>> {
    let mut roots = Vec::new();
    for given in paths {
        let real = dunce::canonicalize(given).with_context(|| os::slashed(given))?;
        roots.push(Root { given: given.clone(), real });
    }
    roots.sort_by(|one, other| one.real.cmp(&other.real));
    roots.dedup_by(|later, earlier| later.real.starts_with(&earlier.real));
    Ok(roots)
}

/// Each root and all that is under it. Links in a folder are not followed, and what vanishes meanwhile is left out.
fn under(roots: &[Root]) -> impl Iterator<Item = Result<InputEntry>> {
    let mut numbers: HashMap<&Path, usize> = HashMap::new();
    roots.iter().flat_map(move |root| {
        let own_parts = root.real.components().count();
        let tail: PathBuf = root.real.components().skip(own_parts.saturating_sub(TELLING_PARTS).max(1)).collect();
        // The number keeps the kernel folders of two roots apart. The named files of one folder share theirs.
        let home = if root.real.is_dir() { &root.real } else { atomic::folder_of(&root.real) };
        let next_number = numbers.len();
        let key = Path::new(&numbers.entry(home).or_insert(next_number).to_string()).join(tail);
        let has_vanished = |error: &ListError| error.cause.kind() == io::ErrorKind::NotFound && error.path != root.real;
        folder::entries(&root.real).filter(move |found| !found.as_ref().is_err_and(has_vanished)).map(move |on_disk| {
            let on_disk = on_disk?;
            let (shown, key) = (os::slashed(&on_disk.path_under(&root.given)), os::slashed(&on_disk.path_under(&key)));
            Ok(InputEntry { on_disk, shown, key })
        })
    })
}

/// What the names and sizes under the roots tell.
pub struct Overview<'a> {
    pub roles: Roles<'a>,
    /// The size of all files.
    pub size: u64,
    /// All folders as they were, in the order of their paths, so each comes before those in it.
    pub folders: Vec<InputEntry>,
    /// All else as it was. What appears later is not the run's business.
    pub files: Vec<InputEntry>,
    /// The temporary files and folders of this program, with all that is in them.
    pub temporaries: Vec<InputEntry>,
    /// For the name under which a file with hard links is worked on, its other names that stay.
    pub other_names: HashMap<PathBuf, Vec<InputEntry>>,
    /// Every name of such a file but that one.
    pub followers: HashSet<PathBuf>,
}

/// The overview, and what there is to say already.
pub fn survey<'a>(roots: &[Root], options: &ShrinkOptions<'a>) -> Result<(Overview<'a>, ShrinkStats)> {
    let mut survey = RoleSurvey::default();
    let mut outside_links = ShrinkStats::default();
    let mut size = 0;
    let (mut folders, mut files, mut temporaries) = (Vec::new(), Vec::new(), Vec::new());
    let mut searched_for_runtime = HashSet::new();
    let mut shared: HashMap<FileId, Vec<InputEntry>> = HashMap::new();
    for entry in under(roots) {
        let entry = entry?;
        let name = SurveyedName { key: &entry.key, shown: &entry.shown };
        if entry.on_disk.is_temporary() {
            temporaries.push(entry);
            continue;
        }
        if entry.on_disk.metadata.is_dir() {
            folders.push(entry);
            continue;
        }
        if entry.on_disk.metadata.is_symlink() {
            survey.add(name);
            survey.add_link(name, &os::slashed(&fs::read_link(&entry.on_disk.path)?));
            if leads_outside(&entry, roots) {
                outside_links.skipped.about(&entry.shown, "a link that leads out of the folder is not followed");
            }
        } else if entry.on_disk.metadata.is_file() {
            // A named file is never dropped, so it makes no kernel folder.
            if !entry.on_disk.is_root() {
                survey.add(name);
            } else if searched_for_runtime.insert(atomic::folder_of(&entry.on_disk.path).to_owned()) {
                add_runtime_beside(&entry, &mut survey);
            }
            survey.add_library(name.key, || Span::open(&entry.on_disk.path).ok());
            size += entry.on_disk.metadata.len();
            if let Some(file) = FileId::of(&entry.on_disk.metadata) {
                shared.entry(file).or_default().push(entry.clone());
            }
        } else {
            ensure!(!entry.on_disk.is_root(), "{}: not a regular file or a folder", entry.shown);
        }
        files.push(entry);
    }
    let (roles, mut stats) = survey.finish(options);
    stats.add(outside_links);
    let (other_names, followers) = Default::default();
    let mut overview = Overview { roles, size, folders, files, temporaries, other_names, followers };
    for names in shared.into_values() {
        overview.add_hard_links(names, options);
    }
    Ok((overview, stats))
}

/// Takes in the HIP runtime in the folder of a file that the user has named.
fn add_runtime_beside(file: &InputEntry, survey: &mut RoleSurvey) {
    let folder = atomic::folder_of(&file.on_disk.path);
    for name in folders::names_in(folder) {
        let (path, name) = (folder.join(&name), os::show(&name));
        if rocm::is_runtime(&name) && path.is_file() {
            survey.add_library(&format!("{}/{name}", paths::folder_of(&file.key)), || Span::open(&path).ok());
        }
    }
}

fn leads_outside(link: &InputEntry, roots: &[Root]) -> bool {
    dunce::canonicalize(&link.on_disk.path).is_ok_and(|target| !roots.iter().any(|root| target.starts_with(&root.real)))
}

impl Overview<'_> {
    pub fn role(&self, entry: &InputEntry) -> Role {
        if !entry.on_disk.is_root() {
            return self.roles.role(&entry.key);
        }
        let is_kernel_file = entry.on_disk.metadata.is_file() && kernel_dir::blas_folder(&entry.key).is_some();
        if is_kernel_file { Role::KernelFile } else { Role::Named }
    }

    /// The folder that holds an entry; `None` for a root.
    pub fn folder_of(&self, entry: &InputEntry) -> Option<&InputEntry> {
        let parent = entry.on_disk.path.parent()?;
        let index = self.folders.binary_search_by(|folder| folder.on_disk.path.as_path().cmp(parent)).ok()?;
        self.folders.get(index)
    }

    fn add_hard_links(&mut self, mut names: Vec<InputEntry>, options: &ShrinkOptions) {
        // A name that must stay as it is decides for all, and one that is dropped for none.
        names.sort_by_key(|name| (self.role(name).is_dropped(options), self.role(name) != Role::Untouchable));
        let mut others = names.split_off(1);
        self.size -= others.iter().map(|name| name.on_disk.metadata.len()).sum::<u64>();
        self.followers.extend(others.iter().map(|name| name.on_disk.path.clone()));
        others.retain(|name| !self.role(name).is_dropped(options));
        self.other_names.insert(names.remove(0).on_disk.path, others);
    }
}

/// Fails on a name that is neither a known GPU nor in the input. It is probably a typo, and the code of the GPU
/// that was meant would be dropped.
pub fn check_gpu_names(keep: &[Target], paths: &[PathBuf]) -> Result<()> {
    let is_known = |name: &str| code_object::is_known_processor(name) || target::is_spirv(name);
    let mut unknown: Vec<&str> = keep.iter().map(|gpu| gpu.processor.as_str()).filter(|name| !is_known(name)).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    let mut found = |arch: &str| unknown.retain(|name| target::processor_of(arch) != *name);
    let mut visit = |event: WalkEvent| {
        let WalkEvent::File(file) = event else { return };
        if kernel_dir::blas_folder(&file.path).is_some() {
            kernel_dir::archs_in_name(paths::name_of(&file.path)).iter().for_each(|arch| found(arch));
        }
        // A file that cannot be read is reported when it is shrunk.
        let _ = find::gpu_code(file.format, &file.data, &mut |code| {
            if let Code::Bundle(bundle) = code {
                bundle.device_entries().for_each(|entry| found(&entry.arch()));
            }
            Ok(())
        });
    };
    let mut walker = Walker::new(&mut visit);
    paths.iter().for_each(|path| walker.input(path));
    match unknown.first() {
        None => Ok(()),
        Some(name) => {
            bail!("--keep-arch: {name} is no known GPU, and the input has no code for it; check the spelling")
        }
    }
}
