//! A parsed compiler command, and the questions the plan asks of it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::chain::Family;
use super::language::{self, Language};
use super::line::{CommandLine, Piece, Remainder, Unparsed};
use super::parse::{self, Arg, Dialect};
use super::response::{self, Quoting};
use super::role::{Phase, Role, Side, Switch};
use crate::support::env::Env;
use crate::support::{os, text};

/// A file that the command compiles or links.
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

/// The compiler's arguments, as clang would read them.
#[derive(Debug)]
pub struct Invocation {
    pub line: CommandLine,
    pub family: Family,
    pub dialect: Dialect,
    /// The options that matter to the guard, and the inputs, in the order in which clang sees them.
    pub args: Vec<Arg>,
    pub inputs: Vec<Input>,
    /// Why the command is not understood, if it is not. It then has no options and no inputs.
    pub unparsed: Option<Unparsed>,
}

impl Invocation {
    /// Reads the response and configuration files that `given` names, and nothing else.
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
        let with_line =
            |line| Invocation { line, family, dialect, args: Vec::new(), inputs: Vec::new(), unparsed: None };
        let mut invocation = match CommandLine::expand(given, quoting) {
            Ok(line) => with_line(line),
            Err(cause) => return Invocation { unparsed: Some(cause), ..with_line(CommandLine::unexpanded(given)) },
        };
        match parse::parse(&invocation.line.words, dialect) {
            Ok(args) => invocation.args = args,
            Err(option) => {
                invocation.unparsed = Some(Unparsed::Invalid(format!("{} lacks its value", os::show(&option))));
            }
        }
        invocation.add_implied(env);
        invocation.inputs = invocation.find_inputs(env);
        invocation
    }

    /// Adds the options that reach clang without being on the command line.
    fn add_implied(&mut self, env: &Env) {
        let mut before = Vec::new();
        for path in self.values(Role::Config).map(Path::new) {
            if path.components().count() > 1
                && path.is_file()
                && let Some(content) = std::fs::read(self.resolve(path)).ok().and_then(text::decode)
            {
                before.extend(response::split_config(&content).into_iter().map(os::from_bytes));
            }
        }
        let mut after = Vec::new();
        for value in self.hipcc_variables().iter().filter_map(|name| env.text(name)) {
            after.extend(shell_words::split(value).unwrap_or_default().into_iter().map(OsString::from));
        }
        self.args.splice(0..0, implied_options(&before, self.dialect));
        self.args.extend(implied_options(&after, self.dialect));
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
                    hipcc_guesses = false;
                    continue;
                }
                Role::HostSource => Language::Host,
                Role::Input => {
                    // hipcc puts an -x before each source it sees, and it does not look into files.
                    if hipcc_guesses && !self.line.is_from_file(arg.words.start) {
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
        let remainder = if self.family == Family::Hipcc { Remainder::StaysInFile } else { Remainder::MayInline };
        self.line.edited(&dropped, at, added, remainder)
    }

    /// The words of the options that `pick` chooses, as they were spelled.
    pub fn spelled(&self, pick: impl Fn(&Arg) -> bool) -> Vec<OsString> {
        let picked = self.args.iter().filter(|arg| pick(arg));
        picked.flat_map(|arg| self.line.words[arg.words.clone()].iter().cloned()).collect()
    }
}

/// The options among words that are not on the command line, and so cannot be edited.
fn implied_options(words: &[OsString], dialect: Dialect) -> Vec<Arg> {
    let args = parse::parse(words, dialect).unwrap_or_default().into_iter();
    let options = args.filter(|arg| !matches!(arg.role, Role::Input | Role::GuardFlag));
    options.map(|arg| Arg { words: 0..0, ..arg }).collect()
}
