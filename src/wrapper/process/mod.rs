//! Starting processes, running several at once, and leaving none behind.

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
pub use self::leftovers::{Expected, Leftover};
pub use self::permits::{Permits, inherited_jobserver};
pub use self::platform::{Supervisor, die_with_parent, exit_like};
pub use self::spawner::{CannotRun, NO_PROCESS, Spawner, ask, forward, needs_supervision};
