//! A mirror stands in for a folder of programs: its compilers, caches and CMake are shims that start the guard, and LLVM's
//! other programs are links to the real ones. `run` puts mirrors on `PATH` and into `HIP_CLANG_PATH`.
//!
//!     links-KEY/real-folder    the path of the folder that it stands for
//!     links-KEY/bin/           the programs
//!     links-KEY/lib, …         links to what lies beside the real folder, since hipcc looks in `../lib`
//!
//! A build tool may remember a compiler's path, so mirrors stay, and need no variable in order to work.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::support::key::Key;
use crate::support::{atomic, os};

/// As the guard's first argument: a shim has started it, and the shim's path follows.
pub const SHIM_FLAG: &str = "--guard-shim";
const FOLDER_PREFIX: &str = "links-";
const REAL_FOLDER_FILE: &str = "real-folder";
const COMPILERS: [&str; 6] = ["clang", "clang++", "clang-cl", "amdclang", "amdclang++", "amdclang-cl"];
/// A cache in front of hipcc would answer from an earlier, unguarded build. So the guard goes in front of it.
const CACHES: [&str; 2] = ["ccache", "sccache"];
/// How the names of the programs begin that are looked for beside clang or CMake. Others are left out, since on `PATH`
/// they would hide the real ones.
const TOOLS: [&str; 11] =
    ["amd", "clang", "flang", "ld.lld", "llc", "lld", "llvm", "offload-arch", "opt", "cpack", "ctest"];
const NEIGHBOURS: [&str; 5] = ["amdgcn", "include", "lib", "lib64", "share"];
/// Debian's and Ubuntu's hipcc runs `clang++-N`.
const VERSIONS: std::ops::RangeInclusive<u32> = 13..=32;

/// Which compilers a mirror has.
#[derive(Clone, Copy, PartialEq)]
pub enum ShimNames {
    /// Those that the real folder has.
    Existing,
    /// Also any that the hipcc of another installation may ask for.
    All,
}

/// Whether a file's name is that of a clang, with or without a version.
pub fn is_compiler(name: &OsStr) -> bool {
    let name = os::program_name(name);
    let unversioned = name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    COMPILERS.contains(&name.as_str()) || unversioned.strip_suffix('-').is_some_and(|stem| COMPILERS.contains(&stem))
}

/// Whether a mirror has a shim under this name.
pub fn is_intercepted(name: &OsStr) -> bool {
    is_compiler(name) || is_cmake(name) || CACHES.contains(&os::program_name(name).as_str())
}

pub fn is_cmake(program: &OsStr) -> bool {
    os::program_name(program) == "cmake"
}

pub fn is_shim(program: &Path) -> bool {
    is_intercepted(program.as_os_str()) && program.parent().and_then(real_folder).is_some()
}

/// The folder that `folder` stands for, if it is a mirror's `bin`. It is empty if there was none to be found.
pub fn real_folder(folder: &Path) -> Option<PathBuf> {
    let root = folder
        .parent()
        .filter(|root| os::bytes(root.file_name().unwrap_or_default()).starts_with(FOLDER_PREFIX.as_bytes()))?;
    Some(os::from_bytes(fs::read(root.join(REAL_FOLDER_FILE)).ok()?).into())
}

/// The real program behind one in a mirror; any other path as it is.
pub fn seen_through(program: PathBuf) -> PathBuf {
    match (program.parent().and_then(real_folder), program.file_name()) {
        (Some(real), Some(name)) if real.join(name).is_absolute() && real.join(name).exists() => real.join(name),
        _ => program,
    }
}

/// The path of a program that is called by a path or a bare name.
pub fn path_of(program: &OsStr) -> PathBuf {
    let path = Path::new(program);
    if path.components().count() > 1 { path.to_owned() } else { which::which(program).unwrap_or_default() }
}

/// Makes or renews, under `home`, the mirror of the folder `real`, and returns its `bin`. It writes nothing if all is in place.
pub fn make_shim_dir(home: &Path, guard: &Path, real: &Path, names: ShimNames) -> Result<PathBuf> {
    let mut key = Key::default();
    key.add("guard", guard);
    key.add("real", real);
    key.add("names", if names == ShimNames::All { "all" } else { "existing" });
    let root = home.join(format!("{FOLDER_PREFIX}{}", key.finish()));
    let bin = root.join("bin");
    fs::create_dir_all(&bin).with_context(|| atomic::cannot_write(&bin))?;
    atomic::update(&root.join(REAL_FOLDER_FILE), os::bytes(real))?;

    let mut programs = names_in(real);
    if names == ShimNames::All && cfg!(unix) {
        programs.extend(["clang", "clang++"].map(OsString::from));
        programs.extend(
            VERSIONS.flat_map(|version| [format!("clang-{version}"), format!("clang++-{version}")]).map(OsString::from),
        );
    }
    for gone in names_in(&bin).iter().filter(|name| !programs.contains(name) && !atomic::is_temporary(name)) {
        // Another run may have removed it just now.
        let _ = fs::remove_file(bin.join(gone));
    }
    for name in &programs {
        if is_intercepted(name) {
            write_shim(guard, &bin.join(name))?;
        } else if TOOLS.iter().any(|start| os::bytes(name).starts_with(start.as_bytes())) {
            write_link(&real.join(name), &bin.join(name))?;
        }
    }
    for name in NEIGHBOURS {
        let neighbour = real.join("..").join(name);
        if neighbour.is_absolute() && neighbour.is_dir() {
            write_link(&neighbour, &root.join(name))?;
        }
    }
    Ok(bin)
}

/// The names in a folder; none if it cannot be read.
pub fn names_in(folder: &Path) -> Vec<OsString> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect()
}

#[cfg(unix)]
fn write_link(target: &Path, path: &Path) -> Result<()> {
    if fs::read_link(path).is_ok_and(|old| old == target) { Ok(()) } else { atomic::link(target, path) }
}

/// A script whose interpreter is the guard. A link would not do: a build that resolves it would lose the program's name.
#[cfg(unix)]
fn write_shim(guard: &Path, path: &Path) -> Result<()> {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;

    use bstr::ByteSlice;

    /// Older kernels read no more of the first line.
    const MAX_FIRST_LINE: usize = 127;
    let guard = os::bytes(guard);
    let mut text = [b"#!", guard, b" ", SHIM_FLAG.as_bytes(), b"\n"].concat();
    if text.len() > MAX_FIRST_LINE || guard.iter().any(u8::is_ascii_whitespace) {
        let quoted = guard.replace("'", r"'\''");
        text = [b"#!/bin/sh\nexec '", &quoted[..], b"' ", SHIM_FLAG.as_bytes(), b" \"$0\" \"$@\"\n"].concat();
    }
    if !path.is_symlink() && fs::read(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let mut file = atomic::AtomicFile::replacing(path)?;
    file.file.write_all(&text).with_context(|| atomic::cannot_write(path))?;
    file.commit(Some(fs::Permissions::from_mode(0o755)))
}

/// Few users may make links here, and hipcc runs only the compiler.
#[cfg(not(unix))]
fn write_link(_target: &Path, _path: &Path) -> Result<()> {
    Ok(())
}

/// A copy of the guard, which knows by its name what it stands for.
#[cfg(not(unix))]
fn write_shim(guard: &Path, path: &Path) -> Result<()> {
    atomic::update(path, &fs::read(guard).with_context(|| os::show(guard))?)
}
