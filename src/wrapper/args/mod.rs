//! A compiler's arguments as clang would read them: an [`Invocation`], the questions that a plan asks of it, the names
//! of its outputs, and the edits that make another command of it.

mod chain;
mod config;
mod options;
mod parse;
pub mod response;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub use self::chain::{Chain, Family, LauncherKind, is_cache, is_guard};
pub use self::config::Config;
pub use self::options::{Headers, OptionRole, Phase, Side, Switch, lone_option};
use self::parse::Variable;
pub use self::parse::{Arg, ArgOrigin, Dialect, Language, looks_like_input};
use self::response::{ArgPiece, CommandLine, Quoting, Remainder, Unparsed};
use crate::support::env::Env;
use crate::support::os;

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
    pub inputs: Vec<CommandInput>,
    /// Why the command is not understood, if it is not. Its options and inputs then mean nothing.
    pub unparsed: Option<Unparsed>,
    /// The directory that the compiler runs in; empty for the guard's own.
    dir: PathBuf,
    /// The outputs as clang has named them, if it was asked.
    pub known_outputs: Option<Vec<PathBuf>>,
    /// See [`Invocation::disregard_host_only`].
    disregards_host_only: bool,
}

/// A file that the command compiles or links.
#[derive(Debug)]
pub struct CommandInput {
    pub path: PathBuf,
    pub language: Language,
    /// The argument that names it.
    pub arg: Arg,
}

/// A command's arguments after an edit.
pub struct Edited {
    pub args: Vec<ArgPiece>,
    /// The variables that have lost words, with their new values.
    pub variables: Vec<(Variable, OsString)>,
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
            dir: PathBuf::new(),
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

    /// Reads the command again, for a compiler that runs in another directory than the guard.
    pub fn move_to(&mut self, dir: PathBuf, env: &Env) {
        if let Some(given) = self.line.as_given()
            && let Ok(line) = CommandLine::expand(&given, self.line.quoting, &dir)
        {
            self.line = line;
            self.parse(env);
        }
        self.dir = dir;
    }

    /// Corrects the language of the inputs that clang compiles as HIP.
    pub fn take_as_hip(&mut self, sources: &[PathBuf]) {
        for input in self.inputs.iter_mut().filter(|input| sources.contains(&input.path)) {
            input.language = Language::Hip;
        }
    }

    /// Corrects the reading of words that were taken for inputs, and are the values of options that the guard does not
    /// know.
    pub fn take_as_values(&mut self, is_value: impl Fn(&OsStr) -> bool) {
        self.args.retain(|arg| arg.role != OptionRole::Input || !is_value(&arg.value));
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
        self.args.retain(|arg| !self.disregards_host_only || arg.role != OptionRole::Compiles(Side::Host));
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

    fn find_inputs(&self, env: &Env) -> Vec<CommandInput> {
        let all_host = self.has(OptionRole::AllHost);
        let std_par = self.has(OptionRole::StdPar);
        let hipcc_takes_cxx = env.text("HIP_COMPILE_CXX_AS_HIP") != Some("0")
            && !self.line.words.iter().any(|word| os::bytes(word).starts_with(b"-fopenmp-targets="));
        // clang-cl applies the last -x to every input; the GNU driver goes by position.
        let mut named = match self.dialect {
            Dialect::Cl => self.value(OptionRole::Language).and_then(Language::named),
            Dialect::Gnu => None,
        };
        let mut hipcc_guesses = self.family == Family::Hipcc;
        let mut inputs = Vec::new();
        for arg in &self.args {
            let language = match arg.role {
                OptionRole::Language if self.dialect == Dialect::Gnu => {
                    named = Language::named(&arg.value);
                    hipcc_guesses &= arg.origin != ArgOrigin::CommandLine;
                    continue;
                }
                OptionRole::HostSource => Language::Host,
                OptionRole::Input => {
                    // hipcc puts an -x before each source it sees, and it does not look into files.
                    if hipcc_guesses && arg.origin == ArgOrigin::CommandLine && !self.line.is_from_file(arg.words.start)
                    {
                        named = match parse::extension(&arg.value) {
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
            inputs.push(CommandInput { path: PathBuf::from(&arg.value), language, arg: arg.clone() });
        }
        inputs
    }

    pub fn has(&self, role: OptionRole) -> bool {
        self.args.iter().any(|arg| arg.role == role)
    }

    pub fn values(&self, role: OptionRole) -> impl DoubleEndedIterator<Item = &OsStr> {
        self.args.iter().filter(move |arg| arg.role == role).map(|arg| &*arg.value)
    }

    /// The value of the last such option.
    pub fn value(&self, role: OptionRole) -> Option<&OsStr> {
        self.values(role).next_back()
    }

    /// The last of an option and its negation, such as `switch(OptionRole::Rdc)`.
    pub fn switch(&self, role: fn(Switch) -> OptionRole) -> Option<Switch> {
        let state_of = |arg: &Arg| [Switch::On, Switch::Off].into_iter().find(|&state| arg.role == role(state));
        self.args.iter().rev().find_map(state_of)
    }

    pub fn is_on(&self, role: fn(Switch) -> OptionRole) -> bool {
        self.switch(role) == Some(Switch::On)
    }

    /// Whether the negation is given and wins. An option that is absent is neither on nor off.
    pub fn is_off(&self, role: fn(Switch) -> OptionRole) -> bool {
        self.switch(role) == Some(Switch::Off)
    }

    pub fn phase(&self) -> Phase {
        let stops = self.args.iter().filter_map(|arg| match arg.role {
            OptionRole::Stop(phase) => Some(phase),
            OptionRole::ListDeps(_) => Some(Phase::ListDeps),
            _ => None,
        });
        stops.min().unwrap_or(Phase::Link)
    }

    pub fn side(&self) -> Side {
        let last_choice = self.args.iter().rev().find_map(|arg| match arg.role {
            OptionRole::Compiles(side) => Some(side),
            _ => None,
        });
        last_choice.unwrap_or(Side::Both)
    }

    /// The GPUs that the command names.
    pub fn archs(&self) -> impl Iterator<Item = &[u8]> {
        self.values(OptionRole::Arch).flat_map(|list| os::bytes(list).split(|&byte| byte == b','))
    }

    /// Whether it leaves the compiler to find this machine's GPUs, with `--offload-arch=native`.
    pub fn asks_for_native_gpus(&self) -> bool {
        self.archs().any(|arch| arch == b"native")
    }

    pub fn compiles_hip(&self) -> bool {
        self.inputs.iter().any(|input| input.language.is_hip())
    }

    /// A path on the command line, as seen from the guard's own working directory.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        if os::is_stream(path.as_ref()) {
            return path.as_ref().to_owned();
        }
        self.dir.join(self.value(OptionRole::WorkingDirectory).unwrap_or_default()).join(path)
    }

    /// The command without the guard's flags and the arguments that `drop` picks, and with `added`
    /// as its last options.
    ///
    /// A configuration file cannot be edited. If one holds an argument that must go, clang is told
    /// to read none, and gets all their other options on the command line.
    pub fn edited(&self, drop: impl Fn(&Arg) -> bool, added: &[OsString]) -> Edited {
        let mut front = Vec::new();
        let mut added = added.to_vec();
        let config = self.remaining_words(ArgOrigin::Config, &drop);
        let replaces_config = config.is_some();
        if let Some(words) = config {
            front.push("--no-default-config".into());
            front.extend(quietly(&words));
            if self.links_host() {
                added.extend(quietly(&self.config.link_words));
            }
        }
        let drop = |arg: &Arg| {
            drop(arg) || arg.role == OptionRole::GuardFlag || (replaces_config && arg.role == OptionRole::Config)
        };

        let ends_options = |arg: &&Arg| {
            arg.origin == ArgOrigin::CommandLine
                && matches!(arg.role, OptionRole::EndOfOptions | OptionRole::LinkerRest)
        };
        let at = self.args.iter().find(ends_options).map_or(self.line.words.len(), |arg| arg.words.start);
        // hipcc treats a word in a file differently from one on the command line.
        let remainder = if self.family == Family::Hipcc { Remainder::StaysInFile } else { Remainder::MayInline };
        let mut args: Vec<ArgPiece> = front.into_iter().map(ArgPiece::Word).collect();
        args.extend(self.line.edited(&self.dropped(ArgOrigin::CommandLine, &drop), at, &added, remainder));

        let new_value = |&variable: &Variable| {
            let words = self.remaining_words(ArgOrigin::Variable(variable), &drop)?;
            Some((variable, variable.join(&words)))
        };
        Edited { args, variables: self.variables.keys().filter_map(new_value).collect() }
    }

    /// The words of the arguments that `pick` chooses, as they were spelled.
    pub fn spelled(&self, pick: impl Fn(&Arg) -> bool) -> Vec<OsString> {
        let picked = self.args.iter().filter(|arg| pick(arg));
        picked.flat_map(|arg| self.words_of(arg.origin)[arg.words.clone()].iter().cloned()).collect()
    }

    /// For each word of one origin, whether it belongs to an argument that `drop` picks.
    fn dropped(&self, origin: ArgOrigin, drop: &impl Fn(&Arg) -> bool) -> Vec<bool> {
        let mut dropped = vec![false; self.words_of(origin).len()];
        for arg in self.args.iter().filter(|arg| arg.origin == origin && drop(arg)) {
            dropped[arg.words.clone()].fill(true);
        }
        dropped
    }

    /// The words of one origin that stay, or `None` if all do.
    fn remaining_words(&self, origin: ArgOrigin, drop: &impl Fn(&Arg) -> bool) -> Option<Vec<OsString>> {
        let dropped = self.dropped(origin, drop);
        let kept = self.words_of(origin).iter().zip(&dropped).filter(|(_, is_dropped)| !**is_dropped);
        dropped.contains(&true).then(|| kept.map(|(word, _)| word.clone()).collect())
    }

    /// The files that the command writes from its sources, or by linking.
    pub fn outputs(&self) -> Vec<PathBuf> {
        let mut outputs: Vec<PathBuf> = match &self.known_outputs {
            Some(known) => known.clone(),
            None if self.links_host() => {
                self.inputs.first().map(|first| self.program_name(first)).into_iter().collect()
            }
            None => {
                let sources = self.inputs.iter().filter(|input| input.language != Language::Other);
                sources.filter_map(|source| self.output_of(source)).collect()
            }
        };
        outputs.dedup();
        outputs.into_iter().map(|path| self.resolve(path)).collect()
    }

    /// Those of the [outputs](Invocation::outputs) that one source goes into.
    pub fn outputs_from(&self, source: &CommandInput) -> Vec<PathBuf> {
        let all = self.outputs();
        match self.output_of(source).map(|output| self.resolve(output)) {
            Some(own) if all.contains(&own) => vec![own],
            _ => all,
        }
    }

    /// Whether the command ends by running the host's linker.
    pub fn links_host(&self) -> bool {
        self.phase() == Phase::Link && self.side() != Side::Device
    }

    fn program_name(&self, first: &CommandInput) -> PathBuf {
        match self.named_output(Phase::Link) {
            Some(name) if self.dialect == Dialect::Cl => cl_name(name, &first.path, ".exe"),
            Some(name) => name.into(),
            None if self.dialect == Dialect::Cl => with_suffix(&first.path, ".exe"),
            None => if cfg!(windows) { "a.exe" } else { "a.out" }.into(),
        }
    }

    fn output_of(&self, source: &CommandInput) -> Option<PathBuf> {
        let phase: Phase = self.phase();
        match self.named_output(Phase::Object) {
            Some(name) if self.dialect == Dialect::Cl => Some(cl_name(name, &source.path, ".obj")),
            Some(name) => Some(name.into()),
            None if phase < Phase::Object || self.has(OptionRole::EmitLlvm) => None,
            None if self.side() == Side::Device && source.language.is_hip() => {
                let mut name: OsString = source.path.file_name()?.to_owned();
                name.push("-hip-amdgcn-amd-amdhsa.hipfb");
                Some(name.into())
            }
            None => Some(with_suffix(&source.path, if self.dialect == Dialect::Cl { ".obj" } else { ".o" })),
        }
    }

    /// The name that the command gives to the output of a phase.
    pub fn named_output(&self, phase: Phase) -> Option<&OsStr> {
        let named = self
            .args
            .iter()
            .rev()
            .find(|arg| arg.role == OptionRole::Output || arg.role == OptionRole::ClOutput(phase));
        named.map(|arg| &*arg.value)
    }

    /// The target of a source's rule when no `-MT` or `-MQ` names one.
    pub fn default_dep_target(&self, source: &CommandInput) -> PathBuf {
        match self.named_output(Phase::Object) {
            // Under -M, the output is the rule itself.
            Some(_) if self.phase() == Phase::ListDeps => with_suffix(&source.path, ".o"),
            Some(name) if self.dialect == Dialect::Cl => cl_name(name, &source.path, ".obj"),
            Some(name) => name.into(),
            None => with_suffix(&source.path, ".o"),
        }
    }

    /// Where `-MD` writes a source's rule when there is no `-MF`.
    pub fn default_depfile(&self, source: &CommandInput) -> PathBuf {
        match (self.dialect, self.value(OptionRole::Output).map(Path::new)) {
            (Dialect::Gnu, Some(output)) => output.with_file_name(with_suffix(output, ".d")),
            _ => with_suffix(&source.path, ".d"),
        }
    }
}

impl CommandInput {
    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }
}

/// Wraps options so that clang cannot warn that they are unused.
pub fn quietly(options: &[OsString]) -> Vec<OsString> {
    if options.is_empty() {
        return Vec::new();
    }
    [&["--start-no-unused-arguments".into()], options, &["--end-no-unused-arguments".into()]].concat()
}

/// The file name without directory and last extension, and with `suffix`.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let name: &[u8] = os::bytes(path.file_name().unwrap_or_default());
    let stem: &[u8] = &name[..name.iter().rposition(|&byte| byte == b'.').unwrap_or(name.len())];
    os::from_bytes([stem, suffix.as_bytes()].concat()).into()
}

/// clang-cl takes a directory, or a name with or without its extension.
fn cl_name(given: &OsStr, source: &Path, suffix: &str) -> PathBuf {
    let path = PathBuf::from(given);
    match os::bytes(given).last() {
        None => with_suffix(source, suffix),
        Some(&last) if std::path::is_separator(last.into()) => path.join(with_suffix(source, suffix)),
        Some(_) if path.extension().is_none() && !os::is_stream(&path) => path.with_extension(&suffix[1..]),
        Some(_) => path,
    }
}
