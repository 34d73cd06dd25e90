//! Groups the words of a command line, or of a variable that adds to it, into options and inputs, and tells the
//! language of an input.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::Path;

use bstr::ByteSlice;

use super::options::{self, Headers, OptionMatch, OptionRole};
use super::response::{self, Quoting};
use crate::support::env::Env;
use crate::support::os;
use crate::wrapper::settings;

/// One option with its values, or one input.
#[derive(Clone, Debug, PartialEq)]
pub struct Arg {
    pub role: OptionRole,
    /// The option's first value, or the input's name.
    pub value: OsString,
    pub origin: ArgOrigin,
    /// Its place among the words of that origin.
    pub words: Range<usize>,
}

/// How options are spelled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Gnu,
    /// As for clang-cl, which takes most GNU-style options too.
    Cl,
}

impl Dialect {
    /// An option of the GNU-style driver, or its value, as this dialect takes it.
    pub fn spell_gnu(self, word: impl AsRef<OsStr>) -> OsString {
        os::concat(if self == Dialect::Cl { "-clang:" } else { "" }, word)
    }
}

/// The way by which an argument reaches clang.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArgOrigin {
    /// The command line, or a response file on it.
    CommandLine,
    Config,
    Variable(Variable),
}

/// Options that mean nothing to the guard are left out. `Err` holds an option that lacks its value.
pub fn parse(words: &[OsString], dialect: Dialect, origin: ArgOrigin) -> Result<Vec<Arg>, OsString> {
    let mut args = Vec::new();
    let mut index = 0;
    while index < words.len() {
        let arg = read_one(words, index, dialect, origin).ok_or_else(|| words[index].clone())?;
        index = arg.words.end;
        let role_of_rest = match arg.role {
            OptionRole::EndOfOptions => Some(OptionRole::Input),
            OptionRole::LinkerRest => Some(OptionRole::LinkerArgs),
            _ => None,
        };
        if let Some(translated) = preprocessor_dep_options(&arg) {
            args.extend(translated);
        } else if arg.role != OptionRole::Other {
            args.push(arg);
        }
        if let Some(role) = role_of_rest {
            args.extend((index..words.len()).map(|at| Arg {
                role,
                value: words[at].clone(),
                origin,
                words: at..at + 1,
            }));
            break;
        }
    }
    Ok(args)
}

/// The argument that starts at `index`, or `None` if the line ends before its value.
fn read_one(words: &[OsString], index: usize, dialect: Dialect, origin: ArgOrigin) -> Option<Arg> {
    let given = &words[index];
    let unwrapped = match dialect {
        Dialect::Cl => unwrap_clang(given),
        Dialect::Gnu => None,
    };
    let word = unwrapped.unwrap_or(os::bytes(given));
    let found = if origin == ArgOrigin::CommandLine && settings::split_flag(given).is_some() {
        whole_word(OptionRole::GuardFlag)
    } else {
        classify(word, if unwrapped.is_some() { Dialect::Gnu } else { dialect })
    };
    let end = index + 1 + found.following;
    let value = match words.get(index + 1..end)? {
        [] => &word[found.value_at..],
        [next, ..] if unwrapped.is_some() => unwrap_clang(next).unwrap_or(os::bytes(next)),
        [next, ..] => os::bytes(next),
    };
    Some(Arg { role: found.role, value: os::from_bytes(value), origin, words: index..end })
}

fn whole_word(role: OptionRole) -> OptionMatch {
    OptionMatch { role, value_at: 0, following: 0 }
}

/// clang-cl takes any GNU-style option as `/clang:OPTION`.
fn unwrap_clang(word: &OsStr) -> Option<&[u8]> {
    os::bytes(word).strip_prefix(b"-clang:").or(os::bytes(word).strip_prefix(b"/clang:"))
}

fn classify(word: &[u8], dialect: Dialect) -> OptionMatch {
    let found = match (dialect, word) {
        (Dialect::Cl, _) => options::match_cl(word),
        (Dialect::Gnu, [b'-', ..]) => options::match_gnu(word),
        (Dialect::Gnu, _) => None,
    };
    found.unwrap_or_else(|| match word {
        [] | [b'-', _, ..] => whole_word(OptionRole::Other),
        [b'/', ..] if dialect == Dialect::Cl && !looks_like_input(&os::from_bytes(word)) => {
            whole_word(OptionRole::Other)
        }
        _ => whole_word(OptionRole::Input),
    })
}

/// The depfile options that a `-Wp,` list stands for, if it holds nothing else that clang uses.
fn preprocessor_dep_options(arg: &Arg) -> Option<Vec<Arg>> {
    if arg.role != OptionRole::Preprocessor {
        return None;
    }
    let option = |role: OptionRole, value: &[u8]| Arg { role, value: os::from_bytes(value), ..arg.clone() };
    let parts: Vec<&[u8]> = os::bytes(&arg.value).split_str(",").filter(|part| !part.is_empty()).collect();
    match parts[..] {
        [first @ (b"-MD" | b"-MMD"), ref rest @ ..] => {
            let headers = if first == b"-MD" { Headers::All } else { Headers::User };
            let mut found = vec![option(OptionRole::WriteDeps(headers), b"")];
            // clang takes the file name only if it is the sole value, and drops the rest.
            if let [file] = rest {
                found.push(option(OptionRole::DepFile, file));
            }
            Some(found)
        }
        [b"-MP"] => Some(vec![option(OptionRole::DepPhony, b"")]),
        [b"-MT", target] => Some(vec![option(OptionRole::DepExtraTarget, target)]),
        _ => None,
    }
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

    pub fn is_host(self) -> bool {
        self == Language::Host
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

    /// clang's guess by extension, in which letter case matters.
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

/// What follows the last dot of the file's name. Unlike `Path::extension`, it takes `.hip` for one.
pub fn extension(path: &OsStr) -> &[u8] {
    let name = os::bytes(Path::new(path).file_name().unwrap_or_default());
    name.iter().rposition(|&byte| byte == b'.').map_or(b"", |dot| &name[dot + 1..])
}

/// Whether a word names a compiler's input rather than a program.
pub fn looks_like_input(word: &OsStr) -> bool {
    let others: [&[u8]; 11] = [b"o", b"obj", b"a", b"lib", b"so", b"s", b"i", b"ii", b"bc", b"ll", b"cuh"];
    Language::of_file(word) != Language::Other || others.contains(&extension(word))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variable {
    /// clang-cl puts its words before the command line's.
    ClBefore,
    /// clang-cl puts its words after them, as hipcc does with the next two.
    ClAfter,
    HipccCompile,
    HipccLink,
}

impl Variable {
    pub fn name(self) -> &'static str {
        match self {
            Variable::ClBefore => "CL",
            Variable::ClAfter => "_CL_",
            Variable::HipccCompile => "HIPCC_COMPILE_FLAGS_APPEND",
            Variable::HipccLink => "HIPCC_LINK_FLAGS_APPEND",
        }
    }

    /// Its words. hipcc hands its variables to a shell.
    pub fn words(self, env: &Env) -> Vec<OsString> {
        let value = env.get(self.name()).unwrap_or_default();
        match self {
            Variable::ClBefore | Variable::ClAfter => {
                response::split(os::bytes(value), Quoting::Windows).into_iter().map(os::from_bytes).collect()
            }
            Variable::HipccCompile | Variable::HipccLink => {
                let words = shell_words::split(&value.to_string_lossy()).unwrap_or_default();
                words.into_iter().map(OsString::from).collect()
            }
        }
    }

    /// The value that has these words.
    pub fn join(self, words: &[OsString]) -> OsString {
        match self {
            Variable::HipccCompile | Variable::HipccLink if cfg!(unix) => {
                shell_words::join(words.iter().map(|word| word.to_string_lossy())).into()
            }
            _ => os::from_bytes(response::join(words.iter().map(os::bytes), Quoting::Windows)),
        }
    }
}
