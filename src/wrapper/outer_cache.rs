//! Notices a cache that stands in front of the guard, as in `ccache hip-guard`.

use std::ffi::OsStr;
use std::path::PathBuf;

use bstr::ByteSlice;

use super::args::{Invocation, Phase, Role};
use super::process::ancestors::{self, Ancestor};
use super::process::{Command, EnvChange};
use super::request::OuterCache;
use crate::support::env::Env;
use crate::support::os;

/// ccache leaves this to the programs that it runs: a descriptor for messages that it shows, and does not store.
const UNCACHED_STDERR_VARIABLE: &str = "UNCACHED_ERR_FD";

/// This runs before every compile, so it looks at other processes only if it has a reason.
pub fn find(call: &Invocation, env: &Env) -> Option<OuterCache> {
    let ancestor_named = |name: &str| ancestors::nearest().find(|ancestor| os::program_name(&ancestor.program) == name);
    if env.has(Command::ACTIVE_VARIABLE) || matches!(call.phase(), Phase::Query | Phase::ListDeps) {
        None
    } else if env.has(UNCACHED_STDERR_VARIABLE) {
        // When ccache 4.7 gives up, it replaces itself with its command and leaves the variable set.
        let unseen = || Ancestor { program: "ccache".into(), args: Vec::new(), folder: PathBuf::new() };
        let ccache = if ancestors::ARE_KNOWN { ancestor_named("ccache")? } else { unseen() };
        let blindness = if call.phase() > Phase::Preprocess { blindness(&ccache, call) } else { None };
        Some(blindness.map_or(OuterCache::Ccache, OuterCache::BlindCcache))
    } else if call.phase() == Phase::Preprocess || call.compiles_hip() {
        ancestor_named("sccache").map(|_| OuterCache::Sccache)
    } else {
        None
    }
}

/// Why this ccache has not asked the guard for the text that its key is made from.
fn blindness(ccache: &Ancestor, call: &Invocation) -> Option<&'static str> {
    let setting = |name: &str| {
        let given =
            ccache.args.iter().rev().find_map(|word| os::bytes(word).strip_prefix(format!("{name}=").as_bytes()));
        given.map_or_else(|| ccache_setting(ccache.program.as_os_str(), name, &[]), <[u8]>::to_vec)
    };
    let writes_depfile = call.args.iter().any(|arg| matches!(arg.role, Role::WriteDeps(_)));
    if setting("prefix_command").contains_str("-guard") {
        call.compiles_hip().then_some("with the guard as its prefix, ccache does not see all that the compile reads")
    } else if writes_depfile && setting("depend_mode") == b"true" {
        Some("in depend mode, ccache sees neither the real compiler nor the guard's settings")
    } else {
        None
    }
}

/// One setting of a ccache, from its variables or its files, after these changes to the environment.
pub fn ccache_setting(ccache: &OsStr, name: &str, changes: &[EnvChange]) -> Vec<u8> {
    // Not through duct, whose threads would come before the supervisor.
    let mut question = std::process::Command::new(ccache);
    question.args(["--get-config", name]);
    EnvChange::apply_all(changes, &mut question);
    question.output().map(|output| output.stdout.trim_ascii().to_vec()).unwrap_or_default()
}

/// Prints a notice that the user sees, although ccache will drop this guard's stderr.
pub fn notice(text: &str, env: &Env) {
    #[cfg(unix)]
    if let Some(descriptor @ 0..) = env.text(UNCACHED_STDERR_VARIABLE).and_then(|number| number.parse().ok()) {
        let line = crate::support::message::notice_line(text);
        // SAFETY: the buffer is valid for its length. A descriptor that is not open only makes the call fail.
        unsafe { libc::write(descriptor, line.as_ptr().cast(), line.len()) };
        return;
    }
    let _ = env;
    crate::support::message::notice(text);
}
