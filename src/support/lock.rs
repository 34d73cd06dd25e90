//! Lock files, by which guards count each other and take turns. The system releases a lock when its holder dies.

use std::fs::{self, File};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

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

/// Takes the file's lock, for work that is only wasteful if it is done side by side. So it gives up after a time.
pub fn wait_for_turn(path: &Path, patience: Duration) -> Option<File> {
    let file = open(path)?;
    let started = Instant::now();
    while is_taken_by_others(&file) && started.elapsed() < patience {
        thread::sleep(Duration::from_millis(20));
    }
    Some(file)
}
