//! What `gather` prints.

use std::collections::BTreeSet;

use super::document::{Cell, Column, Document, Finding, Label};
use crate::release::loader::Unresolved;
use crate::support::os;
use crate::support::phrases::{self, count};
use crate::tools::gather::Gathered;
use crate::tools::gather::copies::{CopyState, FileCopy};

/// The files that are brought, and whether the folder will work.
pub fn document(gathered: &Gathered) -> Document {
    let Gathered { copies, not_searched, is_dry_run } = gathered;
    let mut document = Document::default();
    if copies.files.is_empty() {
        document.paragraph("No library from ROCm was copied.");
    } else {
        // Kernel files come by the thousand, so each kernel folder gets one row.
        let groups =
            copies.files.chunk_by(|one, next| one.kernel_folder.is_some() && one.kernel_folder == next.kernel_folder);
        let rows = groups.map(|group| row(group, *is_dry_run)).collect();
        document.table(&[Column::Number("Size"), Column::Text("State"), Column::Text("File")], rows);
    }
    if !copies.missing.is_empty() {
        document.list(copies.missing.iter().map(|missing| Finding::new(Label::Missing, &missing.what, &missing.why)));
        let remedy = "Add a --from that has what is missing, or name a library with --system if your users have it.";
        document.paragraph(format!("The folder is incomplete. {remedy}"));
    } else if !not_searched.is_empty() {
        document.paragraph("Once moved, the folder will NOT find its libraries by itself:");
        document.list(not_searched.chunk_by(|one, next| one.needer == next.needer).map(not_relocatable));
    } else if copies.outer_folders.is_empty() {
        document.paragraph("Once moved, the folder will find its libraries.");
    }
    if !copies.outer_folders.is_empty() {
        let outer = phrases::list(&copies.outer_folders);
        document.paragraph(format!(
            "The libraries read their GPU code from {outer}, outside their own folder. Ship the folder that holds both."
        ));
    }
    document
}

/// The row for one library, or for the files of one kernel folder.
fn row(group: &[FileCopy], is_dry_run: bool) -> Vec<Cell> {
    let state = group.iter().map(|copy| copy.state).max().unwrap_or(CopyState::Same);
    let action = match state {
        CopyState::Differs if is_dry_run => "to replace",
        CopyState::Differs => "replaced",
        CopyState::Absent if is_dry_run => "to copy",
        CopyState::Absent => "copied",
        CopyState::Same => "up to date",
    };
    let first = &group[0];
    let name = match (&first.kernel_folder, &first.link_to) {
        (Some(folder), _) => format!("{folder} ({})", count(group.len() as u64, "file")),
        (None, Some(target)) => format!("{} (a link to {target})", os::slashed(&first.to)),
        (None, None) => os::slashed(&first.to),
    };
    vec![Cell::Size(group.iter().map(|copy| copy.size).sum()), Cell::Text(action.to_owned()), Cell::Text(name)]
}

/// The finding for one binary's imports.
fn not_relocatable(imports: &[Unresolved]) -> Finding {
    let names: BTreeSet<&String> = imports.iter().map(|import| &import.name).collect();
    let message = format!("it does not look where {} will be; {}", phrases::list(names), imports[0].search_remedy());
    Finding::new(Label::NotRelocatable, &imports[0].needer, &message)
}
