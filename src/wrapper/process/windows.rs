//! Processes on Windows.
//!
//! The guard puts itself into a job object, which its descendants inherit. If the guard is killed,
//! its handle closes and the system ends them all. Ctrl-C reaches them from the console.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_BREAKAWAY_OK, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation, SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use crate::wrapper::driver::Chain;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Supervisor {
    /// `None` where an enclosing job allows no other.
    job: Option<OwnedHandle>,
    failed: AtomicBool,
}

impl Supervisor {
    pub fn start(_outputs: &[PathBuf], _scratch: Option<&Path>) -> io::Result<Supervisor> {
        // SAFETY: null asks for default security and no name; a handle that is not null is ours.
        let job: Option<OwnedHandle> = unsafe {
            SetConsoleCtrlHandler(Some(on_console_event), 1);
            let handle = CreateJobObjectW(std::ptr::null(), std::ptr::null());
            (!handle.is_null()).then(|| OwnedHandle::from_raw_handle(handle))
        };
        // SAFETY: both handles are valid.
        let job = job.filter(|job| unsafe { AssignProcessToJobObject(job.as_raw_handle(), GetCurrentProcess()) } != 0);
        let supervisor = Supervisor { job, failed: AtomicBool::new(false) };
        supervisor.kill_on_close(true);
        Ok(supervisor)
    }

    pub fn run(&self, process: duct::Expression) -> io::Result<Output> {
        if INTERRUPTED.load(SeqCst) || self.failed.load(SeqCst) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let output: Output = process.run()?;
        // A batch file may end with status 0 after Ctrl-C, whatever it has left behind.
        let is_cut_short: bool = INTERRUPTED.load(SeqCst) && output.status.success();
        Ok(if is_cut_short {
            Output { status: ExitStatus::from_raw(STATUS_CONTROL_C_EXIT as u32), ..output }
        } else {
            output
        })
    }

    pub fn cancel(&self) {
        self.failed.store(true, SeqCst);
    }

    /// What is left ends when the guard does.
    pub fn stop_all(&self) {
        self.cancel();
    }

    fn kill_on_close(&self, kill: bool) {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_BREAKAWAY_OK | if kill { JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE } else { 0 };
        if let Some(job) = &self.job {
            let (pointer, size) = ((&raw const limits).cast(), size_of_val(&limits) as u32);
            // SAFETY: the structure matches the information class and the size.
            unsafe { SetInformationJobObject(job.as_raw_handle(), JobObjectExtendedLimitInformation, pointer, size) };
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        if self.failed.load(SeqCst) {
            // Closing the handle now would kill the guard too, before it has reported.
            std::mem::forget(self.job.take());
        } else {
            // A server that a launcher started, such as sccache's, is meant to stay.
            self.kill_on_close(false);
        }
    }
}

/// The guard outlives Ctrl-C and Ctrl-Break, to clean up and report the compiler's status.
unsafe extern "system" fn on_console_event(event: u32) -> windows_sys::core::BOOL {
    INTERRUPTED.store(true, SeqCst);
    (event <= CTRL_BREAK_EVENT).into()
}

pub fn die_if_signalled() {
    if INTERRUPTED.load(SeqCst) {
        std::process::exit(STATUS_CONTROL_C_EXIT);
    }
}

/// All 32 bits of the code are kept, so a crash shows as that crash.
pub fn exit_like(status: ExitStatus) -> ! {
    std::process::exit(status.code().unwrap_or(1))
}

/// The job object of the first guard covers this.
pub fn die_with_parent() {}

/// Windows cannot replace a process, so the guard waits.
pub fn become_process(mut process: std::process::Command) -> io::Result<ExitStatus> {
    let _supervisor: Supervisor = Supervisor::start(&[], None)?;
    process.status()
}

/// The standard library finds only `.exe` files, and quotes for `cmd.exe` only if it sees `.bat`.
pub fn program(name: &OsStr) -> OsString {
    which::which(name).map_or_else(|_| name.to_owned(), PathBuf::into_os_string)
}

/// `CreateProcess` takes 32,767 characters, and `cmd.exe` 8,191. Paths may grow when resolved.
pub fn line_limit(chain: &Chain) -> usize {
    let is_script = |word: &OsString| {
        Path::new(&program(word))
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("bat") || end.eq_ignore_ascii_case("cmd"))
    };
    if chain.words().any(is_script) { 7_500 } else { 32_000 }
}
