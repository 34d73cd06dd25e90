//! What `gather` prints.

use super::document::{Cell, Column, Document, Finding, Label};
use crate::support::os;
use crate::support::phrases::{self, count};
use crate::tools::gather::Gathered;
use crate::tools::gather::copies::{CopyState, FileCopy};

/// The files that are brought, and whether the folder will work.
pub fn document(gathered: &Gathered) -> Document {
    let Gathered { copies, verdict, is_dry_run } = gathered;
    let mut document = Document::default();
    if copies.files.is_empty() {
        document.paragraph("No library from ROCm was copied.");
    } else {
        // Kernel files come by the thousand, so each folder of data gets one row.
        let groups =
            copies.files.chunk_by(|one, next| one.data_folder.is_some() && one.data_folder == next.data_folder);
        let rows = groups.map(|group| row(group, *is_dry_run)).collect();
        document.table(&[Column::Number("Size"), Column::Text("State"), Column::Text("File")], rows);
    }
    if !copies.own_edits.is_empty() {
        let edited = phrases::first_few(copies.own_edits.iter().map(|edit| &edit.shown));
        let start = if *is_dry_run { "To be given" } else { "Given" };
        document.paragraph(format!("{start} a search path relative to $ORIGIN: {edited}."));
    }
    match verdict {
        None => {
            document
                .list(copies.missing.iter().map(|missing| Finding::new(Label::Missing, &missing.what, &missing.why)));
            let remedy =
                "Add a --from that has what is missing, or name a library with --system if your users have it.";
            document.paragraph(format!("The folder is incomplete. {remedy}"));
        }
        Some(verdict) if !verdict.ok => {
            document.paragraph("Once moved, the folder will NOT find all that it needs:");
            document.list(Finding::violations(verdict).chain(Finding::errors(verdict)));
        }
        Some(_) if copies.outer_folders.is_empty() => {
            document.paragraph("Once moved, the folder will find its libraries.")
        }
        Some(_) => {}
    }
    let unchecked = verdict.iter().flat_map(|verdict| &verdict.not_checked);
    document.list(unchecked.map(|item| Finding::new(Label::Note, &item.path, &item.message)));
    if !copies.outer_folders.is_empty() {
        let outer = phrases::list(&copies.outer_folders);
        document.paragraph(format!(
            "The libraries read their GPU code from {outer}, outside their own folder. Ship the folder that holds both."
        ));
    }
    document
}

/// The row for one library, or for the files of one folder of data.
fn row(group: &[FileCopy], is_dry_run: bool) -> Vec<Cell> {
    let state = group.iter().map(|copy| copy.state).max().unwrap_or(CopyState::Same);
    let action = match state {
        CopyState::Differs if is_dry_run => "to replace",
        CopyState::Differs => "replaced",
        CopyState::Absent if is_dry_run => "to copy",
        CopyState::Absent => "copied",
        CopyState::Same if group[0].search_path.is_some() && is_dry_run => "to edit",
        CopyState::Same if group[0].search_path.is_some() => "edited",
        CopyState::Same => "up to date",
    };
    let first = &group[0];
    let name = match (&first.data_folder, &first.link_to) {
        (Some(folder), _) => format!("{folder} ({})", count(group.len() as u64, "file")),
        (None, Some(target)) => format!("{} (a link to {target})", os::slashed(&first.to)),
        (None, None) => os::slashed(&first.to),
    };
    vec![Cell::Size(group.iter().map(|copy| copy.size).sum()), Cell::Text(action.to_owned()), Cell::Text(name)]
}
