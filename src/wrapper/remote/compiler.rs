//! What a worker's compiler must be: the digests of its programs, and of the libraries of LLVM that they load. A version
//! would not show a patch.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;

use crate::support::env::Env;
use crate::support::key::{self, Key};
use crate::support::stamp::Stamp;
use crate::support::{atomic, folders, os};

/// Has glibc's loader print where it finds a program's libraries, in place of running it.
pub const LIST_LIBRARIES: &str = "LD_TRACE_LOADED_OBJECTS";
/// What the names of the compiler's own libraries have in them, in lower case. The system's may differ on a worker.
const OWN_LIBRARIES: [&str; 3] = ["llvm", "clang", "lld"];

pub struct CompilerFile {
    pub program: PathBuf,
    /// The name by which the program loads the file; `None` for the program itself.
    pub library: Option<OsString>,
    pub sha256: String,
}

/// `list_libraries` gives what a program prints under [`LIST_LIBRARIES`].
pub fn files(
    programs: &[PathBuf],
    list_libraries: impl Fn(&Path) -> Result<Vec<u8>>,
    env: &Env,
) -> Result<Vec<CompilerFile>> {
    let mut files: Vec<CompilerFile> = Vec::new();
    for program in programs {
        files.push(CompilerFile { program: program.clone(), library: None, sha256: sha256(program, env)? });
        for (name, path) in own_libraries(&list_libraries(program)?) {
            let library = Some(name);
            if files.iter().all(|file| file.library != library) {
                files.push(CompilerFile { program: program.clone(), library, sha256: sha256(&path, env)? });
            }
        }
    }
    Ok(files)
}

/// Each line is `NAME => PATH (ADDRESS)`.
fn own_libraries(listing: &[u8]) -> Vec<(OsString, PathBuf)> {
    let read = |line: &[u8]| {
        let (name, rest) = line.trim_ascii_start().split_once_str(" => ")?;
        let is_own = OWN_LIBRARIES.iter().any(|part| name.to_ascii_lowercase().contains_str(part));
        let (path, _) = rest.rsplit_once_str(" (0x").filter(|_| is_own)?;
        Some((os::from_bytes(name), os::from_bytes(path).into()))
    };
    listing.lines().filter_map(read).collect()
}

/// It is remembered for as long as the file stays the same.
fn sha256(path: &Path, env: &Env) -> Result<String> {
    const DIGITS: usize = 64;
    let mut key = Key::default();
    Stamp::of(path).with_context(|| format!("the compiler has no {}", os::show(path)))?.add_to(&mut key);
    let memory = folders::cache(env).map(|cache| cache.join("digests").join(key.finish()));
    if let Some(known) = memory.as_ref().and_then(|file| fs::read_to_string(file).ok()).filter(|it| it.len() == DIGITS)
    {
        return Ok(known);
    }
    let digest = key::sha256(path)?;
    if let Some(file) = memory {
        // A cache that cannot be written only costs time.
        let _ = fs::create_dir_all(atomic::folder_of(&file)).map(|()| atomic::write(&file, digest.as_bytes()));
    }
    Ok(digest)
}
