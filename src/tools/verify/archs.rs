//! `--require-arch` and `--only-arch`: every bundle, and every folder of kernel files, serves each required GPU, and
//! no unwanted one.

use std::collections::{BTreeMap, BTreeSet};

use super::Policy;
use crate::binary::format::Format;
use crate::gpu::kernel_dir::{self, Coverage, KernelDir};
use crate::gpu::rocm_support::{CodeForm, Loads};
use crate::gpu::target::Target;
use crate::release::model::{CodeKind, FileReport, Report, Rule, Traits};
use crate::release::working_dir::WorkingDir;
use crate::support::phrases;

/// Whether it is a kernel file for one architecture, so that its folder answers for the others.
fn is_loose_kernel(file: &FileReport, here: &WorkingDir) -> bool {
    file.format == Format::CodeObject || (file.format == Format::Bundle && here.blas_folder(&file.path).is_some())
}

/// Whether the code is HIP's, whose architectures can be judged. kpack code has a rule of its own.
pub fn is_hip(traits: &Traits) -> bool {
    match traits.kind {
        CodeKind::Bundle | CodeKind::CodeObject => true,
        CodeKind::Unlinked => traits.archs.iter().any(|arch| Target::parse(arch).is_ok()),
        CodeKind::SyclImage | CodeKind::SmallSyclImage | CodeKind::Kpack => false,
    }
}

/// Whether the GPU finds code among `archs` that the policy's runtime, if it names one, loads for it.
fn serves(gpu: &Target, archs: &[&String], form: CodeForm, policy: &Policy) -> Loads {
    let loads = |arch: &String| policy.rocm.map_or(Loads::Yes, |rocm| rocm.loads_for(gpu, arch, form));
    if gpu.is_served_by(archs.iter().copied().filter(|arch| loads(arch) == Loads::Yes)) {
        Loads::Yes
    } else if gpu.is_served_by(archs.iter().copied().filter(|arch| loads(arch) != Loads::No)) {
        Loads::Unknown
    } else {
        Loads::No
    }
}

pub fn check_file(file: &FileReport, here: &WorkingDir, policy: &Policy, report: &mut Report) {
    check_labels(file, report);
    let is_asked = !policy.archs.is_empty() || !policy.only_archs.is_empty();
    if is_asked && file.total(|traits| !is_hip(traits) && traits.kind != CodeKind::Kpack).count > 0 {
        report.leave_unchecked(&file.path, "the architectures of SYCL code are not checked".to_owned());
    }
    if is_loose_kernel(file, here) {
        return;
    }
    let archs_of = |has: &dyn Fn(&Traits) -> bool| -> BTreeSet<&String> {
        file.groups.keys().filter(|traits| has(traits)).flat_map(|traits| &traits.archs).collect()
    };
    check_unwanted(&file.path, &archs_of(&is_hip), policy, report);
    for gpu in &policy.archs {
        let is = |traits: &Traits, answer: Loads| {
            is_hip(traits)
                && serves(gpu, &Vec::from_iter(&traits.archs), CodeForm::of(traits.compressed), policy) == answer
        };
        let lacks = |traits: &Traits| is(traits, Loads::No);
        let count = file.total(lacks).count;
        if count > 0 {
            let all = file.total(is_hip).count;
            let has = archs_of(&lacks);
            let cause = match unloadable_cause(gpu, &has, policy) {
                Some(cause) => cause,
                None => format!("no code for {gpu}, only for {}", phrases::list(has)),
            };
            let remedy = match policy.rocm {
                Some(rocm) if rocm.loads_for(gpu, &gpu.processor, CodeForm::Plain) == Loads::No => {
                    format!("ROCm {rocm} does not know that GPU; require a release that does.")
                }
                _ => format!("Add {gpu} to GPU_TARGETS or --offload-arch, for every unit."),
            };
            let message = format!("{count} of {all} bundles have {cause}. {remedy}");
            report.violate_because(Rule::MissingArch, gpu.to_string(), &file.path, message);
        } else if file.total(|traits| is(traits, Loads::Unknown)).count > 0 {
            leave_unknown(&file.path, gpu, policy, report);
        }
    }
}

/// What to say if there is code for the GPU, and the runtime is why it does not count.
fn unloadable_cause(gpu: &Target, archs: &BTreeSet<&String>, policy: &Policy) -> Option<String> {
    let rocm = policy.rocm?;
    let usable = phrases::list(archs.iter().filter(|arch| gpu.can_use(arch)));
    let is_served = gpu.is_served_by(archs.iter().copied());
    is_served.then(|| format!("no code that ROCm {rocm} loads on {gpu}: it cannot use that for {usable}"))
}

fn leave_unknown(path: &str, gpu: &Target, policy: &Policy, report: &mut Report) {
    if let Some(rocm) = policy.rocm {
        report.leave_unchecked(path, format!("it is not known whether ROCm {rocm} loads its code on {gpu}"));
    }
}

fn check_labels(file: &FileReport, report: &mut Report) {
    let wrong = BTreeSet::from_iter(file.groups.keys().flat_map(|traits| &traits.mislabelled));
    if !wrong.is_empty() {
        let count = file.total(|traits| !traits.mislabelled.is_empty()).count;
        let remedy = "Compile it again through hipcc-guard; clang-cl writes such bundles when it is given /Fo.";
        let message = format!("in {count} of its bundles, {}. {remedy}", phrases::list(wrong));
        report.violate_because(Rule::MislabelledCode, remedy, &file.path, message);
    }
}

fn check_unwanted(path: &str, archs: &BTreeSet<&String>, policy: &Policy, report: &mut Report) {
    let unwanted = phrases::list(archs.iter().filter(|arch| policy.forbids(arch)));
    if !unwanted.is_empty() {
        let remedy = "Take that out of GPU_TARGETS, or drop it with `hipcc-guard shrink --kernel-files --keep-arch` or \
            `gather --arch`.";
        let wanted = phrases::list(&policy.only_archs);
        let message = format!("it has code for {unwanted}, and only {wanted} may have any. {remedy}");
        report.violate_because(Rule::UnwantedArch, remedy, path, message);
    }
}

/// Judges each folder of kernel files as a whole. `blas_folders` are those of BLAS libraries, even if they hold no
/// code.
pub fn check_kernel_folders(
    files: &[FileReport],
    blas_folders: &BTreeSet<String>,
    here: &WorkingDir,
    policy: &Policy,
    report: &mut Report,
) {
    let mut files_by_folder: BTreeMap<String, Vec<&FileReport>> =
        blas_folders.iter().map(|folder| (folder.clone(), Vec::new())).collect();
    for file in files.iter().filter(|file| is_loose_kernel(file, here)) {
        let folder = here.blas_folder(&file.path).unwrap_or_else(|| kernel_dir::loose_folder(&file.path));
        files_by_folder.entry(folder).or_default().push(file);
    }
    for (folder, files) in &files_by_folder {
        let archs: BTreeSet<&String> = files.iter().flat_map(|file| file.arch_sizes.keys()).collect();
        check_unwanted(folder, &archs, policy, report);
        if blas_folders.contains(folder) {
            check_blas_folder(folder, files, here, policy, report);
        } else {
            // How a program chooses among its own kernel files is not known, so any of them may serve.
            for gpu in &policy.archs {
                check_folder_serves(folder, gpu, &archs, &archs, policy, report);
            }
        }
    }
}

fn check_blas_folder(folder: &str, files: &[&FileReport], here: &WorkingDir, policy: &Policy, report: &mut Report) {
    let whole_folder = here.whole_path(folder);
    let mut kernels = KernelDir::at(&whole_folder);
    for file in files {
        let archs = file.arch_sizes.keys().cloned().collect();
        kernels.add_code(kernel_dir::path_inside(&here.whole_path(&file.path), &whole_folder), archs);
    }
    for gpu in &policy.archs {
        if kernels.coverage(gpu) == Coverage::Unsupported {
            report.note(
                folder,
                format!("{} does not support {gpu}, and fails there only if it is called", kernels.library),
            );
        } else {
            check_folder_serves(folder, gpu, &kernels.code_for(gpu), &kernels.code_archs(), policy, report);
        }
    }
}

/// `opened` are the architectures of the code that is tried on this GPU, and `offered` those that a message names.
fn check_folder_serves(
    folder: &str,
    gpu: &Target,
    opened: &BTreeSet<&String>,
    offered: &BTreeSet<&String>,
    policy: &Policy,
    report: &mut Report,
) {
    match serves(gpu, &Vec::from_iter(opened.iter().copied()), CodeForm::Plain, policy) {
        Loads::Yes => {}
        Loads::Unknown => leave_unknown(folder, gpu, policy, report),
        Loads::No => {
            let has = if offered.is_empty() { "none".to_owned() } else { phrases::list(offered) };
            let cause = unloadable_cause(gpu, opened, policy)
                .unwrap_or_else(|| format!("no kernel file for {gpu} (it has: {has})"));
            let remedy = "Build them, or for a BLAS library bring them with `hipcc-guard gather --arch` from a ROCm \
                that has them.";
            let message = format!("this folder has {cause}. {remedy}");
            report.violate_because(Rule::MissingArch, format!("folders without {gpu}"), folder, message);
        }
    }
}
