//! Where the results go: decides that, claims the paths, and notes what is there already.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::claim::{Access, claim};
use super::survey::{InputEntry, Root};
use crate::container::disk_file::Original;
use crate::container::folder::{self, OutputDir};
use crate::container::output_name::{self, Wrapping};
use crate::container::shrink;
use crate::support::marks::Marks;
use crate::support::{os, temporary};

/// What the user has asked for.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    InPlace,
    /// In place, in a temporary folder that this process has claimed already.
    InOwnFolder,
    /// A new file or folder, for one input.
    New(&'a Path),
    /// The results are made and proved, as if for this path, but not written.
    Nowhere(Option<&'a Path>),
}

/// The same, once it is known what the input is.
pub enum Sink {
    InPlace,
    File {
        path: PathBuf,
        /// What had that name when the run began.
        earlier: Option<Box<Metadata>>,
    },
    Folder(OutputDir),
    Nowhere,
}

impl Destination<'_> {
    /// The compression that the output's name asks for; a refusal if the result cannot be what that says.
    pub fn wrapping(self, roots: &[Root]) -> Result<Wrapping> {
        let (Destination::New(output) | Destination::Nowhere(Some(output)), [root]) = (self, roots) else {
            return Ok(Wrapping::AsFound);
        };
        let content = if root.real.is_file() {
            Some(shrink::content_format(&Original::open(&root.real, &os::slashed(&root.given))?.1)?)
        } else if root.real.is_dir() && !output.is_dir() {
            None
        } else {
            return Ok(Wrapping::AsFound);
        };
        output_name::wrapping_for(&os::slashed(output), content)
    }

    /// The sink, and the marks that keep other runs away for as long as they are kept.
    pub fn open(self, roots: &[Root]) -> Result<(Sink, Marks)> {
        let (output, root) = match (self, roots) {
            (Destination::Nowhere(_), _) => return Ok((Sink::Nowhere, Marks::default())),
            (Destination::InOwnFolder, _) => return Ok((Sink::InPlace, Marks::default())),
            (Destination::New(output), [root]) if folder::real_output(output)? != root.real => (output, root),
            (Destination::New(_) | Destination::InPlace, _) => {
                let paths: Vec<_> = roots.iter().map(|root| (root.real.as_path(), Access::Write)).collect();
                return Ok((Sink::InPlace, claim(&paths)?));
            }
        };
        let path = folder::real_output(output)?;
        let marks = claim(&[(&path, Access::Write), (&root.real, Access::Read)])?;
        temporary::clear_for(&path);
        if root.real.is_dir() {
            return Ok((Sink::Folder(OutputDir::prepare(&root.real, &path).with_context(|| os::show(output))?), marks));
        }
        let is_other = output.metadata().is_ok_and(|existing| !existing.is_file());
        ensure!(!is_other, "{}: -o needs the name of a regular file", os::show(output));
        Ok((Sink::File { earlier: path.symlink_metadata().ok().map(Box::new), path }, marks))
    }
}

impl Sink {
    /// Where an entry is in the result; `None` if the result is no folder on disk.
    pub fn place_of(&self, entry: &InputEntry) -> Option<PathBuf> {
        match self {
            Sink::InPlace => Some(entry.on_disk.path.clone()),
            Sink::Folder(output) => Some(entry.on_disk.path_under(output.path())),
            Sink::File { .. } | Sink::Nowhere => None,
        }
    }

    /// That place, as messages show it.
    pub fn shown(&self, entry: &InputEntry) -> String {
        match self {
            Sink::Folder(output) => os::show(&entry.on_disk.path_under(output.path())),
            Sink::InPlace | Sink::File { .. } | Sink::Nowhere => entry.shown.clone(),
        }
    }

    /// What was in that place when the run began.
    pub fn earlier<'a>(&'a self, entry: &'a InputEntry) -> Option<&'a Metadata> {
        match self {
            Sink::InPlace => Some(&entry.on_disk.metadata),
            Sink::Folder(output) => output.earlier(&entry.on_disk),
            Sink::File { .. } | Sink::Nowhere => None,
        }
    }
}
