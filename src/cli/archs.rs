//! `archs`: prints the members of families of GPUs, for a build.

use anyhow::Result;

use super::common::Archs;
use super::status::Status;
use crate::support::output;

#[derive(clap::Args)]
pub struct Args {
    /// GPUs and families, such as gfx1030,gfx110X-dgpu
    #[arg(required = true, value_name = "LIST", value_parser = Archs::parse)]
    lists: Vec<Archs>,
}

pub fn run(args: &Args) -> Result<Status> {
    let names: Vec<String> = Archs::members(&args.lists).iter().map(ToString::to_string).collect();
    output::print(names.join(";") + "\n")?;
    Ok(Status::Fine)
}
