//! What became of one case, and the sums over many.

use std::collections::BTreeMap;

use crate::common::say;

/// One way in which the guard did wrong.
pub struct Difference {
    /// The same words for every fault of its kind.
    pub kind: &'static str,
    pub detail: String,
}

pub struct Verdict {
    /// What is counted, to show that the cases are not idle: the end of a sentence, and whether it is true of this one.
    pub traits: Vec<(&'static str, bool)>,
    pub differences: Vec<Difference>,
}

/// Lists the cases by kind of difference, and counts their traits.
pub fn summarize(verdicts: &BTreeMap<u64, Verdict>) {
    let mut by_kind: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for (number, verdict) in verdicts {
        for difference in &verdict.differences {
            by_kind.entry(difference.kind).or_default().push(*number);
        }
        for (name, is_true) in verdict.traits.iter().chain([&("differ", !verdict.differences.is_empty())]) {
            *counts.entry(name).or_default() += usize::from(*is_true);
        }
    }
    for (kind, mut numbers) in by_kind {
        numbers.dedup();
        say(&format!("{kind}: {numbers:?}"));
    }
    let counts: Vec<String> = counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
    say(&format!("{} cases: {}", verdicts.len(), counts.join(", ")));
}
