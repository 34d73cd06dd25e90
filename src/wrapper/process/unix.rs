//! Processes and signals on Unix.
//!
//! clang's driver leaves `cc1` running when it is killed, so everything the guard starts goes into
//! one process group, and signals go to the group. The group's leader is a forked watchdog that
//! sleeps on a pipe: if the guard dies, even by SIGKILL, it ends the group and removes the outputs.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use libc::{c_int, pid_t};

use crate::wrapper::driver::Chain;

const FATAL: [c_int; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGALRM, libc::SIGUSR1, libc::SIGUSR2];
/// How long a process has to remove its temporary files after SIGTERM.
const GRACE: Duration = Duration::from_millis(300);

static GROUP: AtomicI32 = AtomicI32::new(0);
static RUNNING: AtomicI32 = AtomicI32::new(0);
static RECEIVED: AtomicI32 = AtomicI32::new(0);

pub struct Supervisor {
    group: pid_t,
    cancelled: AtomicBool,
    stopped: AtomicBool,
    /// The watchdog acts when this closes.
    _lifeline: PipeWriter,
}

impl Supervisor {
    /// Must be called while the guard has a single thread.
    pub fn start(outputs: &[PathBuf], scratch: Option<&Path>) -> io::Result<Supervisor> {
        let (reader, lifeline) = io::pipe()?;
        set_action(libc::SIGCHLD, libc::SIG_DFL);
        let group: pid_t = with_signals_blocked(|| {
            // SAFETY: there is no other thread, so the child may run any code.
            match unsafe { libc::fork() } {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    // SAFETY: the child never returns to the code that owns this descriptor.
                    unsafe { libc::close(std::os::fd::AsRawFd::as_raw_fd(&lifeline)) };
                    watch(reader, outputs, scratch)
                }
                child => Ok(child),
            }
        })?;
        // SAFETY: plain system calls on our own child and ourselves.
        unsafe {
            libc::setpgid(group, group);
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        }
        GROUP.store(group, SeqCst);
        for signal in FATAL.into_iter().chain([libc::SIGTSTP, libc::SIGCONT]) {
            // Under nohup, or in a script's background job, an ignored signal stays ignored.
            if set_action(signal, on_signal as extern "C" fn(c_int) as usize) == libc::SIG_IGN {
                set_action(signal, libc::SIG_IGN);
            }
        }
        if io::stderr().is_terminal() || io::stdout().is_terminal() {
            // The group is not the terminal's foreground one, and must still be able to print.
            set_action(libc::SIGTTOU, libc::SIG_IGN);
        }
        Ok(Supervisor {
            group,
            cancelled: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            _lifeline: lifeline,
        })
    }

    pub fn run(&self, process: duct::Expression) -> io::Result<Output> {
        let group: pid_t = self.group;
        let process: duct::Expression = process.before_spawn(move |command| {
            command.process_group(group);
            Ok(())
        });
        RUNNING.fetch_add(1, SeqCst);
        let output: io::Result<Output> = process.start().and_then(|handle| {
            // A signal that came while the process was starting has missed it.
            let missed: c_int = if self.cancelled.load(SeqCst) { libc::SIGTERM } else { RECEIVED.load(SeqCst) };
            handle.pids().into_iter().filter(|_| missed != 0).for_each(|pid| _ = kill(pid as pid_t, missed));
            handle.into_output()
        });
        RUNNING.fetch_sub(1, SeqCst);
        output
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, SeqCst);
        kill(-self.group, libc::SIGTERM);
    }

    /// Ends the whole group, the watchdog included, and waits until it is gone.
    pub fn stop_all(&self) {
        if self.stopped.swap(true, SeqCst) {
            return;
        }
        kill(self.group, libc::SIGKILL);
        // SAFETY: a null status pointer is allowed.
        let reap = |who: pid_t, flags: c_int| unsafe { libc::waitpid(who, std::ptr::null_mut(), flags) };
        reap(self.group, 0);
        end_group(self.group, || while reap(-self.group, libc::WNOHANG) > 0 {});
        GROUP.store(0, SeqCst);
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop_all();
    }
}

/// SIGTERM, then SIGKILL, each followed by a wait for the group to empty.
fn end_group(group: pid_t, reap: impl Fn()) {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let start: Instant = Instant::now();
        let mut alive: bool = kill(-group, signal);
        while alive && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(1));
            reap();
            alive = kill(-group, 0);
        }
        if !alive {
            return;
        }
    }
}

/// The watchdog's whole life. Every signal is blocked in it.
fn watch(mut lifeline: PipeReader, outputs: &[PathBuf], scratch: Option<&Path>) -> ! {
    // SAFETY: plain system calls; the process has one thread.
    unsafe {
        libc::setpgid(0, 0);
        let group: pid_t = libc::getpid();
        let _ = lifeline.read(&mut [0]);
        // A group's leader cannot leave it, so a child does the work from outside.
        if libc::fork() <= 0 {
            if libc::setsid() != -1 {
                end_group(group, || ());
            }
            crate::wrapper::execute::remove_outputs(outputs);
            let _ = scratch.map(std::fs::remove_dir_all);
        }
        libc::_exit(0)
    }
}

extern "C" fn on_signal(signal: c_int) {
    let group: pid_t = GROUP.load(SeqCst);
    if group != 0 {
        kill(-group, signal);
    }
    match signal {
        libc::SIGCONT => {}
        libc::SIGTSTP => _ = kill(std::process::id() as pid_t, libc::SIGSTOP),
        // While a compiler runs, the outcome is for it to decide.
        _ if RUNNING.load(SeqCst) > 0 => RECEIVED.store(signal, SeqCst),
        _ => die_by(signal),
    }
}

fn kill(who: pid_t, signal: c_int) -> bool {
    // SAFETY: kill has no memory arguments, and is async-signal-safe.
    unsafe { libc::kill(who, signal) == 0 }
}

/// Returns the previous action.
fn set_action(signal: c_int, action: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: the only handler ever given is `on_signal`, which is async-signal-safe.
    unsafe { libc::signal(signal, action) }
}

fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are initialised before they are read.
    unsafe {
        let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, &mut before);
        let result: T = work();
        libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        result
    }
}

fn die_by(signal: c_int) -> ! {
    set_action(signal, libc::SIG_DFL);
    // SAFETY: all arguments are initialised, and every call is async-signal-safe.
    unsafe {
        // A core file should be the compiler's and not ours.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
        libc::raise(signal);
        libc::_exit(128 + signal)
    }
}

pub fn die_if_signalled() {
    match RECEIVED.load(SeqCst) {
        0 => {}
        signal => die_by(signal),
    }
}

/// Ends the guard the way the compiler ended.
pub fn exit_like(status: ExitStatus) -> ! {
    match status.signal() {
        Some(signal) => die_by(signal),
        None => std::process::exit(status.code().unwrap_or(1)),
    }
}

/// For a guard run by ccache, which cannot pass on a SIGKILL.
pub fn die_with_parent() {
    #[cfg(target_os = "linux")]
    // SAFETY: no memory arguments.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
    }
}

/// Returns only on failure.
pub fn become_process(mut process: std::process::Command) -> io::Result<ExitStatus> {
    Err(process.exec())
}

pub fn program(name: &OsStr) -> OsString {
    name.to_owned()
}

/// What reached the guard fits, and edited response files are kept short.
pub fn line_limit(_chain: &Chain) -> usize {
    usize::MAX
}
