//! `run`: guards a whole build, and says what that did.

use std::ffi::OsString;
use std::fs::{self, File};
use std::sync::Once;

use anyhow::{Context, Result};

use super::status::Status;
use super::{cmake_dir, stats};
use crate::run::build_env::BuildEnv;
use crate::run::outputs::{self, build_folders};
use crate::run::{self, summary};
use crate::support::env::Env;
use crate::support::stamp::Stamp;
use crate::support::{folders, message, os};
use crate::wrapper::depfile::ledger;
use crate::wrapper::settings::{self, Compress, Setting, Settings};
use crate::wrapper::{build_log, process};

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
    let (program, arguments) = command.split_first().context("no command is given; try `hipcc-guard run -- make`")?;

    let env = Env::capture();
    let guard = std::env::current_exe().context("cannot tell where this program is")?;
    let settings = Settings::read(flags, &env)?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder (set TMPDIR to a writable one)")?;
    let scratch_path = std::path::absolute(scratch.path())?;
    let home = folders::links(&env).map(std::path::absolute).transpose()?;
    let here = dunce::canonicalize(".").context("cannot tell the working folder")?;
    let ledgers = home.as_ref().map(|home| home.join("ledger"));
    let own_ledger = ledgers.as_ref().context("there is no home folder").and_then(|all| ledger::open(all, &here));
    let find_stale =
        || ledgers.iter().flat_map(|all| ledger::find_stale(all, &build_folders(&here, command))).collect::<Vec<_>>();
    outputs::backdate(&find_stale());

    let report = scratch_path.join("record");
    let surroundings = BuildEnv {
        guard: &guard,
        home: home.as_ref().unwrap_or(&scratch_path),
        scratch: &scratch_path,
        report: &report,
        ledger: own_ledger.as_deref().ok(),
        cmake_script: &cmake_dir::in_usual_place(&guard)?.join("HipccGuardRun.cmake"),
        flags,
        env: &env,
        has_warned: Once::new(),
    };
    let changes = surroundings.set_up()?;
    let program = surroundings.in_mirror(program)?;
    File::create(&report)?;
    // By the clock of the file systems, which lags behind the system's.
    let start = Stamp::of(&report).unwrap_or_default();
    let status = run::run_build(&program, arguments, &changes)?;

    match stats::summarise(&report) {
        Ok((summary, damaged)) => {
            summary::print(&summary, command, status.success(), &env);
            if damaged.count > 0 {
                message::warning(format_args!("{} commands are not counted; was the disk full?", damaged.count));
            }
            if let Err(error) = &own_ledger
                && summary.hip_compiles > 0
            {
                message::warning(format_args!(
                    "a header edit will not rebuild the outputs whose rules ask for no depfile: {error:#}; \
                     HIPCC_GUARD_CACHE_DIR names another place"
                ));
            }
        }
        Err(error) => message::warning(format_args!("there is no summary: {}: {error:#}", os::show(&report))),
    }
    let written = outputs::find_written(&build_folders(&here, command), &start, &env);
    if let Ok(own_ledger) = &own_ledger
        && let Err(error) = ledger::follow_moves(own_ledger, &written.files)
    {
        message::warning(format_args!("a header edit will not rebuild the outputs that were moved: {error:#}"));
    }
    outputs::name_stale(&find_stale(), &here);
    if settings.compress != Compress::Off {
        outputs::name_plain_code(&written.find_plain_code(), &here);
    }
    // A run around this one counts these commands too. If it has ended, its file is gone.
    if let Some(outer) = env.path(&Setting::Report.variable()) {
        let _ = File::options().append(true).open(outer).and_then(|file| build_log::append(file, &fs::read(&report)?));
    }
    drop(scratch);
    process::exit_like(status)
}
