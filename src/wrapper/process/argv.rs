//! Fits a command's arguments into the length that the system allows.

use std::ffi::OsString;

use super::platform;
use crate::support::os;
use crate::wrapper::args::Family;
use crate::wrapper::args::response::{self, ArgPiece};
use crate::wrapper::command::Command;

/// The programs and the arguments that are plain words.
pub fn plain_words(command: &Command) -> impl Iterator<Item = &OsString> {
    command.chain.words().chain(command.args.iter().filter_map(ArgPiece::word))
}

/// Whether running the command takes temporary response files.
pub fn needs_response_files(command: &Command) -> bool {
    is_too_long(command) || command.args.iter().any(|piece| piece.word().is_none())
}

/// The arguments, with as many as possible in response files if the line is too long.
pub fn fitted_args(command: &Command) -> Vec<ArgPiece> {
    if !is_too_long(command) {
        return command.args.clone();
    }
    let family = command.chain.family();
    let can_move = |piece: &ArgPiece| piece.word().is_some_and(|word| may_be_in_file(os::bytes(word), family));
    let mut pieces = Vec::new();
    for run in command.args.chunk_by(|left, right| can_move(left) && can_move(right)) {
        if can_move(&run[0]) {
            let text = response::join(run.iter().filter_map(ArgPiece::word).map(os::bytes), command.quoting);
            pieces.push(ArgPiece::File(text.into()));
        } else {
            pieces.extend_from_slice(run);
        }
    }
    pieces
}

fn may_be_in_file(word: &[u8], family: Family) -> bool {
    if family == Family::Hipcc {
        // hipcc has to see sources and modes; the long part of its line is -I and -D.
        return matches!(word, [b'-', b'I' | b'D', _, ..]);
    }
    !word.is_empty() && !word.starts_with(b"--driver-mode=") && !word.starts_with(b"--rsp-quoting=")
}

fn is_too_long(command: &Command) -> bool {
    // Room for a blank and two quotes, and for escapes.
    let length = |word: &OsString| word.len() + 3 + 2 * os::bytes(word).iter().filter(|&&byte| byte == b'"').count();
    plain_words(command).map(length).sum::<usize>() > platform::line_limit(&command.chain)
}
