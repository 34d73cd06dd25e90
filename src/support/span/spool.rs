//! Turns streams into spans.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

use super::{BUFFER, Source, Span, positioned};

/// Keeps streams as spans: small ones in memory, the others in one nameless temporary file.
#[derive(Default)]
pub struct Spool {
    /// Tried if the temporary folder cannot be written.
    fallback: Option<PathBuf>,
    file: Mutex<Option<Span>>,
}

impl Spool {
    pub fn beside(output: &Path) -> Spool {
        Spool { fallback: Some(crate::support::atomic::folder_of(output).to_owned()), file: Mutex::default() }
    }

    pub fn keep(&self, mut input: impl Read) -> Result<Span> {
        let mut chunk: Vec<u8> = Vec::new();
        if input.by_ref().take(BUFFER as u64).read_to_end(&mut chunk)? < BUFFER {
            return Ok(chunk.into());
        }
        let mut slot = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let whole: &mut Span = match &mut *slot {
            Some(whole) => whole,
            empty => empty.insert(Span::new(0, Source::File(self.temporary_file()?))),
        };
        let start: u64 = whole.len;
        while let (Source::File(file), false) = (&*whole.source, chunk.is_empty()) {
            positioned::write_all(file, &chunk, whole.len).context(NO_ROOM)?;
            whole.len += chunk.len() as u64;
            chunk.clear();
            input.by_ref().take(BUFFER as u64).read_to_end(&mut chunk)?;
        }
        Ok(whole.rest(start, "")?.as_file())
    }

    pub fn temporary_file(&self) -> Result<File> {
        tempfile::tempfile()
            .or_else(|error| self.fallback.as_ref().map_or(Err(error), tempfile::tempfile_in))
            .context(NO_ROOM)
    }
}

const NO_ROOM: &str = "cannot write a temporary file (set TMPDIR to a writable folder with room)";
