//! What `verify` and `inspect` find: the model, which is also the JSON; the rules; and the views.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::formats::Format;
use crate::formats::bundle::{BundleVersion, Method};

pub const SCHEMA: u32 = 1;

/// Fields are only ever added, and each has a default, so that every older report opens.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    #[serde(default)]
    pub ok: bool,
    pub files: Vec<FileReport>,
    #[serde(default)]
    pub violations: Vec<Violation>,
    /// What could not be decided, and breaks no rule.
    #[serde(default)]
    pub notes: Vec<Message>,
    /// Inputs that could not be read.
    #[serde(default)]
    pub errors: Vec<Message>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<super::compare::Comparison>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileReport {
    pub path: String,
    pub size: u64,
    pub format: Format,
    /// HIP bundles, in file order.
    pub bundles: Vec<Item>,
    pub other_code: Vec<Item>,
    /// Unpacked bytes of code.
    pub arch_sizes: BTreeMap<String, u64>,
    /// Bytes left to the link limit, for a library or program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headroom: Option<i64>,
    /// What compressing its plain bundles would save.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub savings: Option<u64>,
    /// Bytes of code by demangled name, over all architectures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<BTreeMap<String, u64>>,
    /// The items summed by kind. The rules and tables need no more, whatever the number of bundles.
    #[serde(skip)]
    pub groups: BTreeMap<Traits, Group>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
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
pub struct Item {
    #[serde(flatten)]
    pub traits: Traits,
    pub offset: Option<u64>,
    pub stored_size: u64,
    pub unpacked_size: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    pub kind: Kind,
    pub compressed: bool,
    pub version: Option<BundleVersion>,
    pub method: Option<Method>,
    pub archs: Vec<String>,
    /// Known with `--deep`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub code_object_versions: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Group {
    pub count: u64,
    pub stored_size: u64,
    pub unpacked_size: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Violation {
    pub rule: String,
    pub path: String,
    pub message: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Message {
    pub path: String,
    pub message: String,
}

impl Report {
    pub fn violate(&mut self, rule: &str, path: &str, message: String) {
        self.violations.push(Violation { rule: rule.to_owned(), path: path.to_owned(), message });
    }

    pub fn note(&mut self, path: &str, message: String) {
        self.notes.push(Message { path: path.to_owned(), message });
    }
}

impl std::iter::Sum for Group {
    fn sum<I: Iterator<Item = Group>>(groups: I) -> Group {
        groups.fold(Group::default(), |sum, group| Group {
            count: sum.count + group.count,
            stored_size: sum.stored_size.saturating_add(group.stored_size),
            unpacked_size: sum.unpacked_size.saturating_add(group.unpacked_size),
        })
    }
}

impl FileReport {
    pub fn count(&mut self, item: &Item) {
        let group: &mut Group = self.groups.entry(item.traits.clone()).or_default();
        *group = [*group, Group { count: 1, stored_size: item.stored_size, unpacked_size: item.unpacked_size }]
            .into_iter()
            .sum();
    }

    /// The sum of the items with some traits.
    pub fn total(&self, has: impl Fn(&Traits) -> bool) -> Group {
        self.groups.iter().filter(|(traits, _)| has(traits)).map(|(_, group)| *group).sum()
    }
}

impl Traits {
    /// It could be compressed, and is not.
    pub fn is_uncompressed(&self) -> bool {
        !self.compressed && matches!(self.kind, Kind::Bundle | Kind::SyclImage)
    }
}
