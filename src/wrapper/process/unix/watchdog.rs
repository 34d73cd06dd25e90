//! A process that cleans up if the guard dies, even by SIGKILL.
//!
//! It sleeps on a pipe whose other end only the guard holds. The guard writes into it what must be
//! removed. When the pipe closes, the watchdog ends the compile's processes and removes those files.
//! A guard that finishes in good order kills the watchdog first.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::wrapper::process::leftovers::Leftover;

/// How long a process has to remove its temporary files after SIGTERM.
const GRACE: Duration = Duration::from_millis(300);

pub struct Watchdog {
    /// Its process id, which also names the process group that it has founded for the compile.
    pub group: Pid,
    lifeline: PipeWriter,
}

impl Watchdog {
    /// # Safety
    ///
    /// The process must have no other thread, because the forked copy goes on to run ordinary code.
    pub unsafe fn start(jobserver: Option<&jobserver::Client>) -> io::Result<Watchdog> {
        let (reader, lifeline) = io::pipe()?;
        let mask_before = set_signal_mask(&every_signal());
        // SAFETY: the caller promises that there is no other thread.
        let forked = match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(lifeline);
                watch(reader, jobserver)
            }
            child => Pid::from_raw(child).ok_or(io::ErrorKind::InvalidData.into()),
        };
        set_signal_mask(&mask_before);
        let group = forked?;
        // The child does the same, but may not have run yet.
        process::setpgid(Some(group), Some(group))?;
        Ok(Watchdog { group, lifeline })
    }

    pub fn tell(&self, leftover: &Leftover) {
        if let Ok(message) = serde_json::to_vec(leftover) {
            let _ = (&self.lifeline).write_all(&message);
        }
    }

    /// Takes the watchdog out of its group, which can then be ended while it goes on watching.
    pub fn leave_group(&self) {
        let _ = process::setpgid(Some(self.group), Some(process::getpgrp()));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = process::kill_process(self.group, Signal::KILL);
        let _ = process::waitpid(Some(self.group), WaitOptions::empty());
    }
}

/// Sends SIGTERM and then SIGKILL, and after each waits for the group to empty.
pub fn end_group(group: Pid) {
    for signal in [Signal::TERM, Signal::KILL] {
        let start = Instant::now();
        let mut is_alive = process::kill_process_group(group, signal).is_ok();
        while is_alive && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(1));
            // A dead process stays in its group until it is waited for.
            while let Ok(Some(_)) = process::waitpgid(group, WaitOptions::NOHANG) {}
            is_alive = process::test_kill_process_group(group).is_ok();
        }
        if !is_alive {
            return;
        }
    }
}

/// The watchdog's whole life. Every signal is blocked in it.
fn watch(mut lifeline: PipeReader, jobserver: Option<&jobserver::Client>) -> ! {
    let group = process::getpid();
    let _ = process::setpgid(None, None);
    let mut messages = Vec::new();
    let _ = lifeline.read_to_end(&mut messages);
    // It is about to kill its own group, so a child does the work from outside.
    // SAFETY: this process has one thread.
    if unsafe { libc::fork() } <= 0 {
        if process::setsid().is_ok() {
            end_group(group);
        }
        let leftovers = serde_json::Deserializer::from_slice(&messages).into_iter::<Leftover>();
        let mut tokens = 0;
        for leftover in leftovers.map_while(Result::ok) {
            match leftover {
                Leftover::TokenTaken => tokens += 1,
                Leftover::TokenReturned => tokens -= 1,
                Leftover::Output(_) | Leftover::Scratch(_) => leftover.remove(),
            }
        }
        for _ in 0..tokens {
            let _ = jobserver.map(jobserver::Client::release_raw);
        }
    }
    // SAFETY: it ends the process without running the guard's destructors, which are not its own.
    unsafe { libc::_exit(0) }
}

fn every_signal() -> libc::sigset_t {
    // SAFETY: zero is a valid set, and `sigfillset` writes only to it.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        all
    }
}

/// Returns the mask that was in force before.
fn set_signal_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    // SAFETY: both sets are valid for the call.
    unsafe {
        let mut before = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, mask, &mut before);
        before
    }
}
