//! `--libs`: all that the binaries need beside them is there. Each cause gets one violation.

use std::collections::{BTreeMap, BTreeSet};

use super::{Policy, kpack};
use crate::binary::imports::Platform;
use crate::gpu::kernel_dir::Coverage;
use crate::release::blas::{self, Blas};
use crate::release::loader::{self, Trouble, Unresolved};
use crate::release::model::{Report, Rule};
use crate::release::system_libraries;
use crate::release::tree::ReleaseTree;
use crate::support::paths;
use crate::support::phrases;

pub fn check(folders: &[ReleaseTree], policy: &Policy, report: &mut Report) {
    for folder in &ReleaseTree::releases(folders) {
        kpack::check(folder, policy, report);
        if policy.libs {
            check_imports(folder, policy, report);
            for library in blas::libraries(folder) {
                check_kernels(&library, policy, report);
            }
        }
    }
}

fn check_imports(folder: &ReleaseTree, policy: &Policy, report: &mut Report) {
    let mut by_cause: BTreeMap<(Trouble, String), Vec<Unresolved>> = BTreeMap::new();
    for import in loader::unresolved(folder, &policy.extra_system) {
        by_cause.entry((import.trouble, import.platform.key(&import.name))).or_default().push(import);
    }
    let dead_links = dead_library_links(folder);
    let dead_names: BTreeSet<&str> = dead_links.iter().flatten().map(|path| paths::name_of(path)).collect();
    for imports in by_cause.values() {
        unresolved_library(imports, &dead_names, report);
    }
    // A library that is opened at run time has no importer to show that it is gone.
    let is_accounted_for = |path: &&str| {
        let name = paths::name_of(path);
        let is_windows = name.to_lowercase().ends_with(".dll");
        let platform = if is_windows { Platform::Windows(0) } else { Platform::Elf(0) };
        by_cause.contains_key(&(Trouble::Missing, platform.key(name)))
            || system_libraries::is_system(platform, name, &policy.extra_system)
    };
    for links in dead_links.iter().filter(|links| !links.iter().any(is_accounted_for)) {
        let message = format!(
            "this link leads to no file in the release. Put the library in its place.{}",
            phrases::same_goes_for(links)
        );
        report.violate(Rule::MissingLibrary, links[0], message);
    }
}

/// The paths of the links that are named like libraries and lead to no file. Those that share a name up to its
/// version, in one folder, come together.
fn dead_library_links(folder: &ReleaseTree) -> Vec<Vec<&str>> {
    let mut by_library: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (key, link) in folder.links.iter().filter(|(key, _)| folder.file_at(key).is_none()) {
        let lower = key.to_lowercase();
        let unversioned = lower.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
        if unversioned.ends_with(".so") || unversioned.ends_with(".dll") {
            by_library.entry(unversioned.to_owned()).or_default().push(&link.shown_path);
        }
    }
    by_library.into_values().collect()
}

/// Reports the imports of one library.
fn unresolved_library(imports: &[Unresolved], dead_names: &BTreeSet<&str>, report: &mut Report) {
    let first = &imports[0];
    let name = &first.name;
    let others = phrases::same_goes_for(&imports.iter().map(|import| &import.needer).collect::<Vec<&String>>());
    match first.trouble {
        Trouble::Missing => {
            let state = if dead_names.contains(name.as_str()) {
                "only a link to no file in the release"
            } else {
                "neither shipped nor a system library"
            };
            let remedy =
                format!("Bring it with `hipcc-guard gather`; if your users are sure to have it, give --system {name}.");
            report.violate(
                Rule::MissingLibrary,
                &first.needer,
                format!("it needs {name}, which is {state}.{others} {remedy}"),
            );
        }
        Trouble::NotSearched => {
            let message =
                format!("{name} is shipped where its loader will not look; {}.{others}", first.search_remedy());
            report.note(&first.needer, message);
        }
    }
}

fn check_kernels(library: &Blas, policy: &Policy, report: &mut Report) {
    let kernels = &library.kernels;
    let (name, path) = (kernels.library, library.shown_paths[0]);
    // A GPU that has no code either is the concern of `--require-arch`.
    let lack = match phrases::list(policy.archs.iter().filter(|gpu| kernels.coverage(gpu) == Coverage::NoTable)) {
        _ if !kernels.has_code() => "no kernel files".to_owned(),
        _ if !kernels.has_table() => "no TensileLibrary*.dat to start from".to_owned(),
        gpus if !gpus.is_empty() => format!("no TensileLibrary*.dat for {gpus}"),
        _ => return,
    };
    let cause = format!("it finds {lack} in {name}/library beside it");
    if !kernels.is_needed_for(&policy.archs) {
        report.note(path, format!("{cause}; it supports none of the required GPUs, and fails only if it is called"));
    } else if let Some(stray) = library.stray_folder.as_ref().filter(|_| !kernels.has_code() && !kernels.has_table()) {
        let variable = format!("{}_TENSILE_LIBPATH", name.to_uppercase());
        report.leave_unchecked(path, format!("{cause}; whether {variable} will lead it to {stray} was not checked"));
    } else {
        let remedy = "Bring them with `hipcc-guard gather`; a link out of the release does not count.";
        let others = phrases::same_goes_for(&library.shown_paths);
        report.violate(Rule::MissingKernels, path, format!("{cause}, and fails at its first use.{others} {remedy}"));
    }
}
