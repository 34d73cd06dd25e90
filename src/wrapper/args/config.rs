//! clang's configuration files, which hold options and may include each other.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::response::{self, Quoting};
use crate::support::{atomic, os, text};

/// For all the files of one command. A cycle ends at the second, and clang refuses it itself.
const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 100;
const MAX_BYTES: u64 = 64 << 20;

/// The options of all the configuration files of one command.
#[derive(Debug, Default)]
pub struct Config {
    /// They come before those of the command line.
    pub words: Vec<OsString>,
    /// Those that begin with `$`, without it. They come last, and only in a link.
    pub link_words: Vec<OsString>,
    /// Every file that was read, included ones too.
    pub files: Vec<ConfigFile>,
    /// Names the first file that was left unread for the limits' sake.
    pub over_limits: Option<String>,
    bytes_read: u64,
}

#[derive(Debug)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: Vec<u8>,
}

impl Config {
    /// Reads the files in order. One that cannot be read is clang's to complain about.
    pub fn read(paths: &[PathBuf]) -> Config {
        let mut config = Config::default();
        for path in paths {
            config.include(path, 0);
        }
        config
    }

    fn include(&mut self, path: &Path, depth: usize) {
        // Reading a pipe would leave nothing for clang.
        let Some(file) = fs::metadata(path).ok().filter(|file| file.is_file() && self.over_limits.is_none()) else {
            return;
        };
        self.bytes_read = self.bytes_read.saturating_add(file.len());
        if self.bytes_read > MAX_BYTES || self.files.len() == MAX_FILES || depth == MAX_DEPTH {
            let limits = format!("{} MiB, {MAX_FILES} files, {MAX_DEPTH} levels", MAX_BYTES >> 20);
            let name = os::show(path);
            self.over_limits = Some(format!("configuration file {name} is past the limits for one command ({limits})"));
            return;
        }
        let Some(text) = fs::read(path).ok().and_then(text::decode) else { return };
        let dir = atomic::folder_of(path);
        let words = split(&text);
        self.files.push(ConfigFile { path: path.to_owned(), text });
        for word in words {
            let word = word.replace("<CFGDIR>", os::bytes(dir));
            if let Some(name) = word.strip_prefix(b"@").or(word.strip_prefix(b"--config=")) {
                self.include(&dir.join(os::from_bytes(name)), depth + 1);
            } else if let Some(for_link @ [_, ..]) = word.strip_prefix(b"$") {
                self.link_words.push(os::from_bytes(for_link));
            } else {
                self.words.push(os::from_bytes(word));
            }
        }
    }
}

/// GNU rules for each line, with comment lines, and a backslash at a line's end joining it to the next.
fn split(text: &[u8]) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    let mut joined: Vec<u8> = Vec::new();
    for line in text.lines() {
        if joined.trim_ascii().is_empty() && line.trim_ascii_start().starts_with(b"#") {
            continue;
        }
        joined.extend_from_slice(line);
        let final_slashes = line.iter().rev().take_while(|&&byte| byte == b'\\').count();
        if final_slashes % 2 == 1 {
            joined.pop();
        } else {
            words.extend(response::split(&std::mem::take(&mut joined), Quoting::Gnu));
        }
    }
    words.extend(response::split(&joined, Quoting::Gnu));
    words
}
