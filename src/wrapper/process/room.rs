//! How many compilers the user wants at once, and whether the memory holds one more.

use std::ffi::OsString;

use bstr::ByteSlice;

use super::{ancestors, platform};
use crate::support::env::Env;
use crate::support::{os, threads};

/// What a compiler is taken to need, with a wide margin: ggml-hip's mmq units take a fifth of it.
const MEMORY_PER_JOB: u64 = 1536 << 20;

/// How many jobs may run where there is no jobserver: one for each core, or fewer if ninja or make was told so.
pub fn jobs_wanted(env: &Env) -> usize {
    let ninja = ancestors::nearest().find(|ancestor| os::program_name(&ancestor.program) == "ninja");
    let told = match ninja {
        Some(ninja) => jobs_option(&ninja.args),
        None if env.has("MAKELEVEL") => Some(jobs_of_make(env)),
        None => None,
    };
    told.unwrap_or(usize::MAX).min(threads::cores())
}

/// Without `-j`, make runs one job, and it leaves a `-j1` out of its variable or not, by its version.
fn jobs_of_make(env: &Env) -> usize {
    let flags = os::bytes(env.get("MAKEFLAGS").unwrap_or_default());
    let words: Vec<OsString> = flags.fields_with(|letter| letter == ' ').map(os::from_bytes).collect();
    jobs_option(&words).unwrap_or(1)
}

/// The number of the last `-j` before any `--`. With no number, or with zero, it sets no limit.
fn jobs_option(words: &[OsString]) -> Option<usize> {
    let options: Vec<&str> = words.iter().filter_map(|word| word.to_str()).take_while(|word| *word != "--").collect();
    let at = options.iter().rposition(|word| word.starts_with("-j"))?;
    let number = if options[at] == "-j" { options.get(at + 1).copied() } else { options[at].strip_prefix("-j") };
    Some(number.and_then(|number| number.parse().ok()).filter(|&jobs| jobs > 0).unwrap_or(usize::MAX))
}

/// Whether there is memory for one more job beside those that are running, which may all have only just begun.
pub fn has_memory_beside(running: usize) -> bool {
    platform::available_memory() / MEMORY_PER_JOB > running as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_jobs_is_read_as_make_and_ninja_spell_it() {
        let of_make = |flags: &str| jobs_of_make(&Env(vec![("MAKEFLAGS".into(), flags.into())]));
        assert_eq!(["", "ks", " -j1", "k -j4 --jobserver-auth=3,4", "s -- A=-j9 -j9"].map(of_make), [1, 1, 1, 4, 1]);
        assert_eq!(of_make(" -j --no-print-directory"), usize::MAX);
        let of_ninja = |line: &str| jobs_option(&Vec::from_iter(line.split(' ').map(OsString::from)));
        assert_eq!(
            ["-C build", "-j 2 all", "-j8 -j3", "-j0"].map(of_ninja),
            [None, Some(2), Some(3), Some(usize::MAX)]
        );
    }
}
