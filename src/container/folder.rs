//! Folders on disk: the one listing of what is under a path, and the folder that a copy is written to.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use anyhow::{Context, Error, Result, bail, ensure};
use walkdir::WalkDir;

use crate::support::refusal::Refusal;
use crate::support::replace::{self, Outcome};
use crate::support::temporary::{self, Temporary};
use crate::support::{atomic, os};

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

    /// Whether it is a guard's temporary file or folder, or lies in one.
    pub fn is_temporary(&self) -> bool {
        self.relative.iter().any(temporary::is_temporary)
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

/// The absolute path of an output, with no links in it. Only its folder need exist.
pub fn real_output(output: &Path) -> Result<PathBuf> {
    let real = match (dunce::canonicalize(output), output.file_name()) {
        (Err(_), Some(name)) => dunce::canonicalize(atomic::folder_of(output)).map(|folder| folder.join(name)),
        (real, _) => real,
    };
    real.with_context(|| atomic::cannot_write(output))
}

/// The refusal for a name that another program has written, replaced or made since the run began.
pub fn changed_meanwhile(shown: &str) -> Error {
    let cause = "it changed while shrink ran, and is kept as it is now; try again when nothing writes to it";
    Refusal(format!("{shown}: {cause}")).into()
}

pub fn check_done(outcome: Outcome, shown: &str) -> Result<()> {
    if outcome == Outcome::Done { Ok(()) } else { Err(changed_meanwhile(shown)) }
}

/// A new folder is filled under a temporary name, and takes its own when it is whole. One that is there already, which
/// may be a mount point, is filled where it is.
pub struct OutputDir {
    real: PathBuf,
    temporary: Option<Temporary>,
    /// What it held when the run began, by the path from the folder.
    earlier: HashMap<PathBuf, Metadata>,
}

impl OutputDir {
    /// Prepares `output` for a copy of the folder `source`. Both paths must be real.
    pub fn prepare(source: &Path, output: &Path) -> Result<OutputDir> {
        ensure!(
            !output.starts_with(source) && !source.starts_with(output),
            "the input and the output must not lie in one another; name another folder, or give --in-place"
        );
        let real = output.to_owned();
        if real.symlink_metadata().is_err() {
            return Ok(OutputDir { real, temporary: Some(Temporary::beside(output)), earlier: HashMap::new() });
        }
        ensure!(real.is_dir(), "the input is a folder, so -o needs the name of one");
        Ok(OutputDir { real, temporary: None, earlier: list_earlier_copy(output, source)? })
    }

    /// Where the files are written.
    pub fn path(&self) -> &Path {
        self.temporary.as_ref().map_or(&self.real, |temporary| &temporary.path)
    }

    /// What had the place of an entry of the source when the run began.
    pub fn earlier(&self, entry: &FolderEntry) -> Option<&Metadata> {
        self.earlier.get(&entry.relative)
    }

    pub fn commit(self) -> Result<()> {
        let Some(temporary) = &self.temporary else { return Ok(()) };
        let outcome =
            replace::replace(temporary, &self.real, None).with_context(|| atomic::cannot_write(&self.real))?;
        check_done(outcome, &os::show(&self.real))
    }
}

impl Drop for OutputDir {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            // After a commit it is not there. If it stays, the next run clears it.
            let _ = temporary::remove_folder(&temporary.path);
        }
    }
}

/// Refuses a folder that holds anything which a copy of `source` would not, since that would pass for a part of it.
fn list_earlier_copy(folder: &Path, source: &Path) -> Result<HashMap<PathBuf, Metadata>> {
    let mut earlier = HashMap::new();
    let mut temporaries = Vec::new();
    for entry in entries(folder).skip(1) {
        let entry = entry?;
        match entry.path_under(source).symlink_metadata() {
            _ if entry.is_temporary() => temporaries.push(entry.path),
            Ok(original) if original.is_dir() == entry.metadata.is_dir() => {
                earlier.insert(entry.relative, entry.metadata);
            }
            _ => bail!("it holds {}, which the input does not; name a new or empty folder", os::show(&entry.relative)),
        }
    }
    for path in temporaries {
        temporary::clear(&path).with_context(|| atomic::cannot_write(&path))?;
    }
    Ok(earlier)
}
