//! Lists what is under the paths that the user named. Links in a folder are not followed.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::support::{atomic, os};

/// How many of a root's own last parts can belong to a kernel folder's path, as in `rocblas/2.47.0/library/gfx942`.
const TELLING_PARTS: usize = 4;

/// A path that the user named.
pub struct Root {
    given: PathBuf,
    /// Its absolute path, with no links in it.
    pub real: PathBuf,
}

/// A root, or something under one.
#[derive(Clone)]
pub struct Entry {
    pub path: PathBuf,
    /// Its path from its root.
    pub relative: PathBuf,
    /// Its path as messages show it.
    pub shown: String,
    /// Its [key](crate::rewrite::plan::Name::key) in the plan.
    pub key: String,
    pub metadata: Metadata,
}

/// The roots, without those that another one covers. `lib*.so*` names most libraries three times.
pub fn roots(paths: &[PathBuf]) -> Result<Vec<Root>> {
    let mut roots = Vec::new();
    for given in paths {
        roots
            .push(Root { given: given.clone(), real: dunce::canonicalize(given).with_context(|| os::slashed(given))? });
    }
    roots.sort_by(|one, other| one.real.cmp(&other.real));
    roots.dedup_by(|later, earlier| later.real.starts_with(&earlier.real));
    Ok(roots)
}

/// Each root and all that is under it, in the order of their names, with a folder before its contents.
pub fn under(roots: &[Root]) -> impl Iterator<Item = Result<Entry>> {
    roots.iter().enumerate().flat_map(|(index, root)| {
        let own_parts = root.real.components().count();
        let tail: PathBuf = root.real.components().skip(own_parts.saturating_sub(TELLING_PARTS).max(1)).collect();
        // The number keeps the kernel folders of two roots apart.
        let key = Path::new(&index.to_string()).join(tail);
        WalkDir::new(&root.real).sort_by_file_name().into_iter().map(move |found| {
            let found = found?;
            let relative = found.path().strip_prefix(&root.real)?.to_owned();
            let from = |start: &Path| os::slashed(&joined(start, &relative));
            let (shown, key) = (from(&root.given), from(&key));
            Ok(Entry {
                metadata: found.path().symlink_metadata().with_context(|| shown.clone())?,
                path: found.into_path(),
                relative,
                shown,
                key,
            })
        })
    })
}

/// Like `join`, but with no separator at the end if `relative` is empty.
pub fn joined(start: &Path, relative: &Path) -> PathBuf {
    if relative.as_os_str().is_empty() { start.to_owned() } else { start.join(relative) }
}

impl Entry {
    pub fn is_root(&self) -> bool {
        self.relative.as_os_str().is_empty()
    }

    /// Whether a killed run left it behind.
    pub fn is_leftover(&self) -> bool {
        !self.is_root() && self.metadata.is_file() && self.path.file_name().is_some_and(atomic::is_temporary)
    }
}
