//! Runs stage after stage, and removes the outputs unless all of them succeed.

use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result};

use super::{compile, depfiles, enforce};
use crate::support::atomic;
use crate::wrapper::command::Command;
use crate::wrapper::plan::{Stage, Step};
use crate::wrapper::process::{Leftover, Spawner, Supervisor, runner};

/// Returns the status of the first compile that failed, or success. `Err` is a failure of the guard's own.
pub fn run(stages: &[Stage], supervisor: &Supervisor) -> Result<ExitStatus> {
    let steps = || stages.iter().flat_map(|stage| &stage.steps);
    let outputs: Vec<&Path> = steps().flat_map(Step::outputs).map(|output| output.as_path()).collect();
    let leftovers: Vec<Leftover> = outputs.iter().map(|output| Leftover::Output(output.into())).collect();
    leftovers.iter().for_each(|leftover| supervisor.remove_if_killed(leftover));

    let commands: Vec<&Command> = steps().flat_map(Step::commands).collect();
    let beside_output = outputs.first().map_or(Path::new("."), |output| atomic::folder_of(output));
    let spawner = Spawner::new(supervisor, &commands, beside_output)?;
    let outcome = run_stages(stages, &spawner, supervisor);
    if !is_success(&outcome) {
        supervisor.stop_all();
        leftovers.iter().for_each(Leftover::remove);
    }
    outcome
}

fn run_stages(stages: &[Stage], spawner: &Spawner, supervisor: &Supervisor) -> Result<ExitStatus> {
    for stage in stages {
        let outcomes = runner::run_all(&stage.steps, stage.at_once, |step| run_step(step, spawner, supervisor));
        if let Some(failure) = outcomes.into_iter().find(|outcome| !is_success(outcome)) {
            return failure;
        }
    }
    Ok(ExitStatus::default())
}

fn run_step(step: &Step, spawner: &Spawner, supervisor: &Supervisor) -> Result<ExitStatus> {
    match step {
        Step::Compile(step) => {
            let outcome = compile::run(step, spawner);
            if !is_success(&outcome) {
                supervisor.cancel();
            }
            return outcome;
        }
        Step::List(listing) => return depfiles::list(listing, spawner),
        Step::Depfile(file) => depfiles::write(file, spawner)
            .context("the compile succeeded, but its output was removed for want of a complete depfile")?,
        Step::Check { output, check } => enforce::check(output, check)?,
        Step::Append { file, text } => depfiles::append(file, text.as_bytes())?,
    }
    Ok(ExitStatus::default())
}

fn is_success(outcome: &Result<ExitStatus>) -> bool {
    outcome.as_ref().is_ok_and(ExitStatus::success)
}
