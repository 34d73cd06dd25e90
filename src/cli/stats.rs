//! `stats`: sums up the record of a build.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::status::Status;
use crate::report::stats::BuildSummary;
use crate::report::{markdown, text};
use crate::support::{self, message, os, output};
use crate::wrapper::build_log::{self, Damaged};

#[derive(clap::Args)]
pub struct Args {
    /// The file that --guard-record named
    file: PathBuf,
    #[arg(long, value_enum, default_value_t = StatsFormat::Text)]
    format: StatsFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum StatsFormat {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

pub fn run(args: &Args) -> Result<Status> {
    let name = os::show(&args.file);
    let (summary, damaged) = summarise(&args.file).context(name.clone())?;
    output::print(match args.format {
        StatsFormat::Text => text::render(&summary.document()),
        StatsFormat::Markdown => markdown::render(&summary.document()),
        StatsFormat::Json => serde_json::to_string_pretty(&summary)? + "\n",
    })?;
    if let Damaged { count, first: Some(first) } = damaged {
        message::error(format_args!(
            "{name}: line {first} is no line of a record. It is not counted, and {count} in all are not; \
             give the file that --guard-record wrote"
        ));
        return Ok(Status::BadInput);
    }
    if summary.saw_no_hip() {
        message::warning(
            "no HIP compile reached the guard. Either none was out of date, or the build calls its HIP compiler \
             another way: `hipcc-guard run` reaches most",
        );
    }
    Ok(Status::Fine)
}

pub fn summarise(path: &Path) -> Result<(BuildSummary, Damaged)> {
    let mut input =
        BufReader::new(File::open(path).context("cannot open it (the guard makes it at its first command)")?);
    let mut summary = BuildSummary::new();
    let mut visit = |line| summary.add(line);
    // PowerShell writes UTF-16 when it joins the records of several builds.
    let damaged = if matches!(input.fill_buf()?, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
        let mut raw = Vec::new();
        input.read_to_end(&mut raw)?;
        build_log::read(&support::text::decode(raw).context("it is not valid UTF-16")?[..], &mut visit)?
    } else {
        build_log::read(input, &mut visit)?
    };
    Ok((summary, damaged))
}
