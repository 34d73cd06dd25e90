//! Messages to the user on stderr.

use std::fmt::Display;
use std::io::Write;

/// Something that the user should know, and that needs no action.
pub fn notice(message: impl Display) {
    say("notice", message);
}

/// Something that is probably a mistake, although the work was done.
pub fn warning(message: impl Display) {
    say("warning", message);
}

/// The reason why the work, or a part of it, was not done.
pub fn error(message: impl Display) {
    say("error", message);
}

/// How far some long work has come.
pub fn progress(message: impl Display) {
    say("progress", message);
}

/// A [`notice`] as it is printed.
#[cfg(unix)]
pub fn notice_line(message: impl Display) -> String {
    line("notice", message)
}

fn line(severity: &str, message: impl Display) -> String {
    format!("hipcc-guard: {severity}: {message}\n")
}

/// Prints in one write, so that parallel builds do not interleave the line.
fn say(severity: &str, message: impl Display) {
    // With stderr closed or full there is nobody left to tell.
    let _ = std::io::stderr().write_all(line(severity, message).as_bytes());
}
