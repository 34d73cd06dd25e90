//! `--libs`, for the data that libraries read at run time: above all, the kernel folders of the BLAS libraries.

use std::collections::BTreeMap;

use super::Policy;
use crate::gpu::kernel_dir::{self, Coverage};
use crate::gpu::target::Target;
use crate::release::blas::{Flaw, Flaws, KernelFolder};
use crate::release::loader::Loading;
use crate::release::model::{Report, Rule};
use crate::release::run_time;
use crate::release::tree::{ReleaseTree, TreeBinary};
use crate::support::{paths, phrases};

const REMEDY: &str = "Bring them with `hipcc-guard gather`, from the ROCm that the library is from.";

/// `named` are the keys of the folders that a launcher names.
pub fn check(tree: &ReleaseTree, loading: &Loading, named: &[String], policy: &Policy, report: &mut Report) {
    // An archive without links holds a copy of a library under each of its names.
    let mut copies: BTreeMap<(&str, &'static str, &Option<String>), Vec<TreeBinary>> = BTreeMap::new();
    for ((home, _), library) in &loading.libraries {
        match kernel_dir::blas_library(paths::name_of(library.key)) {
            Some(blas) => copies.entry((home, blas, &library.binary.imports.soname)).or_default().push(*library),
            None => check_data(tree, *library, home, policy, report),
        }
    }
    for ((home, blas, _), copies) in copies {
        let folder = KernelFolder::of(tree, copies[0], home, blas, named);
        let paths: Vec<&str> = copies.iter().map(|copy| copy.shown_path).collect();
        if has_tables_and_code(&folder, &paths, policy, report) {
            check_tables(&folder, paths[0], policy, report);
        }
    }
}

/// Reports a folder that lacks even a start, and says whether it has one.
fn has_tables_and_code(folder: &KernelFolder, libraries: &[&str], policy: &Policy, report: &mut Report) -> bool {
    let kernels = &folder.kernels;
    // A GPU that has no code either is the concern of `--require-arch`.
    let lack = match phrases::list(policy.archs.iter().filter(|gpu| kernels.coverage(gpu) == Coverage::NoTable)) {
        _ if !kernels.has_code() => "no kernel files".to_owned(),
        _ if !kernels.has_table() => "no TensileLibrary*.dat to start from".to_owned(),
        gpus if !gpus.is_empty() => format!("no TensileLibrary*.dat for {gpus}"),
        _ => return true,
    };
    let cause = format!("it finds {lack} in {} beside it", folder.name);
    if kernels.is_needed_for(&policy.archs) {
        let variable = format!("{}_TENSILE_LIBPATH", kernels.library.to_uppercase());
        let others = phrases::same_goes_for(libraries);
        let message = format!(
            "{cause}, and fails at its first use.{others} {REMEDY} A link out of the release does not count; if a \
             launcher sets {variable}, give that folder with --library-path."
        );
        report.violate(Rule::MissingKernels, libraries[0], message);
    } else {
        let note = format!("{cause}; it supports none of the required GPUs, and fails only if it is called");
        report.note(libraries[0], note);
    }
    false
}

/// Follows the tables for the required GPUs, or else for all that the folder is meant for.
fn check_tables(folder: &KernelFolder, library: &str, policy: &Policy, report: &mut Report) {
    let kernels = &folder.kernels;
    let mut gpus: Vec<Target> = policy.archs.iter().filter(|gpu| kernels.coverage(gpu).has_code()).cloned().collect();
    if policy.archs.is_empty() {
        gpus = kernels.gpus();
    }
    let mut flaws = Flaws::new();
    for gpu in &gpus {
        folder.follow_tables(gpu, &mut flaws);
    }
    for (flaw, files) in flaws {
        let name = &folder.name;
        let listed = phrases::first_few(files.iter().map(|(path, what)| format!("{path} {what}").trim().to_owned()));
        let message = match flaw {
            Flaw::Absent => format!("{name} lacks files that the library or its tables name: {listed}. {REMEDY}"),
            Flaw::Unusable => format!("it cannot use some files in {name}: {listed}. {REMEDY}"),
            Flaw::Mismatched => format!("the files in {name} are not of one build: {listed}. {REMEDY}"),
            Flaw::Unread => {
                report.leave_unchecked(library, format!("tables in YAML are not read, so {name} may not be whole"));
                continue;
            }
        };
        report.violate(Rule::MissingKernels, library, message);
    }
}

/// The data without which a library fails must be there, for each required GPU.
fn check_data(tree: &ReleaseTree, library: TreeBinary, home: &str, policy: &Policy, report: &mut Report) {
    for data in run_time::data_of(paths::name_of(library.key)).filter(|data| data.is_required_for(&policy.archs)) {
        let place = data.places[0];
        let files = tree.files_under(&paths::normalise(&format!("{home}/{place}")));
        let is_served = |gpu: &&Target| files.keys().any(|path| run_time::data_names_gpu(path, gpu) == Some(true));
        let lacking = phrases::list(policy.archs.iter().filter(|gpu| !is_served(gpu)));
        if files.is_empty() {
            let message = format!("it finds none of {} in {place} beside it. {REMEDY}", data.what);
            report.violate(Rule::MissingKernels, library.shown_path, message);
        } else if !lacking.is_empty() {
            // The library supports few GPUs, and its callers ask it first.
            report.note(library.shown_path, format!("none of {} is for {lacking}", data.what));
        }
    }
}
