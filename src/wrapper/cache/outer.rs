//! Standing behind a cache, which runs the guard in place of the compiler: as in `ccache hip-guard`, or in ccache's
//! call back.
//!
//! A cache makes its key from the compiler's `-E`. The guard answers that with all that shapes the object.

use std::path::PathBuf;
use std::time::SystemTime;

use bstr::ByteSlice;

use super::{ccache, key, not_cached};
use crate::support::env::Env;
use crate::support::os;
use crate::wrapper::args::{Invocation, OptionRole, Phase};
use crate::wrapper::compress::{CompressPlan, Concealment};
use crate::wrapper::plan::{Facts, PlanAction, Remarks, Stage, Step};
use crate::wrapper::preprocess::{PREPROCESSING_FAILS, Preprocessed};
use crate::wrapper::process::ancestors::{self, Ancestor};
use crate::wrapper::request::{Call, Caller, Request};
use crate::wrapper::{compile, depfile, unit_id};

/// ccache leaves this to the programs that it runs: a descriptor for messages that it shows, and does not store.
pub const UNCACHED_STDERR_VARIABLE: &str = "UNCACHED_ERR_FD";
const REMEDY: &str = "put the guard first, as in `hipcc-guard ccache clang++`, or use its CMake toolchain file";
/// A line marker for a file that is not there. A cache that cannot hash each file preprocesses every time.
const NO_DIRECT_MODE: &str = "\n# 1 \"/hipcc-guard/no/direct/mode\"\n";
const SHARED_ID: &str = "a cache in front of the guard could give two such units one id, and they would not link";

/// A cache that has started this guard in place of a compiler, and will store what it writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OuterCache {
    /// It first asks for the preprocessed text, and makes its key from that.
    Ccache,
    /// In depend mode, ccache goes by the files that the depfile lists.
    CcacheInDependMode,
    /// ccache has made its key without the guard, for this reason, and so must store nothing.
    BlindCcache(&'static str),
    Sccache,
}

/// This runs before every compile, so it looks at other processes only if it has a reason.
pub fn find(call: &Invocation, Call { env, handoff, .. }: &Call) -> Option<OuterCache> {
    let ancestor_named = |name: &str| ancestors::nearest().find(|ancestor| os::program_name(&ancestor.program) == name);
    if handoff.is_active || matches!(call.phase(), Phase::Query | Phase::ListDeps) {
        None
    } else if env.has(UNCACHED_STDERR_VARIABLE) {
        // When ccache 4.7 gives up, it replaces itself with its command and leaves the variable set.
        let unseen = || Ancestor { program: "ccache".into(), args: Vec::new(), dir: PathBuf::new() };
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
        given.map_or_else(|| ccache::ccache_setting(ccache.program.as_os_str(), name, &[]), <[u8]>::to_vec)
    };
    let writes_depfile = call.args.iter().any(|arg| matches!(arg.role, OptionRole::WriteDeps(_)));
    if setting("prefix_command").contains_str("-guard") {
        call.compiles_hip().then_some("with the guard as its prefix, ccache does not see all that the compile reads")
    } else if writes_depfile && setting("depend_mode") == b"true" {
        Some("in depend mode, ccache sees neither the real compiler nor the guard's settings")
    } else {
        None
    }
}

/// The answer to a cache's `-E`.
pub fn answer(request: &Request, facts: &Facts, remarks: &mut Remarks) -> PlanAction {
    remarks.reason("a cache is preprocessing: it gets the text of every side, and all else that shapes the object");
    let call = &request.invocation;
    let is_in_front = request.caller == Caller::User;
    let sources = match &facts.preprocessed {
        _ if is_in_front && unit_id::must_be_unique(call) => Err(SHARED_ID),
        known => known.as_ref().map(|result| result.as_ref().map_err(|reason| *reason)).transpose(),
    };
    let append = |text: Vec<u8>| {
        let file: PathBuf = call.resolve(call.value(OptionRole::Output).unwrap_or("-".as_ref()));
        Stage::in_turn(vec![Step::Append { file, text }])
    };
    match (request.outer_cache == Some(OuterCache::Sccache), sources) {
        (false, Ok(Some(sources))) => {
            let trailer = trailer(request, facts, Some(sources));
            PlanAction::Run(vec![append([&sources.text, trailer.as_bytes()].concat())])
        }
        // ccache then runs the compile without a key, and the compiler reports any error itself.
        (false, Err(PREPROCESSING_FAILS)) => PlanAction::TurnAway { notice: None, code: 1, removes: Vec::new() },
        (false, Err(reason)) => PlanAction::TurnAway { notice: Some(not_cached(reason)), code: 1, removes: Vec::new() },
        // sccache also takes the diagnostics and the depfile from this run, and has no way to give up.
        (_, sources) => {
            let mut trailer = trailer(request, facts, sources.ok().flatten());
            if sources.is_err() {
                trailer += &format!("#pragma hipcc_guard never again {:?}\n", SystemTime::now());
            }
            let pass = depfile::decide(request, &facts.toolchain, remarks);
            let depfiles = depfile::plan_depfiles(request, &facts.toolchain, pass);
            let as_text = CompressPlan { concealment: Concealment::WithholdRequest, ..CompressPlan::default() };
            let mut stages = compile::stages(request, facts, &as_text, depfiles);
            stages.push(append(trailer.into_bytes()));
            PlanAction::Run(stages)
        }
    }
}

/// What follows the preprocessed text.
fn trailer(request: &Request, facts: &Facts, sources: Option<&Preprocessed>) -> String {
    let mut key = key::of_guarded_compile(request, facts);
    match sources {
        Some(sources) if request.outer_cache == Some(OuterCache::Sccache) => {
            key::add_sources(&mut key, sources, &facts.unit);
        }
        _ => key.add_each("layout", sources.and_then(|sources| sources.layout.as_ref())),
    }
    // A guard in front of the cache renews the key for each command. Without one, only this answer can.
    let is_in_front = request.caller == Caller::User;
    if is_in_front {
        facts.toolchain.compiler_stamp.unwrap_or_default().add_to(&mut key);
    }
    let marker = if is_in_front || sources.is_some_and(|sources| sources.embeds) { NO_DIRECT_MODE } else { "\n" };
    format!("{marker}#pragma hipcc_guard {}\n", key.finish())
}

/// Keeps a ccache that has made its key without the guard from storing anything.
pub fn turn_away_if_blind(request: &Request) -> Option<PlanAction> {
    let Some(OuterCache::BlindCcache(reason)) = request.outer_cache else { return None };
    let call = &request.invocation;
    let removes = compile::file_outputs(call);
    // With no output to miss, ccache would take this guard's silence for the compiler's.
    if call.phase() < Phase::Assembly || removes.is_empty() {
        return None;
    }
    if !ancestors::ARE_KNOWN {
        return Some(PlanAction::Refuse(format!("{reason}, and would return stale objects; {REMEDY}")));
    }
    // If its compiler succeeds and leaves no output, ccache runs the command again, and does not look at the result.
    Some(PlanAction::TurnAway { notice: Some(format!("{}; {REMEDY}", not_cached(reason))), code: 0, removes })
}

/// Tells the user when a cache in front of the guard does not cache.
pub fn notice_if_uncached(request: &Request, facts: &Facts, remarks: &mut Remarks) {
    if request.caller == Caller::CcacheCallback || request.invocation.phase() != Phase::Object {
        return;
    }
    // Having given up, ccache appends this variable and replaces itself with its command.
    let gave_up = request.env.0.last().is_some_and(|(name, value)| name == "CCACHE_DISABLE" && value == "1");
    match (request.outer_cache, &facts.preprocessed) {
        (None, _) if gave_up => {
            let cause =
                "ccache is not caching this compile (CCACHE_DISABLE is set, as when it runs in front of the guard)";
            remarks.notice(format!("{cause}; {REMEDY}"));
        }
        (Some(OuterCache::Sccache), _) if unit_id::must_be_unique(&request.invocation) => {
            remarks.notice(not_cached(SHARED_ID))
        }
        (Some(OuterCache::Sccache), Some(Err(reason))) => remarks.notice(not_cached(reason)),
        _ => {}
    }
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
