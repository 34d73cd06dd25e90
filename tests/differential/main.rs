//! Runs seeded combinations of compiler commands bare and guarded, and compares what they did.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `DIFFERENTIAL_CASES` | how many cases to run; by default a quick sample |
//! | `DIFFERENTIAL_SEED` | another set of cases |
//! | `DIFFERENTIAL_CASE` | only these cases, by number, with commas between; each that fails is reduced |
//! | `DIFFERENTIAL_GUARD` | the absolute path of another build of the guard to test |

#![cfg(target_os = "linux")]

mod case;
mod compare;
mod contents;
mod generate;
mod run;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Mutex;
use std::{env, io, thread};

use crate::compare::{Verdict, judge};
use crate::generate::Choices;

const BUILT_GUARD: &str = env!("CARGO_BIN_EXE_hipcc-guard");
const QUICK_SAMPLE: u64 = 80;
const TOOLS: [&str; 6] = ["clang++-19", "clang++-22", "clang-cl-19", "clang-cl-22", "ccache", "cmake"];

#[test]
fn guarded_commands_do_what_bare_ones_do() {
    if let Some(tool) = TOOLS.iter().find(|tool| which::which(tool).is_err()) {
        assert!(env::var_os("CI").is_none(), "{tool} is missing; run scripts/setup test");
        return say(&format!("SKIPPED the differential test: {tool} is missing"));
    }
    let guard = env::var("DIFFERENTIAL_GUARD").unwrap_or(BUILT_GUARD.to_owned());
    let seed = number_in("DIFFERENTIAL_SEED").unwrap_or(1);
    let chosen = env::var("DIFFERENTIAL_CASE").ok();
    let numbers: Vec<u64> = match &chosen {
        Some(list) => list.split(',').map(|number| number.parse().expect("DIFFERENTIAL_CASE")).collect(),
        None => (0..number_in("DIFFERENTIAL_CASES").unwrap_or(QUICK_SAMPLE)).collect(),
    };

    let verdicts = on_all_cores(numbers, |number| {
        let mut choices = generate::choose(seed, number);
        let mut verdict = judge(&generate::build(&choices), &guard);
        if !verdict.differences.is_empty() {
            if chosen.is_some() {
                reduce(&mut choices, &mut verdict, &guard);
            }
            let lines: String =
                verdict.differences.iter().map(|it| format!("# {}: {}\n", it.kind, it.detail)).collect();
            let script = generate::build(&choices).reproduction(&guard);
            say(&format!("### DIFFERENTIAL_SEED={seed} DIFFERENTIAL_CASE={number}\n{lines}{script}\n"));
        }
        verdict
    });
    summarize(&verdicts);
    assert!(verdicts.values().all(|verdict| verdict.differences.is_empty()), "the guard did wrong in the cases above");
}

fn number_in(variable: &str) -> Option<u64> {
    env::var(variable).ok().map(|text| text.parse().expect(variable))
}

fn on_all_cores(numbers: Vec<u64>, work: impl Fn(u64) -> Verdict + Sync) -> BTreeMap<u64, Verdict> {
    let waiting = Mutex::new(numbers.into_iter());
    let take_next = || waiting.lock().unwrap().next();
    let verdicts = Mutex::new(BTreeMap::new());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(number) = take_next() {
                    let verdict = work(number);
                    verdicts.lock().unwrap().insert(number, verdict);
                }
            });
        }
    });
    verdicts.into_inner().unwrap()
}

/// Makes each choice of a failing case the plainest, where its first kind of difference stays.
fn reduce(choices: &mut Choices, verdict: &mut Verdict, guard: &str) {
    let kind = verdict.differences[0].kind;
    for dimension in (0..choices.len()).rev() {
        if choices[dimension] == 0 {
            continue;
        }
        let mut plainer = *choices;
        plainer[dimension] = 0;
        let new = judge(&generate::build(&plainer), guard);
        if new.differences.iter().any(|difference| difference.kind == kind) {
            (*choices, *verdict) = (plainer, new);
        }
    }
}

/// Lists the cases by kind of difference, and says how many were excused or compiled nothing.
fn summarize(verdicts: &BTreeMap<u64, Verdict>) {
    let mut by_kind: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    for (number, verdict) in verdicts {
        for difference in &verdict.differences {
            by_kind.entry(difference.kind).or_default().push(*number);
        }
    }
    for (kind, mut numbers) in by_kind {
        numbers.dedup();
        say(&format!("{kind}: {numbers:?}"));
    }
    let count = |test: fn(&Verdict) -> bool| verdicts.values().filter(|verdict| test(verdict)).count();
    say(&format!(
        "{} cases: {} succeed bare, {} get a notice from the guard, {} differ",
        verdicts.len(),
        count(|verdict| verdict.bare_succeeded),
        count(|verdict| verdict.gave_notice),
        count(|verdict| !verdict.differences.is_empty()),
    ));
}

/// Prints at once, and not through `eprintln`, which the test harness would hold back.
fn say(text: &str) {
    io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}
