//! Which ids of a bundle's entries a runtime finds. It compares text, so one dash matters.

use super::rocm_support::{CodeForm, Loads, Rocm};
use super::target::{self, Target};

/// What follows the kind in every id that clang writes for an AMD GPU, before the target.
const USUAL_TRIPLE: &str = "amdgcn-amd-amdhsa--";
/// The newest release whose way of matching is known.
const NEWEST_TESTED: Rocm = Rocm::new(7, 2);

/// The id under which every runtime finds code for this architecture.
pub fn usual(arch: &str) -> String {
    format!("hipv4-{USUAL_TRIPLE}{arch}")
}

/// Whether an id is meant for an AMD GPU, and is not one that every runtime finds in every kind of bundle.
pub fn is_unusual(id: &str) -> bool {
    let lower = id.to_lowercase();
    let is_for_gpu = ["gfx", "amdgcn", "amdgpu"].iter().any(|word| lower.contains(word)) && !lower.contains("spirv");
    let after_kind = id.strip_prefix("hipv4-").or(id.strip_prefix("hip-"));
    is_for_gpu && !after_kind.and_then(|rest| rest.strip_prefix(USUAL_TRIPLE)).is_some_and(is_exact_target)
}

/// Whether a release finds the entry with this id. With none named, the newest that is tested answers.
pub fn is_found(id: &str, form: CodeForm, rocm: Option<Rocm>) -> Loads {
    let (kind, rest) = id.split_once('-').unwrap_or_default();
    if rest.starts_with("amdgpu") && rocm.is_none_or(|rocm| rocm > NEWEST_TESTED) {
        // LLVM is moving to such triples, and a later runtime may follow.
        return Loads::Unknown;
    }
    let Some(rest) = rest.strip_prefix("amdgcn-amd-amdhsa-") else { return Loads::No };
    let (separator, target) = rest.split_at(rest.find("gfx").unwrap_or(0));
    // The runtime reads a plain bundle itself, and leaves a compressed one to LLVM's bundler.
    let finds = match form {
        CodeForm::Plain => matches!(kind, "hip" | "hipv4" | "hcc") && separator == "-",
        CodeForm::Compressed => {
            let is_lenient = rocm.is_some_and(|rocm| rocm < Rocm::new(6, 4));
            matches!(kind, "hip" | "hipv4" | "openmp")
                && (matches!(separator, "-" | "unknown-") || (is_lenient && matches!(separator, "" | "--")))
        }
    };
    if finds && is_exact_target(target) { Loads::Yes } else { Loads::No }
}

/// Whether it is a target id in lower case, with no feature that its GPU is known to lack.
fn is_exact_target(text: &str) -> bool {
    let Ok(Target { processor, sramecc, xnack }) = Target::parse(text) else { return false };
    let is_one_of = |starts: &[&str]| starts.iter().any(|start| processor.starts_with(start));
    let lacks_xnack = is_one_of(&["gfx103", "gfx10-3", "gfx11", "gfx120", "gfx12-generic"]);
    let lacks_sramecc = lacks_xnack || is_one_of(&["gfx8", "gfx900", "gfx902", "gfx904", "gfx909", "gfx90c", "gfx10"]);
    let has_foreign_feature = (lacks_xnack && xnack.is_some()) || (lacks_sramecc && sramecc.is_some());
    text == text.to_lowercase() && !target::is_spirv(text) && !has_foreign_feature
}
