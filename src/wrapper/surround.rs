//! The environment that puts the guard in front of a whole build's HIP compiles. `run` gives it to the build.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::command::EnvChange;
use super::driver::is_guard;
use super::settings::{self, Name, Settings};
use super::toolchain::hipcc::{self, ANSWERS_VARIABLE, CLANG_PATH_VARIABLE};
use super::toolchain::mirror::{self, Names};
use crate::support::env::Env;
use crate::support::os;

/// The variables in which a user may name a HIP compiler by its path.
const COMPILER_VARIABLES: [&str; 2] = ["HIPCXX", "CXX"];
const TOOLCHAIN_VARIABLE: &str = "CMAKE_TOOLCHAIN_FILE";
const LAUNCHER_VARIABLE: &str = "CMAKE_HIP_COMPILER_LAUNCHER";

/// What a build is surrounded with.
pub struct Surroundings<'a> {
    pub guard: &'a Path,
    /// The lasting folder for mirrors.
    pub home: &'a Path,
    /// A folder that lasts as long as the build.
    pub scratch: &'a Path,
    /// The file to which every guard reports.
    pub report: &'a Path,
    /// The toolchain file for a fresh CMake configure.
    pub toolchain_file: &'a Path,
    /// The guard's flags, as they were given to `run`.
    pub flags: &'a [OsString],
    pub env: &'a Env,
}

impl Surroundings<'_> {
    /// Makes the mirrors, and returns the changes to the environment that lead to them.
    pub fn set_up(&self) -> Result<Vec<EnvChange>> {
        let settings = Settings::read(self.flags, self.env)?;
        let mut changes: Vec<EnvChange> = Vec::new();
        for (name, value) in self.flags.iter().filter_map(|flag| settings::split_flag(flag)) {
            changes.push(EnvChange::set(name.variable(), value));
        }
        // The compiles run in other folders, so these go as absolute paths.
        for (name, path) in [(Name::Rocm, settings.rocm.as_deref()), (Name::Record, settings.record.as_deref())] {
            changes.extend(path.map(|path| EnvChange::set(name.variable(), path)));
        }
        changes.push(EnvChange::set(Name::Report.variable(), self.report));
        changes.push(EnvChange::set("PATH", self.search_path()?));
        changes.extend(self.for_hipcc(&settings)?);
        for variable in COMPILER_VARIABLES {
            if let Some(compiler) = self.env.get(variable) {
                changes.push(EnvChange::set(variable, self.in_mirror(compiler)?));
            }
        }
        changes.extend(self.for_cmake());
        Ok(changes)
    }

    /// The link that stands in for a clang which is named by its absolute path; any other word as it is.
    pub fn in_mirror(&self, word: &OsStr) -> Result<OsString> {
        let path = mirror::seen_through(word.into());
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if path.is_absolute() && mirror::is_compiler(name) && path.is_file() => {
                Ok(self.mirror(folder, Names::Existing)?.join(name).into())
            }
            _ => Ok(word.to_owned()),
        }
    }

    fn mirror(&self, real: &Path, names: Names) -> Result<PathBuf> {
        mirror::make(self.home, self.guard, real, names)
            .context("the links cannot be made; name a folder for them in HIPCC_GUARD_CACHE_DIR")
    }

    /// `PATH`, with a mirror just before each folder that has a clang or a cache. So every name finds what it found before.
    fn search_path(&self) -> Result<OsString> {
        let mut folders = Vec::new();
        for folder in std::env::split_paths(self.env.get("PATH").unwrap_or_default()) {
            let is_link_to_guard = |name: &OsString| {
                dunce::canonicalize(folder.join(name)).is_ok_and(|target| is_guard(target.as_os_str()))
            };
            let programs: Vec<OsString> =
                mirror::names_in(&folder).into_iter().filter(|name| mirror::is_intercepted(name)).collect();
            if folder.is_absolute() && mirror::real_folder(&folder).is_none() && !programs.iter().all(is_link_to_guard)
            {
                folders.push(self.mirror(&folder, Names::Existing)?);
            }
            folders.push(folder);
        }
        std::env::join_paths(folders).with_context(|| {
            format!("{} cannot go on PATH; name another folder in HIPCC_GUARD_CACHE_DIR", os::show(self.home))
        })
    }

    /// Every version of hipcc runs the clang in `HIP_CLANG_PATH`, whatever path it was called by.
    fn for_hipcc(&self, settings: &Settings) -> Result<Vec<EnvChange>> {
        if let Some(chosen) = self.env.path(CLANG_PATH_VARIABLE) {
            // Inside another run, hipcc is led to the guard already.
            if mirror::real_folder(chosen).is_some() {
                return Ok(Vec::new());
            }
            let mirror = self.mirror(&std::path::absolute(chosen)?, Names::Existing)?;
            return Ok(vec![EnvChange::set(CLANG_PATH_VARIABLE, mirror), EnvChange::remove(ANSWERS_VARIABLE)]);
        }
        let usual = hipcc::usual_clang_folder(settings.rocm.as_deref(), self.env).unwrap_or_default();
        let mirror = self.mirror(&usual, Names::All)?;
        Ok(vec![EnvChange::set(CLANG_PATH_VARIABLE, mirror), EnvChange::set(ANSWERS_VARIABLE, self.scratch)])
    }

    /// CMake takes the toolchain file at a folder's first configure only, and one on its command line wins.
    /// Then the launcher still guards the HIP language.
    fn for_cmake(&self) -> Vec<EnvChange> {
        let mut changes = vec![EnvChange::set(TOOLCHAIN_VARIABLE, self.toolchain_file)];
        if let Some(own) = self.env.path(TOOLCHAIN_VARIABLE).filter(|own| !own.ends_with("toolchain-files/run.cmake")) {
            changes.push(EnvChange::set("HIPCC_GUARD_CHAINLOAD_TOOLCHAIN_FILE", own));
        }
        let mut launcher = OsString::from(self.guard);
        if let Some(own) = self.env.get(LAUNCHER_VARIABLE) {
            launcher.push(";");
            launcher.push(own);
        }
        changes.push(EnvChange::set(LAUNCHER_VARIABLE, launcher));
        changes
    }
}
