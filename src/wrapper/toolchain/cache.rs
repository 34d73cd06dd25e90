//! Remembers probes. An entry holds only while every file that it depends on is unchanged. A launcher, or a script that
//! does more than run one clang, may depend on anything, so it is asked each time.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::probe::{self, Probe};
use super::rocm::Search;
use crate::support::key::Key;
use crate::support::stamp::Stamp;
use crate::support::{atomic, folders, os};
use crate::wrapper::args::response::ArgPiece;
use crate::wrapper::args::{Config, Role};
use crate::wrapper::process::{Command, Supervisor};
use crate::wrapper::request::Request;

/// Variables that steer clang's or hipcc's search for the installation.
const SEARCH_VARIABLES: [&str; 14] = [
    "PATH",
    "ROCM_PATH",
    "HIP_PATH",
    "HIP_CLANG_PATH",
    "HIP_DEVICE_LIB_PATH",
    "DEVICE_LIB_PATH",
    "HIP_PLATFORM",
    "HIP_COMPILER",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "CCC_OVERRIDE_OPTIONS",
    "CLANG_NO_DEFAULT_CONFIG",
    "XDG_CONFIG_HOME",
    "CL",
    "_CL_",
];
/// Under a ROCm root, what clang reads or looks for.
const ROOT_FILES: [&str; 3] = ["share/hip/version", "bin/.hipVersion", "amdgcn/bitcode"];

/// What the file that remembers a probe holds.
#[derive(Serialize, Deserialize)]
struct StoredProbe {
    probe: Probe,
    watched: Vec<WatchedFile>,
}

/// A file that a probe depends on, as it was then. One that was absent must still be.
#[derive(Serialize, Deserialize)]
struct WatchedFile {
    path: PathBuf,
    stamp: Option<Stamp>,
}

impl WatchedFile {
    fn now(path: PathBuf) -> WatchedFile {
        WatchedFile { stamp: Stamp::of(&path), path }
    }
}

/// Recalls the probe for this request, or runs it. A cache that cannot be read or written only costs time.
pub fn recall_or_run(request: &Request, search: &Search, supervisor: &Supervisor) -> Probe {
    let command = probe::command(request);
    let file = file_for(request, &command);
    if let Some(probe) = file.as_deref().and_then(load) {
        return probe;
    }
    // Stamped before the run, so that a change during it is seen afterwards.
    let mut watched: Vec<WatchedFile> =
        inputs_known_before(request, search).into_iter().map(WatchedFile::now).collect();
    let probe = probe::run(request, &command, supervisor);
    tracing::debug!(?probe, "probed {}", os::show(&request.chain.compiler));
    watched.extend(inputs_reported(request, &probe).into_iter().map(WatchedFile::now));
    let entry = StoredProbe { probe, watched };
    if let Some(file) = &file
        && entry.probe.is_lasting
        && let Err(error) = store(file, &entry)
    {
        tracing::debug!("{error:#}");
    }
    entry.probe
}

/// Drops the remembered probe for this request, so that the next command asks again.
pub fn forget_probe(request: &Request) {
    if let Some(file) = file_for(request, &probe::command(request)) {
        let _ = fs::remove_file(file);
    }
}

fn inputs_known_before(request: &Request, search: &Search) -> Vec<PathBuf> {
    let call = &request.invocation;
    let mut paths =
        Vec::from_iter(request.direct_chain().words().map(|word| which::which(word).unwrap_or(word.into())));
    paths.extend(call.values(Role::Config).map(|config| call.resolve(config)));
    paths.extend(search.roots().flat_map(|root| files_of_root(&root)));
    paths
}

fn inputs_reported(request: &Request, probe: &Probe) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = probe.hip_root.iter().flat_map(|root| files_of_root(root)).collect();
    for folder in probe.installed_dir.as_deref().into_iter().chain(request.env.path("HIP_CLANG_PATH")) {
        paths.extend([folder.to_owned(), folder.join("clang")]);
    }
    paths.extend(Config::read(&probe.config_files).files.into_iter().map(|file| file.path));
    paths.extend_from_slice(&probe.other_inputs);
    paths
}

fn files_of_root(root: &Path) -> [PathBuf; 3] {
    ROOT_FILES.map(|name| root.join(name))
}

fn load(file: &Path) -> Option<Probe> {
    let entry: StoredProbe = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    let is_current = entry.watched.iter().all(|watched| Stamp::of(&watched.path) == watched.stamp);
    is_current.then_some(entry.probe)
}

fn store(file: &Path, entry: &StoredProbe) -> anyhow::Result<()> {
    fs::create_dir_all(atomic::folder_of(file))?;
    atomic::write(file, &serde_json::to_vec(entry)?)
}

fn file_for(request: &Request, command: &Command) -> Option<PathBuf> {
    let mut key = Key::default();
    key.add("guard", env!("CARGO_PKG_VERSION"));
    key.add_each("program", command.chain.words());
    key.add_each("argument", command.args.iter().filter_map(ArgPiece::word));
    key.add_each("rocm", &request.settings.rocm);
    key.add_variables(&request.env, &SEARCH_VARIABLES);
    Some(folders::cache(&request.env)?.join(format!("probe-{}.json", key.finish())))
}
