//! Marks that the guards of one run of make or ninja leave for each other, so that a thing is said or found out once.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::process::ancestors;
use crate::support::env::Env;
use crate::support::key::Key;
use crate::support::{atomic, folders, lock};

/// The marks of a build that has left no new one for this long are removed.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct ThisBuild {
    dir: PathBuf,
}

impl ThisBuild {
    /// `None` if no build tool is known to have started the guard, or if there is no place for marks.
    pub fn find(env: &Env) -> Option<ThisBuild> {
        let all = folders::cache(env)?.join("builds");
        let dir = all.join(ancestors::build_tool_id()?);
        if !dir.is_dir() {
            for old in folders::paths_in(&all).filter(|other| age_of(other).is_some_and(|age| age > KEPT_FOR)) {
                let _ = fs::remove_dir_all(old);
            }
            fs::create_dir_all(&dir).ok()?;
        }
        Some(ThisBuild { dir })
    }

    /// For a build that is only one compile, which has this folder.
    pub fn in_dir(dir: &Path) -> ThisBuild {
        ThisBuild { dir: dir.to_owned() }
    }

    /// Leaves the mark. If that cannot be done, every guard is the first.
    pub fn is_first_to_mark(&self, name: &str) -> bool {
        !File::create_new(self.file(name)).is_err_and(|error| error.kind() == std::io::ErrorKind::AlreadyExists)
    }

    /// Leaves the mark, or renews it.
    pub fn mark(&self, name: &str) {
        let _ = File::create(self.file(name)).and_then(|file| file.set_modified(SystemTime::now()));
    }

    pub fn age_of_mark(&self, name: &str) -> Option<Duration> {
        age_of(&self.file(name))
    }

    /// Has guards take turns until one has left the mark. `None` once it is there.
    pub fn turn_before_mark(&self, name: &str, patience: Duration) -> Option<File> {
        let is_marked = || self.file(name).exists();
        let turn = (!is_marked()).then(|| lock::wait_for_turn(&self.file(name).with_extension("lock"), patience))?;
        turn.filter(|_| !is_marked())
    }

    /// What a guard of this build has found out under this name, or else what `find` gives.
    pub fn remember(&self, name: &str, find: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let file = self.file(name);
        // A mark that cannot be written only costs time.
        fs::read(&file).or_else(|_| find().inspect(|found| _ = atomic::write(&file, found)))
    }

    fn file(&self, name: &str) -> PathBuf {
        let mut key = Key::default();
        key.add("mark", name);
        self.dir.join(key.finish())
    }
}

/// `None` for a date in the future too, which must not make a wait endless.
fn age_of(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}
