//! Folders on disk: the one listing of what is under a path, and the folder that a copy is written to.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use crate::support::{atomic, attributes, os};

/// A path that was listed, or something under it.
#[derive(Clone)]
pub struct FolderEntry {
    pub path: PathBuf,
    /// Its path from the one that was listed, for which it is empty.
    pub relative: PathBuf,
    pub metadata: Metadata,
}

/// Something that could not be listed.
#[derive(Debug)]
pub struct ListError {
    pub path: PathBuf,
    pub cause: io::Error,
}

/// `root` and all that is under it, in the order of their names, with a folder before its contents. The only link
/// that is followed is `root` itself.
pub fn entries(root: &Path) -> impl Iterator<Item = Result<FolderEntry, ListError>> {
    WalkDir::new(root).sort_by_file_name().into_iter().map(move |found| {
        let found = found.map_err(|error| ListError {
            path: error.path().unwrap_or(root).to_owned(),
            cause: error.into_io_error().unwrap_or_else(|| io::Error::other("its links form a loop")),
        })?;
        let metadata = if found.depth() == 0 { found.path().metadata() } else { found.path().symlink_metadata() };
        let path = found.into_path();
        match metadata {
            Ok(metadata) => {
                let relative = path.strip_prefix(root).unwrap_or(&path).to_owned();
                Ok(FolderEntry { path, relative, metadata })
            }
            Err(cause) => Err(ListError { path, cause }),
        }
    })
}

/// A file's own size, or the sum of a folder's files. Links add nothing, and hard links count once. What cannot be
/// read is left out.
pub fn size(root: &Path) -> u64 {
    let mut seen = HashSet::new();
    let files = entries(root).flatten().map(|entry| entry.metadata).filter(Metadata::is_file);
    let distinct = files.filter(|file| FileId::of(file).is_none_or(|id| seen.insert(id)));
    distinct.map(|file| file.len()).fold(0, u64::saturating_add)
}

impl FolderEntry {
    pub fn is_root(&self) -> bool {
        self.relative.as_os_str().is_empty()
    }

    /// Where it lies in a copy of the root that is at `copy`.
    pub fn path_under(&self, copy: &Path) -> PathBuf {
        if self.is_root() { copy.to_owned() } else { copy.join(&self.relative) }
    }

    /// Whether a killed run left it behind.
    pub fn is_leftover(&self) -> bool {
        !self.is_root() && self.metadata.is_file() && self.path.file_name().is_some_and(atomic::is_temporary)
    }
}

impl fmt::Display for ListError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", os::show(&self.path), self.cause)
    }
}

impl std::error::Error for ListError {}

/// What identifies a file that has several hard links.
#[derive(PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    /// `None` for a file with one name.
    #[cfg(unix)]
    pub fn of(metadata: &Metadata) -> Option<FileId> {
        use std::os::unix::fs::MetadataExt;
        (metadata.nlink() > 1).then(|| FileId { device: metadata.dev(), inode: metadata.ino() })
    }

    /// Always `None`, since the standard library does not tell hard links here.
    #[cfg(not(unix))]
    pub fn of(_metadata: &Metadata) -> Option<FileId> {
        None
    }
}

/// A new folder is filled under a hidden name, and takes its own when it is whole. One that is there already, which
/// may be a mount point, is filled where it is.
pub struct OutputDir {
    /// Where the files are written.
    pub path: PathBuf,
    /// The name that it is yet to take.
    final_name: Option<PathBuf>,
}

impl OutputDir {
    /// Prepares `output` for a copy of the folder `source`, whose path must be real.
    pub fn prepare(source: &Path, output: &Path) -> Result<OutputDir> {
        let shown = os::show(output);
        let is_there = output.symlink_metadata().is_ok();
        let real = match output.file_name() {
            Some(name) if !is_there => dunce::canonicalize(atomic::folder_of(output)).map(|folder| folder.join(name)),
            _ => dunce::canonicalize(output),
        };
        let real = real.with_context(|| atomic::cannot_write(output))?;
        ensure!(
            !real.starts_with(source) && !source.starts_with(&real),
            "{shown}: the input and the output must not lie in one another; name another folder, or give --in-place"
        );
        if is_there {
            ensure!(real.is_dir(), "{shown}: the input is a folder, so -o needs the name of one");
            check_is_earlier_copy(&real, source).context(shown)?;
            return Ok(OutputDir { path: real, final_name: None });
        }
        let mut hidden = os::concat(atomic::PREFIX, real.file_name().unwrap_or_default());
        hidden.push(".part");
        let path = real.with_file_name(hidden);
        if path.symlink_metadata().is_ok() {
            remove(&path).with_context(|| atomic::cannot_write(&path))?;
        }
        Ok(OutputDir { path, final_name: Some(real) })
    }

    pub fn commit(mut self) -> Result<()> {
        if let Some(name) = &self.final_name {
            fs::rename(&self.path, name).with_context(|| atomic::cannot_write(name))?;
            self.final_name = None;
        }
        Ok(())
    }
}

impl Drop for OutputDir {
    fn drop(&mut self) {
        if self.final_name.is_some() {
            // If this fails, the next run removes it.
            let _ = remove(&self.path);
        }
    }
}

/// Refuses a folder that holds anything which a copy of `source` would not, since that would pass for a part of it.
fn check_is_earlier_copy(folder: &Path, source: &Path) -> Result<()> {
    for entry in entries(folder).skip(1) {
        let entry = entry?;
        match entry.path_under(source).symlink_metadata() {
            Ok(original) if original.is_dir() == entry.metadata.is_dir() => {}
            _ if entry.path.file_name().is_some_and(atomic::is_temporary) => fs::remove_file(&entry.path)?,
            _ => bail!("it holds {}, which the input does not; name a new or empty folder", os::show(&entry.relative)),
        }
    }
    Ok(())
}

/// Removes a folder, even if some in it are read-only.
fn remove(folder: &Path) -> io::Result<()> {
    for entry in WalkDir::new(folder).follow_root_links(false).into_iter().flatten() {
        if entry.file_type().is_dir() {
            attributes::make_own_folder(entry.path())?;
        }
    }
    fs::remove_dir_all(folder)
}
