//! Makes the output of a split compile from what its parts have written.

use std::fs::File;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::driver_jobs::Bundling;
use super::parts::{GpuPart, SplitCompile, SplitPart};
use crate::binary::elf::relabel::{first_difference, relabel};
use crate::binary::format::Format;
use crate::binary::host_object;
use crate::container::shrink;
use crate::gpu::{bundle, target};
use crate::support::atomic::{self, AtomicFile};
use crate::support::os;
use crate::support::span::Span;
use crate::wrapper::check;

/// One GPU's code, and the ids that a bundle of it has.
pub struct GpuCode {
    host_id: Vec<u8>,
    id: Vec<u8>,
    code: Span,
}

/// A twin's code, made from what the part for its source has compiled.
pub fn twins_code(split: &SplitCompile, gpu: &GpuPart, source: usize) -> Result<GpuCode> {
    let compiled = compiled_code(split, source)?;
    let (from, to) = (target::processor_of(&split.gpus[source].arch), target::processor_of(&gpu.arch));
    let code = relabel(&compiled.code, from, to)?;
    Ok(GpuCode { id: target::renamed(&compiled.id.to_str_lossy(), from, to).into(), code, ..compiled })
}

/// Fails if what has been compiled for a twin is not what has been `made` for it.
pub fn check_twin(split: &SplitCompile, index: usize, source: usize, made: &GpuCode) -> Result<()> {
    let compiled = compiled_code(split, index)?;
    let in_id = (compiled.id != made.id).then(|| format!("its id is {}", os::printable(&compiled.id)));
    let Some(difference) = first_difference(&compiled.code, &made.code)?.or(in_id) else { return Ok(()) };
    bail!(
        "{}: the code for {} is not what --guard-twins=on would have made from that for {}: {difference}. \
         Build with --guard-twins=off, and report this with the compiler's version",
        os::show(&split.unit),
        split.gpus[index].arch,
        split.gpus[source].arch
    )
}

/// What the part for the GPU with this index has compiled.
pub fn compiled_code(split: &SplitCompile, index: usize) -> Result<GpuCode> {
    let part = &split.gpus[index].part;
    let read = || {
        let output = Span::open(&part.output)?;
        match &split.bundling {
            Bundling::Bundler { entry_ids } => {
                let (host_id, id) = (entry_ids[0].clone(), entry_ids[index + 1].clone());
                Ok(GpuCode { host_id, id, code: code_object_in(output)? })
            }
            Bundling::LinkerWrapper => only_entry(output),
        }
    };
    read().with_context(|| written_by(part))
}

/// The code of a device-only compile for one GPU. clang 22's new driver bundles it even when it is told not to.
pub fn code_object_in(output: Span) -> Result<Span> {
    if Format::of_span(&output)? == Format::Bundle { Ok(only_entry(output)?.code) } else { Ok(output) }
}

fn only_entry(output: Span) -> Result<GpuCode> {
    const NOT_ONE: &str = "it does not hold the code of exactly one GPU";
    let bundles = shrink::bundles(String::new(), output)?;
    let [bundle] = &bundles[..] else { bail!(NOT_ONE) };
    let [host, gpu] = &bundle.entries[..] else { bail!(NOT_ONE) };
    Ok(GpuCode { host_id: host.id.clone(), id: gpu.id.clone(), code: bundle.payloads().keep(gpu)? })
}

/// The bundle, given each GPU's code in the order of the parts.
pub fn bundle(split: &SplitCompile, mut gpus: Vec<GpuCode>) -> Span {
    if let Bundling::LinkerWrapper = split.bundling {
        // That is the wrapper's order.
        gpus.sort_by(|one, other| other.id.cmp(&one.id));
    }
    let host_entry = gpus.first().map(|gpu| (gpu.host_id.clone(), Span::zeros(0)));
    let entries = host_entry.into_iter().chain(gpus.into_iter().map(|gpu| (gpu.id, gpu.code)));
    let plain = bundle::write::assemble(entries.collect());
    let compressed = split.early_check.as_ref().map(|(file, check)| {
        plain.write_to(&mut File::create(file)?)?;
        check::run(file, check)?;
        Span::open(file)
    });
    // The check of the output meets any fault again, and reports it under the right name.
    compressed.and_then(Result::ok).unwrap_or(plain)
}

/// The output: the bundle, or the host's object with the bundle in it.
pub fn content(split: &SplitCompile, bundle: Span) -> Result<Span> {
    let Some(host) = &split.host else { return Ok(bundle) };
    let object = Span::open(&host.output).and_then(|object| host_object::embed(&object, &bundle));
    object.with_context(|| written_by(host))
}

pub fn write(split: &SplitCompile, content: &Span) -> Result<()> {
    let mut output = AtomicFile::create(&split.output)?;
    content.write_to(&mut output.file).with_context(|| atomic::cannot_write(&split.output))?;
    output.commit(None)
}

pub fn written_by(part: &SplitPart) -> String {
    format!("cannot use {} of a split compile", os::show(&part.output))
}
