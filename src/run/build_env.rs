//! The environment that puts the guard in front of a whole build's HIP compiles. `run` gives it to the build.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result};

use super::Build;
use super::shims::{self, ShimNames};
use crate::support::folders;
use crate::support::{message, os};
use crate::wrapper::args::is_guard;
use crate::wrapper::handoff::Handoff;
use crate::wrapper::process::EnvChange;
use crate::wrapper::settings::{self, Setting};
use crate::wrapper::toolchain::hipcc::{self, CLANG_PATH_VARIABLE};
use crate::wrapper::toolchain::shim_dir;

/// The variables in which a user may name a HIP compiler by its path.
const COMPILER_VARIABLES: [&str; 2] = ["HIPCXX", "CXX"];

/// What the environment of a build is made from.
pub struct BuildEnv<'a> {
    pub build: &'a Build<'a>,
    /// The lasting directory for shims.
    pub home: &'a Path,
    /// A directory that lasts as long as the build.
    pub scratch: &'a Path,
    /// The file to which every guard reports.
    pub report: &'a Path,
    /// The directory in which every guard notes the headers that no depfile lists, if there is one.
    pub ledger: Option<&'a Path>,
    /// Keeps a notice from being printed for each shim directory.
    pub has_warned: Once,
}

impl BuildEnv<'_> {
    /// Makes the shim directories, and returns the changes to the environment that lead to them.
    pub fn set_up(&self) -> Result<Vec<EnvChange>> {
        let Build { flags, settings, cmake_script, .. } = self.build;
        let mut changes: Vec<EnvChange> = Vec::new();
        for (name, value) in flags.iter().filter_map(|flag| settings::split_flag(flag)) {
            changes.push(EnvChange::set(name.variable(), value));
        }
        // The compiles run in other directories, so these go as absolute paths.
        for (name, path) in [(Setting::Rocm, settings.rocm.as_deref()), (Setting::Record, settings.record.as_deref())] {
            changes.extend(path.map(|path| EnvChange::set(name.variable(), path)));
        }
        changes.push(EnvChange::set(Setting::Report.variable(), self.report));
        changes.push(EnvChange::set("PATH", self.search_path()?));
        changes.extend(self.for_hipcc()?);
        for variable in COMPILER_VARIABLES {
            if let Some(compiler) = self.build.env.get(variable) {
                changes.push(EnvChange::set(variable, self.as_shim(compiler)?));
            }
        }
        changes.extend(Handoff { cmake_script: Some(cmake_script.into()), ..Handoff::default() }.set());
        changes.push(EnvChange { name: Setting::Ledger.variable().into(), value: self.ledger.map(OsString::from) });
        Ok(changes)
    }

    /// The shim that stands in for a clang, a cache or a CMake which is named by its path; any other word as it is.
    pub fn as_shim(&self, word: &OsStr) -> Result<OsString> {
        let path = shim_dir::seen_through(word.into());
        match (path.parent().filter(|dir| !dir.as_os_str().is_empty()), path.file_name()) {
            (Some(dir), Some(name)) if shim_dir::is_intercepted(name) && path.is_file() => {
                Ok(self.shims_for(&std::path::absolute(dir)?, ShimNames::Existing)?.join(name).into())
            }
            _ => Ok(word.to_owned()),
        }
    }

    fn shims_for(&self, real: &Path, names: ShimNames) -> Result<PathBuf> {
        // With no home to write to, the shim directory lasts only as long as this build.
        let for_now = |error: anyhow::Error| {
            self.has_warned.call_once(|| {
                message::notice(format_args!(
                    "{error:#}. A build folder that remembers a compiler's path must be configured again after this run; \
                     HIPCC_GUARD_CACHE_DIR names another place"
                ));
            });
            shims::make_shim_dir(self.scratch, self.build.guard, real, names)
        };
        shims::make_shim_dir(self.home, self.build.guard, real, names).or_else(for_now)
    }

    /// `PATH`, with a shim directory just before each directory that has a clang, a cache or CMake. So every name finds
    /// what it found before.
    fn search_path(&self) -> Result<OsString> {
        let mut dirs = Vec::new();
        for dir in std::env::split_paths(self.build.env.get("PATH").unwrap_or_default()) {
            let is_link_to_guard =
                |name: &OsString| dunce::canonicalize(dir.join(name)).is_ok_and(|target| is_guard(target.as_os_str()));
            let programs: Vec<OsString> =
                folders::names_in(&dir).into_iter().filter(|name| shim_dir::is_intercepted(name)).collect();
            if dir.is_absolute() && shim_dir::real_dir(&dir).is_none() && !programs.iter().all(is_link_to_guard) {
                dirs.push(self.shims_for(&dir, ShimNames::Existing)?);
            }
            dirs.push(dir);
        }
        std::env::join_paths(dirs).with_context(|| {
            format!("{} cannot go on PATH; name another folder in HIPCC_GUARD_CACHE_DIR", os::show(self.home))
        })
    }

    /// Every version of hipcc runs the clang in `HIP_CLANG_PATH`, whatever path it was called by.
    fn for_hipcc(&self) -> Result<Vec<EnvChange>> {
        let as_own = Handoff { owns_clang_path: true, ..Handoff::default() };
        if let Some(chosen) = self.build.env.path(CLANG_PATH_VARIABLE) {
            // Inside another run, hipcc is led to the guard already.
            if shim_dir::real_dir(chosen).is_some() {
                return Ok(Vec::new());
            }
            let shims = self.shims_for(&std::path::absolute(chosen)?, ShimNames::Existing)?;
            return Ok([vec![EnvChange::set(CLANG_PATH_VARIABLE, shims)], as_own.unset()].concat());
        }
        let usual = hipcc::usual_clang_dir(self.build.settings.rocm.as_deref(), self.build.env).unwrap_or_default();
        let shims = self.shims_for(&usual, ShimNames::All)?;
        Ok([vec![EnvChange::set(CLANG_PATH_VARIABLE, shims)], as_own.set()].concat())
    }
}
