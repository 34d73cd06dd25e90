//! The guard's own exit statuses.

use crate::support::message;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Fine = 0,
    /// The input was read, and it breaks a rule or the guard refuses it.
    RuleBroken = 1,
    /// The usage is wrong, or an input cannot be read.
    BadInput = 2,
}

impl Status {
    pub fn exit(self) -> ! {
        std::process::exit(self as i32)
    }

    /// Prints the error with its causes, and exits.
    pub fn fail(self, error: &anyhow::Error) -> ! {
        message::error(format_args!("{error:#}"));
        self.exit()
    }
}
