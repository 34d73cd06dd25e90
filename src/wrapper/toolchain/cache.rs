//! Remembers probes. An entry holds only while every file that it depends on is unchanged.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::probe::{self, Identity, Probe};
use crate::support::atomic;
use crate::support::env::Env;
use crate::support::os;
use crate::support::os::show;
use crate::wrapper::driver::Role;
use crate::wrapper::plan::{Command, Request};

/// Variables that steer clang's or hipcc's search for the installation.
const VARIABLES: [&str; 11] = [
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
];
/// Under a ROCm root, what clang reads or looks for.
const ROOT_FILES: [&str; 3] = ["share/hip/version", "bin/.hipVersion", "amdgcn/bitcode"];

/// Changes whenever a file is edited or replaced, even by one of the same size and date.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    size: u64,
    modified: u64,
    /// Inode, and time of its last change.
    node: (u64, i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Stamp> {
        let file: fs::Metadata = fs::metadata(path).ok()?;
        let modified: u64 = file.modified().ok()?.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as u64);
        #[cfg(unix)]
        let node: (u64, i64, i64) = {
            use std::os::unix::fs::MetadataExt;
            (file.ino(), file.ctime(), file.ctime_nsec())
        };
        #[cfg(not(unix))]
        let node: (u64, i64, i64) = (0, 0, 0);
        Some(Stamp { size: file.len(), modified, node })
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    probe: Probe,
    watched: Vec<(PathBuf, Option<Stamp>)>,
}

/// The probe, and the file that remembers it. A cache that cannot be read or written only costs time.
pub fn probe(request: &Request, roots: &[PathBuf]) -> (Probe, Option<PathBuf>) {
    let command: Command = probe::command(request);
    let file: Option<PathBuf> = folder(&request.env).map(|folder| folder.join(key(request, &command)));
    if let Some(probe) = file.as_deref().and_then(load) {
        return (probe, file);
    }
    let call = &request.invocation;
    let mut watched: Vec<(PathBuf, Option<Stamp>)> = Vec::new();
    let mut watch = |path: PathBuf| watched.push((path.clone(), Stamp::of(&path)));
    // Stamped before the run, so that a change during it is seen afterwards.
    watch(request.chain.compiler.clone().into());
    call.values(Role::Config).for_each(|config| watch(call.resolve(config)));
    roots.iter().for_each(|root| ROOT_FILES.iter().for_each(|name| watch(root.join(name))));
    let probe: Probe = probe::run(&command, call.is_on(Role::Sycl));
    tracing::debug!(?probe, "probed {}", show(&request.chain.compiler));
    probe.hip_root.iter().for_each(|root| ROOT_FILES.iter().for_each(|name| watch(root.join(name))));
    for folder in probe.installed_dir.iter().map(PathBuf::as_path).chain(request.env.path("HIP_CLANG_PATH")) {
        watch(folder.to_owned());
        watch(folder.join("clang"));
    }
    let entry = Entry { probe, watched };
    if let (Some(file), Identity::Clang { .. }, Ok(text)) = (&file, entry.probe.identity, serde_json::to_vec(&entry)) {
        let _ = fs::create_dir_all(atomic::folder_of(file));
        let _ = atomic::write(file, &text).inspect_err(|error| tracing::debug!("{error:#}"));
    }
    (entry.probe, file)
}

fn load(file: &Path) -> Option<Probe> {
    let entry: Entry = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    entry.watched.iter().all(|(path, stamp)| Stamp::of(path) == *stamp).then_some(entry.probe)
}

fn key(request: &Request, command: &Command) -> String {
    let variables: [Option<&OsStr>; 11] = VARIABLES.map(|name| request.env.get(name));
    let facts: String = format!("{} {command:?} {variables:?}", env!("CARGO_PKG_VERSION"));
    format!("probe-{}.json", os::hex(&Md5::digest(facts)))
}

/// The guard's folder for things that it can make again.
pub fn folder(env: &Env) -> Option<PathBuf> {
    let general = || env.path("XDG_CACHE_HOME").or(env.path("LOCALAPPDATA")).map(Path::to_owned);
    let general = || general().or_else(|| Some(env.path("HOME")?.join(".cache")));
    env.path("HIPCC_GUARD_CACHE_DIR").map(Path::to_owned).or_else(|| Some(general()?.join("hipcc-guard")))
}
