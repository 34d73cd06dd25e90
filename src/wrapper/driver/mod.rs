//! From a command line to an [`Invocation`]: what clang would make of it.

mod chain;
mod invocation;
mod language;
mod line;
mod options;
mod outputs;
mod parse;
pub mod response;
mod role;

pub use self::chain::{Chain, Family, LauncherKind, is_cache, is_guard};
pub use self::invocation::{Input, Invocation};
pub use self::language::{Language, looks_like_input};
pub use self::line::{Piece, Unparsed};
pub use self::parse::{Arg, Dialect};
pub use self::role::{Headers, Phase, Role, Side, Switch};
