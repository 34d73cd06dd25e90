//! What `inspect` prints: where the bytes are, largest first, in tables whose rows add up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::table::{Page, Style};
use super::verdict::{self, count};
use crate::release::compare::{Comparison, Difference};
use crate::release::model::{FileReport, Group, Report};
use crate::release::scan::ESTIMATE_LEVEL;
use crate::release::size::{self, human, percent};

const BAR_WIDTH: u64 = 20;

/// Tables show their `top` rows, and fold the others into one.
pub fn render(report: &Report, style: Style, top: usize) -> String {
    let mut page = Page::new(style);
    let files: Vec<&FileReport> = report.files.iter().collect();
    by_file(&files, top, &mut page);
    let unpacked: u64 = code(&files).unpacked_size;
    if unpacked > 0 {
        let archs: BTreeMap<&str, u64> = summed(files.iter().map(|file| &file.arch_sizes));
        shares(&mut page, "Architecture", archs, (unpacked, "(tables and padding)"), top);
    }
    if files.iter().any(|file| file.kernels.is_some()) {
        let kernels: BTreeMap<&str, u64> = summed(files.iter().filter_map(|file| file.kernels.as_ref()));
        shares(&mut page, "Kernel", kernels, (unpacked, "(other functions, data, symbols and metadata)"), top);
    }
    if let Some(comparison) = &report.comparison {
        compared(comparison, top, &mut page);
    }
    verdict::messages(report, style, &mut page);
    page.text
}

fn code(files: &[&FileReport]) -> Group {
    files.iter().map(|file| file.total(|_| true)).sum()
}

pub fn summed<'a>(maps: impl Iterator<Item = &'a BTreeMap<String, u64>>) -> BTreeMap<&'a str, u64> {
    let mut sums: BTreeMap<&str, u64> = BTreeMap::new();
    for (name, size) in maps.flatten() {
        let sum: &mut u64 = sums.entry(name).or_default();
        *sum = sum.saturating_add(*size);
    }
    sums
}

fn bar(part: u64, whole: u64) -> String {
    let filled: u128 = (u128::from(part) * u128::from(BAR_WIDTH)).div_ceil(whole.max(1).into());
    "█".repeat(filled.min(BAR_WIDTH.into()) as usize)
}

fn by_file(files: &[&FileReport], top: usize, page: &mut Page) {
    let mut files: Vec<&FileReport> = files.to_vec();
    files.sort_by_key(|file| Reverse((code(&[file]).stored_size, file.size)));
    let whole: u64 = code(&files).stored_size;
    let savings = |files: &[&FileReport]| files.iter().filter_map(|file| file.savings).sum::<u64>();
    let row = |files: &[&FileReport], name: String, has_bar: bool| {
        let code: Group = code(files);
        let headroom: Option<i64> = files.iter().filter_map(|file| file.headroom).min();
        vec![
            percent(code.stored_size, whole),
            human(code.stored_size),
            human(code.unpacked_size),
            human(savings(files)),
            human(files.iter().map(|file| file.size).sum()),
            headroom.map_or("-".to_owned(), size::signed),
            code.count.to_string(),
            if has_bar { bar(code.stored_size, whole) } else { String::new() },
            name,
        ]
    };
    let (shown, folded) = files.split_at(top.min(files.len()));
    let mut rows: Vec<Vec<String>> =
        shown.iter().map(|file| row(&[file], file.path.clone() + &verdict::remark(&[file]), true)).collect();
    rows.extend(
        (!folded.is_empty()).then(|| row(folded, format!("({})", count(folded.len() as u64, "other file")), true)),
    );
    rows.extend((files.len() > 1).then(|| row(&files, "Total".to_owned(), false)));
    page.heading("GPU code by file");
    page.table(
        &["Share", "Stored", "Unpacked", "Would save", "File size", "Headroom", "Bundles", "", "File"],
        7,
        &rows,
    );
    page.paragraph(&match savings(&files) {
        _ if code(&files).count == 0 => "No GPU code was found.".to_owned(),
        0 => "Headroom is to the 2 GiB link limit.".to_owned(),
        saved => format!("Compression would save {} at level {ESTIMATE_LEVEL}, and more by default. Headroom is to the 2 GiB link limit.", human(saved)),
    });
}

/// What the named parts leave of the whole gets a row of its own.
fn shares(page: &mut Page, title: &str, parts: BTreeMap<&str, u64>, (whole, rest_name): (u64, &str), top: usize) {
    let mut parts: Vec<(String, u64)> = parts.into_iter().map(|(name, size)| (name.to_owned(), size)).collect();
    parts.sort_by_key(|(_, size)| Reverse(*size));
    let sum = |parts: &[(String, u64)]| parts.iter().fold(0, |sum: u64, (_, size)| sum.saturating_add(*size));
    let rest: u64 = whole.saturating_sub(sum(&parts));
    let folded: Vec<(String, u64)> = parts.split_off(top.min(parts.len()));
    parts.extend((!folded.is_empty()).then(|| (format!("({})", count(folded.len() as u64, "other")), sum(&folded))));
    parts.extend((rest > 0).then(|| (rest_name.to_owned(), rest)));
    let mut rows: Vec<Vec<String>> =
        parts.into_iter().map(|(name, size)| vec![percent(size, whole), human(size), bar(size, whole), name]).collect();
    rows.push(vec![percent(whole, whole), human(whole), String::new(), "Total".to_owned()]);
    page.heading(&format!("GPU code by {}", title.to_lowercase()));
    page.table(&["Share", "Unpacked", "", title], 2, &rows);
}

fn compared(comparison: &Comparison, top: usize, page: &mut Page) {
    let tables: [(&str, &[Difference]); 4] = [
        ("Total", &comparison.totals),
        ("File", &comparison.files),
        ("Architecture", &comparison.archs),
        ("Kernel", &comparison.kernels),
    ];
    for (title, differences) in tables.into_iter().filter(|(_, differences)| !differences.is_empty()) {
        let (shown, folded) = differences.split_at(top.max(3).min(differences.len()));
        let sum = |size: fn(&Difference) -> u64| folded.iter().map(size).fold(0, u64::saturating_add);
        let rest = Difference {
            name: format!("({})", count(folded.len() as u64, "other")),
            old: sum(|one| one.old),
            new: sum(|one| one.new),
        };
        let row =
            |one: &Difference| vec![human(one.old), human(one.new), size::change(one.old, one.new), one.name.clone()];
        page.heading(&format!("{title}s against {}", comparison.against));
        let rows: Vec<Vec<String>> = shown.iter().chain((!folded.is_empty()).then_some(&rest)).map(row).collect();
        page.table(&["Before", "After", "Change", title], 3, &rows);
    }
}
