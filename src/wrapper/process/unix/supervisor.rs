//! Keeps every process that the guard starts in one group, and ends that group.
//!
//! clang's driver leaves `cc1` running when it is killed, so signals go to the whole group.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ExitStatus, Output};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{self, Pid, Signal};

use super::signals::{self, Forwarder};
use super::watchdog::{self, Watchdog};
use crate::wrapper::process::leftovers::Leftover;

/// A guard has one, made before any thread. Dropping it ends whatever is still running.
pub struct Supervisor {
    watchdog: Watchdog,
    signals: Arc<Forwarder>,
    cancelled: AtomicBool,
    jobserver: Option<jobserver::Client>,
}

impl Supervisor {
    /// # Safety
    ///
    /// The process must have no other thread, because this forks.
    pub unsafe fn start(jobserver: Option<jobserver::Client>) -> io::Result<Supervisor> {
        // SAFETY: the caller's promise is the one that is needed.
        let watchdog = unsafe { Watchdog::start(jobserver.as_ref())? };
        let signals = Forwarder::install(watchdog.group)?;
        // Orphans become the guard's children, so that it can wait for them.
        #[cfg(target_os = "linux")]
        let _ = process::set_child_subreaper(Some(process::getpid()));
        Ok(Supervisor { watchdog, signals, cancelled: AtomicBool::new(false), jobserver })
    }

    /// The build tool's jobserver, if the guard was started with one.
    pub fn jobserver(&self) -> Option<&jobserver::Client> {
        self.jobserver.as_ref()
    }

    /// Has the watchdog remove something, should the guard die.
    pub fn remove_if_killed(&self, leftover: &Leftover) {
        self.watchdog.tell(leftover);
    }

    /// Runs a process in the group, and waits for it.
    pub fn run(&self, mut process: std::process::Command) -> io::Result<Output> {
        process.process_group(self.watchdog.group.as_raw_pid());
        self.signals.while_waiting(|| {
            let child = process.spawn()?;
            // It holds the guard's copy of any pipe that the child writes to.
            drop(process);
            // A signal that came while the process was starting has missed it.
            let missed = if self.cancelled.load(SeqCst) { Some(Signal::TERM) } else { self.signals.received() };
            if let Some(signal) = missed {
                let _ = process::kill_process(Pid::from_child(&child), signal);
            }
            child.wait_with_output()
        })
    }

    /// Asks whatever is running to end, and anything that starts later too.
    pub fn cancel(&self) {
        self.signals.defer();
        self.cancelled.store(true, SeqCst);
        let _ = process::kill_process_group(self.watchdog.group, Signal::TERM);
    }

    /// Ends every process, and then runs `clean_up`. No signal cuts that short, and nothing can be run after it.
    pub fn stop_all(&self, clean_up: impl FnOnce()) {
        self.signals.while_waiting(|| {
            self.watchdog.leave_group();
            watchdog::end_group(self.watchdog.group);
            clean_up();
        });
    }

    /// Whether a fatal signal has come while a process was running.
    pub fn is_signalled(&self) -> bool {
        self.signals.received().is_some()
    }

    /// Ends the guard by a signal that came while a process was running, if one did.
    pub fn die_if_signalled(&self) {
        if let Some(signal) = self.signals.received() {
            signals::die_by(signal.as_raw());
        }
    }

    /// Replaces the guard with `process`. It returns only if that fails.
    pub fn hand_over(supervisor: Option<Supervisor>, mut process: std::process::Command) -> io::Result<ExitStatus> {
        drop(supervisor);
        Err(process.exec())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop_all(|| ());
        #[cfg(target_os = "linux")]
        let _ = process::set_child_subreaper(None);
    }
}
