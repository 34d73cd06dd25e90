//! Runs one side of a case, and records all that it did.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use walkdir::WalkDir;

use crate::case::Case;
use crate::common::System;

/// The contents of a folder's files, by relative path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub before: Files,
    pub after: Files,
    /// The names of the headers that clang says it read. Only the bare side asks.
    pub headers_read: BTreeSet<String>,
    pub temporary_files_left: Vec<PathBuf>,
}

/// Runs the case under `root`, and removes that again. Both sides use the same root, so that their paths are equal.
pub fn run(case: &Case, guard: Option<&str>, root: &Path) -> Outcome {
    let (work, temporary, headers) = (root.join("work"), root.join("tmp"), root.join("headers"));
    for folder in [&work, &temporary] {
        fs::create_dir_all(folder).unwrap();
    }
    let setup = shell(case.system, &format!("set -e\n{}", case.setup_script()), root).output().unwrap();
    assert!(setup.status.success(), "the setup failed: {setup:?}");
    let before = read_files(&work);

    let mut command = shell(case.system, &case.command_script(guard), root);
    if guard.is_none() {
        command.env("CC_PRINT_HEADERS", "1").env("CC_PRINT_HEADERS_FILE", &headers);
    }
    let Output { status, stdout, stderr } = command.output().unwrap();
    let headers = fs::read(headers).unwrap_or_default();
    let outcome = Outcome {
        status: status.code(),
        stdout,
        stderr: String::from_utf8_lossy(&stderr).into_owned(),
        before,
        after: read_files(&work),
        headers_read: String::from_utf8_lossy(&headers).lines().map(base_name).collect(),
        temporary_files_left: read_files(&temporary).into_keys().collect(),
    };
    fs::remove_dir_all(root).unwrap();
    outcome
}

pub fn base_name(path: &str) -> String {
    path.rsplit('/').next().unwrap_or(path).to_owned()
}

/// Runs in `work` under `root`, with `tmp` beside it. The time limit only keeps a failure from hanging.
pub fn shell(system: System, script: &str, root: &Path) -> Command {
    let mut command = system.command("timeout", &[root]);
    command.args(["120", "bash", "-c", script]).current_dir(root.join("work")).stdin(Stdio::null());
    command.env_clear().env("PATH", env::var_os("PATH").unwrap()).env("HOME", root).env("TMPDIR", root.join("tmp"));
    command
}

fn read_files(folder: &Path) -> Files {
    let files = WalkDir::new(folder).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file());
    files.map(|file| (file.path().strip_prefix(folder).unwrap().to_owned(), fs::read(file.path()).unwrap())).collect()
}
