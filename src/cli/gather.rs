//! `gather`: brings the ROCm libraries that some programs need.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::common::{self, Archs};
use super::status::Status;
use crate::report::{self, text};
use crate::support::env::Env;
use crate::support::{atomic, message, os, output};
use crate::tools::gather::{self, GatherOptions};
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
    /// Edit no file: give neither the copies nor the programs a search path
    #[arg(long)]
    no_search_path: bool,
    /// A folder of the release that its launcher puts on the loader's path
    #[arg(long, value_name = "DIR")]
    library_path: Vec<PathBuf>,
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
    let options = GatherOptions {
        roots: &roots,
        destination,
        gpus: &Archs::flatten(&args.arch),
        also: &args.also,
        extra_system: &args.system,
        library_path: &args.library_path.iter().map(|folder| os::slashed(folder)).collect::<Vec<String>>(),
        gives_search_paths: !args.no_search_path,
        may_replace: args.force,
        is_dry_run: args.dry_run,
    };
    let gathered = gather::gather(&args.programs, &options)?;
    common::print_notices(&gathered.copies.notices);
    output::print(text::render(&report::gather::document(&gathered)))?;
    Ok(if gathered.will_work() { Status::Fine } else { Status::RuleBroken })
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
