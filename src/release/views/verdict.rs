//! What `verify` prints.

use super::table::{Page, Style};
use crate::release::model::{FileReport, Group, Kind, Report, Traits};
use crate::release::size::human;

/// GitHub takes a job summary of at most 1 MiB, and a kernel folder has thousands of files.
const MAX_ROWS: usize = 200;

pub fn render(report: &Report, style: Style) -> String {
    let mut page = Page::new(style);
    if style == Style::Markdown {
        page.heading(if report.ok { "hipcc-guard verify: passed" } else { "hipcc-guard verify: failed" });
    }
    let mut files: Vec<&FileReport> = report.files.iter().collect();
    let mut folded: Vec<&FileReport> = Vec::new();
    if style == Style::Markdown && files.len() > MAX_ROWS {
        files.sort_by_key(|file| std::cmp::Reverse(file.size));
        folded = files.split_off(MAX_ROWS);
    }
    let mut rows: Vec<Vec<String>> = files.iter().map(|file| row(&[file], file.path.clone())).collect();
    rows.extend((!folded.is_empty()).then(|| row(&folded, format!("{} smaller files", folded.len()))));
    if !rows.is_empty() {
        page.table(&["Size", "Compressed", "Uncompressed", "File"], 3, &rows);
    }
    let shown: usize = if style == Style::Markdown { MAX_ROWS } else { usize::MAX };
    page.list(
        report
            .violations
            .iter()
            .take(shown)
            .map(|violation| (violation.rule.clone(), &*violation.path, &*violation.message)),
    );
    messages(report, style, &mut page);
    let (violations, errors) = (report.violations.len(), report.errors.len());
    page.paragraph(&match (violations, errors) {
        (0, 0) => "Passed.".to_owned(),
        (_, 0) => format!("Failed: {}.", count(violations as u64, "violation")),
        _ => {
            format!("Failed: {}, {}.", count(violations as u64, "violation"), count(errors as u64, "unreadable input"))
        }
    });
    page.text
}

/// On a terminal, errors go to stderr instead.
pub fn messages(report: &Report, style: Style, page: &mut Page) {
    let errors = report.errors.iter().filter(|_| style == Style::Markdown).map(|error| ("unreadable", error));
    let all = errors.chain(report.notes.iter().map(|note| ("note", note)));
    page.list(all.map(|(label, message)| (label.to_owned(), &*message.path, &*message.message)));
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn row(files: &[&FileReport], name: String) -> Vec<String> {
    let total = |has: &dyn Fn(&Traits) -> bool| files.iter().map(|file| file.total(has)).sum::<Group>().count;
    let size: u64 = files.iter().map(|file| file.size).sum();
    vec![
        human(size),
        total(&|traits| traits.compressed).to_string(),
        total(&Traits::is_uncompressed).to_string(),
        name + &remark(files),
    ]
}

/// What files hold besides HIP bundles, in brackets.
pub fn remark(files: &[&FileReport]) -> String {
    let of = |kind: Kind| files.iter().map(|file| file.total(|traits| traits.kind == kind).count).sum::<u64>();
    let remarks: Vec<String> = [
        (of(Kind::CodeObject), count(of(Kind::CodeObject), "bare code object")),
        (of(Kind::SyclImage), count(of(Kind::SyclImage), "SYCL image")),
        (of(Kind::SmallSyclImage), format!("{} too small to compress", count(of(Kind::SmallSyclImage), "SYCL image"))),
        (of(Kind::Unlinked), "unlinked device code, as from -fgpu-rdc".to_owned()),
        (of(Kind::Kpack), "kpack: the code is in .kpack files".to_owned()),
        (files.iter().all(|file| file.groups.is_empty()).into(), "no GPU code".to_owned()),
    ]
    .into_iter()
    .filter_map(|(number, text)| (number > 0).then_some(text))
    .collect();
    if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join(", ")) }
}

/// GitHub Actions' workflow commands, one for each violation and unreadable input.
pub fn annotations(report: &Report) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let violations = report.violations.iter().map(|violation| (&*violation.rule, &violation.path, &violation.message));
    let errors = report.errors.iter().map(|error| ("unreadable", &error.path, &error.message));
    violations
        .chain(errors)
        .map(|(rule, path, message)| format!("::error title={rule}::{}: {}\n", data(path), data(message)))
        .collect()
}
