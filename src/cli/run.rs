//! `run`: guards a whole build, and says what that did.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::status::Status;
use super::{cmake_dir, stats};
use crate::formats::record;
use crate::release::views::stats::Summary;
use crate::release::views::text;
use crate::support::env::Env;
use crate::support::{folders, message, os};
use crate::wrapper::driver::is_guard;
use crate::wrapper::settings::{self, Name};
use crate::wrapper::toolchain::mirror;
use crate::wrapper::{self, Surroundings};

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
    let home = folders::links(&env).context("there is no home folder for its links; set HIPCC_GUARD_CACHE_DIR")?;
    let scratch = tempfile::tempdir().context("cannot make a temporary folder (set TMPDIR to a writable one)")?;
    let report = std::path::absolute(scratch.path().join("record"))?;
    File::create(&report)?;
    let surroundings = Surroundings {
        guard: &guard,
        home: &std::path::absolute(home)?,
        scratch: &std::path::absolute(scratch.path())?,
        report: &report,
        toolchain_file: &cmake_dir::in_usual_place(&guard)?.join("toolchain-files").join("run.cmake"),
        flags,
        env: &env,
    };
    let changes = surroundings.set_up()?;
    let status = wrapper::run_build(&surroundings.in_mirror(program)?, arguments, &changes)?;

    match stats::summarise(&report) {
        Ok((summary, damaged)) => {
            print(&summary, command, status.success(), &env);
            if damaged.count > 0 {
                message::warning(format_args!("{} commands are not counted; was the disk full?", damaged.count));
            }
        }
        Err(error) => message::warning(format_args!("there is no summary: {}: {error:#}", os::show(&report))),
    }
    // A run around this one counts these commands too. If it has ended, its file is gone.
    if let Some(outer) = env.path(&Name::Report.variable()) {
        let _ = File::options().append(true).open(outer).and_then(|file| record::append(file, &fs::read(&report)?));
    }
    drop(scratch);
    wrapper::exit_like(status)
}

fn print(summary: &Summary, command: &[OsString], has_succeeded: bool, env: &Env) {
    if summary.commands > 0 {
        // With stderr closed there is nobody to tell.
        let _ = write!(io::stderr(), "\n{}", text::render(&summary.document()));
    }
    let is_configured = has_succeeded && only_configures(command) && unguarded_cmake_folder(command).is_none();
    match (is_configured, summary.saw_no_hip()) {
        (true, true) => message::notice("no HIP compile reached the guard, since the command only configures"),
        (true, false) => message::notice("the command only configures, so these were trials of the compiler"),
        (false, true) => {
            let cause = likely_cause(command, has_succeeded, summary.commands, env);
            message::warning(format_args!("no HIP compile reached the guard. {cause}"));
        }
        (false, false) => {}
    }
}

fn only_configures(command: &[OsString]) -> bool {
    let has_word = |wanted: &str| command.iter().any(|word| word == wanted);
    match os::program_name(&command[0]).as_str() {
        "cmake" => !["--build", "--workflow", "--install", "-E", "-P"].into_iter().any(has_word),
        "meson" => has_word("setup"),
        _ => false,
    }
}

fn likely_cause(command: &[OsString], has_succeeded: bool, commands_seen: u64, env: &Env) -> String {
    const OTHER_WAYS: &str = "or it calls clang by its path; then name `hip-guard` as the compiler";
    let program = os::program_name(&command[0]);
    if let Some(folder) = unguarded_cmake_folder(command) {
        format!(
            "CMake configured {} without the guard; configure it again under `hipcc-guard run`, with --fresh",
            os::show(&folder)
        )
    } else if matches!(env.text("HIP_PLATFORM"), Some("nvidia" | "nvcc")) {
        "Under HIP_PLATFORM=nvidia, hipcc runs nvcc".to_owned()
    } else if !has_succeeded {
        "The build probably failed before it came to one".to_owned()
    } else if ["docker", "podman", "ssh", "sudo", "bazel", "bazelisk"].contains(&program.as_str()) {
        format!("{program} does not pass the environment on to the compiles; put `hipcc-guard run` inside it")
    } else if commands_seen > 0 {
        format!("Other commands did, so either the build had no HIP source to compile, {OTHER_WAYS}")
    } else {
        format!("Either the build was up to date, or it clears the environment, {OTHER_WAYS}")
    }
}

/// A CMake build folder that the command names or runs in, and whose cache knows nothing of the guard.
fn unguarded_cmake_folder(command: &[OsString]) -> Option<PathBuf> {
    let named = command[1..].iter().map(|word| {
        let joined = [&b"-B"[..], b"-C"].into_iter().find_map(|option| os::bytes(word).strip_prefix(option));
        PathBuf::from(os::from_bytes(joined.unwrap_or(os::bytes(word))))
    });
    let is_unguarded =
        |folder: &PathBuf| fs::read(folder.join("CMakeCache.txt")).is_ok_and(|cache| !cache.lines().any(names_guard));
    named.filter(|folder| folder != Path::new("")).chain([PathBuf::from(".")]).find(is_unguarded)
}

/// Whether a line of CMake's cache makes the guard a launcher or a compiler.
fn names_guard(line: &[u8]) -> bool {
    let Some((name, value)) = line.split_once_str("=") else { return false };
    let mut programs = value.split_str(";").map(os::from_bytes);
    let leads_to_guard =
        |program: OsString| is_guard(&program) || mirror::seen_through(program.clone().into()) != program;
    name.starts_with(b"HIPCC_GUARD_EXECUTABLE") || (name.contains_str("_COMPILER") && programs.any(leads_to_guard))
}
