//! Arguments and printing that the release tools share.

use std::env;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;

use crate::gpu::target::{self, Target};
use crate::release::model::Report;
use crate::support::phrases;
use crate::support::{message, os, output};

/// The value of `--format`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
    Html,
}

/// One `--arch` argument, which may name several GPUs and families.
#[derive(Clone)]
pub struct Archs {
    /// As it was given.
    pub text: String,
    targets: Vec<Target>,
    /// For each family, a sentence that names its members.
    families: Vec<String>,
}

impl Archs {
    pub fn parse(text: &str) -> Result<Archs> {
        let mut families = Vec::new();
        for name in target::words(text).filter(|word| Target::parse(word).is_err()) {
            families.push(format!("{name} stands for {}", phrases::list(Target::parse_members(name)?)));
        }
        Ok(Archs { text: text.to_owned(), targets: Target::parse_list(text)?, families })
    }

    /// The [members](Archs::members), after telling the user who is in each family.
    pub fn flatten(lists: &[Archs]) -> Vec<Target> {
        lists.iter().for_each(|list| print_notices(&list.families));
        Archs::members(lists)
    }

    /// The targets of all arguments, each once, in the order given.
    pub fn members(lists: &[Archs]) -> Vec<Target> {
        let mut all = Vec::new();
        for target in lists.iter().flat_map(|list| &list.targets) {
            if !all.contains(target) {
                all.push(target.clone());
            }
        }
        all
    }
}

/// Prints a report's unreadable inputs on stderr.
pub fn print_errors(report: &Report) {
    for error in &report.errors {
        message::error(os::printable(format!("{}: {}", error.path, error.message).as_bytes()));
    }
}

/// Prints notices on stderr. They hold names from files, so control characters are escaped.
pub fn print_notices(notices: &[String]) {
    for notice in notices {
        message::notice(os::printable(notice.as_bytes()));
    }
}

pub fn json(report: &Report) -> Result<String> {
    Ok(serde_json::to_string_pretty(report)? + "\n")
}

/// Adds to the summary of a GitHub Actions job, if this is one. The result stands even if that fails.
pub fn add_job_summary(markdown: impl FnOnce() -> String) {
    let Some(path) = env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return };
    if let Err(error) = output::append(Path::new(&path), format!("\n{}", markdown()).as_bytes()) {
        message::warning(format_args!("{error:#}"));
    }
}
