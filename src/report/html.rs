//! Renders a document as a piece of HTML.

use super::document::{Block, Cell, Column, Document, Finding};
use crate::support::os;

pub fn render(document: &Document) -> String {
    let mut output = String::new();
    if let Some(title) = &document.title {
        output += &format!("<h1>{}</h1>\n", escape(title));
    }
    let mut last_heading = "";
    for block in &document.blocks {
        output += &match block {
            Block::Heading(text) => {
                last_heading = text;
                format!("<h2>{}</h2>\n", escape(text))
            }
            Block::Paragraph(text) => format!("<p>{}</p>\n", escape(text)),
            Block::Table { columns, rows } => table(last_heading, columns, rows),
            Block::List(findings) => format!("<ul>\n{}</ul>\n", findings.iter().map(list_item).collect::<String>()),
        };
    }
    output
}

/// Makes text mean only itself, in an element or between double quotes.
pub fn escape(text: &str) -> String {
    let printable = os::printable(text.as_bytes());
    printable.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn list_item(finding: &Finding) -> String {
    format!("<li><strong>{}</strong>: {}: {}</li>\n", finding.label, escape(&finding.path), escape(&finding.message))
}

fn table(name: &str, columns: &[Column], rows: &[Vec<Cell>]) -> String {
    let mut output = format!("<div class=\"table\"><table aria-label=\"{}\">\n<tr>", escape(name));
    for column in columns {
        output += &format!("<th scope=\"col\" class=\"{}\">{}</th>", class_of(*column), column.title());
    }
    output += "</tr>\n";
    for row in rows {
        output += "<tr>";
        for (column, cell) in columns.iter().zip(row) {
            // A narrow screen has no room for the header, and shows each figure's title beside it.
            let (class, title) = (class_of(*column), column.title());
            output += &format!("<td class=\"{class}\" data-title=\"{title}\">{}</td>", content_of(cell));
        }
        output += "</tr>\n";
    }
    output + "</table></div>\n"
}

fn class_of(column: Column) -> &'static str {
    match column {
        Column::Number(_) | Column::OptionalNumber(_) => "number",
        Column::Text(_) | Column::Path(_) => "text",
        Column::Bar => "bar",
    }
}

fn content_of(cell: &Cell) -> String {
    match cell {
        // A bar only repeats the share that stands beside it.
        Cell::Bar { part, whole } => format!("<meter aria-hidden=\"true\" value=\"{part}\" max=\"{whole}\"></meter>"),
        _ => escape(&cell.to_string()),
    }
}
