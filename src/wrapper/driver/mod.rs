//! From a command line to an [`Invocation`]: what clang would make of it.

mod chain;
mod config;
mod edit;
mod invocation;
mod language;
mod launchers;
mod line;
mod options;
mod outputs;
mod parse;
pub mod response;
mod role;
mod variables;

pub use self::chain::{Chain, Family, LauncherKind};
pub use self::config::Config;
pub use self::edit::quietly;
pub use self::invocation::{InputFile, Invocation};
pub use self::language::{Language, looks_like_input};
pub use self::launchers::{is_cache, is_guard};
pub use self::line::{ArgPiece, Unparsed};
pub use self::parse::{Arg, ArgOrigin, Dialect};
pub use self::role::{Headers, Phase, Role, Side, Switch};
