//! Writing to stdout and to the end of a file, where a closed pipe is no error.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};

use super::{atomic, os};

pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    write(io::stdout().lock(), text.as_ref()).context("cannot write to stdout")
}

/// Prints a path on a line of its own, with forward slashes on Windows too, as CMake wants them.
pub fn print_path(path: &Path) -> Result<()> {
    let name = if cfg!(windows) { os::slashed(path).into_bytes() } else { os::bytes(path).to_vec() };
    print([&name[..], b"\n"].concat())
}

/// For streams, and for files that others write too. Any other file is [replaced](crate::support::atomic).
pub fn append(path: &Path, bytes: &[u8]) -> Result<()> {
    let file: io::Result<File> = File::options().create(true).append(true).open(path);
    file.and_then(|file| write(file, bytes)).with_context(|| atomic::cannot_write(path))
}

fn write(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}
