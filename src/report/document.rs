//! A report as typed blocks. All text in it is raw: each renderer escapes it for its own format.

use std::fmt;

use crate::release::model::{Report, Rule};
use crate::support::size;

/// The length of a full bar, in characters.
const BAR_WIDTH: u128 = 20;

#[derive(Default)]
pub struct Document {
    /// What the whole is about, for formats that are read away from the command that made them.
    pub title: Option<String>,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Heading(String),
    Paragraph(String),
    /// Each row has one cell for each column.
    Table {
        columns: Vec<Column>,
        rows: Vec<Vec<Cell>>,
    },
    List(Vec<Finding>),
}

/// A column of a table, with its title.
#[derive(Clone, Copy)]
pub enum Column {
    /// Figures, which are aligned to the right.
    Number(&'static str),
    /// Figures that a narrow terminal can do without.
    OptionalNumber(&'static str),
    /// Names. One that is too long for a terminal loses its end.
    Text(&'static str),
    /// Paths. One that is too long for a terminal loses its start.
    Path(&'static str),
    /// [Bars](Cell::Bar), which need no title.
    Bar,
}

/// One value in a table. It is shown as plain text, unless a renderer has a better way.
pub enum Cell {
    Empty,
    Text(String),
    Count(u64),
    Size(u64),
    /// A size that may be negative, or may not apply.
    SignedSize(Option<i64>),
    Percent {
        part: u64,
        whole: u64,
    },
    Bar {
        part: u64,
        whole: u64,
    },
    /// The step from one size to another.
    Change {
        old: u64,
        new: u64,
    },
}

/// One item of a list: something that is said about a path.
pub struct Finding {
    pub label: Label,
    pub path: String,
    pub message: String,
}

/// The kind of a [`Finding`].
#[derive(Clone, Copy, PartialEq)]
pub enum Label {
    Violation(Rule),
    Unreadable,
    Note,
    Missing,
}

impl Document {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub fn paragraph(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Paragraph(text.into()));
    }

    pub fn table(&mut self, columns: &[Column], rows: Vec<Vec<Cell>>) {
        self.blocks.push(Block::Table { columns: columns.to_vec(), rows });
    }

    /// Changes the text of every paragraph and finding.
    pub fn reword(&mut self, reword: &dyn Fn(&str) -> String) {
        for block in &mut self.blocks {
            match block {
                Block::Paragraph(text) => *text = reword(text),
                Block::List(findings) => {
                    for finding in findings {
                        (finding.path, finding.message) = (reword(&finding.path), reword(&finding.message));
                    }
                }
                Block::Heading(_) | Block::Table { .. } => {}
            }
        }
    }

    /// Adds a list, unless it is empty.
    pub fn list(&mut self, findings: impl IntoIterator<Item = Finding>) {
        let findings: Vec<Finding> = findings.into_iter().collect();
        if !findings.is_empty() {
            self.blocks.push(Block::List(findings));
        }
    }
}

impl Column {
    pub fn title(self) -> &'static str {
        match self {
            Column::Number(title) | Column::OptionalNumber(title) | Column::Text(title) | Column::Path(title) => title,
            Column::Bar => "",
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Column::Number(_) | Column::OptionalNumber(_))
    }
}

impl Finding {
    pub fn new(label: Label, path: &str, message: &str) -> Finding {
        Finding { label, path: path.to_owned(), message: message.to_owned() }
    }

    pub fn violations(report: &Report) -> impl Iterator<Item = Finding> {
        report.violations.iter().map(|found| Finding::new(Label::Violation(found.rule), &found.path, &found.message))
    }

    pub fn errors(report: &Report) -> impl Iterator<Item = Finding> {
        report.errors.iter().map(|error| Finding::new(Label::Unreadable, &error.path, &error.message))
    }

    pub fn notes(report: &Report) -> impl Iterator<Item = Finding> {
        report.notes.iter().map(|note| Finding::new(Label::Note, &note.path, &note.message))
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Cell::Empty => Ok(()),
            Cell::Text(ref text) => out.write_str(text),
            Cell::Count(count) => write!(out, "{count}"),
            Cell::Size(bytes) => out.write_str(&size::human(bytes)),
            Cell::SignedSize(Some(bytes)) => out.write_str(&size::signed(bytes)),
            Cell::SignedSize(None) => out.write_str("-"),
            Cell::Percent { part, whole } => out.write_str(&size::percent(part, whole)),
            Cell::Change { old, new } => out.write_str(&size::change(old, new)),
            Cell::Bar { part, whole } => {
                let length = (u128::from(part) * BAR_WIDTH).div_ceil(whole.max(1).into());
                out.write_str(&"█".repeat(length.min(BAR_WIDTH) as usize))
            }
        }
    }
}

impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Label::Violation(rule) => rule.fmt(out),
            Label::Unreadable => out.write_str("unreadable"),
            Label::Note => out.write_str("note"),
            Label::Missing => out.write_str("missing"),
        }
    }
}
