//! Complete depfiles. clang's own omit the headers that only the device side includes, so the guard runs a `-M` pass
//! beside the compile, and writes the union of what every job has read.
//!
//! This file decides and plans that, [`scan`] executes it, and [`syntax`] reads and writes the text. For rules that ask
//! for no depfile there are [`notes`] and the [`ledger`].

pub mod ledger;
pub mod notes;
pub mod scan;
pub mod syntax;

use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use self::syntax::{DepName, DepfileReader, RuleStyle};
use super::args::{CommandInput, Dialect, Headers, Invocation, Language, OptionRole, Phase, Side};
use super::cache;
use super::plan::Remarks;
use super::preprocess::depfile_pass;
use super::process::Command;
use super::request::Request;
use super::settings::Deps;
use super::toolchain::{OVERRIDE_VARIABLE, Toolchain};
use crate::support::os;

/// Whether the guard finds the dependencies with a pass of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DepPass {
    Run(Headers),
    /// clang's own answer stands, for this reason.
    Skip(&'static str),
    /// The same, but that answer may be incomplete, which the user must hear.
    Impossible(&'static str),
}

#[derive(Debug)]
pub struct Depfile {
    /// Where it goes; `-` is stdout.
    pub path: PathBuf,
    pub rules: Vec<DepRule>,
    /// The outputs whose dependencies it lists.
    pub outputs: Vec<PathBuf>,
    /// The directory that the names in it are relative to.
    pub dir: PathBuf,
    /// The values of `-I`, in which the assembler also looks for its files.
    pub include_dirs: Vec<PathBuf>,
}

impl Depfile {
    pub fn passes(&self) -> impl Iterator<Item = &Command> {
        self.rules.iter().flat_map(|rule| &rule.sources).flat_map(|source| &source.passes)
    }
}

/// One rule: the union of what its sources include.
#[derive(Debug)]
pub struct DepRule {
    pub style: RuleStyle,
    pub sources: Vec<DepSource>,
}

#[derive(Debug)]
pub struct DepSource {
    pub name: DepName,
    pub language: Language,
    pub passes: Vec<Command>,
}

/// The answer to `-M`: the passes' rules, or the user's own command if that would say the same.
#[derive(Debug)]
pub struct DepListing {
    pub depfiles: Vec<Depfile>,
    pub bare: Command,
    /// What is compiled. For the device side alone, clang 22 lists nothing.
    pub side: Side,
}

pub fn decide(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> DepPass {
    let pass = wanted(request, toolchain);
    match pass {
        DepPass::Run(_) => {
            remarks.reason("depfile: from a -M pass, because clang omits headers that only the device side includes");
        }
        DepPass::Skip(reason) => remarks.reason(format!("no depfile pass: {reason}")),
        DepPass::Impossible(reason) => {
            remarks.notice(format!("the depfile may lack device-only headers, because {reason}"))
        }
    }
    pass
}

/// The same decision, without remarks.
pub fn wanted(request: &Request, toolchain: &Toolchain) -> DepPass {
    let call = &request.invocation;
    let (listed, written) = (asked(call, OptionRole::ListDeps), asked(call, OptionRole::WriteDeps));
    if listed.or(written).is_none() && !steers_cc1(call) && !hides_options(request, toolchain) {
        return DepPass::Skip("none is asked for");
    }
    let is_read_by_guard = call.value(OptionRole::DepTarget).is_some_and(|target| target == syntax::PASS_TARGET);
    let cache_loses_depfile = cache::hides_depfile_options(call) && request.chain.has_cache();
    if let Some(obstacle) = obstacle(request, toolchain, is_read_by_guard || cache_loses_depfile) {
        return obstacle;
    }
    match (listed, written) {
        (Some(_), None) if call.has(OptionRole::Output) && call.inputs.len() > 1 => {
            DepPass::Skip("clang refuses one -o for several sources")
        }
        (Some(headers), None) => DepPass::Run(headers),
        (None, Some(headers)) if !call.has(OptionRole::DepMissing) => DepPass::Run(headers),
        _ => DepPass::Impossible("the depfile options are an unusual mix"),
    }
}

/// Given both kinds, clang leaves the system headers out.
fn asked(call: &Invocation, role: fn(Headers) -> OptionRole) -> Option<Headers> {
    [Headers::User, Headers::All].into_iter().find(|&kind| call.has(role(kind)))
}

fn steers_cc1(call: &Invocation) -> bool {
    let mut for_cc1 = call.values(OptionRole::Cc1).chain(call.values(OptionRole::Preprocessor));
    for_cc1.any(|value| os::bytes(value).contains_str("-dependency-file"))
}

/// Whether depfile options reach clang by a way that the guard cannot edit.
fn hides_options(request: &Request, toolchain: &Toolchain) -> bool {
    let call = &request.invocation;
    let is_asked = asked(call, OptionRole::ListDeps).or(asked(call, OptionRole::WriteDeps)).is_some();
    let edits = os::bytes(request.env.get(OVERRIDE_VARIABLE).unwrap_or_default());
    edits.contains_str("-M")
        || edits.contains_str("-dependencies")
        || (!is_asked && toolchain.jobs.as_ref().is_some_and(|jobs| jobs.ask_for_depfile()))
}

/// Why no pass is run, whichever depfile the command asks for. clang's own is no use if the guard `must_write_it`.
fn obstacle(request: &Request, toolchain: &Toolchain, must_write_it: bool) -> Option<DepPass> {
    let call = &request.invocation;
    let has_hip_source = call.inputs.iter().any(|input| input.language == Language::Hip);
    Some(if !has_hip_source && toolchain.jobs.as_ref().is_some_and(|jobs| !jobs.hip_sources().is_empty()) {
        DepPass::Impossible("the compiler takes a HIP source that is not on its command line")
    } else if !has_hip_source {
        DepPass::Skip("no HIP source is preprocessed")
    } else if request.settings.deps == Deps::Off {
        DepPass::Skip("the guard's deps setting is off")
    } else if call.side() == Side::Host && call.inputs.len() == 1 && !must_write_it {
        DepPass::Skip("clang's own is complete for a host-only compile")
    } else if request.settings.deps == Deps::DeviceOnly && call.side() != Side::Device {
        DepPass::Skip("the guard's deps setting is device-only")
    } else if hides_options(request, toolchain) {
        DepPass::Impossible("its options reach the compiler in a way that the guard cannot edit")
    } else if steers_cc1(call) {
        DepPass::Impossible("the command steers cc1's depfile itself")
    } else if toolchain.has_piped_source {
        DepPass::Impossible("a source is a pipe, which can be read only once")
    } else {
        return None;
    })
}

/// Whether the command writes files whose headers no build tool hears of, and that a pass could find.
pub fn lacks_depfile(request: &Request, toolchain: &Toolchain) -> bool {
    let call = &request.invocation;
    let tells_of_headers =
        call.args.iter().any(|arg| arg.role.is_about_depfile() || arg.role == OptionRole::DepMissing);
    let writes_files = call.phase() >= Phase::Assembly && call.outputs().iter().any(|path| !os::is_stream(path));
    writes_files && !tells_of_headers && obstacle(request, toolchain, true).is_none()
}

/// The depfiles that the command writes beside its outputs.
pub fn written_depfiles(call: &Invocation) -> Vec<PathBuf> {
    let is_asked = asked(call, OptionRole::WriteDeps).is_some();
    let sources =
        call.inputs.iter().filter(|input| is_asked && matches!(input.language, Language::Hip | Language::Host));
    sources.map(|source| destination(call, source)).filter(|path| !os::is_stream(path)).collect()
}

/// The options that ask for a depfile which only a guard will read.
pub fn options_for_own_depfile(dialect: Dialect, headers: Headers, path: &Path) -> Vec<OsString> {
    let write = if headers == Headers::All { "-MD" } else { "-MMD" };
    let words = [write, "-MT", syntax::PASS_TARGET, "-MF"].map(OsStr::new).into_iter().chain([path.as_os_str()]);
    words.map(|word| dialect.spell_gnu(word)).collect()
}

/// Sources that share a depfile and its targets share a rule.
pub fn plan_depfiles(request: &Request, toolchain: &Toolchain, pass: DepPass) -> Vec<Depfile> {
    let DepPass::Run(headers) = pass else { return Vec::new() };
    let extra: &[OsString] = &toolchain.locating_options();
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
                dir: call.resolve(""),
                include_dirs: call.values(OptionRole::IncludeDir).map(PathBuf::from).collect(),
            }),
        };
        file.outputs.extend(call.outputs_from(source).into_iter().filter(|output| !os::is_stream(output)));
        let style = style(call, source);
        let rule = match file.rules.iter().position(|rule| rule.style == style) {
            Some(index) => &mut file.rules[index],
            None => file.rules.push_mut(DepRule { style, sources: Vec::new() }),
        };
        let mut passes = vec![depfile_pass(request, source, headers, extra)];
        // Only a command's first job gets to read its standard input, and that may be either side's.
        if source.is_stdin() && source.language == Language::Hip && call.side() == Side::Both {
            passes.push(depfile_pass(request, source, headers, &[extra, &["--cuda-host-only".into()]].concat()));
        }
        rule.sources.push(DepSource { name: os::bytes(&source.path).to_vec(), language: source.language, passes });
    }
    depfiles
}

fn destination(call: &Invocation, source: &CommandInput) -> PathBuf {
    call.resolve(match call.value(OptionRole::DepFile) {
        Some(path) => PathBuf::from(path),
        None if call.phase() == Phase::ListDeps => {
            call.value(OptionRole::Output).map_or(Path::new("-"), Path::new).to_owned()
        }
        None => call.default_depfile(source),
    })
}

fn style(call: &Invocation, source: &CommandInput) -> RuleStyle {
    let mut targets = Vec::new();
    for arg in &call.args {
        match arg.role {
            OptionRole::DepQuotedTarget => targets.push(syntax::quote(os::bytes(&arg.value))),
            OptionRole::DepTarget => targets.push(os::bytes(&arg.value).to_vec()),
            _ => {}
        }
    }
    if targets.is_empty() {
        targets.push(syntax::quote(os::bytes(&call.default_dep_target(source))));
    }
    targets.extend(call.values(OptionRole::DepExtraTarget).map(|target| os::bytes(target).to_vec()));
    let reader = if targets == [syntax::PASS_TARGET.as_bytes()] {
        DepfileReader::Guard
    } else if call.has(OptionRole::DepNmake) {
        DepfileReader::Nmake
    } else {
        DepfileReader::MakeOrNinja
    };
    RuleStyle { targets, phony: call.has(OptionRole::DepPhony), reader }
}

impl Display for Depfile {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for pass in self.passes() {
            writeln!(out, "pass:    {pass}")?;
        }
        writeln!(out, "depfile: {}", os::show(&self.path))
    }
}
