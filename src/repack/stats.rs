//! What a rewrite has done and left, summed over any number of files.

use std::fmt;
use std::ops::AddAssign;

use anyhow::Error;

/// How many files one notice names.
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub struct ShrinkStats {
    pub bundles: Tally,
    /// The bare code objects that were to be compressed or stripped.
    pub code_objects: Tally,
    /// The kernel files of other GPUs.
    pub dropped: Tally,
    /// The kernel files that were left because nobody asked for them, with the size that they could have.
    pub potential_savings: Tally,
    /// The bytes that it would save to drop the debug sections of the bundles, at least.
    pub debug_savings: u64,
    /// Whether anything was compressed, converted or dropped, and not just compressed a little better.
    pub is_converted: bool,
    pub notices: Notices,
    /// The notices that hold only if the changes are kept.
    pub side_effects: Notices,
    /// The files that may hold GPU code which is not rewritten.
    pub skipped: Notices,
    /// Why members of a folder or a tar were left as they were.
    pub failures: Vec<Error>,
}

/// A size before and after.
#[derive(Clone, Copy, Default)]
pub struct SizeChange {
    pub old: u64,
    pub new: u64,
}

/// Things of one kind.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub count: u64,
    pub changed: u64,
    pub sizes: SizeChange,
}

/// Things to say, each once, in the order in which they first came up.
#[derive(Default)]
pub struct Notices(Vec<Notice>);

pub struct Notice {
    pub text: String,
    /// The first few files that it is about.
    paths: Vec<String>,
    /// The number of the others.
    unnamed: usize,
}

impl ShrinkStats {
    pub fn add(&mut self, other: ShrinkStats) {
        self.bundles += other.bundles;
        self.code_objects += other.code_objects;
        self.dropped += other.dropped;
        self.potential_savings += other.potential_savings;
        self.debug_savings = self.debug_savings.saturating_add(other.debug_savings);
        self.is_converted |= other.is_converted;
        self.notices.merge(other.notices);
        self.side_effects.merge(other.side_effects);
        self.skipped.merge(other.skipped);
        self.failures.extend(other.failures);
    }

    /// The stats of a kernel file of this size that is dropped.
    pub fn of_dropped(size: u64) -> ShrinkStats {
        ShrinkStats { dropped: Tally::of_one(size, Some(0)), is_converted: true, ..ShrinkStats::default() }
    }

    pub fn of_failure(error: Error) -> ShrinkStats {
        ShrinkStats { failures: vec![error], ..ShrinkStats::default() }
    }

    /// Whether there was any GPU code to work on, even if it stays as it was or has failed.
    pub fn has_result(&self) -> bool {
        self.bundles.count + self.code_objects.count + self.dropped.count > 0 || !self.failures.is_empty()
    }

    pub fn has_changes(&self) -> bool {
        self.bundles.changed + self.code_objects.changed + self.dropped.changed > 0
    }

    pub fn take_back_changes(&mut self) {
        for tally in [&mut self.bundles, &mut self.code_objects, &mut self.dropped] {
            *tally = Tally { count: tally.count, changed: 0, sizes: SizeChange::unchanged(tally.sizes.old) };
        }
        self.side_effects = Notices::default();
    }
}

impl SizeChange {
    pub fn unchanged(size: u64) -> SizeChange {
        SizeChange { old: size, new: size }
    }
}

impl AddAssign for SizeChange {
    fn add_assign(&mut self, other: SizeChange) {
        self.old = self.old.saturating_add(other.old);
        self.new = self.new.saturating_add(other.new);
    }
}

impl Tally {
    /// One thing, with its new size if it changes.
    pub fn of_one(old: u64, new: Option<u64>) -> Tally {
        Tally { count: 1, changed: new.is_some().into(), sizes: SizeChange { old, new: new.unwrap_or(old) } }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Tally) {
        self.count += other.count;
        self.changed += other.changed;
        self.sizes += other.sizes;
    }
}

impl Notices {
    /// Says something of a file.
    pub fn about(&mut self, path: &str, text: impl Into<String>) {
        self.push(Notice { text: text.into(), paths: vec![path.to_owned()], unnamed: 0 });
    }

    /// Says something of the whole.
    pub fn general(&mut self, text: impl Into<String>) {
        self.push(Notice { text: text.into(), paths: Vec::new(), unnamed: 0 });
    }

    pub fn iter(&self) -> impl Iterator<Item = &Notice> {
        self.0.iter()
    }

    fn merge(&mut self, other: Notices) {
        other.0.into_iter().for_each(|notice| self.push(notice));
    }

    fn push(&mut self, new: Notice) {
        let Some(known) = self.0.iter_mut().find(|known| known.text == new.text) else { return self.0.push(new) };
        known.unnamed += new.unnamed;
        for path in new.paths {
            if known.paths.contains(&path) {
                continue;
            }
            if known.paths.len() < MAX_NAMED { known.paths.push(path) } else { known.unnamed += 1 }
        }
    }
}

impl Notice {
    /// The files that it is about, as a message lists them.
    pub fn files(&self) -> String {
        match self.unnamed {
            0 => self.paths.join(", "),
            more => format!("{} and {more} more", self.paths.join(", ")),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.paths.is_empty() { out.write_str(&self.text) } else { write!(out, "{}: {}", self.files(), self.text) }
    }
}
