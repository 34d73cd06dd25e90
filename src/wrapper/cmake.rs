//! Where the guard meets CMake outside its CMake files: as a shim under `run`, and as a launcher for one language.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::args::{Phase, is_guard};
use super::process::Supervisor;
use super::request::{Caller, Request};
use super::toolchain::{locate, mirror};
use crate::support::env::Env;
use crate::support::stamp::Stamp;
use crate::support::{atomic, message, os};

/// Set by `run`: the script that a configure gets with `-C`. Unlike a toolchain file or a launcher, there may be any
/// number of those, so it takes no place that the project could want.
pub const SCRIPT_VARIABLE: &str = "HIPCC_GUARD_CMAKE_SCRIPT";
/// How the arguments begin with which `cmake` does something other than configure.
const OTHER_MODES: [&str; 12] = [
    "--build",
    "--install",
    "--workflow",
    "--open",
    "--find-package",
    "--help",
    "-help",
    "--version",
    "-version",
    "--list-presets",
    "--system-information",
    "--print-config-dir",
];

/// Whether `cmake` with these arguments configures a project.
pub fn configures(args: &[OsString]) -> bool {
    let is_other_mode = |word: &OsString| match os::bytes(word) {
        b"-E" | b"-N" | b"-h" | b"-H" | b"/?" | b"/V" | [b'-', b'P', ..] => true,
        word => {
            OTHER_MODES.iter().any(|mode| word.starts_with(mode.as_bytes())) && !word.starts_with(b"--install-prefix")
        }
    };
    !args.is_empty() && !args.iter().any(is_other_mode)
}

/// Runs the real CMake in the place of this shim. `None` if the program is no shim of CMake.
pub fn run_behind_shim(shim: &OsStr, args: &[OsString], env: &Env) -> Option<Result<ExitStatus>> {
    let real = mirror::is_cmake(shim).then(|| locate::target_of(shim, env).transpose())??;
    Some(real.and_then(|real| {
        let mut process = std::process::Command::new(&real.program);
        process.args(args);
        if let Some(script) = env.get(SCRIPT_VARIABLE).filter(|_| configures(args)) {
            // Last, so that the script sees every variable that the command sets.
            process.arg("-C").arg(script);
        }
        Supervisor::hand_over(None, process).with_context(|| format!("cannot run {}", os::show(&real.program)))
    }))
}

/// A build folder's `CMakeCache.txt`.
pub struct CmakeCache(Vec<u8>);

impl CmakeCache {
    const FILE: &str = "CMakeCache.txt";

    pub fn of(folder: &Path) -> Option<CmakeCache> {
        fs::read(folder.join(CmakeCache::FILE)).ok().map(CmakeCache)
    }

    /// Whether the guard's CMake files are in use, or the guard is a compiler or launcher whose name begins like this.
    pub fn names_guard(&self, start: &str) -> bool {
        let leads_to_guard = |program: OsString| is_guard(&program) || mirror::is_shim(program.as_ref());
        self.0.lines().filter_map(|line| line.split_once_str("=")).any(|(name, value)| {
            let is_chosen = name.starts_with(start.as_bytes()) && name.contains_str("_COMPILER");
            name.starts_with(b"HIPCC_GUARD_EXECUTABLE")
                || (is_chosen && value.split_str(";").map(os::from_bytes).any(leads_to_guard))
        })
    }

    /// Whether the guard was named for C or C++, and the project compiles its GPU code as a language of its own.
    fn misses_hip(&self) -> bool {
        self.0.contains_str("\nCMAKE_HIP_FLAGS:") && self.names_guard("CMAKE_C") && !self.names_guard("CMAKE_HIP_")
    }
}

/// Warns if the command is a host compile of a CMake project whose HIP compiles go past the guard. One unit of the
/// build does that, whenever it is compiled.
pub fn warn_if_hip_is_missed(request: &Request) {
    let call = &request.invocation;
    let Some(output) = call.named_output(Phase::Object).filter(|name| os::bytes(name).contains_str("CMakeFiles"))
    else {
        return;
    };
    let is_host_compile = call.phase() == Phase::Object && !call.compiles_hip() && request.caller == Caller::User;
    if !is_host_compile || request.is_below_another_guard() {
        return;
    }
    let here = std::env::current_dir().unwrap_or_default();
    let Some((folder, cache)) = here.ancestors().find_map(|folder| Some((folder, CmakeCache::of(folder)?))) else {
        return;
    };
    if cache.misses_hip() && is_the_unit_that_warns(folder, &here.join(output)) {
        message::warning(format_args!(
            "the HIP units of {} are not guarded, since CMake has the guard only for C or C++; \
             give -DCMAKE_HIP_COMPILER_LAUNCHER=hipcc-guard too, or use the guard's toolchain file",
            os::show(folder)
        ));
    }
}

/// The first unit to be compiled after each configure takes that role.
fn is_the_unit_that_warns(build_folder: &Path, output: &Path) -> bool {
    let note: PathBuf = build_folder.join("CMakeFiles").join("hipcc-guard-warns");
    let date_of = |path: &Path| Stamp::of(path).map(|stamp| stamp.modified());
    if date_of(&note) < date_of(&build_folder.join(CmakeCache::FILE)) {
        let _ = atomic::write(&note, os::bytes(output));
    }
    fs::read(&note).map_or(true, |name| name == os::bytes(output))
}
