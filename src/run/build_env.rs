//! The environment that puts the guard in front of a whole build's HIP compiles. `run` gives it to the build.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result};

use super::shims::{self, ShimNames};
use crate::support::env::Env;
use crate::support::{message, os};
use crate::wrapper::args::is_guard;
use crate::wrapper::handoff::Handoff;
use crate::wrapper::process::EnvChange;
use crate::wrapper::settings::{self, Setting, Settings};
use crate::wrapper::toolchain::hipcc::{self, CLANG_PATH_VARIABLE};
use crate::wrapper::toolchain::shim_dir;

/// The variables in which a user may name a HIP compiler by its path.
const COMPILER_VARIABLES: [&str; 2] = ["HIPCXX", "CXX"];

/// What a build is surrounded with.
pub struct BuildEnv<'a> {
    pub guard: &'a Path,
    /// The lasting folder for mirrors.
    pub home: &'a Path,
    /// A folder that lasts as long as the build.
    pub scratch: &'a Path,
    /// The file to which every guard reports.
    pub report: &'a Path,
    /// The folder in which every guard notes the headers that no depfile lists, if there is one.
    pub ledger: Option<&'a Path>,
    /// The script that leads a CMake configure to the guard.
    pub cmake_script: &'a Path,
    /// The guard's flags, as they were given to `run`.
    pub flags: &'a [OsString],
    pub env: &'a Env,
    /// Keeps a notice from being printed for each mirror.
    pub has_warned: Once,
}

impl BuildEnv<'_> {
    /// Makes the mirrors, and returns the changes to the environment that lead to them.
    pub fn set_up(&self) -> Result<Vec<EnvChange>> {
        let settings = Settings::read(self.flags, self.env)?;
        let mut changes: Vec<EnvChange> = Vec::new();
        for (name, value) in self.flags.iter().filter_map(|flag| settings::split_flag(flag)) {
            changes.push(EnvChange::set(name.variable(), value));
        }
        // The compiles run in other folders, so these go as absolute paths.
        for (name, path) in [(Setting::Rocm, settings.rocm.as_deref()), (Setting::Record, settings.record.as_deref())] {
            changes.extend(path.map(|path| EnvChange::set(name.variable(), path)));
        }
        changes.push(EnvChange::set(Setting::Report.variable(), self.report));
        changes.push(EnvChange::set("PATH", self.search_path()?));
        changes.extend(self.for_hipcc(&settings)?);
        for variable in COMPILER_VARIABLES {
            if let Some(compiler) = self.env.get(variable) {
                changes.push(EnvChange::set(variable, self.in_mirror(compiler)?));
            }
        }
        changes.extend(Handoff { cmake_script: Some(self.cmake_script.into()), ..Handoff::default() }.set());
        changes.push(EnvChange { name: Setting::Ledger.variable().into(), value: self.ledger.map(OsString::from) });
        Ok(changes)
    }

    /// The shim that stands in for a clang, a cache or a CMake which is named by its path; any other word as it is.
    pub fn in_mirror(&self, word: &OsStr) -> Result<OsString> {
        let path = shim_dir::seen_through(word.into());
        match (path.parent().filter(|folder| !folder.as_os_str().is_empty()), path.file_name()) {
            (Some(folder), Some(name)) if shim_dir::is_intercepted(name) && path.is_file() => {
                Ok(self.mirror(&std::path::absolute(folder)?, ShimNames::Existing)?.join(name).into())
            }
            _ => Ok(word.to_owned()),
        }
    }

    fn mirror(&self, real: &Path, names: ShimNames) -> Result<PathBuf> {
        // With no home to write to, the mirror lasts only as long as this build.
        let for_now = |error: anyhow::Error| {
            self.has_warned.call_once(|| {
                message::notice(format_args!(
                    "{error:#}. A build folder that remembers a compiler's path must be configured again after this run; \
                     HIPCC_GUARD_CACHE_DIR names another place"
                ));
            });
            shims::make_shim_dir(self.scratch, self.guard, real, names)
        };
        shims::make_shim_dir(self.home, self.guard, real, names).or_else(for_now)
    }

    /// `PATH`, with a mirror just before each folder that has a clang, a cache or CMake. So every name finds what it found before.
    fn search_path(&self) -> Result<OsString> {
        let mut folders = Vec::new();
        for folder in std::env::split_paths(self.env.get("PATH").unwrap_or_default()) {
            let is_link_to_guard = |name: &OsString| {
                dunce::canonicalize(folder.join(name)).is_ok_and(|target| is_guard(target.as_os_str()))
            };
            let programs: Vec<OsString> =
                shim_dir::names_in(&folder).into_iter().filter(|name| shim_dir::is_intercepted(name)).collect();
            if folder.is_absolute()
                && shim_dir::real_folder(&folder).is_none()
                && !programs.iter().all(is_link_to_guard)
            {
                folders.push(self.mirror(&folder, ShimNames::Existing)?);
            }
            folders.push(folder);
        }
        std::env::join_paths(folders).with_context(|| {
            format!("{} cannot go on PATH; name another folder in HIPCC_GUARD_CACHE_DIR", os::show(self.home))
        })
    }

    /// Every version of hipcc runs the clang in `HIP_CLANG_PATH`, whatever path it was called by.
    fn for_hipcc(&self, settings: &Settings) -> Result<Vec<EnvChange>> {
        let as_own = Handoff { owns_clang_path: true, ..Handoff::default() };
        if let Some(chosen) = self.env.path(CLANG_PATH_VARIABLE) {
            // Inside another run, hipcc is led to the guard already.
            if shim_dir::real_folder(chosen).is_some() {
                return Ok(Vec::new());
            }
            let mirror = self.mirror(&std::path::absolute(chosen)?, ShimNames::Existing)?;
            return Ok([vec![EnvChange::set(CLANG_PATH_VARIABLE, mirror)], as_own.unset()].concat());
        }
        let usual = hipcc::usual_clang_folder(settings.rocm.as_deref(), self.env).unwrap_or_default();
        let mirror = self.mirror(&usual, ShimNames::All)?;
        Ok([vec![EnvChange::set(CLANG_PATH_VARIABLE, mirror)], as_own.set()].concat())
    }
}
