//! The wrapper from end to end: learn what must be learned, plan, and carry the plan out.

use std::process::ExitStatus;

use anyhow::{Context, Result, bail};

use super::call::Call;
use super::command::Request;
use super::plan::{self, Action, Plan};
use super::process::{self, Supervisor};
use super::toolchain::{Toolchain, locate};
use super::{execute, logging};
use crate::support::message;

/// A call that has been read and planned. Nothing has been compiled yet.
pub struct Prepared {
    pub request: Request,
    pub toolchain: Toolchain,
    pub plan: Plan,
    /// `None` if the command simply replaces the guard, which is then as quick as can be.
    supervisor: Option<Supervisor>,
}

impl Prepared {
    /// # Safety
    ///
    /// The process must have no other thread, because the supervisor forks.
    pub unsafe fn new(call: Call) -> Result<Prepared> {
        let mut request = call.into_request()?;
        logging::start(request.settings.log.as_deref())?;
        // SAFETY: the caller's promise is the one that is needed, and nothing above starts a thread.
        let start_supervisor = || unsafe { Supervisor::start() }.context("cannot start a process");
        let mut supervisor = None;
        let mut toolchain = Toolchain::default();
        if plan::is_of_interest(&request) {
            let supervisor = supervisor.insert(start_supervisor()?);
            request.chain = locate::resolve(request.chain)?;
            toolchain = Toolchain::learn(&request, supervisor);
        }
        let plan = plan::plan(&request, &toolchain);
        if supervisor.is_none()
            && matches!(&plan.action, Action::Forward(command) if process::needs_supervision(command))
        {
            supervisor = Some(start_supervisor()?);
        }
        Ok(Prepared { request, toolchain, plan, supervisor })
    }

    /// Returns the compiler's status, unless the compiler has replaced the guard.
    pub fn carry_out(self) -> Result<ExitStatus> {
        self.plan.remarks.reasons.iter().for_each(|reason| tracing::info!("{reason}"));
        self.plan.remarks.notices.iter().for_each(message::notice);
        let outcome = act(&self.plan.action, self.supervisor);
        if !outcome.as_ref().is_ok_and(ExitStatus::success) {
            self.toolchain.forget();
        }
        outcome
    }
}

fn act(action: &Action, supervisor: Option<Supervisor>) -> Result<ExitStatus> {
    match action {
        Action::Refuse(message) => bail!("{message}"),
        Action::Forward(command) => process::forward(supervisor, command),
        Action::Run(stages) => {
            let supervisor = supervisor.context("a command that is only forwarded has no steps")?;
            // A signal that comes after the compile and ends only the pass is still the cause.
            execute::run(stages, &supervisor).inspect_err(|_| supervisor.die_if_signalled())
        }
    }
}
