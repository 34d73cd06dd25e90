//! Replaces or removes a file only if it is still as it was listed, so that what another program has put there stays.
//!
//! The file is looked at first. Then it is moved aside, where the system can do that in one step, and looked at again,
//! since it may have changed in between. If so, it is put back.

use std::fs::{self, Metadata};
use std::io;
use std::path::Path;

use super::attributes;
use super::stamp::Stamp;
use super::temporary::Temporary;

/// Whether something was done, or the name was left to another program.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub enum Outcome {
    Done,
    ChangedMeanwhile,
}

/// Renames `new` to `destination`, which must be as `listed`, or else absent if there is no listing.
pub fn replace(new: &Temporary, destination: &Path, listed: Option<&Metadata>) -> io::Result<Outcome> {
    let Some(listed) = listed else { return rename_to_free_name(&new.path, destination) };
    if !is_as_listed(destination, listed) {
        return Ok(Outcome::ChangedMeanwhile);
    }
    swap_in(&new.path, destination, listed)
}

fn swap_in(new: &Path, destination: &Path, listed: &Metadata) -> io::Result<Outcome> {
    let own = new.symlink_metadata()?;
    match system::exchange(new, destination) {
        Ok(()) if looks_like(new, listed) => return Ok(Outcome::Done),
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Outcome::ChangedMeanwhile),
        Err(_) => return fs::rename(new, destination).map(|()| Outcome::Done),
    }
    // If a still newer file has come since, that is the one to stay.
    if system::exchange(new, destination).is_err() || !looks_like(new, &own) {
        fs::rename(new, destination)?;
    }
    Ok(Outcome::ChangedMeanwhile)
}

/// Removes a file or link that is as `listed`. One that is gone already counts as removed.
pub fn remove(path: &Path, listed: &Metadata) -> io::Result<Outcome> {
    if path.symlink_metadata().is_ok() && !is_as_listed(path, listed) {
        return Ok(Outcome::ChangedMeanwhile);
    }
    swap_out(path, listed)
}

fn swap_out(path: &Path, listed: &Metadata) -> io::Result<Outcome> {
    let aside = Temporary::beside(path);
    match fs::rename(path, &aside.path) {
        Ok(()) if looks_like(&aside.path, listed) => Ok(Outcome::Done),
        Ok(()) => rename_to_free_name(&aside.path, path).map(|_| Outcome::ChangedMeanwhile),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Outcome::Done),
        // A full disk may have no room for the other name.
        Err(_) => fs::remove_file(path).map(|()| Outcome::Done),
    }
}

fn rename_to_free_name(from: &Path, to: &Path) -> io::Result<Outcome> {
    match system::rename_to_free_name(from, to) {
        Ok(()) => Ok(Outcome::Done),
        Err(_) if to.symlink_metadata().is_ok() => Ok(Outcome::ChangedMeanwhile),
        Err(_) => fs::rename(from, to).map(|()| Outcome::Done),
    }
}

/// Whether nothing has written, replaced or removed the file since it was listed, or changed its attributes.
pub fn is_as_listed(path: &Path, listed: &Metadata) -> bool {
    let Ok(now) = path.symlink_metadata() else { return false };
    if attributes::link_count(listed) > 1 {
        // Replacing one of its other names has changed the inode.
        Stamp::from(&now).has_content_of(&listed.into()) && now.permissions() == listed.permissions()
    } else {
        Stamp::from(&now) == listed.into()
    }
}

/// All that a renamed file keeps for sure. An overlay file system may give it another inode.
fn looks_like(path: &Path, listed: &Metadata) -> bool {
    path.symlink_metadata().is_ok_and(|now| Stamp::from(&now).has_size_and_date_of(&listed.into()))
}

#[cfg(target_os = "linux")]
mod system {
    use std::{io, path::Path};

    use rustix::fs::{CWD, RenameFlags, renameat_with};

    pub fn exchange(one: &Path, other: &Path) -> io::Result<()> {
        Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
    }

    pub fn rename_to_free_name(from: &Path, to: &Path) -> io::Result<()> {
        Ok(renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::{io, path::Path};

    pub fn exchange(_one: &Path, _other: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn rename_to_free_name(_from: &Path, _to: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::support::folders;

    #[test]
    fn a_file_that_changes_after_the_first_look_is_put_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        fs::write(&path, "old").unwrap();
        let listed = path.metadata().unwrap();
        fs::write(&path, "the user's").unwrap();

        let new = Temporary::beside(&path);
        fs::write(&new.path, "shrunk").unwrap();
        assert_eq!(swap_in(&new.path, &path, &listed).unwrap(), Outcome::ChangedMeanwhile);
        drop(new);
        assert_eq!(swap_out(&path, &listed).unwrap(), Outcome::ChangedMeanwhile);
        assert_eq!(fs::read_to_string(&path).unwrap(), "the user's");
        assert_eq!(folders::names_in(folder.path()), ["file"]);
    }
}
