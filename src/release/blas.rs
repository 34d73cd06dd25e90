//! The kernel folders that the BLAS libraries in a folder or archive will find. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::ReleaseTree;
use crate::gpu::kernel_dir::{self, KernelDir};
use crate::support::paths;

/// One BLAS library in one folder.
pub struct Blas<'a> {
    /// The paths of its files. An archive without links holds a copy under each name.
    pub shown_paths: Vec<&'a str>,
    /// What lies where it looks.
    pub kernels: KernelDir,
    /// A kernel folder for it that is beside no such library, and that a variable may lead it to.
    pub stray_folder: Option<String>,
}

/// Every BLAS library, with its kernels.
pub fn libraries(folder: &ReleaseTree) -> Vec<Blas<'_>> {
    let mut by_home: BTreeMap<(&str, &'static str), Vec<&str>> = BTreeMap::new();
    for binary in folder.binaries().filter(|binary| !binary.imports.is_program) {
        if let Some(name) = kernel_dir::blas_library(paths::name_of(binary.key)) {
            by_home.entry((paths::folder_of(binary.key), name)).or_default().push(binary.shown_path);
        }
    }
    let mut libraries = Vec::new();
    let mut claimed: BTreeSet<String> = BTreeSet::new();
    for ((home, name), shown_paths) in by_home {
        let mut kernels = KernelDir::new(name);
        for start in kernel_folders_beside(folder, home, name) {
            for key in folder.keys_starting(&start).filter(|key| folder.file_at(key).is_some()) {
                kernels.add(&key[start.len()..]);
                claimed.insert(key.clone());
            }
        }
        libraries.push(Blas { shown_paths, kernels, stray_folder: None });
    }
    let mut stray_folders: BTreeMap<&str, Option<String>> = BTreeMap::new();
    for library in &mut libraries {
        let name = library.kernels.library;
        library.stray_folder =
            stray_folders.entry(name).or_insert_with(|| stray_folder(folder, name, &claimed)).clone();
    }
    libraries
}

/// The keys of the kernel folders that a library in `home` looks into, each with a final slash.
fn kernel_folders_beside(folder: &ReleaseTree, home: &str, name: &str) -> BTreeSet<String> {
    let Some(top) = folder.resolve(&format!("{home}/{name}")).map(|top| top + "/") else { return BTreeSet::new() };
    let children: BTreeSet<&str> =
        folder.keys_starting(&top).filter_map(|key| key[top.len()..].split('/').next()).collect();
    let mut found = BTreeSet::new();
    for child in children {
        let parts = [name, child, "library"];
        if let Some(depth) = kernel_dir::kernel_folder_depth(name, &parts) {
            found.extend(folder.resolve(&format!("{top}{}", parts[1..depth].join("/"))).map(|key| key + "/"));
        }
    }
    found
}

/// The path of a folder that is named for a library and holds a table, which no library has `claimed`.
fn stray_folder(folder: &ReleaseTree, name: &'static str, claimed: &BTreeSet<String>) -> Option<String> {
    folder.files.iter().filter(|(key, _)| !claimed.contains(*key)).find_map(|(_, file)| {
        let mut kernels = KernelDir::new(name);
        kernels.add(paths::name_of(&file.shown_path));
        let is_its_own = |path: &String| path.rsplit('/').take(3).any(|part| part.eq_ignore_ascii_case(name));
        kernel_dir::blas_folder(&file.shown_path).filter(|path| kernels.has_table() && is_its_own(path))
    })
}
