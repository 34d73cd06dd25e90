//! Writing bundles: a choice of an existing bundle's entries, plain or through zstd.

use std::io::{self, Read, Write};

use anyhow::Result;
use md5::{Digest, Md5};
use zstd::zstd_safe::CParameter;

use super::Bundle;
use super::compressed::{self, BundleVersion, Method, Packing};
use super::plain::{self, ALIGNMENT, BundleEntry};
use crate::gpu::label;
use crate::support::span::{self, Span, Spool, Tap};

/// A bundle from this size on is cut into jobs. The cut depends on the size alone, so the output
/// is the same for any number of threads.
const SPLIT_FROM: u64 = 16 << 20;
const JOB_SIZE: u32 = 8 << 20;
/// The zstd window: 128 MiB, as clang uses, so that one architecture's code can refer back to another's.
const WINDOW_LOG: u32 = 27;

/// How hard zstd works, and on how many threads.
#[derive(Clone, Copy, Debug)]
pub struct Zstd {
    pub level: i32,
    pub threads: usize,
}

impl Zstd {
    /// The level for code that ships. The measurements behind it are in docs/benchmarks.md.
    pub const RELEASE_LEVEL: i32 = 19;
    /// The level for a BLAS library's kernel files, which are far larger and repeat themselves far more.
    pub const KERNEL_FILE_LEVEL: i32 = 9;
}

/// A plain bundle that is yet to be written.
pub struct NewBundle<'a> {
    source: &'a Bundle,
    /// The entries that stay, in the order of the table. `None` if all stay where they are.
    moves: Option<Vec<Move<'a>>>,
    /// Its size in bytes.
    pub size: u64,
}

/// An entry of the source, and the same entry in the new bundle.
struct Move<'a> {
    old: &'a BundleEntry,
    new: BundleEntry,
}

impl<'a> NewBundle<'a> {
    /// The entries of `source` that `keep` accepts. They keep their order, both in the table and by position.
    pub fn of(source: &'a Bundle, keep: impl Fn(&BundleEntry) -> bool) -> NewBundle<'a> {
        let mut entries: Vec<BundleEntry> = source.entries.iter().filter(|entry| keep(entry)).cloned().collect();
        if entries.len() == source.entries.len() {
            return NewBundle { source, moves: None, size: source.unpacked_size };
        }
        let mut size = plain::table_size(&entries);
        let mut order: Vec<&mut BundleEntry> = entries.iter_mut().collect();
        order.sort_by_key(|entry| (entry.offset, entry.size));
        for entry in order {
            // As aligned as it was, up to HIP's own alignment.
            let alignment = 1 << (entry.offset | ALIGNMENT).trailing_zeros();
            entry.offset = size.next_multiple_of(alignment);
            size = entry.offset + entry.size;
        }
        let kept = source.entries.iter().filter(|entry| keep(entry));
        let moves = kept.zip(entries).map(|(old, new)| Move { old, new }).collect();
        NewBundle { source, moves: Some(moves), size }
    }

    /// Whether compressing it keeps several threads busy.
    pub fn is_split(&self) -> bool {
        self.size >= SPLIT_FROM
    }

    fn write_to(&self, output: &mut dyn Write) -> Result<()> {
        match &self.moves {
            Some(moves) => self.write_pruned(moves, output),
            None => self.write_whole(output),
        }
    }

    fn write_whole(&self, output: &mut dyn Write) -> Result<()> {
        let data = &self.source.data;
        let mut input = self.source.unpacked()?.take(self.size + 1);
        let size = span::copy(&mut input, output).map_err(|error| data.fault(0, error))?;
        if size != self.size {
            return Err(data.fault(0, "the bundle does not unpack to the size in its header"));
        }
        Ok(())
    }

    fn write_pruned(&self, moves: &[Move], output: &mut dyn Write) -> Result<()> {
        let entries: Vec<BundleEntry> = moves.iter().map(|entry| entry.new.clone()).collect();
        output.write_all(&plain::write_table(&entries))?;
        let mut by_position: Vec<&Move> = moves.iter().collect();
        by_position.sort_by_key(|entry| (entry.new.offset, entry.new.size));
        let mut position = plain::table_size(&entries);
        let mut payloads = self.source.payloads();
        for Move { old, new } in by_position {
            Span::zeros(new.offset - position).write_to(output)?;
            payloads.copy(old, output)?;
            position = new.offset + new.size;
        }
        Ok(())
    }

    /// Writes it as a plain bundle.
    pub fn plain(&self, spool: &Spool) -> Result<Span> {
        let mut bytes: Vec<u8> = Vec::new();
        self.write_to(&mut bytes)?;
        spool.keep(&bytes[..])
    }

    /// Writes it as one zstd frame, with its true hash. `advance` is told of the bytes taken in.
    pub fn compressed(
        &self,
        version: BundleVersion,
        zstd: Zstd,
        spool: &Spool,
        advance: &dyn Fn(u64),
    ) -> Result<Packing> {
        let mut encoder = self.encoder(zstd, Vec::<u8>::new())?;
        let mut hasher = Md5::new();
        self.write_to(&mut Tap::new(&mut encoder, |chunk| {
            hasher.update(chunk);
            advance(chunk.len() as u64);
        }))?;
        let payload = spool.keep(&encoder.finish()?[..])?;
        let hash = compressed::short_hash(hasher);
        Ok(Packing { version: version.fitted_to(self.size), method: Method::Zstd, hash, payload })
    }

    /// What [`NewBundle::compressed`] would store, less the header.
    pub fn compressed_size(&self, zstd: Zstd) -> Result<u64> {
        let mut size: u64 = 0;
        let mut encoder = self.encoder(zstd, Tap::new(io::sink(), |chunk| size += chunk.len() as u64))?;
        self.write_to(&mut encoder)?;
        encoder.finish()?;
        Ok(size)
    }

    fn encoder<W: Write>(&self, zstd: Zstd, output: W) -> io::Result<zstd::Encoder<'static, W>> {
        let mut encoder = zstd::Encoder::new(output, zstd.level)?;
        // LLVM's reader wants the size in the frame, and zstd fits its tables to it.
        encoder.set_pledged_src_size(Some(self.size))?;
        encoder.long_distance_matching(true)?;
        encoder.window_log(WINDOW_LOG)?;
        if self.is_split() {
            encoder.multithread(zstd.threads.clamp(1, 200) as u32)?;
            encoder.set_parameter(CParameter::JobSize(JOB_SIZE))?;
            encoder.set_parameter(CParameter::OverlapSizeLog(6))?;
        }
        Ok(encoder)
    }
}

/// A plain bundle of these ids and their code, laid out as clang lays it out.
pub fn assemble(code_by_id: Vec<(Vec<u8>, Span)>) -> Span {
    let (ids, code): (Vec<Vec<u8>>, Vec<Span>) = code_by_id.into_iter().unzip();
    let mut entries: Vec<BundleEntry> = ids.into_iter().map(|id| BundleEntry { id, offset: 0, size: 0 }).collect();
    let mut end = plain::table_size(&entries);
    let mut payloads = Vec::new();
    for (entry, code) in entries.iter_mut().zip(code) {
        entry.offset = end.next_multiple_of(ALIGNMENT);
        entry.size = code.len();
        payloads.extend([Span::zeros(entry.offset - end), code]);
        end = entry.offset + entry.size;
    }
    Span::join([plain::write_table(&entries).into(), Span::join(payloads)])
}

/// A plain bundle around one code object for this processor, with the empty host entry that the runtime expects.
pub fn wrap(code: &Span, processor: &str) -> Result<Bundle> {
    let host = (b"host-x86_64-unknown-linux-gnu-".to_vec(), Span::zeros(0));
    let device = (label::usual(processor).into_bytes(), code.clone());
    Bundle::read(&assemble(vec![host, device]))
}
