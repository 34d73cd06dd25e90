//! A report as GitHub Actions' workflow commands.

use super::document::Finding;
use crate::release::model::Report;

/// One line for each violation and unreadable input.
pub fn render(report: &Report) -> String {
    let line = |finding: Finding| {
        format!("::error title={}::{}: {}\n", finding.label, escape(&finding.path), escape(&finding.message))
    };
    Finding::violations(report).chain(Finding::errors(report)).map(line).collect()
}

fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}
