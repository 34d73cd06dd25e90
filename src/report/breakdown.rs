//! The tables that split the GPU code: by architecture, template, kernel, bundle or section. Their rows add up.

use std::cmp::Reverse;

use super::document::{Cell, Column, Document};
use super::folded_name;
use crate::release::model::{Report, total};
use crate::release::rollup::{self, By, Rollup};
use crate::support::paths;

const NOT_KERNELS: &str = "(not kernels; see --by section)";

/// A table whose rows are parts of one whole.
struct Breakdown {
    /// What a row is, such as "Kernel".
    title: &'static str,
    /// The title of the column of sizes that the rows are ranked by.
    size_title: &'static str,
    /// A further column of figures.
    extra: Option<ExtraColumn>,
    parts: Vec<BreakdownRow>,
    whole: u64,
    /// The name for what the parts leave of the whole.
    rest_name: &'static str,
}

#[derive(Clone, Copy)]
enum ExtraColumn {
    Instances,
    UnpackedSize,
}

struct BreakdownRow {
    name: String,
    size: u64,
    /// Its figure in the further column, if the table has one.
    extra: Option<u64>,
}

pub fn add_architectures(document: &mut Document, report: &Report, top: usize) {
    let table = Breakdown::of_unpacked("Architecture", report, rows_of(&Rollup::by_architecture(report)));
    Breakdown { rest_name: "(tables and padding)", ..table }.add_to(document, top);
}

pub fn add(document: &mut Document, report: &Report, by: By, top: usize) {
    let of_unpacked = |parts| Breakdown::of_unpacked(by.title(), report, parts);
    let table = match by {
        By::Kernel | By::Section => of_unpacked(rows_of(&Rollup::by(by, report))),
        By::Template => {
            Breakdown { extra: Some(ExtraColumn::Instances), ..of_unpacked(rows_of(&Rollup::by(by, report))) }
        }
        By::Bundle => Breakdown {
            size_title: "Stored",
            extra: Some(ExtraColumn::UnpackedSize),
            whole: report.all_code().stored_size,
            ..of_unpacked(bundle_rows(report))
        },
    };
    table.add_to(document, top);
}

/// The further figure of each row is the number of its own parts, which for a template are its instances.
fn rows_of(rollup: &Rollup) -> Vec<BreakdownRow> {
    let row = |(name, part): (&str, &Rollup)| BreakdownRow {
        name: name.to_owned(),
        size: part.size,
        extra: Some(part.children.len() as u64),
    };
    rollup.rows().map(row).collect()
}

/// Each bundle has a row of its own, even if another has its name.
fn bundle_rows(report: &Report) -> Vec<BreakdownRow> {
    let mut parts = Vec::new();
    for file in &report.files {
        let file_name = paths::name_of(&file.path);
        for item in file.items() {
            let mut name = rollup::bundle_name(item).to_owned();
            if item.source.is_none() && item.largest_template.is_some() {
                name += " (largest template)";
            }
            if report.files.len() > 1 {
                name += &format!(" in {file_name}");
            }
            parts.push(BreakdownRow { name, size: item.stored_size, extra: Some(item.unpacked_size) });
        }
    }
    parts
}

impl BreakdownRow {
    /// One row that stands for several.
    fn sum(name: String, parts: &[BreakdownRow]) -> BreakdownRow {
        let size = total(parts.iter().map(|part| part.size));
        BreakdownRow { name, size, extra: Some(total(parts.iter().filter_map(|part| part.extra))) }
    }
}

impl Breakdown {
    fn of_unpacked(title: &'static str, report: &Report, parts: Vec<BreakdownRow>) -> Breakdown {
        let whole = report.all_code().unpacked_size;
        Breakdown { title, size_title: "Unpacked", extra: None, parts, whole, rest_name: NOT_KERNELS }
    }

    /// Adds the `top` largest parts, and one row each for the other parts, the rest and the total.
    fn add_to(mut self, document: &mut Document, top: usize) {
        self.parts.sort_by_key(|part| Reverse(part.size));
        let bar_row = |part: &BreakdownRow| self.row(part, Cell::Bar { part: part.size, whole: self.whole });
        let (shown, folded) = self.parts.split_at(top.min(self.parts.len()));
        let mut rows: Vec<Vec<Cell>> = shown.iter().map(bar_row).collect();
        if !folded.is_empty() {
            rows.push(bar_row(&BreakdownRow::sum(folded_name(folded.len(), "other"), folded)));
        }
        let all = BreakdownRow::sum("Total".to_owned(), &self.parts);
        if self.whole > all.size {
            rows.push(bar_row(&BreakdownRow {
                name: self.rest_name.to_owned(),
                size: self.whole - all.size,
                extra: None,
            }));
        }
        rows.push(self.row(&BreakdownRow { size: self.whole, ..all }, Cell::Empty));
        document.heading(format!("GPU code by {}", self.title.to_lowercase()));
        document.table(&self.columns(), rows);
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = vec![Column::Number("Share"), Column::Number(self.size_title)];
        match self.extra {
            Some(ExtraColumn::Instances) => columns.push(Column::Number("Instances")),
            Some(ExtraColumn::UnpackedSize) => columns.push(Column::Number("Unpacked")),
            None => {}
        }
        columns.extend([Column::Bar, Column::Text(self.title)]);
        columns
    }

    fn row(&self, part: &BreakdownRow, bar: Cell) -> Vec<Cell> {
        let mut cells = vec![Cell::Percent { part: part.size, whole: self.whole }, Cell::Size(part.size)];
        match self.extra {
            Some(ExtraColumn::Instances) => cells.push(part.extra.map_or(Cell::Empty, Cell::Count)),
            Some(ExtraColumn::UnpackedSize) => cells.push(part.extra.map_or(Cell::Empty, Cell::Size)),
            None => {}
        }
        cells.extend([bar, Cell::Text(part.name.clone())]);
        cells
    }
}
