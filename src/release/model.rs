//! What `verify` and `inspect` find. These types are also the JSON report.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::rollup::By;
use crate::binary::format::Format;
use crate::gpu::bundle::Mislabelled;
use crate::gpu::bundle::compressed::{BundleVersion, Method};
use crate::gpu::flaw::Flaw;

/// The version of the JSON report's layout.
pub const SCHEMA: u32 = 1;
/// The size that one linked x86-64 file cannot pass: its code and data must lie within a signed 32-bit distance.
pub const LINK_LIMIT: u64 = 1 << 31;

/// All that is known of the inputs. Fields are only ever added, and each has a default, so that every older
/// report opens.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    #[serde(default)]
    pub ok: bool,
    /// Only `inspect` finds it out.
    #[serde(flatten, skip_deserializing)]
    pub reach: Option<Reach>,
    /// The paths that were given, if their sizes were asked for. The first release's reports have none.
    #[serde(default)]
    pub inputs: Vec<InputSize>,
    /// Those with GPU code, and any that was named.
    pub files: Vec<FileReport>,
    /// Every file, if that was asked for. An archive that was named is there as its members. Reports from before
    /// version 0.5 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub all_files: Option<Vec<FileSize>>,
    #[serde(default)]
    pub violations: Vec<Violation>,
    /// What could not be decided, and breaks no rule.
    #[serde(default)]
    pub notes: Vec<Message>,
    /// Those of the notes that name something which was asked for, and could not be checked.
    #[serde(default)]
    pub not_checked: Vec<Message>,
    /// Inputs that could not be read.
    #[serde(default)]
    pub errors: Vec<Message>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

/// A path that the user gave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InputSize {
    pub path: String,
    /// Its size as it is published: a file's or an archive's own, or the sum of a folder's files.
    pub size: u64,
}

/// One file of a release, with or without GPU code.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileSize {
    pub path: String,
    pub size: u64,
}

/// Where a release runs, and why not elsewhere.
#[derive(Debug, Default, Serialize)]
pub struct Reach {
    pub runs_on: RunsOn,
    pub limited_by: LimitedBy,
}

/// What is not known is `None`.
#[derive(Debug, Default, Serialize)]
pub struct RunsOn {
    /// The GPUs that every part serves.
    pub gpus: Option<Vec<String>>,
    /// The least releases that load it.
    pub rocm: Option<String>,
    pub glibc: Option<String>,
}

/// The paths that set those limits.
#[derive(Debug, Default, Serialize)]
pub struct LimitedBy {
    /// For each GPU that only some parts serve, the first that does not.
    pub gpus: BTreeMap<String, String>,
    pub rocm: Option<String>,
    pub glibc: Option<String>,
}

/// The GPU code in one file.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileReport {
    pub path: String,
    pub size: u64,
    pub format: Format,
    /// HIP bundles, in file order.
    pub bundles: Vec<CodeItem>,
    pub other_code: Vec<CodeItem>,
    /// Unpacked bytes of code, by architecture.
    pub arch_sizes: BTreeMap<String, u64>,
    /// Bytes left to the link limit, for a library or program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<i64>,
    /// The major version of the HIP runtime that it is linked against, if that was asked for.
    #[serde(skip)]
    pub hip_runtime: Option<u32>,
    /// What `shrink` would save on its bundles, at the level of the estimate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub savings: Option<u64>,
    /// What `shrink --strip-debug` would save on top of that.
    #[serde(skip)]
    pub debug_savings: u64,
    /// What `shrink --kernel-files` would save, if it is a bare code object in a BLAS library's kernel folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_file_savings: Option<u64>,
    /// Bytes of code by demangled name, over all architectures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<BTreeMap<String, u64>>,
    /// The same bytes, by the template that the kernels are instances of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub templates: Option<BTreeMap<String, Template>>,
    /// Unpacked bytes by what they are, such as `metadata`. The first release's reports have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sections: Option<BTreeMap<String, u64>>,
    /// The kernels and sections of each architecture, if those were asked for.
    #[serde(skip)]
    pub arch_contents: BTreeMap<String, Contents>,
    /// The names of the bundles' source files by the bundles' offsets, as far as they are known.
    #[serde(skip)]
    pub sources: BTreeMap<u64, String>,
    /// The items summed by kind. The rules and tables need no more, whatever the number of bundles.
    #[serde(skip)]
    pub groups: BTreeMap<Traits, Group>,
}

/// All instances of one kernel template.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    pub size: u64,
    /// The number of distinct kernels. One that is built for several architectures counts once.
    pub instances: u64,
}

/// What some GPU code is made of, in unpacked bytes.
#[derive(Debug, Default)]
pub struct Contents {
    /// The kernels, by demangled name.
    pub kernels: BTreeMap<String, u64>,
    /// All its bytes, by what they are.
    pub sections: BTreeMap<String, u64>,
}

/// The form that a piece of GPU code has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CodeKind {
    #[default]
    Bundle,
    CodeObject,
    SyclImage,
    /// A SYCL image too small for its compiler to compress.
    SmallSyclImage,
    Unlinked,
    Kpack,
}

/// One piece of GPU code.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CodeItem {
    #[serde(flatten)]
    pub traits: Traits,
    pub offset: Option<u64>,
    pub stored_size: u64,
    pub unpacked_size: u64,
    /// The name of the file that it was compiled from, if kernels were measured and the binary tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The template that has the most bytes in it, if kernels were measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_template: Option<String>,
}

/// What the rules ask about a piece of GPU code. Most pieces of one file have the same traits.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    pub kind: CodeKind,
    pub compressed: bool,
    pub version: Option<BundleVersion>,
    pub method: Option<Method>,
    pub archs: Vec<String>,
    /// Whether its file carries it as data, where only a deep scan finds it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub embedded: bool,
    /// The labels under which there is another GPU's code, each with that GPU. Only a deep scan finds them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mislabelled: Vec<Mislabelled>,
    /// The ids of its entries that not every runtime finds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unusual_labels: Vec<String>,
    /// Why its code objects do not load. In a bundle, only a deep scan finds that out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flaws: Vec<Flaw>,
    /// The versions of its code objects, which only a deep scan finds out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub code_object_versions: Vec<u8>,
}

/// A number of pieces of GPU code, and their sizes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Group {
    pub count: u64,
    pub stored_size: u64,
    pub unpacked_size: u64,
}

/// A broken rule.
#[derive(Debug, Serialize, Deserialize)]
pub struct Violation {
    pub rule: Rule,
    /// The file, or the folder or archive of several.
    pub path: String,
    pub message: String,
    /// All the files, if it stands for several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// What it has in common with the violations of other files for the same reason.
    #[serde(skip)]
    pub cause: String,
}

/// The rules of the gate. Reports show them by their names in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    UncompressedBundle,
    UncompressedSyclImage,
    #[serde(rename = "bundle-version-1")]
    BundleVersion1,
    CorruptBundle,
    MissingArch,
    MaxSize,
    UnloadableBundle,
    UnloadableCodeObject,
    MissingLibrary,
    NoGpuCode,
    MislabelledCode,
    UnwantedArch,
    WrongRuntime,
    UnloadableFile,
    MissingKernels,
    MaxTotalSize,
    MaxGrowth,
    MaxGlibc,
    NotChecked,
    /// A rule in a report from a later release.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// A remark about one path.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    pub path: String,
    pub message: String,
}

/// How the inputs differ from older ones. The lists after `totals` hold what has changed, the largest change first.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The path of the older inputs.
    pub against: String,
    pub totals: Vec<Difference>,
    pub files: Vec<Difference>,
    pub archs: Vec<Difference>,
    pub kernels: Vec<Difference>,
    pub templates: Vec<Difference>,
    /// The stored sizes of bundles. Those with the same name are summed.
    pub bundles: Vec<Difference>,
    pub sections: Vec<Difference>,
    /// What was asked for and cannot be compared, or not exactly, and why.
    pub notes: Vec<String>,
    /// The rows that were asked for, and that the older report has no figures for.
    #[serde(skip)]
    pub not_compared: Vec<By>,
}

/// One size, before and after.
#[derive(Debug, Serialize)]
pub struct Difference {
    pub name: String,
    pub old: u64,
    pub new: u64,
}

impl Report {
    /// The sum of all GPU code in all files.
    pub fn all_code(&self) -> Group {
        self.files.iter().map(|file| file.total(|_| true)).sum()
    }

    /// Every file, or where that is not known, those with GPU code.
    pub fn file_sizes(&self) -> Vec<(&str, u64)> {
        match &self.all_files {
            Some(all) => all.iter().map(|file| (file.path.as_str(), file.size)).collect(),
            None => self.gpu_file_sizes(),
        }
    }

    pub fn gpu_file_sizes(&self) -> Vec<(&str, u64)> {
        self.files.iter().map(|file| (file.path.as_str(), file.size)).collect()
    }

    /// The files with GPU code, by the path of the one among [all files](Report::file_sizes) that is or holds each.
    pub fn gpu_files_by_holder(&self) -> BTreeMap<&str, Vec<&FileReport>> {
        let known: BTreeSet<&str> = self.file_sizes().into_iter().map(|(path, _)| path).collect();
        let mut by_holder: BTreeMap<&str, Vec<&FileReport>> = BTreeMap::new();
        for file in &self.files {
            let mut archives = file.path.match_indices("!/").map(|(end, _)| &file.path[..end]);
            by_holder.entry(archives.find(|path| known.contains(path)).unwrap_or(&file.path)).or_default().push(file);
        }
        by_holder
    }

    pub fn violate(&mut self, rule: Rule, path: &str, message: String) {
        self.violate_because(rule, message.clone(), path, message);
    }

    /// For a message with figures of its own file. `cause` tells which other files are wrong for the same reason.
    pub fn violate_because(&mut self, rule: Rule, cause: impl Into<String>, path: &str, message: String) {
        self.violations.push(Violation {
            rule,
            path: path.to_owned(),
            message,
            paths: Vec::new(),
            cause: cause.into(),
        });
    }

    pub fn note(&mut self, path: &str, message: String) {
        self.notes.push(Message { path: path.to_owned(), message });
    }

    /// Notes that something could not be checked, which keeps the verdict from being a bare pass.
    pub fn leave_unchecked(&mut self, path: &str, message: String) {
        self.not_checked.push(Message { path: path.to_owned(), message: message.clone() });
        self.note(path, message);
    }
}

impl Add for Group {
    type Output = Group;

    fn add(self, other: Group) -> Group {
        Group {
            count: self.count + other.count,
            stored_size: self.stored_size.saturating_add(other.stored_size),
            unpacked_size: self.unpacked_size.saturating_add(other.unpacked_size),
        }
    }
}

impl Sum for Group {
    fn sum<I: Iterator<Item = Group>>(groups: I) -> Group {
        groups.fold(Group::default(), Group::add)
    }
}

impl FileReport {
    /// Its bundles, and then its other code. They are listed only if that was asked for.
    pub fn items(&self) -> impl Iterator<Item = &CodeItem> {
        self.bundles.iter().chain(&self.other_code)
    }

    /// Adds an item to the file's groups.
    pub fn count(&mut self, item: &CodeItem) {
        let group = self.groups.entry(item.traits.clone()).or_default();
        *group = *group + Group { count: 1, stored_size: item.stored_size, unpacked_size: item.unpacked_size };
    }

    /// The sum of the items with some traits.
    pub fn total(&self, has: impl Fn(&Traits) -> bool) -> Group {
        self.groups.iter().filter(|(traits, _)| has(traits)).map(|(_, group)| *group).sum()
    }
}

impl Traits {
    /// Whether it could be compressed, and is not.
    pub fn is_uncompressed(&self) -> bool {
        !self.compressed && matches!(self.kind, CodeKind::Bundle | CodeKind::SyclImage)
    }
}

/// Adds to the size that is kept under a name. Sizes come from files, so the sum stops at the largest number.
pub fn add_size<Name: Ord>(sizes: &mut BTreeMap<Name, u64>, name: Name, size: u64) {
    let sum = sizes.entry(name).or_default();
    *sum = sum.saturating_add(size);
}

/// Adds each of these sizes to the one that is kept under its name.
pub fn add_sizes(sizes: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) {
    for (name, size) in more {
        add_size(sizes, name.clone(), *size);
    }
}

/// The sum of some sizes, which stops at the largest number.
pub fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}
