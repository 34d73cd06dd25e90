//! A range of bytes that is read on demand, with every read checked.
//!
//! Files are read by position and never mapped: memory stays small whatever their size, and a file
//! that shrinks meanwhile gives an error and not a signal.

mod positioned;
mod spool;
mod streams;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, ensure};
use object::pod::{self, Pod};

pub use self::spool::Spool;
pub use self::streams::{Tap, copy, same};

const BUFFER: usize = 128 << 10;

#[derive(Debug)]
enum Source {
    File(File),
    Memory(Vec<u8>),
    Zeros,
    /// Each part with the position where it ends.
    Joined(Vec<(u64, Span)>),
}

#[derive(Clone, Debug)]
pub struct Span {
    source: Arc<Source>,
    start: u64,
    len: u64,
    /// Where it begins in the file that messages name.
    origin: u64,
}

impl From<Vec<u8>> for Span {
    fn from(bytes: Vec<u8>) -> Span {
        Span::new(bytes.len() as u64, Source::Memory(bytes))
    }
}

impl Span {
    fn new(len: u64, source: Source) -> Span {
        Span { source: Arc::new(source), start: 0, len, origin: 0 }
    }

    pub fn open(path: &Path) -> Result<Span> {
        // Checked first, because opening a pipe would block.
        ensure!(std::fs::metadata(path)?.is_file(), "not a regular file");
        Span::of_file(File::open(path)?)
    }

    pub fn of_file(file: File) -> Result<Span> {
        Ok(Span::new(file.metadata()?.len(), Source::File(file)))
    }

    pub fn zeros(len: u64) -> Span {
        Span::new(len, Source::Zeros)
    }

    pub fn join(parts: impl IntoIterator<Item = Span>) -> Span {
        let mut len: u64 = 0;
        let place = |part: Span| {
            len += part.len;
            (len, part)
        };
        let parts: Vec<(u64, Span)> = parts.into_iter().filter(|part| part.len > 0).map(place).collect();
        Span::new(len, Source::Joined(parts))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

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

    /// `what` names the part, for the error if it is not there.
    pub fn part(&self, at: u64, len: u64, what: &str) -> Result<Span> {
        if at.checked_add(len).is_none_or(|end| end > self.len) {
            let left: u64 = self.len.saturating_sub(at);
            return Err(self.fault(at, format_args!("{what} is truncated: it needs {len} bytes, and {left} are left")));
        }
        Ok(Span { source: Arc::clone(&self.source), start: self.start + at, len, origin: self.origin + at })
    }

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

    pub fn get<T: Pod>(&self, at: u64, what: &str) -> Result<T> {
        let bytes: Vec<u8> = self.part(at, size_of::<T>() as u64, what)?.to_vec()?;
        pod::from_bytes::<T>(&bytes)
            .map(|(value, _)| *value)
            .map_err(|()| self.fault(at, format_args!("{what} is unreadable")))
    }

    pub fn u32(&self, at: u64, what: &str) -> Result<u32> {
        self.get(at, what).map(u32::from_le_bytes)
    }

    pub fn u64(&self, at: u64, what: &str) -> Result<u64> {
        self.get(at, what).map(u64::from_le_bytes)
    }

    /// The text up to a NUL, of at most 4 KiB.
    pub fn c_string(&self, at: u64, what: &str) -> Result<Vec<u8>> {
        let mut text: Vec<u8> = self.rest(at, what)?.head(4096)?;
        let end: usize =
            text.iter().position(|&byte| byte == 0).ok_or_else(|| self.fault(at, format_args!("{what} has no end")))?;
        text.truncate(end);
        Ok(text)
    }

    /// The span as a table, each record with its offset in the file.
    pub fn records<T: Pod>(&self) -> impl Iterator<Item = Result<(u64, T)>> + use<T> {
        let (span, size) = (self.clone(), size_of::<T>());
        let (mut reader, mut bytes) = (self.buffered(), vec![0_u8; size]);
        (0..self.len / size as u64).map(move |index| {
            let at: u64 = index * size as u64;
            reader.read_exact(&mut bytes).map_err(|error| span.fault(at, error))?;
            let (record, _) = pod::from_bytes::<T>(&bytes).map_err(|()| span.fault(at, "a table is unreadable"))?;
            Ok((span.origin + at, *record))
        })
    }

    /// The first byte from `at` on that is not zero.
    pub fn skip_zeros(&self, mut at: u64) -> Result<Option<u64>> {
        let mut step: u64 = 4096;
        while at < self.len {
            let chunk: Vec<u8> = self.rest(at, "padding")?.head(step)?;
            if let Some(index) = chunk.iter().position(|&byte| byte != 0) {
                return Ok(Some(at + index as u64));
            }
            (at, step) = (at + chunk.len() as u64, BUFFER as u64);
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
        copy(&mut self.buffered(), output).map(drop)
    }

    fn read_at(&self, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let count: usize = self.len.saturating_sub(at).min(buffer.len() as u64) as usize;
        let (buffer, at) = (&mut buffer[..count], self.start.saturating_add(at));
        match &*self.source {
            _ if count == 0 => {}
            Source::Zeros => buffer.fill(0),
            Source::Memory(bytes) => buffer.copy_from_slice(&bytes[at as usize..][..count]),
            Source::Joined(parts) => {
                let (end, part) = &parts[parts.partition_point(|(end, _)| *end <= at)];
                return part.read_at(at - (end - part.len), buffer);
            }
            Source::File(file) => {
                return match positioned::read(file, buffer, at)? {
                    0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the file shrank while it was being read")),
                    count => Ok(count),
                };
            }
        }
        Ok(count)
    }
}

pub struct Reader {
    span: Span,
    position: u64,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count: usize = self.span.read_at(self.position, buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position: Option<u64> = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(step) => self.span.len.checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
