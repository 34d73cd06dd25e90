//! Renders a document for a terminal. It has no title there, and unreadable inputs are left to stderr.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::document::{Block, Cell, Column, Document, Finding, Label};
use crate::support::os;

const GAP: &str = "  ";
const ELLIPSIS: char = '…';
/// A table gives up its bars, and then its optional columns, before it leaves less room than this for names.
const ROOM_FOR_NAMES: usize = 28;
/// Names are never cut shorter than this, even if the rows then do not fit.
const SHORTEST_NAME: usize = 8;

/// Renders a document with every name whole.
pub fn render(document: &Document) -> String {
    render_within(document, usize::MAX)
}

/// Renders a document whose tables are at most `width` columns wide. The terminal wraps the sentences.
pub fn render_within(document: &Document, width: usize) -> String {
    let mut output = String::new();
    for block in &document.blocks {
        let lines = match block {
            Block::Heading(text) | Block::Paragraph(text) => vec![escape(text)],
            Block::Table { columns, rows } => table(columns, rows, width),
            Block::List(findings) => list(findings),
        };
        // A table stands directly under its heading. Other blocks have a blank line before them.
        if !output.is_empty() && !lines.is_empty() && !matches!(block, Block::Table { .. }) {
            output.push('\n');
        }
        for line in lines {
            output.push_str(&line);
            output.push('\n');
        }
    }
    output
}

fn escape(text: &str) -> String {
    os::printable(text.as_bytes())
}

fn list(findings: &[Finding]) -> Vec<String> {
    let shown = findings.iter().filter(|finding| finding.label != Label::Unreadable);
    shown.map(|finding| escape(&format!("{}: {}: {}", finding.label, finding.path, finding.message))).collect()
}

/// A column with its texts, of which the first is its title.
struct Printed {
    column: Column,
    texts: Vec<String>,
    width: usize,
}

fn table(columns: &[Column], rows: &[Vec<Cell>], width: usize) -> Vec<String> {
    let mut printed = Vec::new();
    for (index, &column) in columns.iter().enumerate() {
        let mut texts = vec![column.title().to_owned()];
        texts.extend(rows.iter().map(|row| escape(&row[index].to_string())));
        let width = texts.iter().map(|text| text.width()).max().unwrap_or(0);
        printed.push(Printed { column, texts, width });
    }
    let left_out = fit(&mut printed, width);
    let mut lines: Vec<String> = (0..=rows.len()).map(|row| aligned_line(&printed, row)).collect();
    if !left_out.is_empty() {
        lines.push(format!("(--wide adds {})", left_out.join(", ")));
    }
    lines
}

/// Narrows a table whose last column holds the names. Returns the titles of the columns that it had to leave out.
fn fit(printed: &mut Vec<Printed>, width: usize) -> Vec<&'static str> {
    let mut left_out = Vec::new();
    let Some(mut names) = printed.pop() else { return left_out };
    let room = |figures: &[Printed]| width.saturating_sub(figures.iter().map(|other| other.width + GAP.len()).sum());
    while room(printed) < names.width.min(ROOM_FOR_NAMES) {
        let can_go = |other: &Printed| matches!(other.column, Column::Bar | Column::OptionalNumber(_));
        let Some(index) = printed.iter().rposition(can_go) else { break };
        if let Column::OptionalNumber(title) = printed.remove(index).column {
            left_out.insert(0, title);
        }
    }
    names.width = names.width.min(room(printed).max(SHORTEST_NAME));
    for text in names.texts.iter_mut().filter(|text| text.width() > names.width) {
        *text = match names.column {
            Column::Path(_) => cut(text.chars().rev(), names.width).chars().rev().collect(),
            _ => cut(text.chars(), names.width),
        };
    }
    printed.push(names);
    left_out
}

/// The first characters and an ellipsis, in at most `width` columns.
fn cut(characters: impl Iterator<Item = char>, width: usize) -> String {
    let mut kept = String::new();
    let mut used = 1;
    for character in characters {
        used += character.width().unwrap_or(0);
        if used > width {
            break;
        }
        kept.push(character);
    }
    kept.push(ELLIPSIS);
    kept
}

fn aligned_line(printed: &[Printed], row: usize) -> String {
    let mut padded = Vec::new();
    for Printed { column, texts, width } in printed {
        let text = &texts[row];
        // A name can be longer than the widest field that `format!` can pad.
        let padding = " ".repeat(width.saturating_sub(text.width()));
        padded.push(if column.is_number() { format!("{padding}{text}") } else { format!("{text}{padding}") });
    }
    padded.join(GAP).trim_end().to_owned()
}
