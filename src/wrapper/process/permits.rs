//! Decides whether the machine has room for one more job: by the build tool's jobserver, or else by
//! how many jobs the user's guards are running.
//!
//! Each such job holds the lock of one numbered file in a shared folder. The system releases a lock
//! when its holder dies, so the count is never left wrong.

use std::fs::{self, File};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use super::leftovers::Leftover;
use super::platform::Supervisor;
use crate::support::env::Env;
use crate::support::{folders, parallel};

/// A core must be idle twice, this far apart. In between, the build tool has started its next command if it has one.
const SECOND_LOOK: Duration = Duration::from_millis(50);
/// Far more jobs than one user runs at once.
const MAX_SLOTS: usize = 4096;
/// The file whose lock makes counting and taking a slot one step.
const GATE: &str = "gate";

pub struct Permits<'a> {
    supervisor: &'a Supervisor,
    /// `None` if the user has no cache folder. No core then counts as idle.
    folder: Option<PathBuf>,
}

/// The right to run one job, until it is dropped.
pub struct Permit<'a> {
    supervisor: &'a Supervisor,
    token: Option<jobserver::Acquired>,
    _slot: Option<File>,
}

impl<'a> Permits<'a> {
    pub fn new(supervisor: &'a Supervisor, env: &Env) -> Permits<'a> {
        Permits { supervisor, folder: folders::cache(env).map(|cache| cache.join("cores")) }
    }

    /// For the job that the build tool has started, which runs whatever else does.
    pub fn take(&self) -> Permit<'a> {
        self.with_token(None)
    }

    /// For a further job, if there is room. Without a jobserver, a user who `has_chosen_number` of jobs knows best.
    pub fn try_take(&self, has_chosen_number: bool) -> Option<Permit<'a>> {
        if let Some(jobserver) = self.supervisor.jobserver() {
            let token = jobserver.try_acquire().ok()??;
            self.supervisor.remove_if_killed(&Leftover::TokenTaken);
            return Some(self.with_token(Some(token)));
        }
        if has_chosen_number {
            return Some(self.take());
        }
        if !self.has_idle_core() {
            return None;
        }
        thread::sleep(SECOND_LOOK);
        let gate = self.open(GATE)?;
        gate.try_lock().ok()?;
        self.has_idle_core().then(|| self.take())
    }

    fn with_token(&self, token: Option<jobserver::Acquired>) -> Permit<'a> {
        let mut slots = (0..MAX_SLOTS).map_while(|number| self.open(&number.to_string()));
        let is_taken_by_others = |slot: &File| matches!(slot.try_lock(), Err(fs::TryLockError::WouldBlock));
        Permit { supervisor: self.supervisor, token, _slot: slots.find(|slot| !is_taken_by_others(slot)) }
    }

    fn has_idle_core(&self) -> bool {
        let Some(Ok(entries)) = self.folder.as_ref().map(fs::read_dir) else { return false };
        let slots = entries.flatten().filter(|entry| entry.file_name() != GATE);
        let held = slots.filter(|slot| File::open(slot.path()).is_ok_and(|file| file.try_lock_shared().is_err()));
        held.count() < parallel::cores()
    }

    fn open(&self, name: &str) -> Option<File> {
        let folder = self.folder.as_ref()?;
        fs::create_dir_all(folder).ok()?;
        File::options().write(true).create(true).truncate(false).open(folder.join(name)).ok()
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        if self.token.is_some() {
            self.supervisor.remove_if_killed(&Leftover::TokenReturned);
        }
    }
}

/// The build tool's jobserver, if its variables name one that is open to this process.
///
/// # Safety
///
/// The process must not have opened any file that is still open, since that could pass for the jobserver's pipe.
pub unsafe fn inherited_jobserver() -> Option<jobserver::Client> {
    // SAFETY: the caller's promise is the one that is needed.
    unsafe { jobserver::Client::from_env_ext(true) }.client.ok()
}
