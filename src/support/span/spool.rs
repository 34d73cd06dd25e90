//! Turns streams into spans.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};

use super::{BUFFER, Span, write_all_at};
use crate::support::atomic;

/// The context for an error in writing a temporary file.
pub const NO_ROOM: &str = "cannot write a temporary file (set TMPDIR to a writable folder with room)";

/// The most that one spool keeps in memory.
const MAX_IN_MEMORY: usize = 1 << 20;

/// Keeps streams as spans: the first few small ones in memory, the others in one nameless temporary file.
#[derive(Default)]
pub struct Spool {
    /// The folder that is tried if the temporary folder cannot be written.
    fallback: Option<PathBuf>,
    /// The temporary file, once a stream has needed it.
    file: Mutex<Option<SpoolFile>>,
    /// The bytes of all the small streams so far.
    small_bytes: AtomicUsize,
}

struct SpoolFile {
    file: Arc<File>,
    len: u64,
}

impl Spool {
    /// A spool that falls back on the folder of `output`.
    pub fn beside(output: &Path) -> Spool {
        Spool { fallback: Some(atomic::folder_of(output).to_owned()), ..Spool::default() }
    }

    /// An empty spool in the same place. Its room is free again once it and its spans are dropped.
    pub fn another(&self) -> Spool {
        Spool { fallback: self.fallback.clone(), ..Spool::default() }
    }

    /// Reads a stream to its end, and returns its bytes.
    pub fn keep(&self, mut input: impl Read) -> Result<Span> {
        let mut chunk: Vec<u8> = Vec::new();
        let size = input.by_ref().take(BUFFER as u64).read_to_end(&mut chunk)?;
        if size < BUFFER && self.small_bytes.fetch_add(size, Relaxed) < MAX_IN_MEMORY {
            chunk.shrink_to_fit();
            return Ok(chunk.into());
        }
        let mut slot = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let spooled = match &mut *slot {
            Some(spooled) => spooled,
            None => slot.insert(SpoolFile { file: Arc::new(self.temporary_file()?), len: 0 }),
        };
        let start = spooled.len;
        while !chunk.is_empty() {
            write_all_at(&spooled.file, &chunk, spooled.len).context(NO_ROOM)?;
            spooled.len += chunk.len() as u64;
            chunk.clear();
            input.by_ref().take(BUFFER as u64).read_to_end(&mut chunk)?;
        }
        Ok(Span::in_shared_file(Arc::clone(&spooled.file), start, spooled.len - start))
    }

    /// A new nameless file, which is gone once it is closed.
    pub fn temporary_file(&self) -> Result<File> {
        match (tempfile::tempfile(), &self.fallback) {
            (Err(_), Some(folder)) => tempfile::tempfile_in(folder).context(NO_ROOM),
            (file, _) => file.context(NO_ROOM),
        }
    }
}
