//! The file in which a part's last guard tells the guard that has split the compile where the part has run. Unlike
//! stderr, no cache between them stores it.

use std::fs;
use std::path::{Path, PathBuf};

/// What the notes of a compile's parts say. A part that came from a cache has none.
#[derive(Default)]
pub struct RemoteOutcome {
    /// The outputs of the parts that the server has made.
    pub made: Vec<PathBuf>,
    /// Why the first of the others was compiled here.
    pub not_remote: Option<String>,
}

/// The note of the part that writes `output`.
pub fn path_for(output: &Path) -> PathBuf {
    output.with_extension("where")
}

/// An empty note says that the server has made the part. The compile does not depend on it.
pub fn write(note: &Path, why_here: Option<&str>) {
    let _ = fs::write(note, why_here.unwrap_or_default());
}

pub fn read_all<'a>(outputs: impl Iterator<Item = &'a Path>) -> RemoteOutcome {
    let mut outcome = RemoteOutcome::default();
    for output in outputs {
        match fs::read_to_string(path_for(output)) {
            Ok(reason) if reason.is_empty() => outcome.made.push(output.to_owned()),
            Ok(reason) => _ = outcome.not_remote.get_or_insert(reason),
            Err(_) => {}
        }
    }
    outcome
}
