//! Tests of the pure parts. They need no compiler, and run on Windows too.

mod archives;
mod bundles;
mod kpack;
mod planning;
mod preprocessed;
mod proof;
mod record;
mod release;
#[cfg(target_os = "linux")]
mod search_path;
mod tensile;
mod text;

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x6869_7063), failure_persistence: None, ..Config::default() }
}
