//! A parsed compiler command, and the questions the plan asks of it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::chain::Family;
use super::config::Config;
use super::language::{self, Language};
use super::line::{CommandLine, Unparsed};
use super::parse::{self, Arg, ArgOrigin, Dialect};
use super::response::Quoting;
use super::role::{Phase, Role, Side, Switch};
use super::variables::Variable;
use crate::support::env::Env;
use crate::support::os;

/// A file that the command compiles or links.
#[derive(Debug)]
pub struct InputFile {
    pub path: PathBuf,
    pub language: Language,
    /// The argument that names it.
    pub arg: Arg,
}

impl InputFile {
    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }
}

/// The compiler's arguments, as clang would read them.
#[derive(Debug)]
pub struct Invocation {
    pub family: Family,
    pub dialect: Dialect,
    pub line: CommandLine,
    pub config: Config,
    /// The words of each variable that adds some to this command.
    pub variables: BTreeMap<Variable, Vec<OsString>>,
    /// The options that matter to the guard, and the inputs, in the order in which clang sees them.
    pub args: Vec<Arg>,
    pub inputs: Vec<InputFile>,
    /// Why the command is not understood, if it is not. Its options and inputs then mean nothing.
    pub unparsed: Option<Unparsed>,
    /// The folder that the compiler runs in; empty for the guard's own.
    folder: PathBuf,
    /// The outputs as clang has named them, if it was asked.
    pub known_outputs: Option<Vec<PathBuf>>,
    /// See [`Invocation::disregard_host_only`].
    disregards_host_only: bool,
}

impl Invocation {
    /// Reads the response files that `given` names, and no other file.
    pub fn read(family: Family, given: &[OsString], env: &Env) -> Invocation {
        // clang decides these two before it opens any response file.
        let last = |prefix: &[u8]| given.iter().rev().find_map(|word| os::bytes(word).strip_prefix(prefix));
        let dialect = match (last(b"--driver-mode="), family) {
            (Some(b"cl"), _) | (None, Family::ClangCl) => Dialect::Cl,
            _ => Dialect::Gnu,
        };
        let quoting = match (last(b"--rsp-quoting="), dialect) {
            (Some(b"windows"), _) | (None, Dialect::Cl) => Quoting::Windows,
            _ => Quoting::Gnu,
        };
        let (line, unparsed) = match CommandLine::expand(given, quoting, Path::new("")) {
            Ok(line) => (line, None),
            Err(cause) => (CommandLine::unexpanded(given), Some(cause)),
        };
        let mut invocation = Invocation {
            family,
            dialect,
            line,
            config: Config::default(),
            variables: BTreeMap::new(),
            args: Vec::new(),
            inputs: Vec::new(),
            unparsed,
            folder: PathBuf::new(),
            known_outputs: None,
            disregards_host_only: false,
        };
        invocation.parse(env);
        invocation
    }

    /// Takes in the options of the configuration files that clang reads.
    pub fn configure(&mut self, config: Config, env: &Env) {
        if let Some(cause) = config.over_limits {
            self.unparsed = Some(Unparsed::OverLimits(cause));
        } else if !config.files.is_empty() {
            self.config = config;
            self.parse(env);
        }
    }

    /// Reads the command again, for a compiler that runs in another folder than the guard.
    pub fn move_to(&mut self, folder: PathBuf, env: &Env) {
        if let Some(given) = self.line.as_given()
            && let Ok(line) = CommandLine::expand(&given, self.line.quoting, &folder)
        {
            self.line = line;
            self.parse(env);
        }
        self.folder = folder;
    }

    /// Corrects the language of the inputs that clang compiles as HIP.
    pub fn take_as_hip(&mut self, sources: &[PathBuf]) {
        for input in self.inputs.iter_mut().filter(|input| sources.contains(&input.path)) {
            input.language = Language::Hip;
        }
    }

    /// Corrects the reading of words that were taken for inputs, and are the values of options that the guard does not know.
    pub fn take_as_values(&mut self, is_value: impl Fn(&OsStr) -> bool) {
        self.args.retain(|arg| arg.role != Role::Input || !is_value(&arg.value));
        self.inputs.retain(|input| self.args.contains(&input.arg));
    }

    /// Reads the command as if it had no `--cuda-host-only`, which stays among its words.
    pub fn disregard_host_only(&mut self, env: &Env) {
        self.disregards_host_only = true;
        self.parse(env);
    }

    /// Puts options before those of the command line, as if the user had given them.
    pub fn prepend(&mut self, options: &[OsString], env: &Env) {
        self.line.prepend(options);
        let inputs = std::mem::take(&mut self.inputs);
        self.parse(env);
        // What clang has said about the inputs still holds.
        self.take_as_values(|word| !inputs.iter().any(|input| input.path == word));
        self.take_as_hip(&Vec::from_iter(
            inputs.into_iter().filter(|it| it.language == Language::Hip).map(|it| it.path),
        ));
    }

    /// Finds the arguments and the inputs among the words of every origin.
    fn parse(&mut self, env: &Env) {
        if self.unparsed.is_some() {
            return;
        }
        self.inputs.clear();
        self.args = match parse::parse(&self.line.words, self.dialect, ArgOrigin::CommandLine) {
            Ok(args) => args,
            Err(option) => {
                self.unparsed = Some(Unparsed::Invalid(format!("{} lacks its value", os::show(&option))));
                self.args.clear();
                return;
            }
        };
        let variables: &[Variable] = match (self.family, self.dialect) {
            (Family::Hipcc, _) if self.phase() == Phase::Link => &[Variable::HipccCompile, Variable::HipccLink],
            (Family::Hipcc, _) => &[Variable::HipccCompile],
            (_, Dialect::Cl) => &[Variable::ClBefore, Variable::ClAfter],
            (_, Dialect::Gnu) => &[],
        };
        self.variables = variables.iter().map(|&variable| (variable, variable.words(env))).collect();
        let args_of = |origin| parse::parse(self.words_of(origin), self.dialect, origin).unwrap_or_default();
        let before = [ArgOrigin::Config, ArgOrigin::Variable(Variable::ClBefore)].map(args_of).concat();
        let after = [Variable::ClAfter, Variable::HipccCompile, Variable::HipccLink]
            .map(ArgOrigin::Variable)
            .map(args_of)
            .concat();
        self.args.splice(0..0, before);
        self.args.extend(after);
        self.args.retain(|arg| !self.disregards_host_only || arg.role != Role::Compiles(Side::Host));
        self.inputs = self.find_inputs(env);
    }

    /// All the words that reach clang by one way.
    pub fn words_of(&self, origin: ArgOrigin) -> &[OsString] {
        match origin {
            ArgOrigin::CommandLine => &self.line.words,
            ArgOrigin::Config => &self.config.words,
            ArgOrigin::Variable(variable) => self.variables.get(&variable).map_or(&[], Vec::as_slice),
        }
    }

    /// The words that reach clang by any way.
    pub fn all_words(&self) -> impl Iterator<Item = &OsString> {
        self.config.words.iter().chain(&self.line.words).chain(self.variables.values().flatten())
    }

    fn find_inputs(&self, env: &Env) -> Vec<InputFile> {
        let all_host = self.has(Role::AllHost);
        let std_par = self.has(Role::StdPar);
        let hipcc_takes_cxx = env.text("HIP_COMPILE_CXX_AS_HIP") != Some("0")
            && !self.line.words.iter().any(|word| os::bytes(word).starts_with(b"-fopenmp-targets="));
        // clang-cl applies the last -x to every input; the GNU driver goes by position.
        let mut named = match self.dialect {
            Dialect::Cl => self.value(Role::Language).and_then(Language::named),
            Dialect::Gnu => None,
        };
        let mut hipcc_guesses = self.family == Family::Hipcc;
        let mut inputs = Vec::new();
        for arg in &self.args {
            let language = match arg.role {
                Role::Language if self.dialect == Dialect::Gnu => {
                    named = Language::named(&arg.value);
                    hipcc_guesses &= arg.origin != ArgOrigin::CommandLine;
                    continue;
                }
                Role::HostSource => Language::Host,
                Role::Input => {
                    // hipcc puts an -x before each source it sees, and it does not look into files.
                    if hipcc_guesses && arg.origin == ArgOrigin::CommandLine && !self.line.is_from_file(arg.words.start)
                    {
                        named = match language::extension(&arg.value) {
                            b"hip" => Some(Language::Hip),
                            b"cpp" | b"cxx" | b"cc" | b"C" | b"cu" | b"cuh" if hipcc_takes_cxx => Some(Language::Hip),
                            _ => None,
                        };
                    }
                    named.unwrap_or_else(|| match Language::of_file(&arg.value) {
                        Language::Hip if all_host => Language::Host,
                        Language::Host if std_par => Language::Hip,
                        guessed => guessed,
                    })
                }
                _ => continue,
            };
            inputs.push(InputFile { path: PathBuf::from(&arg.value), language, arg: arg.clone() });
        }
        inputs
    }

    pub fn has(&self, role: Role) -> bool {
        self.args.iter().any(|arg| arg.role == role)
    }

    pub fn values(&self, role: Role) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.args.iter().filter(move |arg| arg.role == role).map(|arg| &*arg.value)
    }

    /// The value of the last such option.
    pub fn value(&self, role: Role) -> Option<&OsStr> {
        self.values(role).next_back()
    }

    /// The last of an option and its negation, such as `switch(Role::Rdc)`.
    pub fn switch(&self, role: fn(Switch) -> Role) -> Option<Switch> {
        let state_of = |arg: &Arg| [Switch::On, Switch::Off].into_iter().find(|&state| arg.role == role(state));
        self.args.iter().rev().find_map(state_of)
    }

    pub fn is_on(&self, role: fn(Switch) -> Role) -> bool {
        self.switch(role) == Some(Switch::On)
    }

    /// Whether the negation is given and wins. An option that is absent is neither on nor off.
    pub fn is_off(&self, role: fn(Switch) -> Role) -> bool {
        self.switch(role) == Some(Switch::Off)
    }

    pub fn phase(&self) -> Phase {
        let stops = self.args.iter().filter_map(|arg| match arg.role {
            Role::Stop(phase) => Some(phase),
            Role::ListDeps(_) => Some(Phase::ListDeps),
            _ => None,
        });
        stops.min().unwrap_or(Phase::Link)
    }

    pub fn side(&self) -> Side {
        let last_choice = self.args.iter().rev().find_map(|arg| match arg.role {
            Role::Compiles(side) => Some(side),
            _ => None,
        });
        last_choice.unwrap_or(Side::Both)
    }

    /// The GPUs that the command names.
    pub fn archs(&self) -> impl Iterator<Item = &[u8]> {
        self.values(Role::Arch).flat_map(|list| os::bytes(list).split(|&byte| byte == b','))
    }

    pub fn compiles_hip(&self) -> bool {
        self.inputs.iter().any(|input| input.language.is_hip())
    }

    /// A path on the command line, as seen from the guard's own working directory.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        if os::is_stream(path.as_ref()) {
            return path.as_ref().to_owned();
        }
        self.folder.join(self.value(Role::WorkingDirectory).unwrap_or_default()).join(path)
    }
}
