//! Finds the clang that a hipcc would run if `HIP_CLANG_PATH` did not lead it to a shim.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command as Process, Stdio};

use super::rocm::{self, Search};
use super::shim_dir;
use crate::support::env::Env;
use crate::support::key::Key;
use crate::support::stamp::Stamp;
use crate::support::{atomic, folders, os};
use crate::wrapper::args::{Family, Invocation, Phase, Side};
use crate::wrapper::handoff::Handoff;
use crate::wrapper::process::EnvChange;
use crate::wrapper::process::ancestors::{self, Ancestor};
use crate::wrapper::request::Call;

pub const CLANG_PATH_VARIABLE: &str = "HIP_CLANG_PATH";

/// The variables by which hipcc chooses its installation.
const LOCATING_VARIABLES: [&str; 3] = ["ROCM_PATH", "HIP_PATH", "HIP_ROCCLR_HOME"];

/// The directory of clang for the hipcc that a build is likeliest to call.
pub fn usual_clang_dir(rocm: Option<&Path>, env: &Env) -> Option<PathBuf> {
    let search = Search { named: rocm.iter().map(PathBuf::from).collect(), programs: Vec::new(), env };
    let on_path = || which::which("hipcc").ok();
    // The last is PyTorch's name for it.
    let named_root = rocm.or(env.path("ROCM_PATH")).or(env.path("ROCM_HOME"));
    let hipcc = named_root.map(|root| root.join("bin/hipcc")).filter(|hipcc| hipcc.is_file()).or_else(on_path);
    hipcc
        .and_then(|hipcc| ask_hipconfig(&hipcc, env))
        .or_else(|| search.roots().find_map(|root| rocm::clang_dir(&root)))
}

/// The directory of clang for the hipcc that has started this process through `shim_bin`. `None` if no hipcc has, or if
/// the user's own `HIP_CLANG_PATH` has chosen for it.
pub fn callers_clang_dir(shim_bin: &Path, call: &Call) -> Option<PathBuf> {
    let env = &call.env;
    if !call.handoff.owns_clang_path || env.path(CLANG_PATH_VARIABLE) != Some(shim_bin) {
        return None;
    }
    let hipcc = CallingHipcc::find()?.path;
    let by_layout = || {
        let roots = env.path("ROCM_PATH").map(PathBuf::from).into_iter().chain(rocm::dirs_around(hipcc.clone()));
        roots.into_iter().find_map(|root| rocm::clang_dir(&root))
    };
    ask_hipconfig(&hipcc, env).or_else(by_layout)
}

/// The directory of clang according to the `hipconfig` beside a program, such as hipcc. It has hipcc's own rules, which
/// distributions change. It takes 50 ms, so its answer is remembered.
pub fn ask_hipconfig(program: &Path, env: &Env) -> Option<PathBuf> {
    let program = dunce::canonicalize(which::which(program).ok()?).ok()?;
    let hipconfig = which::which(program.with_file_name("hipconfig")).ok()?;
    let mut key = Key::default();
    key.add("hipconfig", &hipconfig);
    Stamp::of(&hipconfig)?.add_to(&mut key);
    key.add_variables(env, &LOCATING_VARIABLES);
    let memory = folders::cache(env).map(|cache| cache.join(format!("hipconfig-{}", key.finish())));
    let as_dir = |answer: &[u8]| {
        Some(PathBuf::from(os::from_bytes(answer.trim_ascii()))).filter(|dir| dir.is_absolute() && dir.is_dir())
    };
    if let Some(dir) = memory.as_ref().and_then(|file| as_dir(&fs::read(file).ok()?)) {
        return Some(dir);
    }
    // Not through duct, whose threads would come before the supervisor.
    let mut question = Process::new(hipconfig);
    question.arg("--hipclangpath").env_remove(CLANG_PATH_VARIABLE);
    EnvChange::apply_all(&Handoff::active().set(), &mut question);
    let answer = question.env("HIP_PLATFORM", "amd").stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    if let Some(file) = memory {
        // Without it, the next compile only asks again.
        let _ = fs::create_dir_all(atomic::folder_of(&file)).map(|()| atomic::write(&file, &answer.stdout));
    }
    as_dir(&answer.stdout)
}

/// A hipcc that is running.
struct CallingHipcc {
    path: PathBuf,
    args: Vec<OsString>,
}

impl CallingHipcc {
    /// The hipcc among this process's nearest ancestors, which may be Perl's script. `None` unless the system tells.
    fn find() -> Option<CallingHipcc> {
        ancestors::nearest().find_map(|Ancestor { program, args, dir }| {
            let script = args.iter().find(|word| !os::bytes(word).starts_with(b"-")).map(|word| dir.join(word));
            let is_hipcc = |path: &PathBuf| Family::of(path.as_os_str()) == Some(Family::Hipcc) && path.is_file();
            Some(CallingHipcc { path: [program].into_iter().chain(script).find(is_hipcc)?, args })
        })
    }
}

/// Whether the command is a hipcc's `-M`, to which hipcc has added a `--cuda-host-only` that the user never gave.
pub fn has_narrowed_listing(call: &Invocation, env: &Env) -> bool {
    if call.phase() != Phase::ListDeps || call.side() != Side::Host || call.family == Family::Hipcc {
        return false;
    }
    match CallingHipcc::find() {
        Some(hipcc) => Invocation::read(Family::Hipcc, &hipcc.args, env).side() != Side::Host,
        // If that is wrong, the listing only has more headers than it needs.
        None => !ancestors::ARE_KNOWN && env.path(CLANG_PATH_VARIABLE).and_then(shim_dir::real_dir).is_some(),
    }
}
