//! Groups the words of a command line into options and inputs.

use std::ffi::{OsStr, OsString};
use std::ops::Range;

use bstr::ByteSlice;

use super::language::looks_like_input;
use super::options::{self, OptionMatch};
use super::role::{Headers, Role};
use super::variables::Variable;
use crate::support::os;
use crate::wrapper::settings;

/// How options are spelled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Gnu,
    /// As for clang-cl, which takes most GNU-style options too.
    Cl,
}

/// The way by which an argument reaches clang.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArgOrigin {
    /// The command line, or a response file on it.
    CommandLine,
    Config,
    Variable(Variable),
}

/// One option with its values, or one input.
#[derive(Clone, Debug, PartialEq)]
pub struct Arg {
    pub role: Role,
    /// The option's first value, or the input's name.
    pub value: OsString,
    pub origin: ArgOrigin,
    /// Its place among the words of that origin.
    pub words: Range<usize>,
}

/// Options that mean nothing to the guard are left out. `Err` holds an option that lacks its value.
pub fn parse(words: &[OsString], dialect: Dialect, origin: ArgOrigin) -> Result<Vec<Arg>, OsString> {
    let mut args = Vec::new();
    let mut index = 0;
    while index < words.len() {
        let arg = read_one(words, index, dialect, origin).ok_or_else(|| words[index].clone())?;
        index = arg.words.end;
        let role_of_rest = match arg.role {
            Role::EndOfOptions => Some(Role::Input),
            Role::LinkerRest => Some(Role::LinkerArgs),
            _ => None,
        };
        if let Some(translated) = preprocessor_dep_options(&arg) {
            args.extend(translated);
        } else if arg.role != Role::Other {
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
        whole_word(Role::GuardFlag)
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

fn whole_word(role: Role) -> OptionMatch {
    OptionMatch { role, value_at: 0, following: 0 }
}

impl Dialect {
    /// An option of the GNU-style driver, or its value, as this dialect takes it.
    pub fn spell_gnu(self, word: impl AsRef<OsStr>) -> OsString {
        os::concat(if self == Dialect::Cl { "-clang:" } else { "" }, word)
    }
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
        [] | [b'-', _, ..] => whole_word(Role::Other),
        [b'/', ..] if dialect == Dialect::Cl && !looks_like_input(&os::from_bytes(word)) => whole_word(Role::Other),
        _ => whole_word(Role::Input),
    })
}

/// The depfile options that a `-Wp,` list stands for, if it holds nothing else that clang uses.
fn preprocessor_dep_options(arg: &Arg) -> Option<Vec<Arg>> {
    if arg.role != Role::Preprocessor {
        return None;
    }
    let option = |role: Role, value: &[u8]| Arg { role, value: os::from_bytes(value), ..arg.clone() };
    let parts: Vec<&[u8]> = os::bytes(&arg.value).split_str(",").filter(|part| !part.is_empty()).collect();
    match parts[..] {
        [first @ (b"-MD" | b"-MMD"), ref rest @ ..] => {
            let headers = if first == b"-MD" { Headers::All } else { Headers::User };
            let mut found = vec![option(Role::WriteDeps(headers), b"")];
            // clang takes the file name only if it is the sole value, and drops the rest.
            if let [file] = rest {
                found.push(option(Role::DepFile, file));
            }
            Some(found)
        }
        [b"-MP"] => Some(vec![option(Role::DepPhony, b"")]),
        [b"-MT", target] => Some(vec![option(Role::DepExtraTarget, target)]),
        _ => None,
    }
}
