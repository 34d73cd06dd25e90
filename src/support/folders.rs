//! The guard's own folders in the user's home.

use std::path::PathBuf;

use etcetera::BaseStrategy;

use super::env::Env;

/// The folder for things that the guard can make again.
pub fn cache(env: &Env) -> Option<PathBuf> {
    match env.path("HIPCC_GUARD_CACHE_DIR") {
        Some(folder) => Some(folder.to_owned()),
        None => Some(home(env)?.cache_dir().join("hipcc-guard")),
    }
}

fn home(env: &Env) -> Option<impl BaseStrategy> {
    // Without HOME the user database would be asked, which a statically linked program cannot do safely.
    if cfg!(unix) && !env.has("HOME") {
        return None;
    }
    etcetera::choose_base_strategy().ok()
}
