//! `--rocm`: the named release loads all the code.

use std::collections::BTreeSet;

use super::Policy;
use crate::gpu::bundle::compressed::{BundleVersion, Method};
use crate::gpu::rocm_support::{CodeForm, Feature, Loads, Rocm};
use crate::gpu::target;
use crate::release::model::{CodeKind, FileReport, Report, Rule, Traits};

pub fn check(file: &FileReport, policy: &Policy, report: &mut Report) {
    let Some(rocm) = policy.rocm else { return };
    if let Some(major) = file.hip_runtime.filter(|major| *major != rocm.major) {
        let cause = format!("it is linked against libraries of ROCm {major}, which ROCm {rocm} does not have");
        let remedy = format!("Build it with ROCm {rocm}, or give the release that it is meant for.");
        report.violate(Rule::WrongRuntime, &file.path, format!("{cause}. {remedy}"));
    }
    for feature in features(file) {
        let what = describe(feature);
        match rocm.loads(feature) {
            Loads::Yes => {}
            // The runtime passes over such an entry. Whether the required GPUs have another is a rule of its own.
            Loads::No if is_about_one_entry(feature) && !policy.archs.is_empty() => {
                report.note(&file.path, format!("ROCm {rocm} does not use its {what}"));
            }
            Loads::No => {
                let message = format!("ROCm {rocm} cannot load its {what}. {}", remedy(feature, rocm));
                report.violate(rule(feature), &file.path, message);
            }
            Loads::Unknown => {
                report.leave_unchecked(&file.path, format!("it is not known whether ROCm {rocm} loads its {what}"));
            }
        }
    }
    if file.total(|traits| traits.kind == CodeKind::Kpack).count > 0 {
        report.leave_unchecked(&file.path, format!("it is not known whether ROCm {rocm} loads kpack code"));
    }
    if !policy.quick && file.total(lacks_code_objects).count > 0 {
        let message = format!("it is not known whether ROCm {rocm} loads its code, which is in no code object");
        report.leave_unchecked(&file.path, message);
    }
}

/// Whether a deep scan has found something else than code objects or SPIR-V, such as bitcode.
fn lacks_code_objects(traits: &Traits) -> bool {
    matches!(traits.kind, CodeKind::Bundle | CodeKind::CodeObject)
        && traits.code_object_versions.is_empty()
        && traits.archs.iter().any(|arch| !target::is_spirv(arch))
}

/// What the file asks of a runtime. Bundle version 1 is left out, because it has a rule of its own.
pub fn features(file: &FileReport) -> BTreeSet<Feature> {
    let mut features = BTreeSet::new();
    for traits in file.groups.keys() {
        if let Some(version) = traits.version
            && let Some(method) = traits.method
            && version != BundleVersion::V1
        {
            features.insert(Feature::CompressedBundle(version, method));
        }
        let form = CodeForm::of(traits.compressed);
        features.extend(traits.archs.iter().filter_map(|arch| Feature::of_entry(arch, form)));
        features.extend(Feature::of_entries(traits.archs.iter().map(String::as_str), form));
        features.extend(traits.code_object_versions.iter().copied().map(Feature::CodeObject));
    }
    features
}

fn is_about_one_entry(feature: Feature) -> bool {
    !matches!(feature, Feature::CompressedBundle(..) | Feature::CompressedGenericTargets | Feature::CodeObject(_))
}

fn rule(feature: Feature) -> Rule {
    match feature {
        Feature::CompressedBundle(..)
        | Feature::CompressedGenericTargets
        | Feature::CompressedSpirv
        | Feature::Spirv => Rule::UnloadableBundle,
        _ => Rule::UnloadableCodeObject,
    }
}

fn describe(feature: Feature) -> String {
    match feature {
        Feature::CompressedBundle(version, Method::Zstd) => format!("bundles of format version {version}"),
        Feature::CompressedBundle(version, Method::Zlib) => format!("bundles of format version {version} with zlib"),
        Feature::CompressedSpirv => "compressed SPIR-V".to_owned(),
        Feature::Spirv => "SPIR-V".to_owned(),
        Feature::GenericTarget | Feature::GenericTargetOnLateGpu | Feature::GenericTargetOnGfx906 => {
            "code for generic targets".to_owned()
        }
        Feature::CompressedGenericTargets => "compressed bundles with several generic targets".to_owned(),
        Feature::NewGpu(_) | Feature::FutureGpu | Feature::RetiredGpu => {
            "code for GPUs that it does not know".to_owned()
        }
        Feature::CodeObject(version) => format!("code objects of version {version}"),
    }
}

fn remedy(feature: Feature, rocm: Rocm) -> String {
    match feature {
        Feature::CompressedBundle(..) if rocm.loads_compressed_code() => {
            "Compile through hipcc-guard, or convert it with `hipcc-guard shrink --bundle-version 2`.".to_owned()
        }
        Feature::CompressedBundle(..) => {
            let first = Rocm::FIRST_WITH_COMPRESSION;
            format!("Compressed code needs ROCm {first}: require that, or build with --guard-compress=off.")
        }
        Feature::CompressedSpirv => {
            let first = Rocm::FIRST_WITH_COMPRESSED_SPIRV;
            format!("That needs ROCm {first}: require that, or build with --guard-compress=off.")
        }
        Feature::CodeObject(_) => match feature.first_release() {
            Some(first) => format!("Compile with -mcode-object-version=5, or require ROCm {first}."),
            None => "Compile with -mcode-object-version=5.".to_owned(),
        },
        _ => match feature.first_release() {
            Some(first) => format!("Compile for each GPU by its own name, or require ROCm {first}."),
            None => "Compile for each GPU by its own name.".to_owned(),
        },
    }
}
