//! What the test programs share: where the tools are, and how a shell is started beside them.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io, thread};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
pub const BUILT_GUARD: &str = env!("CARGO_BIN_EXE_hipcc-guard");
/// For [`has`]: the tree with ROCm 7, whose last part leaves this file.
pub const ROCM_7: &str = "rocm7/.blas";

/// Whose programs a command sees.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum System {
    #[default]
    Host,
    /// The tree that `scripts/toolchains/rocm7.sh` makes.
    Rocm7,
}

impl System {
    /// Starts a program in this system. It sees its own folder, `/tmp`, the repository, the tools and `shared`.
    pub fn command(self, program: &str, shared: &[&Path]) -> Command {
        let mut command = Command::new(program);
        if self == System::Rocm7 {
            let tools = tools();
            let always = [Path::new(REPOSITORY), Path::new(BUILT_GUARD).parent().unwrap(), &tools];
            let mut share = std::ffi::OsString::from("SHARE=");
            share.push(env::join_paths(always.iter().chain(shared)).unwrap());
            command = Command::new("env");
            command.arg(share).arg(format!("{REPOSITORY}/scripts/toolchains/in-tree.sh"));
            command.arg(tools.join("rocm7")).arg(program);
        }
        // Under nohup, or in a shell's background, the tests inherit ignored signals.
        let restore_signals = || {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
                // SAFETY: this sets no handler.
                unsafe { libc::signal(signal, libc::SIG_DFL) };
            }
            Ok(())
        };
        // SAFETY: `signal` is async-signal-safe.
        unsafe { command.pre_exec(restore_signals) };
        command
    }
}

pub fn tools() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| Path::new(&env::var_os("HOME").unwrap()).join(".cache"), PathBuf::from);
    env::var_os("HIPCC_GUARD_TOOLS").map_or_else(|| cache.join("hipcc-guard-tools"), PathBuf::from)
}

/// Says so aloud if a tool is missing, and in CI fails. A name with a slash is in the tools folder.
pub fn has(tool: &str) -> bool {
    let found = if tool.contains('/') { tools().join(tool).exists() } else { which::which(tool).is_ok() };
    let obstacle = if tool == ROCM_7 && !rustix::process::geteuid().is_root() {
        "only root can enter the ROCm 7 tree".to_owned()
    } else if !found {
        format!("{tool} is missing; run scripts/setup test")
    } else {
        return true;
    };
    assert!(env::var_os("CI").is_none(), "{obstacle}");
    say(&format!("SKIPPED {}: {obstacle}", thread::current().name().unwrap_or("")));
    false
}

/// Prints at once, and not through `eprintln`, which the test harness would hold back.
pub fn say(text: &str) {
    io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}
