//! Sums up what is said of many files for one reason, so that a report has one line for each cause.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::model::{Message, Violation};
use super::working_dir::WorkingDir;
use crate::support::{paths, phrases};

/// Up to this many files keep a line each.
pub const FEW_FILES: usize = 5;

/// One violation for each cause that a BLAS kernel folder or more than a few files have. Others stay as they are.
pub fn fold_violations(violations: Vec<Violation>, here: &WorkingDir) -> Vec<Violation> {
    let kernel_folder = |found: &Violation| here.blas_folder(&found.path);
    let mut folded = Vec::new();
    for mut group in grouped(violations, |found| (found.rule, found.cause.clone(), kernel_folder(found))) {
        let paths = distinct(group.iter().map(|found| &found.path));
        let folder = kernel_folder(&group[0]);
        if paths.len() <= if folder.is_some() { 1 } else { FEW_FILES } {
            folded.append(&mut group);
        } else {
            let first = group.swap_remove(0);
            let path = folder.unwrap_or_else(|| common_folder(&paths));
            folded.push(Violation { path, message: of_many(&paths, &first.message), paths, ..first });
        }
    }
    folded
}

/// One note for each that more than a few files have.
pub fn fold_notes(notes: &[Message]) -> Vec<Message> {
    let mut folded = Vec::new();
    for group in grouped(notes, |note| note.message.clone()) {
        let (paths, message) = (distinct(group.iter().map(|note| &note.path)), &group[0].message);
        if paths.len() <= FEW_FILES {
            folded.extend(paths.into_iter().map(|path| Message { path, message: message.clone() }));
        } else {
            folded.push(Message { path: common_folder(&paths), message: of_many(&paths, message) });
        }
    }
    folded
}

/// The items with the same key, in the order in which each key first comes. No group is empty.
pub fn grouped<T, Key: Eq + Hash>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> Key) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut indexes = HashMap::new();
    for item in items {
        let index = *indexes.entry(key(&item)).or_insert(groups.len());
        match groups.get_mut(index) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

fn distinct<'a>(paths: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = HashSet::new();
    paths.filter(|path| seen.insert(*path)).cloned().collect()
}

/// `message` is about the first of the paths.
fn of_many(paths: &[String], message: &str) -> String {
    format!("{}, such as {}: {message}", phrases::count(paths.len() as u64, "file"), paths[0])
}

/// The deepest folder or archive that holds all the paths.
fn common_folder(all: &[String]) -> String {
    let first = paths::folder_of(&all[0]);
    let depth = all.iter().map(|path| paths::shared_depth(first, paths::folder_of(path))).min().unwrap_or(0);
    match first.split('/').take(depth).collect::<Vec<_>>()[..] {
        [] => ".".to_owned(),
        [""] => "/".to_owned(),
        ref parts => parts.join("/").trim_end_matches('!').to_owned(),
    }
}
