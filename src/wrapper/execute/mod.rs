//! Carries the stages of a plan out.

mod compile;
mod depfiles;
mod edits;
mod enforce;
mod link_inputs;
mod split;
mod stages;

pub use self::enforce::own_code_size;
pub use self::stages::{Executed, run};
