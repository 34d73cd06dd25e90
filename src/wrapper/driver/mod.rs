//! From a command line to an [`Invocation`]: what clang would make of it.

mod chain;
mod invocation;
mod line;
mod options;
mod outputs;
mod parse;
pub mod response;

pub use chain::{Chain, Family, Front, is_cache, is_guard};
pub use invocation::{Input, Invocation};
pub use line::Piece;
pub use options::{Phase, Role, Side};
pub use parse::{Arg, Language, looks_like_input};
