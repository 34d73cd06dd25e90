//! Working with ccache, in either order. docs/design.md explains the call back.
//!
//! In front of ccache, the guard has it call a second guard on a miss (`CCACHE_PREFIX`). ccache
//! then stores the compressed object and the complete depfile, and a hit runs neither the pass nor
//! zstd. ccache never sees `--offload-compress`, which before 4.11 blinds it to header edits.

use std::ffi::OsString;
use std::path::Path;

use bstr::ByteSlice;

use super::compress::{self, Compression};
use super::deps::Pass;
use super::steps::{BundleCheck, Check, Compile, Labels, Remarks, Stage, Step};
use super::{cache_key, compile};
use crate::support::os;
use crate::wrapper::command::{Caller, EnvChange, Request};
use crate::wrapper::driver::response::{self, Quoting};
use crate::wrapper::driver::{Arg, Headers, Input, Invocation, Phase, Role, Side, quietly};
use crate::wrapper::settings::Deps;
use crate::wrapper::toolchain::{Toolchain, Workshop};

/// For the second guard: ccache's path, then the arguments that were kept from ccache.
pub const HANDOVER_VARIABLE: &str = "HIPCC_GUARD_REENTRY";
/// Before the name of a variable that the second guard must put back; empty if it was unset.
pub const SAVED_PREFIX: &str = "HIPCC_GUARD_SAVED_";
/// For the second guard, if it splits the compile: ccache and its own options, to put before each part.
pub const CACHE_FOR_PARTS_VARIABLE: &str = "HIPCC_GUARD_CACHE_FOR_PARTS";
/// The variables through which a build tool names its jobserver.
const JOBSERVER_VARIABLES: [&str; 3] = ["CARGO_MAKEFLAGS", "MAKEFLAGS", "MFLAGS"];

/// A compile through ccache, and the check of what that returns. With a `workshop`, a miss is split.
pub fn stages(
    request: &Request,
    toolchain: &Toolchain,
    compression: &Compression,
    pass: Pass,
    extra: &[OsString],
    workshop: Option<&Workshop>,
    remarks: &mut Remarks,
) -> Vec<Stage> {
    let call = &request.invocation;
    let is_device_bundle = workshop.is_none() && call.side() == Side::Device && call.archs().count() > 1;
    remarks.reason(match reason_not_to_store(call) {
        Some(reason) => format!("ccache: the output is correct, but ccache does not store it, because {reason}"),
        None if is_device_bundle => {
            "ccache: the output is correct, but ccache 4.7 does not store it, as it is device-only code for several GPUs; 4.14 does".to_owned()
        }
        None => "ccache: calls the guard back on a miss, with the guard's settings in its key".to_owned(),
    });
    let withheld = call.spelled(compress::is_compress_option);
    let mut key = cache_key::of_guarded_compile(request, toolchain);
    key.add_each("added", &compression.flags);
    key.add_each("withheld", &withheld);

    let mut added = [quietly(extra), vec![cache_key::option(key, call.dialect)]].concat();
    // ccache does not know the long names of these two, and would store no depfile.
    let has_long_name = |arg: &Arg| {
        matches!(arg.role, Role::WriteDeps(_))
            && call.spelled(|other| other == arg).iter().any(|word| os::bytes(word).starts_with(b"--"))
    };
    for arg in call.args.iter().filter(|arg| has_long_name(arg)) {
        added.push(if arg.role == Role::WriteDeps(Headers::All) { "-MD" } else { "-MMD" }.into());
    }
    // Preprocessing for every GPU would cost more than fetching all the parts. Depend mode goes by a depfile instead.
    let mut temporary = Vec::new();
    if let Some(workshop) = workshop
        && pass != Pass::Run(Headers::User)
        && !request.env.has("CCACHE_NODEPEND")
    {
        temporary.push(EnvChange::set("CCACHE_DEPEND", "1"));
        if pass != Pass::Run(Headers::All) && request.settings.deps == Deps::All {
            added.extend(["-MD".into(), "-MF".into(), workshop.file("whole.d").into()]);
        }
    }
    let drop = |arg: &Arg| compress::is_compress_option(arg) || has_long_name(arg);
    let mut command = request.command(request.chain.clone(), drop, &added);
    command.env.extend(callback_variables(request, &withheld, temporary));
    command.env.extend(workshop.into_iter().flat_map(|workshop| split_variables(request, workshop)));
    command.mark_active();
    if toolchain.source_embeds {
        remarks.reason("ccache: direct mode is off, because it misses changes to #embed files");
        command.env.extend([EnvChange::remove("CCACHE_DIRECT"), EnvChange::set("CCACHE_NODIRECT", "1")]);
    }
    if !matches!(pass, Pass::Run(_)) {
        command.env.extend(compile::distrust_clangs_depfile(call));
    }
    let check = match compression.check.clone() {
        Some(Check::Bundles(check)) => {
            Some(Check::Bundles(BundleCheck { labels: Labels::CheckedIfCompressed, ..check }))
        }
        Some(Check::LabelsOnly) => None,
        other => other,
    };
    let outputs = compile::file_outputs(call);
    let checks = compile::checks(check.as_ref(), &outputs);
    vec![Stage::in_turn(vec![Step::Compile(Compile { command, as_version_3: None, outputs })]), Stage::in_turn(checks)]
}

/// Why ccache will not cache the command, as far as that is known beforehand.
fn reason_not_to_store(call: &Invocation) -> Option<&'static str> {
    let saves_temps =
        call.spelled(|arg| arg.role == Role::SideEffect).iter().any(|word| os::bytes(word).contains_str("save-temps"));
    if call.inputs.len() > 1 {
        Some("the command has several inputs")
    } else if call.inputs.iter().any(Input::is_stdin) || call.outputs().iter().any(|path| path == Path::new("-")) {
        Some("the source or the output is a stream")
    } else if call.phase() == Phase::Link {
        Some("the command has no -c")
    } else if saves_temps {
        Some("the command has -save-temps")
    } else {
        None
    }
}

/// The variables that make ccache call a second guard, and that let it restore the user's command.
/// `temporary` are further changes that are meant for ccache alone.
fn callback_variables(request: &Request, withheld: &[OsString], mut temporary: Vec<EnvChange>) -> Vec<EnvChange> {
    temporary.extend(compress::without_compress_variable(request));
    temporary.extend(prefix(&request.guard, request));
    let mut changes = Vec::new();
    for EnvChange { name, .. } in &temporary {
        let original = request.env.get(&name.to_string_lossy()).unwrap_or_default();
        changes.push(EnvChange::set(os::concat(SAVED_PREFIX, name), original));
    }
    changes.extend(temporary);

    let ccache = request.chain.launchers.iter().find(|word| os::program_name(word) == "ccache");
    let pinned = [request.settings.pinned(), request.settings.recording()].concat();
    let handed = response::join(ccache.into_iter().chain(&pinned).chain(withheld).map(os::bytes), Quoting::Gnu);
    changes.push(EnvChange::set(HANDOVER_VARIABLE, os::from_bytes(handed)));
    // Preprocessed HIP is one bundle of several texts, which ccache must not compile in place of the source.
    changes.push(EnvChange::set("CCACHE_CPP2", "1"));
    changes
}

/// What the second guard needs in order to split.
fn split_variables(request: &Request, workshop: &Workshop) -> Vec<EnvChange> {
    let mut changes = Vec::new();
    if !request.env.has("CCACHE_DISABLE") {
        let ccache = request.chain.launchers.iter().skip_while(|word| os::program_name(word) != "ccache");
        let words = response::join(ccache.map(os::bytes), Quoting::Gnu);
        changes.push(EnvChange::set(CACHE_FOR_PARTS_VARIABLE, os::from_bytes(words)));
    }
    if !workshop.has_jobserver {
        // make may name descriptors that it has closed, and ccache's own files would then pass for them.
        changes.extend(JOBSERVER_VARIABLES.iter().filter(|name| request.env.has(name)).map(EnvChange::remove));
    }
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

/// Whether a ccache in front takes the guard for the compiler, and is preprocessing to make its key.
pub fn is_asking_for_key(request: &Request) -> bool {
    request.is_child_of_ccache() && request.invocation.phase() == Phase::Preprocess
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
    let mut command = request.command(request.direct_chain(), compress::is_compress_option, &quietly(extra));
    command.env.extend(compress::without_compress_variable(request));
    command.mark_active();
    let mut key = cache_key::of_guarded_compile(request, toolchain);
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
    if request.is_child_of_ccache() {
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
