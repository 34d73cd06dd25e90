//! Holds the GPU code of a rewritten file against the original's, with the ordinary readers.

use anyhow::{Result, bail, ensure};

use super::gpu_file::GpuFile;
use super::options::DebugSections;
use super::{InputFile, ShrinkJob};
use crate::binary::elf::strip_proof;
use crate::binary::format::Format;
use crate::binary::{Binary, GpuSection, fatbin};
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::plain::BundleEntry;
use crate::gpu::code_object::CodeObject;
use crate::support::span::{self, Span};

/// Checks that every pointer leads to the same bundle as before, and that every bundle has exactly the code that was
/// to be kept.
pub fn prove(before: &InputFile, new: &Span, job: ShrinkJob) -> Result<()> {
    let after = InputFile { data: new.as_file(), ..before.clone() };
    let old_file = GpuFile::read(before)?;
    let new_file = GpuFile::read(&after)?;
    ensure!(old_file.bundles.len() == new_file.bundles.len(), "the number of bundles has changed");
    ensure!(registered_bundles(before)? == registered_bundles(&after)?, "a pointer leads to another bundle");
    let pairs = old_file.bundles.iter().zip(&new_file.bundles);
    job.threads.for_each(pairs, |(old, new)| check_same_code(&old_file, old, new, job), drop)
}

/// Checks that `wrapped` is one whole bundle, which holds exactly this code under a label that fits it.
pub fn prove_wrapped(code: &Span, wrapped: &Span) -> Result<()> {
    let bundle = Bundle::read(wrapped)?;
    let [entry] = bundle.code_by_position()[..] else { bail!("a table differs") };
    ensure!(bundle.data.len() == wrapped.len(), "the bundle's size is wrong");
    ensure!(bundle.mislabelled(&[code.head(CodeObject::HEADER_SIZE)?]).is_empty(), "the label is wrong");
    ensure!(span::same(&mut code.buffered(), bundle.payloads().open(entry)?)?, "the code differs");
    Ok(())
}

/// For each record, the number of the bundle that the loader would hand to the runtime.
fn registered_bundles(input: &InputFile) -> Result<Vec<usize>> {
    if input.format == Format::Bundle {
        return Ok(Vec::new());
    }
    let binary = Binary::read(input.format, &input.data)?;
    let mut pieces = Vec::new();
    for section in binary.gpu_sections()?.into_iter().filter(GpuSection::holds_bundles) {
        pieces.extend(fatbin::stored_pieces(&section.data)?);
    }
    let number = |target: &Span| match pieces.binary_search_by_key(&target.origin(), Span::origin) {
        Ok(index) if pieces[index].len() <= target.len() => Ok(index),
        _ => Err(target.fault(0, "a pointer leads to no whole bundle")),
    };
    fatbin::registered(&binary)?.iter().map(|record| number(&record.target)).collect()
}

fn check_same_code(file: &GpuFile, old: &Bundle, new: &Bundle, job: ShrinkJob) -> Result<()> {
    let options = job.options;
    let may_change = (options.select)(old);
    let kept: Vec<&BundleEntry> =
        old.entries.iter().filter(|entry| !may_change || file.keeps(entry, options)).collect();
    ensure!(kept.len() == new.entries.len(), "a table differs");
    let mut entries: Vec<(&BundleEntry, &BundleEntry)> = kept.into_iter().zip(&new.entries).collect();
    let may_be_smaller = options.debug_sections == DebugSections::Drop;
    let fits = |(old, new): &(&BundleEntry, &BundleEntry)| {
        old.id == new.id && (old.size == new.size || (may_be_smaller && old.size > new.size))
    };
    ensure!(entries.iter().all(fits), "a table differs");

    // In the order of the payloads, each bundle is unpacked only once.
    entries.retain(|(old, _)| old.size > 0);
    entries.sort_by_key(|(old, _)| old.offset);
    let mut old_code = old.payloads();
    let mut new_code = new.payloads();
    for (old, new) in entries {
        if old.size == new.size {
            ensure!(span::same(old_code.open(old)?, new_code.open(new)?)?, "the code for {} differs", old.arch());
        } else {
            let scratch = job.spool.another();
            strip_proof::prove(&scratch.keep(old_code.open(old)?)?, &scratch.keep(new_code.open(new)?)?)?;
        }
    }
    Ok(())
}
