//! Notices that a file which a compile reads was edited while it ran.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::support::stamp::Stamp;

/// The files that a pass has listed, as they were when it ended.
pub struct Snapshot {
    files: Vec<(PathBuf, Option<Stamp>)>,
    /// When the pass and the compile began.
    started: SystemTime,
    taken: SystemTime,
}

impl Snapshot {
    pub fn take(paths: impl Iterator<Item = PathBuf>, started: SystemTime) -> Snapshot {
        let files = paths.map(|path| (path.clone(), Stamp::of(&path))).collect();
        Snapshot { files, started, taken: SystemTime::now() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| path.as_path())
    }

    /// The files that have been edited, replaced or removed since the compile began.
    pub fn edited(&self) -> impl Iterator<Item = &Path> {
        let was_edited = |path: &Path, then: &Option<Stamp>| match (then, Stamp::of(path)) {
            // A date in the future is a wrong clock, and no edit.
            (Some(then), Some(now)) => {
                !now.has_content_of(then) || (self.started..=self.taken).contains(&then.modified())
            }
            (None, None) => false,
            (Some(_), None) | (None, Some(_)) => true,
        };
        self.files.iter().filter(move |(path, then)| was_edited(path, then)).map(|(path, _)| path.as_path())
    }
}
