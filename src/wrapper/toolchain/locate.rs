//! Finds the real compiler, and never the guard itself.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::support::env::Env;
use crate::support::os;
use crate::wrapper::driver::{Chain, is_cache, is_guard};
use crate::wrapper::settings::Settings;

const ROOT_FOLDERS: [&str; 3] = ["lib/llvm/bin", "llvm/bin", "bin"];
const ROOT_NAMES: [&str; 2] = ["clang++", "amdclang++"];
/// Distributions install clang as `clang++-N`.
const VERSIONS: std::ops::RangeInclusive<u32> = 17..=32;

/// The ROCm roots that the user has named.
pub fn named_roots(settings: &Settings, env: &Env) -> Vec<PathBuf> {
    [settings.rocm.as_deref(), env.path("ROCM_PATH"), env.path("HIP_PATH")]
        .into_iter()
        .flatten()
        .map(Path::to_owned)
        .collect()
}

/// ROCm's usual folders, newest first.
fn usual_roots(env: &Env) -> Vec<PathBuf> {
    let (parent, prefix) = match env.path("ProgramFiles") {
        Some(programs) if cfg!(windows) => (programs.join("AMD").join("ROCm"), ""),
        _ => (PathBuf::from("/opt"), "rocm-"),
    };
    let version = |root: &PathBuf| -> Option<Vec<u32>> {
        root.file_name()?.to_str()?.strip_prefix(prefix)?.split('.').map(|part| part.parse().ok()).collect()
    };
    let entries = fs::read_dir(&parent).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut roots: Vec<PathBuf> = entries.filter(|root| version(root).is_some()).collect();
    roots.sort_by_key(|root| std::cmp::Reverse(version(root)));
    roots.splice(0..0, cfg!(unix).then(|| parent.join("rocm")));
    roots
}

/// The compiler that `hip-guard` stands in for.
pub fn stand_in(settings: &Settings, env: &Env) -> Result<Chain> {
    if let Some(setting) = &settings.compiler {
        return from_setting(setting);
    }
    let roots: Vec<PathBuf> = [named_roots(settings, env), usual_roots(env)].concat();
    let folders = roots.iter().flat_map(|root| ROOT_FOLDERS.map(|folder| root.join(folder)));
    let folders: Vec<PathBuf> = env.path("HIP_CLANG_PATH").map(Path::to_owned).into_iter().chain(folders).collect();
    let in_folders = folders.iter().flat_map(|folder| ROOT_NAMES.map(|name| folder.join(name).into_os_string()));
    let versioned = VERSIONS.rev().map(|version| format!("clang++-{version}"));
    let on_path = ["amdclang++", "clang++"].map(String::from).into_iter().chain(versioned).chain(["hipcc".to_owned()]);
    if let Some(chain) = in_folders.chain(on_path.map(OsString::from)).find_map(|name| first_real(candidates(&name))) {
        return Ok(chain);
    }
    let looked: Vec<String> = folders.iter().map(os::show).collect();
    bail!(
        "no HIP compiler found.\n  Looked for clang++ and amdclang++ under HIP_CLANG_PATH, ROCM_PATH, HIP_PATH and the \
         usual ROCm folders: {}\n  Looked for those, clang++-N and hipcc on PATH: {}\n  \
         Name one with --guard-compiler=PATH or HIPCC_GUARD_COMPILER, or set ROCM_PATH.",
        looked.join(", "),
        os::show(env.get("PATH").unwrap_or_default()),
    )
}

/// The setting is a program, or else a chain such as `ccache clang++`.
fn from_setting(setting: &OsStr) -> Result<Chain> {
    if let Some(chain) = first_real(candidates(setting)) {
        return Ok(chain);
    }
    let words: Vec<String> = setting.to_str().and_then(|text| shell_words::split(text).ok()).unwrap_or_default();
    let words: Vec<OsString> = words.into_iter().map(OsString::from).collect();
    match Chain::split(&words) {
        Some((chain, [])) if !chain.launchers.is_empty() && !is_guard(&chain.compiler) => resolve(chain),
        _ if candidates(setting).is_empty() => bail!(
            "the compiler '{}' from --guard-compiler or HIPCC_GUARD_COMPILER is not a program, here or on PATH",
            os::show(setting)
        ),
        _ => {
            bail!("the compiler '{}' is the guard itself; name the real one in HIPCC_GUARD_COMPILER", os::show(setting))
        }
    }
}

/// The next program on `PATH` with the name of a link to the guard.
pub fn behind_link(name: &OsStr, env: &Env) -> Result<Chain> {
    let mut found: Vec<PathBuf> = candidates(name);
    // Programs before the link come last. Any cache among them has had its turn already.
    let before: usize = found.iter().position(|path| is_this_program(path)).unwrap_or(0);
    let earlier: Vec<PathBuf> = found.drain(..before).filter(|path| cache_behind(path).is_none()).collect();
    match first_real([found, earlier].concat()) {
        Some(chain) => Ok(chain),
        None => bail!(
            "this link stands in for '{}', but PATH has no other program of that name: {}",
            os::show(name),
            os::show(env.get("PATH").unwrap_or_default()),
        ),
    }
}

/// The chain with the compiler's path, and with links to the guard or to a cache seen through.
pub fn resolve(chain: Chain) -> Result<Chain> {
    let mut found: Vec<PathBuf> = candidates(&chain.compiler);
    if found.is_empty() || !chain.direct().launchers.is_empty() {
        return Ok(chain);
    }
    if is_this_program(&found[0]) || cache_behind(&found[0]).is_some() {
        found.extend(Path::new(&chain.compiler).file_name().map(candidates).unwrap_or_default());
    } else if Path::new(&chain.compiler).components().count() > 1 && Path::new(&chain.compiler).is_file() {
        // Under -no-canonical-prefixes, the spelling of this path reaches the output.
        return Ok(chain);
    }
    match first_real(found) {
        Some(real) if chain.launchers.iter().any(|word| is_cache(word)) => {
            Ok(Chain { compiler: real.compiler, ..chain })
        }
        Some(real) => Ok(Chain { launchers: [chain.launchers, real.launchers].concat(), compiler: real.compiler }),
        None => bail!(
            "'{}' is a link to the guard or a cache, and PATH has no real compiler of that name",
            os::show(&chain.compiler)
        ),
    }
}

fn candidates(name: &OsStr) -> Vec<PathBuf> {
    which::which_all(name).map(Iterator::collect).unwrap_or_default()
}

/// The first true compiler, behind the first cache that masquerades as one.
fn first_real(candidates: Vec<PathBuf>) -> Option<Chain> {
    let mut cache: Option<PathBuf> = None;
    for path in candidates.into_iter().filter(|path| !is_this_program(path)) {
        match cache_behind(&path) {
            Some(program) => cache = cache.or(Some(program)),
            None => {
                return Some(Chain {
                    launchers: cache.into_iter().map(OsString::from).collect(),
                    compiler: path.into(),
                });
            }
        }
    }
    None
}

fn cache_behind(link: &Path) -> Option<PathBuf> {
    dunce::canonicalize(link).ok().filter(|target| is_cache(target.as_os_str()))
}

/// True for a guard under its own name, and for a link to this one or a copy of it.
fn is_this_program(path: &Path) -> bool {
    let size = |path: &Path| fs::metadata(path).map(|file| file.len()).ok();
    let is_copy = |own: PathBuf| size(&own) == size(path) && same_start(&own, path);
    dunce::canonicalize(path).is_ok_and(|target| is_guard(target.as_os_str()))
        || std::env::current_exe().is_ok_and(is_copy)
}

/// The first pages hold a program's layout and build id.
fn same_start(one: &Path, other: &Path) -> bool {
    let start = |path: &Path| crate::support::span::Span::open(path).and_then(|file| file.head(16 << 10)).ok();
    start(one).is_some_and(|bytes| Some(bytes) == start(other))
}
