//! The language of an input, by `-x` or by its extension.

use std::ffi::OsStr;
use std::path::Path;

use crate::support::os;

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
