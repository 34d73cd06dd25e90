//! What `pack` prints, and the table of sizes that it leaves beside the archives.

use std::path::PathBuf;

use super::document::{Cell, Column, Document, Finding, Label};
use crate::support::os;
use crate::support::phrases::{self, count};
use crate::tools::gather::copies::Missing;
use crate::tools::pack::{Family, Outcome, Packed};

const ADD_SOURCE: &str =
    "Add a --from that has what is missing, or name a library with --system if your users have it.";

/// One archive in the table of sizes. Of one from an earlier run, only the size is known.
pub struct SizeRow {
    pub name: PathBuf,
    pub size: u64,
    pub installed_size: Option<u64>,
    pub gpus: String,
}

pub fn sizes(rows: &[SizeRow]) -> Document {
    let mut document = Document::default();
    let cells = |row: &SizeRow| {
        let installed = row.installed_size.map_or(Cell::Empty, Cell::Size);
        vec![Cell::Size(row.size), installed, Cell::Text(os::slashed(&row.name)), Cell::Text(row.gpus.clone())]
    };
    if !rows.is_empty() {
        let columns =
            [Column::Number("Download"), Column::Number("Installed"), Column::Path("Archive"), Column::Text("GPUs")];
        document.table(&columns, rows.iter().map(cells).collect());
    }
    document
}

/// The sizes, and then all that kept an archive from passing or from being checked.
pub fn document(packed: &Packed, families: &[Family], rows: &[SizeRow]) -> Document {
    let mut document = sizes(rows);
    let mut written = 0;
    add_missing(&mut document, &packed.missing);
    for (family, outcome) in families.iter().zip(&packed.outcomes) {
        let name = os::slashed(&family.output);
        let kept = if family.output.exists() { "; the file of that name is from an earlier run" } else { "" };
        if !matches!(outcome, Outcome::Published(_)) {
            document.paragraph(format!("{name} was not written{kept}:"));
        }
        match outcome {
            Outcome::Published(archive) => {
                written += 1;
                document.list(
                    archive.verdict.not_checked.iter().map(|it| Finding::new(Label::Note, &it.path, &it.message)),
                );
            }
            Outcome::Incomplete(missing) => add_missing(&mut document, missing),
            Outcome::Failed(errors) => errors.iter().for_each(|error| document.paragraph(format!("{error:#}"))),
            Outcome::Rejected(verdict) => document.list(Finding::violations(verdict).chain(Finding::errors(verdict))),
        }
    }
    if written > 0 && !packed.without_licence.is_empty() {
        let names = phrases::list(&packed.without_licence);
        document.paragraph(format!("No licence text was found for {names}. Put theirs into the build's folder."));
    }
    let is_partly_checked =
        |outcome: &Outcome| matches!(outcome, Outcome::Published(it) if !it.verdict.not_checked.is_empty());
    let caveat = if packed.outcomes.iter().any(is_partly_checked) { ", but not everything was checked" } else { "" };
    document.paragraph(format!("{written} of {} passed{caveat}.", count(families.len() as u64, "archive")));
    document
}

fn add_missing(document: &mut Document, missing: &[Missing]) {
    if !missing.is_empty() {
        document.list(missing.iter().map(|missing| Finding::new(Label::Missing, &missing.what, &missing.why)));
        document.paragraph(ADD_SOURCE);
    }
}
