//! Environment variables whose words become arguments of the compiler.

use std::ffi::OsString;

use super::response::{self, Quoting};
use crate::support::env::Env;
use crate::support::os;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variable {
    /// clang-cl puts its words before the command line's.
    ClBefore,
    /// clang-cl puts its words after them, as hipcc does with the next two.
    ClAfter,
    HipccCompile,
    HipccLink,
}

impl Variable {
    pub fn name(self) -> &'static str {
        match self {
            Variable::ClBefore => "CL",
            Variable::ClAfter => "_CL_",
            Variable::HipccCompile => "HIPCC_COMPILE_FLAGS_APPEND",
            Variable::HipccLink => "HIPCC_LINK_FLAGS_APPEND",
        }
    }

    /// Its words. hipcc hands its variables to a shell.
    pub fn words(self, env: &Env) -> Vec<OsString> {
        let value = env.get(self.name()).unwrap_or_default();
        match self {
            Variable::ClBefore | Variable::ClAfter => {
                response::split(os::bytes(value), Quoting::Windows).into_iter().map(os::from_bytes).collect()
            }
            Variable::HipccCompile | Variable::HipccLink => {
                let words = shell_words::split(&value.to_string_lossy()).unwrap_or_default();
                words.into_iter().map(OsString::from).collect()
            }
        }
    }

    /// The value that has these words.
    pub fn join(self, words: &[OsString]) -> OsString {
        match self {
            Variable::HipccCompile | Variable::HipccLink if cfg!(unix) => {
                shell_words::join(words.iter().map(|word| word.to_string_lossy())).into()
            }
            _ => os::from_bytes(response::join(words.iter().map(os::bytes), Quoting::Windows)),
        }
    }
}
