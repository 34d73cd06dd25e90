//! From the guard's own arguments to a [`Request`]: which words are settings, launchers and compiler.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;

use super::args::{self, Chain, Invocation, Role, is_cache, is_guard};
use super::command::{Caller, Command, EnvChange, Request};
use super::settings::{self, Setting, Settings};
use super::toolchain::hipcc;
use super::toolchain::locate::{self, ShimTarget};
use super::{callback, outer_cache};
use crate::support::env::Env;
use crate::support::os;

/// Counts the guards that have searched for a compiler on the way here.
const DEPTH_VARIABLE: &str = "HIPCC_GUARD_DEPTH";
const MAX_DEPTH: u32 = 8;

/// How the real compiler is named.
#[derive(Clone, Debug, PartialEq)]
pub enum CallForm {
    /// By the first words.
    Launcher,
    /// By a setting, or a search of ROCm's folders.
    StandIn,
    /// By the link or shim that was called, as the caller spelled it.
    Link(OsString),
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

/// The wrapper as it was started.
pub struct Call {
    pub form: CallForm,
    /// The arguments, without the program's own name.
    pub words: Vec<OsString>,
    pub env: Env,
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

impl Call {
    pub fn into_request(self) -> Result<Request> {
        if let Some(restored) = callback::restore(&self.words, &self.env)? {
            let call = Call { form: CallForm::Launcher, words: restored.words, env: restored.env };
            let request = call.read(Caller::CcacheCallback, restored.changes)?;
            return Ok(Request { outer_cache: Some(restored.cache), ..request });
        }
        if let CallForm::Link(link) = &self.form
            && let Some(mirrored) = locate::target_of(link, &self.env)?
        {
            return self.in_front_of(&mirrored);
        }
        self.read(Caller::User, Vec::new())
    }

    /// A shim in a mirror is the guard in front of the real program.
    fn in_front_of(self, ShimTarget { mirror, program }: &ShimTarget) -> Result<Request> {
        let depth = self.one_level_deeper()?;
        let real_folder = program.parent().unwrap_or(program);
        // hipcc makes some of its options from the folder that it finds clang in.
        let unmirrored =
            |word: &OsString| os::from_bytes(os::bytes(word).replace(os::bytes(mirror), os::bytes(real_folder)));
        let real = Chain::bare(program);
        // A compiler may be ccache's own link, which would find the mirror again as the next one on PATH.
        let real = if is_cache(&real.compiler) { real } else { locate::resolve(real)? };
        let mut words: Vec<OsString> = real.words().cloned().collect();
        words.extend(self.words.iter().map(unmirrored));
        Call { form: CallForm::Launcher, words, env: self.env }.read(Caller::User, vec![depth])
    }

    fn read(self, caller: Caller, mut common_env: Vec<EnvChange>) -> Result<Request> {
        let CallWords { mut flags, launchers, compiler, launcher_args, args } = self.split()?;
        let chain = match compiler {
            Some(compiler) => Chain { launchers, compiler, launcher_args },
            None => {
                common_env.push(self.one_level_deeper()?);
                let later_flags = args.iter().filter(|word| settings::split_flag(word).is_some());
                let all_flags: Vec<OsString> = flags.iter().chain(later_flags).cloned().collect();
                let real = self.find_compiler(&all_flags)?;
                Chain { launchers: [launchers, real.launchers].concat(), compiler: real.compiler, launcher_args }
            }
        };
        let chain = locate::without_shims(chain, self.env.has(&Setting::Report.variable()));
        let mut invocation = Invocation::read(chain.family(), args, &self.env);
        if hipcc::has_narrowed_listing(&invocation, &self.env) {
            invocation.disregard_host_only(&self.env);
        }
        let outer_cache = if caller == Caller::User { outer_cache::find(&invocation, &self.env) } else { None };
        flags.extend(invocation.values(Role::GuardFlag).map(OsStr::to_owned));
        let settings = Settings::read(&flags, &self.env)?;
        let guard = std::env::current_exe().unwrap_or_else(|_| "hipcc-guard".into());
        Ok(Request { chain, invocation, settings, env: self.env, common_env, caller, outer_cache, guard })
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
    fn one_level_deeper(&self) -> Result<EnvChange> {
        let depth: u32 = self.env.text(DEPTH_VARIABLE).and_then(|text| text.parse().ok()).unwrap_or(0);
        if depth >= MAX_DEPTH {
            bail!(
                "the compiler that the guard finds calls the guard again; name the real one with --guard-compiler=PATH"
            );
        }
        Ok(EnvChange::set(DEPTH_VARIABLE, (depth + 1).to_string()))
    }

    fn find_compiler(&self, flags: &[OsString]) -> Result<Chain> {
        let settings = Settings::read(flags, &self.env)?;
        // Below another guard, the variable names the compiler that is now calling this link.
        let is_first_guard = !self.env.has(DEPTH_VARIABLE) && !self.env.has(Command::ACTIVE_VARIABLE);
        match &self.form {
            CallForm::Link(link) if settings.compiler.is_none() || !(is_first_guard || names_compiler(flags)) => {
                locate::behind_link(Path::new(link).file_name().unwrap_or_default(), &self.env)
            }
            _ => locate::stand_in(&settings, &self.env),
        }
    }
}

fn names_compiler(flags: &[OsString]) -> bool {
    flags.iter().filter_map(|flag| settings::split_flag(flag)).any(|(name, _)| name == Setting::Compiler)
}
