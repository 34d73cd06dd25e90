//! `--libs`: on a clean machine the loader finds all that the binaries need. Each cause gets one violation.

use std::collections::{BTreeMap, BTreeSet};

use super::{Policy, blas, kpack};
use crate::binary::imports::Platform;
use crate::release::loader::{self, Cause, Launch, Loading};
use crate::release::model::{Message, Report, Rule};
use crate::release::tree::ReleaseTree;
use crate::release::tree_file::{Content, TreeFile};
use crate::release::{run_time, system_libraries};
use crate::support::{paths, phrases};

const GATHER_AGAIN: &str = "Ship the one that it was built with, as `hipcc-guard gather --force` does.";

pub fn check(scanned: &[ReleaseTree], policy: &Policy, report: &mut Report) {
    let releases = ReleaseTree::releases(scanned);
    for named in &policy.library_path {
        if releases.iter().all(|tree| tree.folders_named(named).is_empty()) {
            let message = "--library-path: the release has no such folder; give its path from the release's top";
            report.errors.push(Message { path: named.clone(), message: message.to_owned() });
        }
    }
    for tree in &releases {
        kpack::check(tree, policy, report);
        if policy.libs {
            check_release(tree, policy, report);
        }
    }
}

fn check_release(tree: &ReleaseTree, policy: &Policy, report: &mut Report) {
    let named = policy.library_path.iter().flat_map(|named| tree.folders_named(named));
    let library_path: Vec<String> = named.chain(tree.folders_added_by_wheels()).collect();
    let is_for_gpu = !policy.archs.is_empty();
    let loading =
        loader::load(tree, Launch { extra_system: &policy.extra_system, library_path: &library_path, is_for_gpu });
    let dead_links = dead_library_links(tree);
    let dead_names: BTreeSet<&str> = dead_links.iter().flatten().map(|path| paths::name_of(path)).collect();
    let unreadable: BTreeSet<String> = report.errors.iter().map(|error| error.path.clone()).collect();
    for (cause, needers) in &loading.failures {
        if !matches!(cause, Cause::NoLibrary { path, .. } if unreadable.contains(path)) {
            violate(cause, needers, &dead_names, report);
        }
    }
    check_dead_links(&dead_links, &loading, policy, report);
    check_files(tree, &loading, policy, report);
    blas::check(tree, &loading, &library_path, policy, report);
}

/// Reports one cause, at the first of the binaries that it stops.
fn violate(
    cause: &Cause,
    needers: &BTreeMap<&str, BTreeSet<String>>,
    dead_names: &BTreeSet<&str>,
    report: &mut Report,
) {
    let paths: Vec<&str> = needers.keys().copied().collect();
    let missed: BTreeSet<&String> = needers.values().flatten().collect();
    let listed = phrases::first_few(&missed);
    let (what, remedy) = match cause {
        Cause::Missing(_) => {
            let name = missed.first().map_or("", |name| name);
            let state = if dead_names.contains(name) {
                "only a link to no file in the release"
            } else {
                "neither shipped nor a system library"
            };
            (
                format!("it needs {name}, which is {state}"),
                format!("Bring it with `hipcc-guard gather`; if your users are sure to have it, give --system {name}."),
            )
        }
        Cause::NotSearched { folder, platform } => {
            let remedy = if platform.is_windows() {
                "Put them beside the program"
            } else {
                "Give a search path relative to $ORIGIN, as `hipcc-guard gather` does"
            };
            (
                format!("its loader will not look in {folder}, and so misses {listed}"),
                format!("{remedy}; if a launcher puts that folder on the loader's path, give --library-path."),
            )
        }
        Cause::NoLibrary { path, flaw } => (format!("it loads {path}, which {flaw}"), "Put the library there.".into()),
        Cause::OtherVersion { path, soname } => {
            (format!("it needs {listed}, and {path} is {soname}, another version"), GATHER_AGAIN.to_owned())
        }
        Cause::LacksSymbols(path) => (format!("it needs {listed} from {path}, which lacks that"), GATHER_AGAIN.into()),
        Cause::OldSystemLibrary(name) => (
            format!("it needs {listed}, which the system's {name} may be too old for"),
            format!(
                "Ship your {name}, with `hipcc-guard gather`; if your users have as new a one, give --system {name}."
            ),
        ),
        Cause::NoBackEnd(name) => (
            format!("ggml looks for its back ends beside the program, and finds no {name} there"),
            "Copy it there; if a launcher leads ggml to another folder, give that with --library-path.".to_owned(),
        ),
    };
    report.violate(Rule::MissingLibrary, paths[0], format!("{what}.{} {remedy}", phrases::same_goes_for(&paths)));
}

/// A library that is opened at run time has no importer to show that it is gone.
fn check_dead_links(dead_links: &[Vec<&str>], loading: &Loading, policy: &Policy, report: &mut Report) {
    let is_accounted_for = |path: &&str| {
        let name = paths::name_of(path);
        let is_windows = name.to_lowercase().ends_with(".dll");
        let platform = if is_windows { Platform::Windows(0) } else { Platform::Elf(0) };
        loading.failures.contains_key(&Cause::Missing(platform.key(name)))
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
fn dead_library_links(tree: &ReleaseTree) -> Vec<Vec<&str>> {
    let mut by_library: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (key, link) in
        tree.links.iter().filter(|(key, _)| run_time::is_library_name(key) && tree.file_at(key).is_none())
    {
        let unversioned = key.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
        by_library.entry(unversioned.to_lowercase()).or_default().push(&link.shown_path);
    }
    by_library.into_values().collect()
}

/// Reports the programs and libraries that nobody could start, unless an importer or the scan has shown that.
fn check_files(tree: &ReleaseTree, loading: &Loading, policy: &Policy, report: &mut Report) {
    let failed = loading.failures.keys().filter_map(|cause| match cause {
        Cause::NoLibrary { path, .. } => Some(path),
        _ => None,
    });
    let reported: BTreeSet<&String> = failed.chain(report.errors.iter().map(|error| &error.path)).collect();
    let mut by_obstacle: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for file in tree.files.values().filter(|file| !reported.contains(&file.shown_path)) {
        if let Some(obstacle) = obstacle(file, policy) {
            by_obstacle.entry(obstacle).or_default().push(&file.shown_path);
        }
    }
    for (obstacle, paths) in by_obstacle {
        report.violate(Rule::UnloadableFile, paths[0], format!("{obstacle}{}", phrases::same_goes_for(&paths)));
    }
}

/// Why a file that is meant to be run or loaded cannot be, and the remedy.
fn obstacle(file: &TreeFile, policy: &Policy) -> Option<String> {
    let name = paths::name_of(&file.shown_path);
    let is_command = file.is_executable == Some(true) && !name.contains('.');
    match &file.content {
        Content::Empty | Content::Damaged(_) if run_time::is_library_name(name) || is_command => {
            Some(format!("it {}. Build or fetch the file again.", file.content.flaw("a binary")))
        }
        Content::Binary(binary) if binary.imports.is_program => match &binary.imports.interpreter {
            Some(loader) if !system_libraries::is_system_loader(loader, &policy.extra_system) => Some(format!(
                "it asks for the loader {loader}, which other machines lack. Link it with the system's, or name that with --system."
            )),
            Some(_) if file.is_executable == Some(false) => {
                Some("it has no permission to be run. Give it that, and publish a tar or zip that keeps it.".to_owned())
            }
            _ => None,
        },
        _ => None,
    }
}
