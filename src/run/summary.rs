//! What `run` says about a build's commands, and why none may have reached the guard.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::outputs::named_dirs;
use super::shims;
use crate::report::stats::BuildSummary;
use crate::report::text;
use crate::support::env::Env;
use crate::support::{message, os};
use crate::wrapper::cmake::CmakeCache;

pub fn print(summary: &BuildSummary, command: &[OsString], has_succeeded: bool, env: &Env) {
    if summary.commands > 0 {
        // With stderr closed there is nobody to tell.
        let _ = write!(io::stderr(), "\n{}", text::render(&summary.document()));
    }
    let is_configured = has_succeeded && only_configures(command) && unguarded_cmake_dir(command).is_none();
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
    match os::program_name(&command[0]).as_str() {
        "cmake" => shims::configures(&command[1..]),
        "meson" => command.iter().any(|word| word == "setup"),
        _ => false,
    }
}

fn likely_cause(command: &[OsString], has_succeeded: bool, commands_seen: u64, env: &Env) -> String {
    const OTHER_WAYS: &str = "or it calls clang by its path; then name `hip-guard` as the compiler";
    let program = os::program_name(&command[0]);
    if let Some(dir) = unguarded_cmake_dir(command) {
        format!("CMake configured {} without the guard; configure it again under `hipcc-guard run`", os::show(&dir))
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

/// A CMake build directory that the command names or runs in, and whose cache knows nothing of the guard.
fn unguarded_cmake_dir(command: &[OsString]) -> Option<PathBuf> {
    let named = command[1..].iter().map(PathBuf::from).chain(named_dirs(command));
    let is_unguarded = |dir: &PathBuf| CmakeCache::of(dir).is_some_and(|cache| !cache.names_guard("CMAKE_"));
    named.filter(|dir| dir != Path::new("")).chain([PathBuf::from(".")]).find(is_unguarded)
}
