//! The one way to write a file: under no name or a temporary one, then renamed into place.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::{Builder, TempPath};

/// A file that takes its name on `commit`, and leaves no trace if dropped before.
pub struct AtomicFile {
    pub file: File,
    /// `None` while the file has no name at all, so that not even SIGKILL leaves it behind.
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

pub fn write(destination: &Path, content: &[u8]) -> Result<()> {
    let mut output = AtomicFile::create(destination)?;
    output.file.write_all(content).with_context(|| cannot_write(destination))?;
    output.commit(None)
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

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (its folder must exist, be writable and have room)", crate::support::os::show(path))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn names() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".hipcc-guard-");
    builder
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::ffi::CString;
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    use std::path::Path;

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub fn open(folder: &Path) -> Option<File> {
        let file: File = File::options().read(true).write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        let (from, to) = (CString::new(handle(file))?, CString::new(crate::support::os::bytes(path))?);
        // SAFETY: both strings are NUL-terminated and outlive the call.
        let status: i32 = unsafe {
            libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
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
