//! The size of an input as it is published.

use std::collections::HashSet;
use std::path::Path;

use walkdir::WalkDir;

use crate::formats::walk::SharedFile;
use crate::release::model::Input;
use crate::support::os;

/// A file's own size, or the sum of a folder's files. Links add nothing, and hard links count once.
///
/// What cannot be read is left out, since the walk reports it.
pub fn measure(path: &Path) -> Input {
    let mut seen = HashSet::new();
    let mut size: u64 = 0;
    for entry in WalkDir::new(path).into_iter().flatten() {
        // Of links, only one that the user names stands for its target.
        if (entry.depth() == 0 || !entry.path_is_symlink())
            && let Ok(metadata) = entry.path().metadata()
            && metadata.is_file()
            && SharedFile::of(&metadata).is_none_or(|file| seen.insert(file))
        {
            size = size.saturating_add(metadata.len());
        }
    }
    Input { path: os::slashed(path), size }
}
