//! Ranges of bytes that are read on demand, with every read checked.
//!
//! Files are read by position and never mapped: memory stays small whatever their size, and a file
//! that shrinks meanwhile gives an error and not a signal.

mod spool;
mod streams;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
#[cfg(unix)]
use std::os::unix::fs::FileExt;
#[cfg(windows)]
use std::os::windows::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};
use bstr::ByteSlice;
use object::pod::{self, Pod};

pub use self::spool::{NO_ROOM, Spool};
pub use self::streams::{Tap, copy, same};

/// How many bytes are read from a file at once.
const BUFFER: usize = 128 << 10;
const MAX_STRING: u64 = 4096;

/// Where the bytes of a span come from.
#[derive(Debug)]
enum Backing {
    File(Arc<File>),
    Memory(Vec<u8>),
    Zeros,
    Joined(Vec<JoinedSpan>),
}

/// One of the spans that a joined span is made of.
#[derive(Debug)]
struct JoinedSpan {
    /// Where it begins in the joined span.
    start: u64,
    span: Span,
}

/// One row of a table in a file.
#[derive(Clone, Copy, Debug)]
pub struct Record<T> {
    /// The row's offset in the file.
    pub at: u64,
    pub value: T,
}

/// A range of bytes in a file or in memory, or several such ranges in a row. A clone shares the bytes.
#[derive(Clone, Debug)]
pub struct Span {
    source: Arc<Backing>,
    /// Where it begins in its source.
    start: u64,
    len: u64,
    /// Where it begins in the file that messages name.
    origin: u64,
}

impl From<Vec<u8>> for Span {
    fn from(bytes: Vec<u8>) -> Span {
        Span::new(bytes.len() as u64, Backing::Memory(bytes))
    }
}

impl Span {
    fn new(len: u64, source: Backing) -> Span {
        Span { source: Arc::new(source), start: 0, len, origin: 0 }
    }

    /// The whole of a regular file.
    pub fn open(path: &Path) -> Result<Span> {
        // Checked first, because opening a pipe would block.
        ensure!(fs::metadata(path)?.is_file(), "not a regular file");
        Span::of_file(File::open(path)?)
    }

    pub fn of_file(file: File) -> Result<Span> {
        Ok(Span::new(file.metadata()?.len(), Backing::File(Arc::new(file))))
    }

    /// A range of a file that others go on writing to, as a file of its own.
    fn in_shared_file(file: Arc<File>, start: u64, len: u64) -> Span {
        Span { start, ..Span::new(len, Backing::File(file)) }
    }

    pub fn zeros(len: u64) -> Span {
        Span::new(len, Backing::Zeros)
    }

    /// These spans one after another. No bytes are copied.
    pub fn join(spans: impl IntoIterator<Item = Span>) -> Span {
        let mut parts = Vec::new();
        let mut len = 0;
        for span in spans.into_iter().filter(|span| span.len > 0) {
            let start = len;
            len += span.len;
            parts.push(JoinedSpan { start, span });
        }
        Span::new(len, Backing::Joined(parts))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Where it begins in the file that messages name.
    pub fn origin(&self) -> u64 {
        self.origin
    }

    /// The same bytes as a file of their own, such as an archive's member.
    pub fn as_file(&self) -> Span {
        Span { origin: 0, ..self.clone() }
    }

    /// An error about the byte at `at`.
    pub fn fault(&self, at: u64, cause: impl Display) -> Error {
        anyhow!("at offset {:#x}: {cause}", self.origin.saturating_add(at))
    }

    /// The `len` bytes from `at` on. `what` names them, for the error if they are not there.
    pub fn part(&self, at: u64, len: u64, what: &str) -> Result<Span> {
        if at.checked_add(len).is_none_or(|end| end > self.len) {
            let left = self.len.saturating_sub(at);
            return Err(self.fault(at, format_args!("{what} is truncated: it needs {len} bytes, and {left} are left")));
        }
        Ok(Span { source: Arc::clone(&self.source), start: self.start + at, len, origin: self.origin + at })
    }

    /// The bytes from `at` to the end.
    pub fn rest(&self, at: u64, what: &str) -> Result<Span> {
        self.part(at, self.len.saturating_sub(at), what)
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes: Vec<u8> = Vec::new();
        bytes.try_reserve_exact(usize::try_from(self.len)?).map_err(|error| self.fault(0, error))?;
        bytes.resize(self.len as usize, 0);
        self.reader().read_exact(&mut bytes).map_err(|error| self.fault(0, error))?;
        Ok(bytes)
    }

    /// The first `len` bytes, or as many as there are.
    pub fn head(&self, len: u64) -> Result<Vec<u8>> {
        self.part(0, len.min(self.len), "")?.to_vec()
    }

    /// The fixed-size structure at `at`.
    pub fn get<T: Pod>(&self, at: u64, what: &str) -> Result<T> {
        let bytes = self.part(at, size_of::<T>() as u64, what)?.to_vec()?;
        pod::from_bytes::<T>(&bytes)
            .map(|(value, _)| *value)
            .map_err(|()| self.fault(at, format_args!("{what} is unreadable")))
    }

    /// The little-endian number at `at`.
    pub fn u32(&self, at: u64, what: &str) -> Result<u32> {
        self.get(at, what).map(u32::from_le_bytes)
    }

    /// The little-endian number at `at`.
    pub fn u64(&self, at: u64, what: &str) -> Result<u64> {
        self.get(at, what).map(u64::from_le_bytes)
    }

    /// The text up to a NUL, of at most 4 KiB.
    pub fn c_string(&self, at: u64, what: &str) -> Result<Vec<u8>> {
        let mut text = self.rest(at, what)?.head(MAX_STRING)?;
        let end = text.find_byte(0).ok_or_else(|| self.fault(at, format_args!("{what} has no end")))?;
        text.truncate(end);
        Ok(text)
    }

    /// The span as a table of fixed-size rows. Bytes after the last whole row are left out.
    pub fn records<T: Pod>(&self) -> impl Iterator<Item = Result<Record<T>>> + use<T> {
        let span = self.clone();
        let size = size_of::<T>();
        let mut reader = self.buffered();
        let mut bytes = vec![0; size];
        (0..self.len / size as u64).map(move |index| {
            let at = index * size as u64;
            reader.read_exact(&mut bytes).map_err(|error| span.fault(at, error))?;
            let (record, _) = pod::from_bytes::<T>(&bytes).map_err(|()| span.fault(at, "a table is unreadable"))?;
            Ok(Record { at: span.origin + at, value: *record })
        })
    }

    /// The first byte from `at` on that is not zero.
    pub fn skip_zeros(&self, mut at: u64) -> Result<Option<u64>> {
        // Padding is mostly short, so the first read is too.
        let mut step = 4096;
        while at < self.len {
            let chunk = self.rest(at, "padding")?.head(step)?;
            if let Some(index) = chunk.iter().position(|&byte| byte != 0) {
                return Ok(Some(at + index as u64));
            }
            at += chunk.len() as u64;
            step = BUFFER as u64;
        }
        Ok(None)
    }

    pub fn reader(&self) -> Reader {
        Reader { span: self.clone(), position: 0 }
    }

    pub fn buffered(&self) -> BufReader<Reader> {
        BufReader::with_capacity(self.len.clamp(1, BUFFER as u64) as usize, self.reader())
    }

    pub fn write_to(&self, output: &mut dyn Write) -> io::Result<()> {
        streams::copy(&mut self.buffered(), output).map(drop)
    }

    /// Whether both hold the same bytes.
    pub fn equals(&self, other: &Span) -> io::Result<bool> {
        Ok(self.len == other.len && streams::same(&mut self.buffered(), &mut other.buffered())?)
    }

    fn read_at(&self, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.len.saturating_sub(at).min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..count];
        let at = self.start.saturating_add(at);
        match &*self.source {
            _ if count == 0 => {}
            Backing::Zeros => buffer.fill(0),
            Backing::Memory(bytes) => buffer.copy_from_slice(&bytes[at as usize..][..count]),
            Backing::Joined(parts) => {
                let part = &parts[parts.partition_point(|part| part.start + part.span.len <= at)];
                return part.span.read_at(at - part.start, buffer);
            }
            Backing::File(file) => {
                return match read_at(file, buffer, at)? {
                    0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file shrank while it was being read")),
                    count => Ok(count),
                };
            }
        }
        Ok(count)
    }
}

/// A span as a stream that can seek.
pub struct Reader {
    span: Span,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.span.read_at(self.position, buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(step) => self.span.len.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

// Reads and writes are at a position, so that threads can share a file.

#[cfg(unix)]
fn read_at(file: &File, buffer: &mut [u8], at: u64) -> io::Result<usize> {
    file.read_at(buffer, at)
}

#[cfg(unix)]
fn write_all_at(file: &File, bytes: &[u8], at: u64) -> io::Result<()> {
    file.write_all_at(bytes, at)
}

#[cfg(windows)]
fn read_at(file: &File, buffer: &mut [u8], at: u64) -> io::Result<usize> {
    file.seek_read(buffer, at)
}

#[cfg(windows)]
fn write_all_at(file: &File, bytes: &[u8], at: u64) -> io::Result<()> {
    if file.seek_write(bytes, at)? == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}
