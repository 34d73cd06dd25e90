//! A compiler wrapper and release gate for HIP. docs/design.md is the map.
//!
//! The product is the two programs. This library exists so that they can share their code, and its
//! only interface is [`main`].

mod binary;
mod cli;
mod container;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod gpu;
mod release;
mod repack;
mod report;
mod run;
mod support;
#[cfg(test)]
mod tests;
mod tools;
mod wrapper;

/// Runs the program, as wrapper or tool according to its name and first argument.
///
/// It must be the first thing that a program does: the wrapper forks, so there may be no other thread.
pub fn main() -> ! {
    cli::main()
}
