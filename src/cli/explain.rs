//! `explain`: prints the plan for a command, and compiles nothing.

use std::ffi::OsString;

use anyhow::Result;

use super::status::Status;
use crate::support::env::Env;
use crate::support::output;
use crate::wrapper;
use crate::wrapper::request::{Call, CallForm};

#[derive(clap::Args)]
pub struct Args {
    /// The command as it would follow `hipcc-guard`: settings, compiler and arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

pub fn run(args: Args) -> Result<Status> {
    let call = Call::new(CallForm::of_words(&args.words), args.words, Env::capture());

    output::print(wrapper::explain(call)?.to_string())?;
    Ok(Status::Fine)
}
