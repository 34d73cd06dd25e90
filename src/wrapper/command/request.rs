//! One call of the wrapper, with all that was read to understand it.

use std::ffi::OsString;
use std::path::PathBuf;

use super::description::{Command, EnvChange, TemporaryFiles};
use crate::support::env::Env;
use crate::wrapper::args::response::ArgPiece;
use crate::wrapper::args::{Arg, Chain, InputFile, Invocation, Phase};
use crate::wrapper::settings::{HANDOFF_FLAG, Setting, Settings};

/// Who started this guard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// A build tool or a person.
    User,
    /// ccache, to preprocess or after a miss, on behalf of a guard in front of it.
    CcacheCallback,
}

/// A cache that has started this guard in place of a compiler, and will store what it writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OuterCache {
    /// It first asks for the preprocessed text, and makes its key from that.
    Ccache,
    /// In depend mode, ccache goes by the files that the depfile lists.
    CcacheInDependMode,
    /// ccache has made its key without the guard, for this reason, and so must store nothing.
    BlindCcache(&'static str),
    Sccache,
}

#[derive(Debug)]
pub struct Request {
    pub chain: Chain,
    pub invocation: Invocation,
    pub settings: Settings,
    /// The environment that the user meant the compiler to have.
    pub env: Env,
    /// The changes that every command needs, on top of the guard's own environment.
    pub common_env: Vec<EnvChange>,
    pub caller: Caller,
    pub outer_cache: Option<OuterCache>,
    /// The path of this program.
    pub guard: PathBuf,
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
            reads_stdin: self.invocation.inputs.iter().any(InputFile::is_stdin),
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

    /// The words that start another guard with these `decisions`, and with this one's ROCm, record and log. All are
    /// given as flags, since `env -i` would take variables away.
    pub fn second_guard(&self, decisions: &Settings) -> Vec<OsString> {
        let mut words: Vec<OsString> = vec![self.guard.clone().into(), HANDOFF_FLAG.into()];
        words.extend(decisions.pinned());
        words.extend(self.settings.rocm.iter().map(|root| Setting::Rocm.flag(root)));
        words.extend(self.settings.recording());
        words.extend(decisions.for_the_build_tool());
        words.extend(self.settings.log.iter().map(|filter| Setting::Log.flag(filter)));
        words
    }

    /// Whether a guard further up has done the work already.
    pub fn is_below_another_guard(&self) -> bool {
        self.caller == Caller::User && self.env.has(Command::ACTIVE_VARIABLE)
    }

    /// Whether the command is one part of a split compile.
    pub fn is_part(&self) -> bool {
        self.env.has(Command::PART_VARIABLE)
    }

    /// How many of its own commands the guard runs at once. A part has been granted one core.
    pub fn cores_granted(&self) -> usize {
        if self.is_part() { 1 } else { 2 }
    }

    /// Whether a cache is preprocessing the source in order to make its key.
    pub fn is_for_cache_key(&self) -> bool {
        self.outer_cache.is_some() && self.invocation.phase() == Phase::Preprocess
    }

    /// A question to the compiler itself, in the environment of the user's command.
    pub fn query(&self, args: Vec<OsString>) -> Command {
        let args = args.into_iter().map(ArgPiece::Word).collect();
        let mut command = Command { args, reads_stdin: false, ..self.command(self.direct_chain(), |_| false, &[]) };
        command.mark_active();
        command
    }

    /// The user's command without the guard's flags.
    pub fn untouched(&self) -> Command {
        self.command(self.chain.clone(), |_| false, &[])
    }
}
