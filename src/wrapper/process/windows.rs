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
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, SetConsoleCtrlHandler};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT, JOB_OBJECT_LIMIT_BREAKAWAY_OK,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JOBOBJECTINFOCLASS, JobObjectBasicAccountingInformation, JobObjectBasicProcessIdList,
    JobObjectExtendedLimitInformation, QueryInformationJobObject, SetInformationJobObject,
};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, OpenProcess, PROCESS_SYNCHRONIZE, PROCESS_TERMINATE, TerminateProcess, WaitForSingleObject,
};

use super::Usage;
use super::leftovers::Leftover;
use crate::wrapper::args::Chain;

/// How many processes of the job are ended at a time.
const MAX_PROCESSES: usize = 1024;
/// How long to wait for a terminated process to be gone, in milliseconds.
const GRACE: u32 = 1000;

/// Whether Ctrl-C has come. A console handler has no argument that could carry this.
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// A guard has one.
pub struct Supervisor {
    /// The job object; `None` where an enclosing job allows no other.
    job: Option<OwnedHandle>,
    cancelled: AtomicBool,
    jobserver: Option<jobserver::Client>,
}

/// `JOBOBJECT_BASIC_PROCESS_ID_LIST`, with room for more than one id.
#[repr(C)]
struct ProcessList {
    assigned: u32,
    listed: u32,
    ids: [usize; MAX_PROCESSES],
}

impl Supervisor {
    /// # Safety
    ///
    /// Always safe here. On Unix the process must have no other thread.
    pub unsafe fn start(jobserver: Option<jobserver::Client>) -> io::Result<Supervisor> {
        let mut supervisor = Supervisor::without_watchdog();
        supervisor.jobserver = jobserver;
        Ok(supervisor)
    }

    /// There never is a watchdog here.
    pub fn without_watchdog() -> Supervisor {
        // SAFETY: null asks for default security and no name; a handle that is not null is ours.
        let job = unsafe {
            SetConsoleCtrlHandler(Some(on_console_event), 1);
            let handle = CreateJobObjectW(std::ptr::null(), std::ptr::null());
            (!handle.is_null()).then(|| OwnedHandle::from_raw_handle(handle))
        };
        // SAFETY: both handles are valid.
        let job = job.filter(|job| unsafe { AssignProcessToJobObject(job.as_raw_handle(), GetCurrentProcess()) } != 0);
        let supervisor = Supervisor { job, cancelled: AtomicBool::new(false), jobserver: None };
        supervisor.set_limits(JOB_OBJECT_LIMIT_BREAKAWAY_OK | JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE);
        supervisor
    }

    /// The build tool's jobserver, if the guard was started with one.
    pub fn jobserver(&self) -> Option<&jobserver::Client> {
        self.jobserver.as_ref()
    }

    /// Does nothing: there is no watchdog here, so a killed guard leaves files as they are.
    pub fn remove_if_killed(&self, _leftover: &Leftover) {}

    /// Runs a process in the job, and waits for it.
    pub fn run(&self, mut process: std::process::Command) -> io::Result<Output> {
        if INTERRUPTED.load(SeqCst) || self.cancelled.load(SeqCst) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let child = process.spawn()?;
        // It holds the guard's copy of any pipe that the child writes to.
        drop(process);
        if self.cancelled.load(SeqCst) {
            // The cancellation came while the process was starting, and has missed it.
            self.cancel();
        }
        let mut output = child.wait_with_output()?;
        // A batch file may end with status 0 after Ctrl-C, whatever it has left behind.
        if INTERRUPTED.load(SeqCst) && output.status.success() {
            output.status = ExitStatus::from_raw(STATUS_CONTROL_C_EXIT as u32);
        }
        Ok(output)
    }

    /// Only a remote compile needs it, and there is none here.
    pub fn run_until(
        &self,
        _process: std::process::Command,
        _given_up: &mut dyn FnMut() -> bool,
    ) -> io::Result<Option<ExitStatus>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Ends every process of the job but the guard, and starts nothing more.
    pub fn cancel(&self) {
        self.cancelled.store(true, SeqCst);
        for id in self.process_ids().into_iter().filter(|&id| id != std::process::id()) {
            // SAFETY: a handle that is not null is ours, and is used only while it is open.
            unsafe {
                let handle = OpenProcess(PROCESS_TERMINATE | PROCESS_SYNCHRONIZE, 0, id);
                if !handle.is_null() {
                    let process = OwnedHandle::from_raw_handle(handle);
                    TerminateProcess(process.as_raw_handle(), 1);
                    WaitForSingleObject(process.as_raw_handle(), GRACE);
                }
            }
        }
    }

    /// Ends every process, and then runs `clean_up`.
    pub fn stop_all(&self, clean_up: impl FnOnce()) {
        self.cancel();
        clean_up();
    }

    /// Whether Ctrl-C has come.
    pub fn is_signalled(&self) -> bool {
        INTERRUPTED.load(SeqCst)
    }

    /// Ends the guard as Ctrl-C would have, if that has come.
    pub fn die_if_signalled(&self) {
        if INTERRUPTED.load(SeqCst) {
            std::process::exit(STATUS_CONTROL_C_EXIT);
        }
    }

    /// Windows cannot replace a process, so the guard waits for it.
    pub fn hand_over(supervisor: Option<Supervisor>, mut process: std::process::Command) -> io::Result<ExitStatus> {
        let _supervisor = supervisor.unwrap_or_else(Supervisor::without_watchdog);
        process.status()
    }

    /// What the job has used so far. `None` if the system keeps no account of it, as Wine does not.
    pub fn usage(&self) -> Option<Usage> {
        const NANOSECONDS_PER_TICK: u64 = 100;
        let mut times = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        // SAFETY: each structure is that of its class.
        unsafe {
            self.query(JobObjectBasicAccountingInformation, &mut times);
            self.query(JobObjectExtendedLimitInformation, &mut limits);
        }
        let ticks = (times.TotalUserTime + times.TotalKernelTime) as u64;
        let peak_memory = limits.PeakProcessMemoryUsed as u64;
        (peak_memory > 0).then(|| Usage { cpu: Duration::from_nanos(ticks * NANOSECONDS_PER_TICK), peak_memory })
    }

    fn process_ids(&self) -> Vec<u32> {
        let mut list = ProcessList { assigned: 0, listed: 0, ids: [0; MAX_PROCESSES] };
        // SAFETY: the structure is that of the class.
        unsafe { self.query(JobObjectBasicProcessIdList, &mut list) };
        list.ids.iter().take(list.listed as usize).map(|&id| id as u32).collect()
    }

    /// Leaves `answer` as it is if there is no job.
    ///
    /// # Safety
    ///
    /// `T` must be the structure of this class of information.
    unsafe fn query<T>(&self, class: JOBOBJECTINFOCLASS, answer: &mut T) {
        let Some(job) = &self.job else { return };
        let (pointer, size) = (std::ptr::from_mut(answer).cast(), size_of::<T>() as u32);
        // SAFETY: the handle is valid, and the caller answers for the structure.
        unsafe { QueryInformationJobObject(job.as_raw_handle(), class, pointer, size, std::ptr::null_mut()) };
    }

    fn set_limits(&self, flags: JOB_OBJECT_LIMIT) {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = flags;
        if let Some(job) = &self.job {
            let pointer = (&raw const limits).cast();
            let size = size_of_val(&limits) as u32;
            // SAFETY: the structure matches the information class and the size.
            unsafe { SetInformationJobObject(job.as_raw_handle(), JobObjectExtendedLimitInformation, pointer, size) };
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        if self.cancelled.load(SeqCst) {
            // Closing the handle now would kill the guard too, before it has reported.
            std::mem::forget(self.job.take());
        } else {
            // A server that a launcher started, such as sccache's, is meant to stay.
            self.set_limits(JOB_OBJECT_LIMIT_BREAKAWAY_OK);
        }
    }
}

/// The guard outlives Ctrl-C and Ctrl-Break, to clean up and report the compiler's status.
unsafe extern "system" fn on_console_event(event: u32) -> windows_sys::core::BOOL {
    INTERRUPTED.store(true, SeqCst);
    (event <= CTRL_BREAK_EVENT).into()
}

/// All 32 bits of the code are kept, so a crash shows as that crash.
pub fn exit_like(status: ExitStatus) -> ! {
    std::process::exit(status.code().unwrap_or(1))
}

/// Does nothing: the job object of the first guard covers a guard that ccache runs.
pub fn die_with_parent() {}

/// The path to start a program by.
/// The standard library finds only `.exe` files, and quotes for `cmd.exe` only if it sees `.bat`.
pub fn program(name: &OsStr) -> OsString {
    which::which(name).map_or_else(|_| name.to_owned(), PathBuf::into_os_string)
}

/// The longest command line.
/// `CreateProcess` takes 32,767 characters, and `cmd.exe` 8,191. Paths may grow when resolved.
pub fn line_limit(chain: &Chain) -> usize {
    let is_script = |word: &OsString| {
        Path::new(&program(word))
            .extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("bat") || end.eq_ignore_ascii_case("cmd"))
    };
    if chain.words().any(is_script) { 7_500 } else { 32_000 }
}

/// The bytes that new processes can have without paging.
pub fn available_memory() -> u64 {
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..MEMORYSTATUSEX::default() };
    // SAFETY: the structure states its own size.
    unsafe { GlobalMemoryStatusEx(&raw mut status) };
    status.ullAvailPhys
}
