//! Which depfiles a command asks for, and the `-M` passes that fill them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::compress;
use super::steps::{Depfile, Remarks, Rule};
use crate::support::os;
use crate::wrapper::command::{Command, EnvChange, Request};
use crate::wrapper::depfile::{self, Reader, Style};
use crate::wrapper::driver::{Arg, Dialect, Family, Headers, Input, Invocation, Language, Phase, Role, Side};
use crate::wrapper::settings::Deps;
use crate::wrapper::toolchain::Toolchain;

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
}

/// Whether the option is about the depfile that is written beside a compile.
pub fn is_dep_option(arg: &Arg) -> bool {
    use Role::*;
    matches!(arg.role, WriteDeps(_) | DepFile | DepTarget | DepQuotedTarget | DepExtraTarget | DepPhony | DepNmake)
}

pub fn decide(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> Pass {
    let pass = wanted(request);
    match (pass, &toolchain.piped_source) {
        (Pass::Skip(reason), _) => remarks.reason(format!("no depfile pass: {reason}")),
        (Pass::Run(_), Some(source)) => {
            let source = os::show(source);
            remarks.notice(format!(
                "{source} can be read only once, so the depfile may lack device-only headers; use a file"
            ));
            return Pass::Skip("a source is a pipe");
        }
        (Pass::Run(_), None) => {
            remarks.reason("depfile: from a -M pass, because clang omits headers that only the device side includes");
        }
    }
    pass
}

fn wanted(request: &Request) -> Pass {
    let call = &request.invocation;
    // Given both, clang leaves the system headers out.
    let asked =
        |role: fn(Headers) -> Role| [Headers::User, Headers::All].into_iter().find(|&kind| call.has(role(kind)));
    let steers_cc1 = |arg: &Arg| {
        matches!(arg.role, Role::Cc1 | Role::Preprocessor) && os::bytes(&arg.value).contains_str("-dependency-file")
    };
    match (asked(Role::ListDeps), asked(Role::WriteDeps)) {
        (None, None) => Pass::Skip("none is asked for"),
        _ if !call.inputs.iter().any(|input| input.language == Language::Hip) => {
            Pass::Skip("no HIP source is preprocessed")
        }
        _ if request.settings.deps == Deps::Off => Pass::Skip("the guard's deps setting is off"),
        _ if call.side() == Side::Host => Pass::Skip("clang's own is complete for a host-only compile"),
        _ if request.settings.deps == Deps::DeviceOnly && call.side() != Side::Device => {
            Pass::Skip("the guard's deps setting is device-only")
        }
        _ if call.args.iter().any(steers_cc1) => Pass::Skip("the command steers cc1's depfile itself"),
        _ if call.args.iter().any(|arg| is_dep_option(arg) && arg.words.is_empty()) => {
            Pass::Skip("its options come from a variable or configuration file")
        }
        (Some(headers), None) => Pass::Run(headers),
        (None, Some(headers)) if !call.has(Role::DepMissing) => Pass::Run(headers),
        _ => Pass::Skip("the depfile options are an unusual mix"),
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
            None => depfiles.push_mut(Depfile { path, rules: Vec::new() }),
        };
        let style = style(call, source);
        let rule = match file.rules.iter().position(|rule| rule.style == style) {
            Some(index) => &mut file.rules[index],
            None => file.rules.push_mut(Rule { style, sources: Vec::new(), passes: Vec::new() }),
        };
        rule.sources.push(os::bytes(&source.path).to_vec());
        rule.passes.push(pass(request, source, headers, extra));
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
    let reader = if call.has(Role::DepNmake) { Reader::Nmake } else { Reader::MakeOrNinja };
    Style { targets, phony: call.has(Role::DepPhony), reader }
}

/// The compile for one source, cut down to preprocessing, with every job's rule on stdout.
fn pass(request: &Request, source: &Input, headers: Headers, extra: &[OsString]) -> Command {
    let drop = |arg: &Arg| match arg.role {
        Role::Input | Role::HostSource => arg.words.start != source.word,
        Role::Cc1 => os::bytes(&arg.value).starts_with(b"-emit-"),
        Role::Output | Role::ClOutput(_) | Role::Stop(_) | Role::EmitLlvm | Role::ListDeps(_) => true,
        Role::SideEffect | Role::BundleOutput(_) | Role::Relocatable(_) => true,
        _ => is_dep_option(arg) || compress::is_compress_option(arg),
    };
    let mut added: Vec<OsString> =
        pass_options(&request.invocation, source, headers).into_iter().map(OsString::from).collect();
    added.extend_from_slice(extra);
    let mut command = request.command(request.chain.direct(), drop, &added);
    command.reads_stdin = source.is_stdin();
    command.mark_active();
    command.env.extend(compress::without_compress_variables(request));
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
        options.push(if call.side() == Side::Device { "--cuda-device-only" } else { "--cuda-compile-host-device" });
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
