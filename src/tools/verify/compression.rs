//! The rules that always apply: GPU code is compressed, and in a form that some runtime loads.

use crate::gpu::bundle::compressed::BundleVersion;
use crate::gpu::target;
use crate::release::model::{CodeKind, FileReport, Report, Rule, Traits};
use crate::support::size::human;

const UNGUARDED: &str = "Compile every HIP unit through hipcc-guard, or run `hipcc-guard shrink`. Common causes: on Linux, \
    CMAKE_CXX_COMPILER_LAUNCHER alone sees no HIP unit (set CMAKE_HIP_COMPILER_LAUNCHER, or use the toolchain file); no \
    launcher applies to add_custom_command (use hip-guard there); with -fgpu-rdc the link must be guarded.";
const EMBEDDED: &str = "`shrink` cannot rewrite those where they are. Before they are embedded, compile them through \
    hipcc-guard or run `hipcc-guard shrink` on their files, and build again. If you cannot build it, --quick passes \
    over them.";
const SEVERAL_GENERIC: &str = "Some have several generic targets, which ROCm 6 misreads once they are compressed. Build for \
    one generic target, for GPUs by name, or with ROCm 7.";

pub fn check(file: &FileReport, report: &mut Report) {
    if let Some(cause) = describe_uncompressed(file, CodeKind::Bundle, "bundles") {
        let plain = |embedded: bool| file.total(|traits| traits.is_uncompressed() && traits.embedded == embedded).count;
        let mut remedy = String::new();
        let has_several_generic = |traits: &Traits| {
            traits.is_uncompressed() && target::has_several_generic_targets(traits.archs.iter().map(String::as_str))
        };
        if file.total(has_several_generic).count > 0 {
            remedy += &format!(" {SEVERAL_GENERIC}");
        }
        if plain(false) > 0 {
            remedy += &format!(" {UNGUARDED}");
        }
        if plain(true) > 0 {
            remedy +=
                &format!(" {} carried as data. {EMBEDDED}", if plain(false) > 0 { "Some are" } else { "They are" });
        }
        report.violate_because(Rule::UncompressedBundle, &remedy, &file.path, format!("{cause}.{remedy}"));
    }
    if let Some(cause) = describe_uncompressed(file, CodeKind::SyclImage, "SYCL images") {
        let remedy = "Link through hipcc-guard, or with --offload-compress: for SYCL it is the link that compresses.";
        report.violate_because(Rule::UncompressedSyclImage, remedy, &file.path, format!("{cause}. {remedy}"));
    }
    let count = file.total(|traits| traits.version == Some(BundleVersion::V1)).count;
    if count > 0 {
        let all = file.total(|traits| traits.kind == CodeKind::Bundle).count;
        let remedy = "Compile through hipcc-guard or with clang 19 or later, or convert it with `hipcc-guard shrink`.";
        let message = format!("{count} of {all} bundles have format version 1, which crashes every runtime. {remedy}");
        report.violate_because(Rule::BundleVersion1, remedy, &file.path, message);
    }
}

/// Says how much of one kind of code is uncompressed; `None` if none is.
fn describe_uncompressed(file: &FileReport, kind: CodeKind, plural: &str) -> Option<String> {
    let plain = file.total(|traits| traits.kind == kind && traits.is_uncompressed());
    if plain.count == 0 {
        return None;
    }
    let all = file.total(|traits| traits.kind == kind);
    Some(format!("{} of {} {plural} ({}) are uncompressed", plain.count, all.count, human(plain.stored_size)))
}
