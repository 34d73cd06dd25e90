//! Libraries whose GPU code is in `.kpack` archives: the archives are there, and hold the right architectures.

use std::collections::{BTreeMap, BTreeSet};

use super::Policy;
use crate::gpu::kpack::{self, KpackReference, KpackTable, Reached};
use crate::release::model::{Report, Rule};
use crate::release::tree::ReleaseTree;
use crate::release::tree_file::{Kpack, TreeFile};
use crate::support::paths;
use crate::support::phrases;

/// An archive that a library's search path leads to.
struct Found<'a> {
    /// What stands for the GPU in its path.
    label: String,
    file: &'a TreeFile,
}

/// What is wrong with a library's archives. Libraries that share archives share a fault.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    NoArchive,
    /// The archives are there, and list other libraries only.
    NotListed,
    NoCodeFor(String),
}

/// One fault of the archives that some search paths lead to from one folder.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cause<'a> {
    home: &'a str,
    search_paths: &'a [String],
    fault: Fault,
}

pub fn check(folder: &ReleaseTree, policy: &Policy, report: &mut Report) {
    let must_have_code = policy.libs || !policy.archs.is_empty();
    if !must_have_code && policy.only_archs.is_empty() {
        return;
    }
    let mut causes: BTreeMap<Cause, Vec<&str>> = BTreeMap::new();
    let mut reached_paths: BTreeSet<&str> = BTreeSet::new();
    for (key, file) in &folder.files {
        let path = &file.shown_path;
        match &file.kpack {
            Some(Kpack::Library(reference)) if must_have_code => {
                let home = paths::folder_of(key);
                let archives = find_archives(folder, home, reference);
                reached_paths.extend(archives.iter().map(|archive| archive.file.shown_path.as_str()));
                for fault in faults(reference, &archives, policy) {
                    causes.entry(Cause { home, search_paths: &reference.search_paths, fault }).or_default().push(path);
                }
            }
            Some(Kpack::Archive(table)) => check_unwanted(path, table, policy, report),
            Some(Kpack::DamagedArchive(why)) => {
                report.violate(Rule::CorruptBundle, path, format!("{why}. Build or fetch the file again."));
            }
            Some(Kpack::Unknown(why)) => report.leave_unchecked(path, format!("its kpack code was not checked: {why}")),
            Some(Kpack::Library(_)) | None => {}
        }
    }
    for (cause, libraries) in causes {
        violate(&cause, &libraries, report);
    }
    check_loose_archives(folder, &reached_paths, policy, report);
}

fn find_archives<'a>(folder: &'a ReleaseTree, home: &str, reference: &KpackReference) -> Vec<Found<'a>> {
    let mut found = Vec::new();
    for relative in reference.relative_paths() {
        let Some(pattern) = folder.resolve(&paths::normalise(&format!("{home}/{relative}"))) else { continue };
        let start = pattern.split(kpack::PLACEHOLDER).next().unwrap_or_default();
        for key in folder.keys_starting(start) {
            if let Some(label) = kpack::label_in(&pattern, key)
                && let Some(file) = folder.file_at(key).filter(|file| file.kpack.is_some())
            {
                found.push(Found { label: label.to_owned(), file });
            }
        }
    }
    found
}

fn faults(reference: &KpackReference, archives: &[Found], policy: &Policy) -> Vec<Fault> {
    let mut reached: Vec<Reached> = Vec::new();
    // These have been reported, and may hold what seems to be missing.
    let mut unread_labels: Vec<&str> = Vec::new();
    for Found { label, file } in archives {
        match &file.kpack {
            Some(Kpack::Archive(table)) => {
                reached.extend(table.libraries.get(&reference.kernel_name).map(|units| Reached { label, units }));
            }
            Some(Kpack::DamagedArchive(_) | Kpack::Unknown(_)) => unread_labels.push(label),
            Some(Kpack::Library(_)) | None => {}
        }
    }
    if reached.is_empty() && unread_labels.is_empty() {
        return vec![if archives.is_empty() { Fault::NoArchive } else { Fault::NotListed }];
    }
    let judged = policy.archs.iter().filter(|gpu| !unread_labels.iter().any(|label| kpack::is_opened(label, gpu)));
    judged.filter(|gpu| !kpack::serves(&reached, gpu)).map(|gpu| Fault::NoCodeFor(gpu.to_string())).collect()
}

fn violate(cause: &Cause, libraries: &[&str], report: &mut Report) {
    let (rule, lack) = match &cause.fault {
        Fault::NoArchive => (Rule::MissingKernels, "the release has no such file".to_owned()),
        Fault::NotListed => (Rule::MissingKernels, "the files there are from a build without it".to_owned()),
        Fault::NoCodeFor(gpu) => (Rule::MissingArch, format!("some or all of it is not there for {gpu}")),
    };
    let place = phrases::list(cause.search_paths);
    let others = phrases::same_goes_for(libraries);
    let remedy = "Bring the archives with `hipcc-guard gather`, and verify the folder that holds both.";
    report.violate(rule, libraries[0], format!("its GPU code is in {place}, and {lack}.{others} {remedy}"));
}

fn check_unwanted(path: &str, table: &KpackTable, policy: &Policy, report: &mut Report) {
    let unwanted = phrases::list(table.archs().into_iter().filter(|arch| policy.forbids(arch)));
    if !unwanted.is_empty() {
        let remedy = "Remove the archive, or gather with --arch.";
        report.violate(
            Rule::UnwantedArch,
            path,
            format!("it has code for {unwanted}, which --only-arch leaves out. {remedy}"),
        );
    }
}

/// Archives without their library, as in a device wheel, must serve the required GPUs folder by folder.
fn check_loose_archives(folder: &ReleaseTree, reached_paths: &BTreeSet<&str>, policy: &Policy, report: &mut Report) {
    let reached_folders: BTreeSet<&str> = reached_paths.iter().map(|path| paths::folder_of(path)).collect();
    let mut archs_by_folder: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
    for file in folder.files.values() {
        let home = paths::folder_of(&file.shown_path);
        if let Some(Kpack::Archive(table)) = &file.kpack
            && !reached_folders.contains(home)
        {
            archs_by_folder.entry(home).or_default().extend(table.archs());
        }
    }
    for (home, archs) in archs_by_folder {
        for gpu in policy.archs.iter().filter(|gpu| !gpu.is_served_by(archs.iter().copied())) {
            let has = phrases::list(&archs);
            let message =
                format!("its kpack archives have no code for {gpu}, only for {has}. Add that GPU's archives.");
            report.violate(Rule::MissingArch, home, message);
        }
    }
}
