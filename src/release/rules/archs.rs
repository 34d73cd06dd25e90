//! `--require-arch`: every bundle, and every folder of kernel files, serves each required GPU.

use std::collections::{BTreeMap, BTreeSet};

use super::policy::Policy;
use crate::formats::bundle::target::{self, Target};
use crate::formats::{Format, kernel_folders};
use crate::release::model::{FileReport, Kind, Report, Rule, Traits};

/// Whether it is a kernel file for one architecture, so that its folder answers for the others.
fn is_loose_kernel(file: &FileReport) -> bool {
    file.format == Format::CodeObject
        || (file.format == Format::Bundle && kernel_folders::blas_folder(&file.path).is_some())
}

/// Whether the code is HIP's, whose architectures can be judged.
fn is_hip(traits: &Traits) -> bool {
    match traits.kind {
        Kind::Bundle | Kind::CodeObject => true,
        Kind::Unlinked => traits.archs.iter().any(|arch| Target::parse(arch).is_ok()),
        Kind::SyclImage | Kind::SmallSyclImage | Kind::Kpack => false,
    }
}

pub fn check_file(file: &FileReport, policy: &Policy, report: &mut Report) {
    let required = &policy.archs;
    if !required.is_empty() && file.total(|traits| !is_hip(traits)).count > 0 {
        report.note(&file.path, "the architectures of kpack and SYCL code are not checked".to_owned());
    }
    if is_loose_kernel(file) {
        return;
    }
    for target in required {
        let lacks = |traits: &Traits| is_hip(traits) && !target.is_served_by(traits.archs.iter());
        let count = file.total(lacks).count;
        if count == 0 {
            continue;
        }
        let all = file.total(is_hip).count;
        let archs: BTreeSet<&String> =
            file.groups.keys().filter(|traits| lacks(traits)).flat_map(|traits| &traits.archs).collect();
        let has = target::list(archs);
        let remedy = format!("Add {target} to GPU_TARGETS or --offload-arch, for every unit.");
        let message = format!("{count} of {all} bundles have no code for {target}, only for {has}. {remedy}");
        report.violate(Rule::MissingArch, &file.path, message);
    }
}

pub fn check_kernel_folders(
    files: &[FileReport],
    blas_folders: BTreeSet<String>,
    policy: &Policy,
    report: &mut Report,
) {
    let required = &policy.archs;
    let mut archs_by_folder: BTreeMap<String, BTreeSet<&String>> =
        blas_folders.into_iter().map(|folder| (folder, BTreeSet::new())).collect();
    for file in files.iter().filter(|file| is_loose_kernel(file)) {
        let folder =
            kernel_folders::blas_folder(&file.path).unwrap_or_else(|| kernel_folders::loose_folder(&file.path));
        archs_by_folder.entry(folder).or_default().extend(file.arch_sizes.keys());
    }
    for (folder, archs) in &archs_by_folder {
        for target in required.iter().filter(|target| !target.is_served_by(archs.iter().copied())) {
            let has = if archs.is_empty() { "none".to_owned() } else { target::list(archs) };
            let remedy = "Build them, or for a BLAS library bring them with `hipcc-guard gather --arch` from a ROCm that has them.";
            let message = format!("this folder has no kernel file for {target} (it has: {has}). {remedy}");
            report.violate(Rule::MissingArch, folder, message);
        }
    }
}
