//! Starting and supervising processes.

pub mod launch;
mod relay;

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub mod platform;
