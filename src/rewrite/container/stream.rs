//! Rewrites any file: first it takes off a gzip, zstd or xz layer, and afterwards puts it back.

use std::io::BufReader;

use anyhow::{Context, Result, ensure};

use super::{encode, package, tar};
use crate::formats::Format;
use crate::formats::archive::{ArchiveKind, Compression, compressed};
use crate::rewrite::input::{Input, Job, Outcome, Role};
use crate::rewrite::refusals::failed_proof;
use crate::support::progress::Share;
use crate::support::span::{self, Span};

/// Rewrites the GPU code in a file of any kind, and proves the result.
pub fn rewrite(input: &Input, job: Job, share: &Share) -> Result<Outcome> {
    match ArchiveKind::of(input.format) {
        _ if input.role == Role::Untouchable => Ok(Outcome::default()),
        Some(ArchiveKind::Compressed(compression)) => in_stream(input, compression, job, share),
        _ => uncompressed(input, job, share),
    }
}

fn uncompressed(input: &Input, job: Job, share: &Share) -> Result<Outcome> {
    if input.format == Format::Tar { tar::rewrite(input, job, share) } else { package::rewrite(input, job, share) }
}

fn in_stream(input: &Input, compression: Compression, job: Job, share: &Share) -> Result<Outcome> {
    let in_file = || input.path.clone();
    if compressed::inner_format(compression, &input.data).with_context(in_file)? == Format::Other {
        return Ok(Outcome::default());
    }
    share.show(&input.path);
    let unpack = || job.spool.keep(job.budget.meter(compressed::decoder(compression, &input.data)?));
    let mut inner = Input::new(in_file(), unpack().context("cannot unpack it").with_context(in_file)?)?;
    if inner.format != Format::Tar {
        inner.path = compressed::inner_path(&input.path);
    }
    share.advance(1, 10);

    let mut outcome = uncompressed(&inner, job, &share.part(6, 10))?;
    outcome.unpacked = outcome.unpacked.or(Some(outcome.sizes(inner.data.len())));
    if let Some(content) = outcome.data.take() {
        share.show(&input.path);
        let new = encode::like(&input.data, compression, &content, job, &share.part(3, 10)).with_context(in_file)?;
        prove(&new, compression, &content).map_err(failed_proof).with_context(in_file)?;
        outcome.data = Some(new);
    }
    Ok(outcome.if_worthwhile(input.data.len()))
}

fn prove(new: &Span, compression: Compression, content: &Span) -> Result<()> {
    let mut unpacked = BufReader::with_capacity(128 << 10, compressed::decoder(compression, new)?);
    ensure!(span::same(&mut unpacked, &mut content.buffered())?, "it does not unpack to what was packed");
    Ok(())
}
