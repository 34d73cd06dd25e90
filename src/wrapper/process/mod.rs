//! Starting processes, running several at once, and leaving none behind.

pub mod ancestors;
mod argv;
mod build;
mod leftovers;
mod permits;
mod relay;
pub mod runner;
mod spawner;

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

pub use self::build::run_build;
pub use self::leftovers::{ExpectedOutput, Leftover};
pub use self::permits::{Permits, inherited_jobserver};
pub use self::platform::{Supervisor, die_with_parent, exit_like};
pub use self::spawner::{CannotRun, NO_PROCESS, Spawner, ask, capture, forward, needs_supervision, temporary_folder};

/// The status of a process that has ended with this code.
pub fn status_of(code: u8) -> std::process::ExitStatus {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::from_raw(i32::from(code) << 8);
    #[cfg(windows)]
    return std::os::windows::process::ExitStatusExt::from_raw(code.into());
}
