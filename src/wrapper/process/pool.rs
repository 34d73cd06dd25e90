//! Runs tasks side by side, and decides whether the machine has room for one more job: by the build tool's jobserver,
//! or else by how many jobs the user's guards are running, and by the memory that is left.
//!
//! Each such job holds the lock of one numbered file in a shared directory. The system releases a lock when its holder
//! dies, so the count is never left wrong. A job that only waits for a server lends its core, by a lock in a second
//! directory.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::leftovers::Leftover;
use super::platform::Supervisor;
use super::{ancestors, room};
use crate::support::env::Env;
use crate::support::{folders, lock};
use crate::wrapper::settings::JobLimit;

/// How long a thread waits before it asks for a permit again.
const RETRY: Duration = Duration::from_millis(25);
/// A core must be idle twice, this far apart. In between, the build tool has started its next command if it has one.
const SECOND_LOOK: Duration = Duration::from_millis(50);
/// Far more jobs than one user runs at once.
const MAX_SLOTS: usize = 4096;
/// The file whose lock makes counting and taking a slot one step.
const GATE: &str = "gate";
/// The file whose holder is the next to get a core. Counting is costly, so the others who wait only try this lock.
const QUEUE: &str = "queue";
/// How often those count all the same, since the holder may be suspended.
const OUT_OF_TURN: Duration = Duration::from_secs(5);
/// The directory for the locks of the jobs that lend their core.
const LENT: &str = "lent";

/// Starts the tasks in order, at most `limit` at once, and returns their results in that order.
///
/// The calling thread takes part. So one task needs no thread, and if the system grants no more
/// threads the tasks still run, one after another.
pub fn run_all<T: Sync, R: Send + Sync>(tasks: &[T], limit: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    run_permitted(tasks, limit, || Some(()), work)
}

/// The same, but each task beside the calling thread's waits for a permit, and holds that while it runs.
fn run_permitted<T: Sync, R: Send + Sync, Permit>(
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
    // Asking takes a look at the whole machine, so only one thread does it at a time.
    let asking = Mutex::new(());
    let wait_for_permit = || {
        let _turn = asking.lock();
        while any_waits() {
            match try_permit() {
                Some(permit) => return Some(permit),
                None => thread::sleep(RETRY),
            }
        }
        None
    };
    let helper = || {
        while let Some(_held) = wait_for_permit() {
            run_next();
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
    env: &'a Env,
    /// Learned when it is first needed, which for most compiles is never.
    jobs_wanted: OnceLock<usize>,
}

/// The right to run one job, until it is dropped.
pub struct Permit<'a> {
    supervisor: &'a Supervisor,
    token: Option<jobserver::Acquired>,
    _slot: Option<File>,
}

impl<'a> Permits<'a> {
    pub fn new(supervisor: &'a Supervisor, env: &'a Env) -> Permits<'a> {
        let dir = folders::cache(env).map(|cache| cache.join("cores"));
        Permits { supervisor, dir, env, jobs_wanted: OnceLock::new() }
    }

    /// Counts the current compile as busy. Never waits.
    pub fn register_own_job(&self) -> Permit<'a> {
        self.with_slot(Permit { supervisor: self.supervisor, token: None, _slot: None })
    }

    /// Runs compilers side by side, as far as the machine has room for them. The calling thread has its permit already.
    pub fn run_all<T: Sync, R: Send + Sync>(
        &self,
        tasks: &[T],
        jobs: JobLimit,
        work: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        run_permitted(tasks, jobs.limit().unwrap_or(tasks.len()), || self.try_extra_job(jobs.limit().is_some()), work)
    }

    /// Runs tasks that mostly wait, and that [wait for a core](Permits::wait_for_core) of their own when they work.
    /// Meanwhile the current compile does not count as busy.
    pub fn run_all_waiting<T: Sync, R: Send + Sync>(
        &self,
        tasks: &[T],
        jobs: JobLimit,
        work: impl Fn(&T) -> R + Sync,
    ) -> Vec<R> {
        let lent = self.lend_core();
        // Where jobs cannot be counted, nothing would keep them all from working at once.
        let most = if lent.is_some() { tasks.len() } else { self.jobs_wanted() };
        run_all(tasks, jobs.limit().unwrap_or(most), work)
    }

    /// Has the current compile not count as busy, until the result is dropped. `None` if jobs cannot be counted.
    pub fn lend_core(&self) -> Option<File> {
        take_slot(&self.dir.as_ref()?.join(LENT))
    }

    /// Waits until fewer jobs run than the machine has room for. Each of them ends, or is suspended and so not counted.
    pub fn wait_for_core(&self) -> Permit<'a> {
        let queue = self.open(QUEUE);
        let mut last_look = Instant::now();
        loop {
            if takes_turn(queue.as_ref()) || last_look.elapsed() > OUT_OF_TURN {
                last_look = Instant::now();
                let gate = self.open(GATE);
                let is_alone = takes_turn(gate.as_ref());
                let has_room =
                    |running: usize| running == 0 || (running < self.jobs_wanted() && room::has_memory_beside(running));
                if is_alone && self.running_jobs().is_none_or(has_room) {
                    return self.register_own_job();
                }
            }
            thread::sleep(RETRY);
        }
    }

    /// A permit for one more job, if there is room. A user who `has_chosen_number` of jobs knows best, as far as a
    /// jobserver allows.
    fn try_extra_job(&self, has_chosen_number: bool) -> Option<Permit<'a>> {
        let token = match self.supervisor.jobserver() {
            Some(jobserver) => {
                let token = jobserver.try_acquire().ok()??;
                self.supervisor.remove_if_killed(&Leftover::TokenTaken);
                Some(token)
            }
            None => None,
        };
        let permit = Permit { supervisor: self.supervisor, token, _slot: None };
        if has_chosen_number {
            return Some(self.with_slot(permit));
        }
        let has_core = || permit.token.is_some() || self.has_idle_core();
        if permit.token.is_none() {
            has_core().then(|| thread::sleep(SECOND_LOOK))?;
        }
        let gate = self.open(GATE);
        let is_alone = takes_turn(gate.as_ref());
        let has_room = is_alone && has_core() && room::has_memory_beside(self.running_jobs().unwrap_or(1));
        has_room.then(|| self.with_slot(permit))
    }

    /// Has other guards count the job.
    fn with_slot(&self, mut permit: Permit<'a>) -> Permit<'a> {
        permit._slot = self.dir.as_deref().and_then(take_slot);
        permit
    }

    fn has_idle_core(&self) -> bool {
        self.running_jobs().is_some_and(|running| running < self.jobs_wanted())
    }

    fn jobs_wanted(&self) -> usize {
        *self.jobs_wanted.get_or_init(|| room::jobs_wanted(self.env))
    }

    /// The jobs of all the user's guards; `None` if they cannot be counted.
    fn running_jobs(&self) -> Option<usize> {
        let dir = self.dir.as_ref()?;
        Some(slots_in_use(dir)?.saturating_sub(slots_in_use(&dir.join(LENT)).unwrap_or(0)))
    }

    fn open(&self, name: &str) -> Option<File> {
        lock::open(&self.dir.as_ref()?.join(name))
    }
}

/// Takes the lock, unless another has it. Where the file could not be made, nobody has to wait.
fn takes_turn(file: Option<&File>) -> bool {
    file.is_none_or(|file| !lock::is_taken_by_others(file))
}

/// Locks the first free one of the numbered files, and writes this process's number into it.
fn take_slot(dir: &Path) -> Option<File> {
    let mut slots = (0..MAX_SLOTS).map_while(|number| lock::open(&dir.join(number.to_string())));
    let mut slot = slots.find(|slot| !lock::is_taken_by_others(slot))?;
    let _ = slot.write_all(format!("{:10}", std::process::id()).as_bytes());
    Some(slot)
}

fn slots_in_use(dir: &Path) -> Option<usize> {
    let is_slot = |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(|name| name.parse::<usize>().is_ok());
    let is_in_use = |path: &PathBuf| {
        let holder = || fs::read_to_string(path).ok()?.trim().parse().ok();
        File::open(path).is_ok_and(|file| file.try_lock_shared().is_err())
            && !holder().is_some_and(ancestors::is_suspended)
    };
    Some(fs::read_dir(dir).ok()?.flatten().filter(is_slot).map(|entry| entry.path()).filter(is_in_use).count())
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
