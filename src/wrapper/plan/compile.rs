//! The steps of a compile that the guard runs itself.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use super::compress::{self, Compression, Concealment};
use super::route::Route;
use super::steps::{Check, Compile, Depfile, Stage, Step};
use super::{cache_key, clang_cl};
use crate::support::os;
use crate::wrapper::command::{Caller, Command, EnvChange, Request};
use crate::wrapper::driver::{Arg, Invocation, Role, Side, quietly};
use crate::wrapper::toolchain::Toolchain;

/// The compile beside its `-M` passes; then the check of each output, and the depfiles.
/// `extra` are options that every run of the compiler needs.
pub fn stages(
    request: &Request,
    toolchain: &Toolchain,
    compression: &Compression,
    depfiles: Vec<Depfile>,
    extra: &[OsString],
) -> Vec<Stage> {
    let mut command = command(request, toolchain, compression, &depfiles, extra);
    let mut outputs = Vec::new();
    if compression.check.is_some() || !depfiles.is_empty() {
        command.mark_active();
        outputs = file_outputs(&request.invocation);
    }
    let mut afterwards = checks(compression.check.as_ref(), &outputs);
    let mut side_by_side =
        vec![Step::Compile(Compile { as_version_3: compress::as_version_3(&command), command, outputs })];
    for depfile in depfiles.into_iter().map(Arc::new) {
        side_by_side.push(Step::Scan(Arc::clone(&depfile)));
        afterwards.push(Step::WriteDepfile(depfile));
    }
    // A part has been granted one core.
    let at_once = if request.is_part() { 1 } else { 2 };
    vec![Stage { steps: side_by_side, at_once }, Stage::in_turn(afterwards)]
}

fn command(
    request: &Request,
    toolchain: &Toolchain,
    compression: &Compression,
    depfiles: &[Depfile],
    extra: &[OsString],
) -> Command {
    let call = &request.invocation;
    let withholds = compression.concealment == Concealment::WithholdRequest;
    let drop = |arg: &Arg| {
        (!depfiles.is_empty() && arg.role.is_about_depfile())
            || (withholds && compress::is_compress_option(arg))
            || clang_cl::is_replaced(call, arg)
    };
    let mut added = [clang_cl::output_option(call), quietly(&[&compression.flags, extra].concat())].concat();
    let mut chain = request.chain.clone();
    let mut env = compression.env.clone();
    if withholds {
        env.extend(compress::without_compress_variable(request));
    }
    let route = Route::of(request, toolchain);
    if matches!(route, Route::AroundCaches(_)) || compression.concealment == Concealment::BypassCaches {
        chain = chain.without_caches();
        // For one that a script hides.
        env.push(EnvChange::set("CCACHE_DISABLE", "1"));
    } else if route == Route::Opaque && call.compiles_hip() && request.caller == Caller::User {
        added.push(cache_key::option(cache_key::of_compile(request, toolchain), call.dialect));
        if chain.launchers.iter().any(|word| os::program_name(word) == "sccache") {
            // Its preprocessor cache does not record every header of a HIP compile.
            env.push(EnvChange::set("SCCACHE_DIRECT", "false"));
        }
        if depfiles.is_empty() {
            env.extend(distrust_clangs_depfile(call));
        }
    }
    let mut command = request.command(chain, drop, &added);
    command.env.extend(env);
    command
}

/// Turns ccache's depend mode off, for a compile whose depfile clang writes and so lacks the GPU's headers.
pub fn distrust_clangs_depfile(call: &Invocation) -> Vec<EnvChange> {
    let writes_depfile = call.args.iter().any(|arg| matches!(arg.role, Role::WriteDeps(_)));
    if !writes_depfile || call.side() == Side::Host {
        return Vec::new();
    }
    vec![EnvChange::remove("CCACHE_DEPEND"), EnvChange::set("CCACHE_NODEPEND", "1")]
}

/// A step that checks each of the outputs, if there is something to check.
pub fn checks(check: Option<&Check>, outputs: &[PathBuf]) -> Vec<Step> {
    let Some(check) = check else { return Vec::new() };
    outputs.iter().map(|output| Step::Check { output: output.clone(), check: check.clone() }).collect()
}

/// The command's outputs, other than streams and devices.
pub fn file_outputs(call: &Invocation) -> Vec<PathBuf> {
    call.outputs().into_iter().filter(|path| !os::is_stream(path)).collect()
}
