//! Decides what to run. Everything here is a pure function of a request and a toolchain.

pub mod ccache;
mod compile;
mod compress;
mod decide;
mod deps;
mod display;
mod packing;
mod route;
mod steps;

pub use self::decide::{is_of_interest, plan};
pub use self::steps::{Action, Check, Compile, Depfile, LinkInputs, Listing, Plan, Stage, Step};
