//! What `inspect` prints: where the bytes are, largest first, in tables whose rows add up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::document::{Cell, Column, Document, Finding, Label};
use super::{folded_name, with_remarks};
use crate::release::model::{Difference, FileReport, Group, Reach, Report, Traits, total};
use crate::release::rollup::{self, By, Rollup};
use crate::repack::forecast::{self, FORECAST_LEVEL};
use crate::support::paths;
use crate::support::phrases::{self, count};
use crate::support::size::{human, percent};

/// How many rows the table of all files has unless it is asked for.
const FEW_FILES: usize = 10;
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

/// Where the release runs, its tables, and then what could not be read or decided.
pub fn document(report: &Report, rows: &[By], top: usize) -> Document {
    let mut document = overview(report);
    add_tables(&mut document, report, rows, top);
    add_comparison(&mut document, report, rows, top);
    document.list(Finding::errors(report).chain(Finding::notes(report)));
    document
}

/// How large the release is, and where it runs.
pub fn overview(report: &Report) -> Document {
    let mut document = Document::default();
    let files = files_with_code(report);
    let (size, code) = (total(files.iter().map(|file| file.size)), total(files.iter().filter_map(|file| file.extra)));
    let all = count(files.len() as u64, "file");
    document.paragraph(format!(
        "{} in {all}, of which {} ({}) is GPU code.",
        human(size),
        human(code),
        percent(code, size)
    ));
    if let Some(reach) = &report.reach {
        add_reach(&mut document, reach);
    }
    document
}

fn add_reach(document: &mut Document, Reach { runs_on, limited_by }: &Reach) {
    let mut rows: Vec<[String; 2]> = Vec::new();
    let gpus = match &runs_on.gpus {
        None => "GPUs: not known".to_owned(),
        Some(gpus) if gpus.is_empty() => "GPUs: none".to_owned(),
        Some(gpus) => format!("GPUs: {}", phrases::list(gpus)),
    };
    document.heading("Where it runs");
    document.paragraph(gpus);
    let mut lacking: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
    limited_by.gpus.iter().for_each(|(gpu, path)| lacking.entry(path).or_default().push(gpu));
    rows.extend(lacking.into_iter().map(|(path, gpus)| [format!("not {}", phrases::list(gpus)), path.clone()]));
    for (name, release, path) in
        [("ROCm", &runs_on.rocm, &limited_by.rocm), ("glibc", &runs_on.glibc, &limited_by.glibc)]
    {
        let limit = release.as_ref().map_or(format!("no known {name}"), |release| format!("{name} {release} or later"));
        rows.extend(path.clone().map(|path| [limit, path]));
    }
    if !rows.is_empty() {
        let cells = rows.into_iter().map(|row| row.map(Cell::Text).into()).collect();
        document.table(&[Column::Text("Limit"), Column::Path("Set by")], cells);
    }
}

/// The tables by file, by architecture, and by each of `rows`. Each shows its `top` rows, and folds the others into one.
pub fn add_tables(document: &mut Document, report: &Report, rows: &[By], top: usize) {
    let has_other_files = report.file_sizes().len() > report.gpu_files_by_holder().len();
    if rows.contains(&By::File) || has_other_files {
        add_breakdown(document, report, By::File, if rows.contains(&By::File) { top } else { top.min(FEW_FILES) });
    }
    let files: Vec<&FileReport> = report.files.iter().collect();
    add_files(document, &files, top);
    if report.all_code().unpacked_size > 0 {
        add_architectures(document, report, top);
        for by in rows.iter().filter(|by| **by != By::File) {
            add_breakdown(document, report, *by, top);
        }
    }
}

/// Every file, with its stored GPU code as the further figure.
fn files_with_code(report: &Report) -> Vec<BreakdownRow> {
    let mut by_holder = report.gpu_files_by_holder();
    let mut row = |(path, file): (&str, &Rollup)| {
        let code = by_holder.remove(path).map_or(0, |files| all_code(&files).stored_size.min(file.size));
        BreakdownRow { name: path.to_owned(), size: file.size, extra: Some(code) }
    };
    Rollup::by(By::File, report).rows().map(&mut row).collect()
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
    for advice in [kernel_file_advice(&files), debug_advice(&files)].into_iter().flatten() {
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

/// What the debug sections would save, if that is much.
fn debug_advice(files: &[&FileReport]) -> Option<String> {
    let saved = total(files.iter().map(|file| file.debug_savings));
    let size = all_code(files).stored_size.saturating_sub(savings(files));
    forecast::is_worth_advice(saved, size).then(|| {
        let (from, to) = (human(size), human(size.saturating_sub(saved)));
        format!(
            "shrink --strip-debug would take the compressed GPU code from {from} to {to}, at level {FORECAST_LEVEL}."
        )
    })
}

pub fn add_comparison(document: &mut Document, report: &Report, rows: &[By], top: usize) {
    let Some(comparison) = &report.comparison else { return };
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
            By::File => continue,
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
    /// A size, with its title.
    Size(&'static str),
}

struct BreakdownRow {
    name: String,
    size: u64,
    /// Its figure in the further column, if the table has one.
    extra: Option<u64>,
}

fn add_architectures(document: &mut Document, report: &Report, top: usize) {
    let table = Breakdown::of_unpacked("Architecture", report, rows_of(&Rollup::by_architecture(report)));
    Breakdown { rest_name: "(tables and padding)", ..table }.add_to(document, top);
}

fn add_breakdown(document: &mut Document, report: &Report, by: By, top: usize) {
    let of_unpacked = |parts| Breakdown::of_unpacked(by.title(), report, parts);
    let table = match by {
        By::File => {
            let parts = files_with_code(report);
            let (whole, extra) = (total(parts.iter().map(|part| part.size)), Some(ExtraColumn::Size("GPU code")));
            Breakdown { size_title: "Size", extra, whole, ..of_unpacked(parts) }
        }
        By::Kernel | By::Section => of_unpacked(rows_of(&Rollup::by(by, report))),
        By::Template => {
            Breakdown { extra: Some(ExtraColumn::Instances), ..of_unpacked(rows_of(&Rollup::by(by, report))) }
        }
        By::Bundle => Breakdown {
            size_title: "Stored",
            extra: Some(ExtraColumn::Size("Unpacked")),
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
        let heading = format!("GPU code by {}", self.title.to_lowercase());
        document.heading(if self.is_of_files() { "All files".to_owned() } else { heading });
        document.table(&self.columns(), rows);
    }

    fn is_of_files(&self) -> bool {
        self.title == By::File.title()
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = vec![Column::Number("Share"), Column::Number(self.size_title)];
        match self.extra {
            Some(ExtraColumn::Instances) => columns.push(Column::Number("Instances")),
            Some(ExtraColumn::Size(title)) => columns.push(Column::Number(title)),
            None => {}
        }
        columns.extend([
            Column::Bar,
            if self.is_of_files() { Column::Path(self.title) } else { Column::Text(self.title) },
        ]);
        columns
    }

    fn row(&self, part: &BreakdownRow, bar: Cell) -> Vec<Cell> {
        let mut cells = vec![Cell::Percent { part: part.size, whole: self.whole }, Cell::Size(part.size)];
        match self.extra {
            Some(ExtraColumn::Instances) => cells.push(part.extra.map_or(Cell::Empty, Cell::Count)),
            Some(ExtraColumn::Size(_)) => cells.push(part.extra.map_or(Cell::Empty, Cell::Size)),
            None => {}
        }
        cells.extend([bar, Cell::Text(part.name.clone())]);
        cells
    }
}
