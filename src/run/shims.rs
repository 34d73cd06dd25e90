//! Makes the [shim directories](crate::wrapper::toolchain::shim_dir) that lead a build to the guard, and stands in for
//! CMake when its shim is called.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result};

use crate::support::folders;
use crate::support::key::Key;
use crate::support::{atomic, os};
use crate::wrapper::process::Supervisor;
use crate::wrapper::request::Call;
use crate::wrapper::toolchain::shim_dir::{self, DIR_PREFIX, REAL_DIR_FILE};

/// How the names of the programs begin that are looked for beside clang or CMake. Others are left out, since on `PATH`
/// they would hide the real ones.
const TOOLS: [&str; 11] =
    ["amd", "clang", "flang", "ld.lld", "llc", "lld", "llvm", "offload-arch", "opt", "cpack", "ctest"];
const NEIGHBOURS: [&str; 5] = ["amdgcn", "include", "lib", "lib64", "share"];
/// Debian's and Ubuntu's hipcc runs `clang++-N`.
const VERSIONS: std::ops::RangeInclusive<u32> = 13..=32;

/// How the arguments begin with which `cmake` does something other than configure.
const OTHER_MODES: [&str; 12] = [
    "--build",
    "--install",
    "--workflow",
    "--open",
    "--find-package",
    "--help",
    "-help",
    "--version",
    "-version",
    "--list-presets",
    "--system-information",
    "--print-config-dir",
];

/// Which compilers a shim directory has.
#[derive(Clone, Copy, PartialEq)]
pub enum ShimNames {
    /// Those that the real directory has.
    Existing,
    /// Also any that the hipcc of another installation may ask for.
    All,
}

/// Makes or renews, under `home`, the shim directory of the directory `real`, and returns its `bin`. It writes nothing
/// if all is in place.
pub fn make_shim_dir(home: &Path, guard: &Path, real: &Path, names: ShimNames) -> Result<PathBuf> {
    let mut key = Key::default();
    key.add("guard", guard);
    key.add("real", real);
    key.add("names", if names == ShimNames::All { "all" } else { "existing" });
    let root = home.join(format!("{DIR_PREFIX}{}", key.finish()));
    let bin = root.join("bin");
    fs::create_dir_all(&bin).with_context(|| atomic::cannot_write(&bin))?;
    atomic::update(&root.join(REAL_DIR_FILE), os::bytes(real))?;

    let mut programs = folders::names_in(real);
    if names == ShimNames::All && cfg!(unix) {
        programs.extend(["clang", "clang++"].map(OsString::from));
        programs.extend(
            VERSIONS.flat_map(|version| [format!("clang-{version}"), format!("clang++-{version}")]).map(OsString::from),
        );
    }
    for gone in folders::names_in(&bin).iter().filter(|name| !programs.contains(name) && !atomic::is_temporary(name)) {
        // Another run may have removed it just now.
        let _ = fs::remove_file(bin.join(gone));
    }
    for name in &programs {
        if shim_dir::is_intercepted(name) {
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

#[cfg(unix)]
fn write_link(target: &Path, path: &Path) -> Result<()> {
    if fs::read_link(path).is_ok_and(|old| old == target) { Ok(()) } else { atomic::link(target, path) }
}

/// Few users may make links here, and hipcc runs only the compiler.
#[cfg(not(unix))]
fn write_link(_target: &Path, _path: &Path) -> Result<()> {
    Ok(())
}

/// A script whose interpreter is the guard. A link would not do: a build that resolves it would lose the program's
/// name.
#[cfg(unix)]
fn write_shim(guard: &Path, path: &Path) -> Result<()> {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;

    use crate::wrapper::toolchain::shim_dir::SHIM_FLAG;

    /// Older kernels read no more of the first line.
    const MAX_FIRST_LINE: usize = 127;
    let guard = os::bytes(guard);
    let mut text = [b"#!", guard, b" ", SHIM_FLAG.as_bytes(), b"\n"].concat();
    if text.len() > MAX_FIRST_LINE || guard.iter().any(u8::is_ascii_whitespace) {
        let quoted = os::shell_quoted(guard);
        text = [b"#!/bin/sh\nexec ", &quoted[..], b" ", SHIM_FLAG.as_bytes(), b" \"$0\" \"$@\"\n"].concat();
    }
    if !path.is_symlink() && fs::read(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let mut file = atomic::AtomicFile::replacing(path)?;
    file.file.write_all(&text).with_context(|| atomic::cannot_write(path))?;
    file.commit(Some(fs::Permissions::from_mode(0o755)))
}

/// A copy of the guard, which knows by its name what it stands for.
#[cfg(not(unix))]
fn write_shim(guard: &Path, path: &Path) -> Result<()> {
    atomic::update(path, &fs::read(guard).with_context(|| os::show(guard))?)
}

/// Runs the real CMake in the place of this shim. `None` if the program is no shim of CMake.
pub fn run_behind_shim(shim: &OsStr, call: &Call) -> Option<Result<ExitStatus>> {
    let real = shim_dir::is_cmake(shim).then(|| shim_dir::target_of(shim, call).transpose())??;
    Some(real.and_then(|real| {
        let mut process = std::process::Command::new(&real.program);
        process.args(&call.words);
        if let Some(script) = call.handoff.cmake_script.as_ref().filter(|_| configures(&call.words)) {
            // Last, so that the script sees every variable that the command sets.
            process.arg("-C").arg(script);
        }
        Supervisor::hand_over(None, process).with_context(|| format!("cannot run {}", os::show(&real.program)))
    }))
}

/// Whether `cmake` with these arguments configures a project.
pub fn configures(args: &[OsString]) -> bool {
    let is_other_mode = |word: &OsString| match os::bytes(word) {
        b"-E" | b"-N" | b"-h" | b"-H" | b"/?" | b"/V" | [b'-', b'P', ..] => true,
        word => {
            OTHER_MODES.iter().any(|mode| word.starts_with(mode.as_bytes())) && !word.starts_with(b"--install-prefix")
        }
    };
    !args.is_empty() && !args.iter().any(is_other_mode)
}
