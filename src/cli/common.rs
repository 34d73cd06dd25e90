//! Arguments and printing that the release tools share.

use anyhow::Result;
use clap::ValueEnum;

use crate::formats::bundle::target::Target;
use crate::release::model::Report;
use crate::release::views::{Document, markdown, text};
use crate::support::{message, os, output};

/// The value of `--format`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

/// One `--arch` argument, which may name several.
#[derive(Clone)]
pub struct Archs(Vec<Target>);

impl Archs {
    pub fn parse(text: &str) -> Result<Archs> {
        Target::parse_list(text).map(Archs)
    }

    /// The targets of all arguments, each once, in the order given.
    pub fn flatten(lists: &[Archs]) -> Vec<Target> {
        let mut all = Vec::new();
        for target in lists.iter().flat_map(|list| &list.0) {
            if !all.contains(target) {
                all.push(target.clone());
            }
        }
        all
    }
}

/// Prints a report in the chosen format, and its unreadable inputs on stderr. `view` lays it out for people.
pub fn print_report(report: &Report, format: ReportFormat, view: impl Fn() -> Document) -> Result<()> {
    for error in &report.errors {
        message::error(os::printable(format!("{}: {}", error.path, error.message).as_bytes()));
    }
    output::print(match format {
        ReportFormat::Text => text::render(&view()),
        ReportFormat::Markdown => markdown::render(&view()),
        ReportFormat::Json => json(report)?,
    })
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
