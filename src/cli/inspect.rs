//! `inspect`: shows where the bytes of a release are.

use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::Result;

use super::common::{self, ReportFormat};
use super::status::Status;
use crate::release::model::Report;
use crate::release::rollup::By;
use crate::report::page::Page;
use crate::report::{self, markdown, text};
use crate::support::output;
use crate::tools::inspect::{self, Inspection, Medium};

/// The width of the tables in a pipe or a file, such as the log of a CI job.
const PIPED_WIDTH: usize = 160;
const DEFAULT_TOP: usize = 30;
/// The tables that a page has unless others are asked for. Its map has the kernels.
const PAGE_ROWS: [By; 4] = [By::File, By::Template, By::Bundle, By::Section];

#[derive(clap::Args)]
pub struct Args {
    /// Libraries, programs, objects, bundles, folders and archives
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Also show these rows; several may be given, such as template,section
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

pub fn run(args: &Args) -> Result<Status> {
    let rows = args.rows();
    let top = if args.top == 0 { usize::MAX } else { args.top };
    let width = if args.wide { usize::MAX } else { terminal_width() };
    let medium = match args.format {
        ReportFormat::Text | ReportFormat::Markdown => Medium::Tables,
        ReportFormat::Json => Medium::Json,
        ReportFormat::Html => Medium::Page,
    };
    let inspection = inspect::inspect(&args.paths, args.against.as_deref(), &rows, medium)?;
    let report = &inspection.report;
    common::print_errors(report);
    output::print(match args.format {
        ReportFormat::Text => text::render_within(&report::inspect::document(report, &rows, top), width),
        ReportFormat::Markdown => markdown::render(&report::inspect::document(report, &rows, top)),
        ReportFormat::Json => common::json(report)?,
        ReportFormat::Html => page(&inspection, None, &rows, top)?,
    })?;
    Ok(if report.errors.is_empty() { Status::Fine } else { Status::BadInput })
}

/// The page for `verify`. It reads the inputs once more, so that what the page needs cannot change the verdict.
pub(super) fn page_for_verdict(verdict: &Report, paths: &[PathBuf], against: Option<&Path>) -> Result<String> {
    page(&inspect::inspect(paths, against, &PAGE_ROWS, Medium::Page)?, Some(verdict), &PAGE_ROWS, DEFAULT_TOP)
}

fn page(inspection: &Inspection, verdict: Option<&Report>, rows: &[By], top: usize) -> Result<String> {
    let Inspection { subject, report, old } = inspection;
    Page { subject, verdict, measured: report, old: old.as_ref(), rows, top }.render()
}

/// The number of columns that `COLUMNS` gives, or else that stdout's terminal has.
fn terminal_width() -> usize {
    let from_variable = env::var("COLUMNS").ok().and_then(|columns| columns.trim().parse().ok());
    let from_terminal = || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0));
    from_variable.filter(|columns| *columns > 0).or_else(from_terminal).unwrap_or(PIPED_WIDTH)
}
