//! The guard's own runs of the preprocessor: the `-M` pass for a depfile, and the text for a cache's key.

use std::ffi::OsString;

use super::compress;
use crate::support::os;
use crate::wrapper::args::{Arg, Dialect, Headers, InputFile, Invocation, Language, Role, Side, looks_like_input};
use crate::wrapper::depfile;
use crate::wrapper::process::{Command, EnvChange, TemporaryFiles};
use crate::wrapper::request::Request;

/// Variables that make clang write logs, which the pass would write a second time.
const LOGGING_VARIABLES: [&str; 6] = [
    "CC_PRINT_HEADERS",
    "CC_PRINT_HEADERS_FORMAT",
    "CC_PRINT_OPTIONS",
    "CC_PRINT_PROC_STAT",
    "CC_PRINT_INTERNAL_STAT",
    "CC_LOG_DIAGNOSTICS",
];

/// The compile itself says all that there is to say.
const QUIET: [&str; 3] = ["-w", "-Qunused-arguments", "-fno-crash-diagnostics"];

/// The compile for one source, with every job's rule on stdout.
pub fn depfile_pass(request: &Request, source: &InputFile, headers: Headers, extra: &[OsString]) -> Command {
    preprocessing(request, source, &depfile_pass_options(&request.invocation, source, headers), extra)
}

/// The commands that print a source's preprocessed text for the host, and for every GPU.
pub fn text_of_each_side(request: &Request, source: &InputFile, extra: &[OsString]) -> Vec<Command> {
    let side = request.invocation.side();
    let wanted = [Side::Host, Side::Device].into_iter().filter(|&one| side == one || side == Side::Both);
    wanted.map(|one| preprocessing(request, source, &[&["-E", side_option(one)], &QUIET[..]].concat(), extra)).collect()
}

fn side_option(side: Side) -> &'static str {
    match side {
        Side::Host => "--cuda-host-only",
        Side::Device => "--cuda-device-only",
        Side::Both => "--cuda-compile-host-device",
    }
}

/// The compile for one source, cut down to what these options ask of the preprocessor.
fn preprocessing(request: &Request, source: &InputFile, options: &[&str], extra: &[OsString]) -> Command {
    let call = &request.invocation;
    // A word that reads as a linker's input stays. It does no harm, and may be the value of an unknown option.
    let is_source = |arg: &Arg| call.inputs.iter().any(|input| input.arg == *arg && input.language != Language::Other);
    let drop = |arg: &Arg| match arg.role {
        Role::Input | Role::HostSource => *arg != source.arg && (is_source(arg) || looks_like_input(&arg.value)),
        Role::Cc1 => os::bytes(&arg.value).starts_with(b"-emit-"),
        Role::Output | Role::ClOutput(_) | Role::Stop(_) | Role::EmitLlvm | Role::ListDeps(_) => true,
        Role::SideEffect | Role::NotForPass | Role::BundleOutput(_) | Role::Relocatable(_) => true,
        _ => arg.role.is_about_depfile() || compress::is_compress_option(arg),
    };
    let added: Vec<OsString> = options.iter().map(OsString::from).chain(extra.iter().cloned()).collect();
    let mut command = request.command(request.direct_chain(), drop, &added);
    command.reads_stdin = source.is_stdin();
    // A launcher may run it in a sandbox that lacks the guard's folder.
    if command.chain.launchers.is_empty() {
        command.temporary_files = TemporaryFiles::WithTheGuards;
    }
    command.mark_active();
    command.env.extend(compress::without_compress_variable(request));
    command.env.extend(LOGGING_VARIABLES.iter().filter(|name| request.env.has(name)).map(EnvChange::remove));
    command
}

fn depfile_pass_options(call: &Invocation, source: &InputFile, headers: Headers) -> Vec<&'static str> {
    let list = match (call.dialect, headers) {
        (Dialect::Gnu, Headers::All) => "-M",
        (Dialect::Gnu, Headers::User) => "-MM",
        (Dialect::Cl, Headers::All) => "-clang:-M",
        (Dialect::Cl, Headers::User) => "-clang:-MM",
    };
    let mut options = [&["-c", list], &QUIET[..]].concat();
    if source.language == Language::Hip {
        // hipcc, which a script may hide, answers -M with --cuda-host-only; the later option wins.
        options.push(side_option(call.side()));
    } else if call.side() == Side::Device && source.language == Language::Host {
        // The new driver compiles such a source, but does not preprocess it.
        options.push("--cuda-host-only");
    }
    // The driver gives depfile options to the host job alone; through -Xclang every job has them.
    let mut for_every_job = vec!["-dependency-file", "-", "-MT", depfile::PASS_TARGET];
    if headers == Headers::All {
        for_every_job.push("-sys-header-deps");
    }
    if call.has(Role::DepMissing) {
        for_every_job.push("-MG");
    }
    options.extend(for_every_job.into_iter().flat_map(|word| ["-Xclang", word]));
    options
}
