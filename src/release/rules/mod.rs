//! The release gate's rules. Pure: a scan and a policy go in, and a report comes out.

use std::collections::{BTreeMap, BTreeSet};

use super::model::{FileReport, Kind, Report, Traits};
use super::scan::Scan;
use super::size::human;
use crate::formats::bundle::target::{self, Target};
use crate::formats::bundle::{BundleVersion, Method};
use crate::formats::runtime::{Feature, Loads, Rocm};
use crate::formats::{Format, kernel_folders};
use crate::release::libraries::folder::{Trouble, Unresolved};

const UNGUARDED: &str = "Compile every HIP unit through hipcc-guard, or run `hipcc-guard shrink`. Common causes: on Linux, \
    CMAKE_CXX_COMPILER_LAUNCHER alone sees no HIP unit (set CMAKE_HIP_COMPILER_LAUNCHER, or use the toolchain file); no \
    launcher applies to add_custom_command (use hip-guard there); with -fgpu-rdc the link must be guarded.";

#[derive(Debug, Default)]
pub struct Policy {
    pub archs: Vec<Target>,
    pub max_size: Option<u64>,
    pub rocm: Option<Rocm>,
    pub extra_system: Vec<String>,
}

/// `inputs` names them all, for a rule about the whole.
pub fn judge(mut scan: Scan, policy: &Policy, inputs: &str) -> Report {
    let files: Vec<FileReport> = std::mem::take(&mut scan.report.files);
    let mut report: Report = scan.report;
    for file in &files {
        compression(file, &mut report);
        archs(file, &policy.archs, &mut report);
        policy.rocm.into_iter().for_each(|rocm| runtime(file, rocm, &mut report));
    }
    loose_kernels(&files, scan.blas_folders, &policy.archs, &mut report);
    for fault in scan.corrupt {
        report.violate("corrupt-bundle", &fault.path, format!("{}. Build or fetch the file again.", fault.message));
    }
    for (path, size) in scan.oversized {
        let limit: u64 = policy.max_size.unwrap_or_default();
        let remedy: &str = "`hipcc-guard inspect` shows where the bytes are, and `hipcc-guard shrink --keep-arch` drops architectures.";
        report.violate(
            "max-size",
            &path,
            format!("{} ({size} bytes) is over the limit of {} ({limit} bytes). {remedy}", human(size), human(limit)),
        );
    }
    scan.folders
        .iter()
        .flat_map(|folder| folder.unresolved(&policy.extra_system))
        .for_each(|import| library(&import, &mut report));
    if report.errors.is_empty() && files.iter().all(|file| file.groups.is_empty()) {
        let remedy: &str = if scan.has_bitcode {
            "Objects built with -flto are bitcode; verify the linked file."
        } else {
            "Check the paths, and that the build really enabled HIP (for llama.cpp, -DGGML_HIP=ON)."
        };
        report.violate("no-gpu-code", inputs, format!("no GPU code was found. {remedy}"));
    }
    Report { ok: report.violations.is_empty() && report.errors.is_empty(), files, ..report }
}

fn compression(file: &FileReport, report: &mut Report) {
    let share = |kind: Kind, has: fn(&Traits) -> bool| {
        let (some, all) =
            (file.total(|traits| traits.kind == kind && has(traits)), file.total(|traits| traits.kind == kind));
        (some.count > 0).then(|| (format!("{} of {}", some.count, all.count), human(some.stored_size)))
    };
    if let Some((count, size)) = share(Kind::Bundle, Traits::is_uncompressed) {
        report.violate(
            "uncompressed-bundle",
            &file.path,
            format!("{count} bundles ({size}) are uncompressed. {UNGUARDED}"),
        );
    }
    if let Some((count, size)) = share(Kind::SyclImage, Traits::is_uncompressed) {
        let remedy: &str =
            "Link through hipcc-guard, or with --offload-compress: for SYCL it is the link that compresses.";
        report.violate(
            "uncompressed-sycl-image",
            &file.path,
            format!("{count} SYCL images ({size}) are uncompressed. {remedy}"),
        );
    }
    if let Some((count, _)) = share(Kind::Bundle, |traits| traits.version == Some(BundleVersion::V1)) {
        let remedy: &str =
            "Compile through hipcc-guard or with clang 19 or later, or convert it with `hipcc-guard shrink`.";
        report.violate(
            "bundle-version-1",
            &file.path,
            format!("{count} bundles have format version 1, which crashes every runtime. {remedy}"),
        );
    }
}

/// Whether its folder answers for its architectures.
fn is_loose(file: &FileReport) -> bool {
    file.format == Format::CodeObject
        || (file.format == Format::Bundle && kernel_folders::blas_folder(&file.path).is_some())
}

fn archs(file: &FileReport, required: &[Target], report: &mut Report) {
    let is_hip = |traits: &Traits| match traits.kind {
        Kind::Bundle | Kind::CodeObject => true,
        Kind::Unlinked => traits.archs.iter().any(|arch| Target::parse(arch).is_ok()),
        _ => false,
    };
    if !required.is_empty() && file.total(|traits| !is_hip(traits)).count > 0 {
        report.note(&file.path, "the architectures of kpack and SYCL code are not checked".to_owned());
    }
    for target in required.iter().filter(|_| !is_loose(file)) {
        let lacks = |traits: &Traits| is_hip(traits) && !target.is_served_by(traits.archs.iter());
        let has: BTreeSet<&String> =
            file.groups.keys().filter(|traits| lacks(traits)).flat_map(|traits| &traits.archs).collect();
        if let count @ 1.. = file.total(lacks).count {
            let (all, has) = (file.total(is_hip).count, target::list(has));
            let remedy: String = format!("Add {target} to GPU_TARGETS or --offload-arch, for every unit.");
            report.violate(
                "missing-arch",
                &file.path,
                format!("{count} of {all} bundles have no code for {target}, only for {has}. {remedy}"),
            );
        }
    }
}

fn loose_kernels(files: &[FileReport], blas_folders: BTreeSet<String>, required: &[Target], report: &mut Report) {
    let mut folders: BTreeMap<String, BTreeSet<&String>> =
        blas_folders.into_iter().map(|folder| (folder, BTreeSet::new())).collect();
    for file in files.iter().filter(|file| is_loose(file)) {
        let folder: String =
            kernel_folders::blas_folder(&file.path).unwrap_or_else(|| kernel_folders::loose_folder(&file.path));
        folders.entry(folder).or_default().extend(file.arch_sizes.keys());
    }
    for (folder, archs) in &folders {
        for target in required.iter().filter(|target| !target.is_served_by(archs.iter().copied())) {
            let has: String = if archs.is_empty() { "none".to_owned() } else { target::list(archs) };
            let remedy: &str = "Build them, or for a BLAS library bring them with `hipcc-guard gather --arch` from a ROCm that has them.";
            report.violate(
                "missing-arch",
                folder,
                format!("this folder has no kernel file for {target} (it has: {has}). {remedy}"),
            );
        }
    }
}

fn runtime(file: &FileReport, rocm: Rocm, report: &mut Report) {
    let formats: BTreeSet<(BundleVersion, Method)> =
        file.groups.keys().filter_map(|traits| traits.version.zip(traits.method)).collect();
    // Version 1 has a rule of its own.
    let bundles = formats.into_iter().filter(|(version, _)| *version != BundleVersion::V1).map(|(version, method)| {
        let remedy: &str = if !rocm.loads_compressed_code() {
            "Compressed code needs ROCm 6.2: require that, or build with --guard-compress=off."
        } else {
            "Compile through hipcc-guard, which writes version 2, or convert it with `hipcc-guard shrink`."
        };
        let how: &str = if method == Method::Zlib { " with zlib" } else { "" };
        (
            "unloadable-bundle",
            format!("bundles of format version {version}{how}"),
            rocm.loads(Feature::CompressedBundle(version, method)),
            remedy,
        )
    });
    let versions: BTreeSet<u8> =
        file.groups.keys().flat_map(|traits| traits.code_object_versions.iter().copied()).collect();
    let objects = versions.into_iter().map(|version| {
        let remedy: &str = "Compile with -mcode-object-version=5, or require ROCm 6.3.";
        (
            "unloadable-code-object",
            format!("code objects of version {version}"),
            rocm.loads(Feature::CodeObject(version)),
            remedy,
        )
    });
    for (rule, what, loads, remedy) in bundles.chain(objects) {
        match loads {
            Loads::Yes => {}
            Loads::No => report.violate(rule, &file.path, format!("ROCm {rocm} cannot load its {what}. {remedy}")),
            Loads::Unknown => report.note(&file.path, format!("it is not known whether ROCm {rocm} loads its {what}")),
        }
    }
    if file.total(|traits| traits.kind == Kind::Kpack).count > 0 {
        report.note(&file.path, format!("it is not known whether ROCm {rocm} loads kpack code"));
    }
}

fn library(import: &Unresolved, report: &mut Report) {
    let name: &str = &import.name;
    match import.trouble {
        Trouble::Missing => {
            let remedy: String =
                format!("Bring it with `hipcc-guard gather`; if your users are sure to have it, give --system {name}.");
            report.violate(
                "missing-library",
                &import.needer,
                format!("it needs {name}, which is neither shipped nor a system library. {remedy}"),
            );
        }
        Trouble::NotSearched => report.note(
            &import.needer,
            format!("{name} is shipped where its loader will not look; {}", import.search_remedy()),
        ),
    }
}
