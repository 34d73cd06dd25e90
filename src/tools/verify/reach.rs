//! Where a release runs. The answers are those of the rules: `--require-arch` passes for exactly the GPUs that are
//! listed, and `--rocm` and `--glibc` for nothing older than the releases that are. Pure.

use std::collections::BTreeSet;

use super::{Policy, archs, kpack, rocm};
use crate::gpu::bundle::compressed::BundleVersion;
use crate::gpu::code_object;
use crate::gpu::rocm_support::Rocm;
use crate::gpu::target::{self, Target};
use crate::release::model::{CodeKind, LimitedBy, Reach, Report, Rule, RunsOn, Traits};
use crate::release::scan::Scan;
use crate::release::tree::ReleaseTree;

/// The scan must have read imports, and the versions of code objects.
pub fn reach(scan: &Scan) -> Reach {
    let mut limited_by = LimitedBy::default();
    // What could not be read may need anything.
    if !scan.report.errors.is_empty() {
        return Reach::default();
    }
    let is_judged = |traits: &Traits| archs::is_hip(traits) || traits.kind == CodeKind::Kpack;
    let all_traits = || scan.report.files.iter().flat_map(|file| file.groups.keys());
    let is_known = all_traits().next().is_some() && all_traits().all(is_judged);
    let gpus = is_known.then(|| served_gpus(scan, &mut limited_by));

    let least_rocm = least_rocm(scan);
    let least_glibc = scan.glibc_needs.iter().rev().max_by_key(|need| &need.release);
    limited_by.rocm = least_rocm.map(|(_, path)| path.to_owned());
    limited_by.glibc = least_glibc.map(|need| need.path.clone());
    let rocm = least_rocm.and_then(|(release, _)| release).map(|release| release.to_string());
    Reach { runs_on: RunsOn { gpus, rocm, glibc: least_glibc.map(|need| need.release.to_string()) }, limited_by }
}

/// A GPU comes with a feature, as in `gfx90a:xnack+`, only if it is not served without.
fn served_gpus(scan: &Scan, limited_by: &mut LimitedBy) -> Vec<String> {
    let releases = ReleaseTree::releases(&scan.folders);
    let with_code: BTreeSet<&String> = scan.report.files.iter().flat_map(|file| file.arch_sizes.keys()).collect();
    let is_gpu = |arch: &&String| !target::is_generic(arch) && !target::is_spirv(arch);
    let names: BTreeSet<String> =
        code_object::known_gpus().chain(with_code.iter().copied().filter(is_gpu).cloned()).collect();
    let mut gpus: Vec<Target> = names.iter().filter_map(|name| Target::parse(name).ok()).collect();
    // gfx90a comes before gfx1030.
    gpus.sort_by_key(|gpu| gpu.processor.len());
    let mut served: Vec<Target> = Vec::new();
    for gpu in gpus {
        let has_own_code = with_code.iter().any(|arch| !target::is_spirv(arch) && gpu.can_use(arch));
        if served.iter().any(|other| other.to_string() == gpu.processor) {
            continue;
        }
        match first_without(&gpu, scan, &releases) {
            None => served.push(gpu),
            Some(path) if has_own_code && gpu.to_string() == gpu.processor => {
                _ = limited_by.gpus.insert(gpu.processor, path)
            }
            Some(_) => {}
        }
    }
    served.iter().map(ToString::to_string).collect()
}

/// The first file or folder that has no code for the GPU.
fn first_without(gpu: &Target, scan: &Scan, releases: &[ReleaseTree]) -> Option<String> {
    let policy = Policy { archs: vec![gpu.clone()], ..Policy::default() };
    let (files, here) = (&scan.report.files, &scan.working_dir);
    let mut found = Report::default();
    files.iter().for_each(|file| archs::check_file(file, here, &policy, &mut found));
    archs::check_kernel_folders(files, &scan.blas_folders, here, &policy, &mut found);
    releases.iter().for_each(|tree| kpack::check(tree, &policy, &mut found));
    let lacking = found.violations.into_iter().find(|one| matches!(one.rule, Rule::MissingArch | Rule::MissingKernels));
    lacking.map(|violation| violation.path)
}

/// The newest release that some file asks for, with that file. The release is `None` if none is known to load the file.
fn least_rocm(scan: &Scan) -> Option<(Option<Rocm>, &str)> {
    let linked = scan.rocm_needs.iter().map(|(major, path)| (Some(Rocm::new(*major, 0)), path.as_str()));
    let mut needs: Vec<(Option<Rocm>, &str)> = linked.collect();
    for file in &scan.report.files {
        needs.extend(rocm::features(file).into_iter().map(|feature| (feature.first_release(), file.path.as_str())));
        let is_never_loaded = file.groups.keys().any(|traits| traits.version == Some(BundleVersion::V1));
        needs.extend(is_never_loaded.then_some((None, file.path.as_str())));
    }
    needs.into_iter().rev().max_by_key(|(release, _)| (release.is_none(), *release))
}
