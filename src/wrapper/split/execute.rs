//! Runs the parts of a split compile. If they cannot make its output, the command is compiled whole after all.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::assemble::{self, GpuCode};
use super::parts::{PartHeaders, SplitCompile, SplitPart};
use crate::support::span::Span;
use crate::wrapper::args::Language;
use crate::wrapper::depfile::scan::{self, Scanned};
use crate::wrapper::depfile::syntax::{self, DepName};
use crate::wrapper::process::pool::Permits;
use crate::wrapper::process::{Spawner, Supervisor};
use crate::wrapper::remote::note::{self, RemoteOutcome};

/// How clang ends its report on a source with errors.
const COUNTS_ERRORS: [&str; 2] = [" error generated", " errors generated"];

/// How a split compile has ended.
#[derive(Default)]
pub struct SplitOutcome {
    pub status: ExitStatus,
    /// What its jobs have read, if it has succeeded and a depfile is asked for.
    pub scanned: Option<Result<Scanned>>,
    pub parts: PartsOutcome,
}

/// Where the run of the parts has left their plan.
#[derive(Default)]
pub struct PartsOutcome {
    /// Why the command was compiled whole after all.
    pub not_split: Option<&'static str>,
    /// The indexes of the twins whose code could not be made from their source's, each with the reason. They were
    /// compiled.
    pub no_twins: BTreeMap<usize, String>,
    pub remote: RemoteOutcome,
}

/// Why the parts give no output.
enum Stop {
    /// The compile has failed, and the user has been told why.
    Failed(Result<ExitStatus>),
    /// The whole command may well succeed.
    CompileWhole(&'static str),
}

/// What the GPUs' parts have come to.
struct GpuSide {
    /// As in [`PartsOutcome`].
    no_twins: BTreeMap<usize, String>,
    /// `None` while those are yet to be compiled.
    bundle: Option<Span>,
}

/// One turn of a core.
#[derive(Clone, Copy)]
enum Task<'a> {
    Compile(&'a SplitPart),
    /// The part's pass, if it has one.
    FindHeaders(&'a SplitPart),
}

struct SplitRun<'a> {
    split: &'a SplitCompile,
    spawner: &'a Spawner<'a>,
    supervisor: &'a Supervisor,
    permits: &'a Permits<'a>,
    /// What the passes have found, by the outputs of their parts.
    passes: Mutex<HashMap<&'a Path, Result<Vec<DepName>>>>,
}

pub fn run(
    split: &SplitCompile,
    spawner: &Spawner,
    supervisor: &Supervisor,
    permits: &Permits,
) -> Result<SplitOutcome> {
    let started = split.read_since.unwrap_or_else(SystemTime::now);
    let run = SplitRun { split, spawner, supervisor, permits, passes: Mutex::default() };
    let scanned = |parts: Vec<&SplitPart>| {
        let file = split.depfile.as_ref()?;
        let jobs: Result<Vec<Vec<DepName>>> = parts.into_iter().map(|part| run.files_read(part)).collect();
        Some(jobs.map(|jobs| Scanned::of(file, vec![jobs], started)))
    };
    match run.output_from_parts() {
        Ok(parts) => {
            Ok(SplitOutcome { scanned: scanned(split.all_parts().collect()), parts, ..SplitOutcome::default() })
        }
        Err(Stop::Failed(outcome)) => Ok(SplitOutcome { status: outcome?, ..SplitOutcome::default() }),
        Err(Stop::CompileWhole(reason)) => {
            tracing::info!("not split: {reason}");
            let status = run.compile_whole()?;
            let remote = RemoteOutcome { made: Vec::new(), not_remote: split.is_remote.then(|| reason.to_owned()) };
            let parts = PartsOutcome { not_split: Some(reason), remote, ..PartsOutcome::default() };
            Ok(SplitOutcome { status, scanned: scanned(vec![&split.whole]), parts })
        }
    }
}

impl<'a> SplitRun<'a> {
    fn output_from_parts(&self) -> Result<PartsOutcome, Stop> {
        let split = self.split;
        let mut parts: Vec<&SplitPart> = split.parts().collect();
        let have_passes: Vec<&SplitPart> = split.all_parts().filter(|part| part.pass().is_some()).collect();
        // Whoever ends the last GPU's part goes on to the bundle, without waiting for the host's.
        let gpus_left = AtomicUsize::new(parts.len() - usize::from(split.host.is_some()));
        let early: OnceLock<Result<GpuSide, Stop>> = OnceLock::new();
        self.run_parts(&parts, &have_passes, |part| {
            if !split.is_for_host(part) && gpus_left.fetch_sub(1, Ordering::SeqCst) == 1 {
                early.get_or_init(|| self.gpu_side(false));
            }
        })?;
        let mut gpu_side = early.into_inner().unwrap_or_else(|| self.gpu_side(false))?;
        if gpu_side.bundle.is_none() {
            let late: Vec<&SplitPart> = gpu_side.no_twins.keys().map(|&index| &split.gpus[index].part).collect();
            self.run_parts(&late, &[], |_| ())?;
            parts.extend(late);
            gpu_side = self.gpu_side(true)?;
        }
        let content = gpu_side.bundle.context("a part was not run").and_then(|bundle| assemble::content(split, bundle));
        let content = content.map_err(cannot_join)?;
        print_diagnostics(split, &parts);
        assemble::write(split, &content).map_err(|error| Stop::Failed(Err(error)))?;
        let remote = note::read_all(parts.iter().filter(|_| split.is_remote).map(|part| part.output.as_path()));
        Ok(PartsOutcome { not_split: None, no_twins: gpu_side.no_twins, remote })
    }

    /// A build for a cluster runs more commands than this machine has cores, so there it waits for one.
    fn compile_whole(&self) -> Result<ExitStatus> {
        let _lent = self.split.is_remote.then(|| self.permits.lend_core());
        let _core = self.split.is_remote.then(|| self.permits.wait_for_core());
        self.spawner.run(&self.split.whole.command)
    }

    /// Makes the twins' code and the bundle. With `has_late_parts`, any twin that cannot be made has been compiled.
    fn gpu_side(&self, has_late_parts: bool) -> Result<GpuSide, Stop> {
        let split = self.split;
        let mut no_twins: BTreeMap<usize, String> = BTreeMap::new();
        let mut made: BTreeMap<usize, GpuCode> = BTreeMap::new();
        for (index, gpu) in split.gpus.iter().enumerate() {
            let Some(source) = gpu.twin_of else { continue };
            match assemble::twins_code(split, gpu, source) {
                Ok(code) if split.checks_twins => {
                    assemble::check_twin(split, index, source, &code).map_err(|error| Stop::Failed(Err(error)))?;
                }
                Ok(code) => _ = made.insert(index, code),
                Err(error) => {
                    no_twins
                        .insert(index, format!("the code for {} is not edited: {error:#}", split.gpus[source].arch));
                }
            }
        }
        if !(no_twins.is_empty() || split.checks_twins || has_late_parts) {
            return Ok(GpuSide { no_twins, bundle: None });
        }
        no_twins.values().for_each(|reason| tracing::info!("no twins: {reason}"));
        let code = |index: usize| made.remove(&index).map_or_else(|| assemble::compiled_code(split, index), Ok);
        let gpus: Vec<GpuCode> = (0..split.gpus.len()).map(code).collect::<Result<_>>().map_err(cannot_join)?;
        Ok(GpuSide { no_twins, bundle: Some(assemble::bundle(split, gpus)) })
    }

    /// Compiles the parts, and then runs the passes of those that `have_passes`. After a failure nothing starts, and if
    /// the source is at fault the running parts are ended.
    fn run_parts(
        &self,
        parts: &[&'a SplitPart],
        have_passes: &[&'a SplitPart],
        on_success: impl Fn(&SplitPart) + Sync,
    ) -> Result<(), Stop> {
        let SplitRun { split, spawner, supervisor, permits, .. } = *self;
        let tasks = parts.iter().copied().map(Task::Compile).chain(have_passes.iter().copied().map(Task::FindHeaders));
        let first_failure: OnceLock<usize> = OnceLock::new();
        let run_task = |&(index, task): &(usize, Task<'a>)| match task {
            _ if first_failure.get().is_some() => None,
            Task::Compile(part) => {
                let outcome = spawner.run_logged(&part.command, &part.log);
                if outcome.as_ref().is_ok_and(ExitStatus::success) {
                    on_success(part);
                } else if first_failure.set(index).is_ok() && has_errors_in_source(part) {
                    supervisor.cancel();
                }
                Some(outcome)
            }
            Task::FindHeaders(part) => {
                let files = scan::run_pass(part.pass()?, Language::Hip, spawner).map(|jobs| jobs.concat());
                self.passes.lock().ok()?.insert(&part.output, files);
                None
            }
        };
        let tasks = Vec::from_iter(tasks.enumerate());
        let mut outcomes = if split.is_remote {
            permits.run_all_waiting(&tasks, split.jobs, run_task)
        } else {
            permits.run_all(&tasks, split.jobs, run_task)
        };
        let Some(&failed) = first_failure.get() else { return Ok(()) };
        if !has_errors_in_source(parts[failed]) && !supervisor.is_signalled() {
            return Err(Stop::CompileWhole("a part failed, but not over an error in the source"));
        }
        // clang would have stopped at the failure. What was ended early may stop in the middle of a message.
        let has_succeeded = |index: &usize| matches!(&outcomes[*index], Some(Ok(status)) if status.success());
        let heard = (0..failed).filter(has_succeeded).chain([failed]);
        print_diagnostics(split, &Vec::from_iter(heard.map(|index| parts[index])));
        if split.is_for_host(parts[failed]) && !supervisor.is_signalled() {
            // clang removes an older object when the job that would have replaced it fails.
            let _ = fs::remove_file(&split.output);
        }
        Err(Stop::Failed(outcomes.swap_remove(failed).context("a part was not run").flatten()))
    }

    fn files_read(&self, part: &SplitPart) -> Result<Vec<DepName>> {
        match &part.headers {
            Some(PartHeaders::Known(files)) => Ok(files.clone()),
            Some(PartHeaders::InDepfile(path)) => {
                let rules = fs::read(path).ok().and_then(|text| syntax::parse(&text)).filter(|rules| !rules.is_empty());
                Ok(rules.context("a part has left no whole rule").with_context(|| assemble::written_by(part))?.concat())
            }
            Some(PartHeaders::ByPass(_)) | None => {
                let found = self.passes.lock().ok().and_then(|mut passes| passes.remove(part.output.as_path()));
                found.context("its pass was not run")?
            }
        }
    }
}

fn cannot_join(error: anyhow::Error) -> Stop {
    tracing::info!("{error:#}");
    Stop::CompileWhole("the parts' outputs are of a form that the guard cannot join")
}

/// Any other failure may be the part's own: an option that only a command with both sides takes, or too little memory
/// beside the other parts.
fn has_errors_in_source(part: &SplitPart) -> bool {
    let log = fs::read(&part.log).unwrap_or_default();
    COUNTS_ERRORS.iter().any(|phrase| log.contains_str(phrase))
}

/// The driver's warnings once, and then what each part has said besides those.
fn print_diagnostics(split: &SplitCompile, parts: &[&SplitPart]) {
    let said_by = |part: &SplitPart| -> Vec<u8> {
        let log = fs::read(&part.log).unwrap_or_default();
        let is_new = |line: &&[u8]| !split.warnings.iter().any(|seen| seen == line);
        log.lines_with_terminator().filter(is_new).flatten().copied().collect()
    };
    let of_host = split.host.as_ref().map(said_by).unwrap_or_default();
    let mut text = split.warnings.concat();
    for part in parts {
        let said = said_by(part);
        // A GPU's part that could not be given the host's stub ends with the host's warnings.
        let repeats_host = !split.is_for_host(part) && of_host.contains_str("when compiling for host");
        text.extend(said.strip_suffix(&of_host[..]).filter(|_| repeats_host).unwrap_or(&said));
    }
    let _ = io::stderr().write_all(&text);
}
