//! One call of the wrapper, with all that was read to understand it.

use std::ffi::OsString;

use super::description::{Command, EnvChange};
use crate::support::env::Env;
use crate::wrapper::driver::{Arg, Chain, Input, Invocation, Piece};
use crate::wrapper::settings::Settings;

/// Who started this guard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// A build tool or a person.
    User,
    /// ccache, after a miss, on behalf of a guard in front of it.
    CcacheCallback,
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
}

impl Request {
    /// Every command starts from this: the user's own, less what `drop` picks, plus `added`.
    pub fn command(&self, chain: Chain, drop: impl Fn(&Arg) -> bool, added: &[OsString]) -> Command {
        let mut env = self.common_env.clone();
        if let Some(root) = &self.settings.rocm {
            env.push(EnvChange::set("ROCM_PATH", root));
        }
        Command {
            chain,
            args: self.invocation.edited(drop, added),
            env,
            quoting: self.invocation.line.quoting,
            reads_stdin: self.invocation.inputs.iter().any(Input::is_stdin),
        }
    }

    /// A question to the compiler itself, in the environment of the user's command.
    pub fn query(&self, args: Vec<OsString>) -> Command {
        let args = args.into_iter().map(Piece::Word).collect();
        let mut command = Command { args, reads_stdin: false, ..self.command(self.chain.direct(), |_| true, &[]) };
        command.mark_active();
        command
    }

    /// The user's command without the guard's flags.
    pub fn untouched(&self) -> Command {
        self.command(self.chain.clone(), |_| false, &[])
    }
}
