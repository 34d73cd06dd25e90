//! `explain`

use std::ffi::OsString;

use anyhow::Result;

use crate::wrapper;

#[derive(clap::Args)]
pub struct Args {
    /// The command as it would follow `hipcc-guard`: settings, compiler and arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<i32> {
    let form = crate::compiler_form(wrapper::split_leading_flags(&args.words).1);
    let (plan, _) = wrapper::prepare(form, &args.words, false)?;
    super::print(plan.to_string()).map(|()| 0)
}
