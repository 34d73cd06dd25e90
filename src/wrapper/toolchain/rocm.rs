//! The one search for ROCm installations. The CMake files call it as `hipcc-guard find-rocm`.

use std::cmp::Reverse;
use std::iter;
use std::path::{Path, PathBuf};

use super::shim_dir;
use crate::support::env::Env;
use crate::support::folders::{names_in, paths_in};
use crate::support::os;

/// Where TheRock keeps the device libraries, under the root. clang does not always look there.
pub const THEROCK_DEVICE_LIBS: &str = "lib/llvm/amdgcn/bitcode";
/// Where a root may have its compiler.
pub const COMPILER_DIRS: [&str; 3] = ["lib/llvm/bin", "llvm/bin", "bin"];
/// A directory that nobody has named counts as a root if it holds one of these.
const MARKS: [&str; 4] = ["lib/cmake/hip", "lib64/cmake/hip", "share/hip", THEROCK_DEVICE_LIBS];
/// Where distributions install ROCm.
const SYSTEM_ROOTS: [&str; 2] = ["/usr/local", "/usr"];

/// What is known about where ROCm may be.
pub struct Search<'a> {
    /// The roots that options and settings name, the one that wins first.
    pub named: Vec<PathBuf>,
    /// Programs that may lie inside a root, such as the compiler.
    pub programs: Vec<PathBuf>,
    pub env: &'a Env,
}

impl Search<'_> {
    /// Every root, likeliest first. The later ones are looked for only when they are reached.
    /// A root that the user has named comes even if it does not exist, for messages to show.
    pub fn roots(&self) -> impl Iterator<Item = PathBuf> {
        let by_variable = ["ROCM_PATH", "HIP_PATH"].into_iter().filter_map(|name| self.env.path(name));
        let named = self.named.iter().cloned().chain(by_variable.map(Path::to_owned));
        let hipconfig = iter::once_with(|| which::which("hipconfig").ok()).flatten();
        let around_programs = self.programs.iter().cloned().chain(hipconfig).flat_map(dirs_around);
        let implied = around_programs.chain(iter::once_with(installed_by_pip).flatten());
        let is_marked = |root: &PathBuf| MARKS.iter().any(|mark| root.join(mark).is_dir());
        named
            .chain(implied.filter(is_marked))
            .chain(iter::once_with(|| usual_roots(self.env)).flatten())
            .chain(SYSTEM_ROOTS.into_iter().map(PathBuf::from).filter(is_marked))
    }

    /// The likeliest root that exists.
    pub fn best(&self) -> Option<PathBuf> {
        self.roots().find(|root| root.is_dir())
    }
}

/// The directory of a root that holds clang.
pub fn clang_dir(root: &Path) -> Option<PathBuf> {
    let has_clang = |dir: &PathBuf| names_in(dir).iter().any(|name| shim_dir::is_compiler(name));
    COMPILER_DIRS.iter().filter_map(|dir| std::path::absolute(root.join(dir)).ok()).find(has_clang)
}

/// The device libraries that Debian and Fedora keep among a clang's own files. It finds those only if it is told no
/// root.
pub fn device_libs_of_clang(clang: &Path) -> Option<PathBuf> {
    let resource_dirs = paths_in(&dunce::canonicalize(clang).ok()?.parent()?.parent()?.join("lib/clang"));
    let mut dirs = resource_dirs.flat_map(|dir| ["amdgcn/bitcode", "lib/amdgcn/bitcode"].map(|it| dir.join(it)));
    dirs.find(|dir| holds_device_libs(dir))
}

pub fn holds_device_libs(dir: &Path) -> bool {
    dir.join("ocml.bc").is_file()
}

/// A program is in `ROOT/bin`, `ROOT/llvm/bin` or `ROOT/lib/llvm/bin`, or is a link to one there.
pub fn dirs_around(program: PathBuf) -> Vec<PathBuf> {
    let target = dunce::canonicalize(&program).unwrap_or_default();
    let mut dirs = Vec::new();
    for path in [program, target] {
        let above = path.ancestors().skip(2).take(3);
        dirs.extend(above.filter(|dir| !dir.as_os_str().is_empty()).map(Path::to_owned));
    }
    dirs
}

/// TheRock's Python packages have a program that prints their root.
fn installed_by_pip() -> Option<PathBuf> {
    let program = which::which("rocm-sdk").ok()?;
    let output = duct::cmd(program, ["path", "--root"]).stdin_null().stderr_null().stdout_capture().run().ok()?;
    Some(os::from_bytes(output.stdout.trim_ascii()).into())
}

/// `/opt/rocm`, and then the directories that AMD's installers make, newest first.
fn usual_roots(env: &Env) -> Vec<PathBuf> {
    let (parent, prefix) = match env.path("ProgramFiles") {
        Some(programs) if cfg!(windows) => (programs.join("AMD").join("ROCm"), ""),
        _ => (PathBuf::from("/opt"), "rocm-"),
    };
    let version = |root: &PathBuf| -> Option<Vec<u32>> {
        let digits = root.file_name()?.to_str()?.strip_prefix(prefix)?;
        digits.split('.').map(|part| part.parse().ok()).collect()
    };
    let mut roots: Vec<PathBuf> = paths_in(&parent).filter(|root| version(root).is_some()).collect();
    roots.sort_by_key(|root| Reverse(version(root)));
    if cfg!(unix) {
        roots.insert(0, parent.join("rocm"));
    }
    roots
}
