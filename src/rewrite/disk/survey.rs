//! Looks at every name before anything is written.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::entries::{self, Entry, Root};
use crate::formats::kernel_folders;
use crate::formats::walk::SharedFile;
use crate::rewrite::account::Account;
use crate::rewrite::input::Role;
use crate::rewrite::options::Options;
use crate::rewrite::plan::{Name, Plan, Survey};
use crate::support::os;
use crate::support::span::Span;

/// What the names and sizes under the roots tell.
pub struct Overview<'a> {
    pub plan: Plan<'a>,
    /// The size of all files.
    pub size: u64,
    /// All folders as they were, in the order of their paths, so each comes before those in it.
    pub folders: Vec<Entry>,
    /// For the name under which a file with hard links is worked on, its other names that stay.
    pub other_names: HashMap<PathBuf, Vec<Entry>>,
    /// Every name of such a file but that one.
    pub followers: HashSet<PathBuf>,
}

/// The overview, and what there is to say already.
pub fn survey<'a>(roots: &[Root], options: &Options<'a>) -> Result<(Overview<'a>, Account)> {
    let mut survey = Survey::default();
    let mut outside_links = Account::default();
    let mut size = 0;
    let mut folders = Vec::new();
    let mut shared: HashMap<SharedFile, Vec<Entry>> = HashMap::new();
    for entry in entries::under(roots) {
        let entry = entry?;
        let name = Name { key: &entry.key, shown: &entry.shown };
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
            if let Some(file) = SharedFile::of(&entry.metadata) {
                shared.entry(file).or_default().push(entry);
            }
        } else {
            ensure!(!entry.is_root(), "{}: not a regular file or a folder", entry.shown);
        }
    }
    let (plan, mut account) = survey.finish(options);
    account.add(outside_links);
    let mut overview = Overview { plan, size, folders, other_names: HashMap::new(), followers: HashSet::new() };
    for names in shared.into_values() {
        overview.add_hard_links(names, options);
    }
    Ok((overview, account))
}

fn leads_outside(link: &Entry, roots: &[Root]) -> bool {
    dunce::canonicalize(&link.path).is_ok_and(|target| !roots.iter().any(|root| target.starts_with(&root.real)))
}

impl Overview<'_> {
    pub fn role(&self, entry: &Entry) -> Role {
        if !entry.is_root() {
            return self.plan.role(&entry.key);
        }
        let is_kernel_file = entry.metadata.is_file() && kernel_folders::blas_folder(&entry.key).is_some();
        if is_kernel_file { Role::KernelFile } else { Role::Named }
    }

    /// The folder that holds an entry; `None` for a root.
    pub fn folder_of(&self, entry: &Entry) -> Option<&Entry> {
        let parent = entry.path.parent()?;
        let index = self.folders.binary_search_by(|folder| folder.path.as_path().cmp(parent)).ok()?;
        self.folders.get(index)
    }

    fn add_hard_links(&mut self, mut names: Vec<Entry>, options: &Options) {
        // A name that must stay as it is decides for all, and one that is dropped for none.
        names.sort_by_key(|name| (self.role(name).is_dropped(options), self.role(name) != Role::Untouchable));
        let mut others = names.split_off(1);
        self.size -= others.iter().map(|name| name.metadata.len()).sum::<u64>();
        self.followers.extend(others.iter().map(|name| name.path.clone()));
        others.retain(|name| !self.role(name).is_dropped(options));
        self.other_names.insert(names.remove(0).path, others);
    }
}
