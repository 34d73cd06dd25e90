//! Finds the real compiler, and never the guard itself.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::iter::once_with;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::rocm::{self, COMPILER_DIRS, Search};
use super::{hipcc, shim_dir};
use crate::support::env::Env;
use crate::support::os;
use crate::support::span::Span;
use crate::wrapper::args::{Chain, is_cache, is_guard};
use crate::wrapper::settings::Settings;

/// What the compiler in a ROCm root is called.
const ROOT_NAMES: [&str; 2] = ["clang++", "amdclang++"];
/// Distributions install clang as `clang++-N`.
const VERSIONS: std::ops::RangeInclusive<u32> = 17..=32;

/// The compiler that `hip-guard` stands in for.
pub fn stand_in(settings: &Settings, env: &Env) -> Result<Chain> {
    if let Some(setting) = &settings.compiler {
        return from_setting(setting);
    }
    let search = Search { named: settings.rocm.iter().cloned().collect(), programs: Vec::new(), env };
    let in_roots = search.roots().flat_map(|root| {
        // A distribution's root is /usr, where the plain name belongs to a clang that may have no device libraries.
        let [in_lib, in_llvm, in_bin] = COMPILER_DIRS.map(|dir| root.join(dir));
        let hipconfig = in_bin.join("hipconfig");
        [in_lib, in_llvm]
            .into_iter()
            .chain(once_with(move || hipcc::ask_hipconfig(&hipconfig, env)).flatten())
            .chain([in_bin])
    });
    let mut looked = Vec::new();
    for dir in env.path(hipcc::CLANG_PATH_VARIABLE).map(Path::to_owned).into_iter().chain(in_roots) {
        if let Some(chain) = ROOT_NAMES.iter().find_map(|name| first_real(candidates(dir.join(name).as_ref()))) {
            return Ok(chain);
        }
        looked.push(os::show(&dir));
    }
    let named = |name: &str| first_real(candidates(name.as_ref()));
    let versioned = || VERSIONS.rev().filter_map(|version| named(&format!("clang++-{version}")));
    let has_device_libs = |chain: &Chain| rocm::device_libs_of_clang(chain.compiler.as_ref()).is_some();
    let on_path = named("amdclang++")
        .or_else(|| named("clang++"))
        .or_else(|| versioned().find(has_device_libs))
        .or_else(|| versioned().next())
        .or_else(|| named("hipcc"));
    if let Some(chain) = on_path {
        return Ok(chain);
    }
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
        Some(real) if chain.has_cache() => Ok(Chain { compiler: real.compiler, ..chain }),
        Some(real) => Ok(real.behind([&chain.launchers[..], &real.launchers].concat())),
        None => bail!(
            "'{}' is a link to the guard or a cache, and PATH has no real compiler of that name",
            os::show(&chain.compiler)
        ),
    }
}

/// Every program that the name may mean: itself if it is a path, or those on `PATH` in order. A shim is
/// seen through.
fn candidates(name: &OsStr) -> Vec<PathBuf> {
    which::which_all(name).map(|found| found.map(shim_dir::seen_through).collect()).unwrap_or_default()
}

/// The first true compiler, behind the first cache that masquerades as one.
fn first_real(candidates: Vec<PathBuf>) -> Option<Chain> {
    let mut cache: Option<PathBuf> = None;
    for path in candidates.into_iter().filter(|path| !is_this_program(path)) {
        match cache_behind(&path) {
            Some(program) => cache = cache.or(Some(program)),
            None => return Some(Chain::bare(path).behind(cache.into_iter().map(OsString::from).collect())),
        }
    }
    None
}

/// The cache that a link such as `/usr/lib/ccache/clang++` leads to.
fn cache_behind(link: &Path) -> Option<PathBuf> {
    dunce::canonicalize(link).ok().filter(|target| is_cache(target.as_os_str()))
}

/// True for a guard under its own name, for a shim, and for a link to this guard or a copy of it.
fn is_this_program(path: &Path) -> bool {
    let size = |path: &Path| fs::metadata(path).map(|file| file.len()).ok();
    let is_copy = |own: PathBuf| size(&own) == size(path) && same_start(&own, path);
    dunce::canonicalize(path).is_ok_and(|target| is_guard(target.as_os_str()) || shim_dir::is_shim(&target))
        || std::env::current_exe().is_ok_and(is_copy)
}

/// The first pages hold a program's layout and build id.
fn same_start(one: &Path, other: &Path) -> bool {
    let start = |path: &Path| Span::open(path).and_then(|file| file.head(16 << 10)).ok();
    start(one).is_some_and(|bytes| Some(bytes) == start(other))
}
