//! Renders a document for a terminal. It has no title there, and unreadable inputs are left to stderr.

use super::document::{Block, Cell, Column, Document, Finding, Label};
use crate::support::os;

pub fn render(document: &Document) -> String {
    let mut output = String::new();
    for block in &document.blocks {
        let lines = match block {
            Block::Heading(text) | Block::Paragraph(text) => vec![escape(text)],
            Block::Table { columns, rows } => table(columns, rows),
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

fn table(columns: &[Column], rows: &[Vec<Cell>]) -> Vec<String> {
    let mut lines: Vec<Vec<String>> = vec![columns.iter().map(|column| column.title().to_owned()).collect()];
    for row in rows {
        lines.push(row.iter().map(|cell| escape(&cell.to_string())).collect());
    }
    let width_of = |index: usize| lines.iter().map(|cells| cells[index].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns.len()).map(width_of).collect();
    lines.iter().map(|cells| aligned_line(cells, columns, &widths)).collect()
}

fn aligned_line(cells: &[String], columns: &[Column], widths: &[usize]) -> String {
    let mut padded = Vec::new();
    for (index, cell) in cells.iter().enumerate() {
        // A name can be longer than the widest field that `format!` can pad.
        let padding = " ".repeat(widths[index] - cell.chars().count());
        padded.push(match columns[index] {
            Column::Number(_) => format!("{padding}{cell}"),
            Column::Text(_) | Column::Bar => format!("{cell}{padding}"),
        });
    }
    padded.join("  ").trim_end().to_owned()
}
