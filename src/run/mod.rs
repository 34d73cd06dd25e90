//! A whole build under the guard.

pub mod build_env;
pub mod outputs;
pub mod shims;
pub mod summary;

use std::ffi::OsString;
use std::io;
use std::process::{Child, Command as Process, ExitStatus};

use anyhow::{Context, Result};

use crate::support::os;
use crate::wrapper::process::{self, EnvChange};

/// Runs `program` with the guard's own streams and descriptors, such as a jobserver's.
pub fn run_build(program: &OsString, args: &[OsString], env: &[EnvChange]) -> Result<ExitStatus> {
    let mut process = Process::new(process::program(program));
    process.args(args);
    EnvChange::apply_all(env, &mut process);
    let cannot_run = || format!("cannot run '{}' (a program by that path or on PATH is expected)", os::show(program));
    let mut child = process.spawn().with_context(cannot_run)?;
    outlive(&child)?;
    Ok(child.wait()?)
}

/// Passes on the signals that would end the guard. A terminal sends its own to the build as well.
#[cfg(unix)]
fn outlive(child: &Child) -> io::Result<()> {
    use std::io::IsTerminal;

    use rustix::process::{Pid, Signal, kill_process};

    let build = Pid::from_child(child);
    let has_terminal = io::stdin().is_terminal() || io::stderr().is_terminal();
    for signal in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM] {
        let is_delivered = has_terminal && (signal == Signal::INT || signal == Signal::QUIT);
        let pass_on = move || {
            if !is_delivered {
                let _ = kill_process(build, signal);
            }
        };
        // SAFETY: `kill` is async-signal-safe.
        unsafe { signal_hook::low_level::register(signal.as_raw(), pass_on)? };
    }
    Ok(())
}

/// Ctrl-C reaches the build through the console. The build has started, so it does not inherit this setting.
#[cfg(windows)]
fn outlive(_child: &Child) -> io::Result<()> {
    // SAFETY: with no handler, the call only sets a flag of this process.
    match unsafe { windows_sys::Win32::System::Console::SetConsoleCtrlHandler(None, 1) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
