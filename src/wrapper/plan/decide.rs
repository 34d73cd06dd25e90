//! The order in which the decisions about a command are made.

use std::ffi::OsString;

use super::compile::{self, quietly};
use super::deps::{self, Pass};
use super::route::Route;
use super::steps::{Action, Listing, Plan, Remarks, Stage, Step};
use super::{ccache, compress};
use crate::support::os;
use crate::wrapper::command::{Caller, Command, Request};
use crate::wrapper::driver::{Family, Phase, Unparsed};
use crate::wrapper::toolchain::{Identity, Toolchain};

const NOT_CLANG: &str = "the compiler is not clang";

/// Whether planning may do more than forward the command, and so needs a real [`Toolchain`].
pub fn is_of_interest(request: &Request) -> bool {
    reason_to_stand_back(request).is_none()
        && (request.invocation.compiles_hip() || compress::may_apply(request) || ccache::is_asking_for_key(request))
}

pub fn plan(request: &Request, toolchain: &Toolchain) -> Plan {
    let mut remarks = Remarks::default();
    let action = decide(request, toolchain, &mut remarks);
    Plan { action, remarks }
}

fn decide(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> Action {
    let call = &request.invocation;
    if let Some(reason) = reason_to_stand_back(request) {
        return stand_back(request, reason, remarks);
    }
    let extra = device_lib_flags(toolchain, remarks);
    if ccache::is_asking_for_key(request) {
        return Action::Run(ccache::answer_with_key(request, toolchain, &extra, remarks));
    }
    if toolchain.probe.identity == Identity::Foreign {
        return stand_back(request, NOT_CLANG, remarks);
    }
    let compression = match compress::decide(request, toolchain, remarks) {
        Ok(compression) => compression,
        Err(refusal) => return Action::Refuse(refusal),
    };
    let pass = deps::decide(request, toolchain, remarks);
    if !call.compiles_hip() && compression.check.is_none() {
        return Action::Forward(request.untouched());
    }
    let depfiles = || match pass {
        Pass::Run(headers) => deps::depfiles(request, headers, &extra),
        Pass::Skip(_) => Vec::new(),
    };
    if call.phase() == Phase::ListDeps && matches!(pass, Pass::Run(_)) {
        let bare = request.command(request.chain.clone(), |_| false, &quietly(&extra));
        let listing = Listing { depfiles: depfiles(), bare, side: call.side() };
        return Action::Run(vec![Stage::in_turn(vec![Step::List(listing)])]);
    }
    ccache::notice_if_in_front(request, remarks);
    if call.compiles_hip() && Route::of(request, toolchain) == Route::Ccache {
        Action::Run(ccache::stages(request, toolchain, &compression, &extra, remarks))
    } else {
        Action::Run(compile::stages(request, &compression, depfiles(), &extra))
    }
}

/// Why the command is none of this guard's business, as far as its words and variables tell.
fn reason_to_stand_back(request: &Request) -> Option<&str> {
    let call = &request.invocation;
    if request.env.has(Command::ACTIVE_VARIABLE) && request.caller == Caller::User {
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

fn stand_back(request: &Request, reason: &str, remarks: &mut Remarks) -> Action {
    if let Some(Unparsed::OverLimits(_)) = request.invocation.unparsed {
        remarks.notice(format!("{reason}, so this command is not guarded"));
    }
    remarks.reason(format!("untouched: {reason}"));
    Action::Forward(request.untouched())
}

fn device_lib_flags(toolchain: &Toolchain, remarks: &mut Remarks) -> Vec<OsString> {
    let Some(folder) = &toolchain.device_libs else { return Vec::new() };
    remarks.reason(format!("device libraries: clang finds none, and they are in {}", os::show(folder)));
    vec![os::concat("--rocm-device-lib-path=", folder)]
}
