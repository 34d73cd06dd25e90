//! Working with ccache, in either order.
//!
//! In front of ccache, the guard has it call a second guard on a miss (`CCACHE_PREFIX`). ccache
//! then stores the compressed object and the complete depfile, and a hit runs neither the pass nor
//! zstd. ccache never sees `--offload-compress`, which before 4.11 blinds it to header edits.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use md5::{Digest, Md5};

use super::compress::{self, Compression};
use super::{Action, Command, EnvChange, Job, Log, Request, quietly, set};
use crate::support::os;
use crate::wrapper::driver::response::{self, Quoting};
use crate::wrapper::driver::{Phase, Role};
use crate::wrapper::toolchain::Toolchain;

/// For the second guard: ccache's path, then the arguments that were kept from ccache.
pub const REENTRY: &str = "HIPCC_GUARD_REENTRY";
/// Before the name of a variable that the second guard must put back; empty if it was unset.
pub const SAVED_PREFIX: &str = "HIPCC_GUARD_SAVED_";
/// An option that clang ignores in silence and that ccache hashes in every mode, unlike a `-D`.
const KEY_FLAG: &str = "-fdiagnostics-show-location=hipcc-guard-";

pub fn is_key_flag(word: &OsStr) -> bool {
    os::bytes(word).starts_with(KEY_FLAG.as_bytes())
}

/// Turns a direct job into one that goes through ccache.
pub fn route(
    request: &Request,
    toolchain: &Toolchain,
    direct: Job,
    compression: &Compression,
    device_libs: &[OsString],
    log: &mut Log,
) -> Job {
    log.reasons.push("ccache: calls the guard back on a miss, with the guard's settings in its key".to_owned());
    let withheld: Vec<OsString> = request.invocation.spelled(compress::is_compress_option);
    let key: String =
        key(request, &(&compression.flags, &withheld, &toolchain.probe.version_line, &toolchain.probe.hip_version));
    let added: Vec<OsString> = [quietly(device_libs), vec![os::concat(KEY_FLAG, key)]].concat();
    let mut command: Command = request.command(request.chain.clone(), compress::is_compress_option, &added);

    let mut changes: Vec<EnvChange> = compress::without_compress_variables(request);
    changes.extend(prefix(&toolchain.guard, request));
    let saved =
        |(name, _): &EnvChange| set(&format!("{SAVED_PREFIX}{name}"), request.env.get(name).unwrap_or_default());
    command.env.extend(changes.iter().map(saved));
    command.env.extend(changes);

    let ccache = request.chain.launchers.iter().filter(|word| os::program_name(word) == "ccache").take(1);
    let pinned: Vec<OsString> = request.settings.pinned().into_iter().map(OsString::from).collect();
    let handed: Vec<u8> = response::join(ccache.chain(&pinned).chain(&withheld).map(os::bytes), Quoting::Gnu);
    // Preprocessed HIP is one bundle of several texts, which ccache must not compile in place of the source.
    command.env.extend([set(REENTRY, os::from_bytes(handed)), set("CCACHE_CPP2", "1")]);
    command.mark_active();
    if toolchain.source_embeds {
        log.reasons.push("ccache: direct mode is off, because it misses changes to #embed files".to_owned());
        command.env.extend([("CCACHE_DIRECT".to_owned(), None), set("CCACHE_NODIRECT", "1")]);
    }
    Job { command, as_version_3: None, depfiles: Vec::new(), ..direct }
}

/// ccache splits its prefix at blanks, so a guard whose path has one is found through `PATH`.
fn prefix(guard: &Path, request: &Request) -> Vec<EnvChange> {
    let has_blank: bool = os::bytes(guard).iter().any(u8::is_ascii_whitespace);
    let rest = std::env::split_paths(request.env.get("PATH").unwrap_or_default());
    let path = std::env::join_paths(guard.parent().map(Path::to_owned).into_iter().chain(rest));
    match (has_blank, guard.file_name(), path) {
        (true, Some(name), Ok(path)) => vec![set("CCACHE_PREFIX", name), set("PATH", path)],
        _ => vec![set("CCACHE_PREFIX", guard)],
    }
}

/// A digest of all that shapes the output and that ccache does not hash. It names no checkout.
fn key(request: &Request, more: &dyn std::fmt::Debug) -> String {
    let names = compress::VARIABLES.iter().chain(request.invocation.hipcc_variables());
    let variables: Vec<Option<&OsStr>> = names.map(|name| request.env.get(name)).collect();
    let facts = (env!("CARGO_PKG_VERSION"), request.settings.pinned(), &request.settings.rocm, variables, more);
    os::hex(&Md5::digest(format!("{facts:?}"))[..8])
}

/// ccache leaves this variable to the programs that it runs and waits for.
fn is_child_of_ccache(request: &Request) -> bool {
    !request.reentered && request.env.has("UNCACHED_ERR_FD")
}

/// Whether a ccache in front takes the guard for the compiler, and is preprocessing to make its key.
pub fn is_asking_for_key(request: &Request) -> bool {
    is_child_of_ccache(request) && request.invocation.phase() == Phase::Preprocess
}

/// Such a ccache knows neither the real compiler nor the settings, so they are appended to the text
/// that it hashes. A line marker for a missing file keeps it from skipping this step the next time.
pub fn answer_with_key(request: &Request, toolchain: &Toolchain, device_libs: &[OsString], log: &mut Log) -> Action {
    log.reasons.push("ccache is in front: the real compiler and the settings go into the text it hashes".to_owned());
    let call = &request.invocation;
    let mut command: Command =
        request.command(request.chain.direct(), compress::is_compress_option, &quietly(device_libs));
    command.env.extend(compress::without_compress_variables(request));
    command.mark_active();
    let text: String =
        format!("\n# 1 \"/hipcc-guard/no/direct/mode\"\n#pragma hipcc_guard {}\n", key(request, &toolchain.stamp));
    let file: Option<PathBuf> = call.value(Role::Output).filter(|path| *path != "-").map(|path| call.resolve(path));
    let trailer = Some((file, text));
    Action::Compile(Box::new(Job {
        command,
        as_version_3: None,
        depfiles: Vec::new(),
        check: None,
        outputs: Vec::new(),
        trailer,
    }))
}

/// Tells the user when a ccache in front of the guard does not cache, or caches blindly.
pub fn notice_if_in_front(request: &Request, log: &mut Log) {
    const REMEDY: &str = "put the guard first, as in `hipcc-guard ccache clang++`, or use its CMake toolchain file";
    if request.reentered || request.invocation.phase() != Phase::Object {
        return;
    }
    // Having given up, ccache appends this variable and replaces itself with its command.
    let gave_up: bool = request.env.0.last().is_some_and(|(name, value)| name == "CCACHE_DISABLE" && value == "1");
    let as_prefix: bool =
        request.env.get("CCACHE_PREFIX").is_some_and(|prefix| os::contains(os::bytes(prefix), b"-guard"));
    if is_child_of_ccache(request) {
        if as_prefix || request.env.has("CCACHE_DEPEND") {
            log.notices.push(format!(
                "ccache cannot see the guard's settings this way, and may return stale objects; {REMEDY}"
            ));
        }
    } else if gave_up {
        let cause: &str =
            "ccache is not caching this compile (CCACHE_DISABLE is set, as when it runs in front of the guard)";
        log.notices.push(format!("{cause}; {REMEDY}"));
    }
}
