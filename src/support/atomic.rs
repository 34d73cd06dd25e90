//! The one way to write a file: under no name or a temporary one, then renamed into place.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{Builder, TempPath};

use super::os;

/// How every temporary name begins.
pub const PREFIX: &str = ".hipcc-guard-";
/// How many random letters and digits follow it.
const RANDOM_LENGTH: usize = 6;

/// A file that takes its name on `commit`, and leaves no trace if dropped before.
pub struct AtomicFile {
    pub file: File,
    /// Its name so far. `None` while the file has no name at all, so that not even SIGKILL leaves it behind.
    temporary: Option<TempPath>,
    destination: PathBuf,
}

impl AtomicFile {
    /// A symbolic link at `destination` is followed, as it is by a plain write.
    pub fn create(destination: &Path) -> Result<AtomicFile> {
        match destination.is_symlink().then(|| fs::canonicalize(destination)) {
            Some(Ok(target)) => AtomicFile::replacing(&target),
            _ => AtomicFile::replacing(destination),
        }
    }

    /// A symbolic link at `destination` is replaced, so nothing outside its folder is written.
    pub fn replacing(destination: &Path) -> Result<AtomicFile> {
        let folder: &Path = folder_of(destination);
        let (file, temporary) = match nameless::open(folder) {
            Some(file) => (file, None),
            None => {
                let open = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
                let named = names().make_in(folder, open).with_context(|| cannot_write(destination))?;
                let (file, path) = named.into_parts();
                (file, Some(path))
            }
        };
        Ok(AtomicFile { file, temporary, destination: destination.to_owned() })
    }

    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Gives the file its name, and these permissions in place of the default ones.
    pub fn commit(self, permissions: Option<Permissions>) -> Result<()> {
        let AtomicFile { file, temporary, destination } = self;
        let finish = || -> io::Result<()> {
            if let Some(permissions) = permissions {
                file.set_permissions(permissions)?;
            }
            let temporary: TempPath = match temporary {
                Some(path) => path,
                None => names().make_in(folder_of(&destination), |path| nameless::link(&file, path))?.into_temp_path(),
            };
            drop(file);
            Ok(temporary.persist(&destination)?)
        };
        finish().with_context(|| cannot_write(&destination))
    }
}

/// Replaces a file with this content.
pub fn write(destination: &Path, content: &[u8]) -> Result<()> {
    let mut output = AtomicFile::create(destination)?;
    output.file.write_all(content).with_context(|| cannot_write(destination))?;
    output.commit(None)
}

/// The same, but a file that has this content already is not touched.
pub fn update(destination: &Path, content: &[u8]) -> Result<()> {
    if fs::read(destination).is_ok_and(|old| old == content) { Ok(()) } else { write(destination, content) }
}

/// Makes `destination` a symbolic link, whatever it was.
#[cfg(unix)]
pub fn link(target: &Path, destination: &Path) -> Result<()> {
    let make = || -> io::Result<()> {
        let link = names().make_in(folder_of(destination), |path| std::os::unix::fs::symlink(target, path))?;
        Ok(link.into_temp_path().persist(destination)?)
    };
    make().with_context(|| cannot_write(destination))
}

/// Makes `destination` another name for the file `existing`, whatever it was.
pub fn hard_link(existing: &Path, destination: &Path) -> Result<()> {
    let make = || -> io::Result<()> {
        let link = names().make_in(folder_of(destination), |path| fs::hard_link(existing, path))?;
        Ok(link.into_temp_path().persist(destination)?)
    };
    make().with_context(|| cannot_write(destination))
}

/// Whether this is the name of a temporary file. One stays behind if a process is killed just before it renames.
pub fn is_temporary(name: &OsStr) -> bool {
    let is_random = |rest: &[u8]| rest.len() == RANDOM_LENGTH && rest.iter().all(u8::is_ascii_alphanumeric);
    os::bytes(name).strip_prefix(PREFIX.as_bytes()).is_some_and(is_random)
}

/// The context for any error in writing a file.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (its folder must exist, be writable and have room)", os::show(path))
}

/// The folder that holds a file; `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(PREFIX).rand_bytes(RANDOM_LENGTH);
    builder
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    /// The only path that leads to a file with no name.
    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// A new file in `folder`, if its file system has nameless files and `/proc` is there to name them by.
    pub fn open(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?);
        Path::new(&handle(&file)).exists().then_some(file)
    }

    /// Gives such a file its first name.
    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use std::{fs::File, io, path::Path};

    pub fn open(_folder: &Path) -> Option<File> {
        None
    }

    pub fn link(_file: &File, _path: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
