//! What the guard was asked to do, and the commands that it derives from that.

mod description;
mod request;

pub use self::description::{Command, EnvChange, TemporaryFiles};
pub use self::request::{Caller, OuterCache, Request};
