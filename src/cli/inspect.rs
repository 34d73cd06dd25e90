//! `inspect`: shows where the bytes of a release are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::common::{self, ReportFormat};
use super::status::Status;
use crate::formats::{Format, HEAD_SIZE, walk};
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
    format: ReportFormat,
}

pub fn run(args: &Args) -> Result<Status> {
    let read_old = |path: &PathBuf| old_report(path, Wanted { kernels: args.kernels, ..Wanted::default() });
    let old = args.against.as_ref().map(read_old).transpose()?;
    let is_json = args.format == ReportFormat::Json;
    let wanted = Wanted { items: is_json, totals: is_json, savings: true, kernels: args.kernels, ..Wanted::default() };
    let mut report = scan::scan(&args.paths, wanted)?.report;
    report.ok = report.errors.is_empty();
    if let (Some(old), Some(path)) = (&old, &args.against) {
        report.comparison = Some(compare::compare(old, &report, os::lossless(os::bytes(path))));
    }
    let top = if args.top == 0 { usize::MAX } else { args.top };
    common::print_report(&report, args.format, || inspection::document(&report, top))?;
    Ok(if report.ok { Status::Fine } else { Status::BadInput })
}

/// The report to compare with: a stored one, or else a scan of the older files.
pub(super) fn old_report(path: &Path, wanted: Wanted) -> Result<Report> {
    read_or_scan(path, wanted).with_context(|| format!("--against {}", os::show(path)))
}

fn read_or_scan(path: &Path, wanted: Wanted) -> Result<Report> {
    if let Ok(data) = Span::open(path)
        && walk::format_of(&data)? == Format::Other
    {
        if !compare::starts_json(&data.head(HEAD_SIZE)?) {
            bail!("it is neither a JSON report nor a kind of file that can hold GPU code");
        }
        return compare::read_report(data.to_vec()?);
    }
    let report = scan::scan(&[path.to_owned()], wanted)?.report;
    match report.errors.first() {
        Some(error) => bail!("{}: {}", error.path, error.message),
        None => Ok(report),
    }
}
