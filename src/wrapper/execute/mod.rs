//! Carries the stages of a plan out.

mod compile;
mod depfiles;
mod enforce;
mod stages;

pub use self::stages::run;
