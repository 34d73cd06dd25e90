//! Notices that a file has changed, without reading it.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::key::Key;

/// Some file systems keep dates only to this precision.
pub const COARSEST_CLOCK: Duration = Duration::from_secs(2);

/// Changes whenever a file is edited or replaced, on Unix even by one of the same size and date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    size: u64,
    /// When its content was last written, in nanoseconds since 1970.
    modified: u64,
    inode: u64,
    /// When its inode was last changed, which no program can set.
    changed: u64,
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Stamp {
        let modified = file.modified().ok().and_then(|date| date.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let stamp = Stamp { size: file.len(), modified: modified.as_nanos() as u64, ..Stamp::default() };
        #[cfg(unix)]
        let stamp = {
            use std::os::unix::fs::MetadataExt;
            let changed = file.ctime().wrapping_mul(1_000_000_000).wrapping_add(file.ctime_nsec());
            Stamp { inode: file.ino(), changed: changed as u64, ..stamp }
        };
        stamp
    }
}

impl Stamp {
    /// Follows links. `None` if there is no such file.
    pub fn of(path: &Path) -> Option<Stamp> {
        fs::metadata(path).ok().as_ref().map(Stamp::from)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn modified(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.modified)
    }

    /// Whether the file has only been linked to, or given another mode, since `earlier`.
    pub fn has_content_of(&self, earlier: &Stamp) -> bool {
        *self == Stamp { changed: self.changed, ..*earlier }
    }

    /// Whether the file looks to a build tool as it did `earlier`. A faithful copy does.
    pub fn has_size_and_date_of(&self, earlier: &Stamp) -> bool {
        (self.size, self.modified) == (earlier.size, earlier.modified)
    }

    /// Whether the file has been written, replaced or given another date since `moment` was.
    pub fn is_changed_since(&self, moment: &Stamp) -> bool {
        const SECOND: u64 = 1_000_000_000;
        let changed = if cfg!(unix) { self.changed } else { self.modified };
        let has_coarse_clock = changed.is_multiple_of(SECOND);
        let slack = if has_coarse_clock { COARSEST_CLOCK.as_nanos() as u64 } else { 0 };
        changed.saturating_add(slack) >= moment.modified
    }

    pub fn add_to(&self, key: &mut Key) {
        key.add_bytes("size", &self.size.to_le_bytes());
        key.add_bytes("modified", &self.modified.to_le_bytes());
        key.add_bytes("inode", &self.inode.to_le_bytes());
        key.add_bytes("changed", &self.changed.to_le_bytes());
    }
}
