//! What one guard hands to another.

use super::args::Family;
use super::plan::{CompilePlan, PlanAction, Remarks};
use super::process::{Command, EnvChange};
use super::request::Request;

const MOVES_BEHIND_LAUNCHERS: &str =
    "a launcher changes the folder or the environment, so the guard moves behind it and decides there";

/// The plan to leave the command to a second guard behind its launchers, if they call for that.
pub fn behind_launchers(request: &Request) -> Option<CompilePlan> {
    // Whether the command can be read is for the second guard to say.
    if request.is_below_another_guard() || request.invocation.family == Family::Foreign {
        return None;
    }
    let action = PlanAction::Forward(with_second_guard(request)?);
    Some(CompilePlan {
        action,
        remarks: Remarks { reasons: vec![MOVES_BEHIND_LAUNCHERS.to_owned()], ..Remarks::default() },
    })
}

/// The user's command with a second guard after those launchers, if it has any.
fn with_second_guard(request: &Request) -> Option<Command> {
    let at = request.chain.end_of_context_changes()?;
    let mut command = request.untouched();
    command.chain.launchers.splice(at..at, request.second_guard(&request.settings));
    // Only a guard that ccache has called back gets this far with the variable set.
    if request.env.has(Command::ACTIVE_VARIABLE) {
        command.env.push(EnvChange::remove(Command::ACTIVE_VARIABLE));
    }
    Some(command)
}
