//! A command line with its response files expanded, which remembers how it was given.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::response::{self, Quoting};
use crate::os;

const MAX_DEPTH: usize = 100;
const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 64 << 20;

/// One part of a command to run.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Word(OsString),
    /// What is left of an edited response file. It may have to go into a new one.
    Listed(Vec<OsString>),
}

impl Piece {
    pub fn words(&self) -> &[OsString] {
        match self {
            Piece::Word(word) => std::slice::from_ref(word),
            Piece::Listed(words) => words,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Unexpandable {
    /// The compiler refuses it too, in its own words.
    Invalid(String),
    /// The compiler may accept it, but it is past the guard's limits.
    TooLarge(String),
}

#[derive(Debug)]
struct Given {
    text: OsString,
    words: Range<usize>,
    /// Reading it emptied a pipe, so the compiler cannot read it again.
    consumed: bool,
}

#[derive(Debug)]
pub struct CommandLine {
    pub words: Vec<OsString>,
    pub quoting: Quoting,
    given: Vec<Given>,
}

impl CommandLine {
    pub fn expand(args: &[OsString], quoting: Quoting) -> Result<CommandLine, Unexpandable> {
        let mut reader =
            Reader { quoting, words: Vec::new(), open: Vec::new(), files: 0, bytes_left: MAX_BYTES, consumed: false };
        let mut given: Vec<Given> = Vec::with_capacity(args.len());
        for arg in args {
            let start: usize = reader.words.len();
            reader.push(arg.clone())?;
            let consumed: bool = std::mem::take(&mut reader.consumed);
            given.push(Given { text: arg.clone(), words: start..reader.words.len(), consumed });
        }
        Ok(CommandLine { words: reader.words, quoting, given })
    }

    pub fn unexpanded(args: &[OsString]) -> CommandLine {
        let given =
            |(index, arg): (usize, &OsString)| Given { text: arg.clone(), words: index..index + 1, consumed: false };
        CommandLine { words: args.to_vec(), quoting: Quoting::Gnu, given: args.iter().enumerate().map(given).collect() }
    }

    pub fn is_from_file(&self, word: usize) -> bool {
        let index: usize = self.given.partition_point(|given| given.words.end <= word);
        self.given.get(index).is_some_and(|given| given.text != self.words[word])
    }

    /// The line without the words marked in `dropped`, and with `added` before word `at`.
    /// A response file that neither touches stays as it was given.
    pub fn edited(&self, dropped: &[bool], at: usize, added: &[OsString]) -> Vec<Piece> {
        let kept = |range: Range<usize>| range.filter(|&index| !dropped[index]).map(|index| self.words[index].clone());
        let mut pending = added.iter().cloned().map(Piece::Word);
        let mut pieces: Vec<Piece> = Vec::new();
        for Given { text, words, consumed } in &self.given {
            if at <= words.start {
                pieces.extend(&mut pending);
            }
            let is_split: bool = words.contains(&at) && pending.len() > 0;
            if !(*consumed || is_split || dropped[words.clone()].contains(&true)) {
                pieces.push(Piece::Word(text.clone()));
            } else if is_split {
                pieces.push(Piece::Listed(kept(words.start..at).collect()));
                pieces.extend(&mut pending);
                pieces.push(Piece::Listed(kept(at..words.end).collect()));
            } else {
                pieces.push(Piece::Listed(kept(words.clone()).collect()));
            }
        }
        pieces.extend(pending);
        pieces.retain(|piece| !piece.words().is_empty());
        pieces
    }
}

struct Reader {
    quoting: Quoting,
    words: Vec<OsString>,
    open: Vec<PathBuf>,
    files: usize,
    bytes_left: u64,
    consumed: bool,
}

impl Reader {
    fn push(&mut self, word: OsString) -> Result<(), Unexpandable> {
        let Some(name) = os::bytes(&word).strip_prefix(b"@") else {
            self.words.push(word);
            return Ok(());
        };
        let path = PathBuf::from(os::from_bytes(name));
        let about = |cause: &str| format!("response file {} {cause}", os::show(&path));
        if self.open.contains(&path) {
            return Err(Unexpandable::Invalid(about("includes itself")));
        }
        let raw: Vec<u8> = match self.read(&path) {
            Ok(raw) => raw,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.words.push(word);
                return Ok(());
            }
            Err(error) => return Err(Unexpandable::Invalid(about(&format!("cannot be read: {error}")))),
        };
        self.files += 1;
        if raw.len() as u64 > self.bytes_left || self.files > MAX_FILES || self.open.len() == MAX_DEPTH {
            let limits: String = format!("{} MiB, {MAX_FILES} files, {MAX_DEPTH} levels", MAX_BYTES >> 20);
            return Err(Unexpandable::TooLarge(about(&format!("is past the limits for one command ({limits})"))));
        }
        self.bytes_left -= raw.len() as u64;
        let text: Vec<u8> = response::decode(raw).ok_or_else(|| Unexpandable::Invalid(about("is invalid UTF-16")))?;
        self.open.push(path);
        for word in response::split(&text, self.quoting) {
            self.push(os::from_bytes(word))?;
        }
        self.open.pop();
        Ok(())
    }

    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let file: File = File::open(path)?;
        self.consumed |= !file.metadata()?.is_file();
        let mut raw: Vec<u8> = Vec::new();
        file.take(self.bytes_left + 1).read_to_end(&mut raw)?;
        Ok(raw)
    }
}
