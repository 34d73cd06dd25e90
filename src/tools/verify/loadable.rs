//! The rules that always apply to what a runtime is handed: it can find the code, and load it.

use std::collections::BTreeSet;

use super::Policy;
use crate::binary::format::Format;
use crate::gpu::flaw::Flaw;
use crate::gpu::label;
use crate::gpu::rocm_support::{CodeForm, Loads};
use crate::release::model::{FileReport, Report, Rule, Traits};
use crate::support::phrases;

/// How the names of a linker's inputs and of a debugger's files end. No runtime loads those, and only the name tells
/// one from a broken kernel file.
const NEVER_LOADED: [&str; 6] = [".o", ".obj", ".bc", ".debug", ".dbg", ".dwo"];

pub fn check(file: &FileReport, policy: &Policy, report: &mut Report) {
    let is_only_code = matches!(file.format, Format::CodeObject | Format::Bundle);
    if is_only_code && NEVER_LOADED.iter().any(|end| file.path.ends_with(end)) {
        return;
    }
    check_labels(file, policy, report);
    let flaws: BTreeSet<Flaw> = file.groups.keys().flat_map(flaws_that_count).collect();
    for flaw in flaws {
        let message = format!("no runtime loads its GPU code, {}", explain(flaw));
        report.violate(Rule::UnloadableCodeObject, &file.path, message);
    }
}

fn check_labels(file: &FileReport, policy: &Policy, report: &mut Report) {
    let labels_with = |answer: Loads| -> BTreeSet<&String> {
        let is_so =
            |id: &str, traits: &Traits| label::is_found(id, CodeForm::of(traits.compressed), policy.rocm) == answer;
        file.groups.keys().flat_map(|traits| traits.unusual_labels.iter().filter(move |id| is_so(id, traits))).collect()
    };
    let (lost, doubtful) = (labels_with(Loads::No), labels_with(Loads::Unknown));
    if !lost.is_empty() {
        let remedy =
            format!("Compile it with clang, or bundle it again under labels like {}.", label::usual("gfx1100"));
        let message = format!("the runtime finds no code that is labelled {}. {remedy}", phrases::first_few(lost));
        report.violate_because(Rule::UnloadableBundle, remedy, &file.path, message);
    }
    if !doubtful.is_empty() {
        let labels = phrases::first_few(doubtful);
        report.leave_unchecked(&file.path, format!("no tested runtime finds code that is labelled {labels}"));
    }
}

/// A program may carry unlinked code as data, to link it at run time.
fn flaws_that_count(traits: &Traits) -> impl Iterator<Item = Flaw> {
    traits.flaws.iter().copied().filter(|flaw| !(traits.embedded && *flaw == Flaw::Unlinked))
}

fn explain(flaw: Flaw) -> &'static str {
    match flaw {
        Flaw::Stripped => {
            "which is stripped of the symbols by which kernels are found. Keep strip away from it, or give only \
             --strip-debug; `hipcc-guard shrink --strip-debug` is safe too."
        }
        Flaw::NoMetadata => "which has lost the note that describes its kernels. Keep its .note section.",
        Flaw::Unlinked => "which is not linked. Link it with `ld.lld -shared`; a linker's input should be named .o.",
        Flaw::OtherDriver => "which is for another driver. Compile it for amdgcn-amd-amdhsa.",
        Flaw::Truncated => "which is cut short. Build or fetch the file again.",
        Flaw::NotCode | Flaw::Unknown => "which is no code object. Build or fetch the file again.",
    }
}
