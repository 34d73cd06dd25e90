//! Arguments and printing that the release tools share.

use anyhow::Result;
use clap::ValueEnum;

use crate::formats::bundle::target::Target;
use crate::release::model::Report;
use crate::release::views::table::Style;
use crate::support::output::print;
use crate::support::{message, os};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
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

    pub fn flatten(lists: &[Archs]) -> Vec<Target> {
        let mut all: Vec<Target> = Vec::new();
        for target in lists.iter().flat_map(|list| &list.0) {
            all.extend((!all.contains(target)).then(|| target.clone()));
        }
        all
    }
}

/// Prints a report in the chosen format, and its unreadable inputs on stderr.
pub fn print_report(report: &Report, format: Format, render: impl Fn(Style) -> String) -> Result<()> {
    for error in &report.errors {
        message::error(os::printable(format!("{}: {}", error.path, error.message).as_bytes()));
    }
    match format {
        Format::Text => print(render(Style::Text)),
        Format::Markdown => print(render(Style::Markdown)),
        Format::Json => print(json(report)?),
    }
}

pub fn json(report: &Report) -> Result<String> {
    Ok(serde_json::to_string_pretty(report)? + "\n")
}
