//! clang's offload bundles: reading one as it is stored, and the code in it. docs/formats.md describes the layouts.

pub mod compressed;
pub mod plain;
pub mod write;

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use anyhow::Result;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use self::compressed::{BundleVersion, COMPRESSED_MAGIC, Packing};
use self::plain::{BundleEntry, PLAIN_MAGIC};
use super::code_object::{self, CodeObject};
use super::flaw::Flaw;
use super::target::{Mode, Target};
use crate::support::span::{self, Span, Tap};

/// The GPU code of one translation unit, with an entry for each architecture.
#[derive(Clone, Debug)]
pub struct Bundle {
    /// Exactly the stored bytes.
    pub data: Span,
    /// How it is compressed; `None` if it is plain.
    pub packing: Option<Packing>,
    pub unpacked_size: u64,
    /// The entries, in the order of the table.
    pub entries: Vec<BundleEntry>,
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
        if data.head(4)? == COMPRESSED_MAGIC {
            return Bundle::read_compressed(data);
        }
        let mut input = BufReader::with_capacity(1024, data.reader());
        let table =
            plain::read_table(&mut input, data.len()).map_err(|error| data.fault(0, format_args!("{error:#}")))?;
        let size = table.bundle_size;
        Ok(Bundle { data: data.part(0, size, "a bundle")?, packing: None, unpacked_size: size, entries: table.entries })
    }

    fn read_compressed(data: &Span) -> Result<Bundle> {
        let compressed::CompressedBundle { data, packing, unpacked_size } = compressed::read(data)?;
        let read_table = || plain::read_table(&mut packing.unbuffered_decoder()?, unpacked_size);
        let table = read_table().map_err(|error| data.fault(0, format_args!("in a compressed bundle: {error:#}")))?;
        Ok(Bundle { data, packing: Some(packing), unpacked_size, entries: table.entries })
    }

    /// The format version of a compressed bundle; `None` if it is plain.
    pub fn version(&self) -> Option<BundleVersion> {
        self.packing.as_ref().map(|packing| packing.version)
    }

    /// The entries that hold GPU code.
    pub fn device_entries(&self) -> impl Iterator<Item = &BundleEntry> {
        self.entries.iter().filter(|entry| !entry.is_host())
    }

    /// Whether it is an intermediate file of `-fgpu-rdc`, which has host code inside and which no runtime
    /// loads.
    pub fn is_unlinked(&self) -> bool {
        self.entries.iter().any(|entry| entry.is_host() && entry.size > 0)
    }

    /// The plain form, from its first byte.
    pub fn unpacked(&self) -> io::Result<Box<dyn BufRead>> {
        match &self.packing {
            Some(packing) => packing.decoder(),
            None => Ok(Box::new(self.data.buffered())),
        }
    }

    /// A reader for the code of its entries.
    pub fn payloads(&self) -> Payloads<'_> {
        Payloads { bundle: self, stream: None, position: 0 }
    }

    /// The entries in the order of their payloads.
    pub fn by_position(&self) -> Vec<&BundleEntry> {
        let mut entries: Vec<&BundleEntry> = self.entries.iter().collect();
        entries.sort_by_key(|entry| (entry.offset, entry.size));
        entries
    }

    /// The entries that hold some GPU code, in the order of their payloads.
    pub fn code_by_position(&self) -> Vec<&BundleEntry> {
        self.by_position().into_iter().filter(|entry| !entry.is_host() && entry.size > 0).collect()
    }

    /// Unpacks everything, holds the result against the header's size and hash, and looks at each GPU entry.
    pub fn check(&self) -> Result<CheckedCode> {
        let Some(packing) = &self.packing else {
            let mut checked = CheckedCode::default();
            for entry in self.code_by_position() {
                let code = self.data.part(entry.offset, entry.size, "an entry")?;
                checked.add(entry, code.head(CodeObject::HEADER_SIZE)?, Flaw::of_span(&code)?);
            }
            return Ok(checked);
        };
        let found = self
            .unpack_all()
            .map_err(|error| self.data.fault(0, format_args!("the bundle cannot be unpacked: {error}")))?;
        if found.size != self.unpacked_size {
            let more_or_less = if found.size > self.unpacked_size { "more" } else { "less" };
            let cause =
                format!("the bundle unpacks to {more_or_less} than the {} bytes in its header", self.unpacked_size);
            return Err(self.data.fault(0, cause));
        }
        if found.hash != packing.hash {
            let cause = "the bundle's hash is wrong, so the runtime's cache could give it another's kernels";
            return Err(self.data.fault(0, cause));
        }
        Ok(found.code)
    }

    /// Streams through the plain form, up to one byte more than the header gives.
    fn unpack_all(&self) -> io::Result<Unpacked> {
        let mut stream = HashedStream { input: self.unpacked()?, hasher: Md5::new(), position: 0 };
        let mut code = CheckedCode::default();
        for entry in self.code_by_position() {
            let mut read_at = |at: u64, length: u64| stream.read_at(entry.offset + at, length);
            let head = read_at(0, entry.size.min(CodeObject::HEADER_SIZE))?;
            let flaw = Flaw::find(&head, entry.size, &mut read_at)?;
            code.add(entry, head, flaw);
        }
        stream.read_at(self.unpacked_size, 1)?;
        Ok(Unpacked { size: stream.position, hash: compressed::short_hash(stream.hasher), code })
    }
}

/// What the GPU entries of a sound bundle hold.
#[derive(Debug, Default)]
pub struct CheckedCode {
    /// The first bytes of each, by position.
    pub heads: Vec<Vec<u8>>,
    /// The flaws of those that are labelled for an AMD GPU.
    pub flaws: BTreeSet<Flaw>,
}

impl CheckedCode {
    fn add(&mut self, entry: &BundleEntry, head: Vec<u8>, flaw: Option<Flaw>) {
        self.heads.push(head);
        self.flaws.extend(flaw.filter(|_| entry.arch().starts_with("gfx")));
    }
}

/// What unpacking a whole bundle has shown.
struct Unpacked {
    size: u64,
    hash: [u8; 8],
    code: CheckedCode,
}

/// A stream of which every byte is hashed, and few are kept.
struct HashedStream {
    input: Box<dyn BufRead>,
    hasher: Md5,
    position: u64,
}

impl HashedStream {
    /// Goes on to an offset, and gives as many of the next `length` bytes as there are.
    fn read_at(&mut self, at: u64, length: u64) -> io::Result<Vec<u8>> {
        self.pass(at.saturating_sub(self.position), &mut io::sink())?;
        let mut bytes = Vec::new();
        self.pass(length, &mut bytes)?;
        Ok(bytes)
    }

    fn pass(&mut self, count: u64, output: &mut dyn io::Write) -> io::Result<()> {
        let mut output = Tap::new(output, |chunk| self.hasher.update(chunk));
        self.position += span::copy(&mut self.input.by_ref().take(count), &mut output)?;
        Ok(())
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
    /// The code of one entry. A stream that ends early is for the caller to notice, as [`Payloads::copy`] does.
    pub fn open(&mut self, entry: &BundleEntry) -> Result<&mut dyn BufRead> {
        let stream = match self.stream.take() {
            _ if self.bundle.packing.is_none() => {
                self.position = entry.offset;
                let rest: Box<dyn BufRead> = Box::new(self.bundle.data.rest(entry.offset, "an entry")?.buffered());
                rest.take(0)
            }
            Some(stream) if self.position <= entry.offset => stream,
            _ => {
                self.position = 0;
                self.bundle.unpacked()?.take(0)
            }
        };
        let stream = self.stream.insert(stream);
        // Skip what is left of the last entry, and the gap up to this one.
        stream.set_limit(stream.limit() + entry.offset - self.position);
        span::copy(stream, &mut io::sink()).map_err(|error| self.bundle.data.fault(0, error))?;
        stream.set_limit(entry.size);
        self.position = entry.offset + entry.size;
        Ok(stream)
    }

    /// The whole code of one entry, for reading in any order.
    pub fn keep(&mut self, entry: &BundleEntry) -> Result<Span> {
        /// Unpacked code up to this size is held in memory. Larger code goes to a temporary file.
        const MAX_IN_MEMORY: u64 = 32 << 20;
        if self.bundle.packing.is_none() {
            self.bundle.data.part(entry.offset, entry.size, "an entry")
        } else if entry.size <= MAX_IN_MEMORY {
            let mut bytes: Vec<u8> = Vec::new();
            self.copy(entry, &mut bytes)?;
            Ok(bytes.into())
        } else {
            span::Spool::default().keep(self.open(entry)?)?.part(0, entry.size, "an unpacked entry")
        }
    }

    /// Writes the whole code of one entry.
    pub fn copy(&mut self, entry: &BundleEntry, output: &mut dyn io::Write) -> Result<()> {
        if entry.size == 0 {
            return Ok(());
        }
        let data = &self.bundle.data;
        let copied = span::copy(self.open(entry)?, output).map_err(|error| data.fault(0, error))?;
        if copied != entry.size {
            return Err(data.fault(0, "the bundle unpacks to less than its table says"));
        }
        Ok(())
    }
}

/// An entry whose code is for another GPU than its label says.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mislabelled {
    /// The target id in the bundle's table, by which the runtime chooses.
    pub label: String,
    /// The target id in the code's ELF header.
    pub actual: String,
}

impl Bundle {
    /// The entries whose ELF header contradicts their label. `heads` are those from [`Bundle::check`]. Bitcode and
    /// SPIR-V have no such header, and are not judged.
    pub fn mislabelled(&self, heads: &[Vec<u8>]) -> Vec<Mislabelled> {
        let mut found = Vec::new();
        for (entry, head) in self.code_by_position().into_iter().zip(heads) {
            let Some(code) = CodeObject::from_header(head) else { continue };
            let label = entry.arch();
            if contradicts(&label, &code.arch) {
                found.push(Mislabelled { label, actual: code.arch });
            }
        }
        found
    }
}

fn contradicts(label: &str, actual: &str) -> bool {
    // A label that is only a triple promises no processor.
    let Ok(label) = Target::parse(label) else { return false };
    // A header with an unknown processor may well be right for a label with an unknown one.
    let Ok(actual) = Target::parse(actual) else { return code_object::is_known_processor(&label.processor) };
    let opposed = |one: Option<Mode>, other: Option<Mode>| one.is_some() && other.is_some() && one != other;
    label.processor != actual.processor || opposed(label.xnack, actual.xnack) || opposed(label.sramecc, actual.sramecc)
}

impl fmt::Display for Mislabelled {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "the entry for {} holds code for {}", self.label, self.actual)
    }
}
