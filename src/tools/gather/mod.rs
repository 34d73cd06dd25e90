//! `gather`: follows the imports of some programs into ROCm, and copies the libraries and their GPU code.

mod closure;
pub mod copies;
mod index;
mod kernels;
mod own;

use std::path::{Path, PathBuf};

use anyhow::Result;

use self::closure::LibrarySearch;
use self::copies::{Copies, CopyState};
use self::index::RocmIndex;
use crate::gpu::target::Target;
use crate::release::loader::Unresolved;
use crate::support::os;
use crate::support::refusal::Refusal;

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
    /// Whether a file that differs from ROCm's is replaced. Otherwise nothing is copied.
    pub may_replace: bool,
    pub is_dry_run: bool,
}

/// What has been copied, or would be, and whether the folder will work.
pub struct Gathered {
    pub copies: Copies,
    /// The libraries that the folder holds where their loader will not look.
    pub not_searched: Vec<Unresolved>,
    pub is_dry_run: bool,
}

pub fn gather(programs: &[PathBuf], options: &GatherOptions) -> Result<Gathered> {
    let GatherOptions { destination, extra_system, is_dry_run, .. } = *options;
    let index = RocmIndex::build(options.roots, destination)?;
    let closure = LibrarySearch { index: &index, destination, extra_system }.closure(programs, options.also)?;
    let mut copies = copies::plan(&closure, destination)?;
    kernels::plan(&closure, &index, destination, options.gpus, &mut copies)?;
    if !options.may_replace {
        refuse_conflicts(&copies)?;
    }
    if !is_dry_run {
        copies::carry_out(&copies.files)?;
    }
    Ok(Gathered { copies, not_searched: closure.not_searched(destination, extra_system), is_dry_run })
}

/// Refuses to replace files that differ from ROCm's.
fn refuse_conflicts(copies: &Copies) -> Result<()> {
    let conflicts: Vec<String> =
        copies.files.iter().filter(|copy| copy.state == CopyState::Differs).map(|copy| os::show(&copy.to)).collect();
    if conflicts.is_empty() {
        return Ok(());
    }
    let cause = "nothing was copied, because these files exist and differ from ROCm's";
    Err(Refusal(format!("{cause}; remove them, or give --force:\n  {}", conflicts.join("\n  "))).into())
}
