//! A report as GitHub Actions' workflow commands.

use super::document::Finding;
use crate::release::model::Report;

/// One line for each violation and unreadable input, and a warning for each thing that a pass left unchecked.
pub fn render(report: &Report) -> String {
    let line = |finding: Finding| {
        format!("::error title={}::{}: {}\n", finding.label, escape(&finding.path), escape(&finding.message))
    };
    let mut lines: String = Finding::violations(report).chain(Finding::errors(report)).map(line).collect();
    if report.ok {
        for item in &report.not_checked {
            lines += &format!("::warning title=not-checked::{}: {}\n", escape(&item.path), escape(&item.message));
        }
    }
    lines
}

fn escape(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}
