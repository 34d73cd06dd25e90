//! Runs tasks side by side, and decides whether the machine has room for one more job: by the build tool's jobserver,
//! or else by how many jobs the user's guards are running.
//!
//! Each such job holds the lock of one numbered file in a shared directory. The system releases a lock when its holder
//! dies, so the count is never left wrong.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use super::leftovers::Leftover;
use super::platform::Supervisor;
use crate::support::env::Env;
use crate::support::{folders, threads};

/// How long a thread waits before it asks for a permit again.
const RETRY: Duration = Duration::from_millis(25);
/// A core must be idle twice, this far apart. In between, the build tool has started its next command if it has one.
const SECOND_LOOK: Duration = Duration::from_millis(50);
/// Far more jobs than one user runs at once.
const MAX_SLOTS: usize = 4096;
/// The file whose lock makes counting and taking a slot one step.
const GATE: &str = "gate";

/// Starts the tasks in order, at most `limit` at once, and returns their results in that order.
///
/// The calling thread takes part. So one task needs no thread, and if the system grants no more
/// threads the tasks still run, one after another.
pub fn run_all<T: Sync, R: Send + Sync>(tasks: &[T], limit: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    run_permitted(tasks, limit, || Some(()), work)
}

/// The same, but each task beside the calling thread's waits for a permit, and holds that while it runs.
pub fn run_permitted<T: Sync, R: Send + Sync, Permit>(
    tasks: &[T],
    limit: usize,
    try_permit: impl Fn() -> Option<Permit> + Sync,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let results: Vec<OnceLock<R>> = tasks.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let any_waits = || next.load(Ordering::Relaxed) < tasks.len();
    let run_next = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        if let Some(task) = tasks.get(index) {
            results[index].get_or_init(|| work(task));
        }
    };
    let helper = || {
        while any_waits() {
            match try_permit() {
                Some(_held) => run_next(),
                None => thread::sleep(RETRY),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..limit.min(tasks.len()) {
            let _ = thread::Builder::new().spawn_scoped(scope, helper);
        }
        while any_waits() {
            run_next();
        }
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}

/// Hands out a [`Permit`] for each job that may run.
pub struct Permits<'a> {
    supervisor: &'a Supervisor,
    /// `None` if the user has no cache directory. No core then counts as idle.
    dir: Option<PathBuf>,
}

/// The right to run one job, until it is dropped.
pub struct Permit<'a> {
    supervisor: &'a Supervisor,
    token: Option<jobserver::Acquired>,
    _slot: Option<File>,
}

impl<'a> Permits<'a> {
    pub fn new(supervisor: &'a Supervisor, env: &Env) -> Permits<'a> {
        Permits { supervisor, dir: folders::cache(env).map(|cache| cache.join("cores")) }
    }

    /// Counts the current compile as busy. Never waits.
    pub fn register_own_job(&self) -> Permit<'a> {
        self.with_token(None)
    }

    /// A permit for one more job, if there is room. Without a jobserver, a user who `has_chosen_number` of jobs knows
    /// best.
    pub fn try_extra_job(&self, has_chosen_number: bool) -> Option<Permit<'a>> {
        if let Some(jobserver) = self.supervisor.jobserver() {
            let token = jobserver.try_acquire().ok()??;
            self.supervisor.remove_if_killed(&Leftover::TokenTaken);
            return Some(self.with_token(Some(token)));
        }
        if has_chosen_number {
            return Some(self.with_token(None));
        }
        if !self.has_idle_core() {
            return None;
        }
        thread::sleep(SECOND_LOOK);
        let gate = self.open(GATE)?;
        gate.try_lock().ok()?;
        self.has_idle_core().then(|| self.with_token(None))
    }

    fn with_token(&self, token: Option<jobserver::Acquired>) -> Permit<'a> {
        let mut slots = (0..MAX_SLOTS).map_while(|number| self.open(&number.to_string()));
        let is_taken_by_others = |slot: &File| matches!(slot.try_lock(), Err(fs::TryLockError::WouldBlock));
        Permit { supervisor: self.supervisor, token, _slot: slots.find(|slot| !is_taken_by_others(slot)) }
    }

    fn has_idle_core(&self) -> bool {
        let Some(Ok(entries)) = self.dir.as_ref().map(fs::read_dir) else { return false };
        let slots = entries.flatten().filter(|entry| entry.file_name() != GATE);
        let held = slots.filter(|slot| File::open(slot.path()).is_ok_and(|file| file.try_lock_shared().is_err()));
        held.count() < threads::cores()
    }

    fn open(&self, name: &str) -> Option<File> {
        let dir = self.dir.as_ref()?;
        fs::create_dir_all(dir).ok()?;
        File::options().write(true).create(true).truncate(false).open(dir.join(name)).ok()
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

/// Whether [`inherited_jobserver`] would find one.
pub fn names_open_jobserver() -> bool {
    // SAFETY: the client only copies the descriptors that it is told of, and is dropped unused.
    unsafe { inherited_jobserver() }.is_some()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn the_limit_is_reached_and_never_passed_and_results_keep_their_order() {
        let (running, most, all_three) = (AtomicUsize::new(0), AtomicUsize::new(0), Barrier::new(3));
        let results = run_all(&Vec::from_iter(0..30), 3, |task| {
            most.fetch_max(running.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
            all_three.wait();
            running.fetch_sub(1, Ordering::SeqCst);
            task * 2
        });
        assert_eq!((most.into_inner(), results), (3, Vec::from_iter((0..60).step_by(2))));
    }
}
