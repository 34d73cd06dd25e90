//! The look at what a link has made of objects that the guard may never have seen. The CMake files ask for it.

use super::steps::{Compile, PlanAction, Stage, Step};
use crate::support::os;
use crate::wrapper::request::Request;
use crate::wrapper::settings::Compress;

/// Adds the look to a command that would only be forwarded. A device link has a check of its own.
pub fn with_link_check(request: &Request, action: PlanAction) -> PlanAction {
    // CMake makes a static library in three commands: it removes the old one, runs `ar`, and adds an index.
    let program = os::program_name(&request.chain.compiler);
    let only_assists =
        program.contains("ranlib") || request.invocation.line.words.starts_with(&["-E".into(), "rm".into()]);
    let is_wanted = !only_assists && request.settings.compress != Compress::Off && !request.is_below_another_guard();
    match (action, &request.settings.links) {
        (PlanAction::Forward(command), Some(output)) if is_wanted => PlanAction::Run(vec![
            Stage::in_turn(vec![Step::Compile(Compile::new(command, Vec::new()))]),
            Stage::in_turn(vec![Step::LookForPlainCode(output.clone())]),
        ]),
        (action, _) => action,
    }
}
