//! The preprocessed text of a unit for the host and for every GPU, from which a cache's key is made.
//!
//! A cache makes its own key from clang's `-E`. That shows only the host's text under the new offload driver, and under
//! either driver it does not name the files of `#embed`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;

use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::args::Invocation;
use crate::wrapper::assembly;
use crate::wrapper::process::{self, Command, Supervisor, pool};
use crate::wrapper::request::Request;

pub const PREPROCESSING_FAILS: &str = "the source cannot be preprocessed for each side";

/// How the options begin with which clang puts columns or checksums of the sources into the code.
const RECORDING_POSITIONS: [&str; 6] = ["-g", "--debug", "-fsanitize", "-fcoverage", "-fprofile", "--coverage"];

#[derive(Debug)]
pub struct Preprocessed {
    /// The text of every side, one after another.
    pub text: Vec<u8>,
    /// A digest of the files themselves if the code may depend on their blanks and comments, which the text lacks.
    pub layout: Option<String>,
    /// Whether a file has an `#embed` directive. The text holds the data, but not its file's name.
    pub embeds: bool,
}

impl Preprocessed {
    /// Runs the commands, each of which prints the text of some sides. `Err` says why no key can be made.
    pub fn ask(commands: &[Command], request: &Request, supervisor: &Supervisor) -> Result<Preprocessed, &'static str> {
        let outputs = pool::run_all(commands, request.cores_granted(), |command| process::capture(supervisor, command));
        supervisor.die_if_signalled();
        let mut text = Vec::new();
        for output in outputs {
            text.extend(output.filter(|output| output.status.success()).ok_or(PREPROCESSING_FAILS)?.stdout);
        }
        if assembly::assembly_reads_file(&text) {
            return Err(assembly::ASSEMBLY_HIDES_FILES);
        }
        let call = &request.invocation;
        let mut layout = records_positions(call, &text).then(Key::default);
        let mut embeds = false;
        for file in marked_files(&text).into_iter().map(|name| call.resolve(name)).filter(|path| path.is_file()) {
            let content = fs::read(file).or(Err(PREPROCESSING_FAILS))?;
            embeds |= has_embed_directive(&content);
            layout.iter_mut().for_each(|key| key.add_bytes("file", &content));
        }
        Ok(Preprocessed { text, layout: layout.map(Key::finish), embeds })
    }
}

fn records_positions(call: &Invocation, text: &[u8]) -> bool {
    let is_recording = |word: &[u8]| {
        RECORDING_POSITIONS.iter().any(|start| word.starts_with(start.as_bytes()))
            || matches!(word, [b'/' | b'-', b'Z', b'7' | b'i'])
    };
    call.all_words().map(os::bytes).any(is_recording)
        || ["__builtin_COLUMN", "__builtin_source_location"].iter().any(|name| text.contains_str(name))
}

/// The files in the line markers, such as `# 1 "dir/a.h" 1`, in order of first appearance.
pub fn marked_files(text: &[u8]) -> Vec<PathBuf> {
    let mut seen: BTreeSet<&[u8]> = BTreeSet::new();
    let markers = text.lines().filter(|line| line.starts_with(b"# ") || line.starts_with(b"#line "));
    let names = markers.filter_map(|line| Some(line.split_once_str("\"")?.1.rsplit_once_str("\"")?.0));
    names.filter(|name| seen.insert(name)).map(|name| os::from_bytes(unescape(name)).into()).collect()
}

/// clang writes a name as a C string, with three octal digits for each byte that is not printable ASCII.
fn unescape(mut escaped: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    loop {
        let (byte, rest) = match escaped {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), rest)
            }
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (*byte, rest),
            [] => return name,
        };
        name.push(byte);
        escaped = rest;
    }
}

/// Also true of `__has_embed`, and of a comment that looks like either.
pub fn has_embed_directive(source: &[u8]) -> bool {
    source.find_iter("embed").any(|at| {
        let (before, after) = (&source[..at], &source[at + "embed".len()..]);
        let line = before.rsplit_once_str("\n").map_or(before, |(_, line)| line);
        let is_in_directive = line.contains(&b'#') || line.contains_str("%:");
        let is_whole_word = !after.first().is_some_and(|next| next.is_ascii_alphanumeric() || *next == b'_');
        is_whole_word && (is_in_directive || before.ends_with(b"__has_"))
    })
}
