//! What `shrink` prints.

use super::document::{Cell, Document};
use super::inspect::{difference_columns, difference_row};
use crate::container::disk_file::ShrinkSummary;
use crate::release::model::Difference;
use crate::repack::forecast;
use crate::repack::stats::{ShrinkStats, SizeChange, Tally};
use crate::support::phrases::count;
use crate::support::size::human;
use crate::tools::shrink::Destination;

/// The sizes of the GPU code and of the whole, which is called `name`, before and after.
pub fn document(shrunk: &ShrinkSummary, name: &str, destination: Destination) -> Document {
    let ShrinkStats { bundles, code_objects, dropped, debug_savings, failures, .. } = &shrunk.stats;
    let rewritten =
        |tally: &Tally, noun: &str| format!("({} of {} rewritten)", tally.changed, count(tally.count, noun));
    let mut rows = Vec::new();
    if bundles.count > 0 {
        rows.push(row(format!("GPU code {}", rewritten(bundles, "bundle")), bundles.sizes));
    }
    if code_objects.count > 0 {
        rows.push(row(format!("Loose GPU code {}", rewritten(code_objects, "code object")), code_objects.sizes));
    }
    if dropped.count > 0 {
        rows.push(row(format!("Kernel files of other GPUs ({} dropped)", dropped.count), dropped.sizes));
    }
    match shrunk.unpacked {
        Some(unpacked) => {
            rows.push(row("Installed size".to_owned(), unpacked));
            rows.push(row(format!("Download: {name}"), shrunk.size));
        }
        None => rows.push(row(name.to_owned(), shrunk.size)),
    }
    let mut document = Document::default();
    document.table(&difference_columns(""), rows);
    if shrunk.unpacked.is_none() && shrunk.stats.is_converted {
        document.paragraph("That is the installed size. A download gains less, and a tar.zst or tar.xz can even grow.");
    }
    if let Some(saving) = potential_saving(&shrunk.stats) {
        document.paragraph(format!("{saving} more."));
    }
    if forecast::is_worth_advice(*debug_savings, bundles.sizes.new) {
        let (saving, size) = (human(*debug_savings), human(bundles.sizes.new));
        document.paragraph(format!("--strip-debug would save about {saving} more, of these {size} of GPU code."));
    }
    match failures.len() {
        0 => {}
        1 => document.paragraph("One file or folder was left as it was: see the error above."),
        number => {
            document.paragraph(format!("{number} files or folders were left as they were: see the errors above."))
        }
    }
    if matches!(destination, Destination::Nowhere(_)) {
        document.paragraph("This is a forecast; nothing was written.");
    }
    document
}

fn row(name: String, SizeChange { old, new }: SizeChange) -> Vec<Cell> {
    difference_row(&Difference { name, old, new })
}

fn potential_saving(stats: &ShrinkStats) -> Option<String> {
    let Tally { count: files, sizes, .. } = stats.potential_savings;
    let saving = sizes.old.checked_sub(sizes.new).filter(|&saving| saving > 0)?;
    Some(format!("On {}, --kernel-files would save {}", count(files, "kernel file"), human(saving)))
}

pub fn notices(stats: &ShrinkStats) -> Vec<String> {
    let skipped = stats.skipped.iter().map(|notice| format!("left as it is: {notice}"));
    skipped.chain(stats.notices.iter().chain(stats.side_effects.iter()).map(ToString::to_string)).collect()
}

/// Why there was nothing to work on in the inputs that are called `name`.
pub fn nothing_to_shrink(name: &str, stats: &ShrinkStats) -> String {
    let reason = match (potential_saving(stats), stats.skipped.iter().next()) {
        (Some(saving), _) => format!("it holds no bundles. {saving}"),
        (None, Some(skipped)) if skipped.files() == name => skipped.text.clone(),
        (None, Some(skipped)) => skipped.to_string(),
        (None, None) => "it holds no GPU code".to_owned(),
    };
    format!("{name}: nothing to shrink: {reason}")
}
