//! Temporary names beside a destination. A name proves by a checksum that the guard has made it, and a
//! [mark](super::marks) shows that its maker still runs. Only what has the one and lacks the other is cleared away.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::{fs, io, process};

use walkdir::WalkDir;

use super::atomic::folder_of;
use super::key::Key;
use super::marks::{Mark, Marks};
use super::{attributes, folders};

const PREFIX: &str = ".hipcc-guard-";
/// How many digits of a digest stand in a name.
const DIGEST_LENGTH: usize = 8;

/// A name that nothing has yet. A file that has it when this is dropped is removed, but not a folder.
pub struct Temporary {
    pub path: PathBuf,
    _in_use: Marks,
}

impl Temporary {
    /// The name is the prefix, a digest of the destination's name, a random number, and a digest of all that.
    pub fn beside(destination: &Path) -> Temporary {
        let stem = format!("{}{:016x}", start_for(destination), random());
        let path = folder_of(destination).join(format!("{stem}-{}", digest(stem.as_ref())));
        let mut in_use = Marks::default();
        in_use.set(&path, Mark::Written);
        Temporary { path, _in_use: in_use }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // Usually the file has been renamed. One that stays is cleared by a later run.
        let _ = fs::remove_file(&self.path);
    }
}

/// Differs from call to call, and from process to process.
pub fn random() -> u64 {
    RandomState::new().hash_one(process::id())
}

fn start_for(destination: &Path) -> String {
    format!("{PREFIX}{}-", digest(destination.file_name().unwrap_or_default()))
}

fn digest(text: &OsStr) -> String {
    let mut key = Key::default();
    key.add("temporary name", text);
    key.finish().chars().take(DIGEST_LENGTH).collect()
}

/// Whether this is the name of a [`Temporary`]. One stays behind if its process is killed.
pub fn is_temporary(name: &OsStr) -> bool {
    let parts = name.to_str().filter(|name| name.starts_with(PREFIX)).and_then(|name| name.rsplit_once('-'));
    parts.is_some_and(|(stem, checksum)| checksum == digest(stem.as_ref()))
}

/// Removes a file or folder if it is a [`Temporary`] whose process is known to have ended. Says whether it did.
pub fn clear(path: &Path) -> io::Result<bool> {
    let is_abandoned = path.file_name().is_some_and(is_temporary)
        && matches!(Marks::default().is_set_by_another(path, Mark::Written), Ok(false));
    if !is_abandoned {
        return Ok(false);
    }
    let remove = || {
        if !path.symlink_metadata()?.is_dir() {
            return fs::remove_file(path);
        }
        // Another machine's marks are not seen. A run there must find its folder gone, and not just emptier.
        let aside = Temporary::beside(path);
        fs::rename(path, &aside.path)?;
        remove_folder(&aside.path)
    };
    match remove() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        result => result.map(|()| true),
    }
}

/// Clears what killed runs have left on their way to this destination, as far as this user may.
pub fn clear_for(destination: &Path) {
    let (folder, start) = (folder_of(destination), start_for(destination));
    for name in folders::names_in(folder) {
        if name.as_encoded_bytes().starts_with(start.as_bytes()) {
            let _ = clear(&folder.join(name));
        }
    }
}

/// Removes a folder, even if some in it are read-only.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    for entry in WalkDir::new(folder).follow_root_links(false).into_iter().flatten() {
        if entry.file_type().is_dir() {
            attributes::make_own_folder(entry.path())?;
        }
    }
    fs::remove_dir_all(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_any_one_letter_changed_is_not_temporary() {
        let temporary = Temporary::beside(Path::new("out"));
        let name = temporary.path.file_name().unwrap().to_str().unwrap();
        assert!(is_temporary(name.as_ref()));
        for (at, letter) in name.char_indices() {
            let other = format!("{}{}{}", &name[..at], if letter == '0' { '1' } else { '0' }, &name[at + 1..]);
            assert!(!is_temporary(other.as_ref()), "{other}");
        }
    }

    #[test]
    fn a_temporary_is_cleared_only_once_its_owner_is_gone() {
        let folder = tempfile::tempdir().unwrap();
        let temporary = Temporary::beside(&folder.path().join("out"));
        let path = temporary.path.clone();
        fs::create_dir_all(path.join("inner")).unwrap();
        assert!(!clear(&path).unwrap() && path.exists());
        drop(temporary);
        // A child that another test is starting shares the mark until it runs its program.
        let is_cleared = (0..6000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            clear(&path).unwrap()
        });
        assert!(is_cleared && folders::names_in(folder.path()).is_empty());
    }
}
