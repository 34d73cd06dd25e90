//! `--libs`: a release that ships the HIP runtime is held to what that one loads, as if `--rocm` had named it.

use std::collections::{BTreeSet, HashSet};

use super::{Policy, archs, loadable, rocm};
use crate::gpu::rocm_support::Rocm;
use crate::release::model::{FileReport, Report, Rule, Violation};
use crate::release::run_time;
use crate::release::tree::{ReleaseTree, TreeBinary};
use crate::release::working_dir::WorkingDir;
use crate::support::paths;

/// The runtimes up to this release open the comgr of this name, and later ones another.
const OLD_COMGR: (Rocm, &str) = (Rocm::new(6, 3), "libamd_comgr.so.2");
const LAST_OF_ROCM_5: Rocm = Rocm::new(5, 7);
const LAST_OF_ROCM_6: Rocm = Rocm::new(6, 4);

/// Adds the violations that the other rules have not found. What the table of runtimes does not know was not asked for,
/// and is left out.
pub fn check(files: &[FileReport], trees: &[ReleaseTree], here: &WorkingDir, policy: &Policy, report: &mut Report) {
    let shipped: BTreeSet<Option<Rocm>> = trees
        .iter()
        .flat_map(ReleaseTree::binaries)
        .filter(|file| file.binary.releases.is_some())
        .map(newest_release)
        .collect();
    // Which of several runtimes loads a file is not known.
    let (&[Some(release)], None) = (&Vec::from_iter(shipped)[..], policy.rocm) else { return };
    let implied = Policy { rocm: Some(release), archs: policy.archs.clone(), quick: policy.quick, ..Policy::default() };
    let mut found = Report::default();
    for file in files {
        loadable::check(file, &implied, &mut found);
        archs::check_file(file, here, &implied, &mut found);
        rocm::check(file, &implied, &mut found);
    }
    let known: HashSet<(Rule, String)> = report.violations.iter().map(|one| (one.rule, one.path.clone())).collect();
    let is_new = |one: &Violation| one.rule != Rule::WrongRuntime && !known.contains(&(one.rule, one.path.clone()));
    for violation in found.violations.into_iter().filter(is_new) {
        let message = format!("the shipped HIP runtime is ROCm {release}'s, or older. {}", violation.message);
        report.violations.push(Violation { message, ..violation });
    }
}

/// The newest release that a runtime can be from; `None` if that may be yet to come.
fn newest_release(runtime: TreeBinary) -> Option<Rocm> {
    let binary = runtime.binary;
    let newest = binary.releases?.newest;
    let needs = run_time::needs(paths::name_of(runtime.key), &binary.imports, &binary.texts);
    let last = match newest.major {
        5 => LAST_OF_ROCM_5,
        6 if needs.iter().any(|name| name == OLD_COMGR.1) => OLD_COMGR.0,
        6 => LAST_OF_ROCM_6,
        major => return (newest != Rocm::newest_of(major)).then_some(newest),
    };
    Some(newest.min(last))
}
