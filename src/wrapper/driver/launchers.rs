//! The programs that may stand in front of a compiler, and how many words each of them takes.

use std::ffi::{OsStr, OsString};

use crate::support::os;

const CACHES: [&str; 6] = ["ccache", "sccache", "buildcache", "cachepot", "distcc", "icecc"];
const SCHEDULERS: [&str; 7] = ["nice", "ionice", "time", "timeout", "taskset", "chrt", "stdbuf"];

/// What a launcher does with the command that follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Runs it once, unchanged, as `nice` does.
    Schedules,
    /// Runs it in another folder or environment, as `env` does.
    ChangesContext,
    /// Is needed to run it at all, as `wine` is.
    Emulates,
    /// May preprocess it, or answer it without running it.
    Caches,
    /// Runs it and other tools beside it, as CMake does for clang-tidy.
    Observes,
    Unknown,
}

/// One launcher with its own arguments. Each word of an unknown one counts as a launcher by itself.
pub struct Launcher<'a> {
    pub effect: Effect,
    pub words: &'a [OsString],
}

/// Reads all of `words` as launchers.
pub fn read(mut words: &[OsString]) -> impl Iterator<Item = Launcher<'_>> {
    std::iter::from_fn(move || {
        let (program, args) = words.split_first()?;
        let (effect, own_args) = classify(program, args);
        let (own, rest) = words.split_at(words.len().min(1 + own_args));
        words = rest;
        Some(Launcher { effect, words: own })
    })
}

/// A program's effect, and how many of `args` are its own.
fn classify(program: &OsStr, args: &[OsString]) -> (Effect, usize) {
    let leading = |is_own: fn(&OsStr) -> bool| args.iter().take_while(|word| is_own(word)).count();
    let arg = |index: usize| args.get(index).map(os::bytes).unwrap_or_default();
    let up_to_dashes = || args.iter().position(|word| word == "--").map(|at| (Effect::Observes, at + 1));
    let name = os::program_name(program);
    let known = match (name.as_str(), arg(0), arg(1)) {
        (name, ..) if CACHES.contains(&name) => Some((Effect::Caches, leading(is_assignment))),
        (name, ..) if SCHEDULERS.contains(&name) => Some((Effect::Schedules, leading(is_option_or_number))),
        ("wine", ..) => Some((Effect::Emulates, 0)),
        ("env", ..) => env_arguments(args).map(|count| (Effect::ChangesContext, count)),
        ("cmake", b"-E", b"env") => env_arguments(&args[2..]).map(|count| (Effect::ChangesContext, 2 + count)),
        ("cmake", b"-E", b"chdir") => Some((Effect::ChangesContext, 3)),
        ("cmake", b"-E", b"time") => Some((Effect::Schedules, 2)),
        ("cmake" | "ctest", ..) => up_to_dashes(),
        _ => None,
    };
    known.unwrap_or((Effect::Unknown, 0))
}

/// How many words are the options and assignments of `env` or `cmake -E env`. `None` if the command
/// itself may be hidden in one of them.
fn env_arguments(args: &[OsString]) -> Option<usize> {
    let mut count = 0;
    while let Some(word) = args.get(count) {
        count += match os::bytes(word) {
            b"-u" | b"-C" | b"--unset" | b"--chdir" | b"--modify" => 2,
            bytes if bytes.starts_with(b"-S") || bytes.starts_with(b"--split") => return None,
            _ if is_option(word) || is_assignment(word) => 1,
            _ => break,
        };
    }
    Some(count)
}

pub fn is_guard(program: &OsStr) -> bool {
    matches!(&*os::program_name(program), "hipcc-guard" | "hip-guard")
}

pub fn is_cache(program: &OsStr) -> bool {
    CACHES.contains(&&*os::program_name(program))
}

pub fn is_option(word: &OsStr) -> bool {
    os::bytes(word).starts_with(b"-")
}

fn is_option_or_number(word: &OsStr) -> bool {
    is_option(word) || os::bytes(word).first().is_some_and(u8::is_ascii_digit)
}

/// Whether the word is `NAME=value`, as `env` and ccache take it.
pub fn is_assignment(word: &OsStr) -> bool {
    let name = os::bytes(word).iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    name > 0 && os::bytes(word).get(name) == Some(&b'=')
}
