//! A file that is one bare code object, as most of a BLAS library's kernel files are.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::ET_DYN;

use super::gpu_file::SkipReason;
use super::options::{BundleForm, DebugSections, KernelFiles};
use super::stats::{ShrinkStats, Tally};
use super::{InputFile, Role, ShrinkJob, Shrunk, bundle, forecast, old_runtime, proof};
use crate::binary::elf::strip::{self, Stripped};
use crate::binary::elf::{Elf, strip_proof};
use crate::binary::fatbin;
use crate::binary::refusals::failed_proof;
use crate::gpu::bundle::write::{self, NewBundle, Zstd};
use crate::gpu::kernel_dir;
use crate::gpu::target::{self, Target};
use crate::support::progress::Progress;
use crate::support::span::Span;

/// The first code object version that the runtime takes from an entry labelled `hipv4`.
const FIRST_VERSION: u8 = 4;

const ABORTS: &str = "on a GPU that it is not for, hipModuleLoad now aborts the program, and returns no error; \
    and only the HIP runtime can load it";

/// Strips the code object and puts it into a compressed bundle, as far as the options and its role ask for that.
pub fn shrink_code_object(input: &InputFile, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let options = job.options;
    progress.show(&input.path);
    let mut stats = ShrinkStats::default();
    let mut new = match options.debug_sections {
        DebugSections::Keep | DebugSections::Weigh => None,
        DebugSections::Drop => without_debug_sections(input, &mut stats)?,
    };
    let code = new.as_ref().unwrap_or(&input.data);
    let mut is_worked_on = options.debug_sections == DebugSections::Drop;

    match (Action::for_file(&input.path, &input.data, input.role)?, options.compression, options.kernel_files) {
        (_, BundleForm::AsFound, _) => {
            is_worked_on |= input.role.is_kernel_file() && options.kernel_files == KernelFiles::Shrink
        }
        (Action::Keep(reason), _, _) => stats.skipped.about(&input.path, reason.to_string()),
        (_, _, KernelFiles::Leave) if input.role == Role::Named => {
            stats.skipped.about(&input.path, SkipReason::NotAskedFor.to_string())
        }
        // All of it would be saved, which the caller counts.
        (_, _, KernelFiles::Leave) if input.role == Role::UnusedKernelFile => {}
        (Action::Wrap { processor }, _, KernelFiles::Leave) => {
            let size = forecast::wrapped_size(code, &processor)?;
            stats.potential_savings = Tally::of_one(code.len(), Some(size.min(code.len())));
        }
        (Action::Wrap { processor }, BundleForm::To(version), KernelFiles::Shrink) => {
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

/// What becomes of a bare code object when kernel files are shrunk.
pub enum Action {
    /// It is put into a bundle whose label names this processor.
    Wrap {
        processor: String,
    },
    Keep(SkipReason),
}

impl Action {
    /// Where no label matches the GPU, `hipModuleLoad` aborts the process, while a bare object only gives an error.
    /// Tensile tries each xnack variant in turn and counts on that error, so the label has no features. It chooses
    /// files by their names, so a kernel file is wrapped only if its name promises the processor that it is for.
    pub fn for_file(path: &str, code: &Span, role: Role) -> Result<Action> {
        let (object, _) = fatbin::code_object_at(code)?;
        if role == Role::Ordinary {
            return Ok(Action::Keep(SkipReason::NotAskedFor));
        }
        let is_loadable = Elf::read(code)?.header.e_type.get(LE) == ET_DYN && object.version >= FIRST_VERSION;
        let Some(Target { processor, .. }) = Target::parse(&object.arch).ok().filter(|_| is_loadable) else {
            return Ok(Action::Keep(SkipReason::UnfitForBundle));
        };
        let named_archs = path.rsplit('/').take(2).map(kernel_dir::archs_in_name).find(|archs| !archs.is_empty());
        let is_same_processor = |arch: &String| target::processor_of(arch) == processor;
        if role.is_kernel_file() && !named_archs.is_some_and(|archs| archs.iter().all(is_same_processor)) {
            return Ok(Action::Keep(SkipReason::Misnamed));
        }
        Ok(Action::Wrap { processor })
    }
}
