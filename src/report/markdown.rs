//! Renders a document as GitHub's Markdown.

use super::document::{Block, Cell, Column, Document, Finding};
use crate::support::os;

pub fn render(document: &Document) -> String {
    let mut blocks = Vec::new();
    if let Some(title) = &document.title {
        blocks.push(heading(title));
    }
    for block in &document.blocks {
        blocks.push(match block {
            Block::Heading(text) => heading(text),
            Block::Paragraph(text) => format!("{}\n", escape(text)),
            Block::Table { columns, rows } => table(columns, rows),
            Block::List(findings) => findings.iter().map(list_item).collect(),
        });
    }
    blocks.join("\n")
}

fn heading(text: &str) -> String {
    format!("### {}\n", escape(text))
}

fn list_item(finding: &Finding) -> String {
    format!("- **{}**: {}: {}\n", finding.label, escape(&finding.path), escape(&finding.message))
}

fn table(columns: &[Column], rows: &[Vec<Cell>]) -> String {
    let alignment = |column: &Column| if column.is_number() { "--:" } else { ":--" }.to_owned();
    let mut output = table_line(columns.iter().map(|column| column.title().to_owned()));
    output += &table_line(columns.iter().map(alignment));
    for row in rows {
        output += &table_line(row.iter().map(|cell| escape(&cell.to_string())));
    }
    output
}

fn table_line(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |\n", cells.collect::<Vec<String>>().join(" | "))
}

/// Makes text mean only itself. Names come from files, and must stay text whatever they hold.
fn escape(text: &str) -> String {
    let characters: Vec<char> = os::printable(text.as_bytes()).chars().collect();
    let is_word_at = |index: usize| characters.get(index).is_some_and(|character| character.is_alphanumeric());
    let mut escaped = String::new();
    for (index, &character) in characters.iter().enumerate() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            // Within a word, an underscore is no emphasis.
            '_' if index > 0 && is_word_at(index - 1) && is_word_at(index + 1) => escaped.push(character),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}
