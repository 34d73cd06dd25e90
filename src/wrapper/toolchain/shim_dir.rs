//! A shim directory stands in for a directory of programs: its compilers, caches and CMake are shims that start the
//! guard, and LLVM's other programs are links to the real ones. `run` makes them, and puts them on `PATH` and into
//! `HIP_CLANG_PATH`. Wherever the guard looks for a compiler, it sees through them.
//!
//!     links-KEY/real-folder    the path of the directory that it stands for
//!     links-KEY/bin/           the programs
//!     links-KEY/lib, …         links to what lies beside the real directory, since hipcc looks in `../lib`
//!
//! A build tool may remember a compiler's path, so shim directories stay, and need no variable in order to work.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::hipcc;
use crate::support::os;
use crate::wrapper::args::{Chain, is_cache};
use crate::wrapper::request::Call;

/// As the guard's first argument: a shim has started it, and the shim's path follows.
pub const SHIM_FLAG: &str = "--guard-shim";
pub const DIR_PREFIX: &str = "links-";
pub const REAL_DIR_FILE: &str = "real-folder";
const COMPILERS: [&str; 6] = ["clang", "clang++", "clang-cl", "amdclang", "amdclang++", "amdclang-cl"];
/// A cache in front of hipcc would answer from an earlier, unguarded build. So the guard goes in front of it, as it
/// must with recc.
const CACHES: [&str; 3] = ["ccache", "sccache", "recc"];

/// What a shim stands for.
pub struct ShimTarget {
    /// The `bin` that holds it.
    pub shim_bin: PathBuf,
    /// The real compiler, cache or CMake.
    pub program: PathBuf,
}

/// The program behind the shim that was called, by its path or its bare name; `None` unless that is a shim.
pub fn target_of(link: &OsStr, call: &Call) -> Result<Option<ShimTarget>> {
    let path = path_of(link);
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
    let Some(usual) = real_dir(dir) else { return Ok(None) };
    let program = hipcc::callers_clang_dir(dir, call).unwrap_or(usual).join(name);
    if !program.is_absolute() || which::which(&program).is_err() {
        let remedy = "configure the build again, or set HIP_CLANG_PATH to the folder of your clang";
        bail!("{} stands in for {}, which is not there; {remedy}", os::show(&path), os::show(&program));
    }
    Ok(Some(ShimTarget { shim_bin: dir.to_owned(), program }))
}

/// The chain with the real compiler and cache in place of their shims, so that no second guard gets between them.
/// Bare names are looked up only `in_run`, and not behind a launcher that may change `PATH`.
pub fn without_shims(chain: Chain, in_run: bool) -> Chain {
    let looks_up = in_run && chain.direct().launchers.is_empty();
    let real = |word: OsString| {
        let path = if looks_up { path_of(&word) } else { PathBuf::from(&word) };
        let real = seen_through(path.clone());
        if real == path { word } else { real.into() }
    };
    let launchers = chain.launchers.into_iter().map(|word| if is_cache(&word) { real(word) } else { word });
    Chain { launchers: launchers.collect(), compiler: real(chain.compiler), ..chain }
}

/// Whether a file's name is that of a clang, with or without a version.
pub fn is_compiler(name: &OsStr) -> bool {
    let name = os::program_name(name);
    let unversioned = name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    COMPILERS.contains(&name.as_str()) || unversioned.strip_suffix('-').is_some_and(|stem| COMPILERS.contains(&stem))
}

/// Whether a shim directory has a shim under this name.
pub fn is_intercepted(name: &OsStr) -> bool {
    is_compiler(name) || is_cmake(name) || CACHES.contains(&os::program_name(name).as_str())
}

pub fn is_cmake(program: &OsStr) -> bool {
    os::program_name(program) == "cmake"
}

pub fn is_shim(program: &Path) -> bool {
    is_intercepted(program.as_os_str()) && program.parent().and_then(real_dir).is_some()
}

/// The directory that `dir` stands for, if it is a shim directory's `bin`. It is empty if there was none to be found.
pub fn real_dir(dir: &Path) -> Option<PathBuf> {
    let root = dir
        .parent()
        .filter(|root| os::bytes(root.file_name().unwrap_or_default()).starts_with(DIR_PREFIX.as_bytes()))?;
    Some(os::from_bytes(fs::read(root.join(REAL_DIR_FILE)).ok()?).into())
}

/// The real program behind a shim; any other path as it is.
pub fn seen_through(program: PathBuf) -> PathBuf {
    match (program.parent().and_then(real_dir), program.file_name()) {
        (Some(real), Some(name)) if real.join(name).is_absolute() && real.join(name).exists() => real.join(name),
        _ => program,
    }
}

/// The path of a program that is called by a path or a bare name.
pub fn path_of(program: &OsStr) -> PathBuf {
    let path = Path::new(program);
    if path.components().count() > 1 { path.to_owned() } else { which::which(program).unwrap_or_default() }
}
