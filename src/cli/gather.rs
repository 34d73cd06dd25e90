//! `gather`: brings the ROCm libraries that some programs need.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::common::{self, Archs};
use super::status::Status;
use crate::report::gather::{self, CopyStage};
use crate::report::text;
use crate::support::env::Env;
use crate::support::refusal::Refusal;
use crate::support::{atomic, message, os, output};
use crate::tools::gather::closure::LibrarySearch;
use crate::tools::gather::copies::{self, Copies, CopyState};
use crate::tools::gather::index::RocmIndex;
use crate::tools::gather::kernels;
use crate::wrapper::toolchain::rocm;

#[derive(clap::Args)]
pub struct Args {
    /// ELF or PE programs and libraries
    #[arg(required = true, value_name = "PROGRAM")]
    programs: Vec<PathBuf>,
    /// The ROCm root; give it again for more places, in order of preference. By default, the one
    /// that find-rocm prints
    #[arg(long, value_name = "ROCM")]
    from: Vec<PathBuf>,
    /// Where the libraries go; by default beside the first program
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Bring kernel files and kpack archives for just these GPUs
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    arch: Vec<Archs>,
    /// A library that is opened at run time, by name or path
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    also: Vec<String>,
    /// More libraries that users are sure to have; a final * matches any ending
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    system: Vec<String>,
    /// Replace files that are there already and differ
    #[arg(long)]
    force: bool,
    /// Copy nothing, and show what would be done
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args) -> Result<Status> {
    let destination = args.to.as_deref().unwrap_or_else(|| atomic::folder_of(&args.programs[0]));
    let roots = if args.from.is_empty() { vec![installed_rocm()?] } else { args.from.clone() };
    let index = RocmIndex::build(&roots, destination)?;
    let search = LibrarySearch { index: &index, destination, extra_system: &args.system };
    let closure = search.closure(&args.programs, &args.also)?;
    let mut copies = copies::plan(&closure, destination)?;
    kernels::plan(&closure, &index, destination, &Archs::flatten(&args.arch), &mut copies)?;
    if !args.force {
        refuse_conflicts(&copies)?;
    }
    let progress = if args.dry_run {
        CopyStage::Planned
    } else {
        copies::carry_out(&copies.files)?;
        CopyStage::Done
    };
    common::print_notices(&closure.notices);
    common::print_notices(&copies.notices);
    let not_searched = closure.not_searched(destination, &args.system);
    output::print(text::render(&gather::document(&copies, &not_searched, progress)))?;
    Ok(if copies.missing.is_empty() { Status::Fine } else { Status::RuleBroken })
}

/// The root that `find-rocm` prints.
fn installed_rocm() -> Result<PathBuf> {
    let env = Env::capture();
    let named = env.path("HIPCC_GUARD_ROCM").map(PathBuf::from).into_iter().collect();
    let search = rocm::Search { named, programs: Vec::new(), env: &env };
    let root = search.best().context("no ROCm installation was found; give --from, or set ROCM_PATH")?;
    message::notice(format!("gathering from {}", os::show(&root)));
    Ok(root)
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
