//! Finds the files that a build has written, whichever compiler it ran.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::formats::plain_code::{self, Findings};
use crate::support::os;
use crate::support::stamp::Stamp;

/// Far more files than any source tree with its builds has.
const MAX_FILES: usize = 5_000_000;
const NO_FILES_OF_A_BUILD: [&str; 3] = ["/proc", "/sys", "/dev"];
/// How the names begin of what holds no output: a checkout's history, and CMake's trials of the compiler.
const SKIPPED: [&str; 4] = [".git", "CompilerId", "CMakeDetermineCompilerABI_", "CMakeScratch"];

/// Looks for plain GPU code in the files under `folders` that have changed since the file with the stamp `start` was made.
pub fn find_plain_code(folders: &[PathBuf], start: &Stamp) -> Findings {
    let mut written: Vec<PathBuf> = Vec::new();
    let mut unread: Vec<(String, String)> = Vec::new();
    for folder in folders {
        let mut entries = WalkDir::new(folder).into_iter().filter_entry(may_hold_output);
        for entry in entries.by_ref().take(MAX_FILES).flatten() {
            if entry.file_type().is_file() && Stamp::of(entry.path()).is_some_and(|file| file.is_changed_since(start)) {
                written.push(entry.into_path());
            }
        }
        if entries.next().is_some() {
            unread.push((os::show(folder), format!("it has over {MAX_FILES} files, and the rest was not looked at")));
        }
    }
    written.sort();
    let mut findings = plain_code::find(written.iter().map(PathBuf::as_path));
    findings.unread.extend(unread);
    findings
}

fn may_hold_output(entry: &DirEntry) -> bool {
    let name = os::bytes(entry.file_name());
    let is_skipped = entry.depth() > 0 && SKIPPED.iter().any(|start| name.starts_with(start.as_bytes()));
    !is_skipped && !NO_FILES_OF_A_BUILD.iter().any(|folder| entry.path() == Path::new(folder))
}
