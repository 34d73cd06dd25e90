//! One call of the wrapper, and the [`Request`] that is read from it: which arguments are settings, launchers and
//! compiler.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::args::response::ArgPiece;
use super::args::{self, Arg, Chain, CommandInput, Invocation, OptionRole, Phase, Side, is_cache, is_guard};
use super::cache::ccache;
use super::cache::outer::{self, OuterCache};
use super::handoff::Handoff;
use super::process::{Command, EnvChange, TemporaryFiles};
use super::remote::Remote;
use super::settings::{self, Setting, Settings};
use super::toolchain::shim_dir::{self, ShimTarget};
use super::toolchain::{hipcc, locate};
use crate::support::env::Env;
use crate::support::os;

/// How many guards may search for a compiler on the way to one.
const MAX_DEPTH: u32 = 8;

/// The wrapper as it was started.
pub struct Call {
    pub form: CallForm,
    /// The arguments, without the program's own name.
    pub words: Vec<OsString>,
    pub env: Env,
    pub handoff: Handoff,
}

/// How the real compiler is named.
#[derive(Clone, Debug, PartialEq)]
pub enum CallForm {
    /// By the first words.
    Launcher,
    /// By a setting, or a search of ROCm's directories.
    StandIn,
    /// By the link or shim that was called, as the caller spelled it.
    Link(OsString),
}

#[derive(Debug)]
pub struct Request {
    pub chain: Chain,
    pub invocation: Invocation,
    pub settings: Settings,
    /// The environment that the user meant the compiler to have.
    pub env: Env,
    pub handoff: Handoff,
    /// The changes that every command needs, on top of the guard's own environment.
    pub common_env: Vec<EnvChange>,
    pub caller: Caller,
    pub outer_cache: Option<OuterCache>,
    /// Known once the command has been learned about.
    pub remote: Remote,
    /// The path of this program.
    pub guard: PathBuf,
}

/// Who started this guard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// A build tool or a person.
    User,
    /// ccache, to preprocess or after a miss, on behalf of a guard in front of it.
    CcacheCallback,
}

impl Call {
    pub fn new(form: CallForm, words: Vec<OsString>, env: Env) -> Call {
        Call { form, words, handoff: Handoff::read(&env), env }
    }

    pub fn into_request(self) -> Result<Request> {
        if let Some(restored) = ccache::restore(&self)? {
            let call = Call::new(CallForm::Launcher, restored.words, restored.env);
            let request = call.read(Caller::CcacheCallback, restored.changes)?;
            return Ok(Request { outer_cache: Some(restored.cache), ..request });
        }
        if let CallForm::Link(link) = &self.form
            && let Some(target) = shim_dir::target_of(link, &self)?
        {
            return self.in_front_of(&target);
        }
        self.read(Caller::User, Vec::new())
    }

    /// A shim is the guard in front of the real program.
    fn in_front_of(self, ShimTarget { shim_bin, program }: &ShimTarget) -> Result<Request> {
        let depth = self.one_level_deeper()?;
        let real_dir = program.parent().unwrap_or(program);
        // hipcc makes some of its options from the directory that it finds clang in.
        let without_shim =
            |word: &OsString| os::from_bytes(os::bytes(word).replace(os::bytes(shim_bin), os::bytes(real_dir)));
        let real = Chain::bare(program);
        // A compiler may be ccache's own link, which would find the shim again as the next one on PATH.
        let real = if is_cache(&real.compiler) { real } else { locate::resolve(real)? };
        let mut words: Vec<OsString> = real.words().cloned().collect();
        words.extend(self.words.iter().map(without_shim));
        Call { form: CallForm::Launcher, words, ..self }.read(Caller::User, depth)
    }

    fn read(self, caller: Caller, mut common_env: Vec<EnvChange>) -> Result<Request> {
        let CallWords { mut flags, launchers, compiler, launcher_args, args } = self.split()?;
        let chain = match compiler {
            Some(compiler) => Chain { launchers, compiler, launcher_args },
            None => {
                common_env.extend(self.one_level_deeper()?);
                let later_flags = args.iter().filter(|word| settings::split_flag(word).is_some());
                let all_flags: Vec<OsString> = flags.iter().chain(later_flags).cloned().collect();
                let real = self.find_compiler(&all_flags)?;
                Chain { launchers: [launchers, real.launchers].concat(), compiler: real.compiler, launcher_args }
            }
        };
        let chain = shim_dir::without_shims(chain, self.env.has(&Setting::Report.variable()));
        let mut invocation = Invocation::read(chain.family(), args, &self.env);
        if hipcc::has_narrowed_listing(&invocation, &self.env) {
            invocation.disregard_host_only(&self.env);
        }
        let outer_cache = if caller == Caller::User { outer::find(&invocation, &self) } else { None };
        flags.extend(invocation.values(OptionRole::GuardFlag).map(OsStr::to_owned));
        let settings = Settings::read(&flags, &self.env)?;
        let guard = std::env::current_exe().unwrap_or_else(|_| "hipcc-guard".into());
        let Call { env, handoff, .. } = self;
        Ok(Request {
            chain,
            invocation,
            settings,
            env,
            handoff,
            common_env,
            caller,
            outer_cache,
            remote: Remote::NotAsked,
            guard,
        })
    }

    fn split(&self) -> Result<CallWords<'_>> {
        let (leading, rest) = settings::split_leading_flags(&self.words);
        let mut parts = CallWords { flags: leading.to_vec(), args: rest, ..CallWords::default() };
        if self.form != CallForm::Launcher {
            return Ok(parts);
        }
        let (chain, args) = Chain::split(rest).context("no compiler is given; see `hipcc-guard --help`")?;
        // A second guard in the chain would only find the work done.
        for word in chain.launchers.into_iter().filter(|word| !is_guard(word)) {
            if settings::split_flag(&word).is_some() {
                parts.flags.push(word);
            } else {
                parts.launchers.push(word);
            }
        }
        // A project's own ccache and the user's are one cache.
        parts.launchers.dedup_by(|next, first| is_cache(next) && os::program_name(next) == os::program_name(first));
        parts.compiler = Some(chain.compiler).filter(|word| !is_guard(word));
        parts.launcher_args = chain.launcher_args;
        parts.args = args;
        Ok(parts)
    }

    /// Stops a compiler script that calls the guard from going round for ever.
    fn one_level_deeper(&self) -> Result<Vec<EnvChange>> {
        let depth = self.handoff.depth.unwrap_or(0);
        if depth >= MAX_DEPTH {
            bail!(
                "the compiler that the guard finds calls the guard again; name the real one with --guard-compiler=PATH"
            );
        }
        Ok(Handoff { depth: Some(depth + 1), ..Handoff::default() }.set())
    }

    fn find_compiler(&self, flags: &[OsString]) -> Result<Chain> {
        let settings = Settings::read(flags, &self.env)?;
        // Below another guard, the variable names the compiler that is now calling this link.
        let is_first_guard = self.handoff.depth.is_none() && !self.handoff.is_active;
        match &self.form {
            CallForm::Link(link) if settings.compiler.is_none() || !(is_first_guard || names_compiler(flags)) => {
                locate::behind_link(Path::new(link).file_name().unwrap_or_default(), &self.env)
            }
            _ => locate::stand_in(&settings, &self.env),
        }
    }
}

impl CallForm {
    /// Tells whether the words after the guard's flags begin with the compiler or with its arguments.
    pub fn of_words(words: &[OsString]) -> CallForm {
        let is_argument = |word: &OsString| {
            let is_cl_option = cfg!(windows) && os::bytes(word).starts_with(b"/") && !Path::new(word).is_file();
            matches!(os::bytes(word), [b'-' | b'@', ..]) || is_cl_option || args::looks_like_input(word)
        };
        let (_, rest) = settings::split_leading_flags(words);
        if rest.first().is_some_and(is_argument) { CallForm::StandIn } else { CallForm::Launcher }
    }
}

/// A call's words, sorted.
#[derive(Default)]
struct CallWords<'a> {
    flags: Vec<OsString>,
    launchers: Vec<OsString>,
    /// `None` if the guard has to find it.
    compiler: Option<OsString>,
    launcher_args: Vec<OsString>,
    args: &'a [OsString],
}

fn names_compiler(flags: &[OsString]) -> bool {
    flags.iter().filter_map(|flag| settings::split_flag(flag)).any(|(name, _)| name == Setting::Compiler)
}

impl Request {
    /// Every command starts from this: the user's own, less what `drop` picks, plus `added`.
    pub fn command(&self, chain: Chain, drop: impl Fn(&Arg) -> bool, added: &[OsString]) -> Command {
        let mut env = self.common_env.clone();
        if let Some(root) = &self.settings.rocm {
            env.push(EnvChange::set("ROCM_PATH", root));
        }
        let edited = self.invocation.edited(drop, added);
        env.extend(edited.variables.into_iter().map(|(variable, value)| EnvChange::set(variable.name(), value)));
        Command {
            chain,
            args: edited.args,
            env,
            temporary_files: TemporaryFiles::AsUsual,
            quoting: self.invocation.line.quoting,
            reads_stdin: self.invocation.inputs.iter().any(CommandInput::is_stdin),
        }
    }

    /// The chain for the guard's own runs of the compiler, such as the `-M` pass.
    pub fn direct_chain(&self) -> Chain {
        match self.caller {
            Caller::User => self.chain.direct(),
            // These launchers are ccache's `prefix_command_cpp`.
            Caller::CcacheCallback if self.is_for_cache_key() => self.chain.clone(),
            // These are its `prefix_command`, which ccache does not preprocess with either.
            Caller::CcacheCallback => Chain::bare(&self.chain.compiler),
        }
    }

    /// Whether a guard further up has done the work already.
    pub fn is_below_another_guard(&self) -> bool {
        self.caller == Caller::User && self.handoff.is_active
    }

    /// Whether a guard further up has counted this one among the machine's running jobs.
    pub fn is_counted_above(&self) -> bool {
        self.handoff.is_part || self.caller == Caller::CcacheCallback
    }

    /// Whether this is a part that has been started without a core, since it may only wait for a server.
    pub fn has_no_core(&self) -> bool {
        self.handoff.remote_note.is_some()
    }

    /// How many of its own commands the guard runs at once. A part has been granted one core.
    pub fn cores_granted(&self) -> usize {
        if self.handoff.is_part { 1 } else { 2 }
    }

    /// The side whose code is used, and so whose headers count.
    pub fn wanted_side(&self) -> Side {
        if self.handoff.host_stub.is_some() { Side::Device } else { self.invocation.side() }
    }

    /// Whether a cache is preprocessing the source in order to make its key.
    pub fn is_for_cache_key(&self) -> bool {
        self.outer_cache.is_some() && self.invocation.phase() == Phase::Preprocess
    }

    /// A question to the compiler itself, in the environment of the user's command.
    pub fn query(&self, args: Vec<OsString>) -> Command {
        let args = args.into_iter().map(ArgPiece::Word).collect();
        // Variables such as hipcc's keep their options, but for those that would write the user's depfile.
        let users = self.command(self.direct_chain(), |arg| arg.role.is_about_depfile(), &[]);
        let mut command = Command { args, reads_stdin: false, ..users };
        command.mark_active();
        command
    }

    /// The user's command without the guard's flags.
    pub fn untouched(&self) -> Command {
        self.command(self.chain.clone(), |_| false, &[])
    }
}
