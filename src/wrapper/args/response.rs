//! Response files: a command line that has them expanded and remembers how it was given, and LLVM's two quoting styles.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::support::{os, text};

const MAX_DEPTH: usize = 100;
const MAX_FILES: usize = 100_000;
const MAX_BYTES: u64 = 64 << 20;
/// What is left of an edited response file goes into a new one if it is longer than this.
const INLINE_LIMIT: usize = if cfg!(windows) { 2_000 } else { 32_000 };

#[derive(Debug)]
pub struct CommandLine {
    /// Every word, with the words of each response file in its place.
    pub words: Vec<OsString>,
    pub quoting: Quoting,
    given: Vec<GivenArg>,
}

impl CommandLine {
    /// Reads the response files among `args`, from `dir`. One that does not exist stays a word, as in clang.
    pub fn expand(args: &[OsString], quoting: Quoting, dir: &Path) -> Result<CommandLine, Unparsed> {
        let mut reader = ResponseReader {
            quoting,
            dir: dir.to_owned(),
            words: Vec::new(),
            open: Vec::new(),
            files: 0,
            bytes_left: MAX_BYTES,
            consumed: false,
        };
        let mut given: Vec<GivenArg> = Vec::with_capacity(args.len());
        for arg in args {
            let start: usize = reader.words.len();
            reader.push(arg.clone())?;
            let consumed: bool = std::mem::take(&mut reader.consumed);
            given.push(GivenArg { text: arg.clone(), words: start..reader.words.len(), consumed });
        }
        Ok(CommandLine { words: reader.words, quoting, given })
    }

    /// The line as it was given, for a command that cannot be read.
    pub fn unexpanded(args: &[OsString]) -> CommandLine {
        let given =
            |(index, arg): (usize, &OsString)| GivenArg { text: arg.clone(), words: index..index + 1, consumed: false };
        CommandLine { words: args.to_vec(), quoting: Quoting::Gnu, given: args.iter().enumerate().map(given).collect() }
    }

    /// Puts plain words before all others.
    pub fn prepend(&mut self, words: &[OsString]) {
        for given in &mut self.given {
            given.words = given.words.start + words.len()..given.words.end + words.len();
        }
        self.given.splice(0..0, CommandLine::unexpanded(words).given);
        self.words.splice(0..0, words.iter().cloned());
    }

    /// The arguments as they were given, unless reading them again would find a pipe empty.
    pub fn as_given(&self) -> Option<Vec<OsString>> {
        self.given.iter().map(|given| if given.consumed { None } else { Some(given.text.clone()) }).collect()
    }

    /// Whether the word at this index came out of a response file.
    pub fn is_from_file(&self, word: usize) -> bool {
        let index: usize = self.given.partition_point(|given| given.words.end <= word);
        self.given.get(index).is_some_and(|given| given.text != self.words[word])
    }

    /// The line without the words marked in `dropped`, and with `added` before word `at`.
    /// A response file that neither touches stays as it was given.
    pub fn edited(&self, dropped: &[bool], at: usize, added: &[OsString], remainder: Remainder) -> Vec<ArgPiece> {
        let remains = |range: Range<usize>| self.remains(range, dropped, remainder);
        let mut to_add: Vec<ArgPiece> = added.iter().cloned().map(ArgPiece::Word).collect();
        let mut pieces = Vec::new();
        for GivenArg { text, words, consumed } in &self.given {
            if at <= words.start {
                pieces.append(&mut to_add);
            }
            if words.contains(&at) && !to_add.is_empty() {
                pieces.extend(remains(words.start..at));
                pieces.append(&mut to_add);
                pieces.extend(remains(at..words.end));
            } else if *consumed || dropped[words.clone()].contains(&true) {
                pieces.extend(remains(words.clone()));
            } else {
                pieces.push(ArgPiece::Word(text.clone()));
            }
        }
        pieces.append(&mut to_add);
        pieces
    }

    /// The words of `range` that are not dropped, as themselves or as a new response file.
    fn remains(&self, range: Range<usize>, dropped: &[bool], remainder: Remainder) -> Vec<ArgPiece> {
        let kept = range.filter(|&index| !dropped[index]).map(|index| &self.words[index]);
        let length: usize = kept.clone().map(|word| word.len() + 1).sum();
        if length == 0 || (remainder == Remainder::MayInline && length <= INLINE_LIMIT) {
            kept.cloned().map(ArgPiece::Word).collect()
        } else {
            vec![ArgPiece::File(join(kept.map(os::bytes), self.quoting).into())]
        }
    }
}

/// One part of a command to run.
#[derive(Clone, Debug, PartialEq)]
pub enum ArgPiece {
    Word(OsString),
    /// The text of a response file that is yet to be written.
    File(Arc<[u8]>),
}

impl ArgPiece {
    pub fn word(&self) -> Option<&OsString> {
        match self {
            ArgPiece::Word(word) => Some(word),
            ArgPiece::File(_) => None,
        }
    }
}

/// Why the guard cannot read a command.
#[derive(Debug, PartialEq)]
pub enum Unparsed {
    /// The compiler refuses it too, in its own words.
    Invalid(String),
    /// The compiler may accept it, but it is past the guard's limits.
    OverLimits(String),
}

impl Unparsed {
    pub fn cause(&self) -> &str {
        match self {
            Unparsed::Invalid(cause) | Unparsed::OverLimits(cause) => cause,
        }
    }
}

/// Where the remaining words of an edited response file may go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remainder {
    /// On the command line, if they are few.
    MayInline,
    StaysInFile,
}

/// One argument as the guard received it.
#[derive(Debug)]
struct GivenArg {
    text: OsString,
    /// The words that it expands to: itself, or the content of a response file.
    words: Range<usize>,
    /// Reading it emptied a pipe, so the compiler cannot read it again.
    consumed: bool,
}

/// Expands response files, depth first.
struct ResponseReader {
    dir: PathBuf,
    quoting: Quoting,
    words: Vec<OsString>,
    /// The files that are being expanded, outermost first.
    open: Vec<PathBuf>,
    files: usize,
    bytes_left: u64,
    /// Whether the current argument has emptied a pipe.
    consumed: bool,
}

impl ResponseReader {
    fn push(&mut self, word: OsString) -> Result<(), Unparsed> {
        let Some(name) = os::bytes(&word).strip_prefix(b"@") else {
            self.words.push(word);
            return Ok(());
        };
        let path = PathBuf::from(os::from_bytes(name));
        let about = |cause: &str| format!("response file {} {cause}", os::show(&path));
        if self.open.contains(&path) {
            return Err(Unparsed::Invalid(about("includes itself")));
        }
        let raw: Vec<u8> = match self.read(&path) {
            Ok(raw) => raw,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.words.push(word);
                return Ok(());
            }
            Err(error) => return Err(Unparsed::Invalid(about(&format!("cannot be read: {error}")))),
        };
        self.files += 1;
        if raw.len() as u64 > self.bytes_left || self.files > MAX_FILES || self.open.len() == MAX_DEPTH {
            let limits: String = format!("{} MiB, {MAX_FILES} files, {MAX_DEPTH} levels", MAX_BYTES >> 20);
            return Err(Unparsed::OverLimits(about(&format!("is past the limits for one command ({limits})"))));
        }
        self.bytes_left -= raw.len() as u64;
        let content = text::decode(raw).ok_or_else(|| Unparsed::Invalid(about("is invalid UTF-16")))?;
        let words: Vec<Vec<u8>> = split(&content, self.quoting);
        drop(content);
        self.open.push(path);
        for word in words {
            self.push(os::from_bytes(word))?;
        }
        self.open.pop();
        Ok(())
    }

    fn read(&mut self, path: &Path) -> io::Result<Vec<u8>> {
        let file: File = File::open(self.dir.join(path))?;
        self.consumed |= !file.metadata()?.is_file();
        let mut raw: Vec<u8> = Vec::new();
        file.take(self.bytes_left + 1).read_to_end(&mut raw)?;
        Ok(raw)
    }
}

/// The rules by which text is cut into words. LLVM chooses by
/// the driver's mode and `--rsp-quoting`, not by host or target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Quoting {
    #[default]
    Gnu,
    Windows,
}

/// The words of a response file that is already decoded.
pub fn split(text: &[u8], quoting: Quoting) -> Vec<Vec<u8>> {
    match quoting {
        Quoting::Gnu => split_gnu(text),
        Quoting::Windows => split_windows(text),
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

/// A backslash escapes any byte, also inside quotes.
fn split_gnu(text: &[u8]) -> Vec<Vec<u8>> {
    let mut words: Vec<Vec<u8>> = Vec::new();
    let mut word: Vec<u8> = Vec::new();
    let mut quote: Option<u8> = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => word.push(bytes.next().unwrap_or(b'\\')),
            _ if quote == Some(byte) => quote = None,
            _ if quote.is_some() => word.push(byte),
            b'"' | b'\'' => quote = Some(byte),
            _ if !is_blank(byte) => word.push(byte),
            _ if !word.is_empty() => words.push(std::mem::take(&mut word)),
            _ => {}
        }
    }
    if !word.is_empty() {
        words.push(word);
    }
    // LLVM hands arguments on as C strings.
    for word in &mut words {
        word.truncate(word.iter().position(|&byte| byte == 0).unwrap_or(word.len()));
    }
    words
}

/// Backslashes are text, unless a quote follows them.
fn split_windows(mut text: &[u8]) -> Vec<Vec<u8>> {
    let mut words: Vec<Vec<u8>> = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quoted: bool = false;
    while let Some(&byte) = text.first() {
        let mut length: usize = 1;
        if !quoted && (is_blank(byte) || byte == 0) {
            words.extend(word.take());
        } else {
            let word: &mut Vec<u8> = word.get_or_insert_default();
            match text {
                [b'\\', ..] => {
                    length = text.iter().take_while(|&&byte| byte == b'\\').count();
                    let before_quote: bool = text.get(length) == Some(&b'"');
                    word.extend(std::iter::repeat_n(b'\\', if before_quote { length / 2 } else { length }));
                    if before_quote && length % 2 == 1 {
                        word.push(b'"');
                        length += 1;
                    }
                }
                [b'"', b'"', ..] if quoted => {
                    word.push(b'"');
                    length = 2;
                }
                [b'"', ..] => quoted = !quoted,
                _ => word.push(byte),
            }
        }
        text = &text[length..];
    }
    words.extend(word);
    words
}

/// The inverse of [`split`]. GNU rules cannot spell an empty word.
pub fn join<'a>(words: impl IntoIterator<Item = &'a [u8]>, quoting: Quoting) -> Vec<u8> {
    // The leading blank keeps a first word from passing for a byte order mark.
    let mut text: Vec<u8> = vec![b' '];
    for word in words {
        match quoting {
            Quoting::Gnu => quote_gnu(word, &mut text),
            Quoting::Windows => quote_windows(word, &mut text),
        }
        // Not a newline: under Windows rules that would end the arguments of /link.
        text.push(b' ');
    }
    text
}

fn quote_gnu(word: &[u8], text: &mut Vec<u8>) {
    for &byte in word {
        if is_blank(byte) || b"\\\"'".contains(&byte) {
            text.push(b'\\');
        }
        text.push(byte);
    }
}

fn quote_windows(word: &[u8], text: &mut Vec<u8>) {
    let mut slashes: usize = 0;
    text.push(b'"');
    for &byte in word {
        if byte == b'"' {
            text.extend(std::iter::repeat_n(b'\\', slashes + 1));
        }
        slashes = if byte == b'\\' { slashes + 1 } else { 0 };
        text.push(byte);
    }
    text.extend(std::iter::repeat_n(b'\\', slashes));
    text.push(b'"');
}
