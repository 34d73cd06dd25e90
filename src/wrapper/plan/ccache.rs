//! Working with ccache, in either order. docs/design.md explains the call back.
//!
//! In front of ccache, the guard has it call a second guard on a miss (`CCACHE_PREFIX`). ccache
//! then stores the compressed object and the complete depfile, and a hit runs neither the pass nor
//! zstd. ccache never sees `--offload-compress`, which before 4.11 blinds it to header edits.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use bstr::ByteSlice;

use super::compile::{self, quietly};
use super::compress::{self, Compression};
use super::steps::{Compile, Remarks, Stage, Step};
use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::command::{Caller, EnvChange, Request};
use crate::wrapper::driver::response::{self, Quoting};
use crate::wrapper::driver::{Phase, Role};
use crate::wrapper::toolchain::Toolchain;

/// For the second guard: ccache's path, then the arguments that were kept from ccache.
pub const HANDOVER_VARIABLE: &str = "HIPCC_GUARD_REENTRY";
/// Before the name of a variable that the second guard must put back; empty if it was unset.
pub const SAVED_PREFIX: &str = "HIPCC_GUARD_SAVED_";
/// An option that clang ignores in silence and that ccache hashes in every mode, unlike a `-D`.
const KEY_FLAG: &str = "-fdiagnostics-show-location=hipcc-guard-";

/// Whether the word is the one that carries the guard's part of ccache's key.
pub fn is_key_flag(word: &OsStr) -> bool {
    os::bytes(word).starts_with(KEY_FLAG.as_bytes())
}

/// A compile through ccache, and the check of what that returns.
pub fn stages(
    request: &Request,
    toolchain: &Toolchain,
    compression: &Compression,
    extra: &[OsString],
    remarks: &mut Remarks,
) -> Vec<Stage> {
    remarks.reason("ccache: calls the guard back on a miss, with the guard's settings in its key");
    let withheld = request.invocation.spelled(compress::is_compress_option);
    let mut key = settings_key(request);
    key.add_each("added", &compression.flags);
    key.add_each("withheld", &withheld);
    key.add("compiler", &toolchain.probe.version_line);
    key.add_each("hip", toolchain.probe.hip_version.map(|version| version.to_string()));

    let added = [quietly(extra), vec![os::concat(KEY_FLAG, key.finish())]].concat();
    let mut command = request.command(request.chain.clone(), compress::is_compress_option, &added);
    command.env.extend(callback_variables(request, &toolchain.guard, &withheld));
    command.mark_active();
    if toolchain.source_embeds {
        remarks.reason("ccache: direct mode is off, because it misses changes to #embed files");
        command.env.extend([EnvChange::remove("CCACHE_DIRECT"), EnvChange::set("CCACHE_NODIRECT", "1")]);
    }
    let outputs = compile::removable_outputs(&request.invocation);
    let checks = compile::checks(compression, &outputs);
    vec![Stage::in_turn(vec![Step::Compile(Compile { command, as_version_3: None, outputs })]), checks]
}

/// The variables that make ccache call a second guard, and that let it restore the user's command.
fn callback_variables(request: &Request, guard: &Path, withheld: &[OsString]) -> Vec<EnvChange> {
    let mut temporary = compress::without_compress_variables(request);
    temporary.extend(prefix(guard, request));
    let mut changes = Vec::new();
    for EnvChange { name, .. } in &temporary {
        let original = request.env.get(&name.to_string_lossy()).unwrap_or_default();
        changes.push(EnvChange::set(os::concat(SAVED_PREFIX, name), original));
    }
    changes.extend(temporary);

    let ccache = request.chain.launchers.iter().find(|word| os::program_name(word) == "ccache");
    let pinned = request.settings.pinned();
    let handed = response::join(ccache.into_iter().chain(&pinned).chain(withheld).map(os::bytes), Quoting::Gnu);
    changes.push(EnvChange::set(HANDOVER_VARIABLE, os::from_bytes(handed)));
    // Preprocessed HIP is one bundle of several texts, which ccache must not compile in place of the source.
    changes.push(EnvChange::set("CCACHE_CPP2", "1"));
    changes
}

/// ccache splits its prefix at blanks, so a guard whose path has one is found through `PATH`.
fn prefix(guard: &Path, request: &Request) -> Vec<EnvChange> {
    let rest = std::env::split_paths(request.env.get("PATH").unwrap_or_default());
    if os::bytes(guard).iter().any(u8::is_ascii_whitespace)
        && let (Some(folder), Some(name)) = (guard.parent(), guard.file_name())
        && let Ok(path) = std::env::join_paths([folder.to_owned()].into_iter().chain(rest))
    {
        return vec![EnvChange::set("CCACHE_PREFIX", name), EnvChange::set("PATH", path)];
    }
    vec![EnvChange::set("CCACHE_PREFIX", guard)]
}

/// The settings and variables that shape the output and that ccache does not hash. It names no checkout.
fn settings_key(request: &Request) -> Key {
    let mut key = Key::default();
    key.add("guard", env!("CARGO_PKG_VERSION"));
    key.add_each("setting", request.settings.pinned());
    key.add_each("rocm", &request.settings.rocm);
    key.add_variables(&request.env, &compress::VARIABLES);
    key.add_variables(&request.env, request.invocation.hipcc_variables());
    key
}

/// ccache leaves this variable to the programs that it runs and waits for.
fn is_child_of_ccache(request: &Request) -> bool {
    request.caller == Caller::User && request.env.has("UNCACHED_ERR_FD")
}

/// Whether a ccache in front takes the guard for the compiler, and is preprocessing to make its key.
pub fn is_asking_for_key(request: &Request) -> bool {
    is_child_of_ccache(request) && request.invocation.phase() == Phase::Preprocess
}

/// Such a ccache knows neither the real compiler nor the settings, so they are appended to the text
/// that it hashes. A line marker for a missing file keeps it from skipping this step the next time.
pub fn answer_with_key(
    request: &Request,
    toolchain: &Toolchain,
    extra: &[OsString],
    remarks: &mut Remarks,
) -> Vec<Stage> {
    remarks.reason("ccache is in front: the real compiler and the settings go into the text it hashes");
    let call = &request.invocation;
    let mut command = request.command(request.chain.direct(), compress::is_compress_option, &quietly(extra));
    command.env.extend(compress::without_compress_variables(request));
    command.mark_active();
    let mut key = settings_key(request);
    toolchain.compiler_stamp.unwrap_or_default().add_to(&mut key);
    let append = Step::Append {
        file: call.resolve(call.value(Role::Output).unwrap_or("-".as_ref())),
        text: format!("\n# 1 \"/hipcc-guard/no/direct/mode\"\n#pragma hipcc_guard {}\n", key.finish()),
    };
    let preprocess = Step::Compile(Compile { command, as_version_3: None, outputs: Vec::new() });
    vec![Stage::in_turn(vec![preprocess]), Stage::in_turn(vec![append])]
}

/// Tells the user when a ccache in front of the guard does not cache, or caches blindly.
pub fn notice_if_in_front(request: &Request, remarks: &mut Remarks) {
    const REMEDY: &str = "put the guard first, as in `hipcc-guard ccache clang++`, or use its CMake toolchain file";
    if request.caller == Caller::CcacheCallback || request.invocation.phase() != Phase::Object {
        return;
    }
    let env = &request.env;
    // Having given up, ccache appends this variable and replaces itself with its command.
    let gave_up = env.0.last().is_some_and(|(name, value)| name == "CCACHE_DISABLE" && value == "1");
    let is_prefix = env.get("CCACHE_PREFIX").is_some_and(|prefix| os::bytes(prefix).contains_str("-guard"));
    if is_child_of_ccache(request) {
        if is_prefix || env.has("CCACHE_DEPEND") {
            remarks.notice(format!(
                "ccache cannot see the guard's settings this way, and may return stale objects; {REMEDY}"
            ));
        }
    } else if gave_up {
        let cause = "ccache is not caching this compile (CCACHE_DISABLE is set, as when it runs in front of the guard)";
        remarks.notice(format!("{cause}; {REMEDY}"));
    }
}
