//! What a folder holds, and the guard's own folders in the user's home.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use etcetera::BaseStrategy;

use super::env::Env;
use super::os;

/// The paths of a folder's entries; none if it cannot be read.
pub fn paths_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The same entries by their names.
pub fn names_in(dir: &Path) -> Vec<OsString> {
    paths_in(dir).filter_map(|path| path.file_name().map(OsStr::to_owned)).collect()
}

/// The folder that the user has named for all of the guard's files.
pub fn chosen(env: &Env) -> Option<PathBuf> {
    env.path("HIPCC_GUARD_CACHE_DIR").map(PathBuf::from)
}

/// The folder for things that the guard can make again.
pub fn cache(env: &Env) -> Option<PathBuf> {
    chosen(env).or_else(|| Some(home(env)?.cache_dir().join("hipcc-guard")))
}

/// The folder for files that other programs refer to, and that must outlast an emptied cache.
pub fn data(env: &Env) -> Option<PathBuf> {
    Some(home(env)?.data_dir().join("hipcc-guard"))
}

/// The lasting folder for links that stand in for compilers. CMake refuses a compiler with "hipcc" in its path, so
/// a folder without that word is preferred.
pub fn links(env: &Env) -> Option<PathBuf> {
    let usual = home(env).map(|home| home.data_dir().join("hip-guard"));
    [chosen(env), usual].into_iter().flatten().min_by_key(|folder| os::bytes(folder).contains_str("hipcc"))
}

fn home(env: &Env) -> Option<impl BaseStrategy> {
    // Without HOME the user database would be asked, which a statically linked program cannot do safely.
    if cfg!(unix) && !env.has("HOME") {
        return None;
    }
    etcetera::choose_base_strategy().ok()
}
