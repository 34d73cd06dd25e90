//! From a closure to files in the release folder: which to write, and writing them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use indicatif::ProgressBar;

use super::closure::Closure;
use super::index::{Linked, file_name};
use super::search_paths::{self, OwnEdit};
use super::shrunk_copy::{self, Kinship};
use crate::gpu::target::Target;
use crate::support::atomic::{self, AtomicFile};
use crate::support::folders;
use crate::support::phrases;
use crate::support::span::Span;
use crate::support::{key, os, progress};

/// What is at a copy's destination already, from the least work to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyState {
    /// The same file, or one that has been edited or shrunk since it was copied.
    Same,
    /// Nothing, or nothing that would be lost.
    Absent,
    Differs,
}

/// One file to bring from ROCm.
#[derive(Clone, Debug)]
pub struct FileCopy {
    pub from: PathBuf,
    pub to: PathBuf,
    pub size: u64,
    pub state: CopyState,
    /// The name under which the same library is stored already.
    pub link_to: Option<String>,
    /// The folder of kernels or other data that it goes to; `None` for a library.
    pub data_folder: Option<String>,
    /// The search path that it is to be given.
    pub search_path: Option<Vec<u8>>,
}

/// All that `gather` is to do, and what it cannot.
#[derive(Debug, Default)]
pub struct Copies {
    /// The libraries, in the closure's order, and then their data.
    pub files: Vec<FileCopy>,
    pub own_edits: Vec<OwnEdit>,
    /// The data of the release's own libraries, which is where it belongs.
    pub in_place: Vec<PathBuf>,
    /// The libraries and kernel files that are nowhere.
    pub missing: Vec<Missing>,
    /// The folders of data that lie outside the folder of the library that reads them.
    pub outer_folders: BTreeSet<String>,
    pub notices: Vec<String>,
}

#[derive(Debug)]
pub struct Missing {
    pub what: String,
    /// Why it matters.
    pub why: String,
}

impl FileCopy {
    pub fn new(from: &Path, to: PathBuf, gpus: &[Target]) -> Result<FileCopy> {
        let source = Span::open(from).with_context(|| os::show(from))?;
        // A link into ROCm has the right bytes today, and none once the folder is moved.
        let leads_elsewhere = fs::read_link(&to).is_ok_and(|target| target.components().count() > 1);
        let state = match Span::open(&to).map(|there| shrunk_copy::kinship(&source, &there, gpus)) {
            Ok(Kinship::Copy) if !leads_elsewhere => CopyState::Same,
            Ok(Kinship::Copy | Kinship::PrunedCopy) => CopyState::Absent,
            _ if to.symlink_metadata().is_ok() => CopyState::Differs,
            _ => CopyState::Absent,
        };
        let (link_to, data_folder, search_path) = Default::default();
        Ok(FileCopy { from: from.to_owned(), to, size: source.len(), state, link_to, data_folder, search_path })
    }

    /// Writes it atomically. If it cannot be given its search path it goes without, and the result is a notice.
    fn write(&self, bar: &ProgressBar) -> Result<Option<String>> {
        fs::create_dir_all(atomic::folder_of(&self.to)).with_context(|| atomic::cannot_write(&self.to))?;
        #[cfg(unix)]
        if let Some(target) = &self.link_to {
            return atomic::link(Path::new(target), &self.to).map(|()| None);
        }
        let from = if self.state == CopyState::Same { &self.to } else { &self.from };
        let (content, notice) = match search_paths::edited(from, self.search_path.as_deref()) {
            Ok(content) => (content, None),
            Err(error) => (Span::open(from).with_context(|| os::show(from))?, Some(cannot_edit(&self.to, &error))),
        };
        let output = AtomicFile::replacing(&self.to)?;
        content.write_to(&mut bar.wrap_write(&output.file)).with_context(|| atomic::cannot_write(&self.to))?;
        // Windows does not replace a file that is open.
        drop(content);
        output.commit(Some(fs::metadata(from)?.permissions()))?;
        Ok(notice)
    }
}

fn cannot_edit(path: &Path, error: &Error) -> String {
    format!("{} cannot be given a search path: {error:#}", os::show(path))
}

/// Decides which libraries to write. It reads both sides, and writes nothing.
pub fn plan(closure: &Closure, destination: &Path, gpus: &[Target]) -> Result<Copies> {
    let mut copies = Copies::default();
    for (name, names) in &closure.missing {
        copies.missing.push(Missing { what: name.clone(), why: format!("needed by {}", phrases::first_few(names)) });
    }
    let present_by_lower_name: BTreeMap<String, PathBuf> =
        folders::paths_in(destination).map(|path| (file_name(&path).to_lowercase(), path)).collect();
    for (name, Linked { path, imports, .. }) in &closure.libraries {
        let to = match present_by_lower_name.get(&name.to_lowercase()) {
            // To Windows, a file whose name differs in case is this file.
            Some(present) if imports.platform.is_windows() => present.clone(),
            _ => destination.join(name),
        };
        copies.files.push(FileCopy::new(path, to, gpus)?);
    }
    if cfg!(unix) {
        let libraries = copies.files.iter_mut().zip(closure.libraries.values());
        link_duplicates(libraries.filter(|(_, library)| !library.imports.platform.is_windows()).map(|(copy, _)| copy))?;
    }
    for link in &closure.outside_links {
        let why = "it is a link that will break once the folder is moved; put the file in its place".to_owned();
        copies.missing.push(Missing { what: os::slashed(link), why });
    }
    Ok(copies)
}

/// Makes a link of each copy that has the bytes of an earlier one.
fn link_duplicates<'a>(copies: impl Iterator<Item = &'a mut FileCopy>) -> Result<()> {
    let mut by_size: BTreeMap<u64, Vec<&mut FileCopy>> = BTreeMap::new();
    for copy in copies {
        by_size.entry(copy.size).or_default().push(copy);
    }
    for same_size in by_size.into_values().filter(|copies| copies.len() > 1) {
        let mut first_names: BTreeMap<String, String> = BTreeMap::new();
        for copy in same_size {
            match first_names.entry(key::sha256(&copy.from)?) {
                Entry::Vacant(first) => _ = first.insert(file_name(&copy.to)),
                Entry::Occupied(first) => {
                    copy.link_to = Some(first.get().clone());
                    copy.size = 0;
                }
            }
        }
    }
    Ok(())
}

/// Writes the files that are not up to date, and then edits the release's own.
pub fn carry_out(copies: &mut Copies) -> Result<()> {
    let pending = || copies.files.iter().filter(|copy| copy.state != CopyState::Same || copy.search_path.is_some());
    let bar: ProgressBar = progress::bar("copying", Some(pending().map(|copy| copy.size).sum()));
    for copy in pending() {
        copies.notices.extend(copy.write(&bar)?);
    }
    copies.own_edits.retain(|edit| {
        edit.carry_out().map_err(|error| copies.notices.push(cannot_edit(Path::new(&edit.shown), &error))).is_ok()
    });
    Ok(())
}
