//! `gather`: follows the imports of some programs into ROCm, copies the libraries and their GPU code, makes them
//! find each other, and checks the result.

mod closure;
pub mod copies;
mod data;
mod index;
mod kernels;
mod outcome;
mod own;
pub mod search_paths;
mod shrunk_copy;

use std::path::{Path, PathBuf};

use anyhow::Result;

use self::closure::{Closure, LibrarySearch};
use self::copies::{Copies, CopyState};
use self::index::{Linked, RocmIndex};
pub use self::own::real_folder;
use crate::binary::imports::Imports;
use crate::gpu::target::Target;
use crate::release::model::Report;
use crate::support::refusal::Refusal;
use crate::support::{os, phrases};

const NO_GPU_LIBRARY: &str = "no GPU library was found among the imports; if the program opens one at run time, as \
    a back end or a plug-in, put it beside the program and name it too, or give --also";

#[derive(Clone, Copy)]
pub struct GatherOptions<'a> {
    /// The ROCm roots, in order of preference.
    pub roots: &'a [PathBuf],
    pub destination: &'a Path,
    /// The GPUs whose kernel files and kpack archives are brought; empty brings all.
    pub gpus: &'a [Target],
    /// The names or paths of libraries that are opened at run time.
    pub also: &'a [String],
    /// More libraries that users are sure to have.
    pub extra_system: &'a [String],
    /// The folders that a launcher puts on the loader's path.
    pub library_path: &'a [PathBuf],
    /// Whether ELF files are given the search paths that they need.
    pub gives_search_paths: bool,
    /// Whether a file that differs from ROCm's is replaced. Otherwise nothing is copied.
    pub may_replace: bool,
    pub is_dry_run: bool,
}

/// What has been copied, or would be, and whether the folder will work.
pub struct Gathered {
    pub copies: Copies,
    /// What `verify` finds that would stop the programs; `None` if it is plain already that something is missing.
    pub verdict: Option<Report>,
    pub is_dry_run: bool,
}

impl Gathered {
    pub fn will_work(&self) -> bool {
        self.verdict.as_ref().is_some_and(|verdict| verdict.ok)
    }
}

/// What some programs need from ROCm, whatever the GPU.
pub struct Needs {
    index: RocmIndex,
    closure: Closure,
}

pub fn gather(programs: &[PathBuf], options: &GatherOptions) -> Result<Gathered> {
    let Needs { index, closure } = &Needs::of(programs, options)?;
    let mut copies = copies::plan(closure, options.destination, options.gpus)?;
    kernels::plan(closure, index, options.destination, options.gpus, &mut copies)?;
    bring(closure, index, options, &mut copies)?;
    let verdict = copies.missing.is_empty().then(|| outcome::judge(closure, &copies, options));
    Ok(Gathered { copies, verdict, is_dry_run: options.is_dry_run })
}

/// The two halves of [`gather`], for several releases that share their libraries.
impl Needs {
    pub fn of(programs: &[PathBuf], options: &GatherOptions) -> Result<Needs> {
        let GatherOptions { destination, extra_system, .. } = *options;
        let index = RocmIndex::build(options.roots, destination)?;
        let closure = LibrarySearch { index: &index, destination, extra_system }.closure(programs, options.also)?;
        Ok(Needs { index, closure })
    }

    /// Copies the libraries without their data, unless one is missing.
    pub fn bring_libraries(&self, options: &GatherOptions) -> Result<Copies> {
        let mut copies = copies::plan(&self.closure, options.destination, options.gpus)?;
        if copies.missing.is_empty() {
            bring(&self.closure, &self.index, options, &mut copies)?;
        }
        Ok(copies)
    }

    /// The libraries' kernel files and other data for the options' GPUs. It writes nothing.
    pub fn plan_data(&self, options: &GatherOptions) -> Result<Copies> {
        let mut copies = Copies::default();
        kernels::plan(&self.closure, &self.index, options.destination, options.gpus, &mut copies)?;
        if !options.may_replace {
            refuse_conflicts(&copies)?;
        }
        Ok(copies)
    }
}

/// `None` unless the file is a program or library, which `gather` can be given.
pub fn imports_of(path: &Path) -> Option<Imports> {
    Linked::read(path).ok().map(|linked| linked.imports)
}

/// Adds the search paths to the planned copies, and makes them.
fn bring(closure: &Closure, index: &RocmIndex, options: &GatherOptions, copies: &mut Copies) -> Result<()> {
    if !options.may_replace {
        refuse_conflicts(copies)?;
    }
    if options.gives_search_paths {
        search_paths::plan(closure, index, options.destination, copies)?;
    }
    if !options.is_dry_run {
        copies::carry_out(copies)?;
    }
    if !closure.uses_gpu() {
        copies.notices.push(NO_GPU_LIBRARY.to_owned());
    }
    Ok(())
}

/// Refuses to replace files that differ from ROCm's.
fn refuse_conflicts(copies: &Copies) -> Result<()> {
    let conflicts: Vec<String> =
        copies.files.iter().filter(|copy| copy.state == CopyState::Differs).map(|copy| os::show(&copy.to)).collect();
    if conflicts.is_empty() {
        return Ok(());
    }
    let cause = "nothing was copied, because these files exist and differ from ROCm's";
    Err(Refusal(format!("{cause}: {}. Remove them, or give --force", phrases::first_few(&conflicts))).into())
}
