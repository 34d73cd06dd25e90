//! Runs seeded cases bare and guarded, and compares what they did: single commands, commands with twins, and
//! histories through caches.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `DIFFERENTIAL_CASES` | how many cases to run; by default a quick sample |
//! | `DIFFERENTIAL_SEED` | another set of cases |
//! | `DIFFERENTIAL_CASE` | only these cases, by number, with commas between; each that fails is reduced |
//! | `DIFFERENTIAL_GUARD` | the absolute path of another build of the guard to test, with `hip-guard` beside it |

#![cfg(target_os = "linux")]

mod case;
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod contents;
mod dimension;
mod generate;
mod history;
mod run;
mod twins;
mod verdict;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::{env, thread};

use crate::case::Case;
use crate::common::{BUILT_GUARD, ROCM_7, System, has, say};
use crate::dimension::{Choices, Dimension};
use crate::history::History;
use crate::verdict::Verdict;

#[test]
fn guarded_commands_do_what_bare_ones_do() {
    let suite = Suite {
        dimensions: &generate::DIMENSIONS,
        tools: &["clang++-19", "clang++-22", "clang-cl-19", "clang-cl-22", "ccache", "cmake"],
        quick_sample: 80,
        system: |case: &Case| case.system,
        judge: compare::judge,
        reproduction: Case::reproduction,
    };
    suite.run();
}

#[test]
fn twins_get_the_code_that_bare_commands_give_them() {
    let suite = Suite {
        dimensions: &twins::DIMENSIONS,
        tools: &["clang++-19", "clang++-22", "clang-cl-19", "clang-cl-22", "ccache", "cmake", "rocm/bin"],
        quick_sample: 30,
        system: |case: &Case| case.system,
        judge: compare::judge,
        reproduction: Case::reproduction,
    };
    suite.run();
}

#[test]
fn histories_through_caches_end_as_fresh_compiles_do() {
    let suite = Suite {
        dimensions: &history::DIMENSIONS,
        tools: &["clang++-19", "clang++-22", "ccache", "recent/bin/ccache", "recent/bin/sccache"],
        quick_sample: 40,
        system: |history: &History| history.system,
        judge: History::judge,
        reproduction: History::script,
    };
    suite.run();
}

/// One kind of case. Its functions take the path of the guard.
struct Suite<Case: 'static> {
    dimensions: &'static [Dimension<Case>],
    tools: &'static [&'static str],
    quick_sample: u64,
    system: fn(&Case) -> System,
    judge: fn(&Case, &str) -> Verdict,
    /// A script that shows the case again.
    reproduction: fn(&Case, &str) -> String,
}

impl<Case: Default> Suite<Case> {
    fn run(&self) {
        if !self.tools.iter().all(|tool| has(tool)) {
            return;
        }
        let guard = env::var("DIFFERENTIAL_GUARD").unwrap_or(BUILT_GUARD.to_owned());
        let seed = number_in("DIFFERENTIAL_SEED").unwrap_or(1);
        let chosen = env::var("DIFFERENTIAL_CASE").ok();
        let mut numbers: Vec<u64> = match &chosen {
            Some(list) => list.split(',').map(|number| number.parse().expect("DIFFERENTIAL_CASE")).collect(),
            None => (0..number_in("DIFFERENTIAL_CASES").unwrap_or(self.quick_sample)).collect(),
        };
        let choices_of = |number| dimension::choose(self.dimensions, seed, number);
        if !has(ROCM_7) {
            numbers.retain(|&number| (self.system)(&self.build(&choices_of(number))) == System::Host);
        }

        let verdicts = on_all_cores(numbers, |number| {
            let mut choices = choices_of(number);
            let mut verdict = (self.judge)(&self.build(&choices), &guard);
            if !verdict.differences.is_empty() {
                if chosen.is_some() {
                    self.reduce(&mut choices, &mut verdict, &guard);
                }
                let lines: String =
                    verdict.differences.iter().map(|it| format!("# {}: {}\n", it.kind, it.detail)).collect();
                let case = self.build(&choices);
                let (system, script) = ((self.system)(&case), (self.reproduction)(&case, &guard));
                say(&format!("### DIFFERENTIAL_SEED={seed} DIFFERENTIAL_CASE={number}, {system:?}\n{lines}{script}\n"));
            }
            verdict
        });
        verdict::summarize(&verdicts);
        let is_right = |verdict: &Verdict| verdict.differences.is_empty();
        assert!(verdicts.values().all(is_right), "the guard did wrong in the cases above");
    }

    fn build(&self, choices: &Choices) -> Case {
        dimension::build(self.dimensions, choices)
    }

    /// Makes each choice of a failing case the plainest, where its first kind of difference stays.
    fn reduce(&self, choices: &mut Choices, verdict: &mut Verdict, guard: &str) {
        let kind = verdict.differences[0].kind;
        for dimension in (0..choices.len()).rev() {
            if choices[dimension] == 0 {
                continue;
            }
            let mut plainer = choices.clone();
            plainer[dimension] = 0;
            let new = (self.judge)(&self.build(&plainer), guard);
            if new.differences.iter().any(|difference| difference.kind == kind) {
                (*choices, *verdict) = (plainer, new);
            }
        }
    }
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
