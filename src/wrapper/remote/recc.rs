//! One run of recc, which does the protocol, the credentials and the retries. It runs in the job's folder, so that nothing
//! that it sends has a temporary name.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command as Process, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::{inputs, script};
use crate::support::env::Env;
use crate::support::{atomic, os};
use crate::wrapper::process::Supervisor;
use crate::wrapper::toolchain::shim_dir;

pub const NAME: &str = "recc";
pub const SERVER_VARIABLE: &str = "RECC_SERVER";
const CONFIG_VARIABLE: &str = "RECC_CONFIG_DIRECTORY";
/// The folder of settings that recc looks for in its working directory.
const LOCAL_CONFIG: &str = "recc";
/// The settings that every job needs, whatever the user's are. An empty value turns one off.
const FORCED: [(&str, &str); 15] = [
    ("RECC_FORCE_REMOTE", "1"),
    // A failure on a wrong worker must not outlast its repair.
    ("RECC_IGNORE_FAILURE_RESULT", "1"),
    // With no name here, recc would send PATH, LANG and others.
    ("RECC_ENV_TO_READ", "HIPCC_GUARD_SENDS_NO_VARIABLE"),
    ("RECC_PRESERVE_ENV", ""),
    ("RECC_DEPS_DIRECTORY_OVERRIDE", ""),
    ("RECC_DEPS_EXCLUDE_PATHS", ""),
    ("RECC_DEPS_EXTRA_SYMLINKS", ""),
    ("RECC_OUTPUT_DIRECTORIES_OVERRIDE", ""),
    ("RECC_PREFIX_MAP", ""),
    ("RECC_PROJECT_ROOT", ""),
    ("RECC_INVALID_INPUT_PATHS_REGEX", ""),
    ("RECC_DONT_SAVE_OUTPUT", ""),
    ("RECC_FALLBACK_TO_LOCAL", ""),
    ("RECC_VERIFY", ""),
    // Each part would give back the one token that the compile has.
    ("RECC_USE_JOBSERVER", ""),
];
/// The variables whose paths start from the user's folder.
const WITH_PATHS: [&str; 7] = [
    CONFIG_VARIABLE,
    "RECC_ACCESS_TOKEN_PATH",
    "RECC_SERVER_CERT",
    "RECC_CLIENT_KEY",
    "RECC_CLIENT_CERT",
    "RECC_LOG_DIRECTORY",
    "RECC_METRICS_FILE",
];
/// The properties that choose a worker for compiles, and those for any command, as which recc takes the script.
const COMPILE_PLATFORM: &str = "RECC_COMPILE_REMOTE_PLATFORM_";
const PLATFORM: &str = "RECC_REMOTE_PLATFORM_";
const LOG: &str = "recc.log";

/// A folder with the script and its inputs, ready to be sent.
pub struct Job<'a> {
    pub recc: &'a OsStr,
    pub dir: &'a Path,
    /// Names in the folder.
    pub inputs: &'a [String],
    pub outputs: [&'a str; 3],
    /// The user's folder and variables.
    pub here: &'a Path,
    pub env: &'a Env,
    /// Whether recc is to log enough for [`has_uploaded`](Job::has_uploaded).
    pub tells_of_upload: bool,
}

pub fn is_recc(program: &OsStr) -> bool {
    os::program_name(program) == NAME
}

/// Whether this recc has a server's address or any folder of settings.
pub fn is_set_up(recc: &Path, env: &Env) -> bool {
    let [installed, prefixed] = ["../../etc/recc", "../etc/recc"].map(|way| Some(recc.with_file_name(way)));
    let own = env.path("HOME").map(|home| home.join(".recc"));
    let folders = [installed, prefixed, own, env.path(CONFIG_VARIABLE).map(PathBuf::from), Some(LOCAL_CONFIG.into())];
    env.has(SERVER_VARIABLE) || folders.into_iter().flatten().any(|folder| folder.is_dir())
}

impl Job<'_> {
    /// Waits until the outputs are in the folder. `Ok(false)` says that it has `given_up`, and `Err` why it has failed.
    pub fn run(&self, supervisor: &Supervisor, given_up: &mut dyn FnMut() -> bool) -> Result<bool> {
        let log_path = self.dir.join(LOG);
        let log = File::create(&log_path).with_context(|| atomic::cannot_write(&log_path))?;
        inputs::link(&self.here.join(LOCAL_CONFIG), &self.dir.join(LOCAL_CONFIG))?;
        let mut process = self.process()?;
        process.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let status =
            supervisor.run_until(process, given_up).with_context(|| format!("cannot run {}", os::show(self.recc)))?;
        let log = fs::read(&log_path).unwrap_or_default();
        tracing::debug!("recc has said: {}", log.as_bstr());
        match status {
            None => Ok(false),
            Some(status) if !status.success() => bail!(cause(status, &log)),
            Some(_) if self.outputs.iter().all(|name| self.dir.join(name).is_file()) => Ok(true),
            Some(_) => bail!("recc has brought no result"),
        }
    }

    /// Whether the server has the inputs. Should recc word that differently, other parts only wait a little longer.
    pub fn has_uploaded(&self) -> bool {
        fs::read(self.dir.join(LOG)).is_ok_and(|log| log.contains_str("Waiting for Operation"))
    }

    fn process(&self) -> Result<Process> {
        let program = which::which(self.recc).with_context(|| format!("cannot find {}", os::show(self.recc)))?;
        let mut process = Process::new(shim_dir::seen_through(self.here.join(program)));
        process.arg(format!("./{}", script::FILE)).current_dir(self.dir).env("PWD", self.dir).envs(FORCED);
        process
            .env("RECC_DEPS_OVERRIDE", self.inputs.join(","))
            .env("RECC_OUTPUT_FILES_OVERRIDE", self.outputs.join(","));
        process.envs(WITH_PATHS.iter().filter_map(|name| Some((name, self.here.join(self.env.path(name)?)))));
        process.envs(self.tells_of_upload.then_some(("RECC_LOG_LEVEL", "debug")));
        let for_any_command = |(name, value): &(OsString, OsString)| {
            Some((os::concat(PLATFORM, name.to_str()?.strip_prefix(COMPILE_PLATFORM)?), value.clone()))
        };
        process.envs(self.env.0.iter().filter_map(for_any_command));
        Ok(process)
    }
}

/// One line, which is the same for each part that fails in this way.
fn cause(status: ExitStatus, log: &[u8]) -> String {
    const MAX_CHARACTERS: usize = 200;
    let mut errors = log.lines().filter_map(|line| Some(line.split_once_str("[ERROR] ")?.1));
    let said = errors.next_back().or(log.lines().next_back()).map(os::printable).unwrap_or_default();
    let said: String = said.chars().take(MAX_CHARACTERS).collect();
    tracing::info!("recc has failed ({status}): {said}");
    match status.code().and_then(script::cause_of) {
        Some(cause) => cause.to_owned(),
        None if said.is_empty() => format!("recc has failed ({status})"),
        None => format!("recc has failed: {said}"),
    }
}
