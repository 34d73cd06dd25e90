//! Writing bundles: a choice of an existing bundle's entries, plain or through zstd.

use std::io::{self, Read, Write};

use anyhow::Result;
use md5::{Digest, Md5};
use zstd::zstd_safe::CParameter;

use super::plain::{self, ALIGNMENT, Entry};
use super::{Bundle, BundleVersion, Method, Packing};
use crate::support::span::{self, Span, Spool, Tap};

/// A bundle from this size on is cut into jobs. The cut depends on the size alone, so the output
/// is the same for any number of threads.
const SPLIT_FROM: u64 = 16 << 20;
const JOB_SIZE: u32 = 8 << 20;
/// 128 MiB, as clang uses: one architecture's code can refer back to another's.
const WINDOW_LOG: u32 = 27;

#[derive(Clone, Copy, Debug)]
pub struct Zstd {
    pub level: i32,
    pub threads: usize,
}

impl Zstd {
    /// The level for code that ships. The measurements behind it are in docs/benchmarks.md.
    pub const RELEASE_LEVEL: i32 = 19;
}

/// A plain bundle that is yet to be written.
pub struct Contents<'a> {
    source: &'a Bundle,
    /// For each entry that stays: the old one and the new. `None` if all stay where they are.
    moves: Option<Vec<(&'a Entry, Entry)>>,
    pub size: u64,
}

impl<'a> Contents<'a> {
    /// Entries keep their order, both in the table and by position.
    pub fn of(source: &'a Bundle, keep: impl Fn(&Entry) -> bool) -> Contents<'a> {
        let mut entries: Vec<Entry> = source.entries.iter().filter(|entry| keep(entry)).cloned().collect();
        if entries.len() == source.entries.len() {
            return Contents { source, moves: None, size: source.unpacked_size };
        }
        let mut size: u64 = plain::table_size(&entries);
        let mut order: Vec<&mut Entry> = entries.iter_mut().collect();
        order.sort_by_key(|entry| (entry.offset, entry.size));
        for entry in order {
            // As aligned as it was, up to HIP's own alignment.
            entry.offset = size.next_multiple_of(1 << (entry.offset | ALIGNMENT).trailing_zeros());
            size = entry.offset + entry.size;
        }
        let moves: Vec<(&Entry, Entry)> = source.entries.iter().filter(|entry| keep(entry)).zip(entries).collect();
        Contents { source, moves: Some(moves), size }
    }

    pub fn is_pruned(&self) -> bool {
        self.moves.is_some()
    }

    /// Whether compressing it keeps several threads busy.
    pub fn is_split(&self) -> bool {
        self.size >= SPLIT_FROM
    }

    fn write_to(&self, output: &mut dyn Write) -> Result<()> {
        let Some(moves) = &self.moves else {
            let data: &Span = &self.source.data;
            let size: u64 = span::copy(&mut self.source.unpacked()?.take(self.size + 1), output)
                .map_err(|error| data.fault(0, error))?;
            return if size == self.size {
                Ok(())
            } else {
                Err(data.fault(0, "the bundle does not unpack to the size in its header"))
            };
        };
        let entries: Vec<Entry> = moves.iter().map(|(_, new)| new.clone()).collect();
        output.write_all(&plain::write_table(&entries))?;
        let (mut position, mut payloads) = (plain::table_size(&entries), self.source.payloads());
        let mut by_position: Vec<&(&Entry, Entry)> = moves.iter().collect();
        by_position.sort_by_key(|(_, new)| (new.offset, new.size));
        for (old, new) in by_position {
            Span::zeros(new.offset - position).write_to(output)?;
            payloads.copy(old, output)?;
            position = new.offset + new.size;
        }
        Ok(())
    }

    pub fn plain(&self, spool: &Spool) -> Result<Span> {
        let mut bytes: Vec<u8> = Vec::new();
        self.write_to(&mut bytes)?;
        spool.keep(&bytes[..])
    }

    /// One zstd frame and the true hash. `advance` is told of the bytes taken in.
    pub fn compressed(
        &self,
        version: BundleVersion,
        zstd: Zstd,
        spool: &Spool,
        advance: &dyn Fn(u64),
    ) -> Result<Packing> {
        let mut encoder = self.encoder(zstd, Vec::<u8>::new())?;
        let mut hash = Md5::new();
        self.write_to(&mut Tap(&mut encoder, |chunk: &[u8]| {
            hash.update(chunk);
            advance(chunk.len() as u64);
        }))?;
        let payload: Span = spool.keep(&encoder.finish()?[..])?;
        let digest = hash.finalize();
        let hash: [u8; 8] = std::array::from_fn(|index| digest[index]);
        Ok(Packing { version: version.fitted_to(self.size), method: Method::Zstd, hash, payload })
    }

    /// What [`Contents::compressed`] would store, less the header.
    pub fn compressed_size(&self, zstd: Zstd) -> Result<u64> {
        let mut size: u64 = 0;
        let mut encoder = self.encoder(zstd, Tap(io::sink(), |chunk: &[u8]| size += chunk.len() as u64))?;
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
