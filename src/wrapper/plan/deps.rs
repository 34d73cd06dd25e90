//! Which depfiles a command asks for, and the `-M` passes that fill them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::steps::{Depfile, Remarks, Rule, Source};
use super::{compress, route};
use crate::support::os;
use crate::wrapper::command::{Command, EnvChange, Request, TemporaryFiles};
use crate::wrapper::depfile::{self, Reader, Style};
use crate::wrapper::driver::{Arg, Dialect, Family, Headers, Input, Invocation, Language, Phase, Role, Side};
use crate::wrapper::settings::Deps;
use crate::wrapper::toolchain::{OVERRIDE_VARIABLE, Toolchain};

/// Variables that make clang write logs, which the pass would write a second time.
const LOGGING_VARIABLES: [&str; 6] = [
    "CC_PRINT_HEADERS",
    "CC_PRINT_HEADERS_FORMAT",
    "CC_PRINT_OPTIONS",
    "CC_PRINT_PROC_STAT",
    "CC_PRINT_INTERNAL_STAT",
    "CC_LOG_DIAGNOSTICS",
];

/// Whether the guard finds the dependencies with a pass of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pass {
    Run(Headers),
    /// clang's own answer stands, for this reason.
    Skip(&'static str),
    /// The same, but that answer may be incomplete, which the user must hear.
    Impossible(&'static str),
}

pub fn decide(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> Pass {
    let pass = wanted(request, toolchain);
    match pass {
        Pass::Run(_) => {
            remarks.reason("depfile: from a -M pass, because clang omits headers that only the device side includes");
        }
        Pass::Skip(reason) => remarks.reason(format!("no depfile pass: {reason}")),
        Pass::Impossible(reason) => {
            remarks.notice(format!("the depfile may lack device-only headers, because {reason}"))
        }
    }
    pass
}

fn wanted(request: &Request, toolchain: &Toolchain) -> Pass {
    let call = &request.invocation;
    // Given both, clang leaves the system headers out.
    let asked =
        |role: fn(Headers) -> Role| [Headers::User, Headers::All].into_iter().find(|&kind| call.has(role(kind)));
    let steers_cc1 = |arg: &Arg| {
        matches!(arg.role, Role::Cc1 | Role::Preprocessor) && os::bytes(&arg.value).contains_str("-dependency-file")
    };
    let has_hip_source = call.inputs.iter().any(|input| input.language == Language::Hip);
    let hides_hip_source =
        !has_hip_source && toolchain.jobs.as_ref().is_some_and(|jobs| !jobs.hip_sources().is_empty());
    let is_asked = asked(Role::ListDeps).or(asked(Role::WriteDeps)).is_some();
    let edits = os::bytes(request.env.get(OVERRIDE_VARIABLE).unwrap_or_default());
    let hides_options = edits.contains_str("-M")
        || edits.contains_str("-dependencies")
        || (!is_asked && toolchain.jobs.as_ref().is_some_and(|jobs| jobs.ask_for_depfile()));
    let cache_loses_depfile = route::hides_depfile_options(call) && request.chain.has_cache();
    match (asked(Role::ListDeps), asked(Role::WriteDeps)) {
        (None, None) if !call.args.iter().any(steers_cc1) && !hides_options => Pass::Skip("none is asked for"),
        _ if hides_hip_source => Pass::Impossible("the compiler takes a HIP source that is not on its command line"),
        _ if !has_hip_source => Pass::Skip("no HIP source is preprocessed"),
        _ if request.settings.deps == Deps::Off => Pass::Skip("the guard's deps setting is off"),
        _ if call.side() == Side::Host && call.inputs.len() == 1 && !cache_loses_depfile && !request.is_part() => {
            Pass::Skip("clang's own is complete for a host-only compile")
        }
        _ if request.settings.deps == Deps::DeviceOnly && call.side() != Side::Device => {
            Pass::Skip("the guard's deps setting is device-only")
        }
        _ if hides_options => Pass::Impossible("its options reach the compiler in a way that the guard cannot edit"),
        _ if call.args.iter().any(steers_cc1) => Pass::Impossible("the command steers cc1's depfile itself"),
        _ if toolchain.has_piped_source => Pass::Impossible("a source is a pipe, which can be read only once"),
        (Some(_), None) if call.has(Role::Output) && call.inputs.len() > 1 => {
            Pass::Skip("clang refuses one -o for several sources")
        }
        (Some(headers), None) => Pass::Run(headers),
        (None, Some(headers)) if !call.has(Role::DepMissing) => Pass::Run(headers),
        _ => Pass::Impossible("the depfile options are an unusual mix"),
    }
}

/// Sources that share a depfile and its targets share a rule. `extra` are options that every pass needs.
pub fn depfiles(request: &Request, headers: Headers, extra: &[OsString]) -> Vec<Depfile> {
    let call = &request.invocation;
    let mut depfiles: Vec<Depfile> = Vec::new();
    for source in call.inputs.iter().filter(|input| matches!(input.language, Language::Hip | Language::Host)) {
        let path = destination(call, source);
        let file = match depfiles.iter().position(|file| file.path == path) {
            Some(index) => &mut depfiles[index],
            None => {
                depfiles.push_mut(Depfile { path, rules: Vec::new(), outputs: Vec::new(), folder: call.resolve("") })
            }
        };
        file.outputs.extend(call.outputs_from(source).into_iter().filter(|output| !os::is_stream(output)));
        let style = style(call, source);
        let rule = match file.rules.iter().position(|rule| rule.style == style) {
            Some(index) => &mut file.rules[index],
            None => file.rules.push_mut(Rule { style, sources: Vec::new() }),
        };
        let mut passes = vec![pass(request, source, headers, extra)];
        // Only a command's first job gets to read its standard input, and that may be either side's.
        if source.is_stdin() && source.language == Language::Hip && call.side() == Side::Both {
            passes.push(pass(request, source, headers, &[extra, &["--cuda-host-only".into()]].concat()));
        }
        rule.sources.push(Source { name: os::bytes(&source.path).to_vec(), language: source.language, passes });
    }
    depfiles
}

fn destination(call: &Invocation, source: &Input) -> PathBuf {
    call.resolve(match call.value(Role::DepFile) {
        Some(path) => PathBuf::from(path),
        None if call.phase() == Phase::ListDeps => {
            call.value(Role::Output).map_or(Path::new("-"), Path::new).to_owned()
        }
        None => call.default_depfile(source),
    })
}

fn style(call: &Invocation, source: &Input) -> Style {
    let mut targets = Vec::new();
    for arg in &call.args {
        match arg.role {
            Role::DepQuotedTarget => targets.push(depfile::quote(os::bytes(&arg.value))),
            Role::DepTarget => targets.push(os::bytes(&arg.value).to_vec()),
            _ => {}
        }
    }
    if targets.is_empty() {
        targets.push(depfile::quote(os::bytes(&call.default_dep_target(source))));
    }
    targets.extend(call.values(Role::DepExtraTarget).map(|target| os::bytes(target).to_vec()));
    let reader = if targets == [depfile::PASS_TARGET.as_bytes()] {
        Reader::Guard
    } else if call.has(Role::DepNmake) {
        Reader::Nmake
    } else {
        Reader::MakeOrNinja
    };
    Style { targets, phony: call.has(Role::DepPhony), reader }
}

/// The compile for one source, cut down to preprocessing, with every job's rule on stdout.
fn pass(request: &Request, source: &Input, headers: Headers, extra: &[OsString]) -> Command {
    let drop = |arg: &Arg| match arg.role {
        Role::Input | Role::HostSource => *arg != source.arg,
        Role::Cc1 => os::bytes(&arg.value).starts_with(b"-emit-"),
        Role::Output | Role::ClOutput(_) | Role::Stop(_) | Role::EmitLlvm | Role::ListDeps(_) => true,
        Role::SideEffect | Role::NotForPass | Role::BundleOutput(_) | Role::Relocatable(_) => true,
        _ => arg.role.is_about_depfile() || compress::is_compress_option(arg),
    };
    let mut added: Vec<OsString> =
        pass_options(&request.invocation, source, headers).into_iter().map(OsString::from).collect();
    added.extend_from_slice(extra);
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

fn pass_options(call: &Invocation, source: &Input, headers: Headers) -> Vec<&'static str> {
    let list = match (call.dialect, headers) {
        (Dialect::Gnu, Headers::All) => "-M",
        (Dialect::Gnu, Headers::User) => "-MM",
        (Dialect::Cl, Headers::All) => "-clang:-M",
        (Dialect::Cl, Headers::User) => "-clang:-MM",
    };
    let mut options = vec!["-c", list, "-w", "-Qunused-arguments", "-fno-crash-diagnostics"];
    if call.family == Family::Hipcc && source.language == Language::Hip {
        // hipcc answers -M with --cuda-host-only; the later option wins.
        options.push(match call.side() {
            Side::Host => "--cuda-host-only",
            Side::Device => "--cuda-device-only",
            Side::Both => "--cuda-compile-host-device",
        });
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
