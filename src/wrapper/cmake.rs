//! A CMake build tree's cache, and the warning for a project that has the guard as a launcher for C or C++ alone.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::args::{Phase, is_guard};
use super::request::{Caller, Request};
use super::toolchain::shim_dir;
use crate::support::stamp::Stamp;
use crate::support::{atomic, message, os};

/// A build directory's `CMakeCache.txt`.
pub struct CmakeCache(Vec<u8>);

impl CmakeCache {
    const FILE: &str = "CMakeCache.txt";

    pub fn of(dir: &Path) -> Option<CmakeCache> {
        fs::read(dir.join(CmakeCache::FILE)).ok().map(CmakeCache)
    }

    /// Whether the guard's CMake files are in use, or the guard is a compiler or launcher whose name begins like this.
    pub fn names_guard(&self, start: &str) -> bool {
        let leads_to_guard = |program: OsString| is_guard(&program) || shim_dir::is_shim(program.as_ref());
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
/// build does that, whenever it is compiled. Every host compile of a CMake build reads the cache for it, which takes
/// about 0.15 ms for 40 kB.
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
    let Some((dir, cache)) = here.ancestors().find_map(|dir| Some((dir, CmakeCache::of(dir)?))) else {
        return;
    };
    if cache.misses_hip() && is_the_unit_that_warns(dir, &here.join(output)) {
        message::warning(format_args!(
            "the HIP units of {} are not guarded, since CMake has the guard only for C or C++; \
             give -DCMAKE_HIP_COMPILER_LAUNCHER=hipcc-guard too, or use the guard's toolchain file",
            os::show(dir)
        ));
    }
}

/// The first unit to be compiled after each configure takes that role.
fn is_the_unit_that_warns(build_dir: &Path, output: &Path) -> bool {
    let note: PathBuf = build_dir.join("CMakeFiles").join("hipcc-guard-warns");
    let mtime_of = |path: &Path| Stamp::of(path).map(|stamp| stamp.modified());
    if mtime_of(&note) < mtime_of(&build_dir.join(CmakeCache::FILE)) {
        let _ = atomic::write(&note, os::bytes(output));
    }
    fs::read(&note).map_or(true, |name| name == os::bytes(output))
}

/// The names in the first `set(VARIABLE …)` of one of the guard's CMake files, however that is laid out. They are the
/// items of a list, or the alternatives of a regular expression.
#[cfg(test)]
pub fn list_in_module(text: &str, variable: &str) -> std::collections::BTreeSet<String> {
    let code: Vec<&str> = text.lines().filter(|line| !line.trim_start().starts_with('#')).collect();
    let values = |call: &str| {
        let mut words = call.split(')').next()?.split([' ', '\t', '"', '|']).filter(|word| !word.is_empty());
        (words.next()? == variable).then(|| words.map(str::to_owned).collect())
    };
    code.join(" ").split("set(").find_map(values).unwrap_or_default()
}
