//! What `run` does and says about a build's outputs: those that are stale, and those with plain GPU code.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::formats::plain_code::Findings;
use crate::support::{message, os};
use crate::wrapper::ledger::StaleOutput;

/// A list of files in a message is cut off after this many.
const MAX_NAMED: usize = 20;
/// The options by which a build tool is told of a folder to build in.
const FOLDER_OPTIONS: [&str; 4] = ["-C", "-B", "--build", "--directory"];

/// The working folder first, and then any other that the command says it builds in.
pub fn build_folders(here: &Path, command: &[OsString]) -> Vec<PathBuf> {
    let mut folders = vec![here.to_owned()];
    for named in named_folders(command).into_iter().filter_map(|folder| dunce::canonicalize(folder).ok()) {
        if named.is_dir() && !folders.iter().any(|folder| named.starts_with(folder)) {
            folders.push(named);
        }
    }
    folders
}

/// The folders that the command names as those to build in, whether or not they exist.
pub fn named_folders(command: &[OsString]) -> Vec<PathBuf> {
    let value_at = |index: usize| {
        let word = os::bytes(&command[index]);
        match FOLDER_OPTIONS.iter().find_map(|option| word.strip_prefix(option.as_bytes()))? {
            [] => command.get(index + 1).map(PathBuf::from),
            [b'=', joined @ ..] | joined => Some(os::from_bytes(joined).into()),
        }
    };
    (1..command.len()).filter_map(value_at).collect()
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

pub fn name_plain_code(findings: &Findings, here: &Path) {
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
