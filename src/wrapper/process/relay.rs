//! Passes a compiler's stderr on as it comes, and looks out for one phrase.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use crate::support::os;

pub struct Relay {
    thread: JoinHandle<bool>,
    pipe: PipeWriter,
    finishing: Arc<AtomicBool>,
}

impl Relay {
    /// Also returns the end that the compiler writes to.
    pub fn start(phrase: &'static [u8]) -> io::Result<(Relay, PipeWriter)> {
        let (reader, pipe) = io::pipe()?;
        let finishing: Arc<AtomicBool> = Arc::default();
        let (flag, compilers_end) = (Arc::clone(&finishing), pipe.try_clone()?);
        let thread = std::thread::Builder::new().spawn(move || copy(reader, phrase, &flag))?;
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
    let (mut buffer, mut recent, mut seen) = ([0_u8; 8192], Vec::<u8>::new(), false);
    loop {
        let chunk: &[u8] = match reader.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return seen,
            Ok(count) => &buffer[..count],
        };
        let end: Option<usize> = chunk.iter().rposition(|&byte| byte == 0).filter(|_| finishing.load(Ordering::SeqCst));
        let chunk: &[u8] = &chunk[..end.unwrap_or(chunk.len())];
        let _ = io::stderr().write_all(chunk);
        recent.drain(..recent.len().saturating_sub(phrase.len()));
        recent.extend_from_slice(chunk);
        seen |= os::contains(&recent, phrase);
        if end.is_some() {
            return seen;
        }
    }
}
