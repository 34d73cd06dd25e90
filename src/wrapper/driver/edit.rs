//! Takes options out of a command and adds others, wherever the options came from.

use std::ffi::OsString;

use super::chain::Family;
use super::invocation::Invocation;
use super::line::{ArgPiece, Remainder};
use super::parse::{Arg, ArgOrigin};
use super::role::Role;
use super::variables::Variable;

/// A command's arguments after an edit.
pub struct Edited {
    pub args: Vec<ArgPiece>,
    /// The variables that have lost words, with their new values.
    pub variables: Vec<(Variable, OsString)>,
}

impl Invocation {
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
        let drop =
            |arg: &Arg| drop(arg) || arg.role == Role::GuardFlag || (replaces_config && arg.role == Role::Config);

        let ends_options = |arg: &&Arg| {
            arg.origin == ArgOrigin::CommandLine && matches!(arg.role, Role::EndOfOptions | Role::LinkerRest)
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
}

/// Wraps options so that clang cannot warn that they are unused.
pub fn quietly(options: &[OsString]) -> Vec<OsString> {
    if options.is_empty() {
        return Vec::new();
    }
    [&["--start-no-unused-arguments".into()], options, &["--end-no-unused-arguments".into()]].concat()
}
