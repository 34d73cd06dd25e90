//! `verify`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::common::{Archs, Format};
use super::status::Status;
use crate::formats::runtime::Rocm;
use crate::release::model::Report;
use crate::release::rules::{self, Policy};
use crate::release::scan::{self, Wanted};
use crate::release::size;
use crate::release::views::table::Style;
use crate::release::views::verdict;
use crate::support::message;
use crate::support::{atomic, os, output};

#[derive(clap::Args)]
pub struct Args {
    /// Libraries, programs, objects, bundles, folders and archives
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Every bundle and kernel folder must serve each of these, such as gfx1100,gfx90a:xnack+
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    require_arch: Vec<Archs>,
    /// No file may be larger, such as 200MB or 1.5GiB
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_size: Option<u64>,
    /// This runtime must be able to load every bundle, such as 6.2
    #[arg(long, value_name = "X.Y", value_parser = Rocm::parse)]
    rocm: Option<Rocm>,
    /// Every import must be shipped, or be one of the system's own libraries
    #[arg(long)]
    libs: bool,
    /// With --libs, more libraries that users are sure to have; a final * matches any ending
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    system: Vec<String>,
    /// Unpack everything, and check sizes and hashes
    #[arg(long)]
    deep: bool,
    /// How to print the report
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// Also write the JSON report to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Also print a GitHub Actions annotation for each violation, on stderr
    #[arg(long)]
    annotate: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let items: bool = args.format == Format::Json || args.report.is_some();
    let wanted = Wanted { items, deep: args.deep, imports: args.libs, size_over: args.max_size, ..Wanted::default() };
    let policy = Policy {
        archs: Archs::flatten(&args.require_arch),
        max_size: args.max_size,
        rocm: args.rocm,
        extra_system: args.system,
    };
    let inputs: String =
        args.paths.iter().map(|path| os::lossless(os::bytes(path))).collect::<Vec<String>>().join(", ");
    let report: Report = rules::judge(scan::scan(&args.paths, wanted)?, &policy, &inputs);
    super::common::print_report(&report, args.format, |style| verdict::render(&report, style))?;
    if args.annotate {
        let _ = std::io::stderr().write_all(verdict::annotations(&report).as_bytes());
    }
    if let Some(path) = &args.report {
        atomic::write(path, super::common::json(&report)?.as_bytes())?;
    }
    if let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let summary: String = format!("\n{}", verdict::render(&report, Style::Markdown));
        // The verdict stands without it.
        output::append(Path::new(&path), summary.as_bytes())
            .unwrap_or_else(|error| message::warning(format_args!("{error:#}")));
    }
    Ok(match (report.errors.is_empty(), report.ok) {
        (false, _) => Status::BadInput,
        (_, false) => Status::RuleBroken,
        _ => Status::Fine,
    })
}
