//! `explain`

use std::ffi::OsString;

use anyhow::Result;

use super::status::Status;
use crate::wrapper;

#[derive(clap::Args)]
pub struct Args {
    /// The command as it would follow `hipcc-guard`: settings, compiler and arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<Status> {
    let form = crate::compiler_form(wrapper::split_leading_flags(&args.words).1);
    let (plan, _) = wrapper::prepare(form, &args.words, false)?;
    crate::support::output::print(plan.to_string()).map(|()| Status::Fine)
}
