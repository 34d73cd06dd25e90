//! clang's offload bundles, plain and compressed. docs/formats.md describes the layouts.

mod code_object;
mod compressed;
mod plain;
pub mod target;
mod version;
mod write;

use std::io::{self, BufRead, BufReader, Read};

use anyhow::Result;
use md5::{Digest, Md5};

pub use self::code_object::{CodeObject, kernels};
pub use self::compressed::{Method, Packing, zstd_frame_length};
pub use self::plain::Entry;
pub use self::version::BundleVersion;
pub use self::write::{Contents, Zstd};
use crate::support::span::{self, Span, Tap};

pub const PLAIN_MAGIC: &[u8; 24] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const TOO_LARGE_FOR_VERSION_2: &str =
    "a bundle is too large for format version 2, so it gets version 3, which needs ROCm 7";

#[derive(Clone, Debug)]
pub struct Bundle {
    /// Exactly the stored bytes.
    pub data: Span,
    /// `None` if it is plain.
    pub packing: Option<Packing>,
    pub unpacked_size: u64,
    /// In the order of the table.
    pub entries: Vec<Entry>,
}

/// Whether these first bytes are a bundle's.
pub fn starts_bundle(head: &[u8]) -> bool {
    // The version's high byte keeps a text that begins with "CCOB" out.
    head.starts_with(PLAIN_MAGIC)
        || matches!(head, [b'C', b'C', b'O', b'B'] | [b'C', b'C', b'O', b'B', _] | [b'C', b'C', b'O', b'B', _, 0, ..])
}

impl Bundle {
    /// Reads the bundle at the start of `data`, as far as its table.
    pub fn read(data: &Span) -> Result<Bundle> {
        if data.head(4)? == compressed::MAGIC {
            return compressed::read(data);
        }
        let mut table = BufReader::with_capacity(1024, data.reader());
        let (entries, size) =
            plain::read_table(&mut table, data.len()).map_err(|error| data.fault(0, format_args!("{error:#}")))?;
        Ok(Bundle { data: data.part(0, size, "a bundle")?, packing: None, unpacked_size: size, entries })
    }

    /// The format version of a compressed bundle; `None` if it is plain.
    pub fn version(&self) -> Option<BundleVersion> {
        self.packing.as_ref().map(|packing| packing.version)
    }

    /// The entries that hold GPU code.
    pub fn device_entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.is_host())
    }

    /// With host code inside, it is an intermediate file of `-fgpu-rdc` that no runtime loads.
    pub fn is_unlinked(&self) -> bool {
        self.entries.iter().any(|entry| entry.is_host() && entry.size > 0)
    }

    /// The plain form, from its first byte.
    fn unpacked(&self) -> io::Result<Box<dyn BufRead>> {
        match &self.packing {
            Some(packing) => packing.decoder(),
            None => Ok(Box::new(self.data.buffered())),
        }
    }

    pub fn payloads(&self) -> Payloads<'_> {
        Payloads { bundle: self, stream: None, position: 0 }
    }

    /// The entries in the order of their payloads.
    pub fn by_position(&self) -> Vec<&Entry> {
        let mut entries: Vec<&Entry> = self.entries.iter().collect();
        entries.sort_by_key(|entry| (entry.offset, entry.size));
        entries
    }

    /// Unpacks everything, and holds the result against the header's size and hash. Returns the
    /// first bytes of each GPU entry.
    pub fn check(&self) -> Result<Vec<Vec<u8>>> {
        let fault = |cause: String| self.data.fault(0, cause);
        let wanted: Vec<&Entry> =
            self.by_position().into_iter().filter(|entry| !entry.is_host() && entry.size > 0).collect();
        let head_size = |entry: &Entry| entry.size.min(code_object::HEADER_SIZE);
        let Some(packing) = &self.packing else {
            return wanted
                .iter()
                .map(|entry| self.data.part(entry.offset, head_size(entry), "an entry")?.to_vec())
                .collect();
        };
        let (mut hash, mut heads) = (Md5::new(), Vec::<Vec<u8>>::new());
        let mut unpack = || -> io::Result<u64> {
            let (mut stream, mut position) = (self.unpacked()?, 0_u64);
            let mut pass = |count: u64, kept: &mut dyn io::Write| {
                span::copy(&mut stream.by_ref().take(count), &mut Tap(kept, |chunk: &[u8]| hash.update(chunk)))
            };
            for entry in &wanted {
                position += pass(entry.offset.saturating_sub(position), &mut io::sink())?;
                position += pass(head_size(entry), heads.push_mut(Vec::new()))?;
            }
            Ok(position + pass(self.unpacked_size + 1 - position, &mut io::sink())?)
        };
        let size: u64 = unpack().map_err(|error| fault(format!("the bundle cannot be unpacked: {error}")))?;
        if size != self.unpacked_size {
            let more_or_less: &str = if size > self.unpacked_size { "more" } else { "less" };
            return Err(fault(format!(
                "the bundle unpacks to {more_or_less} than the {} bytes in its header",
                self.unpacked_size
            )));
        } else if hash.finalize()[..8] != packing.hash {
            return Err(fault(
                "the bundle's hash is wrong, so the runtime's cache could give it another's kernels".to_owned(),
            ));
        }
        Ok(heads)
    }
}

/// Reads a bundle's payloads, unpacking it once if they are asked for by position.
pub struct Payloads<'a> {
    bundle: &'a Bundle,
    stream: Option<io::Take<Box<dyn BufRead>>>,
    /// Where the part that `stream` is limited to ends.
    position: u64,
}

impl Payloads<'_> {
    /// A stream that ends early is for the caller to notice, as [`Payloads::copy`] does.
    pub fn open(&mut self, entry: &Entry) -> Result<&mut dyn BufRead> {
        let stream = match self.stream.take() {
            _ if self.bundle.packing.is_none() => {
                self.position = entry.offset;
                (Box::new(self.bundle.data.rest(entry.offset, "an entry")?.buffered()) as Box<dyn BufRead>).take(0)
            }
            Some(stream) if self.position <= entry.offset => stream,
            _ => {
                self.position = 0;
                self.bundle.unpacked()?.take(0)
            }
        };
        let stream = self.stream.insert(stream);
        stream.set_limit(stream.limit() + entry.offset - self.position);
        span::copy(stream, &mut io::sink()).map_err(|error| self.bundle.data.fault(0, error))?;
        stream.set_limit(entry.size);
        self.position = entry.offset + entry.size;
        Ok(stream)
    }

    pub fn copy(&mut self, entry: &Entry, output: &mut dyn io::Write) -> Result<()> {
        let data: &Span = &self.bundle.data;
        if entry.size > 0 && span::copy(self.open(entry)?, output).map_err(|error| data.fault(0, error))? != entry.size
        {
            return Err(data.fault(0, "the bundle unpacks to less than its table says"));
        }
        Ok(())
    }
}
