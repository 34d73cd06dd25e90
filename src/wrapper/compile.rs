//! The run of the compiler itself: its command, the steps around it, and a second run if its bundle is too large for
//! the format that was asked for.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use anyhow::Result;

use super::args::{Arg, ArgOrigin, Dialect, Headers, Invocation, OptionRole, Phase, Side, quietly};
use super::cache::{self, Route, key};
use super::compress::{self, CompressPlan, Concealment};
use super::depfile::{self, DepPass, Depfile};
use super::plan::{Facts, Stage, Step};
use super::process::{Command, EnvChange, Spawner};
use super::remote::part::{Destination, RemotePart};
use super::request::{Caller, Request};
use super::split::host_stub;
use super::toolchain::quirks::{LACKS_LIBRARIES, Quirk, TOO_LARGE};
use super::{check, toolchain, unit_id};
use crate::gpu::bundle::compressed::TOO_LARGE_FOR_VERSION_2;
use crate::support::{message, os};

/// The variables that keep a cache which a script hides from answering.
const AGAINST_HIDDEN_CACHES: [(&str, &str); 3] =
    [("CCACHE_DISABLE", "1"), ("SCCACHE_RECACHE", "1"), ("BUILDCACHE_DISABLE", "true")];
/// A part of the message of a compiler that does not take the flag.
const REJECTS_FLAG: &str = "'--offload-compress";

/// One run of the compiler, which prints to the user. If it fails, the rest of its stage is ended.
#[derive(Debug)]
pub struct Compile {
    pub command: Command,
    /// To run instead if a bundle turns out too large for version 2.
    pub as_version_3: Option<Command>,
    /// A code besides zero with which it reports success.
    pub other_success: Option<u8>,
    pub outputs: Vec<PathBuf>,
}

impl Compile {
    pub fn new(command: Command, outputs: Vec<PathBuf>) -> Compile {
        Compile { command, as_version_3: None, other_success: None, outputs }
    }
}

/// The compile beside its `-M` passes; then the check of each output, and the depfiles.
pub fn stages(request: &Request, facts: &Facts, compression: &CompressPlan, depfiles: Vec<Depfile>) -> Vec<Stage> {
    let (call, toolchain) = (&request.invocation, &facts.toolchain);
    let command_with = |extra: &[OsString]| command(request, facts, compression, &depfiles, extra);
    let mut command = command_with(&[]);
    let destination = Destination::of(request).map(|destination| (destination, command_with(&["-###".into()])));
    let mut outputs = Vec::new();
    if compression.check.is_some() || !depfiles.is_empty() || request.is_for_cache_key() || destination.is_some() {
        command.mark_active();
        outputs = file_outputs(call);
    }
    let mut afterwards = check::steps(compression.check.as_ref(), &outputs);
    if request.outer_cache.is_some() || Route::of(request, toolchain) == Route::Opaque {
        afterwards.extend(unit_id::sharing_steps(call, &outputs));
    }
    if let Some(reason) = reason_for_no_key(facts).filter(|_| cache::has_cache(request, toolchain)) {
        // Not beforehand, where it would stand before the error that has made preprocessing fail.
        afterwards.push(Step::Notice(cache::not_cached(reason)));
    }
    let as_version_3 = compress::as_version_3(&command);
    let here = Compile { as_version_3, ..Compile::new(command, outputs) };
    let depfiles: Vec<Arc<Depfile>> = depfiles.into_iter().map(Arc::new).collect();
    afterwards.extend(depfiles.iter().cloned().map(Step::WriteDepfile));
    let side_by_side = match destination {
        Some((destination, mut listing)) => {
            listing.mark_active();
            let depfile = depfiles.into_iter().next();
            let lists_all_files = depfile::wanted(request, toolchain) == DepPass::Run(Headers::All);
            vec![Step::Remote(Box::new(RemotePart { destination, listing, here, depfile, lists_all_files }))]
        }
        None => [Step::Compile(here)].into_iter().chain(depfiles.into_iter().map(Step::Scan)).collect(),
    };
    vec![Stage { steps: side_by_side, at_once: request.cores_granted() }, Stage::in_turn(afterwards)]
}

fn command(
    request: &Request,
    facts: &Facts,
    compression: &CompressPlan,
    depfiles: &[Depfile],
    extra: &[OsString],
) -> Command {
    let (call, toolchain) = (&request.invocation, &facts.toolchain);
    let withholds = compression.concealment == Concealment::WithholdRequest;
    // Without its depfile options, such a clang must not begin to call `--offload-compress` unused.
    let excuses_options = !depfiles.is_empty() && toolchain.probe.identity.has(Quirk::DepfileExcusesCompressFlag);
    let is_excused = |arg: &Arg| {
        excuses_options
            && !withholds
            && arg.origin == ArgOrigin::CommandLine
            && matches!(arg.role, OptionRole::Compress(_))
    };
    let drop = |arg: &Arg| {
        (!depfiles.is_empty() && arg.role.is_about_depfile())
            || (withholds && compress::is_compress_option(arg))
            || is_excused(arg)
            || is_cl_output(call, arg)
    };
    let quiet_options = [call.spelled(is_excused), compression.flags.clone(), toolchain.locating_options()].concat();
    let mut added = [cl_output_option(call), quietly(&quiet_options), extra.to_vec()].concat();
    let mut chain = request.chain.clone();
    let mut env = compression.env.clone();
    if withholds {
        env.extend(compress::without_compress_variable(request));
    }
    let route = Route::of(request, toolchain);
    let has_no_key = route == Route::Opaque && reason_for_no_key(facts).is_some();
    if matches!(route, Route::AroundCaches(_)) || compression.concealment == Concealment::BypassCaches || has_no_key {
        chain = chain.without_caches();
        env.extend(AGAINST_HIDDEN_CACHES.map(|(name, value)| EnvChange::set(name, value)));
    } else if route == Route::Opaque && call.compiles_hip() && request.caller == Caller::User {
        added.push(key::option(key::with_sources(request, facts), call.dialect));
        if chain.launchers.iter().any(|word| os::program_name(word) == "sccache") {
            // Its preprocessor cache does not record every header of a HIP compile.
            env.push(EnvChange::set("SCCACHE_DIRECT", "false"));
        }
    } else if route == Route::Direct {
        added.extend(host_stub::options(request));
    }
    let mut command = request.command(chain, drop, &added);
    command.env.extend(env);
    command
}

fn reason_for_no_key(facts: &Facts) -> Option<&'static str> {
    facts.preprocessed.as_ref()?.as_ref().err().copied()
}

/// The command's outputs, other than streams and devices.
pub fn file_outputs(call: &Invocation) -> Vec<PathBuf> {
    call.outputs().into_iter().filter(|path| !os::is_stream(path)).collect()
}

/// Runs the compiler. After a failure that a new probe could avoid, the old one is forgotten.
pub fn run(step: &Compile, request: &Request, spawner: &Spawner) -> Result<ExitStatus> {
    let Some(retry) = &step.as_version_3 else {
        let status = spawner.run(&step.command)?;
        let is_other_success = step.other_success.is_some_and(|code| status.code() == Some(code.into()));
        return Ok(if is_other_success { ExitStatus::default() } else { status });
    };
    let first = spawner.run_watching(&step.command, &[TOO_LARGE, REJECTS_FLAG, LACKS_LIBRARIES])?;
    if first.status.success() {
        return Ok(first.status);
    }
    // The compiler is not what it was when it was probed.
    if first.seen.contains(&REJECTS_FLAG) || first.seen.contains(&LACKS_LIBRARIES) {
        toolchain::forget_probe(request);
    }
    if !first.seen.contains(&TOO_LARGE) || step.command.reads_stdin {
        return Ok(first.status);
    }
    message::notice(TOO_LARGE_FOR_VERSION_2);
    spawner.run(retry)
}

/// Whether clang-cl would compile GPU code into a named binary.
///
/// Given `/Fo` or `/Fe`, clang-cl (19 and 22 at least) writes every architecture's code to one file, and so bundles the
/// same code under every label. With `/o`, which means the same, each has its own.
fn has_cl_output_bug(call: &Invocation) -> bool {
    call.dialect == Dialect::Cl && call.compiles_hip() && call.phase() >= Phase::Object && call.side() != Side::Host
}

/// Whether the argument is one of those that [`cl_output_option`] replaces.
pub fn is_cl_output(call: &Invocation, arg: &Arg) -> bool {
    matches!(arg.role, OptionRole::Output | OptionRole::ClOutput(_)) && has_cl_output_bug(call)
}

/// The command's output, named with `/o`.
pub fn cl_output_option(call: &Invocation) -> Vec<OsString> {
    let phase = if call.links_host() { Phase::Link } else { Phase::Object };
    match call.named_output(phase) {
        Some(name) if has_cl_output_bug(call) && !name.is_empty() => vec!["-o".into(), name.to_owned()],
        _ => Vec::new(),
    }
}

/// Whether a cache would bring that bug back. They all spell the output as `/Fo` when they run clang-cl.
pub fn cl_must_avoid_caches(call: &Invocation) -> bool {
    has_cl_output_bug(call) && (call.archs().count() > 1 || call.asks_for_native_gpus())
}
