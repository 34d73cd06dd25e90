//! The one way to write a file: under no name or a temporary one, then renamed into place.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::os;
use super::replace::{self, Outcome};
use super::temporary::Temporary;
pub use super::temporary::is_temporary;

/// A file that takes its name on `commit`, and leaves no trace if dropped before.
pub struct AtomicFile {
    pub file: File,
    /// Its name so far. `None` while the file has no name at all, so that not even SIGKILL leaves it behind.
    temporary: Option<Temporary>,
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
                let temporary = Temporary::beside(destination);
                let file = File::create_new(&temporary.path).with_context(|| cannot_write(destination))?;
                (file, Some(temporary))
            }
        };
        Ok(AtomicFile { file, temporary, destination: destination.to_owned() })
    }

    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// Gives the file its name, and these permissions in place of the default ones.
    pub fn commit(self, permissions: Option<Permissions>) -> Result<()> {
        if let Some(permissions) = permissions {
            self.file.set_permissions(permissions).with_context(|| cannot_write(&self.destination))?;
        }
        self.close()?.commit()
    }

    /// Ends the writing.
    pub fn close(self) -> Result<FinishedFile> {
        let AtomicFile { file, temporary, destination } = self;
        match temporary {
            Some(temporary) => Ok(FinishedFile { temporary, destination }),
            None => FinishedFile::make(&destination, |path| nameless::link(&file, path)),
        }
    }
}

/// A whole file or link that still has a temporary name.
pub struct FinishedFile {
    temporary: Temporary,
    destination: PathBuf,
}

impl FinishedFile {
    fn make(destination: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<FinishedFile> {
        let temporary = Temporary::beside(destination);
        make(&temporary.path).with_context(|| cannot_write(destination))?;
        Ok(FinishedFile { temporary, destination: destination.to_owned() })
    }

    /// The same file, on its way to a second name.
    pub fn hard_link(&self, destination: &Path) -> Result<FinishedFile> {
        FinishedFile::make(destination, |path| fs::hard_link(&self.temporary.path, path))
    }

    fn commit(self) -> Result<()> {
        fs::rename(&self.temporary.path, &self.destination).with_context(|| cannot_write(&self.destination))
    }

    /// Gives it its name if what has that name is still as `listed`, or with no listing if nothing has it.
    pub fn commit_over(self, listed: Option<&Metadata>) -> Result<Outcome> {
        replace::replace(&self.temporary, &self.destination, listed).with_context(|| cannot_write(&self.destination))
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
    FinishedFile::make(destination, |path| std::os::unix::fs::symlink(target, path))?.commit()
}

/// The context for any error in writing a file.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (its folder must exist, be writable and have room)", os::show(path))
}

/// The folder that holds a file; `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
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
