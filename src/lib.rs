//! A compiler wrapper and release gate for HIP. docs/design.md maps the stages to files.
//!
//! The product is the two programs. This library exists so that they can share their code, and its
//! only interface is [`main`].

mod cli;
mod formats;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod release;
mod rewrite;
mod support;
#[cfg(test)]
mod tests;
mod wrapper;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use support::message;

use support::os;
use wrapper::{Form, driver};

const RULE_BROKEN: i32 = 1;
const BAD_INPUT: i32 = 2;

/// Runs the program, as wrapper or tool according to its name and first argument.
pub fn main() -> ! {
    let mut args = std::env::args_os();
    let name: OsString = args.next().unwrap_or_default();
    let words: Vec<OsString> = args.collect();
    // Decided by hand: no argument parser is built in front of a compile.
    match form(&name, &words) {
        Some(form) => wrapper::main(form, words),
        None => cli::main(words),
    }
}

/// `None` is a subcommand.
fn form(name: &OsStr, words: &[OsString]) -> Option<Form> {
    let program: String = os::program_name(name);
    if program.starts_with("hip-guard") {
        return Some(Form::StandIn);
    } else if !program.starts_with("hipcc-guard") && !program.is_empty() {
        return Some(Form::Link(Path::new(name).file_name().unwrap_or_default().to_owned()));
    }
    let (flags, rest) = wrapper::split_leading_flags(words);
    let first: &OsString = rest.first()?;
    // After one of the guard's flags, --version is a question for the compiler.
    let is_own_option: bool = flags.is_empty() && ["--help", "-h", "--version", "-V"].iter().any(|own| first == own);
    (!is_own_option && !cli::is_name(first)).then(|| compiler_form(rest))
}

/// Whether `words` begin with the compiler or with its arguments.
fn compiler_form(words: &[OsString]) -> Form {
    let is_argument = |word: &OsString| {
        let is_cl_option: bool = cfg!(windows) && os::bytes(word).starts_with(b"/") && !Path::new(word).is_file();
        matches!(os::bytes(word), [b'-' | b'@', ..]) || is_cl_option || driver::looks_like_input(word)
    };
    if words.first().is_some_and(is_argument) { Form::StandIn } else { Form::Launcher }
}

fn fail(error: &anyhow::Error, status: i32) -> ! {
    message::error(format_args!("{error:#}"));
    std::process::exit(status)
}
