//! The steps of a compile that the guard runs itself.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use super::compress::{self, CompressPlan, Concealment};
use super::route::{self, Route};
use super::steps::{Check, Compile, Depfile, Stage, Step};
use super::{cache_key, clang_cl, unit_id};
use crate::support::os;
use crate::wrapper::args::{Arg, ArgOrigin, Invocation, Role, quietly};
use crate::wrapper::process::{Command, EnvChange};
use crate::wrapper::request::{Caller, Request};
use crate::wrapper::toolchain::{Identity, Toolchain};

/// The variables that keep a cache which a script hides from answering.
const AGAINST_HIDDEN_CACHES: [(&str, &str); 3] =
    [("CCACHE_DISABLE", "1"), ("SCCACHE_RECACHE", "1"), ("BUILDCACHE_DISABLE", "true")];

/// The compile beside its `-M` passes; then the check of each output, and the depfiles.
/// `extra` are options that every run of the compiler needs.
pub fn stages(
    request: &Request,
    toolchain: &Toolchain,
    compression: &CompressPlan,
    depfiles: Vec<Depfile>,
    extra: &[OsString],
) -> Vec<Stage> {
    let call = &request.invocation;
    let mut command = command(request, toolchain, compression, &depfiles, extra);
    let mut outputs = Vec::new();
    if compression.check.is_some() || !depfiles.is_empty() || request.is_for_cache_key() {
        command.mark_active();
        outputs = file_outputs(call);
    }
    let mut afterwards = steps(compression.check.as_ref(), &outputs);
    if request.outer_cache.is_some() || Route::of(request, toolchain) == Route::Opaque {
        afterwards.extend(unit_id::sharing_steps(call, &outputs));
    }
    if let Some(reason) = reason_for_no_key(toolchain).filter(|_| route::has_cache(request, toolchain)) {
        // Not beforehand, where it would stand before the error that has made preprocessing fail.
        afterwards.push(Step::Notice(route::not_cached(reason)));
    }
    let as_version_3 = compress::as_version_3(&command);
    let mut side_by_side = vec![Step::Compile(Compile { as_version_3, ..Compile::new(command, outputs) })];
    for depfile in depfiles.into_iter().map(Arc::new) {
        side_by_side.push(Step::Scan(Arc::clone(&depfile)));
        afterwards.push(Step::WriteDepfile(depfile));
    }
    vec![Stage { steps: side_by_side, at_once: request.cores_granted() }, Stage::in_turn(afterwards)]
}

fn reason_for_no_key(toolchain: &Toolchain) -> Option<&'static str> {
    toolchain.preprocessed.as_ref()?.as_ref().err().copied()
}

fn command(
    request: &Request,
    toolchain: &Toolchain,
    compression: &CompressPlan,
    depfiles: &[Depfile],
    extra: &[OsString],
) -> Command {
    let call = &request.invocation;
    let withholds = compression.concealment == Concealment::WithholdRequest;
    // Beside a depfile option, such a clang never calls `--offload-compress` unused. It must not begin to.
    let excuses_options = !depfiles.is_empty() && matches!(toolchain.probe.identity, Identity::Clang { major: 20.. });
    let is_excused = |arg: &Arg| {
        excuses_options && !withholds && arg.origin == ArgOrigin::CommandLine && matches!(arg.role, Role::Compress(_))
    };
    let drop = |arg: &Arg| {
        (!depfiles.is_empty() && arg.role.is_about_depfile())
            || (withholds && compress::is_compress_option(arg))
            || is_excused(arg)
            || clang_cl::is_cl_output(call, arg)
    };
    let mut added =
        [clang_cl::cl_output_option(call), quietly(&[&call.spelled(is_excused), &compression.flags, extra].concat())]
            .concat();
    let mut chain = request.chain.clone();
    let mut env = compression.env.clone();
    if withholds {
        env.extend(compress::without_compress_variable(request));
    }
    let route = Route::of(request, toolchain);
    let has_no_key = route == Route::Opaque && reason_for_no_key(toolchain).is_some();
    if matches!(route, Route::AroundCaches(_)) || compression.concealment == Concealment::BypassCaches || has_no_key {
        chain = chain.without_caches();
        env.extend(AGAINST_HIDDEN_CACHES.map(|(name, value)| EnvChange::set(name, value)));
    } else if route == Route::Opaque && call.compiles_hip() && request.caller == Caller::User {
        added.push(cache_key::key_option(cache_key::key_with_sources(request, toolchain), call.dialect));
        if chain.launchers.iter().any(|word| os::program_name(word) == "sccache") {
            // Its preprocessor cache does not record every header of a HIP compile.
            env.push(EnvChange::set("SCCACHE_DIRECT", "false"));
        }
    }
    let mut command = request.command(chain, drop, &added);
    command.env.extend(env);
    command
}

/// A step that checks each of the outputs, if there is something to check.
pub fn steps(check: Option<&Check>, outputs: &[PathBuf]) -> Vec<Step> {
    let Some(check) = check else { return Vec::new() };
    outputs.iter().map(|output| Step::Check { output: output.clone(), check: check.clone() }).collect()
}

/// The command's outputs, other than streams and devices.
pub fn file_outputs(call: &Invocation) -> Vec<PathBuf> {
    call.outputs().into_iter().filter(|path| !os::is_stream(path)).collect()
}
