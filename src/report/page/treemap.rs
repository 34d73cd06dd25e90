//! The tree that the treemap shows: files, their GPU code, its architectures, templates and kernels, each with its change.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use crate::release::kernel_names;
use crate::release::model::{FileReport, Report, total};
use crate::release::rollup::{ABSENT, Level, Rollup, RollupKey, RollupPair};
use crate::report::folded_name;
use crate::tools::inspect::compare;

/// The most kernels that a page names, with each architecture's copy counted. Smaller ones are summed by template.
const MAX_KERNELS: usize = 25_000;

/// The tree as tree.js reads it. Kernels share most of their text, so each string is stored once.
#[derive(Serialize)]
pub struct Treemap<'a> {
    strings: Vec<Cow<'a, str>>,
    root: TreemapNode,
    is_compared: bool,
}

#[derive(Serialize)]
struct TreemapNode {
    level: Level,
    /// The index of its name in the strings.
    name: usize,
    /// The same for a kernel's parameter list.
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<usize>,
    size: u64,
    /// The number of kernels that it stands for, if they are too small to be named.
    #[serde(skip_serializing_if = "Option::is_none")]
    unnamed: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<OldAndNew>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<TreemapNode>,
}

#[derive(Clone, Copy, Serialize)]
struct OldAndNew {
    old: u64,
    new: u64,
}

/// Turns the parts of a rollup into nodes.
struct NodeWriter<'a> {
    strings: Vec<Cow<'a, str>>,
    indices: HashMap<Cow<'a, str>, usize>,
    /// Kernels smaller than this are not named.
    smallest_named: u64,
    /// The files of which the older report says nothing.
    not_compared: HashSet<&'a str>,
}

impl<'a> Treemap<'a> {
    /// The tree of `new`, with what has changed since `old` and what is gone.
    pub fn of(new: &'a Report, old: Option<&'a Report>) -> Treemap<'a> {
        let (mut shown, mut before) = (Rollup::default(), Rollup::default());
        let mut not_compared = HashSet::new();
        let add = |rollup: &mut Rollup<'a>, name: &'a str, files: &[(&'a str, u64)], code: &CodeByHolder<'a>| {
            if let Some((path, _)) = files.first() {
                rollup.add_file(
                    name,
                    total(files.iter().map(|file| file.1)),
                    code.get(path).map_or(&[], Vec::as_slice),
                );
            }
        };
        let (new_code, old_code) =
            (new.gpu_files_by_holder(), old.map(Report::gpu_files_by_holder).unwrap_or_default());
        // A release that is paired with itself gets the same short names.
        for (name, pair) in compare::pair_files(old.unwrap_or(new), new) {
            add(&mut shown, name, &pair.new, &new_code);
            add(&mut before, name, if old.is_some() { &pair.old } else { &[] }, &old_code);
            not_compared.extend((!pair.is_comparable).then_some(name));
        }
        let smallest_named = smallest_named_kernel(&shown).max(smallest_named_kernel(&before));
        let mut writer = NodeWriter { strings: Vec::new(), indices: HashMap::new(), smallest_named, not_compared };
        let mut root = writer.node(RollupKey { level: Level::All, name: "All files" }, &shown, old.map(|_| &before));
        root.change = root.change.filter(|_| writer.not_compared.is_empty());
        Treemap { strings: writer.strings, root, is_compared: old.is_some() }
    }
}

type CodeByHolder<'a> = BTreeMap<&'a str, Vec<&'a FileReport>>;

/// The size from which on there are no more than [`MAX_KERNELS`] kernels.
fn smallest_named_kernel(root: &Rollup) -> u64 {
    let mut sizes = Vec::new();
    let mut pending = vec![root];
    while let Some(rollup) = pending.pop() {
        for (key, child) in &rollup.children {
            if key.level == Level::Kernel { sizes.push(child.size) } else { pending.push(child) }
        }
    }
    sizes.sort_unstable();
    sizes.iter().rev().nth(MAX_KERNELS).map_or(0, |first_left_out| first_left_out.saturating_add(1))
}

impl<'a> NodeWriter<'a> {
    fn index_of(&mut self, text: Cow<'a, str>) -> usize {
        *self.indices.entry(text.clone()).or_insert_with(|| {
            self.strings.push(text);
            self.strings.len() - 1
        })
    }

    /// `old` is the same part in the older release, if what that has there is known.
    fn node(&mut self, key: RollupKey<'a>, shown: &Rollup<'a>, old: Option<&Rollup<'a>>) -> TreemapNode {
        let mut children = Vec::new();
        let mut small_sizes = Vec::new();
        let mut small_changes = Vec::new();
        // A stored report knows how large an architecture was, and not what was in it.
        let is_opaque = |old: &Rollup| old.size > 0 && old.children.is_empty() && key.level != Level::File;
        let old_inside = old.filter(|old| !is_opaque(old));
        let gone = old_inside.into_iter().flat_map(|old| RollupPair { old, new: shown }.gone());
        for key in shown.children.keys().copied().chain(gone) {
            let child = shown.children.get(&key).unwrap_or(&ABSENT);
            let is_known = key.level != Level::File || !self.not_compared.contains(key.name);
            let old = old_inside.filter(|_| is_known).map(|old| old.children.get(&key).unwrap_or(&ABSENT));
            let rank = if child.size > 0 { child.size } else { old.map_or(0, |old| old.size) };
            if key.level == Level::Kernel && rank < self.smallest_named {
                small_sizes.push(child.size);
                small_changes.extend(old.map(|old| OldAndNew { old: old.size, new: child.size }));
            } else {
                children.push(self.node(key, child, old));
            }
        }
        if !small_sizes.is_empty() {
            children.push(self.small_kernels(&small_sizes, &small_changes));
        }
        let (name, parameters) = match key.level {
            Level::Kernel => kernel_names::split_off_parameters(kernel_names::without_return_type(key.name)),
            _ => (key.name, None),
        };
        TreemapNode {
            level: key.level,
            name: self.index_of(name.into()),
            parameters: parameters.map(|list| self.index_of(list.into())),
            size: shown.size,
            unnamed: None,
            change: old.map(|old| OldAndNew { old: old.size, new: shown.size }),
            children,
        }
    }

    /// One part for the kernels of a template that are not named.
    fn small_kernels(&mut self, sizes: &[u64], changes: &[OldAndNew]) -> TreemapNode {
        let sum = OldAndNew {
            old: total(changes.iter().map(|change| change.old)),
            new: total(changes.iter().map(|change| change.new)),
        };
        TreemapNode {
            level: Level::Other,
            name: self.index_of(folded_name(sizes.len(), "smaller kernel").into()),
            parameters: None,
            size: total(sizes.iter().copied()),
            unnamed: Some(sizes.iter().filter(|size| **size > 0).count()),
            change: (!changes.is_empty()).then_some(sum),
            children: Vec::new(),
        }
    }
}
