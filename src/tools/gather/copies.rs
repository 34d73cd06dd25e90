//! From a closure to files in the release folder: which to write, and writing them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::BufRead;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use sha2::{Digest, Sha256};

use super::closure::Closure;
use super::index::{Linked, file_name};
use crate::support::atomic::{self, AtomicFile};
use crate::support::folders;
use crate::support::phrases;
use crate::support::span::Span;
use crate::support::{os, progress};

/// What is at a copy's destination already, from the least work to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CopyState {
    Same,
    Absent,
    Differs,
}

/// One file to bring from ROCm.
#[derive(Debug)]
pub struct FileCopy {
    pub from: PathBuf,
    pub to: PathBuf,
    pub size: u64,
    pub state: CopyState,
    /// The name under which the same library is stored already.
    pub link_to: Option<String>,
    /// The kernel folder that it goes to; `None` for a library.
    pub kernel_folder: Option<String>,
}

/// All that `gather` is to do, and what it cannot.
#[derive(Debug, Default)]
pub struct Copies {
    pub files: Vec<FileCopy>,
    /// The libraries and kernel files that are nowhere.
    pub missing: Vec<Missing>,
    /// The folders of kpack archives that lie outside the folder of the library that reads them.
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
    pub fn new(from: &Path, to: PathBuf) -> Result<FileCopy> {
        let source = Span::open(from).with_context(|| os::show(from))?;
        let state = match Span::open(&to) {
            Ok(there) if there.equals(&source)? => {
                // A link into ROCm has the right bytes today, and none once the folder is moved.
                let leads_elsewhere = fs::read_link(&to).is_ok_and(|target| target.components().count() > 1);
                if leads_elsewhere { CopyState::Absent } else { CopyState::Same }
            }
            _ if to.symlink_metadata().is_ok() => CopyState::Differs,
            _ => CopyState::Absent,
        };
        Ok(FileCopy { from: from.to_owned(), to, size: source.len(), state, link_to: None, kernel_folder: None })
    }
}

/// Decides which libraries to write. It reads both sides, and writes nothing.
pub fn plan(closure: &Closure, destination: &Path) -> Result<Copies> {
    let mut copies = Copies { notices: closure.notices.clone(), ..Copies::default() };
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
        copies.files.push(FileCopy::new(path, to)?);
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
        let mut first_names: BTreeMap<Vec<u8>, String> = BTreeMap::new();
        for copy in same_size {
            match first_names.entry(digest(&copy.from)?) {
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

fn digest(path: &Path) -> Result<Vec<u8>> {
    let mut reader = Span::open(path)?.buffered();
    let mut hash = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf().with_context(|| os::show(path))? {
        let length = chunk.len();
        hash.update(chunk);
        reader.consume(length);
    }
    Ok(hash.finalize().to_vec())
}

/// Writes the files that are not up to date, each one atomically.
pub fn carry_out(copies: &[FileCopy]) -> Result<()> {
    let pending = || copies.iter().filter(|copy| copy.state != CopyState::Same);
    let bar: ProgressBar = progress::bar("copying", Some(pending().map(|copy| copy.size).sum()));
    for copy in pending() {
        fs::create_dir_all(atomic::folder_of(&copy.to)).with_context(|| atomic::cannot_write(&copy.to))?;
        #[cfg(unix)]
        if let Some(target) = &copy.link_to {
            atomic::link(Path::new(target), &copy.to)?;
            continue;
        }
        let output = AtomicFile::replacing(&copy.to)?;
        Span::open(&copy.from)?
            .write_to(&mut bar.wrap_write(&output.file))
            .with_context(|| atomic::cannot_write(&copy.to))?;
        output.commit(Some(fs::metadata(&copy.from)?.permissions()))?;
    }
    Ok(())
}
