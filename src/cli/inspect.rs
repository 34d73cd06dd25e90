//! `inspect`: shows where the bytes of a release are.

use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, bail};

use super::common::{self, ReportFormat};
use super::status::Status;
use crate::binary::format::{Format, HEAD_SIZE};
use crate::container;
use crate::release::model::Report;
use crate::release::rollup::By;
use crate::release::scan::{self, Wanted};
use crate::report::page::Page;
use crate::report::{self, markdown, text};
use crate::support::span::Span;
use crate::support::{os, output};
use crate::tools::inspect::compare;
use crate::tools::verify::{self, Policy};

/// The width of the tables in a pipe or a file, such as the log of a CI job.
const PIPED_WIDTH: usize = 160;
const DEFAULT_TOP: usize = 30;
/// The tables that a page has unless others are asked for. Its map has the kernels.
const PAGE_ROWS: [By; 3] = [By::Template, By::Bundle, By::Section];

#[derive(clap::Args)]
pub struct Args {
    /// Libraries, programs, objects, bundles, folders and archives
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also show the GPU code by these rows; several may be given, such as template,section
    #[arg(long, value_enum, value_name = "ROWS", ignore_case = true, value_delimiter = ',')]
    by: Vec<By>,
    /// Compare with an older file, folder or JSON report
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    /// Rows to show in each table; 0 shows all
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP)]
    top: usize,
    /// Keep every name and column whole, whatever the terminal's width
    #[arg(long)]
    wide: bool,
    /// How to print the report
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: ReportFormat,
}

impl Args {
    /// The kinds of rows that are asked for, each once.
    fn rows(&self) -> Vec<By> {
        let mut rows = Vec::new();
        for by in self.by.iter().copied() {
            if !rows.contains(&by) {
                rows.push(by);
            }
        }
        if rows.is_empty() && self.format == ReportFormat::Html { PAGE_ROWS.to_vec() } else { rows }
    }
}

/// The inputs as they were measured, and the older ones that they were compared with.
struct Inspection {
    report: Report,
    old: Option<Report>,
}

pub fn run(args: &Args) -> Result<Status> {
    let rows = args.rows();
    let top = if args.top == 0 { usize::MAX } else { args.top };
    let width = if args.wide { usize::MAX } else { terminal_width() };
    let survey = Inspection::take(&args.paths, args.against.as_deref(), &rows, args.format)?;
    let report = &survey.report;
    common::print_errors(report);
    output::print(match args.format {
        ReportFormat::Text => text::render_within(&report::inspect::document(report, &rows, top), width),
        ReportFormat::Markdown => markdown::render(&report::inspect::document(report, &rows, top)),
        ReportFormat::Json => common::json(report)?,
        ReportFormat::Html => survey.page(None, &args.paths, &rows, top)?,
    })?;
    Ok(if report.errors.is_empty() { Status::Fine } else { Status::BadInput })
}

/// The page for `verify`. It reads the inputs once more, so that what the page needs cannot change the verdict.
pub(super) fn page_for_verdict(verdict: &Report, paths: &[PathBuf], against: Option<&Path>) -> Result<String> {
    Inspection::take(paths, against, &PAGE_ROWS, ReportFormat::Html)?.page(
        Some(verdict),
        paths,
        &PAGE_ROWS,
        DEFAULT_TOP,
    )
}

impl Inspection {
    /// Measures as much as these rows and this format need.
    fn take(paths: &[PathBuf], against: Option<&Path>, rows: &[By], format: ReportFormat) -> Result<Inspection> {
        let (is_json, is_page) = (format == ReportFormat::Json, format == ReportFormat::Html);
        let compared = Wanted {
            items: is_json || rows.contains(&By::Bundle),
            kernels: !rows.is_empty(),
            arch_contents: is_page,
            ..Wanted::default()
        };
        let old = against.map(|path| old_report(path, compared)).transpose()?;
        let scan = scan::scan(paths, Wanted { totals: is_json, savings: true, ..compared });
        let mut report = if is_page {
            verify::judge(scan, &Policy::default(), &common::name_all(paths))
        } else {
            Report { ok: scan.report.errors.is_empty(), ..scan.report }
        };
        if let (Some(old), Some(path)) = (&old, against) {
            report.comparison = Some(compare::compare(old, &report, os::lossless(os::bytes(path)), rows));
        }
        Ok(Inspection { report, old })
    }

    fn page(&self, verdict: Option<&Report>, paths: &[PathBuf], rows: &[By], top: usize) -> Result<String> {
        let subject = &common::name_all(paths);
        Page { subject, verdict, measured: &self.report, old: self.old.as_ref(), rows, top }.render()
    }
}

/// The number of columns that `COLUMNS` gives, or else that stdout's terminal has.
fn terminal_width() -> usize {
    let from_variable = env::var("COLUMNS").ok().and_then(|columns| columns.trim().parse().ok());
    let from_terminal = || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0));
    from_variable.filter(|columns| *columns > 0).or_else(from_terminal).unwrap_or(PIPED_WIDTH)
}

/// The report to compare with: a stored one, or else a scan of the older files.
pub(super) fn old_report(path: &Path, wanted: Wanted) -> Result<Report> {
    read_or_scan(path, wanted).with_context(|| format!("--against {}", os::show(path)))
}

fn read_or_scan(path: &Path, wanted: Wanted) -> Result<Report> {
    if let Ok(data) = Span::open(path)
        && container::format_of(&data)? == Format::Other
    {
        if !compare::starts_json(&data.head(HEAD_SIZE)?) {
            bail!("it is neither a JSON report nor a kind of file that can hold GPU code");
        }
        return compare::read_report(data.to_vec()?);
    }
    let report = scan::scan(&[path.to_owned()], wanted).report;
    match report.errors.first() {
        Some(error) => bail!("{}: {}", error.path, error.message),
        None => Ok(report),
    }
}
