//! `find-compiler` and `find-rocm`: the guard's searches, for the CMake files and for people.

use std::path::PathBuf;

use anyhow::Result;

use super::status::Status;
use crate::support::env::Env;
use crate::support::refusal::Refusal;
use crate::support::{os, output};
use crate::wrapper::settings::Settings;
use crate::wrapper::toolchain::{locate, rocm};

#[derive(clap::Args)]
pub struct RocmArgs {
    /// A root to prefer to ROCM_PATH and HIP_PATH, if it exists
    #[arg(long, value_name = "DIR")]
    prefer: Vec<PathBuf>,
    /// A program that may lie inside the root, such as the compiler
    #[arg(long, value_name = "PROGRAM")]
    near: Vec<PathBuf>,
}

pub fn compiler() -> Result<Status> {
    let env = Env::capture();
    let chain = locate::stand_in(&Settings::read(&[], &env)?, &env)?;
    output::print([os::bytes(&chain.compiler), b"\n"].concat())?;
    Ok(Status::Fine)
}

pub fn rocm(args: RocmArgs) -> Result<Status> {
    let env = Env::capture();
    let named = env.path("HIPCC_GUARD_ROCM").map(PathBuf::from).into_iter().chain(args.prefer).collect();
    let Some(root) = rocm::Search { named, programs: args.near, env: &env }.best() else {
        return Err(Refusal("no ROCm installation was found; set ROCM_PATH".to_owned()).into());
    };
    output::print_path(&root.components().collect::<PathBuf>())?;
    Ok(Status::Fine)
}
