//! What `inspect` prints: where the bytes are, largest first, in tables whose rows add up.

use std::cmp::Reverse;

use super::document::{Cell, Column, Document, Finding, Label};
use super::{breakdown, folded_name, with_remarks};
use crate::release::model::{Comparison, Difference, FileReport, Group, Report, Traits, total};
use crate::release::rollup::By;
use crate::repack::forecast::FORECAST_LEVEL;
use crate::support::phrases::count;
use crate::support::size::human;

const FILE_COLUMNS: [Column; 9] = [
    Column::Number("Share"),
    Column::Number("Stored"),
    Column::Number("Unpacked"),
    Column::Number("Would save"),
    Column::OptionalNumber("File size"),
    Column::OptionalNumber("Headroom"),
    Column::OptionalNumber("Bundles"),
    Column::Bar,
    Column::Path("File"),
];

/// The [tables] of a report, and then what could not be read or decided.
pub fn document(report: &Report, rows: &[By], top: usize) -> Document {
    let mut document = tables(report, rows, top);
    document.list(Finding::errors(report).chain(Finding::notes(report)));
    document
}

/// The tables of a report: by file, by architecture, and by each of `rows`. Each shows its `top` rows, and folds the
/// others into one.
pub fn tables(report: &Report, rows: &[By], top: usize) -> Document {
    let mut document = Document::default();
    let files: Vec<&FileReport> = report.files.iter().collect();
    add_files(&mut document, &files, top);
    if report.all_code().unpacked_size > 0 {
        breakdown::add_architectures(&mut document, report, top);
        for by in rows {
            breakdown::add(&mut document, report, *by, top);
        }
    }
    if let Some(comparison) = &report.comparison {
        add_comparison(&mut document, comparison, rows, top);
    }
    document
}

fn all_code(files: &[&FileReport]) -> Group {
    files.iter().map(|file| file.total(|_| true)).sum()
}

fn savings(files: &[&FileReport]) -> u64 {
    files.iter().filter_map(|file| file.savings).sum()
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
    let is_all_compressed = files.iter().all(|file| file.total(Traits::is_uncompressed).count == 0);
    let has_compressed = files.iter().any(|file| file.total(|traits| traits.compressed).count > 0);
    let saved = savings(files);
    if is_all_compressed && has_compressed {
        format!(
            "The code is compressed already. Level {FORECAST_LEVEL} would save {}; \
            `shrink --dry-run` measures its default, higher level. {HEADROOM}",
            human(saved)
        )
    } else if saved > 0 {
        format!("Compression would save {} at level {FORECAST_LEVEL}, and more by default. {HEADROOM}", human(saved))
    } else {
        HEADROOM.to_owned()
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
        "shrink --kernel-files would save {} of the {} in {}, at level {FORECAST_LEVEL}.",
        human(saved),
        human(total(bare.iter().map(|file| file.size))),
        count(bare.len() as u64, "bare kernel file"),
    ))
}

fn add_comparison(document: &mut Document, comparison: &Comparison, rows: &[By], top: usize) {
    let against = &comparison.against;
    // The totals are never folded.
    let top = top.max(comparison.totals.len());
    let mut add_table = |names: Column, differences: &[Difference]| {
        if !differences.is_empty() {
            let [before, after, change, _] = difference_columns("");
            document.heading(format!("{}s against {against}", names.title()));
            document.table(&[before, after, change, names], difference_rows(differences, top));
        }
    };
    add_table(Column::Text("Total"), &comparison.totals);
    add_table(Column::Path("File"), &comparison.files);
    add_table(Column::Text("Architecture"), &comparison.archs);
    let mut unchanged = Vec::new();
    for by in rows {
        let differences = match by {
            By::Template => &comparison.templates,
            By::Kernel => &comparison.kernels,
            By::Bundle => &comparison.bundles,
            By::Section => &comparison.sections,
        };
        add_table(Column::Text(by.title()), differences);
        if differences.is_empty() && !comparison.not_compared.contains(by) {
            unchanged.push(by.title().to_lowercase());
        }
    }
    if !unchanged.is_empty() {
        document.paragraph(format!("No {} differs in size from {against}.", unchanged.join(" or ")));
    }
    document.list(comparison.notes.iter().map(|note| Finding::new(Label::Note, against, note)));
}

fn difference_rows(differences: &[Difference], top: usize) -> Vec<Vec<Cell>> {
    let (shown, folded) = differences.split_at(top.min(differences.len()));
    let mut rows: Vec<Vec<Cell>> = shown.iter().map(difference_row).collect();
    if !folded.is_empty() {
        rows.push(difference_row(&Difference {
            name: folded_name(folded.len(), "other"),
            old: total(folded.iter().map(|difference| difference.old)),
            new: total(folded.iter().map(|difference| difference.new)),
        }));
    }
    rows
}

/// The columns of a table of sizes before and after, whose rows are named under `title`.
pub fn difference_columns(title: &'static str) -> [Column; 4] {
    [Column::Number("Before"), Column::Number("After"), Column::Number("Change"), Column::Text(title)]
}

pub fn difference_row(difference: &Difference) -> Vec<Cell> {
    let Difference { ref name, old, new } = *difference;
    vec![Cell::Size(old), Cell::Size(new), Cell::Change { old, new }, Cell::Text(name.clone())]
}
