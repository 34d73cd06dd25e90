//! A file that is one bare code object, as most of a BLAS library's kernel files are.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::ET_DYN;

use super::options::{BundleForm, DebugSections, KernelFiles};
use super::stats::{ShrinkStats, Tally};
use super::{InputFile, Role, ShrinkJob, Shrunk, bundle, old_runtime, proof};
use crate::binary::elf::strip::{self, Stripped};
use crate::binary::elf::{Elf, strip_proof};
use crate::binary::fatbin;
use crate::binary::refusals::failed_proof;
use crate::gpu::bundle::write::{self, NewBundle, Zstd};
use crate::gpu::code_object::CodeObject;
use crate::gpu::kernel_dir;
use crate::gpu::target::Target;
use crate::support::progress::Progress;
use crate::support::span::Span;

/// The first code object version that the runtime takes from an entry labelled `hipv4`.
const FIRST_VERSION: u8 = 4;

const NOT_ASKED_FOR: &str = "a bare code object is compressed only with --kernel-files, and only if it is named or \
    lies in a BLAS kernel folder";
const ABORTS: &str = "on a GPU that it is not for, hipModuleLoad now aborts the program, and returns no error; \
    and only the HIP runtime can load it";

/// Strips the code object and puts it into a compressed bundle, as far as the options and its role ask for that.
pub fn shrink_code_object(input: &InputFile, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let options = job.options;
    let (object, _) = fatbin::code_object_at(&input.data)?;
    progress.show(&input.path);
    let mut stats = ShrinkStats::default();
    let mut new = match options.debug_sections {
        DebugSections::Keep => None,
        DebugSections::Drop => without_debug_sections(input, &mut stats)?,
    };
    let code = new.as_ref().unwrap_or(&input.data);
    let mut is_worked_on = options.debug_sections == DebugSections::Drop;

    match (label(input, &object)?, options.compression, options.kernel_files) {
        (_, BundleForm::AsFound, _) => {
            is_worked_on |= input.role.is_kernel_file() && options.kernel_files == KernelFiles::Shrink
        }
        (Err(reason), _, _) => stats.skipped.about(&input.path, reason),
        (Ok(_), _, KernelFiles::Leave) if input.role == Role::Named => stats.skipped.about(&input.path, NOT_ASKED_FOR),
        // All of it would be saved, which the caller counts.
        (Ok(_), _, KernelFiles::Leave) if input.role == Role::UnusedKernelFile => {}
        (Ok(processor), _, KernelFiles::Leave) => stats.potential_savings = forecast(code, &processor, job)?,
        (Ok(processor), BundleForm::To(version), KernelFiles::Shrink) => {
            old_runtime::check_bare(input, options, &mut stats.notices)?;
            let plain = write::wrap(code, &processor)?;
            let contents = NewBundle::of(&plain, |_| true);
            let zstd = Zstd { level: options.kernel_level, ..options.zstd };
            let packing = bundle::compress(&contents, version, zstd, job, progress, &mut stats)?;
            let wrapped = packing.stored(contents.size);
            proof::prove_wrapped(code, &wrapped).map_err(failed_proof)?;
            if input.role == Role::Named {
                stats.side_effects.about(&input.path, ABORTS);
            }
            new = Some(wrapped);
            is_worked_on = true;
        }
    }
    if is_worked_on {
        stats.code_objects = Tally::of_one(input.data.len(), new.as_ref().map(Span::len));
    }
    stats.is_converted = new.is_some();
    Ok(Shrunk { data: new, unpacked: None, stats })
}

fn without_debug_sections(input: &InputFile, stats: &mut ShrinkStats) -> Result<Option<Span>> {
    match strip::strip(&input.data)? {
        Stripped::To(smaller) => {
            strip_proof::prove(&input.data, &smaller).map_err(failed_proof)?;
            return Ok(Some(smaller));
        }
        Stripped::NothingToDrop => {}
        Stripped::NotSafe => stats.notices.about(&input.path, strip::NOT_SAFE),
    }
    Ok(None)
}

/// The processor that its bundle would be labelled with, or the reason why it must stay bare.
///
/// Where no label matches the GPU, `hipModuleLoad` aborts the process, while a bare object only gives an error.
/// Tensile tries each xnack variant in turn and counts on that error, so the label has no features. It chooses
/// files by their names, so a kernel file is wrapped only if its name promises the processor that it is for.
fn label(input: &InputFile, object: &CodeObject) -> Result<Result<String, &'static str>> {
    if input.role == Role::Ordinary {
        return Ok(Err(NOT_ASKED_FOR));
    }
    let is_loadable = Elf::read(&input.data)?.header.e_type.get(LE) == ET_DYN && object.version >= FIRST_VERSION;
    let Some(Target { processor, .. }) = Target::parse(&object.arch).ok().filter(|_| is_loadable) else {
        return Ok(Err("this code object is not linked, or is too old or too new to be put into a bundle"));
    };
    let named_archs = input.path.rsplit('/').take(2).map(kernel_dir::archs_in_name).find(|archs| !archs.is_empty());
    let is_same_processor = |arch: &String| arch.split(':').next() == Some(&processor);
    if input.role.is_kernel_file() && !named_archs.is_some_and(|archs| archs.iter().all(is_same_processor)) {
        return Ok(Err(
            "its name does not give the GPU that its code is for, and in a bundle it would abort on another",
        ));
    }
    Ok(Ok(processor))
}

fn forecast(code: &Span, processor: &str, job: ShrinkJob) -> Result<Tally> {
    let plain = write::wrap(code, processor)?;
    let contents = NewBundle::of(&plain, |_| true);
    let _turn = contents.is_split().then(|| job.threads.take_turn());
    let size = contents.compressed_size(Zstd { level: Zstd::FORECAST_LEVEL, ..job.options.zstd })?;
    Ok(Tally::of_one(code.len(), Some(size)))
}
