//! Sizes summed by name, as a tree. The tables, the comparison and the page's treemap all take their figures from it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::kernel_names;
use super::model::{CodeItem, Difference, FileReport, Group, Report, total};
use crate::binary::elf::anatomy::ContentKind;

/// Some bytes, and the named parts that they consist of.
#[derive(Default)]
pub struct Rollup<'a> {
    pub size: u64,
    pub children: BTreeMap<RollupKey<'a>, Rollup<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RollupKey<'a> {
    pub level: Level,
    pub name: &'a str,
}

/// What a part is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    All,
    File,
    /// A file's GPU code as it is stored. All below it is unpacked.
    Code,
    Architecture,
    Template,
    Kernel,
    /// Bytes that are not one kernel's.
    Other,
}

/// What the rows of a table are.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum By {
    /// Every file, with or without GPU code
    File,
    /// All instances of a kernel template together
    Template,
    /// Each kernel, by its demangled name
    Kernel,
    /// The GPU code of each source file
    Bundle,
    /// Kernels, metadata, symbols, data and debug information
    Section,
}

/// What a release has where it lacks a part.
pub static ABSENT: Rollup = Rollup { size: 0, children: BTreeMap::new() };

impl<'a> Rollup<'a> {
    /// One child for each name, with the sum of the sizes that come under it.
    pub fn of(level: Level, sizes: impl IntoIterator<Item = (&'a String, &'a u64)>) -> Rollup<'a> {
        let mut rollup = Rollup::default();
        for (name, size) in sizes {
            rollup.add(level, name, *size);
        }
        rollup
    }

    /// The rows of a table, over all files. Their size is the stored one for files and bundles, and otherwise the unpacked one.
    pub fn by(by: By, report: &'a Report) -> Rollup<'a> {
        let kernels = report.files.iter().flat_map(|file| file.kernels.iter().flatten());
        match by {
            By::File => {
                let mut rollup = Rollup::default();
                report.file_sizes().into_iter().for_each(|(path, size)| _ = rollup.add(Level::File, path, size));
                rollup
            }
            By::Template => Rollup::by_template(kernels),
            By::Kernel => Rollup::of(Level::Kernel, kernels),
            By::Section => {
                Rollup::of(Level::Other, report.files.iter().flat_map(|file| file.sections.iter().flatten()))
            }
            By::Bundle => {
                let mut rollup = Rollup::default();
                for item in report.files.iter().flat_map(FileReport::items) {
                    rollup.add(Level::Other, bundle_name(item), item.stored_size);
                }
                rollup
            }
        }
    }

    pub fn by_architecture(report: &'a Report) -> Rollup<'a> {
        Rollup::of(Level::Architecture, report.files.iter().flat_map(|file| &file.arch_sizes))
    }

    /// Templates, with their instances as children. A kernel that comes several times is one instance.
    pub fn by_template(kernels: impl IntoIterator<Item = (&'a String, &'a u64)>) -> Rollup<'a> {
        let mut rollup = Rollup::default();
        rollup.add_kernels(kernels);
        rollup
    }

    /// Adds bytes to a child, which is made if need be, and returns that child. Its own size stays as it is.
    pub fn add(&mut self, level: Level, name: &'a str, size: u64) -> &mut Rollup<'a> {
        let child = self.children.entry(RollupKey { level, name }).or_default();
        child.size = child.size.saturating_add(size);
        child
    }

    /// Adds a file of this size, and the GPU code of the files that it is or holds. Below an architecture come its
    /// kernels and sections, if those were measured.
    pub fn add_file(&mut self, name: &'a str, size: u64, gpu_files: &[&'a FileReport]) {
        self.size = self.size.saturating_add(size);
        let whole = self.add(Level::File, name, size);
        let all: Group = gpu_files.iter().map(|file| file.total(|_| true)).sum();
        if all.unpacked_size == 0 {
            return;
        }
        // An archive may hold more code than its own size.
        let stored = all.stored_size.min(size);
        if stored < size {
            whole.add(Level::Other, "(not GPU code)", size - stored);
        }
        let code = whole.add(Level::Code, "GPU code", stored);
        let of_archs = total(gpu_files.iter().flat_map(|file| file.arch_sizes.values().copied()));
        if all.unpacked_size > of_archs {
            code.add(Level::Other, "(tables and padding)", all.unpacked_size - of_archs);
        }
        for (file, (arch, size)) in gpu_files.iter().flat_map(|file| file.arch_sizes.iter().map(move |it| (file, it))) {
            let child = code.add(Level::Architecture, arch, *size);
            let Some(contents) = file.arch_contents.get(arch) else { continue };
            child.add_kernels(&contents.kernels);
            for (section, size) in contents.sections.iter().filter(|(name, _)| *name != ContentKind::Kernels.name()) {
                child.add(Level::Other, "(not kernels)", *size).add(Level::Other, section, *size);
            }
        }
    }

    fn add_kernels(&mut self, kernels: impl IntoIterator<Item = (&'a String, &'a u64)>) {
        for (kernel, size) in kernels {
            self.add(Level::Template, kernel_names::template_of(kernel), *size).add(Level::Kernel, kernel, *size);
        }
    }

    /// Its children with their names, in the order of those.
    pub fn rows(&self) -> impl Iterator<Item = (&'a str, &Rollup<'a>)> {
        self.children.iter().map(|(key, child)| (key.name, child))
    }
}

/// One part in an older and a newer release.
#[derive(Clone, Copy)]
pub struct RollupPair<'t, 'a> {
    pub old: &'t Rollup<'a>,
    pub new: &'t Rollup<'a>,
}

impl<'t, 'a> RollupPair<'t, 'a> {
    /// The same for a child; `None` if neither has it.
    pub fn child(self, key: RollupKey<'a>) -> Option<RollupPair<'t, 'a>> {
        match (self.old.children.get(&key), self.new.children.get(&key)) {
            (None, None) => None,
            (old, new) => Some(RollupPair { old: old.unwrap_or(&ABSENT), new: new.unwrap_or(&ABSENT) }),
        }
    }

    /// The children that only the older release has.
    pub fn gone(self) -> impl Iterator<Item = RollupKey<'a>> {
        self.old.children.keys().copied().filter(|key| !self.new.children.contains_key(key))
    }

    /// The children whose size has changed, the largest change first.
    pub fn differences(self) -> Vec<Difference> {
        let added = RollupPair { old: self.new, new: self.old }.gone();
        let mut changed = Vec::new();
        for key in self.old.children.keys().copied().chain(added) {
            if let Some(RollupPair { old, new }) = self.child(key).filter(|child| child.old.size != child.new.size) {
                changed.push(Difference { name: key.name.to_owned(), old: old.size, new: new.size });
            }
        }
        changed.sort_by_key(|row| Reverse(row.old.abs_diff(row.new)));
        changed
    }
}

impl By {
    /// What one row is, as the title of its column.
    pub fn title(self) -> &'static str {
        match self {
            By::File => "File",
            By::Template => "Template",
            By::Kernel => "Kernel",
            By::Bundle => "Bundle",
            By::Section => "Section",
        }
    }

    /// Whether a report has the figures for these rows. A stored one has only those that it was asked for.
    pub fn is_known_in(self, report: &Report) -> bool {
        let has_figures = |file: &FileReport| match self {
            By::File => true,
            By::Template | By::Kernel => file.kernels.is_some(),
            // Bundles get their names in the same pass that measures sections.
            By::Bundle | By::Section => file.sections.is_some(),
        };
        report.files.iter().filter(|file| !file.groups.is_empty()).all(has_figures)
    }
}

/// A bundle's source where that is known, or else its largest template.
pub fn bundle_name(item: &CodeItem) -> &str {
    item.source.as_deref().or(item.largest_template.as_deref()).unwrap_or("(no kernels)")
}
