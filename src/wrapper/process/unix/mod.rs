//! Processes and signals on Unix. docs/design.md explains the watchdog.
//!
//! clang's driver leaves `cc1` running when it is killed. So every process that the guard starts is kept in one group,
//! and signals go to the whole group.

mod watchdog;

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ExitStatus, Output};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use libc::c_int;
use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use signal_hook::low_level;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use self::watchdog::Watchdog;
use super::Usage;
use super::leftovers::Leftover;
use crate::wrapper::args::Chain;

/// The signals that end a build, and the two that suspend and resume it.
const FORWARDED: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::ALARM,
    Signal::USR1,
    Signal::USR2,
    Signal::TSTP,
    Signal::CONT,
];

/// A guard has one. Dropping it ends whatever is still running in its group.
pub struct Supervisor {
    /// `None` if it was made [`without_watchdog`](Supervisor::without_watchdog).
    group: Option<WatchedGroup>,
    cancelled: AtomicBool,
    jobserver: Option<jobserver::Client>,
}

/// The process group of a compile.
struct WatchedGroup {
    watchdog: Watchdog,
    signals: Arc<Forwarder>,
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
        Ok(Supervisor { group: Some(WatchedGroup { watchdog, signals }), cancelled: AtomicBool::new(false), jobserver })
    }

    /// For a caller that only asks the compiler questions, and so has no output to protect. It does not fork: its
    /// processes stay in the guard's own group, and nothing cleans up after a signal.
    pub fn without_watchdog() -> Supervisor {
        allow_waiting();
        Supervisor { group: None, cancelled: AtomicBool::new(false), jobserver: None }
    }

    /// The build tool's jobserver, if the guard was started with one.
    pub fn jobserver(&self) -> Option<&jobserver::Client> {
        self.jobserver.as_ref()
    }

    /// Has the watchdog remove something, should the guard die.
    pub fn remove_if_killed(&self, leftover: &Leftover) {
        if let Some(group) = &self.group {
            group.watchdog.tell(leftover);
        }
    }

    /// Runs a process in the group, and waits for it.
    pub fn run(&self, mut process: std::process::Command) -> io::Result<Output> {
        let Some(WatchedGroup { watchdog, signals }) = &self.group else { return process.spawn()?.wait_with_output() };
        process.process_group(watchdog.group.as_raw_pid());
        signals.while_waiting(|| {
            let child = process.spawn()?;
            // It holds the guard's copy of any pipe that the child writes to.
            drop(process);
            // A signal that came while the process was starting has missed it.
            let missed = if self.cancelled.load(SeqCst) { Some(Signal::TERM) } else { signals.received() };
            if let Some(signal) = missed {
                let _ = process::kill_process(Pid::from_child(&child), signal);
            }
            child.wait_with_output()
        })
    }

    /// Runs a process that prints into files, and waits for it unless it is `given_up`. It is then ended, and there is no
    /// status. It is also killed if it outlasts a signal to the guard.
    pub fn run_until(
        &self,
        mut process: std::process::Command,
        given_up: &mut dyn FnMut() -> bool,
    ) -> io::Result<Option<ExitStatus>> {
        const LOOK_EVERY: Duration = Duration::from_millis(200);
        /// Time for recc to withdraw its job from the server.
        const GRACE: Duration = Duration::from_secs(1);
        let Some(WatchedGroup { watchdog, signals }) = &self.group else { return process.status().map(Some) };
        process.process_group(watchdog.group.as_raw_pid());
        signals.while_waiting(|| {
            let mut child = process.spawn()?;
            let pid = Pid::from_child(&child);
            let (has_ended, end) = mpsc::channel::<()>();
            // The child is reaped only below, so its number cannot become another's.
            let wait = move || {
                while process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
                    .is_err_and(|error| error == Errno::INTR)
                {}
                drop(has_ended);
            };
            let is_watched = thread::Builder::new().spawn(wait).is_ok();
            let runs_on_after = |time: Duration| end.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            let mut is_ended_early = !is_watched;
            while !is_ended_early && runs_on_after(LOOK_EVERY) {
                is_ended_early = given_up() || signals.received().is_some();
            }
            if is_ended_early {
                let _ = process::kill_process(pid, Signal::TERM);
                runs_on_after(GRACE);
                let _ = child.kill();
            }
            child.wait().map(|status| (!is_ended_early).then_some(status))
        })
    }

    /// What has been used so far. It includes the children of a shell that the guard has replaced.
    pub fn usage(&self) -> Option<Usage> {
        const UNIT_OF_MEMORY: u64 = if cfg!(target_os = "macos") { 1 } else { 1024 };
        let both = [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN].map(|whose| {
            // SAFETY: the call only fills in `usage`, for which zero is a valid start.
            unsafe {
                let mut usage: libc::rusage = std::mem::zeroed();
                libc::getrusage(whose, &mut usage);
                usage
            }
        });
        let times = both.iter().flat_map(|usage| [usage.ru_utime, usage.ru_stime]);
        Some(Usage {
            cpu: times.map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)).sum(),
            peak_memory: both.iter().map(|usage| usage.ru_maxrss as u64 * UNIT_OF_MEMORY).max()?,
        })
    }

    /// Asks whatever is running to end, and anything that starts later too.
    pub fn cancel(&self) {
        let Some(WatchedGroup { watchdog, signals }) = &self.group else { return };
        signals.defer();
        self.cancelled.store(true, SeqCst);
        let _ = process::kill_process_group(watchdog.group, Signal::TERM);
    }

    /// Ends every process, and then runs `clean_up`. No signal cuts that short, and nothing can be run after it.
    pub fn stop_all(&self, clean_up: impl FnOnce()) {
        let Some(WatchedGroup { watchdog, signals }) = &self.group else { return clean_up() };
        signals.while_waiting(|| {
            watchdog.leave_group();
            watchdog::end_group(watchdog.group);
            clean_up();
        });
    }

    /// Whether a fatal signal has come while a process was running.
    pub fn is_signalled(&self) -> bool {
        self.received_signal().is_some()
    }

    /// Ends the guard by a signal that came while a process was running, if one did.
    pub fn die_if_signalled(&self) {
        if let Some(signal) = self.received_signal() {
            die_by(signal.as_raw());
        }
    }

    /// Replaces the guard with `process`. It returns only if that fails.
    pub fn hand_over(supervisor: Option<Supervisor>, mut process: std::process::Command) -> io::Result<ExitStatus> {
        drop(supervisor);
        Err(process.exec())
    }

    fn received_signal(&self) -> Option<Signal> {
        self.group.as_ref()?.signals.received()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop_all(|| ());
        #[cfg(target_os = "linux")]
        let _ = process::set_child_subreaper(None);
    }
}

/// The name to start a program by. The system searches `PATH` itself.
pub fn program(name: &OsStr) -> OsString {
    name.to_owned()
}

/// The longest command line. What reached the guard fits, and edited response files are kept short.
pub fn line_limit(_chain: &Chain) -> usize {
    usize::MAX
}

/// The bytes that new processes can have without swapping, within the limit of a container or a systemd unit.
pub fn available_memory() -> u64 {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let Ok(mut system) = System::new_with_specifics(memory) else { return u64::MAX };
    let own = sysinfo::Pid::from_u32(std::process::id());
    // sysinfo raises this limit when it reads a process, and the compilers would inherit that.
    let open_files = process::getrlimit(Resource::Nofile);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let _ = process::setrlimit(Resource::Nofile, open_files);
    // A group's `free_memory` leaves out the page cache, which a build fills.
    let group = system.process(own).and_then(sysinfo::Process::cgroup_limits);
    let in_group = group.map_or(u64::MAX, |group| group.total_memory.saturating_sub(group.rss));
    system.available_memory().min(in_group)
}

/// Passes the guard's signals on to the compile. The signal handlers share it with the rest of the guard.
struct Forwarder {
    group: Pid,
    /// How many processes the guard is waiting for.
    running: AtomicUsize,
    /// The last fatal signal that came while one was running, or zero.
    received: AtomicI32,
}

impl Forwarder {
    /// From now on, signals go to `group` too.
    fn install(group: Pid) -> io::Result<Arc<Forwarder>> {
        let forwarder = Arc::new(Forwarder { group, running: AtomicUsize::new(0), received: AtomicI32::new(0) });
        // Under nohup, or in a script's background job, an ignored signal stays ignored.
        for signal in FORWARDED.into_iter().filter(|signal| !is_ignored(*signal)) {
            let shared = Arc::clone(&forwarder);
            // SAFETY: `handle` touches only atomics, and makes only async-signal-safe calls.
            unsafe { low_level::register(signal.as_raw(), move || shared.handle(signal))? };
        }
        allow_waiting();
        if io::stderr().is_terminal() || io::stdout().is_terminal() {
            // The group is not the terminal's foreground one, and must still be able to print.
            set_action(libc::SIGTTOU, Disposition::Ignore);
        }
        Ok(forwarder)
    }

    /// While `wait` runs, a fatal signal is passed on and noted, and the compiler decides the outcome.
    /// At any other time it ends the guard at once.
    fn while_waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.running.fetch_add(1, SeqCst);
        let result = wait();
        self.running.fetch_sub(1, SeqCst);
        result
    }

    /// From now on a fatal signal is only passed on and noted, because the guard is about to end anyway.
    fn defer(&self) {
        self.running.fetch_add(1, SeqCst);
    }

    fn received(&self) -> Option<Signal> {
        Signal::from_named_raw(self.received.load(SeqCst))
    }

    fn handle(&self, signal: Signal) {
        let _ = process::kill_process_group(self.group, signal);
        match signal {
            Signal::CONT => {}
            Signal::TSTP => _ = process::kill_process(process::getpid(), Signal::STOP),
            _ if self.running.load(SeqCst) > 0 => self.received.store(signal.as_raw(), SeqCst),
            _ => die_by(signal.as_raw()),
        }
    }
}

/// A parent that ignores SIGCHLD would keep the guard from waiting for its own children.
fn allow_waiting() {
    set_action(libc::SIGCHLD, Disposition::Default);
}

enum Disposition {
    Default,
    Ignore,
}

fn set_action(signal: c_int, action: Disposition) {
    let action = match action {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignore => libc::SIG_IGN,
    };
    // SAFETY: neither action runs any code.
    unsafe { libc::signal(signal, action) };
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: with no new action the call only fills in `current`, for which zero is a valid start.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}

/// Ends the guard by a signal. It is safe to call from a handler.
fn die_by(signal: c_int) -> ! {
    // A core file should be the compiler's and not ours.
    let _ = process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    set_action(signal, Disposition::Default);
    // SAFETY: a zeroed set is the empty one, and the call is async-signal-safe.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
    let _ = low_level::raise(signal);
    low_level::exit(128 + signal)
}

/// Ends the guard the way the compiler ended.
pub fn exit_like(status: ExitStatus) -> ! {
    match status.signal() {
        Some(signal) => die_by(signal),
        None => std::process::exit(status.code().unwrap_or(1)),
    }
}

/// Asks for SIGTERM when the parent dies. For a guard run by ccache, which cannot pass on a SIGKILL.
pub fn die_with_parent() {
    #[cfg(target_os = "linux")]
    let _ = process::set_parent_process_death_signal(Some(Signal::TERM));
}
