//! Passes a compiler's stderr on as it comes, and looks out for one phrase.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use bstr::ByteSlice;

/// The end of a command whose stderr was relayed.
pub struct Watched {
    pub status: ExitStatus,
    pub saw_phrase: bool,
}

pub struct Relay {
    thread: JoinHandle<bool>,
    pipe: PipeWriter,
    /// Set once the compiler has ended, when a zero byte in the pipe marks the end.
    finishing: Arc<AtomicBool>,
}

impl Relay {
    /// Starts relaying, and also returns the end of the pipe that the compiler writes to.
    pub fn start(phrase: &'static [u8]) -> io::Result<(Relay, PipeWriter)> {
        let (reader, pipe) = io::pipe()?;
        let compilers_end = pipe.try_clone()?;
        let finishing = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&finishing);
        let thread = thread::Builder::new().spawn(move || copy(reader, phrase, &flag))?;
        Ok((Relay { thread, pipe, finishing }, compilers_end))
    }

    /// Whether the phrase was seen. A daemon that the compiler started may keep the pipe open for
    /// ever, so the end is marked by a zero byte.
    pub fn finish(mut self) -> bool {
        self.finishing.store(true, Ordering::SeqCst);
        self.pipe.write_all(&[0]).is_ok() && self.thread.join().unwrap_or(false)
    }
}

fn copy(mut reader: PipeReader, phrase: &[u8], finishing: &AtomicBool) -> bool {
    let mut buffer = [0; 8192];
    // The phrase may straddle two reads.
    let mut recent = Vec::new();
    let mut seen = false;
    loop {
        let chunk = match reader.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return seen,
            Ok(count) => &buffer[..count],
        };
        let end = if finishing.load(Ordering::SeqCst) { chunk.rfind_byte(0) } else { None };
        let chunk = &chunk[..end.unwrap_or(chunk.len())];
        let _ = io::stderr().write_all(chunk);
        recent.drain(..recent.len().saturating_sub(phrase.len()));
        recent.extend_from_slice(chunk);
        seen |= recent.contains_str(phrase);
        if end.is_some() {
            return seen;
        }
    }
}
