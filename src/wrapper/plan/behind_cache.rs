//! Standing behind a cache, which runs the guard in place of the compiler: as in `ccache hip-guard`, or in ccache's
//! call back.
//!
//! A cache makes its key from the compiler's `-E`. The guard answers that with all that shapes the object.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use super::compress::{CompressPlan, Concealment};
use super::deps::{self, DepPass};
use super::route::not_cached;
use super::steps::{PlanAction, Remarks, Stage, Step};
use super::{cache_key, compile, unit_id};
use crate::wrapper::args::{Phase, Role};
use crate::wrapper::process::ancestors;
use crate::wrapper::request::{Caller, OuterCache, Request};
use crate::wrapper::toolchain::Toolchain;
use crate::wrapper::toolchain::preprocessed::{PREPROCESSING_FAILS, Preprocessed};

const REMEDY: &str = "put the guard first, as in `hipcc-guard ccache clang++`, or use its CMake toolchain file";
/// A line marker for a file that is not there. A cache that cannot hash each file preprocesses every time.
const NO_DIRECT_MODE: &str = "\n# 1 \"/hipcc-guard/no/direct/mode\"\n";
const SHARED_ID: &str = "a cache in front of the guard could give two such units one id, and they would not link";

/// The answer to a cache's `-E`. `extra` are options that every run of the compiler needs.
pub fn answer(request: &Request, toolchain: &Toolchain, extra: &[OsString], remarks: &mut Remarks) -> PlanAction {
    remarks.reason("a cache is preprocessing: it gets the text of every side, and all else that shapes the object");
    let call = &request.invocation;
    let is_in_front = request.caller == Caller::User;
    let sources = match &toolchain.preprocessed {
        _ if is_in_front && unit_id::must_be_unique(call) => Err(SHARED_ID),
        known => known.as_ref().map(|result| result.as_ref().map_err(|reason| *reason)).transpose(),
    };
    let append = |text: Vec<u8>| {
        let file: PathBuf = call.resolve(call.value(Role::Output).unwrap_or("-".as_ref()));
        Stage::in_turn(vec![Step::Append { file, text }])
    };
    match (request.outer_cache == Some(OuterCache::Sccache), sources) {
        (false, Ok(Some(sources))) => {
            let trailer = trailer(request, toolchain, Some(sources));
            PlanAction::Run(vec![append([&sources.text, trailer.as_bytes()].concat())])
        }
        // ccache then runs the compile without a key, and the compiler reports any error itself.
        (false, Err(PREPROCESSING_FAILS)) => PlanAction::TurnAway { notice: None, code: 1, removes: Vec::new() },
        (false, Err(reason)) => PlanAction::TurnAway { notice: Some(not_cached(reason)), code: 1, removes: Vec::new() },
        // sccache also takes the diagnostics and the depfile from this run, and has no way to give up.
        (_, sources) => {
            let mut trailer = trailer(request, toolchain, sources.ok().flatten());
            if sources.is_err() {
                trailer += &format!("#pragma hipcc_guard never again {:?}\n", SystemTime::now());
            }
            let depfiles = match deps::decide(request, toolchain, remarks) {
                DepPass::Run(headers) => deps::plan_depfiles(request, headers, extra),
                DepPass::Skip(_) | DepPass::Impossible(_) => Vec::new(),
            };
            let as_text = CompressPlan { concealment: Concealment::WithholdRequest, ..CompressPlan::default() };
            let mut stages = compile::stages(request, toolchain, &as_text, depfiles, extra);
            stages.push(append(trailer.into_bytes()));
            PlanAction::Run(stages)
        }
    }
}

/// What follows the preprocessed text.
fn trailer(request: &Request, toolchain: &Toolchain, sources: Option<&Preprocessed>) -> String {
    let mut key = cache_key::guarded_compile_key(request, toolchain);
    match sources {
        Some(sources) if request.outer_cache == Some(OuterCache::Sccache) => {
            cache_key::add_sources(&mut key, sources, toolchain);
        }
        _ => key.add_each("layout", sources.and_then(|sources| sources.layout.as_ref())),
    }
    // A guard in front of the cache renews the key for each command. Without one, only this answer can.
    let is_in_front = request.caller == Caller::User;
    if is_in_front {
        toolchain.compiler_stamp.unwrap_or_default().add_to(&mut key);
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
pub fn notice_if_uncached(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) {
    if request.caller == Caller::CcacheCallback || request.invocation.phase() != Phase::Object {
        return;
    }
    // Having given up, ccache appends this variable and replaces itself with its command.
    let gave_up = request.env.0.last().is_some_and(|(name, value)| name == "CCACHE_DISABLE" && value == "1");
    match (request.outer_cache, &toolchain.preprocessed) {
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
