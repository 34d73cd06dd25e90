//! A whole build under the guard. Its environment ([`build_env`]) leads it to [`shims`], and so to the wrapper.
//! Afterwards come its [`summary`] and a look at its [`outputs`].

mod build_env;
mod outputs;
pub mod shims;
mod summary;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command as Process, ExitStatus};
use std::sync::Once;

use anyhow::{Context, Result};
use tempfile::TempDir;

use self::build_env::BuildEnv;
use crate::report::stats::BuildSummary;
use crate::support::env::Env;
use crate::support::stamp::Stamp;
use crate::support::{folders, message, os};
use crate::wrapper::build_log::{self, Damaged};
use crate::wrapper::depfile::ledger::{self, StaleOutput};
use crate::wrapper::process::{self, EnvChange};
use crate::wrapper::settings::{Compress, Setting, Settings};

pub const NO_COMMAND: &str = "no command is given; try `hipcc-guard run -- make`";

/// The build that `run` was given.
pub struct Build<'a> {
    /// The program and its arguments.
    pub command: &'a [OsString],
    /// The guard's flags, and the settings that they and the environment make.
    pub flags: &'a [OsString],
    pub settings: &'a Settings,
    pub env: &'a Env,
    /// The path of this program.
    pub guard: &'a Path,
    /// The script that leads a CMake configure to the guard.
    pub cmake_script: &'a Path,
}

/// A build that has ended, and of which nothing has been said yet.
pub struct FinishedBuild<'a> {
    status: ExitStatus,
    command: &'a [OsString],
    settings: &'a Settings,
    env: &'a Env,
    /// The working directory.
    here: PathBuf,
    /// The directory of all ledgers, if the user has a home.
    ledgers: Option<PathBuf>,
    own_ledger: Result<PathBuf>,
    /// The file to which every guard has reported.
    pub report: PathBuf,
    /// Of that file when it was new: the build's start by the clock of the file systems, which lags behind the
    /// system's.
    start: Stamp,
    /// Holds that file.
    _scratch: TempDir,
}

impl<'a> Build<'a> {
    /// Backdates the outputs that are stale, and runs the build in the foreground.
    pub fn run(&self) -> Result<FinishedBuild<'a>> {
        let Build { command, settings, env, .. } = *self;
        let scratch = tempfile::tempdir().context("cannot make a temporary folder (set TMPDIR to a writable one)")?;
        let scratch_path = std::path::absolute(scratch.path())?;
        let home = folders::links(env).map(std::path::absolute).transpose()?;
        let here = dunce::canonicalize(".").context("cannot tell the working folder")?;
        let ledgers = home.as_ref().map(|home| home.join("ledger"));
        let own_ledger = ledgers.as_ref().context("there is no home folder").and_then(|all| ledger::open(all, &here));
        outputs::backdate(&find_stale(ledgers.as_deref(), &here, command));

        let report = scratch_path.join("record");
        let build_env = BuildEnv {
            build: self,
            home: home.as_ref().unwrap_or(&scratch_path),
            scratch: &scratch_path,
            report: &report,
            ledger: own_ledger.as_deref().ok(),
            has_warned: Once::new(),
        };
        let changes = build_env.set_up()?;
        let (program, args) = command.split_first().context(NO_COMMAND)?;
        let program = build_env.as_shim(program)?;
        File::create(&report)?;
        let start = Stamp::of(&report).unwrap_or_default();
        let status = run_in_foreground(&program, args, &changes)?;
        Ok(FinishedBuild {
            status,
            command,
            settings,
            env,
            here,
            ledgers,
            own_ledger,
            report,
            start,
            _scratch: scratch,
        })
    }
}

impl FinishedBuild<'_> {
    /// Prints the summary of its [`report`](FinishedBuild::report) and what is wrong with its outputs, and returns its
    /// status.
    pub fn conclude(self, summarised: Result<(BuildSummary, Damaged)>) -> ExitStatus {
        let FinishedBuild { command, env, here, own_ledger, report, .. } = &self;
        match summarised {
            Ok((summary, damaged)) => {
                summary::print(&summary, command, self.status.success(), env);
                if damaged.count > 0 {
                    message::warning(format_args!("{} commands are not counted; was the disk full?", damaged.count));
                }
                if let Err(error) = own_ledger
                    && summary.hip_compiles > 0
                {
                    message::warning(format_args!(
                        "a header edit will not rebuild the outputs whose rules ask for no depfile: {error:#}; \
                         HIPCC_GUARD_CACHE_DIR names another place"
                    ));
                }
            }
            Err(error) => message::warning(format_args!("there is no summary: {}: {error:#}", os::show(report))),
        }
        let written = outputs::find_written(&outputs::build_dirs(here, command), &self.start, env);
        if let Ok(own_ledger) = own_ledger
            && let Err(error) = ledger::follow_moves(own_ledger, &written.files)
        {
            message::warning(format_args!("a header edit will not rebuild the outputs that were moved: {error:#}"));
        }
        outputs::name_stale(&find_stale(self.ledgers.as_deref(), here, command), here);
        if self.settings.compress != Compress::Off {
            outputs::name_plain_code(&written.find_plain_code(), here);
        }
        // A run around this one counts these commands too. If it has ended, its file is gone.
        if let Some(outer) = env.path(&Setting::Report.variable()) {
            let _ =
                File::options().append(true).open(outer).and_then(|file| build_log::append(file, &fs::read(report)?));
        }
        self.status
    }
}

fn find_stale(ledgers: Option<&Path>, here: &Path, command: &[OsString]) -> Vec<StaleOutput> {
    ledgers.map(|all| ledger::find_stale(all, &outputs::build_dirs(here, command))).unwrap_or_default()
}

/// Runs `program` with the guard's own streams and descriptors, such as a jobserver's, and outlives it, so that there
/// can be a summary.
fn run_in_foreground(program: &OsString, args: &[OsString], env: &[EnvChange]) -> Result<ExitStatus> {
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
