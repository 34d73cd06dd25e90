//! Reads and writes at a position, so that threads can share a file.

use std::fs::File;
use std::io;
#[cfg(unix)]
use std::os::unix::fs::FileExt;
#[cfg(windows)]
use std::os::windows::fs::FileExt;

#[cfg(unix)]
pub fn read(file: &File, buffer: &mut [u8], at: u64) -> io::Result<usize> {
    file.read_at(buffer, at)
}

#[cfg(unix)]
pub fn write_all(file: &File, bytes: &[u8], at: u64) -> io::Result<()> {
    file.write_all_at(bytes, at)
}

#[cfg(windows)]
pub fn read(file: &File, buffer: &mut [u8], at: u64) -> io::Result<usize> {
    file.seek_read(buffer, at)
}

#[cfg(windows)]
pub fn write_all(file: &File, bytes: &[u8], at: u64) -> io::Result<()> {
    if file.seek_write(bytes, at)? == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}
