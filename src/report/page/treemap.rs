//! The tree that the treemap shows: files, architectures, templates and kernels, each with its change.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Serialize;

use crate::release::kernel_names;
use crate::release::model::{Report, total};
use crate::release::rollup::{ABSENT, Detail, Level, Rollup, RollupKey, RollupPair};
use crate::report::folded_name;
use crate::tools::inspect::compare;

/// The most kernels that a page names, with each architecture's copy counted. Smaller ones are summed by template.
const MAX_KERNELS: usize = 25_000;

/// The tree as tree.js reads it. Kernels share most of their text, so each string is stored once.
#[derive(Serialize)]
pub struct Treemap<'a> {
    strings: Vec<Cow<'a, str>>,
    root: TreemapNode,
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
}

impl<'a> Treemap<'a> {
    /// The tree of `new`, with what has changed since `old` and what is gone.
    pub fn of(new: &'a Report, old: Option<&'a Report>) -> Treemap<'a> {
        let (mut shown, mut before, mut after) = (Rollup::default(), Rollup::default(), Rollup::default());
        match old {
            None => new.files.iter().for_each(|file| shown.add_file(&file.path, file, Detail::ByArchitecture)),
            Some(old) => {
                let detail = Detail::of(old);
                for (name, pair) in compare::pair_files(old, new) {
                    for file in pair.old {
                        before.add_file(name, file, detail);
                    }
                    for file in pair.new {
                        shown.add_file(name, file, Detail::ByArchitecture);
                        after.add_file(name, file, detail);
                    }
                }
            }
        }
        let smallest_named = smallest_named_kernel(&shown).max(smallest_named_kernel(&before));
        let mut writer = NodeWriter { strings: Vec::new(), indices: HashMap::new(), smallest_named };
        let compared = old.map(|_| RollupPair { old: &before, new: &after });
        let root = writer.node(RollupKey { level: Level::All, name: "All GPU code" }, &shown, compared);
        Treemap { strings: writer.strings, root }
    }
}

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

impl OldAndNew {
    fn of(pair: RollupPair) -> OldAndNew {
        OldAndNew { old: pair.old.size, new: pair.new.size }
    }
}

impl<'a> NodeWriter<'a> {
    fn index_of(&mut self, text: Cow<'a, str>) -> usize {
        *self.indices.entry(text.clone()).or_insert_with(|| {
            self.strings.push(text);
            self.strings.len() - 1
        })
    }

    fn node(&mut self, key: RollupKey<'a>, shown: &Rollup<'a>, compared: Option<RollupPair<'_, 'a>>) -> TreemapNode {
        let mut children = Vec::new();
        let mut small_sizes = Vec::new();
        let mut small_changes = Vec::new();
        for key in shown.children.keys().copied().chain(compared.into_iter().flat_map(RollupPair::gone)) {
            let child = shown.children.get(&key).unwrap_or(&ABSENT);
            let compared = compared.and_then(|compared| compared.child(key));
            let rank = if child.size > 0 { child.size } else { compared.map_or(0, |compared| compared.old.size) };
            if key.level == Level::Kernel && rank < self.smallest_named {
                small_sizes.push(child.size);
                small_changes.extend(compared.map(OldAndNew::of));
            } else {
                children.push(self.node(key, child, compared));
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
            change: compared.map(OldAndNew::of),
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
