//! `cmake-dir`: unpacks the CMake files that the program carries, and prints their directory.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use md5::{Digest, Md5};

use super::status::Status;
use crate::support::env::Env;
use crate::support::{atomic, folders, os, output};

macro_rules! carried {
    ($dir:literal, $name:literal) => {
        ($name, include_str!(concat!("../../", $dir, $name)))
    };
}

/// Each file's name in the directory, and its text.
const FILES: [(&str, &str); 21] = [
    carried!("cmake/", "HipccGuardConfig.cmake"),
    carried!("cmake/", "HipccGuardConfigVersion.cmake"),
    carried!("cmake/", "HipccGuard.cmake"),
    carried!("cmake/", "HipccGuardCore.cmake"),
    carried!("cmake/", "HipccGuardCommands.cmake"),
    carried!("cmake/", "HipccGuardDepfile.cmake"),
    carried!("cmake/", "HipccGuardEmbed.cmake"),
    carried!("cmake/", "HipccGuardExternal.cmake"),
    carried!("cmake/", "HipccGuardFlags.cmake"),
    carried!("cmake/", "HipccGuardIntercept.cmake"),
    carried!("cmake/", "HipccGuardPrograms.cmake"),
    carried!("cmake/", "HipccGuardRocm.cmake"),
    carried!("cmake/", "HipccGuardToolchain.cmake"),
    carried!("cmake/", "HipccGuardFindHip.cmake"),
    carried!("cmake/", "HipccGuardProjectToolchain.cmake"),
    carried!("cmake/", "HipccGuardProjectTrial.cmake"),
    carried!("cmake/", "HipccGuardRun.cmake"),
    carried!("cmake/", "HipccGuardRunProject.cmake"),
    carried!("cmake/", "HipccGuardSlots.cmake"),
    carried!("", "toolchain-files/ggml-hip-linux.cmake"),
    carried!("", "toolchain-files/ggml-hip-windows.cmake"),
];

/// The file that holds the path of the guard that wrote the directory.
const OWNER_FILE: &str = "program.txt";

#[derive(clap::Args)]
pub struct Args {
    /// Write the files to this folder, and not to the user's data folder
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Status> {
    let program: PathBuf = std::env::current_exe().context("cannot tell where this program is")?;
    let dir: PathBuf = match &args.to {
        Some(dir) => unpack(&std::path::absolute(dir)?, &program)?,
        None => in_usual_place(&program)?,
    };
    output::print_path(&dir)?;
    Ok(Status::Fine)
}

/// Unpacks the files for the guard at `program` into its own directory, and returns that.
pub(super) fn in_usual_place(program: &Path) -> Result<PathBuf> {
    if let Some(dir) = usual_place(program, &Env::capture())
        && let Ok(dir) = unpack(&std::path::absolute(dir)?, program)
    {
        return Ok(dir);
    }
    // A fresh name, because CMake runs what it finds there, and others can write to that directory.
    let temporary = tempfile::Builder::new().prefix("hipcc-guard-cmake-").tempdir();
    unpack(&temporary.context("no folder can be written; name one with --to or HIPCC_GUARD_CACHE_DIR")?.keep(), program)
}

/// A directory whose path survives an upgrade, since build trees and presets hold it.
///
/// Its plain name goes to the first guard that asks, for as long as that one is installed. Any other has a directory
/// named after its path, so that no build gets the files of one version with the program of another.
fn usual_place(program: &Path, env: &Env) -> Option<PathBuf> {
    let own_name = format!("cmake-{}", os::hex(&Md5::digest(os::bytes(program))[..8]));
    if let Some(chosen) = folders::chosen(env) {
        return Some(chosen.join(own_name));
    }
    let data = folders::data(env)?;
    let plain = data.join("cmake");
    let owner = fs::read(plain.join(OWNER_FILE)).ok().map(|path| PathBuf::from(os::from_bytes(path)));
    let is_taken = owner.is_some_and(|owner| owner != program && owner.exists());
    Some(if is_taken { data.join(own_name) } else { plain })
}

/// A file that is right already keeps its mtime, or CMake would configure again.
fn unpack(dir: &Path, program: &Path) -> Result<PathBuf> {
    let location: (&str, &[u8]) = (OWNER_FILE, os::bytes(program));
    for (name, content) in FILES.into_iter().map(|(name, text)| (name, text.as_bytes())).chain([location]) {
        let path: PathBuf = dir.join(name);
        fs::create_dir_all(atomic::folder_of(&path)).with_context(|| atomic::cannot_write(&path))?;
        atomic::update(&path, content)?;
    }
    Ok(dir.to_owned())
}
