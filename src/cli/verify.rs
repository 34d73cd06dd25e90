//! `verify`: holds a release to the gate's rules.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use same_file::Handle;

use super::common::{self, Archs, ReportFormat};
use super::inspect;
use super::status::Status;
use crate::gpu::rocm_support::Rocm;
use crate::release::glibc::Glibc;
use crate::release::scan::Wanted;
use crate::report::{self, markdown, text};
use crate::support::size::{self, Growth};
use crate::support::{atomic, os, output};
use crate::tools::inspect::compare;
use crate::tools::verify::{self, GrowthLimit, Policy};

/// GitHub takes a job summary of at most 1 MiB, and a kernel folder has thousands of files.
const MAX_MARKDOWN_ROWS: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Libraries, programs, objects, bundles, folders and archives
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Every bundle and kernel folder must serve each of these, such as gfx1100,gfx90a:xnack+
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    require_arch: Vec<Archs>,
    /// There may be no code for any other GPU
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    only_arch: Vec<Archs>,
    #[command(flatten)]
    limits: Limits,
    /// The older file, folder or JSON report that --max-growth compares with
    #[arg(long, value_name = "OLD", requires = "max_growth")]
    against: Option<PathBuf>,
    /// The total size may grow by no more, such as 5% or 10MB
    #[arg(long, value_name = "LIMIT", value_parser = Growth::parse, requires = "against")]
    max_growth: Option<Growth>,
    /// On a clean machine, the loader and the libraries must find all that they need
    #[arg(long)]
    libs: bool,
    /// With --libs, more libraries that users are sure to have; a final * matches any ending
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    system: Vec<String>,
    /// With --libs, a folder of the release that its launcher puts on the loader's path
    #[arg(long, value_name = "DIR", requires = "libs")]
    library_path: Vec<PathBuf>,
    /// Read headers only, and list what that leaves unchecked
    #[arg(long, overrides_with_all = ["deep", "quick"])]
    quick: bool,
    /// Unpack everything, check sizes and hashes, and find GPU code that is embedded as data (the default)
    #[arg(long, overrides_with_all = ["deep", "quick"])]
    deep: bool,
    /// How to print the report
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: ReportFormat,
    /// Also write the JSON report to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Also print a GitHub Actions annotation for each violation, on stderr
    #[arg(long)]
    annotate: bool,
}

/// What a release is held to, here and in `pack`.
#[derive(Clone, clap::Args)]
pub struct Limits {
    /// No file may be larger, such as 200MB or 1.5GiB
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_size: Option<u64>,
    /// No path may be larger as it is published: an archive's own size, or a folder's sum
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    max_total_size: Option<u64>,
    /// This runtime must be able to load every bundle, such as 6.2
    #[arg(long, value_name = "X.Y", value_parser = Rocm::parse)]
    rocm: Option<Rocm>,
    /// Nothing may need a newer glibc, such as 2.35
    #[arg(long, value_name = "VERSION", value_parser = Glibc::parse)]
    glibc: Option<Glibc>,
    /// Whatever could not be checked is a violation
    #[arg(long)]
    strict: bool,
}

impl Limits {
    pub fn policy(self) -> Policy {
        let Limits { max_size, max_total_size, rocm, glibc, strict } = self;
        Policy { max_size, max_total_size, rocm, glibc, strict, ..Policy::default() }
    }
}

pub fn run(args: Args) -> Result<Status> {
    let max_growth = growth_limit(&args)?;
    let policy = Policy {
        archs: Archs::flatten(&args.require_arch),
        only_archs: Archs::flatten(&args.only_arch),
        libs: args.libs,
        max_growth,
        quick: args.quick,
        extra_system: args.system,
        library_path: args.library_path.iter().map(|folder| os::slashed(folder)).collect(),
        ..args.limits.policy()
    };
    let is_json = args.format == ReportFormat::Json || args.report.is_some();
    let wanted = Wanted { items: is_json, totals: is_json, all_files: is_json, ..Wanted::default() };
    let report = verify::verify(&args.paths, &policy, wanted);
    common::print_errors(&report);
    output::print(match args.format {
        ReportFormat::Text => text::render(&report::verify::document(&report, usize::MAX)),
        ReportFormat::Markdown => markdown::render(&report::verify::document(&report, MAX_MARKDOWN_ROWS)),
        ReportFormat::Json => common::json(&report)?,
        ReportFormat::Html => inspect::page_for_verdict(&report, &args.paths, args.against.as_deref())?,
    })?;
    if args.annotate {
        let _ = io::stderr().write_all(report::verify::annotations(&report).as_bytes());
    }
    if let Some(path) = &args.report {
        write_report(path, common::json(&report)?.as_bytes())?;
    }
    common::add_job_summary(|| markdown::render(&report::verify::document(&report, MAX_MARKDOWN_ROWS)));
    if !report.errors.is_empty() {
        return Ok(Status::BadInput);
    }
    Ok(if report.ok { Status::Fine } else { Status::RuleBroken })
}

fn growth_limit(args: &Args) -> Result<Option<GrowthLimit>> {
    let (Some(path), Some(allowed)) = (&args.against, args.max_growth) else { return Ok(None) };
    let old = compare::old_report(path, Wanted { totals: true, ..Wanted::default() })?;
    Ok(Some(GrowthLimit { allowed, against: os::slashed(path), old }))
}

/// Replaces a file with the report. A pipe or a device is written to, and so is a file that is this process's output.
fn write_report(path: &Path, json: &[u8]) -> Result<()> {
    let is_special = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
    let is_same = |stream: io::Result<Handle>| {
        path.is_file() && matches!((stream, Handle::from_path(path)), (Ok(stream), Ok(file)) if stream == file)
    };
    if is_same(Handle::stdout()) {
        output::print(json)
    } else if is_special || is_same(Handle::stderr()) {
        output::append(path, json)
    } else {
        atomic::write(path, json)
    }
}
