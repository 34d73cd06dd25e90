//! `gather`: brings the ROCm libraries that some programs need.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::common::{self, Archs};
use super::status::Status;
use crate::gpu::target::Target;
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
    /// Where the libraries go; by default beside the first program
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Bring kernel files and kpack archives for just these GPUs
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    arch: Vec<Archs>,
    #[command(flatten)]
    sources: Sources,
    /// Copy nothing, and show what would be done
    #[arg(long)]
    dry_run: bool,
}

/// What is gathered and how, here and in `pack`.
#[derive(clap::Args)]
pub struct Sources {
    /// The ROCm root; give it again for more places, in order of preference. By default, the one
    /// that find-rocm prints
    #[arg(long, value_name = "ROCM")]
    from: Vec<PathBuf>,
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
}

pub fn run(args: &Args) -> Result<Status> {
    let destination = args.to.as_deref().unwrap_or_else(|| atomic::folder_of(&args.programs[0]));
    let roots = args.sources.roots();
    ensure!(!roots.is_empty(), "no ROCm installation was found; give --from, or set ROCM_PATH");
    let gpus = Archs::flatten(&args.arch);
    let options = GatherOptions { is_dry_run: args.dry_run, ..args.sources.options(&roots, destination, &gpus) };
    let gathered = gather::gather(&args.programs, &options)?;
    common::print_notices(&gathered.copies.notices);
    output::print(text::render(&report::gather::document(&gathered)))?;
    Ok(if gathered.will_work() { Status::Fine } else { Status::RuleBroken })
}

impl Sources {
    /// Those of `--from`, or else the one that `find-rocm` prints, if there is one.
    pub fn roots(&self) -> Vec<PathBuf> {
        if !self.from.is_empty() {
            return self.from.clone();
        }
        let env = Env::capture();
        let named = env.path("HIPCC_GUARD_ROCM").map(PathBuf::from).into_iter().collect();
        let root = rocm::Search { named, programs: Vec::new(), env: &env }.best();
        Vec::from_iter(root.inspect(|root| message::notice(format!("gathering from {}", os::show(root)))))
    }

    pub fn options<'a>(&'a self, roots: &'a [PathBuf], destination: &'a Path, gpus: &'a [Target]) -> GatherOptions<'a> {
        GatherOptions {
            roots,
            destination,
            gpus,
            also: &self.also,
            extra_system: &self.system,
            library_path: &self.library_path,
            gives_search_paths: !self.no_search_path,
            may_replace: self.force,
            is_dry_run: false,
        }
    }
}
