//! The order in which the decisions about a command are made.

use std::ffi::OsString;

use super::deps::{self, DepPass};
use super::route::{self, Route};
use super::split::{self, SplitPlanner};
use super::steps::{CompilePlan, DepListing, PlanAction, Remarks, Stage, Step, Treatment};
use super::{behind_cache, ccache, compile, compress, link, preprocess};
use crate::support::os;
use crate::wrapper::args::response::Unparsed;
use crate::wrapper::args::{ArgOrigin, Family, Language, Phase, Role, quietly};
use crate::wrapper::process::Command;
use crate::wrapper::request::{Caller, OuterCache, Request};
use crate::wrapper::toolchain::{Identity, Toolchain};

const NOT_CLANG: &str = "the compiler is not clang";
const GENCO_NEEDS_HIPCC: &str = "--genco needs hipcc, and this compiler is clang. Give --cuda-device-only, which means \
    the same, or name hipcc with --guard-compiler=hipcc";

/// Whether planning may do more than forward the command, and so needs a real [`Toolchain`].
pub fn is_of_interest(request: &Request) -> bool {
    let is_blind = matches!(request.outer_cache, Some(OuterCache::BlindCcache(_)));
    may_act(request)
        && (request.invocation.compiles_hip() || compress::may_apply(request) || request.is_for_cache_key() || is_blind)
}

/// Whether the guard would act on the command if it turned out to compile HIP.
pub fn may_act(request: &Request) -> bool {
    reason_to_stand_back(request).is_none()
}

/// Whether planning needs a [workshop](Toolchain::workshop).
pub fn may_split(request: &Request, toolchain: &Toolchain) -> bool {
    may_act(request) && split::is_candidate(request, toolchain)
}

/// Whether ccache is first asked for the whole result. A hit must be quick, so the compiler's jobs are not asked for.
pub fn leaves_split_to_callback(request: &Request, toolchain: &Toolchain) -> bool {
    Route::of(request, toolchain) == Route::Ccache
}

/// The command that lists the jobs which a split compile must stand in for.
pub fn split_question(request: &Request, toolchain: &Toolchain) -> Command {
    split::job_list_command(request, &locating_options(request, toolchain, &mut Remarks::default()))
}

/// The commands whose output a cache's key needs; none if it needs no [text](Toolchain::preprocessed).
pub fn key_questions(request: &Request, toolchain: &Toolchain) -> Vec<Command> {
    let [source] = &request.invocation.inputs[..] else { return Vec::new() };
    let remarks = &mut Remarks::default();
    let is_split = |remarks: &mut Remarks| {
        let pass = deps::decide(request, toolchain, remarks);
        split::decide(request, toolchain, pass, remarks).is_some()
    };
    let is_needed = request.is_for_cache_key()
        || request.outer_cache == Some(OuterCache::Sccache)
        || (request.caller == Caller::User && Route::of(request, toolchain) == Route::Opaque && !is_split(remarks));
    let can_be_read_again = source.language == Language::Hip && !source.is_stdin() && !toolchain.has_piped_source;
    if is_needed && can_be_read_again && guards_clang(request, toolchain) {
        preprocess::text_of_each_side(request, source, &locating_options(request, toolchain, remarks))
    } else {
        Vec::new()
    }
}

/// Whether the command asks for no depfile, and the guard could write one for it.
pub fn lacks_depfile(request: &Request, toolchain: &Toolchain) -> bool {
    guards_clang(request, toolchain) && deps::lacks_depfile(request, toolchain)
}

fn guards_clang(request: &Request, toolchain: &Toolchain) -> bool {
    may_act(request) && toolchain.probe.identity != Identity::Foreign
}

pub fn plan(request: &Request, toolchain: &Toolchain) -> CompilePlan {
    let mut remarks = Remarks::default();
    let action = link::with_link_check(request, decide(request, toolchain, &mut remarks));
    CompilePlan { action, remarks }
}

fn decide(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> PlanAction {
    let call = &request.invocation;
    if let Some(reason) = reason_to_stand_back(request) {
        return stand_back(request, reason, remarks);
    }
    if is_genco_without_hipcc(request) {
        remarks.notice(GENCO_NEEDS_HIPCC);
    }
    let extra = locating_options(request, toolchain, remarks);
    if request.is_for_cache_key() {
        return behind_cache::answer(request, toolchain, &extra, remarks);
    }
    if let Some(action) = behind_cache::turn_away_if_blind(request) {
        return action;
    }
    if toolchain.probe.identity == Identity::Foreign {
        return stand_back(request, NOT_CLANG, remarks);
    }
    let compression = match compress::decide(request, toolchain, remarks) {
        Ok(compression) => compression,
        Err(refusal) => return PlanAction::Refuse(refusal),
    };
    let pass = deps::decide(request, toolchain, remarks);
    if let (Treatment::Neither(reason), DepPass::Run(_)) = (&remarks.treatment, pass) {
        remarks.treatment = Treatment::WritesDepfileOnly(reason.clone());
    }
    if !call.compiles_hip() && compression.check.is_none() {
        return PlanAction::Forward(request.command(request.chain.clone(), |_| false, &quietly(&extra)));
    }
    let depfiles = || match pass {
        DepPass::Run(headers) => deps::plan_depfiles(request, headers, &extra),
        DepPass::Skip(_) | DepPass::Impossible(_) => Vec::new(),
    };
    if call.phase() == Phase::ListDeps && matches!(pass, DepPass::Run(_)) {
        let bare = request.command(request.chain.clone(), |_| false, &quietly(&extra));
        let listing = DepListing { depfiles: depfiles(), bare, side: call.side() };
        return PlanAction::Run(vec![Stage::in_turn(vec![Step::List(listing)])]);
    }
    behind_cache::notice_if_uncached(request, toolchain, remarks);
    let workshop = split::decide(request, toolchain, pass, remarks);
    match Route::of(request, toolchain) {
        Route::Ccache if call.compiles_hip() => {
            return PlanAction::Run(ccache::stages(request, toolchain, &compression, pass, &extra, workshop, remarks));
        }
        Route::AroundCaches(reason) => remarks.notice(route::not_cached(reason)),
        Route::Direct | Route::Ccache | Route::Opaque => {}
    }
    if let Some(workshop) = workshop
        && let Some(Ok(recipe)) = &workshop.recipe
    {
        let parts = SplitPlanner { request, toolchain, workshop, recipe, pass };
        return PlanAction::Run(parts.stages(&compression, depfiles().pop()));
    }
    PlanAction::Run(compile::stages(request, toolchain, &compression, depfiles(), &extra))
}

/// A script of another name may well run hipcc, so only clang's own names count.
fn is_genco_without_hipcc(request: &Request) -> bool {
    let name = os::program_name(&request.chain.compiler);
    name.contains("clang") && request.invocation.line.words.iter().any(|word| word == "--genco")
}

/// Why the command is none of this guard's business, as far as its words and variables tell.
fn reason_to_stand_back(request: &Request) -> Option<&str> {
    let call = &request.invocation;
    if request.is_below_another_guard() {
        Some("another guard is already in charge of this command")
    } else if let Some(unparsed) = &call.unparsed {
        Some(unparsed.cause())
    } else if call.phase() == Phase::Query {
        Some("the command only asks the compiler a question")
    } else if call.family == Family::Foreign {
        Some(NOT_CLANG)
    } else if call.family == Family::Hipcc && matches!(request.env.text("HIP_PLATFORM"), Some("nvidia" | "nvcc")) {
        Some("under HIP_PLATFORM=nvidia, hipcc runs nvcc")
    } else {
        None
    }
}

fn stand_back(request: &Request, reason: &str, remarks: &mut Remarks) -> PlanAction {
    if let Some(Unparsed::OverLimits(_)) = request.invocation.unparsed {
        remarks.notice(format!("{reason}, so this command is not guarded"));
    }
    remarks.reason(format!("untouched: {reason}"));
    remarks.treatment = Treatment::StandsBack(reason.to_owned());
    PlanAction::Forward(request.untouched())
}

/// The options that lead clang to the parts of ROCm that it would not find by itself.
fn locating_options(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> Vec<OsString> {
    let mut options = Vec::new();
    let last_root = request.invocation.args.iter().rfind(|arg| arg.role == Role::RocmRoot);
    if let Some(root) = &request.settings.rocm
        && last_root.is_some_and(|arg| arg.origin == ArgOrigin::Config)
    {
        remarks.reason("ROCm root: the guard's setting is given as an option, to win over a configuration file's");
        options.push(os::concat("--rocm-path=", root));
    }
    if let Some(folder) = &toolchain.device_libs {
        remarks.reason(format!("device libraries: clang finds none, and they are in {}", os::show(folder)));
        options.push(os::concat("--rocm-device-lib-path=", folder));
    }
    options
}
