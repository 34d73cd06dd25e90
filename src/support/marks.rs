//! Marks on paths, by which one process tells others what it is doing. They leave nothing on disk, and end with the
//! process however that ends. They hinder no other program.

use std::io;
use std::path::Path;

use super::key::Key;

/// The marks that one owner has set. They are gone once this is dropped.
#[derive(Default)]
pub struct Marks(system::Marks);

#[derive(Clone, Copy, Debug)]
pub enum Mark {
    Written,
    Read,
    /// Something in this folder, at any depth, is being written.
    WrittenBelow,
    ReadBelow,
}

impl Marks {
    /// The path need not exist, but its folder must. Where the system cannot keep a mark, none is set.
    pub fn set(&mut self, path: &Path, mark: Mark) {
        let _ = self.0.set(path, mark);
    }

    /// Whether another owner has set this mark, in this process or another. An error means that it is not known.
    pub fn is_set_by_another(&self, path: &Path, mark: Mark) -> io::Result<bool> {
        self.0.is_set_by_another(path, mark)
    }
}

fn digest(name: &std::ffi::OsStr, mark: Mark) -> String {
    let mut key = Key::default();
    key.add(&format!("{mark:?}"), name);
    key.finish()
}

/// A mark is a shared lock on one byte of the folder that holds the path. So it is seen from another container too, and
/// it does not meet `flock`, with which a script may have locked the same folder.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod system {
    use std::collections::HashMap;
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use super::{Mark, digest};
    use crate::support::atomic::folder_of;

    /// Each folder takes a file descriptor, of which a process may have as few as 1024.
    const MAX_FOLDERS: usize = 256;

    #[derive(Default)]
    pub struct Marks(HashMap<PathBuf, File>);

    impl Marks {
        pub fn set(&mut self, path: &Path, mark: Mark) -> io::Result<()> {
            let folder = folder_of(path);
            if !self.0.contains_key(folder) && self.0.len() < MAX_FOLDERS {
                self.0.insert(folder.to_owned(), File::open(folder)?);
            }
            let folder = self.0.get(folder).ok_or(io::ErrorKind::QuotaExceeded)?;
            lock(folder, libc::F_OFD_SETLK, libc::F_RDLCK, path, mark).map(drop)
        }

        pub fn is_set_by_another(&self, path: &Path, mark: Mark) -> io::Result<bool> {
            // The locks of the descriptor that asks are not reported.
            let folder = folder_of(path);
            let folder = self.0.get(folder).map_or_else(|| File::open(folder), File::try_clone)?;
            Ok(lock(&folder, libc::F_OFD_GETLK, libc::F_WRLCK, path, mark)? != libc::F_UNLCK)
        }
    }

    /// Takes or tests a lock on the mark's byte, and returns the kind of lock that the kernel answers with.
    fn lock(folder: &File, command: i32, kind: i32, path: &Path, mark: Mark) -> io::Result<i32> {
        let number = u64::from_str_radix(&digest(path.file_name().unwrap_or_default(), mark), 16).unwrap_or_default();
        let mut range = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: (number >> 2) as i64,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and both commands take a pointer to one `flock`, which outlives the call.
        match unsafe { libc::fcntl(folder.as_raw_fd(), command, &raw mut range) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(range.l_type.into()),
        }
    }
}

/// A mark is an event that is named after the path, and lasts while a handle to it is open.
#[cfg(windows)]
mod system {
    use std::collections::HashMap;
    use std::os::windows::io::{HandleOrNull, OwnedHandle};
    use std::path::Path;
    use std::{io, ptr};

    use windows_sys::Win32::System::Threading::{CreateEventW, OpenEventW, SYNCHRONIZATION_SYNCHRONIZE};

    use super::{Mark, digest};
    use crate::support::atomic::folder_of;

    /// By its name, each event and whether another owner had made it already.
    #[derive(Default)]
    pub struct Marks(HashMap<Vec<u16>, (OwnedHandle, bool)>);

    impl Marks {
        pub fn set(&mut self, path: &Path, mark: Mark) -> io::Result<()> {
            let name = event_name(path, mark)?;
            // SAFETY: the name ends in a zero, and the result is null or a handle that nothing else owns.
            let event = unsafe { HandleOrNull::from_raw_handle(CreateEventW(ptr::null(), 0, 0, name.as_ptr())) };
            let status = io::Error::last_os_error();
            let was_there = status.kind() == io::ErrorKind::AlreadyExists;
            self.0.entry(name).or_insert((OwnedHandle::try_from(event).map_err(|_| status)?, was_there));
            Ok(())
        }

        pub fn is_set_by_another(&self, path: &Path, mark: Mark) -> io::Result<bool> {
            let name = event_name(path, mark)?;
            if let Some((_, was_there)) = self.0.get(&name) {
                return Ok(*was_there);
            }
            // SAFETY: the name ends in a zero, and the result is null or a handle that nothing else owns.
            let event =
                unsafe { HandleOrNull::from_raw_handle(OpenEventW(SYNCHRONIZATION_SYNCHRONIZE, 0, name.as_ptr())) };
            let status = io::Error::last_os_error();
            // Another user's event cannot be opened.
            Ok(OwnedHandle::try_from(event).is_ok() || status.kind() != io::ErrorKind::NotFound)
        }
    }

    fn event_name(path: &Path, mark: Mark) -> io::Result<Vec<u16>> {
        let real = dunce::canonicalize(folder_of(path))?.join(path.file_name().unwrap_or_default());
        let name = format!("Global\\hipcc-guard-{}\0", digest(&real.as_os_str().to_ascii_lowercase(), mark));
        Ok(name.encode_utf16().collect())
    }
}

#[cfg(not(any(windows, all(target_os = "linux", target_pointer_width = "64"))))]
mod system {
    use std::{io, path::Path};

    use super::Mark;

    #[derive(Default)]
    pub struct Marks;

    impl Marks {
        pub fn set(&mut self, _path: &Path, _mark: Mark) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn is_set_by_another(&self, _path: &Path, _mark: Mark) -> io::Result<bool> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}
