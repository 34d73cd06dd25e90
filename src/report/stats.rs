//! The summary of a build's record, which `run` and `stats` print.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::build_time::BuildTime;
use super::document::{Cell, Column, Document};
use crate::support::phrases::count;
use crate::support::size::{human, percent};
use crate::wrapper::build_log::{self, Cache, Kind, Line, Outcome};

/// How many different reasons of one kind are told apart. Further ones are counted together.
const MAX_REASONS: usize = 20;

/// The sums of a record. It is also what `stats --format json` prints.
#[derive(Default, Serialize)]
pub struct BuildSummary {
    schema: u32,
    /// Every line, HIP or not.
    pub commands: u64,
    pub hip_compiles: u64,
    guarded: u64,
    split: u64,
    parts: u64,
    cached_parts: u64,
    remote_parts: u64,
    cache_hits: u64,
    /// The compiles that went through a cache which does not say whether it had them.
    cache_unknown: u64,
    device_links: u64,
    failed: u64,
    /// The HIP compiles that got a depfile but no compression, by their reason.
    not_compressed: Reasons,
    /// Those that were to be split and were not.
    not_split: Reasons,
    /// Those that ran on this machine, at least in part, in spite of a launcher for others.
    not_remote: Reasons,
    /// The compiles by their sets of twins, and by why GPUs that might have been twins were not.
    twin_sets: Reasons,
    not_twins: Reasons,
    passed_on: Reasons,
    refused: Reasons,
    /// The commands that are no HIP compiles, by the reason for passing them on.
    other: Reasons,
    code_before: u64,
    code_after: u64,
    /// The compiles whose depfiles the guard wrote.
    depfiles: u64,
    headers_gained: u64,
    #[serde(flatten)]
    time: BuildTime,
}

#[derive(Default, Serialize)]
struct Reasons(BTreeMap<String, u64>);

impl BuildSummary {
    pub fn new() -> BuildSummary {
        BuildSummary { schema: build_log::SCHEMA, ..BuildSummary::default() }
    }

    pub fn add(&mut self, line: Line) {
        self.commands += 1;
        self.hip_compiles += u64::from(line.kind == Kind::HipCompile);
        for (sum, more) in [
            (&mut self.code_before, line.code_before),
            (&mut self.code_after, line.code_after),
            (&mut self.parts, line.parts),
            (&mut self.cached_parts, line.cached_parts),
            (&mut self.remote_parts, line.remote_parts),
            (&mut self.headers_gained, line.headers_gained.unwrap_or(0)),
        ] {
            *sum = sum.saturating_add(more);
        }
        self.depfiles += u64::from(line.headers_gained.is_some());
        self.split += u64::from(line.parts > 0);
        self.cache_hits += u64::from(line.cache == Some(Cache::Hit));
        self.cache_unknown += u64::from(line.cache == Some(Cache::Unknown));
        if line.kind != Kind::Other && matches!(line.outcome, Outcome::Guarded | Outcome::PassedOn) {
            self.time.add(&line);
            line.twins.twin_sets.iter().for_each(|set| self.twin_sets.add(Some(set.join(" = "))));
            line.twins.not_twins.into_iter().for_each(|reason| self.not_twins.add(Some(reason)));
            line.not_remote.into_iter().for_each(|reason| self.not_remote.add(Some(reason)));
            line.not_split.into_iter().for_each(|reason| self.not_split.add(Some(reason)));
        }
        match (line.kind, line.outcome) {
            (_, Outcome::Refused) => self.refused.add(line.reason),
            (_, Outcome::Failed) => self.failed += 1,
            (Kind::DeviceLink, Outcome::Guarded) => self.device_links += 1,
            (Kind::HipCompile, Outcome::Guarded) => {
                self.guarded += 1;
                if line.reason.is_some() {
                    self.not_compressed.add(line.reason);
                }
            }
            (Kind::HipCompile, Outcome::PassedOn) => self.passed_on.add(line.reason),
            (Kind::DeviceLink, Outcome::PassedOn) | (Kind::Other, _) => self.other.add(line.reason),
        }
    }

    /// Whether the guard saw no HIP compile, and no device link either.
    pub fn saw_no_hip(&self) -> bool {
        self.hip_compiles + self.device_links == 0
    }

    pub fn document(&self) -> Document {
        let mut document = Document::default();
        let mut rows = vec![(self.guarded, "HIP compiles guarded".to_owned())];
        rows.extend(self.not_compressed.rows("  of them not compressed"));
        rows.extend(self.not_split.rows("  of them not split"));
        rows.extend(self.not_remote.rows("  of them compiled on this machine"));
        rows.extend(self.twin_sets.rows("  of them with twins"));
        rows.extend(self.not_twins.rows("  of them with no twins"));
        let some = |number: u64, place: &str| if number > 0 { format!(", {number} {place}") } else { String::new() };
        let places = some(self.cached_parts, "from a cache") + &some(self.remote_parts, "remote");
        let sometimes = [
            (self.split, format!("  of them split, into {}{places}", count(self.parts, "part"))),
            (self.cache_hits, "  of them served by a cache".to_owned()),
            (self.cache_unknown, "  of them through a cache that does not say whether it served them".to_owned()),
            (self.device_links, "device links guarded".to_owned()),
            (self.failed, "commands failed".to_owned()),
        ];
        rows.extend(sometimes.into_iter().filter(|(number, _)| *number > 0));
        rows.extend(self.refused.rows("commands refused"));
        rows.extend(self.passed_on.rows("HIP compiles passed on"));
        rows.extend(self.other.rows("other commands passed on"));
        let cells = rows.into_iter().map(|(number, text)| vec![Cell::Count(number), Cell::Text(text)]);
        document.table(&[Column::Number("Count"), Column::Text("What hipcc-guard did")], cells.collect());
        let sentences = [self.code_sentence(), self.depfile_sentence()];
        if sentences.iter().any(Option::is_some) {
            document.paragraph(sentences.into_iter().flatten().collect::<Vec<_>>().join(" "));
        }
        self.time.add_to(&mut document);
        document
    }

    fn code_sentence(&self) -> Option<String> {
        let BuildSummary { code_before: before, code_after: after, .. } = *self;
        let share = percent(after, before);
        (before > 0).then(|| format!("GPU code: {} before, {} after ({share}).", human(before), human(after)))
    }

    fn depfile_sentence(&self) -> Option<String> {
        let gained = count(self.headers_gained, "header");
        (self.depfiles > 0).then(|| format!("Depfiles: {} written, which gained {gained}.", self.depfiles))
    }
}

impl Reasons {
    fn add(&mut self, reason: Option<String>) {
        let reason = reason.filter(|reason| self.0.len() < MAX_REASONS || self.0.contains_key(reason));
        *self.0.entry(reason.unwrap_or_else(|| "for other reasons".to_owned())).or_default() += 1;
    }

    /// A count and a text for each reason, the commonest first.
    fn rows(&self, what: &str) -> Vec<(u64, String)> {
        let mut rows: Vec<_> = self.0.iter().map(|(reason, &number)| (number, format!("{what}: {reason}"))).collect();
        rows.sort_by_key(|(number, _)| Reverse(*number));
        rows
    }
}
