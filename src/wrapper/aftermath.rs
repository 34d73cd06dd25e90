//! Finds the files that a build has written, whichever compiler it ran.

use std::path::PathBuf;

use walkdir::{DirEntry, WalkDir};

use crate::formats::plain_code::{self, Findings};
use crate::support::env::Env;
use crate::support::os;
use crate::support::stamp::Stamp;

/// Far more files than any source tree with its builds has.
const MAX_FILES: usize = 5_000_000;
const NO_FILES_OF_A_BUILD: [&str; 3] = ["/proc", "/sys", "/dev"];
/// The variables that name a cache's folder. A cache behind the guard may well hold plain objects.
const CACHE_VARIABLES: [&str; 2] = ["CCACHE_DIR", "SCCACHE_DIR"];
/// How the names begin of what holds no output: a checkout's history, sccache's usual folder, and CMake's trials of
/// the compiler.
const SKIPPED: [&str; 5] = [".git", "sccache", "CompilerId", "CMakeDetermineCompilerABI_", "CMakeScratch"];

/// The files that a build has written.
#[derive(Default)]
pub struct WrittenFiles {
    /// Each with its size, in the order of their paths.
    pub files: Vec<(PathBuf, u64)>,
    /// The folders that were not searched to the end, each with the cause.
    unread: Vec<(String, String)>,
}

/// The files under `folders` that have changed since the file with the stamp `start` was made.
pub fn find_written(folders: &[PathBuf], start: &Stamp, env: &Env) -> WrittenFiles {
    let caches = CACHE_VARIABLES.iter().filter_map(|name| dunce::canonicalize(env.path(name)?).ok());
    let left_out: Vec<PathBuf> = NO_FILES_OF_A_BUILD.iter().map(PathBuf::from).chain(caches).collect();
    let mut written = WrittenFiles::default();
    for folder in folders {
        let mut entries = WalkDir::new(folder).into_iter().filter_entry(|entry| may_hold_output(entry, &left_out));
        for entry in entries.by_ref().take(MAX_FILES).flatten().filter(|entry| entry.file_type().is_file()) {
            if let Some(stamp) = Stamp::of(entry.path()).filter(|stamp| stamp.is_changed_since(start)) {
                written.files.push((entry.into_path(), stamp.size()));
            }
        }
        if entries.next().is_some() {
            let cause = format!("it has over {MAX_FILES} files, and the rest was not looked at");
            written.unread.push((os::show(folder), cause));
        }
    }
    // As text, which is much faster than comparing paths component by component.
    written.files.sort_unstable_by(|(one, _), (other, _)| one.as_os_str().cmp(other.as_os_str()));
    written
}

impl WrittenFiles {
    pub fn find_plain_code(self) -> Findings {
        let mut findings = plain_code::find(self.files.iter().map(|(path, _)| path.as_path()));
        findings.unread.extend(self.unread);
        findings
    }
}

fn may_hold_output(entry: &DirEntry, left_out: &[PathBuf]) -> bool {
    let name = os::bytes(entry.file_name());
    let is_skipped = entry.depth() > 0 && SKIPPED.iter().any(|start| name.starts_with(start.as_bytes()));
    let is_left_out = entry.file_type().is_dir() && left_out.iter().any(|folder| entry.path() == folder);
    !is_skipped && !is_left_out
}
