//! Finds the clang that a hipcc would run if `HIP_CLANG_PATH` did not lead it to a mirror.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command as Process, Stdio};

use super::rocm::{self, Search};
use crate::support::env::Env;
use crate::support::key::Key;
use crate::support::{atomic, os};
use crate::wrapper::command::Command;

pub const CLANG_PATH_VARIABLE: &str = "HIP_CLANG_PATH";
/// Set by `run` if `HIP_CLANG_PATH` is its own and not the user's. It names a folder for what `hipconfig` has said.
pub const ANSWERS_VARIABLE: &str = "HIPCC_GUARD_ANSWERS";
/// The variables by which hipcc chooses its installation.
const LOCATING_VARIABLES: [&str; 3] = ["ROCM_PATH", "HIP_PATH", "HIP_ROCCLR_HOME"];

/// The folder of clang for the hipcc that a build is likeliest to call.
pub fn usual_clang_folder(rocm: Option<&Path>, env: &Env) -> Option<PathBuf> {
    let search = Search { named: rocm.iter().map(PathBuf::from).collect(), programs: Vec::new(), env };
    let on_path = || which::which("hipcc").ok();
    // The last is PyTorch's name for it.
    let named_root = rocm.or(env.path("ROCM_PATH")).or(env.path("ROCM_HOME"));
    let hipcc = named_root.map(|root| root.join("bin/hipcc")).filter(|hipcc| hipcc.is_file()).or_else(on_path);
    hipcc.and_then(|hipcc| ask_hipconfig(&hipcc)).or_else(|| search.roots().find_map(|root| rocm::clang_folder(&root)))
}

/// The folder of clang for the hipcc that has started this process through `mirror`. `None` if no hipcc has, or if
/// the user's own `HIP_CLANG_PATH` has chosen for it.
pub fn callers_clang_folder(mirror: &Path, env: &Env) -> Option<PathBuf> {
    let answers = env.path(ANSWERS_VARIABLE).filter(|_| env.path(CLANG_PATH_VARIABLE) == Some(mirror))?;
    let hipcc = calling_hipcc()?;
    let mut key = Key::default();
    key.add("hipcc", &hipcc);
    key.add_variables(env, &LOCATING_VARIABLES);
    let remembered = answers.join(key.finish());
    if let Ok(folder) = fs::read(&remembered) {
        return Some(os::from_bytes(folder).into());
    }
    let by_layout = || {
        let roots = env.path("ROCM_PATH").map(PathBuf::from).into_iter().chain(rocm::folders_around(hipcc.clone()));
        roots.into_iter().find_map(|root| rocm::clang_folder(&root))
    };
    let folder = ask_hipconfig(&hipcc).or_else(by_layout)?;
    // Without it, the next compile only asks again.
    let _ = atomic::write(&remembered, os::bytes(&folder));
    Some(folder)
}

/// What the `hipconfig` beside a hipcc says. It has hipcc's own rules, which distributions change.
fn ask_hipconfig(hipcc: &Path) -> Option<PathBuf> {
    let hipconfig = which::which(dunce::canonicalize(hipcc).ok()?.with_file_name("hipconfig")).ok()?;
    // Not through duct, whose threads would come before the supervisor.
    let mut question = Process::new(hipconfig);
    question.arg("--hipclangpath").env_remove(CLANG_PATH_VARIABLE).env(Command::ACTIVE_VARIABLE, "1");
    let answer = question.env("HIP_PLATFORM", "amd").stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    Some(PathBuf::from(os::from_bytes(answer.stdout.trim_ascii())))
        .filter(|folder| folder.is_absolute() && folder.is_dir())
}

/// The hipcc among this process's nearest ancestors. It runs clang through a shell, and may itself be Perl's script.
#[cfg(target_os = "linux")]
fn calling_hipcc() -> Option<PathBuf> {
    use bstr::ByteSlice;

    use crate::wrapper::driver::Family;

    /// The shell, a launcher, and hipcc.
    const MAX_GENERATIONS: usize = 3;
    let mut process = std::os::unix::process::parent_id().to_string();
    for _ in 0..MAX_GENERATIONS {
        let entry = |name: &str| Path::new("/proc").join(&process).join(name);
        let words = fs::read(entry("cmdline")).ok()?;
        let script = words.split_str("\0").skip(1).find(|word| !word.starts_with(b"-")).unwrap_or_default();
        let script = fs::read_link(entry("cwd")).ok()?.join(os::from_bytes(script));
        let is_hipcc = |path: &PathBuf| Family::of(path.as_os_str()) == Some(Family::Hipcc) && path.is_file();
        if let Some(hipcc) = fs::read_link(entry("exe")).into_iter().chain([script]).find(is_hipcc) {
            return Some(hipcc);
        }
        let status = fs::read(entry("status")).ok()?;
        process = status.lines().find_map(|line| line.strip_prefix(b"PPid:"))?.trim_ascii().to_str().ok()?.to_owned();
    }
    None
}

/// Elsewhere every hipcc gets the clang of the usual one.
#[cfg(not(target_os = "linux"))]
fn calling_hipcc() -> Option<PathBuf> {
    None
}
