//! The tree that the treemap shows: files, architectures, templates and kernels, each with its change.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::binary::elf::anatomy::ContentKind;
use crate::release::kernel_names;
use crate::release::model::{By, FileReport, Report, total};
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    All,
    File,
    Architecture,
    Template,
    Kernel,
    /// Bytes that are not one kernel's.
    Other,
}

#[derive(Clone, Copy, Serialize)]
struct OldAndNew {
    old: u64,
    new: u64,
}

/// What a report knows below an architecture.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Its own kernels and sections, as a scan does.
    ByArchitecture,
    /// Only the kernels' sums over all of a file's architectures, as a stored report may.
    ByFile,
    Nothing,
}

/// The sizes of one release, as a tree.
#[derive(Default)]
struct Branch<'a> {
    size: u64,
    children: BTreeMap<Key<'a>, Branch<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key<'a> {
    level: Level,
    name: &'a str,
}

/// What a release has where it lacks a part.
static ABSENT: Branch = Branch { size: 0, children: BTreeMap::new() };

/// One part in both releases, in the detail that the older one has.
#[derive(Clone, Copy)]
struct Compared<'t, 'a> {
    old: &'t Branch<'a>,
    new: &'t Branch<'a>,
}

/// Turns branches into parts.
struct NodeWriter<'a> {
    strings: Vec<Cow<'a, str>>,
    indices: HashMap<Cow<'a, str>, usize>,
    /// Kernels smaller than this are not named.
    smallest_named: u64,
}

impl Detail {
    pub fn of(report: &Report) -> Detail {
        if !By::Kernel.is_known_in(report) {
            Detail::Nothing
        } else if report.files.iter().any(|file| !file.arch_contents.is_empty()) || report.all_code().count == 0 {
            Detail::ByArchitecture
        } else {
            Detail::ByFile
        }
    }
}

impl<'a> Treemap<'a> {
    /// The tree of `new`, with what has changed since `old` and what is gone.
    pub fn of(new: &'a Report, old: Option<&'a Report>) -> Treemap<'a> {
        let (mut shown, mut before, mut after) = (Branch::default(), Branch::default(), Branch::default());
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
        let smallest_named = shown.smallest_named_kernel().max(before.smallest_named_kernel());
        let mut writer = NodeWriter { strings: Vec::new(), indices: HashMap::new(), smallest_named };
        let compared = old.map(|_| Compared { old: &before, new: &after });
        let root = writer.part(Key { level: Level::All, name: "All GPU code" }, &shown, compared);
        Treemap { strings: writer.strings, root }
    }
}

impl<'a> Branch<'a> {
    /// Adds bytes to a child, which is made if need be, and returns that child.
    fn add(&mut self, level: Level, name: &'a str, size: u64) -> &mut Branch<'a> {
        let child = self.children.entry(Key { level, name }).or_default();
        child.size = child.size.saturating_add(size);
        child
    }

    fn add_file(&mut self, name: &'a str, file: &'a FileReport, detail: Detail) {
        let size = file.total(|_| true).unpacked_size;
        self.size = self.size.saturating_add(size);
        let branch = self.add(Level::File, name, size);
        let padding = size.saturating_sub(total(file.arch_sizes.values().copied()));
        if padding > 0 {
            branch.add(Level::Other, "(tables and padding)", padding);
        }
        for (arch, size) in &file.arch_sizes {
            let branch = branch.add(Level::Architecture, arch, *size);
            match (detail, file.arch_contents.get(arch), &file.kernels) {
                (Detail::ByArchitecture, Some(contents), _) => {
                    branch.add_kernels(&contents.kernels);
                    for (section, size) in
                        contents.sections.iter().filter(|(name, _)| *name != ContentKind::Kernels.name())
                    {
                        branch.add(Level::Other, "(not kernels)", *size).add(Level::Other, section, *size);
                    }
                }
                (Detail::ByFile, _, Some(kernels)) => branch.add_kernels(kernels),
                _ => {}
            }
        }
    }

    fn add_kernels(&mut self, kernels: &'a BTreeMap<String, u64>) {
        for (kernel, size) in kernels {
            self.add(Level::Template, kernel_names::template_of(kernel), *size).add(Level::Kernel, kernel, *size);
        }
    }

    /// The size from which on there are no more than [`MAX_KERNELS`] kernels.
    fn smallest_named_kernel(&self) -> u64 {
        let mut sizes = Vec::new();
        let mut pending = vec![self];
        while let Some(branch) = pending.pop() {
            for (key, child) in &branch.children {
                if key.level == Level::Kernel { sizes.push(child.size) } else { pending.push(child) }
            }
        }
        sizes.sort_unstable();
        sizes.iter().rev().nth(MAX_KERNELS).map_or(0, |first_left_out| first_left_out.saturating_add(1))
    }
}

impl<'t, 'a> Compared<'t, 'a> {
    /// The same for a child; `None` if the older release's detail does not reach it.
    fn child(self, key: Key<'a>) -> Option<Compared<'t, 'a>> {
        match (self.old.children.get(&key), self.new.children.get(&key)) {
            (None, None) => None,
            (old, new) => Some(Compared { old: old.unwrap_or(&ABSENT), new: new.unwrap_or(&ABSENT) }),
        }
    }

    /// The children that only the older release has.
    fn gone(self) -> impl Iterator<Item = Key<'a>> {
        self.old.children.keys().copied().filter(|key| !self.new.children.contains_key(key))
    }

    fn change(self) -> OldAndNew {
        OldAndNew { old: self.old.size, new: self.new.size }
    }
}

impl<'a> NodeWriter<'a> {
    fn index_of(&mut self, text: Cow<'a, str>) -> usize {
        *self.indices.entry(text.clone()).or_insert_with(|| {
            self.strings.push(text);
            self.strings.len() - 1
        })
    }

    fn part(&mut self, key: Key<'a>, shown: &Branch<'a>, compared: Option<Compared<'_, 'a>>) -> TreemapNode {
        let mut children = Vec::new();
        let mut small_sizes = Vec::new();
        let mut small_changes = Vec::new();
        for key in shown.children.keys().copied().chain(compared.into_iter().flat_map(Compared::gone)) {
            let child = shown.children.get(&key).unwrap_or(&ABSENT);
            let compared = compared.and_then(|compared| compared.child(key));
            let rank = if child.size > 0 { child.size } else { compared.map_or(0, |compared| compared.old.size) };
            if key.level == Level::Kernel && rank < self.smallest_named {
                small_sizes.push(child.size);
                small_changes.extend(compared.map(Compared::change));
            } else {
                children.push(self.part(key, child, compared));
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
            change: compared.map(Compared::change),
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
