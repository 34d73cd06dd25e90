//! The programs at the front of a command: launchers, caches and the compiler, told apart by name.

use std::ffi::{OsStr, OsString};

use super::language::looks_like_input;
use crate::support::os;

const CACHES: [&str; 6] = ["ccache", "sccache", "buildcache", "cachepot", "distcc", "icecc"];
/// Launchers that run their command once, unchanged.
const TRANSPARENT: [&str; 9] = ["env", "nice", "ionice", "time", "timeout", "taskset", "chrt", "stdbuf", "wine"];

/// The kind of compiler, by its name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Also any compiler whose name says nothing.
    Clang,
    ClangCl,
    Hipcc,
    /// GCC, nvcc or MSVC.
    Foreign,
}

/// What the launchers may do with the command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LauncherKind {
    /// Run it, and no more.
    Transparent,
    /// ccache, directly in front of the compiler.
    Ccache,
    /// Anything, such as preprocess it or answer from a cache.
    Opaque,
}

/// The words of a command up to its compiler.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    /// Every word before the compiler.
    pub launchers: Vec<OsString>,
    pub compiler: OsString,
}

impl Chain {
    /// Splits a command into its chain and the compiler's arguments.
    pub fn split(words: &[OsString]) -> Option<(Chain, &[OsString])> {
        if words.is_empty() {
            return None;
        }
        let at = named_compiler(words).unwrap_or_else(|| unnamed_compiler(words));
        Some((Chain { launchers: words[..at].to_vec(), compiler: words[at].clone() }, &words[at + 1..]))
    }

    pub fn family(&self) -> Family {
        family_of(&self.compiler).unwrap_or(Family::Clang)
    }

    pub fn launcher_kind(&self) -> LauncherKind {
        let is_harmless =
            |word: &OsStr| is_transparent(word) || is_assignment(word) || is_option(word) || is_number(word);
        let others: Vec<&OsString> = self.launchers.iter().filter(|word| !is_harmless(word)).collect();
        let last_program = self.launchers.iter().rfind(|word| !is_assignment(word));
        match others[..] {
            [] => LauncherKind::Transparent,
            [only] if Some(only) == last_program && os::program_name(only) == "ccache" => LauncherKind::Ccache,
            _ => LauncherKind::Opaque,
        }
    }

    /// The compiler with only the launchers that it needs in order to run the same way.
    pub fn direct(&self) -> Chain {
        let sets_context: bool = match &self.launchers[..] {
            [_cmake, mode, tool, ..] if mode == "-E" => tool == "env",
            [first, ..] => matches!(&*os::program_name(first), "env" | "wine"),
            [] => false,
        };
        let needed = self.launchers.iter().take_while(|word| sets_context && !is_cache(word));
        Chain { launchers: needed.cloned().collect(), compiler: self.compiler.clone() }
    }

    pub fn words(&self) -> impl Iterator<Item = &OsString> {
        self.launchers.iter().chain([&self.compiler])
    }
}

/// The first word with a compiler's name, unless the compiler's own arguments have begun by then.
fn named_compiler(words: &[OsString]) -> Option<usize> {
    let is_argument = |word: &OsString| word == "-c" || word == "-o" || os::bytes(word).starts_with(b"@");
    // `ctest --launch` and `cmake -E` name files before their `--`.
    let start: usize = match words.first().map(os::program_name).as_deref() {
        Some("cmake" | "ctest") => words.iter().position(|word| word == "--").map_or(0, |dashes| dashes + 1),
        _ => 0,
    };
    let leading = words[start..].iter().take_while(|word| !is_argument(word) && !looks_like_input(word));
    let mut previous: Option<&OsString> = None;
    for (index, word) in leading.enumerate() {
        let is_value: bool =
            previous.is_some_and(|option| matches!(os::bytes(option), b"-I" | b"-L" | b"-B" | b"-isystem"));
        if !is_value && !is_option(word) && !is_assignment(word) && family_of(word).is_some() {
            return Some(start + index);
        }
        previous = Some(word);
    }
    (start > 0 && start < words.len()).then_some(start)
}

/// Where a compiler with an unknown name stands: after the launchers that the guard knows.
fn unnamed_compiler(words: &[OsString]) -> usize {
    let is_launcher = |word: &OsStr| is_cache(word) || is_transparent(word) || is_assignment(word);
    match words.iter().position(|word| !is_launcher(word)) {
        Some(at) if !is_option(&words[at]) && !looks_like_input(&words[at]) => at,
        // `ccache -s` and `nice -n 5 cc-wrapper` have no compiler that can be told.
        _ => 0,
    }
}

/// Goes by the name without a version at its end or a target at its start.
fn family_of(program: &OsStr) -> Option<Family> {
    let name: String = os::program_name(program);
    let name: &str = name.trim_end_matches(|character: char| character.is_ascii_digit() || "-.".contains(character));
    let ends = |names: &[&str]| {
        names.iter().any(|end| name.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('-')))
    };
    if ends(&["hipcc", "hipcc.pl", "hipcc.bin"]) {
        Some(Family::Hipcc)
    } else if ends(&["clang-cl", "amdclang-cl", "icx-cl", "dpcpp-cl"]) || (cfg!(windows) && name == "icx") {
        Some(Family::ClangCl)
    } else if ends(&["clang", "clang++", "amdclang", "amdclang++", "icx", "icpx", "dpcpp", "cc", "c++", "hip-guard"]) {
        Some(Family::Clang)
    } else if ends(&["gcc", "g++", "nvcc", "nvc++", "gfortran"]) || name == "cl" {
        Some(Family::Foreign)
    } else {
        None
    }
}

pub fn is_guard(program: &OsStr) -> bool {
    matches!(&*os::program_name(program), "hipcc-guard" | "hip-guard")
}

pub fn is_cache(program: &OsStr) -> bool {
    CACHES.contains(&&*os::program_name(program))
}

fn is_transparent(program: &OsStr) -> bool {
    TRANSPARENT.contains(&&*os::program_name(program))
}

fn is_option(word: &OsStr) -> bool {
    os::bytes(word).starts_with(b"-")
}

fn is_number(word: &OsStr) -> bool {
    os::bytes(word).first().is_some_and(u8::is_ascii_digit)
}

/// Whether the word is `NAME=value`, as `env` and ccache take it.
fn is_assignment(word: &OsStr) -> bool {
    let name: usize = os::bytes(word).iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    name > 0 && os::bytes(word).get(name) == Some(&b'=')
}
