//! A parsed compiler command, and the questions the plan asks of it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::chain::Family;
use super::line::{CommandLine, Piece, Unexpandable};
use super::options::{Phase, Role, Side};
use super::parse::{self, Arg, Language};
use super::response::{self, Quoting};
use crate::support::env::Env;
use crate::support::os;

#[derive(Debug)]
pub struct Input {
    pub path: PathBuf,
    pub language: Language,
    /// Its place on the command line.
    pub word: usize,
}

impl Input {
    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }
}

#[derive(Debug)]
pub struct Invocation {
    pub line: CommandLine,
    pub family: Family,
    /// Whether options are spelled as for clang-cl.
    pub cl: bool,
    pub args: Vec<Arg>,
    pub inputs: Vec<Input>,
    /// Why the command is not understood, if it is not. It then has no options and no inputs.
    pub puzzle: Option<String>,
    /// Whether that is only for the guard's limits, so that the compiler may well accept it.
    pub over_limits: bool,
}

impl Invocation {
    /// Reads the response and configuration files that `given` names, and nothing else.
    pub fn read(family: Family, given: &[OsString], env: &Env) -> Invocation {
        let last = |prefix: &[u8]| given.iter().rev().find_map(|word| os::bytes(word).strip_prefix(prefix));
        let cl: bool = last(b"--driver-mode=").map_or(family == Family::ClangCl, |mode| mode == b"cl");
        let windows: bool = last(b"--rsp-quoting=").map_or(cl, |style| style == b"windows");
        let quoting: Quoting = if windows { Quoting::Windows } else { Quoting::Gnu };
        let (line, puzzle, over_limits) = match CommandLine::expand(given, quoting) {
            Ok(line) => (line, None, false),
            Err(Unexpandable::Invalid(cause)) => (CommandLine::unexpanded(given), Some(cause), false),
            Err(Unexpandable::TooLarge(cause)) => (CommandLine::unexpanded(given), Some(cause), true),
        };
        let mut invocation = Invocation { line, family, cl, args: Vec::new(), inputs: Vec::new(), puzzle, over_limits };
        if invocation.puzzle.is_none() {
            match parse::parse(&invocation.line.words, cl) {
                Ok(args) => invocation.args = args,
                Err(option) => invocation.puzzle = Some(format!("{} lacks its value", os::show(&option))),
            }
            invocation.add_implied(env);
            invocation.inputs = invocation.find_inputs(env);
        }
        invocation
    }

    /// Adds the options that reach clang without being on the command line.
    fn add_implied(&mut self, env: &Env) {
        let configs =
            self.values(Role::Config).map(Path::new).filter(|path| path.components().count() > 1 && path.is_file());
        let texts = configs.filter_map(|path| crate::support::text::decode(std::fs::read(self.resolve(path)).ok()?));
        let before: Vec<OsString> = texts.flat_map(|text| response::split_config(&text)).map(os::from_bytes).collect();
        let variables = self.hipcc_variables().iter().filter_map(|name| shell_words::split(env.text(name)?).ok());
        let after: Vec<OsString> = variables.flatten().map(OsString::from).collect();
        let cl: bool = self.cl;
        let implied = |words: &[OsString]| {
            let args = parse::parse(words, cl).unwrap_or_default().into_iter();
            args.filter(|arg| !matches!(arg.role, Role::Input | Role::GuardFlag)).map(|arg| Arg { words: 0..0, ..arg })
        };
        self.args.splice(0..0, implied(&before));
        self.args.extend(implied(&after));
    }

    /// The variables whose words hipcc appends to this command.
    pub fn hipcc_variables(&self) -> &'static [&'static str] {
        match (self.family, self.phase()) {
            (Family::Hipcc, Phase::Link) => &["HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND"],
            (Family::Hipcc, _) => &["HIPCC_COMPILE_FLAGS_APPEND"],
            _ => &[],
        }
    }

    fn find_inputs(&self, env: &Env) -> Vec<Input> {
        let (all_host, std_par) = (self.has(Role::AllHost), self.has(Role::StdPar));
        let hipcc_guesses: bool = self.family == Family::Hipcc
            && env.text("HIP_COMPILE_CXX_AS_HIP") != Some("0")
            && !self.line.words.iter().any(|word| os::bytes(word).starts_with(b"-fopenmp-targets="));
        // clang-cl applies the last -x to every input; the GNU driver goes by position.
        let mut named: Option<Language> = self.value(Role::Language).filter(|_| self.cl).and_then(Language::named);
        let mut guessing: bool = self.family == Family::Hipcc;
        let mut inputs: Vec<Input> = Vec::new();
        for arg in &self.args {
            let language: Language = match arg.role {
                Role::Language if !self.cl => {
                    (named, guessing) = (Language::named(&arg.value), false);
                    continue;
                }
                Role::HostSource => Language::Host,
                Role::Input => {
                    // hipcc puts an -x before each source it sees, and it does not look into files.
                    if guessing && !self.line.is_from_file(arg.words.start) {
                        named = hipcc_language(&arg.value, hipcc_guesses);
                    }
                    match named.unwrap_or_else(|| Language::of_file(&arg.value)) {
                        Language::Hip if all_host && named.is_none() => Language::Host,
                        Language::Host if std_par && named.is_none() => Language::Hip,
                        language => language,
                    }
                }
                _ => continue,
            };
            inputs.push(Input { path: PathBuf::from(&arg.value), language, word: arg.words.start });
        }
        inputs
    }

    pub fn has(&self, role: Role) -> bool {
        self.args.iter().any(|arg| arg.role == role)
    }

    pub fn values(&self, role: Role) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.args.iter().filter(move |arg| arg.role == role).map(|arg| &*arg.value)
    }

    pub fn value(&self, role: Role) -> Option<&OsStr> {
        self.values(role).next_back()
    }

    /// The last of an option and its negation, such as `toggle(Role::Rdc)`.
    pub fn toggle(&self, role: fn(bool) -> Role) -> Option<bool> {
        self.args.iter().rev().find_map(|arg| [true, false].into_iter().find(|&on| arg.role == role(on)))
    }

    pub fn is_on(&self, role: fn(bool) -> Role) -> bool {
        self.toggle(role) == Some(true)
    }

    pub fn phase(&self) -> Phase {
        let stops = self.args.iter().filter_map(|arg| match arg.role {
            Role::Stop(phase) => Some(phase),
            Role::ListDeps { .. } => Some(Phase::ListDeps),
            _ => None,
        });
        stops.min().unwrap_or(Phase::Link)
    }

    pub fn side(&self) -> Side {
        let chosen = |arg: &Arg| if let Role::Compiles(side) = arg.role { Some(side) } else { None };
        self.args.iter().rev().find_map(chosen).unwrap_or(Side::Both)
    }

    pub fn compiles_hip(&self) -> bool {
        self.inputs.iter().any(|input| input.language.is_hip())
    }

    /// A path on the command line, as seen from the guard's own working directory.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        match self.value(Role::WorkingDirectory) {
            Some(folder) if !os::is_stream(path.as_ref()) => Path::new(folder).join(path),
            _ => path.as_ref().to_owned(),
        }
    }

    /// The command's arguments without the guard's flags and those that `drop` picks, and with
    /// `added` as the last options.
    pub fn edited(&self, drop: impl Fn(&Arg) -> bool, added: &[OsString]) -> Vec<Piece> {
        let mut dropped: Vec<bool> = vec![false; self.line.words.len()];
        for arg in self.args.iter().filter(|arg| arg.role == Role::GuardFlag || drop(arg)) {
            dropped[arg.words.clone()].fill(true);
        }
        let ends_options =
            |arg: &&Arg| matches!(arg.role, Role::EndOfOptions | Role::LinkerRest) && !arg.words.is_empty();
        let at: usize = self.args.iter().find(ends_options).map_or(dropped.len(), |arg| arg.words.start);
        // hipcc treats a word in a file differently from one on the command line.
        self.line.edited(&dropped, at, added, self.family != Family::Hipcc)
    }

    /// The words of the options that `pick` chooses, as they were spelled.
    pub fn spelled(&self, pick: impl Fn(&Arg) -> bool) -> Vec<OsString> {
        let picked = self.args.iter().filter(|arg| pick(arg));
        picked.flat_map(|arg| self.line.words[arg.words.clone()].iter().cloned()).collect()
    }
}

fn hipcc_language(path: &OsStr, cxx_is_hip: bool) -> Option<Language> {
    match parse::extension(path) {
        b"hip" => Some(Language::Hip),
        b"cpp" | b"cxx" | b"cc" | b"C" | b"cu" | b"cuh" if cxx_is_hip => Some(Language::Hip),
        _ => None,
    }
}
