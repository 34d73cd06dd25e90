use proptest::prelude::*;

use super::seeded;
use crate::report::stats::BuildSummary;
use crate::report::text;
use crate::wrapper::build_log::{self, Line};

const ESCAPE: char = '\x1b';

fn line(reason: &str, size: u64) -> Line {
    let fields = serde_json::json!({
        "schema": 1, "kind": "hip-compile", "outcome": "guarded", "reason": reason, "code_before": size, "later": [],
    });
    serde_json::from_value(fields).unwrap()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_text_stays_in_its_line_and_damage_costs_only_that_line(
        written in prop::collection::vec((any::<String>(), any::<u64>()), 1..40),
        cut in 1..30_usize,
    ) {
        let lines: Vec<Line> = written.iter().map(|(reason, size)| line(&format!("{reason}\n{ESCAPE}"), *size)).collect();
        let torn = [&lines[0].to_bytes()[..cut], b"\n"].concat();
        let bytes: Vec<u8> = torn.into_iter().chain(lines.iter().flat_map(Line::to_bytes)).collect();
        let mut found = Vec::new();
        let damaged = build_log::read(&bytes[..], &mut |line| found.push(line)).unwrap();
        prop_assert_eq!((damaged.count, damaged.first), (1, Some(1)));
        prop_assert_eq!(&found, &lines);

        let mut summary = BuildSummary::new();
        found.into_iter().for_each(|line| summary.add(line));
        prop_assert!(!text::render(&summary.document()).contains(ESCAPE));
    }
}
