//! The wrapper from end to end: learn what must be learned, plan, and carry the plan out.

pub mod args;
pub mod build_log;
mod cache;
mod check;
pub mod cmake;
mod compile;
mod compress;
pub mod depfile;
mod execute;
mod handoff;
pub mod plan;
pub mod preprocess;
pub mod process;
mod recorder;
pub mod request;
pub mod settings;
mod split;
pub mod toolchain;
mod unit_id;

use std::fs;
use std::process::ExitStatus;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use self::cache::{ccache, outer};
use self::depfile::notes::{self, OwnDepfile};
use self::plan::{CompilePlan, PlanAction};
use self::preprocess::Preprocessed;
use self::process::Supervisor;
use self::process::pool::{self, Permits};
use self::recorder::{Decided, Recorder};
use self::request::{Call, Caller, Request};
use self::settings::Splitting;
use self::split::SplitDir;
use self::toolchain::{Toolchain, locate};
use crate::support::{atomic, message};

/// A call that has been read and planned. Nothing has been compiled yet.
pub struct Prepared {
    pub request: Request,
    pub toolchain: Toolchain,
    pub plan: CompilePlan,
    /// `None` if the command simply replaces the guard, which is then as quick as can be.
    supervisor: Option<Supervisor>,
    /// `None` unless this guard writes a line of a record.
    recorder: Option<Recorder>,
    /// `Some` if the guard has added a depfile of its own to the command.
    own_depfile: Option<OwnDepfile>,
}

/// What a call is prepared for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    /// To show the plan. It is made here, even if a second guard would make it behind a launcher.
    Explain,
    /// The same, with nothing taken from the remembered probe.
    Diagnose,
}

impl Prepared {
    /// # Safety
    ///
    /// The process must have no other thread, because the supervisor forks.
    pub unsafe fn new(call: Call, purpose: Purpose) -> Result<Prepared> {
        let mut request = call.into_request()?;
        settings::start_logging(request.settings.log.as_deref())?;
        let wants_jobserver = request.settings.split == Splitting::On;
        // SAFETY: the caller's promise is the one that is needed. Nothing above starts a thread or leaves a file open.
        let start_supervisor = || unsafe {
            let jobserver = if wants_jobserver { pool::inherited_jobserver() } else { None };
            Supervisor::start(jobserver).context(process::NO_PROCESS)
        };
        let mut supervisor = None;
        let mut toolchain = Toolchain::default();
        let mut recorder = None;
        let mut own_depfile = None;
        let plan = match handoff::behind_launchers(&request) {
            Some(relay) if purpose == Purpose::Run => relay,
            relay => {
                recorder = Recorder::of(&request).filter(|_| purpose == Purpose::Run);
                if plan::is_of_interest(&request) || (plan::may_act(&request) && toolchain::may_hide_hip(&request)) {
                    let supervisor = supervisor.insert(start_supervisor()?);
                    if let Some(recorder) = &mut recorder {
                        recorder.take_over(&mut request, supervisor);
                    }
                    request.chain = locate::resolve(request.chain)?;
                    (toolchain, own_depfile) = learn(&mut request, purpose, supervisor);
                }
                let mut plan = plan::plan(&request, &toolchain);
                plan.remarks.reasons.extend(relay.into_iter().flat_map(|relay| relay.remarks.reasons));
                plan
            }
        };
        let needs_supervisor = match &plan.action {
            PlanAction::Forward(command) => process::needs_supervision(command),
            PlanAction::Run(_) => true,
            PlanAction::Refuse(_) | PlanAction::TurnAway { .. } => false,
        };
        if supervisor.is_none() && needs_supervisor {
            supervisor = Some(start_supervisor()?);
        }
        Ok(Prepared { request, toolchain, plan, supervisor, recorder, own_depfile })
    }

    /// Returns the compiler's status, unless the compiler has replaced the guard.
    pub fn carry_out(self) -> Result<ExitStatus> {
        self.plan.remarks.reasons.iter().for_each(|reason| tracing::info!("{reason}"));
        self.plan.remarks.notices.iter().for_each(message::notice);
        cmake::warn_if_hip_is_missed(&self.request);
        let decided = Decided { request: &self.request, toolchain: &self.toolchain, plan: &self.plan };
        let mut recorder = self.recorder;
        if let Some(recorder) =
            recorder.take_if(|_| matches!(self.plan.action, PlanAction::Forward(_) | PlanAction::Refuse(_)))
        {
            recorder.note_unrun(decided);
        }
        match &self.plan.action {
            PlanAction::Forward(command) => {
                notes::note_forwarded(&self.request)?;
                process::forward(self.supervisor, command)
            }
            PlanAction::Refuse(message) => {
                // The user may be about to mend the installation in a way that no watched file shows.
                toolchain::forget_probe(&self.request);
                bail!("{message}")
            }
            PlanAction::TurnAway { notice, code, removes } => {
                for path in removes.iter().filter(|path| path.is_file()) {
                    fs::remove_file(path).with_context(|| atomic::cannot_write(path))?;
                }
                notice.iter().for_each(|notice| outer::notice(notice, &self.request.env));
                Ok(process::status_of(*code))
            }
            PlanAction::Run(stages) => {
                let started = SystemTime::now();
                let supervisor = self.supervisor.context("a command that is only forwarded has no steps")?;
                let on_outdated_probe = || toolchain::forget_probe(&self.request);
                let permits = Permits::new(&supervisor, &self.request.env);
                // A guard further up has counted this job already.
                let is_counted = self.request.is_part() || self.request.caller == Caller::CcacheCallback;
                let _own_job = (!is_counted).then(|| permits.take());
                let result = execute::run(stages, &supervisor, &permits, &on_outdated_probe);
                if let Some(recorder) = recorder {
                    recorder.note_run(decided, stages, &result);
                }
                let finished = result?;
                if finished.status.success() {
                    notes::note_compile(&self.request, self.own_depfile.as_ref(), started)?;
                }
                Ok(ccache::final_status(&self.request, &finished))
            }
        }
    }
}

/// Asks the machine all that the plan will need. Each step may depend on those before it.
fn learn(request: &mut Request, purpose: Purpose, supervisor: &Supervisor) -> (Toolchain, Option<OwnDepfile>) {
    if purpose == Purpose::Diagnose {
        toolchain::forget_probe(request);
    }
    let mut toolchain = Toolchain::learn(request, supervisor);
    let own_depfile = notes::ask_for_depfile(request, &toolchain, supervisor);
    if plan::may_split(request, &toolchain) {
        let asks = purpose != Purpose::Run || !plan::leaves_split_to_callback(request, &toolchain);
        let question = asks.then(|| plan::split_question(request, &toolchain));
        toolchain.workshop = SplitDir::set_up(request, question.as_ref(), supervisor);
    }
    let questions = plan::key_questions(request, &toolchain);
    toolchain.preprocessed = (!questions.is_empty()).then(|| Preprocessed::ask(&questions, request, supervisor));
    (toolchain, own_depfile)
}
