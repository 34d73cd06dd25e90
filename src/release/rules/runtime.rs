//! `--rocm`: the named release loads all the code.

use std::collections::BTreeSet;

use super::policy::Policy;
use crate::formats::bundle::{BundleVersion, Method, target};
use crate::formats::runtime::{Feature, Loads, Rocm};
use crate::release::model::{FileReport, Kind, Report, Rule};

pub fn check(file: &FileReport, policy: &Policy, report: &mut Report) {
    let Some(rocm) = policy.rocm else { return };
    for feature in features(file) {
        let what = describe(feature);
        match rocm.loads(feature) {
            Loads::Yes => {}
            Loads::No => {
                let message = format!("ROCm {rocm} cannot load its {what}. {}", remedy(feature, rocm));
                report.violate(rule(feature), &file.path, message);
            }
            Loads::Unknown => report.note(&file.path, format!("it is not known whether ROCm {rocm} loads its {what}")),
        }
    }
    if file.total(|traits| traits.kind == Kind::Kpack).count > 0 {
        report.note(&file.path, format!("it is not known whether ROCm {rocm} loads kpack code"));
    }
}

/// What the file asks of a runtime. Bundle version 1 is left out, because it has a rule of its own.
fn features(file: &FileReport) -> BTreeSet<Feature> {
    let mut features = BTreeSet::new();
    for traits in file.groups.keys() {
        if let Some(version) = traits.version
            && let Some(method) = traits.method
            && version != BundleVersion::V1
        {
            features.insert(Feature::CompressedBundle(version, method));
        }
        if traits.version.is_some() && traits.archs.iter().any(|arch| target::is_spirv(arch)) {
            features.insert(Feature::CompressedSpirv);
        }
        features.extend(traits.code_object_versions.iter().copied().map(Feature::CodeObject));
    }
    features
}

fn rule(feature: Feature) -> Rule {
    match feature {
        Feature::CompressedBundle(..) | Feature::CompressedSpirv => Rule::UnloadableBundle,
        Feature::CodeObject(_) => Rule::UnloadableCodeObject,
    }
}

fn describe(feature: Feature) -> String {
    match feature {
        Feature::CompressedBundle(version, Method::Zstd) => format!("bundles of format version {version}"),
        Feature::CompressedBundle(version, Method::Zlib) => format!("bundles of format version {version} with zlib"),
        Feature::CompressedSpirv => "compressed SPIR-V".to_owned(),
        Feature::CodeObject(version) => format!("code objects of version {version}"),
    }
}

fn remedy(feature: Feature, rocm: Rocm) -> String {
    match feature {
        Feature::CompressedBundle(..) if rocm.loads_compressed_code() => {
            "Compile through hipcc-guard, which writes version 2, or convert it with `hipcc-guard shrink`.".to_owned()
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
    }
}
