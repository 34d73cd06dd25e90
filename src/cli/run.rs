//! `run`: guards a whole build, and says what that did.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};

use super::status::Status;
use super::{cmake_dir, stats};
use crate::run::{Build, NO_COMMAND};
use crate::support::env::Env;
use crate::wrapper::process;
use crate::wrapper::settings::{self, Settings};

#[derive(clap::Args)]
pub struct Args {
    /// Any of the guard's settings, and then the build command
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

/// Ends as the build did, unless the build cannot be started.
pub fn run(args: &Args) -> Result<Status> {
    let (flags, rest) = settings::split_leading_flags(&args.words);
    let command = rest.strip_prefix(&["--".into()]).unwrap_or(rest);
    ensure!(!command.is_empty(), NO_COMMAND);
    let env = &Env::capture();
    let guard = &std::env::current_exe().context("cannot tell where this program is")?;
    let settings = &Settings::read(flags, env)?;
    let cmake_script = &cmake_dir::in_usual_place(guard)?.join("HipccGuardRun.cmake");
    let finished = Build { command, flags, settings, env, guard, cmake_script }.run()?;
    let summarised = stats::summarise(&finished.report);
    process::exit_like(finished.conclude(summarised))
}
