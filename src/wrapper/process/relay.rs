//! Passes a compiler's stderr on as it comes, and looks out for some phrases.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use bstr::ByteSlice;

/// The end of a command whose stderr was relayed.
pub struct WatchedRun {
    pub status: ExitStatus,
    /// The phrases that were on its stderr.
    pub seen: Vec<&'static str>,
}

pub struct StderrWatcher {
    thread: JoinHandle<Vec<&'static str>>,
    pipe: PipeWriter,
    /// Set once the compiler has ended, when a zero byte in the pipe marks the end.
    finishing: Arc<AtomicBool>,
}

impl StderrWatcher {
    /// Starts relaying, and also returns the end of the pipe that the compiler writes to.
    pub fn start(phrases: &'static [&'static str]) -> io::Result<(StderrWatcher, PipeWriter)> {
        let (reader, pipe) = io::pipe()?;
        let compilers_end = pipe.try_clone()?;
        let finishing = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&finishing);
        let thread = thread::Builder::new().spawn(move || copy_stderr(reader, phrases, &flag))?;
        Ok((StderrWatcher { thread, pipe, finishing }, compilers_end))
    }

    /// The phrases that were seen. A daemon that the compiler started may keep the pipe open for
    /// ever, so the end is marked by a zero byte.
    pub fn finish(mut self) -> Vec<&'static str> {
        self.finishing.store(true, Ordering::SeqCst);
        if self.pipe.write_all(&[0]).is_err() {
            return Vec::new();
        }
        self.thread.join().unwrap_or_default()
    }
}

fn copy_stderr(mut reader: PipeReader, phrases: &[&'static str], finishing: &AtomicBool) -> Vec<&'static str> {
    let mut buffer = [0; 8192];
    // A phrase may straddle two reads.
    let overlap = phrases.iter().map(|phrase| phrase.len()).max().unwrap_or(0);
    let mut recent = Vec::new();
    let mut seen = Vec::new();
    loop {
        let chunk = match reader.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return seen,
            Ok(count) => &buffer[..count],
        };
        let end = if finishing.load(Ordering::SeqCst) { chunk.rfind_byte(0) } else { None };
        let chunk = &chunk[..end.unwrap_or(chunk.len())];
        let _ = io::stderr().write_all(chunk);
        recent.drain(..recent.len().saturating_sub(overlap));
        recent.extend_from_slice(chunk);
        for &phrase in phrases {
            if !seen.contains(&phrase) && recent.contains_str(phrase) {
                seen.push(phrase);
            }
        }
        if end.is_some() {
            return seen;
        }
    }
}
