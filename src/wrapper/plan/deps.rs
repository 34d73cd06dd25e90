//! Which depfiles a command asks for, and the `-M` passes that fill them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Command, Log, Request, compress};
use crate::support::os;
use crate::wrapper::depfile::{self, Name, Style};
use crate::wrapper::driver::{Arg, Family, Input, Invocation, Language, Phase, Role, Side};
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

#[derive(Debug)]
pub struct Depfile {
    /// `-` is stdout.
    pub path: PathBuf,
    pub rules: Vec<Rule>,
}

/// One rule: the union of its passes, of which there is one per source.
#[derive(Debug)]
pub struct Rule {
    pub style: Style,
    pub sources: Vec<Name>,
    pub passes: Vec<Command>,
}

pub fn is_dep_option(arg: &Arg) -> bool {
    use Role::*;
    matches!(arg.role, WriteDeps { .. } | DepFile | DepTarget { .. } | DepExtraTarget | DepPhony | DepNmake)
}

/// `Ok` says whether system headers are to be listed; `Err` says why clang's own answer stands.
pub fn wanted(request: &Request) -> Result<bool, &'static str> {
    let call: &Invocation = &request.invocation;
    let asks = |role: fn(bool) -> Role| [false, true].into_iter().find(|&system| call.has(role(system)));
    let (lists, writes) = (asks(|system| Role::ListDeps { system }), asks(|system| Role::WriteDeps { system }));
    let is_own = |arg: &Arg| {
        matches!(arg.role, Role::Cc1 | Role::Preprocessor) && os::contains(os::bytes(&arg.value), b"-dependency-file")
    };
    match (lists, writes) {
        (None, None) => Err("none is asked for"),
        _ if !call.inputs.iter().any(|input| input.language == Language::Hip) => Err("no HIP source is preprocessed"),
        _ if request.settings.deps == Deps::Off => Err("the guard's deps setting is off"),
        _ if call.side() == Side::Host => Err("clang's own is complete for a host-only compile"),
        _ if request.settings.deps == Deps::DeviceOnly && call.side() != Side::Device => {
            Err("the guard's deps setting is device-only")
        }
        _ if call.args.iter().any(is_own) => Err("the command steers cc1's depfile itself"),
        _ if call.args.iter().any(|arg| is_dep_option(arg) && arg.words.is_empty()) => {
            Err("its options come from a variable or configuration file")
        }
        (Some(system), None) => Ok(system),
        (None, Some(system)) if !call.has(Role::DepMissing) => Ok(system),
        _ => Err("the depfile options are an unusual mix"),
    }
}

pub fn decide(request: &Request, toolchain: &Toolchain, device_libs: &[OsString], log: &mut Log) -> Vec<Depfile> {
    let call: &Invocation = &request.invocation;
    let system: bool = match wanted(request) {
        Ok(system) => system,
        Err(reason) => {
            log.reasons.push(format!("no depfile pass: {reason}"));
            return Vec::new();
        }
    };
    if let Some(source) = &toolchain.piped_source {
        let source: String = os::show(source);
        log.notices
            .push(format!("{source} can be read only once, so the depfile may lack device-only headers; use a file"));
        return Vec::new();
    }
    log.reasons
        .push("depfile: from a -M pass, because clang omits headers that only the device side includes".to_owned());
    let mut depfiles: Vec<Depfile> = Vec::new();
    for source in call.inputs.iter().filter(|input| matches!(input.language, Language::Hip | Language::Host)) {
        let (path, style) = (destination(call, source), style(call, source));
        let file: &mut Depfile =
            find_or_push(&mut depfiles, |file| file.path == path, Depfile { path: path.clone(), rules: Vec::new() });
        let empty = Rule { style: style.clone(), sources: Vec::new(), passes: Vec::new() };
        let rule: &mut Rule = find_or_push(&mut file.rules, |rule| rule.style == style, empty);
        rule.sources.push(os::bytes(&source.path).to_vec());
        rule.passes.push(pass(request, source, system, device_libs));
    }
    depfiles
}

fn find_or_push<T>(items: &mut Vec<T>, matches: impl Fn(&T) -> bool, new: T) -> &mut T {
    let index: usize = items.iter().position(matches).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    &mut items[index]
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
    let named = call.args.iter().filter_map(|arg| match arg.role {
        Role::DepTarget { quote: true } => Some(depfile::quote(os::bytes(&arg.value))),
        Role::DepTarget { quote: false } => Some(os::bytes(&arg.value).to_vec()),
        _ => None,
    });
    let mut targets: Vec<Name> = named.collect();
    if targets.is_empty() {
        targets.push(depfile::quote(os::bytes(&call.default_dep_target(source))));
    }
    targets.extend(call.values(Role::DepExtraTarget).map(|target| os::bytes(target).to_vec()));
    Style { targets, phony: call.has(Role::DepPhony), nmake: call.has(Role::DepNmake) }
}

/// The compile for one source, cut down to preprocessing, with every job's rule on stdout.
fn pass(request: &Request, source: &Input, system: bool, device_libs: &[OsString]) -> Command {
    let call: &Invocation = &request.invocation;
    let drop = |arg: &Arg| match arg.role {
        Role::Input | Role::HostSource => arg.words.start != source.word,
        Role::Cc1 => os::bytes(&arg.value).starts_with(b"-emit-"),
        Role::Output | Role::ClOutput(_) | Role::Stop(_) | Role::EmitLlvm | Role::ListDeps { .. } => true,
        Role::SideEffect | Role::BundleOutput(_) | Role::Relocatable(_) => true,
        _ => is_dep_option(arg) || compress::is_compress_option(arg),
    };
    // The driver gives depfile options to the host job alone; through -Xclang every job has them.
    let for_cc1 = ["-dependency-file", "-", "-MT", depfile::PASS_TARGET].into_iter();
    let for_cc1 = for_cc1
        .chain(system.then_some("-sys-header-deps"))
        .chain(call.has(Role::DepMissing).then_some("-MG"))
        .flat_map(|word| ["-Xclang", word]);
    let list: &str = if system { "-clang:-M" } else { "-clang:-MM" };
    let list: &str = if call.cl { list } else { list.trim_start_matches("-clang:") };
    let mut words: Vec<&str> = vec!["-c", list, "-w", "-Qunused-arguments", "-fno-crash-diagnostics"];
    if call.family == Family::Hipcc && source.language == Language::Hip {
        // hipcc answers -M with --cuda-host-only; the later option wins.
        words.push(if call.side() == Side::Device { "--cuda-device-only" } else { "--cuda-compile-host-device" });
    }
    let added: Vec<OsString> =
        words.into_iter().chain(for_cc1).map(OsString::from).chain(device_libs.iter().cloned()).collect();
    let mut command: Command = request.command(request.chain.direct(), drop, &added);
    command.reads_stdin = source.is_stdin();
    command.mark_active();
    command.env.extend(compress::without_compress_variables(request));
    command
        .env
        .extend(LOGGING_VARIABLES.iter().filter(|name| request.env.has(name)).map(|name| (name.to_string(), None)));
    command
}
