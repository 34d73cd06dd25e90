//! The programs at the front of a command: launchers, caches and the compiler, told apart by name.

use std::ffi::{OsStr, OsString};

use super::parse::looks_like_input;
use crate::support::os;

/// The launchers that are known by their name alone. A test holds cmake/HipccGuardPrograms.cmake against it.
const LAUNCHERS: [(Effect, &[&str]); 4] = [
    (Effect::Caches, &["ccache", "sccache", "buildcache", "cachepot", "distcc", "icecc", "recc"]),
    (Effect::Schedules, &["nice", "ionice", "time", "timeout", "taskset", "chrt", "stdbuf", "nohup"]),
    (Effect::ChangesContext, &["env"]),
    (Effect::Emulates, &["wine"]),
];

/// What a launcher does with the command that follows it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    /// Runs it once, unchanged, as `nice` does.
    Schedules,
    /// Runs it in another directory or environment, as `env` does.
    ChangesContext,
    /// Is needed to run it at all, as `wine` is.
    Emulates,
    /// May preprocess it, or answer it without running it.
    Caches,
    /// Runs it and other tools beside it, as CMake does for clang-tidy.
    Observes,
    Unknown,
}

/// The words of a command up to the compiler's arguments.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chain {
    /// Every word before the compiler.
    pub launchers: Vec<OsString>,
    pub compiler: OsString,
    /// Words after the compiler that an unknown launcher may take for itself, as Kokkos' takes two more compilers.
    pub launcher_args: Vec<OsString>,
}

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

impl Chain {
    /// A compiler with no launcher.
    pub fn bare(compiler: impl Into<OsString>) -> Chain {
        Chain { compiler: compiler.into(), ..Chain::default() }
    }

    /// The same compiler behind other launchers.
    pub fn behind(&self, launchers: Vec<OsString>) -> Chain {
        Chain { launchers, ..self.clone() }
    }

    /// Splits a command into its chain and the compiler's arguments.
    pub fn split(words: &[OsString]) -> Option<(Chain, &[OsString])> {
        let known = read_launchers(words).take_while(|launcher| launcher.effect != Effect::Unknown);
        let start: usize = known.map(|launcher| launcher.words.len()).sum();
        let at = match (named_compiler(&words[start..]), words.get(start)) {
            (Some(index), _) => start + index,
            (None, Some(word)) if !is_option(word) && !looks_like_input(word) => start,
            // `ccache -s` has no compiler.
            (None, _) => 0,
        };
        let (compiler, rest) = words[at..].split_first()?;
        let has_unknown_launcher = at > start;
        let own = rest.iter().take_while(|word| has_unknown_launcher && !is_option(word) && !begins_arguments(word));
        let (launcher_args, args) = rest.split_at(own.count());
        let launchers = words[..at].to_vec();
        Some((Chain { launchers, compiler: compiler.clone(), launcher_args: launcher_args.to_vec() }, args))
    }

    pub fn family(&self) -> Family {
        Family::of(&self.compiler).unwrap_or(Family::Clang)
    }

    pub fn launcher_kind(&self) -> LauncherKind {
        let is_harmless = |launcher: &Launcher| {
            matches!(launcher.effect, Effect::Schedules | Effect::ChangesContext | Effect::Emulates)
        };
        // A setting among ccache's arguments wins over the variables by which it is made to call the guard back.
        let overrides_variable = |word: &OsString| {
            ["prefix_command", "depend_mode"].iter().any(|name| os::bytes(word).starts_with(name.as_bytes()))
        };
        let calls_back =
            |words: &[OsString]| os::program_name(&words[0]) == "ccache" && !words.iter().any(overrides_variable);
        match &read_launchers(&self.launchers).skip_while(is_harmless).collect::<Vec<_>>()[..] {
            [] => LauncherKind::Transparent,
            [only] if calls_back(only.words) => LauncherKind::Ccache,
            _ => LauncherKind::Opaque,
        }
    }

    /// The compiler with only the launchers that it needs in order to run the same way. That includes
    /// any that the guard does not know, since they may change the directory or the environment.
    pub fn direct(&self) -> Chain {
        let is_needed = |effect| matches!(effect, Effect::ChangesContext | Effect::Emulates | Effect::Unknown);
        if read_launchers(&self.launchers).any(|launcher| is_needed(launcher.effect)) {
            // What looks like an unknown launcher may be the argument of a scheduler, so those stay too.
            self.without(&[Effect::Caches, Effect::Observes])
        } else {
            Chain::bare(&self.compiler)
        }
    }

    pub fn has_cache(&self) -> bool {
        self.launchers.iter().any(|word| is_cache(word))
    }

    pub fn without_caches(&self) -> Chain {
        self.without(&[Effect::Caches])
    }

    fn without(&self, effects: &[Effect]) -> Chain {
        let kept = read_launchers(&self.launchers).filter(|launcher| !effects.contains(&launcher.effect));
        self.behind(kept.flat_map(|launcher| launcher.words).cloned().collect())
    }

    /// The number of words up to the end of the last launcher that changes the directory or environment,
    /// among those at the front that only run their command.
    pub fn end_of_context_changes(&self) -> Option<usize> {
        let mut length = 0;
        let mut end = None;
        for launcher in read_launchers(&self.launchers) {
            length += launcher.words.len();
            match launcher.effect {
                Effect::ChangesContext => end = Some(length),
                Effect::Schedules => {}
                _ => break,
            }
        }
        end
    }

    pub fn words(&self) -> impl Iterator<Item = &OsString> {
        self.launchers.iter().chain([&self.compiler]).chain(&self.launcher_args)
    }
}

/// Whether the word shows that the compiler's own arguments have begun.
fn begins_arguments(word: &OsStr) -> bool {
    word == "-c" || word == "-o" || os::bytes(word).starts_with(b"@") || looks_like_input(word)
}

/// The first word with a compiler's name, unless the compiler's own arguments have begun by then. Of several such
/// words in a row, it is the first that may compile HIP.
fn named_compiler(words: &[OsString]) -> Option<usize> {
    let mut previous: &[u8] = b"";
    for (index, word) in words.iter().take_while(|word| !begins_arguments(word)).enumerate() {
        let is_value = matches!(previous, b"-I" | b"-L" | b"-B" | b"-isystem");
        if !is_value && !is_option(word) && !is_assignment(word) && Family::of(word).is_some() {
            let mut in_a_row = words[index..].iter().map_while(|word| Family::of(word).filter(|_| !is_option(word)));
            let is_behind_launcher = index > 0;
            return Some(index + in_a_row.position(|it| is_behind_launcher && it != Family::Foreign).unwrap_or(0));
        }
        previous = os::bytes(word);
    }
    None
}

impl Family {
    /// `None` for a name that is no compiler's. It goes by the name without a version at its end or a target at its
    /// start.
    pub fn of(program: &OsStr) -> Option<Family> {
        let name = os::program_name(program);
        let name = name.trim_end_matches(|character: char| character.is_ascii_digit() || "-.".contains(character));
        let ends = |names: &[&str]| {
            names.iter().any(|end| name.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('-')))
        };
        if ends(&["hipcc", "hipcc.pl", "hipcc.bin"]) {
            Some(Family::Hipcc)
        } else if ends(&["clang-cl", "amdclang-cl", "icx-cl", "dpcpp-cl"]) || (cfg!(windows) && name == "icx") {
            Some(Family::ClangCl)
        } else if ends(&[
            "clang",
            "clang++",
            "amdclang",
            "amdclang++",
            "icx",
            "icpx",
            "dpcpp",
            "cc",
            "c++",
            "hip-guard",
        ]) {
            Some(Family::Clang)
        } else if ends(&["gcc", "g++", "nvcc", "nvc++", "gfortran"]) || name == "cl" {
            Some(Family::Foreign)
        } else {
            None
        }
    }
}

/// One launcher with its own arguments. Each word of an unknown one counts as a launcher by itself.
struct Launcher<'a> {
    effect: Effect,
    words: &'a [OsString],
}

/// Reads all of `words` as launchers.
fn read_launchers(mut words: &[OsString]) -> impl Iterator<Item = Launcher<'_>> {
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
    let known = match (effect_of(&name), name.as_str(), arg(0), arg(1)) {
        (Effect::Caches, ..) => Some((Effect::Caches, leading(is_assignment))),
        (Effect::Schedules, ..) => Some((Effect::Schedules, leading(is_option_or_number))),
        (Effect::Emulates, ..) => Some((Effect::Emulates, 0)),
        (Effect::ChangesContext, ..) => env_arguments(args).map(|count| (Effect::ChangesContext, count)),
        (_, "cmake", b"-E", b"env") => env_arguments(&args[2..]).map(|count| (Effect::ChangesContext, 2 + count)),
        (_, "cmake", b"-E", b"chdir") => Some((Effect::ChangesContext, 3)),
        (_, "cmake", b"-E", b"time") => Some((Effect::Schedules, 2)),
        (_, "cmake" | "ctest", ..) => up_to_dashes(),
        _ => None,
    };
    known.unwrap_or((Effect::Unknown, 0))
}

fn effect_of(name: &str) -> Effect {
    LAUNCHERS.iter().find(|(_, names)| names.contains(&name)).map_or(Effect::Unknown, |(effect, _)| *effect)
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
    effect_of(&os::program_name(program)) == Effect::Caches
}

fn is_option(word: &OsStr) -> bool {
    os::bytes(word).starts_with(b"-")
}

fn is_option_or_number(word: &OsStr) -> bool {
    is_option(word) || os::bytes(word).first().is_some_and(u8::is_ascii_digit)
}

/// Whether the word is `NAME=value`, as `env` and ccache take it.
fn is_assignment(word: &OsStr) -> bool {
    let name = os::bytes(word).iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    name > 0 && os::bytes(word).get(name) == Some(&b'=')
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::wrapper::cmake::list_in_module;

    #[test]
    fn the_cmake_files_know_the_same_launchers() {
        let names = |effects: [Effect; 2]| -> BTreeSet<String> {
            let rows = LAUNCHERS.iter().filter(|(effect, _)| effects.contains(effect));
            rows.flat_map(|(_, names)| names.iter().map(|name| name.to_string())).collect()
        };
        let module = include_str!("../../../cmake/HipccGuardPrograms.cmake");
        // CMake puts the guard behind the first kind, and in front of the second.
        assert_eq!(list_in_module(module, "launcher"), names([Effect::Schedules, Effect::ChangesContext]));
        assert_eq!(list_in_module(module, "cache"), names([Effect::Caches, Effect::Emulates]));
    }

    #[test]
    fn nohup_only_runs_its_command() {
        let words = ["nohup", "ccache", "my-cc", "-c", "k.hip"].map(OsString::from);
        let (chain, _) = Chain::split(&words).unwrap();
        assert_eq!((chain.launcher_kind(), chain.compiler), (LauncherKind::Ccache, "my-cc".into()));
    }
}
