//! Executes a plan. It runs the stages one after another, and sees to it that no unfinished output stays.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use super::cache::{Route, ccache, outer};
use super::check::{self, Check};
use super::depfile::scan::{self, FilesRead, HeaderCounts, Scanned};
use super::depfile::{Depfile, notes};
use super::plan::{CompilePlan, Facts, PlanAction, Stage, Step};
use super::process::pool::{self, Permits};
use super::process::{self, Command, ExpectedOutput, Leftover, Spawner, Supervisor, TemporaryFiles};
use super::recorder::{Decided, Recorder};
use super::remote::{self, part::PartRun};
use super::request::Request;
use super::split::{PartsOutcome, SplitOutcome};
use super::{cmake, compile, split, toolchain, unit_id};
use crate::support::{atomic, message, os};

/// How the stages have ended.
pub struct Executed {
    /// That of the first compile that failed, or success.
    pub status: ExitStatus,
    /// What the depfiles list; `None` if the guard wrote none.
    pub headers: Option<HeaderCounts>,
    pub inputs: FilesRead,
    pub parts: PartsOutcome,
}

/// What the steps of one plan share.
struct Execution<'a> {
    request: &'a Request,
    supervisor: &'a Supervisor,
    permits: &'a Permits<'a>,
    spawner: Spawner<'a>,
    outputs: Vec<ExpectedOutput>,
    /// What the passes have found, by the path of their depfile.
    scans: Mutex<HashMap<PathBuf, Result<Scanned>>>,
    headers: Mutex<Option<HeaderCounts>>,
    inputs: Mutex<FilesRead>,
    parts: Mutex<PartsOutcome>,
    /// Whether ending a pass early would leave its temporary files behind.
    has_untidy_pass: bool,
}

/// Returns the compiler's status, unless the compiler has replaced the guard. `Err` is a refusal, or a failure of the
/// guard's own.
pub fn run(
    request: &Request,
    facts: &Facts,
    plan: &CompilePlan,
    supervisor: Option<Supervisor>,
    recorder: Option<Recorder>,
) -> Result<ExitStatus> {
    plan.remarks.reasons.iter().for_each(|reason| tracing::info!("{reason}"));
    plan.remarks.notices.iter().for_each(message::notice);
    plan.remarks.not_remote.iter().for_each(|reason| remote::say_why_local(request, reason));
    cmake::warn_if_hip_is_missed(request);
    let decided = Decided { request, toolchain: &facts.toolchain, plan };
    match &plan.action {
        PlanAction::Forward(command) => {
            if let Some(recorder) = recorder {
                recorder.note_unrun(decided);
            }
            notes::note_forwarded(request)?;
            process::forward(supervisor, command)
        }
        PlanAction::Refuse(message) => {
            if let Some(recorder) = recorder {
                recorder.note_unrun(decided);
            }
            // The user may be about to fix the installation in a way that no watched file shows.
            toolchain::forget_probe(request);
            bail!("{message}")
        }
        PlanAction::TurnAway { notice, code, removes } => {
            for path in removes.iter().filter(|path| path.is_file()) {
                fs::remove_file(path).with_context(|| atomic::cannot_write(path))?;
            }
            notice.iter().for_each(|notice| outer::notice(notice, &request.env));
            Ok(process::status_of(*code))
        }
        PlanAction::Run(stages) => {
            let started = SystemTime::now();
            let supervisor = supervisor.context("a command that is only forwarded has no steps")?;
            let permits = Permits::new(&supervisor, &request.env);
            let _own_job = (!request.is_counted_above()).then(|| permits.register_own_job());
            let _core = compiles_unsent_part(request, facts, stages).then(|| permits.wait_for_core());
            let result = run_supervised(stages, request, &supervisor, &permits);
            if let Some(recorder) = recorder {
                recorder.note_run(decided, stages, &result, &supervisor);
            }
            let executed = result?;
            if executed.status.success() {
                executed.parts.remote.not_remote.iter().for_each(|reason| remote::say_why_local(request, reason));
                notes::note_compile(request, facts.own_depfile.as_ref(), started)?;
            }
            Ok(ccache::final_status(request, &executed))
        }
    }
}

/// Whether a part that was meant for a server is compiled here after all, as behind a launcher that ccache has added.
fn compiles_unsent_part(request: &Request, facts: &Facts, stages: &[Stage]) -> bool {
    let compiles = stages.iter().flat_map(|stage| &stage.steps).any(|step| matches!(step, Step::Compile(_)));
    request.has_no_core() && compiles && Route::of(request, &facts.toolchain) != Route::Ccache
}

fn run_supervised(stages: &[Stage], request: &Request, supervisor: &Supervisor, permits: &Permits) -> Result<Executed> {
    let steps = || stages.iter().flat_map(|stage| &stage.steps);
    let compiles = steps().filter(|step| matches!(step, Step::Compile(_) | Step::Split(_) | Step::Remote(_)));
    let outputs: Vec<ExpectedOutput> = compiles.flat_map(Step::outputs).map(|path| ExpectedOutput::now(path)).collect();
    for output in &outputs {
        supervisor.remove_if_killed(&Leftover::Output(output.clone()));
    }
    let commands: Vec<&Command> = steps().flat_map(Step::commands).collect();
    let beside_output = outputs.first().map_or(Path::new("."), |output| atomic::folder_of(output.path()));
    let spawner = Spawner::new(supervisor, &commands, beside_output)?;
    let mut passes = steps().filter(|step| matches!(step, Step::Scan(_))).flat_map(Step::commands);
    let has_untidy_pass = passes.any(|pass| pass.temporary_files == TemporaryFiles::AsUsual);
    let execution = Execution {
        request,
        supervisor,
        permits,
        spawner,
        outputs,
        scans: Mutex::default(),
        headers: Mutex::default(),
        inputs: Mutex::default(),
        parts: Mutex::default(),
        has_untidy_pass,
    };
    let outcome = execution.run_stages(stages);
    let headers = *lock(&execution.headers);
    let inputs = std::mem::take(&mut *lock(&execution.inputs));
    let parts = std::mem::take(&mut *lock(&execution.parts));
    drop(execution);
    // A signal that comes after the compile and ends only the pass is still the cause.
    outcome.inspect_err(|_| supervisor.die_if_signalled()).map(|status| Executed { status, headers, inputs, parts })
}

impl Execution<'_> {
    fn run_stages(&self, stages: &[Stage]) -> Result<ExitStatus> {
        for (index, stage) in stages.iter().enumerate() {
            let outcomes = pool::run_all(&stage.steps, stage.at_once, |step| self.run_step(step));
            let Some(failure) = outcomes.into_iter().find(|outcome| !is_success(outcome)) else { continue };
            let unfinished = if self.may_leave_good_outputs(&failure) {
                self.finish_what_was_written(&stages[index + 1..])
            } else {
                self.outputs.iter().collect()
            };
            self.supervisor.stop_all(|| unfinished.into_iter().for_each(ExpectedOutput::remove_if_written));
            return failure;
        }
        Ok(ExitStatus::default())
    }

    /// Given several sources, clang keeps the objects of those that compile, and removes the others itself.
    fn may_leave_good_outputs(&self, failure: &Result<ExitStatus>) -> bool {
        self.outputs.len() > 1 && is_ordinary_error(failure) && !self.supervisor.is_signalled()
    }

    /// Runs the remaining steps for the outputs that are there, and returns those for which one failed.
    fn finish_what_was_written(&self, remaining: &[Stage]) -> Vec<&ExpectedOutput> {
        let mut unfinished = Vec::new();
        for step in remaining.iter().flat_map(|stage| &stage.steps) {
            let written = self.written_among(step.outputs());
            if !written.is_empty() && !is_success(&self.run_step(step)) {
                unfinished.extend(written);
            }
        }
        unfinished
    }

    fn written_among(&self, paths: &[PathBuf]) -> Vec<&ExpectedOutput> {
        let among = self.outputs.iter().filter(|output| paths.iter().any(|path| path == output.path()));
        among.filter(|output| output.is_written()).collect()
    }

    fn run_step(&self, step: &Step) -> Result<ExitStatus> {
        match step {
            Step::Compile(step) => {
                let outcome = compile::run(step, self.request, &self.spawner);
                let lets_passes_end =
                    self.may_leave_good_outputs(&outcome) || (self.has_untidy_pass && is_ordinary_error(&outcome));
                if !is_success(&outcome) && !lets_passes_end {
                    self.supervisor.cancel();
                }
                return outcome;
            }
            Step::Split(step) => {
                let SplitOutcome { status, scanned, parts } =
                    split::run(step, &self.spawner, self.supervisor, self.permits)?;
                if let (Some(file), Some(scanned)) = (&step.depfile, scanned) {
                    lock(&self.scans).insert(file.path.clone(), scanned);
                }
                *lock(&self.parts) = parts;
                return Ok(status);
            }
            Step::Remote(part) => {
                let Execution { request, supervisor, permits, .. } = *self;
                let (status, scanned) = PartRun { part, request, spawner: &self.spawner, supervisor, permits }.run()?;
                if let (Some(file), Some(scanned)) = (&part.depfile, scanned) {
                    lock(&self.scans).insert(file.path.clone(), scanned);
                }
                return Ok(status);
            }
            Step::List(listing) => return scan::list(listing, &self.spawner),
            Step::Scan(file) => {
                let scanned = scan::run(file, &self.spawner);
                lock(&self.scans).insert(file.path.clone(), scanned);
            }
            Step::WriteDepfile(file) => self
                .write_depfile(file)
                .context("the compile succeeded, but its output was removed for want of a complete depfile")?,
            Step::Check { output, check } if self.written_among(step.outputs()).is_empty() => {
                if *check != Check::LabelsOnly {
                    message::notice(format_args!(
                        "the compiler did not write {} as a regular file, so its GPU code is not checked; \
                         run `hipcc-guard verify` on the real output",
                        os::show(output)
                    ));
                }
            }
            Step::Check { output, check } => check::run(output, check)?,
            Step::ShareUnitId(_) if self.written_among(step.outputs()).is_empty() => {}
            Step::ShareUnitId(output) => unit_id::share(output)?,
            Step::LookForPlainCode(output) => check::warn_of_plain_code(output),
            Step::Notice(notice) => message::notice(notice),
            Step::Append { file, text } => scan::append(file, text)?,
        }
        Ok(ExitStatus::default())
    }

    fn write_depfile(&self, file: &Depfile) -> Result<()> {
        let scanned = lock(&self.scans).remove(&file.path).context("its pass was not run")??;
        let written: Vec<&Path> = self.written_among(&file.outputs).into_iter().map(ExpectedOutput::path).collect();
        lock(&self.headers).get_or_insert_default().add(file, &scanned);
        let FilesRead { files, saw_edit } = scan::write(file, scanned, &written, &self.spawner)?;
        let mut inputs = lock(&self.inputs);
        inputs.files.extend(files);
        inputs.saw_edit |= saw_edit;
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_success(outcome: &Result<ExitStatus>) -> bool {
    outcome.as_ref().is_ok_and(ExitStatus::success)
}

/// Whether the compiler has reported an error and tidied up, as opposed to crashing or being killed.
fn is_ordinary_error(outcome: &Result<ExitStatus>) -> bool {
    outcome.as_ref().is_ok_and(|status| status.code() == Some(1))
}
