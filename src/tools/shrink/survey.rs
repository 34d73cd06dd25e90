//! Looks at every name before anything is written.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::container::roles::{RoleSurvey, Roles, SurveyedName};
use crate::container::walk::FileId;
use crate::gpu::kernel_dir;
use crate::repack::Role;
use crate::repack::options::ShrinkOptions;
use crate::repack::stats::ShrinkStats;
use crate::support::span::Span;
use crate::support::{atomic, os};

/// What the names and sizes under the roots tell.
pub struct Overview<'a> {
    pub plan: Roles<'a>,
    /// The size of all files.
    pub size: u64,
    /// All folders as they were, in the order of their paths, so each comes before those in it.
    pub folders: Vec<InputEntry>,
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
    let mut folders = Vec::new();
    let mut shared: HashMap<FileId, Vec<InputEntry>> = HashMap::new();
    for entry in under(roots) {
        let entry = entry?;
        let name = SurveyedName { key: &entry.key, shown: &entry.shown };
        if entry.metadata.is_dir() {
            folders.push(entry);
        } else if entry.metadata.is_symlink() {
            survey.add(name);
            survey.add_link(name, &os::slashed(&fs::read_link(&entry.path)?));
            if leads_outside(&entry, roots) {
                outside_links.skipped.about(&entry.shown, "a link that leads out of the folder is not followed");
            }
        } else if entry.metadata.is_file() && !entry.is_leftover() {
            // A named file is never dropped, so it makes no kernel folder.
            if !entry.is_root() {
                survey.add(name);
            }
            survey.add_library(name, || Span::open(&entry.path).ok());
            size += entry.metadata.len();
            if let Some(file) = FileId::of(&entry.metadata) {
                shared.entry(file).or_default().push(entry);
            }
        } else {
            ensure!(!entry.is_root(), "{}: not a regular file or a folder", entry.shown);
        }
    }
    let (plan, mut stats) = survey.finish(options);
    stats.add(outside_links);
    let mut overview = Overview { plan, size, folders, other_names: HashMap::new(), followers: HashSet::new() };
    for names in shared.into_values() {
        overview.add_hard_links(names, options);
    }
    Ok((overview, stats))
}

fn leads_outside(link: &InputEntry, roots: &[Root]) -> bool {
    dunce::canonicalize(&link.path).is_ok_and(|target| !roots.iter().any(|root| target.starts_with(&root.real)))
}

impl Overview<'_> {
    pub fn role(&self, entry: &InputEntry) -> Role {
        if !entry.is_root() {
            return self.plan.role(&entry.key);
        }
        let is_kernel_file = entry.metadata.is_file() && kernel_dir::blas_folder(&entry.key).is_some();
        if is_kernel_file { Role::KernelFile } else { Role::Named }
    }

    /// The folder that holds an entry; `None` for a root.
    pub fn folder_of(&self, entry: &InputEntry) -> Option<&InputEntry> {
        let parent = entry.path.parent()?;
        let index = self.folders.binary_search_by(|folder| folder.path.as_path().cmp(parent)).ok()?;
        self.folders.get(index)
    }

    fn add_hard_links(&mut self, mut names: Vec<InputEntry>, options: &ShrinkOptions) {
        // A name that must stay as it is decides for all, and one that is dropped for none.
        names.sort_by_key(|name| (self.role(name).is_dropped(options), self.role(name) != Role::Untouchable));
        let mut others = names.split_off(1);
        self.size -= others.iter().map(|name| name.metadata.len()).sum::<u64>();
        self.followers.extend(others.iter().map(|name| name.path.clone()));
        others.retain(|name| !self.role(name).is_dropped(options));
        self.other_names.insert(names.remove(0).path, others);
    }
}

/// How many of a root's own last parts can belong to a kernel folder's path, as in `rocblas/2.47.0/library/gfx942`.
const TELLING_PARTS: usize = 4;

/// A path that the user named.
pub struct Root {
    given: PathBuf,
    /// Its absolute path, with no links in it.
    pub real: PathBuf,
}

/// A root, or something under one.
#[derive(Clone)]
pub struct InputEntry {
    pub path: PathBuf,
    /// Its path from its root.
    pub relative: PathBuf,
    /// Its path as messages show it.
    pub shown: String,
    /// Its [key](crate::container::roles::SurveyedName::key) in the plan.
    pub key: String,
    pub metadata: Metadata,
}

/// The roots, without those that another one covers. `lib*.so*` names most libraries three times.
pub fn roots(paths: &[PathBuf]) -> Result<Vec<Root>> {
    let mut roots = Vec::new();
    for given in paths {
        roots
            .push(Root { given: given.clone(), real: dunce::canonicalize(given).with_context(|| os::slashed(given))? });
    }
    roots.sort_by(|one, other| one.real.cmp(&other.real));
    roots.dedup_by(|later, earlier| later.real.starts_with(&earlier.real));
    Ok(roots)
}

/// Each root and all that is under it, in the order of their names, with a folder before its contents.
pub fn under(roots: &[Root]) -> impl Iterator<Item = Result<InputEntry>> {
    roots.iter().enumerate().flat_map(|(index, root)| {
        let own_parts = root.real.components().count();
        let tail: PathBuf = root.real.components().skip(own_parts.saturating_sub(TELLING_PARTS).max(1)).collect();
        // The number keeps the kernel folders of two roots apart.
        let key = Path::new(&index.to_string()).join(tail);
        WalkDir::new(&root.real).sort_by_file_name().into_iter().map(move |found| {
            let found = found?;
            let relative = found.path().strip_prefix(&root.real)?.to_owned();
            let from = |start: &Path| os::slashed(&joined(start, &relative));
            let (shown, key) = (from(&root.given), from(&key));
            Ok(InputEntry {
                metadata: found.path().symlink_metadata().with_context(|| shown.clone())?,
                path: found.into_path(),
                relative,
                shown,
                key,
            })
        })
    })
}

/// Like `join`, but with no separator at the end if `relative` is empty.
pub fn joined(start: &Path, relative: &Path) -> PathBuf {
    if relative.as_os_str().is_empty() { start.to_owned() } else { start.join(relative) }
}

impl InputEntry {
    pub fn is_root(&self) -> bool {
        self.relative.as_os_str().is_empty()
    }

    /// Whether a killed run left it behind.
    pub fn is_leftover(&self) -> bool {
        !self.is_root() && self.metadata.is_file() && self.path.file_name().is_some_and(atomic::is_temporary)
    }
}
