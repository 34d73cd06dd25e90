//! `cmake-dir`: unpacks the CMake files that the program carries, and prints their folder.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use md5::{Digest, Md5};

use super::status::Status;
use crate::support::env::Env;
use crate::support::{atomic, folders, os, output};

macro_rules! carried {
    ($folder:literal, $name:literal) => {
        ($name, include_str!(concat!("../../", $folder, $name)))
    };
}

/// Each file's name in the folder, and its text.
const FILES: [(&str, &str); 8] = [
    carried!("cmake/", "HipccGuardConfig.cmake"),
    carried!("cmake/", "HipccGuardConfigVersion.cmake"),
    carried!("cmake/", "HipccGuard.cmake"),
    carried!("cmake/", "HipccGuardCore.cmake"),
    carried!("cmake/", "HipccGuardEmbed.cmake"),
    carried!("cmake/", "HipccGuardToolchain.cmake"),
    carried!("", "toolchain-files/ggml-hip-linux.cmake"),
    carried!("", "toolchain-files/ggml-hip-windows.cmake"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Write the files to this folder, and not to the user's cache folder
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Status> {
    let program: PathBuf = std::env::current_exe().context("cannot tell where this program is")?;
    let folder: PathBuf = match &args.to {
        Some(folder) => unpack(&std::path::absolute(folder)?, &program)?,
        None => in_cache(&program)?,
    };
    output::print_path(&folder)?;
    Ok(Status::Fine)
}

/// One folder for each installed guard, so that a build tree's path to it survives an upgrade.
fn in_cache(program: &Path) -> Result<PathBuf> {
    let name: String = format!("cmake-{}", os::hex(&Md5::digest(os::bytes(program))[..8]));
    if let Some(cache) = folders::cache(&Env::capture())
        && let Ok(folder) = unpack(&std::path::absolute(cache.join(name))?, program)
    {
        return Ok(folder);
    }
    // A fresh name, because CMake runs what it finds there, and others can write to that folder.
    let temporary = tempfile::Builder::new().prefix("hipcc-guard-cmake-").tempdir();
    unpack(&temporary.context("no folder can be written; name one with --to or HIPCC_GUARD_CACHE_DIR")?.keep(), program)
}

/// A file that is right already keeps its date, or CMake would configure again.
fn unpack(folder: &Path, program: &Path) -> Result<PathBuf> {
    let location: (&str, &[u8]) = ("program.txt", os::bytes(program));
    for (name, content) in FILES.into_iter().map(|(name, text)| (name, text.as_bytes())).chain([location]) {
        let path: PathBuf = folder.join(name);
        if fs::read(&path).ok().as_deref() != Some(content) {
            fs::create_dir_all(atomic::folder_of(&path)).with_context(|| atomic::cannot_write(&path))?;
            atomic::write(&path, content)?;
        }
    }
    Ok(folder.to_owned())
}
