//! `extract`: writes each code object to a file of its own.

use std::path::PathBuf;

use anyhow::Result;

use super::common::Archs;
use super::status::Status;
use crate::tools::extract;

#[derive(clap::Args)]
pub struct Args {
    /// A library, program, object, bundle, folder or archive
    file: PathBuf,
    /// The folder for the code objects, named FILE.BUNDLE.ARCH.hsaco
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Only the code that these GPUs can use
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    arch: Vec<Archs>,
}

pub fn run(args: &Args) -> Result<Status> {
    let is_all_read = extract::extract(&args.file, &args.output, &Archs::flatten(&args.arch))?;
    Ok(if is_all_read { Status::Fine } else { Status::BadInput })
}
