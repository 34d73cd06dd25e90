//! The steps of a compile that the guard runs itself.

use std::ffi::OsString;
use std::path::PathBuf;

use super::compress::{self, Compression, Concealment};
use super::deps;
use super::steps::{Compile, Depfile, Stage, Step};
use crate::support::os;
use crate::wrapper::command::{EnvChange, Request};
use crate::wrapper::driver::{Arg, Invocation};

/// The compile beside its depfile passes, and then the check of each output.
/// `extra` are options that every run of the compiler needs.
pub fn stages(request: &Request, compression: &Compression, depfiles: Vec<Depfile>, extra: &[OsString]) -> Vec<Stage> {
    let call = &request.invocation;
    let withholds = compression.concealment == Concealment::WithholdRequest;
    let chain = match compression.concealment {
        Concealment::BypassLaunchers => request.chain.direct(),
        Concealment::NotNeeded | Concealment::WithholdRequest => request.chain.clone(),
    };
    let drop = |arg: &Arg| {
        (!depfiles.is_empty() && deps::is_dep_option(arg)) || (withholds && compress::is_compress_option(arg))
    };
    let mut command = request.command(chain, drop, &quietly(&[&compression.flags, extra].concat()));
    command.env.extend_from_slice(&compression.env);
    if withholds {
        command.env.extend(compress::without_compress_variables(request));
    }
    if call.compiles_hip() && request.chain.launchers.iter().any(|word| os::program_name(word) == "sccache") {
        // Its preprocessor cache does not record every header of a HIP compile.
        command.env.push(EnvChange::set("SCCACHE_DIRECT", "false"));
    }
    let mut outputs = Vec::new();
    if compression.check.is_some() || !depfiles.is_empty() {
        command.mark_active();
        outputs = removable_outputs(call);
    }
    let checks = checks(compression, &outputs);
    let mut steps = vec![Step::Compile(Compile { as_version_3: compress::as_version_3(&command), command, outputs })];
    steps.extend(depfiles.into_iter().map(Step::Depfile));
    vec![Stage { steps, at_once: 2 }, checks]
}

/// The stage that checks each of the outputs, if compression is expected.
pub fn checks(compression: &Compression, outputs: &[PathBuf]) -> Stage {
    let mut steps = Vec::new();
    if let Some(check) = &compression.check {
        steps.extend(outputs.iter().map(|output| Step::Check { output: output.clone(), check: check.clone() }));
    }
    Stage::in_turn(steps)
}

/// The command's outputs, other than streams and files that it also reads.
pub fn removable_outputs(call: &Invocation) -> Vec<PathBuf> {
    let is_input = |path: &PathBuf| call.inputs.iter().any(|input| call.resolve(&input.path) == *path);
    call.outputs().into_iter().filter(|path| !os::is_stream(path) && !is_input(path)).collect()
}

/// Wraps flags so that clang cannot warn that they are unused.
pub fn quietly(flags: &[OsString]) -> Vec<OsString> {
    if flags.is_empty() {
        return Vec::new();
    }
    [&["--start-no-unused-arguments".into()], flags, &["--end-no-unused-arguments".into()]].concat()
}
