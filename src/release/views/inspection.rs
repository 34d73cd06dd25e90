//! What `inspect` prints: where the bytes are, largest first, in tables whose rows add up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::document::{Cell, Column, Document, Finding};
use super::phrases::{count, with_remarks};
use crate::release::model::{Comparison, Difference, FileReport, Group, Report, sum_by_name};
use crate::release::scan::ESTIMATE_LEVEL;
use crate::release::size::human;

const FILE_COLUMNS: [Column; 9] = [
    Column::Number("Share"),
    Column::Number("Stored"),
    Column::Number("Unpacked"),
    Column::Number("Would save"),
    Column::Number("File size"),
    Column::Number("Headroom"),
    Column::Number("Bundles"),
    Column::Bar,
    Column::Text("File"),
];

/// The unpacked code, split into named parts.
struct Breakdown<'a> {
    /// What the parts are, such as "Kernel".
    title: &'static str,
    parts: BTreeMap<&'a str, u64>,
    /// The name for what the parts leave of the whole.
    rest_name: &'static str,
}

/// The tables of a report. Each shows its `top` rows, and folds the others into one.
pub fn document(report: &Report, top: usize) -> Document {
    let mut document = Document::default();
    let files: Vec<&FileReport> = report.files.iter().collect();
    add_files(&mut document, &files, top);
    let unpacked = all_code(&files).unpacked_size;
    if unpacked > 0 {
        let parts = sum_by_name(files.iter().map(|file| &file.arch_sizes));
        let archs = Breakdown { title: "Architecture", parts, rest_name: "(tables and padding)" };
        add_breakdown(&mut document, archs, unpacked, top);
    }
    if files.iter().any(|file| file.kernels.is_some()) {
        let parts = sum_by_name(files.iter().filter_map(|file| file.kernels.as_ref()));
        let kernels = Breakdown { title: "Kernel", parts, rest_name: "(other functions, data, symbols and metadata)" };
        add_breakdown(&mut document, kernels, unpacked, top);
    }
    if let Some(comparison) = &report.comparison {
        add_comparison(&mut document, comparison, top);
    }
    document.list(Finding::errors(report).chain(Finding::notes(report)));
    document
}

fn all_code(files: &[&FileReport]) -> Group {
    files.iter().map(|file| file.total(|_| true)).sum()
}

fn savings(files: &[&FileReport]) -> u64 {
    files.iter().filter_map(|file| file.savings).sum()
}

fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}

/// The name of a row that stands for several.
fn folded_name(number: usize, noun: &str) -> String {
    format!("({})", count(number as u64, noun))
}

fn add_files(document: &mut Document, files: &[&FileReport], top: usize) {
    let mut files = files.to_vec();
    files.sort_by_key(|file| Reverse((all_code(&[file]).stored_size, file.size)));
    let whole = all_code(&files).stored_size;
    let bar = |files: &[&FileReport]| Cell::Bar { part: all_code(files).stored_size, whole };
    let (shown, folded) = files.split_at(top.min(files.len()));
    let mut rows = Vec::new();
    for file in shown {
        rows.push(file_row(with_remarks(&file.path, &[file]), &[file], whole, bar(&[file])));
    }
    if !folded.is_empty() {
        rows.push(file_row(folded_name(folded.len(), "other file"), folded, whole, bar(folded)));
    }
    if files.len() > 1 {
        rows.push(file_row("Total".to_owned(), &files, whole, Cell::Empty));
    }
    document.heading("GPU code by file");
    document.table(&FILE_COLUMNS, rows);
    document.paragraph(footnote(&files));
    if let Some(advice) = kernel_file_advice(&files) {
        document.paragraph(advice);
    }
}

fn file_row(name: String, files: &[&FileReport], whole: u64, bar: Cell) -> Vec<Cell> {
    let code = all_code(files);
    vec![
        Cell::Percent { part: code.stored_size, whole },
        Cell::Size(code.stored_size),
        Cell::Size(code.unpacked_size),
        Cell::Size(savings(files)),
        Cell::Size(files.iter().map(|file| file.size).sum()),
        Cell::SignedSize(files.iter().filter_map(|file| file.headroom).min()),
        Cell::Count(code.count),
        bar,
        Cell::Text(name),
    ]
}

fn footnote(files: &[&FileReport]) -> String {
    const HEADROOM: &str = "Headroom is to the 2 GiB link limit.";
    if all_code(files).count == 0 {
        return "No GPU code was found.".to_owned();
    }
    match savings(files) {
        0 => HEADROOM.to_owned(),
        saved => format!(
            "Compression would save {} at level {ESTIMATE_LEVEL}, and more by default. {HEADROOM}",
            human(saved)
        ),
    }
}

/// What the bare kernel files would save. It is no part of "Would save", because it takes a flag of its own.
fn kernel_file_advice(files: &[&FileReport]) -> Option<String> {
    let bare: Vec<&FileReport> = files.iter().copied().filter(|file| file.kernel_file_savings.is_some()).collect();
    let saved = total(bare.iter().filter_map(|file| file.kernel_file_savings));
    if saved == 0 {
        return None;
    }
    Some(format!(
        "shrink --kernel-files would save {} of the {} in {}, at level {ESTIMATE_LEVEL}.",
        human(saved),
        human(total(bare.iter().map(|file| file.size))),
        count(bare.len() as u64, "bare kernel file"),
    ))
}

fn add_breakdown(document: &mut Document, breakdown: Breakdown, whole: u64, top: usize) {
    let row = |name: &str, part: u64| {
        vec![Cell::Percent { part, whole }, Cell::Size(part), Cell::Bar { part, whole }, Cell::Text(name.to_owned())]
    };
    let rest = whole.saturating_sub(total(breakdown.parts.values().copied()));
    let mut parts: Vec<(&str, u64)> = breakdown.parts.into_iter().collect();
    parts.sort_by_key(|(_, size)| Reverse(*size));
    let (shown, folded) = parts.split_at(top.min(parts.len()));
    let mut rows: Vec<Vec<Cell>> = shown.iter().map(|(name, size)| row(name, *size)).collect();
    if !folded.is_empty() {
        rows.push(row(&folded_name(folded.len(), "other"), total(folded.iter().map(|(_, size)| *size))));
    }
    if rest > 0 {
        rows.push(row(breakdown.rest_name, rest));
    }
    rows.push(vec![
        Cell::Percent { part: whole, whole },
        Cell::Size(whole),
        Cell::Empty,
        Cell::Text("Total".to_owned()),
    ]);
    document.heading(format!("GPU code by {}", breakdown.title.to_lowercase()));
    document.table(
        &[Column::Number("Share"), Column::Number("Unpacked"), Column::Bar, Column::Text(breakdown.title)],
        rows,
    );
}

fn add_comparison(document: &mut Document, comparison: &Comparison, top: usize) {
    // The totals are never folded.
    let top = top.max(comparison.totals.len());
    let tables = [
        ("Total", &comparison.totals),
        ("File", &comparison.files),
        ("Architecture", &comparison.archs),
        ("Kernel", &comparison.kernels),
    ];
    for (title, differences) in tables {
        if differences.is_empty() {
            continue;
        }
        let (shown, folded) = differences.split_at(top.min(differences.len()));
        let mut rows: Vec<Vec<Cell>> = shown.iter().map(difference_row).collect();
        if !folded.is_empty() {
            rows.push(difference_row(&Difference {
                name: folded_name(folded.len(), "other"),
                old: total(folded.iter().map(|difference| difference.old)),
                new: total(folded.iter().map(|difference| difference.new)),
            }));
        }
        document.heading(format!("{title}s against {}", comparison.against));
        document.table(&difference_columns(title), rows);
    }
}

/// The columns of a table of sizes before and after, whose rows are named under `title`.
pub(super) fn difference_columns(title: &'static str) -> [Column; 4] {
    [Column::Number("Before"), Column::Number("After"), Column::Number("Change"), Column::Text(title)]
}

pub(super) fn difference_row(difference: &Difference) -> Vec<Cell> {
    let Difference { ref name, old, new } = *difference;
    vec![Cell::Size(old), Cell::Size(new), Cell::Change { old, new }, Cell::Text(name.clone())]
}
