//! Wrapper or subcommand? Decided by hand, so that no argument parser is built in front of a compile.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Error, anyhow};

use super::status::Status;
use super::subcommands;
use crate::run::shims;
use crate::support::env::Env;
use crate::support::os;
use crate::wrapper::process::{self, CannotRun};
use crate::wrapper::request::{Call, CallForm};
use crate::wrapper::toolchain::shim_dir;
use crate::wrapper::{self, WrapperError, handoff, settings};

/// The options that are the guard's own when they come first.
const OWN_OPTIONS: [&str; 4] = ["--help", "-h", "--version", "-V"];

pub fn main() -> ! {
    let mut args = std::env::args_os();
    let name = args.next().unwrap_or_default();
    let mut words: Vec<OsString> = args.collect();
    if words.first().is_some_and(|first| first == handoff::HANDOFF_FLAG) {
        words.remove(0);
        wrap(Call::new(CallForm::Launcher, words, Env::capture()));
    }
    let form = match &words[..] {
        [flag, shim, ..] if flag == shim_dir::SHIM_FLAG => {
            let shim = behind_link(shim);
            words.drain(..2);
            Some(CallForm::Link(shim))
        }
        _ => wrapper_form(&name, &words),
    };
    match form {
        Some(form) => wrap(Call::new(form, words, Env::capture())),
        None => subcommands::main(words),
    }
}

/// How the wrapper is called; `None` for a subcommand.
fn wrapper_form(name: &OsStr, words: &[OsString]) -> Option<CallForm> {
    let program = os::program_name(name);
    if program.starts_with("hip-guard") {
        return Some(CallForm::StandIn);
    }
    if !program.starts_with("hipcc-guard") && !program.is_empty() {
        return Some(CallForm::Link(name.to_owned()));
    }
    let (flags, rest) = settings::split_leading_flags(words);
    let first = rest.first()?;
    // After one of the guard's flags, --version is a question for the compiler.
    let is_own_option = flags.is_empty() && OWN_OPTIONS.iter().any(|own| first == own);
    if is_own_option || subcommands::is_name(first) { None } else { Some(CallForm::of_words(words)) }
}

/// The shim itself, to which a user's link may lead.
fn behind_link(called: &OsStr) -> OsString {
    if Path::new(called).is_symlink()
        && let Ok(shim) = dunce::canonicalize(called)
    {
        return shim.into();
    }
    called.to_owned()
}

fn wrap(call: Call) -> ! {
    if let CallForm::Link(shim) = &call.form
        && let Some(ended) = shims::run_behind_shim(shim, &call)
    {
        process::exit_like(ended.unwrap_or_else(|error| Status::BadInput.fail(&error)));
    }
    let first_word =
        settings::split_leading_flags(&call.words).1.first().filter(|_| call.form == CallForm::Launcher).cloned();
    // SAFETY: the program has only just started. It has one thread, and no file open.
    match unsafe { wrapper::run(call) } {
        Ok(status) => process::exit_like(status),
        Err(WrapperError::BadCall(error)) => Status::BadInput.fail(&error),
        Err(WrapperError::Failed(error)) if error.is::<CannotRun>() => match first_word.and_then(|word| typo(&word)) {
            Some(suggestion) => Status::BadInput.fail(&suggestion),
            None => Status::BadInput.fail(&error),
        },
        Err(WrapperError::Failed(error)) => Status::RuleBroken.fail(&error),
    }
}

/// The error for a word that is no program, if it is close to a subcommand's name.
fn typo(word: &OsStr) -> Option<Error> {
    let name = subcommands::similar_name(word).filter(|_| which::which(word).is_err())?;
    Some(anyhow!("'{}' is neither a subcommand nor a program; did you mean `hipcc-guard {name}`?", os::show(word)))
}
