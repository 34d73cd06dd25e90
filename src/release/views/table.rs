//! A page of headings, tables and lists, written as plain text or as Markdown.

use crate::support::os;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Text,
    Markdown,
}

pub struct Page {
    style: Style,
    pub text: String,
}

impl Page {
    pub fn new(style: Style) -> Page {
        Page { style, text: String::new() }
    }

    /// Names come from files, and must stay text whatever they hold.
    fn escaped(&self, text: &str) -> String {
        let line: String = os::printable(text.as_bytes());
        if self.style == Style::Text {
            return line;
        }
        let characters: Vec<char> = line.chars().collect();
        let mut escaped = String::new();
        for (index, &character) in characters.iter().enumerate() {
            // Within a word, an underscore is no emphasis.
            let is_inner = || {
                index > 0
                    && characters[index - 1].is_alphanumeric()
                    && characters.get(index + 1).is_some_and(|next| next.is_alphanumeric())
            };
            match character {
                '<' => escaped.push_str("&lt;"),
                '>' => escaped.push_str("&gt;"),
                '&' => escaped.push_str("&amp;"),
                '_' if is_inner() => escaped.push(character),
                '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => escaped.extend(['\\', character]),
                _ => escaped.push(character),
            }
        }
        escaped
    }

    fn begin_block(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub fn heading(&mut self, title: &str) {
        self.begin_block();
        let title: String = self.escaped(title);
        self.text += &if self.style == Style::Text { format!("{title}\n") } else { format!("### {title}\n") };
    }

    pub fn paragraph(&mut self, text: &str) {
        self.begin_block();
        self.text += &format!("{}\n", self.escaped(text));
    }

    /// Each item is a label, a path and a message.
    pub fn list<'a>(&mut self, items: impl IntoIterator<Item = (String, &'a str, &'a str)>) {
        for (index, (label, path, message)) in items.into_iter().enumerate() {
            if index == 0 {
                self.begin_block();
            }
            let (label, path, message) = (self.escaped(&label), self.escaped(path), self.escaped(message));
            self.text += &match self.style {
                Style::Text => format!("{label}: {path}: {message}\n"),
                Style::Markdown => format!("- **{label}**: {path}: {message}\n"),
            };
        }
    }

    /// The first `numbers` columns are aligned to the right.
    pub fn table(&mut self, header: &[&str], numbers: usize, rows: &[Vec<String>]) {
        let mut lines: Vec<Vec<String>> = vec![header.iter().map(|title| (*title).to_owned()).collect()];
        lines.extend(rows.iter().map(|row| row.iter().map(|cell| self.escaped(cell)).collect()));
        if self.style == Style::Markdown {
            self.begin_block();
            lines.insert(
                1,
                (0..header.len()).map(|column| if column < numbers { "--:" } else { ":--" }.to_owned()).collect(),
            );
            self.text.extend(lines.iter().map(|cells| format!("| {} |\n", cells.join(" | "))));
            return;
        }
        let width = |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..header.len()).map(width).collect();
        for cells in &lines {
            let padded = cells.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
                let padding: String = " ".repeat(width - cell.chars().count());
                if column < numbers { padding + cell } else { format!("{cell}{padding}") }
            });
            self.text += &format!("{}\n", padded.collect::<Vec<String>>().join("  ").trim_end());
        }
    }
}
