//! Lock files, by which guards count each other and take turns. The system releases a lock when its holder dies.

use std::fs::{self, File};
use std::path::Path;

use super::atomic;

/// Opens a lock file without taking its lock, and makes the file and its folder if need be.
pub fn open(path: &Path) -> Option<File> {
    fs::create_dir_all(atomic::folder_of(path)).ok()?;
    File::options().write(true).create(true).truncate(false).open(path).ok()
}

/// Takes the file's lock, unless another has it.
pub fn is_taken_by_others(file: &File) -> bool {
    matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))
}
