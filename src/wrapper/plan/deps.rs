//! Which depfiles a command asks for, and the guard's own runs of the preprocessor, such as the `-M` passes that fill them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::steps::{Depfile, Remarks, Rule, Source};
use super::{compress, route};
use crate::support::os;
use crate::wrapper::command::{Command, EnvChange, Request, TemporaryFiles};
use crate::wrapper::depfile::{self, Reader, Style};
use crate::wrapper::driver::{Arg, Dialect, Headers, Input, Invocation, Language, Phase, Role, Side, looks_like_input};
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

/// The compile itself says all that there is to say.
const QUIET: [&str; 3] = ["-w", "-Qunused-arguments", "-fno-crash-diagnostics"];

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
    let (listed, written) = (asked(call, Role::ListDeps), asked(call, Role::WriteDeps));
    if listed.or(written).is_none() && !steers_cc1(call) && !hides_options(request, toolchain) {
        return Pass::Skip("none is asked for");
    }
    let is_read_by_guard = call.value(Role::DepTarget).is_some_and(|target| target == depfile::PASS_TARGET);
    let cache_loses_depfile = route::hides_depfile_options(call) && request.chain.has_cache();
    if let Some(obstacle) = obstacle(request, toolchain, is_read_by_guard || cache_loses_depfile) {
        return obstacle;
    }
    match (listed, written) {
        (Some(_), None) if call.has(Role::Output) && call.inputs.len() > 1 => {
            Pass::Skip("clang refuses one -o for several sources")
        }
        (Some(headers), None) => Pass::Run(headers),
        (None, Some(headers)) if !call.has(Role::DepMissing) => Pass::Run(headers),
        _ => Pass::Impossible("the depfile options are an unusual mix"),
    }
}

/// Given both kinds, clang leaves the system headers out.
fn asked(call: &Invocation, role: fn(Headers) -> Role) -> Option<Headers> {
    [Headers::User, Headers::All].into_iter().find(|&kind| call.has(role(kind)))
}

fn steers_cc1(call: &Invocation) -> bool {
    let mut for_cc1 = call.values(Role::Cc1).chain(call.values(Role::Preprocessor));
    for_cc1.any(|value| os::bytes(value).contains_str("-dependency-file"))
}

/// Whether depfile options reach clang by a way that the guard cannot edit.
fn hides_options(request: &Request, toolchain: &Toolchain) -> bool {
    let call = &request.invocation;
    let is_asked = asked(call, Role::ListDeps).or(asked(call, Role::WriteDeps)).is_some();
    let edits = os::bytes(request.env.get(OVERRIDE_VARIABLE).unwrap_or_default());
    edits.contains_str("-M")
        || edits.contains_str("-dependencies")
        || (!is_asked && toolchain.jobs.as_ref().is_some_and(|jobs| jobs.ask_for_depfile()))
}

/// Why no pass is run, whichever depfile the command asks for. clang's own is no use if the guard `must_write_it`.
fn obstacle(request: &Request, toolchain: &Toolchain, must_write_it: bool) -> Option<Pass> {
    let call = &request.invocation;
    let has_hip_source = call.inputs.iter().any(|input| input.language == Language::Hip);
    Some(if !has_hip_source && toolchain.jobs.as_ref().is_some_and(|jobs| !jobs.hip_sources().is_empty()) {
        Pass::Impossible("the compiler takes a HIP source that is not on its command line")
    } else if !has_hip_source {
        Pass::Skip("no HIP source is preprocessed")
    } else if request.settings.deps == Deps::Off {
        Pass::Skip("the guard's deps setting is off")
    } else if call.side() == Side::Host && call.inputs.len() == 1 && !must_write_it {
        Pass::Skip("clang's own is complete for a host-only compile")
    } else if request.settings.deps == Deps::DeviceOnly && call.side() != Side::Device {
        Pass::Skip("the guard's deps setting is device-only")
    } else if hides_options(request, toolchain) {
        Pass::Impossible("its options reach the compiler in a way that the guard cannot edit")
    } else if steers_cc1(call) {
        Pass::Impossible("the command steers cc1's depfile itself")
    } else if toolchain.has_piped_source {
        Pass::Impossible("a source is a pipe, which can be read only once")
    } else {
        return None;
    })
}

/// Whether the command writes files whose headers no build tool hears of, and that a pass could find.
pub fn lacks_depfile(request: &Request, toolchain: &Toolchain) -> bool {
    let call = &request.invocation;
    let tells_of_headers = call.args.iter().any(|arg| arg.role.is_about_depfile() || arg.role == Role::DepMissing);
    let writes_files = call.phase() >= Phase::Assembly && call.outputs().iter().any(|path| !os::is_stream(path));
    writes_files && !tells_of_headers && obstacle(request, toolchain, true).is_none()
}

/// The depfiles that the command writes beside its outputs.
pub fn written_depfiles(call: &Invocation) -> Vec<PathBuf> {
    let is_asked = asked(call, Role::WriteDeps).is_some();
    let sources =
        call.inputs.iter().filter(|input| is_asked && matches!(input.language, Language::Hip | Language::Host));
    sources.map(|source| destination(call, source)).filter(|path| !os::is_stream(path)).collect()
}

/// The options that ask for a depfile which only a guard will read.
pub fn options_for_own_depfile(dialect: Dialect, headers: Headers, path: &Path) -> Vec<OsString> {
    let write = if headers == Headers::All { "-MD" } else { "-MMD" };
    let words = [write, "-MT", depfile::PASS_TARGET, "-MF"].map(OsStr::new).into_iter().chain([path.as_os_str()]);
    words.map(|word| dialect.spell_gnu(word)).collect()
}

/// Sources that share a depfile and its targets share a rule. `extra` are options that every pass needs.
pub fn depfiles(request: &Request, headers: Headers, extra: &[OsString]) -> Vec<Depfile> {
    let call = &request.invocation;
    let mut depfiles: Vec<Depfile> = Vec::new();
    for source in call.inputs.iter().filter(|input| matches!(input.language, Language::Hip | Language::Host)) {
        let path = destination(call, source);
        let file = match depfiles.iter().position(|file| file.path == path) {
            Some(index) => &mut depfiles[index],
            None => depfiles.push_mut(Depfile {
                path,
                rules: Vec::new(),
                outputs: Vec::new(),
                folder: call.resolve(""),
                include_folders: call.values(Role::IncludeFolder).map(PathBuf::from).collect(),
            }),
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

/// The compile for one source, with every job's rule on stdout.
fn pass(request: &Request, source: &Input, headers: Headers, extra: &[OsString]) -> Command {
    preprocessing(request, source, &pass_options(&request.invocation, source, headers), extra)
}

/// The commands that print a source's preprocessed text for the host, and for every GPU.
pub fn text_of_each_side(request: &Request, source: &Input, extra: &[OsString]) -> Vec<Command> {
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
fn preprocessing(request: &Request, source: &Input, options: &[&str], extra: &[OsString]) -> Command {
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

fn pass_options(call: &Invocation, source: &Input, headers: Headers) -> Vec<&'static str> {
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
