//! Groups words into options and inputs, and gives each input its language.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::Path;

use super::options::{self, Match, Role};
use crate::support::os;
use crate::wrapper::settings;

/// One option with its values, or one input.
#[derive(Clone, Debug, PartialEq)]
pub struct Arg {
    pub role: Role,
    pub value: OsString,
    /// Its words on the command line. Empty if it comes from a variable or configuration file.
    pub words: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Hip,
    PreprocessedHip,
    /// Any other source that goes through the preprocessor.
    Host,
    /// Objects, libraries, assembly and preprocessed host code.
    Other,
}

impl Language {
    pub fn is_hip(self) -> bool {
        matches!(self, Language::Hip | Language::PreprocessedHip)
    }

    /// The meaning of `-x NAME`; `none` restores the guess by extension.
    pub fn named(name: &OsStr) -> Option<Language> {
        match os::bytes(name) {
            b"none" => None,
            b"hip" => Some(Language::Hip),
            b"hip-cpp-output" => Some(Language::PreprocessedHip),
            b"assembler" | b"ir" => Some(Language::Other),
            name if name.ends_with(b"cpp-output") => Some(Language::Other),
            _ => Some(Language::Host),
        }
    }

    pub fn of_file(path: &OsStr) -> Language {
        match extension(path) {
            b"hip" => Language::Hip,
            b"hipi" => Language::PreprocessedHip,
            b"c" | b"C" | b"cc" | b"CC" | b"cp" | b"cpp" | b"CPP" | b"cxx" | b"CXX" | b"c++" | b"C++" | b"cu"
            | b"cppm" | b"cl" | b"m" | b"mm" | b"M" | b"S" | b"h" | b"H" | b"hh" | b"hpp" | b"hxx" => Language::Host,
            _ => Language::Other,
        }
    }
}

pub fn extension(path: &OsStr) -> &[u8] {
    let name: &[u8] = os::bytes(Path::new(path).file_name().unwrap_or_default());
    name.iter().rposition(|&byte| byte == b'.').map_or(b"", |dot| &name[dot + 1..])
}

/// Whether a word names a compiler's input rather than a program.
pub fn looks_like_input(word: &OsStr) -> bool {
    let others: [&[u8]; 11] = [b"o", b"obj", b"a", b"lib", b"so", b"s", b"i", b"ii", b"bc", b"ll", b"cuh"];
    Language::of_file(word) != Language::Other || others.contains(&extension(word))
}

/// Options that mean nothing to the guard are left out. `Err` holds an option that lacks its value.
pub fn parse(words: &[OsString], cl: bool) -> Result<Vec<Arg>, OsString> {
    let mut args: Vec<Arg> = Vec::new();
    let mut rest: Option<Role> = None;
    let mut index: usize = 0;
    while let Some(given) = words.get(index) {
        let wrapped: Option<&[u8]> = if cl && rest.is_none() { unwrap_clang(given) } else { None };
        let word: &[u8] = wrapped.unwrap_or(os::bytes(given));
        let found: Match = match rest {
            Some(role) => whole(role),
            None if settings::split_flag(given).is_some() => whole(Role::GuardFlag),
            None => classify(word, cl && wrapped.is_none()),
        };
        let end: usize = index + 1 + found.following;
        let value: &[u8] = match words.get(index + 1..end).ok_or_else(|| given.clone())? {
            [] => &word[found.value_at..],
            [next, ..] => wrapped.and(unwrap_clang(next)).unwrap_or(os::bytes(next)),
        };
        match found.role {
            Role::EndOfOptions => rest = Some(Role::Input),
            Role::LinkerRest => rest = Some(Role::LinkerArgs),
            _ => {}
        }
        let arg = Arg { role: found.role, value: os::from_bytes(value), words: index..end };
        match preprocessor_dep_options(&arg) {
            Some(translated) => args.extend(translated),
            None if arg.role == Role::Other => {}
            None => args.push(arg),
        }
        index = end;
    }
    Ok(args)
}

fn whole(role: Role) -> Match {
    Match { role, value_at: 0, following: 0 }
}

/// clang-cl takes any GNU-style option as `/clang:OPTION`.
fn unwrap_clang(word: &OsStr) -> Option<&[u8]> {
    os::bytes(word).strip_prefix(b"-clang:").or(os::bytes(word).strip_prefix(b"/clang:"))
}

fn classify(word: &[u8], cl: bool) -> Match {
    if let Some(found) = cl.then(|| options::match_cl(word)).flatten() {
        return found;
    }
    match word {
        [] => whole(Role::Other),
        [b'-', _, ..] => options::match_gnu(word).unwrap_or(whole(Role::Other)),
        [b'/', ..] if cl && !looks_like_input(&os::from_bytes(word)) => whole(Role::Other),
        _ => whole(Role::Input),
    }
}

/// The depfile options that a `-Wp,` list stands for, if it holds nothing else that clang uses.
fn preprocessor_dep_options(arg: &Arg) -> Option<Vec<Arg>> {
    if arg.role != Role::Preprocessor {
        return None;
    }
    let make = |role: Role, value: &[u8]| Arg { role, value: os::from_bytes(value), words: arg.words.clone() };
    let parts: Vec<&[u8]> = os::bytes(&arg.value).split(|&byte| byte == b',').filter(|part| !part.is_empty()).collect();
    match parts[..] {
        // clang takes the file name only if it is the sole value, and drops the rest.
        [first @ (b"-MD" | b"-MMD"), ref rest @ ..] => {
            let mut found: Vec<Arg> = vec![make(Role::WriteDeps { system: first == b"-MD" }, b"")];
            if let [file] = rest {
                found.push(make(Role::DepFile, file));
            }
            Some(found)
        }
        [b"-MP"] => Some(vec![make(Role::DepPhony, b"")]),
        [b"-MT", target] => Some(vec![make(Role::DepExtraTarget, target)]),
        _ => None,
    }
}
