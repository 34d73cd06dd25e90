//! What `verify` prints.

use std::cmp::Reverse;

use super::document::{Block, Cell, Column, Document, Finding, Label};
use super::with_remarks;
use crate::gpu::kernel_dir;
use crate::release::causes;
use crate::release::model::{FileReport, Message, Report, Rule, Traits};
use crate::support::os;
use crate::support::phrases::count;

/// GitHub shows no more errors or warnings than this for one step.
const MAX_ANNOTATIONS: usize = 10;

const COLUMNS: [Column; 4] =
    [Column::Number("Size"), Column::Number("Compressed"), Column::Number("Uncompressed"), Column::Text("File")];

/// The verdict, with at most `max_rows` files and as many violations. The smallest files are folded into one row.
pub fn document(report: &Report, max_rows: usize) -> Document {
    let mut document = summary(report, max_rows);
    if !report.files.is_empty() {
        document.blocks.insert(0, Block::Table { columns: COLUMNS.to_vec(), rows: rows(report, max_rows) });
    }
    document
}

/// The verdict without the table of files.
pub fn summary(report: &Report, max_violations: usize) -> Document {
    let outcome = if !report.ok {
        "failed"
    } else if report.not_checked.is_empty() {
        "passed"
    } else {
        "passed, but not everything was checked"
    };
    let mut document = Document { title: Some(format!("hipcc-guard verify: {outcome}")), blocks: Vec::new() };
    document.list(Finding::violations(report).take(max_violations));
    document.list(Finding::errors(report).chain(notes(&report.notes)));
    document.paragraph(last_line(report));
    document
}

fn notes(all: &[Message]) -> impl Iterator<Item = Finding> {
    causes::fold_notes(all).into_iter().map(|note| Finding::new(Label::Note, &note.path, &note.message))
}

/// A row for each file, but one for a BLAS kernel folder with more than a few.
fn rows(report: &Report, max_rows: usize) -> Vec<Vec<Cell>> {
    let home = |file: &&FileReport| kernel_dir::blas_folder(&file.path).unwrap_or_else(|| file.path.clone());
    let mut named: Vec<(String, Vec<&FileReport>)> = Vec::new();
    for files in causes::grouped(&report.files, home) {
        if files.len() > causes::FEW_FILES {
            named.push((format!("{} files in {}", files.len(), home(&files[0])), files));
        } else {
            named.extend(files.into_iter().map(|file| (file.path.clone(), vec![file])));
        }
    }
    if named.len() > max_rows {
        named.sort_by_key(|(_, files)| Reverse(files.iter().map(|file| file.size).sum::<u64>()));
        let folded: Vec<&FileReport> = named.drain(max_rows..).flat_map(|(_, files)| files).collect();
        named.push((format!("{} smaller files", folded.len()), folded));
    }
    named.iter().map(|(name, files)| row(name, files)).collect()
}

fn row(name: &str, files: &[&FileReport]) -> Vec<Cell> {
    let number = |has: fn(&Traits) -> bool| files.iter().map(|file| file.total(has).count).sum();
    vec![
        Cell::Size(files.iter().map(|file| file.size).sum()),
        Cell::Count(number(|traits| traits.compressed)),
        Cell::Count(number(Traits::is_uncompressed)),
        Cell::Text(with_remarks(name, files)),
    ]
}

fn last_line(report: &Report) -> String {
    let violations = count(report.violations.len() as u64, "violation");
    if !report.errors.is_empty() {
        format!("Failed: {violations}, {}.", count(report.errors.len() as u64, "unreadable input"))
    } else if !report.violations.is_empty() {
        format!("Failed: {violations}.")
    } else if !report.not_checked.is_empty() {
        let items = count(report.not_checked.len() as u64, "item");
        format!("Passed, with {items} not checked; see the notes. --strict makes that a failure.")
    } else {
        "Passed.".to_owned()
    }
}

/// One line for each violation and unreadable input, or else a warning for each thing that a pass left unchecked.
pub fn annotations(report: &Report) -> String {
    let (level, findings): (&str, Vec<Finding>) = if report.ok {
        let as_unchecked = |note| Finding { label: Label::Violation(Rule::NotChecked), ..note };
        ("warning", notes(&report.not_checked).map(as_unchecked).collect())
    } else {
        ("error", Finding::violations(report).chain(Finding::errors(report)).collect())
    };
    let shown = if findings.len() > MAX_ANNOTATIONS { MAX_ANNOTATIONS - 1 } else { findings.len() };
    let line = |finding: &Finding| {
        format!("::{level} title={}::{}: {}\n", finding.label, escape(&finding.path), escape(&finding.message))
    };
    let mut lines: String = findings[..shown].iter().map(line).collect();
    if shown < findings.len() {
        lines += &format!("::{level} title=more::and {} more, which the log lists\n", findings.len() - shown);
    }
    lines
}

/// GitHub decodes `%25`, `%0A` and `%0D`. With the first escaped, no name can make a line break.
fn escape(text: &str) -> String {
    os::printable(text.as_bytes()).replace('%', "%25")
}
