//! The outputs of a build: which files it has written, whichever compiler it ran, and what `run` does and says about
//! those that are stale or hold plain GPU code.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::container::plain_code::{self, PlainCode};
use crate::support::env::Env;
use crate::support::stamp::Stamp;
use crate::support::{message, os};
use crate::wrapper::depfile::ledger::StaleOutput;

/// Far more files than any source tree with its builds has.
const MAX_FILES: usize = 5_000_000;
const NO_FILES_OF_A_BUILD: [&str; 3] = ["/proc", "/sys", "/dev"];
/// The variables that name a cache's directory. A cache behind the guard may well hold plain objects.
const CACHE_VARIABLES: [&str; 2] = ["CCACHE_DIR", "SCCACHE_DIR"];
/// How the names begin of what holds no output: a checkout's history, sccache's usual directory, and CMake's trials of
/// the compiler.
const SKIPPED: [&str; 5] = [".git", "sccache", "CompilerId", "CMakeDetermineCompilerABI_", "CMakeScratch"];
/// A list of files in a message is cut off after this many.
const MAX_NAMED: usize = 20;
/// The options by which a build tool is told of a directory to build in.
const DIR_OPTIONS: [&str; 4] = ["-C", "-B", "--build", "--directory"];

/// The working directory first, and then any other that the command says it builds in.
pub fn build_dirs(here: &Path, command: &[OsString]) -> Vec<PathBuf> {
    let mut dirs = vec![here.to_owned()];
    for named in named_dirs(command).into_iter().filter_map(|dir| dunce::canonicalize(dir).ok()) {
        if named.is_dir() && !dirs.iter().any(|dir| named.starts_with(dir)) {
            dirs.push(named);
        }
    }
    dirs
}

/// The directories that the command names as those to build in, whether or not they exist.
pub fn named_dirs(command: &[OsString]) -> Vec<PathBuf> {
    let value_at = |index: usize| {
        let word = os::bytes(&command[index]);
        match DIR_OPTIONS.iter().find_map(|option| word.strip_prefix(option.as_bytes()))? {
            [] => command.get(index + 1).map(PathBuf::from),
            [b'=', joined @ ..] | joined => Some(os::from_bytes(joined).into()),
        }
    };
    (1..command.len()).filter_map(value_at).collect()
}

/// The files that a build has written.
#[derive(Default)]
pub struct WrittenFiles {
    /// Each with its size, in the order of their paths.
    pub files: Vec<(PathBuf, u64)>,
    /// The directories that were not searched to the end, each with the cause.
    unread: Vec<(String, String)>,
}

/// The files under `dirs` that have changed since the file with the stamp `start` was made.
pub fn find_written(dirs: &[PathBuf], start: &Stamp, env: &Env) -> WrittenFiles {
    let caches = CACHE_VARIABLES.iter().filter_map(|name| dunce::canonicalize(env.path(name)?).ok());
    let left_out: Vec<PathBuf> = NO_FILES_OF_A_BUILD.iter().map(PathBuf::from).chain(caches).collect();
    let mut written = WrittenFiles::default();
    for dir in dirs {
        let mut entries = WalkDir::new(dir).into_iter().filter_entry(|entry| may_hold_output(entry, &left_out));
        for entry in entries.by_ref().take(MAX_FILES).flatten().filter(|entry| entry.file_type().is_file()) {
            if let Some(stamp) = Stamp::of(entry.path()).filter(|stamp| stamp.is_changed_since(start)) {
                written.files.push((entry.into_path(), stamp.size()));
            }
        }
        if entries.next().is_some() {
            let cause = format!("it has over {MAX_FILES} files, and the rest was not looked at");
            written.unread.push((os::show(dir), cause));
        }
    }
    // As text, which is much faster than comparing paths component by component.
    written.files.sort_unstable_by(|(one, _), (other, _)| one.as_os_str().cmp(other.as_os_str()));
    written
}

impl WrittenFiles {
    pub fn find_plain_code(self) -> PlainCode {
        let mut findings = plain_code::find(self.files.iter().map(|(path, _)| path.as_path()));
        findings.unread.extend(self.unread);
        findings
    }
}

fn may_hold_output(entry: &DirEntry, left_out: &[PathBuf]) -> bool {
    let name = os::bytes(entry.file_name());
    let is_skipped = entry.depth() > 0 && SKIPPED.iter().any(|start| name.starts_with(start.as_bytes()));
    let is_left_out = entry.file_type().is_dir() && left_out.iter().any(|dir| entry.path() == dir);
    !is_skipped && !is_left_out
}

pub fn backdate(stale: &[StaleOutput]) {
    let mut count = 0;
    for output in stale {
        match output.backdate() {
            Ok(()) => count += 1,
            Err(error) => message::warning(format_args!("a stale output cannot be backdated: {error:#}")),
        }
    }
    if count > 0 {
        message::notice(format_args!("outputs that are backdated, since their headers have changed: {count}"));
    }
}

pub fn name_stale(stale: &[StaleOutput], here: &Path) {
    let shown = |path: &Path| os::show(path.strip_prefix(here).unwrap_or(path));
    let names = stale.iter().map(|it| format!("{} ({} has changed)", shown(&it.output), shown(&it.changed)));
    warn_of_each("these outputs are still stale; build them, or remove them", names.collect());
}

pub fn name_plain_code(findings: &PlainCode, here: &Path) {
    let prefix = format!("{}/", os::slashed(here));
    let shown = |name: &str| name.strip_prefix(&prefix).unwrap_or(name).to_owned();
    warn_of_each(
        "the build wrote uncompressed GPU code; name `hip-guard` as the compiler of these files, or run `hipcc-guard shrink`",
        findings.plain.iter().map(|name| shown(name)).collect(),
    );
    warn_of_each(
        "the build wrote files that could not be checked for uncompressed GPU code",
        findings.unread.iter().map(|(name, cause)| format!("{} ({cause})", shown(name))).collect(),
    );
}

fn warn_of_each(heading: &str, mut lines: Vec<String>) {
    let left_out = lines.split_off(lines.len().min(MAX_NAMED)).len();
    lines.extend((left_out > 0).then(|| format!("and {left_out} more")));
    if !lines.is_empty() {
        message::warning(format_args!("{heading}:\n  {}", lines.join("\n  ")));
    }
}
