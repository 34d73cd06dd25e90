//! `inspect`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::common::Format;
use super::status::Status;
use crate::formats;
use crate::release::compare;
use crate::release::model::Report;
use crate::release::scan::{self, Wanted};
use crate::release::views::inspection;
use crate::support::os;
use crate::support::span::Span;

#[derive(clap::Args)]
pub struct Args {
    /// Libraries, programs, objects, bundles, folders and archives
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also show the largest kernels, by demangled name
    #[arg(long)]
    kernels: bool,
    /// Compare with an older file, folder or JSON report
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// Rows to show in each table; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 30)]
    top: usize,
    /// How to print the report
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
}

pub fn run(args: &Args) -> Result<Status> {
    let read_old =
        |path: &PathBuf| old_report(path, args.kernels).with_context(|| format!("--against {}", os::show(path)));
    let old: Option<Report> = args.against.as_ref().map(read_old).transpose()?;
    let wanted =
        Wanted { items: args.format == Format::Json, savings: true, kernels: args.kernels, ..Wanted::default() };
    let mut report: Report = scan::scan(&args.paths, wanted)?.report;
    report.ok = report.errors.is_empty();
    report.comparison = old
        .zip(args.against.as_ref())
        .map(|(old, path)| compare::compare(&old, &report, os::lossless(os::bytes(path))));
    let top: usize = if args.top == 0 { usize::MAX } else { args.top };
    super::common::print_report(&report, args.format, |style| inspection::render(&report, style, top))?;
    Ok(if report.ok { Status::Fine } else { Status::BadInput })
}

fn old_report(path: &Path, kernels: bool) -> Result<Report> {
    if let Ok(data) = Span::open(path)
        && formats::Format::of_span(&data)? == formats::Format::Other
    {
        if !compare::starts_json(&data.head(formats::HEAD)?) {
            bail!("it is neither a JSON report nor a kind of file that can hold GPU code");
        }
        return compare::read_report(data.to_vec()?);
    }
    let report: Report = scan::scan(&[path.to_owned()], Wanted { kernels, ..Wanted::default() })?.report;
    match report.errors.first() {
        Some(error) => bail!("{}: {}", error.path, error.message),
        None => Ok(report),
    }
}
