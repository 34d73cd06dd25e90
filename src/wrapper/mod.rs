//! The compiler wrapper. [`run`] is one compile from end to end:
//!
//!     Call ─read→ Request ─learn→ Facts ─plan→ CompilePlan ─execute→ exit status
//!
//! Learning asks the machine, planning is pure, and executing writes the outputs. Each feature has its share of all
//! three in one place: [`compress`], [`depfile`], [`cache`], [`split`], [`twins`], [`remote`], [`check`] and [`handoff`]. They build on
//! [`args`], which reads a command as clang would, [`toolchain`], which knows the compiler, and [`process`].

pub mod args;
pub mod build_log;
mod cache;
mod check;
pub mod cmake;
mod compile;
mod compress;
mod cost;
pub mod depfile;
mod execute;
pub mod handoff;
pub mod plan;
pub mod preprocess;
pub mod process;
mod recorder;
pub mod remote;
pub mod request;
pub mod settings;
mod split;
mod this_build;
pub mod toolchain;
mod twins;
mod unit_id;

use std::process::ExitStatus;

use anyhow::{Context, Error, Result};

use self::cache::key::{self, Unit};
use self::depfile::notes;
use self::plan::{CompilePlan, Facts};
use self::process::Supervisor;
use self::process::pool::{self, Permits};
use self::recorder::Recorder;
use self::request::{Call, Request};
use self::settings::Splitting;
use self::split::SplitDir;
use self::toolchain::{Identity, Probe, Toolchain, locate};

/// Why the wrapper has no status of the compiler's to end with.
pub enum WrapperError {
    /// The call cannot be used, and nothing has been compiled.
    BadCall(Error),
    /// The guard has refused the command, or could not finish it.
    Failed(Error),
}

/// What facts are learned for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    Explain,
}

/// Guards one command, and returns the compiler's status, unless the compiler has replaced the guard.
///
/// # Safety
///
/// The process must have no other thread and no file of its own open: see [`start_supervisor`].
pub unsafe fn run(call: Call) -> Result<ExitStatus, WrapperError> {
    use WrapperError::{BadCall, Failed};

    // SAFETY: it is called at most once, and nothing before that starts a thread or leaves a file open.
    let start = |request: &Request| unsafe { start_supervisor(request) }.map_err(BadCall);

    let mut request = read(call).map_err(BadCall)?;
    if let Some(plan) = handoff::behind_launchers(&request) {
        let supervisor = plan.needs_supervisor().then(|| start(&request)).transpose()?;
        return execute::run(&request, &Facts::default(), &plan, supervisor, None).map_err(Failed);
    }

    // A host compile needs neither facts nor a supervisor. It simply replaces the guard, which is as quick as can be.
    let mut recorder = Recorder::of(&request);
    let mut supervisor = None;
    let mut facts = Facts::default();
    if needs_facts(&request) {
        let supervisor = supervisor.insert(start(&request)?);
        if let Some(recorder) = &mut recorder {
            recorder.take_over(&mut request, supervisor);
        }
        facts = learn(&mut request, Purpose::Run, supervisor).map_err(BadCall)?;
    }

    let plan = plan::plan(&request, &facts);

    if supervisor.is_none() && plan.needs_supervisor() {
        supervisor = Some(start(&request)?);
    }
    execute::run(&request, &facts, &plan, supervisor, recorder).map_err(Failed)
}

/// The plan that [`run`] would execute. It is made here, even if a second guard would make it behind a launcher.
pub fn explain(call: Call) -> Result<CompilePlan> {
    let mut request = read(call)?;
    let handed_off = handoff::behind_launchers(&request);
    let mut facts = Facts::default();
    if needs_facts(&request) {
        facts = learn(&mut request, Purpose::Explain, &Supervisor::without_watchdog())?;
    }
    let mut plan = plan::plan(&request, &facts);
    plan.remarks.reasons.extend(handed_off.into_iter().flat_map(|first| first.remarks.reasons));
    Ok(plan)
}

/// The call's request, and what its compiler says of itself now, whatever is remembered about it.
pub fn probe_afresh(call: Call) -> Result<(Request, Probe)> {
    let mut request = read(call)?;
    if !needs_facts(&request) {
        return Ok((request, Probe::default()));
    }
    request.chain = locate::resolve(request.chain)?;
    toolchain::forget_probe(&request);
    let toolchain = Toolchain::learn(&mut request, &Supervisor::without_watchdog());
    Ok((request, toolchain.probe))
}

fn read(call: Call) -> Result<Request> {
    let request = call.into_request()?;
    settings::start_logging(request.settings.log.as_deref())?;
    Ok(request)
}

fn needs_facts(request: &Request) -> bool {
    plan::is_of_interest(request) || (plan::may_act(request) && toolchain::may_hide_hip(request))
}

/// Asks the machine all that the plan will need. Each step depends only on those above it.
///
/// Some also complete the request: with the real compiler, with clang's own reading of the command, with
/// a depfile of the guard's, and with where its parts are to run.
fn learn(request: &mut Request, purpose: Purpose, supervisor: &Supervisor) -> Result<Facts> {
    request.chain = locate::resolve(std::mem::take(&mut request.chain))?;
    let toolchain = Toolchain::learn(request, supervisor);
    if !plan::may_act(request) || toolchain.probe.identity == Identity::Foreign {
        return Ok(Facts { unit: Unit::if_cached(request, &toolchain.probe), toolchain, ..Facts::default() });
    }
    let own_depfile = notes::ask_for_depfile(request, &toolchain, supervisor);
    let recc = remote::take_recc(request, &toolchain).filter(|_| !request.handoff.is_part);
    let split_dir = SplitDir::set_up(request, &toolchain, purpose, supervisor);
    if let Some(recc) = recc
        && let Some(reason) = split::obstacle(request, &toolchain, split_dir.as_ref())
    {
        recc.put_back(request, reason);
    }
    remote::note_other_launchers(request, &toolchain);
    let unit = Unit::if_cached(request, &toolchain.probe);
    let permits = Permits::new(supervisor, &request.env);
    let _core = (request.has_no_core() && request.is_for_cache_key()).then(|| permits.wait_for_core());
    let preprocessed = key::preprocess_if_needed(request, &toolchain, split_dir.as_ref(), supervisor);
    Ok(Facts { toolchain, unit, own_depfile, split_dir, preprocessed })
}

/// # Safety
///
/// The process must have no other thread, because the supervisor forks. It must not have opened any file that is still
/// open, since that could pass for the jobserver's pipe.
unsafe fn start_supervisor(request: &Request) -> Result<Supervisor> {
    // SAFETY: the caller's promises are the ones that are needed.
    unsafe {
        let jobserver = if request.settings.split == Splitting::On { pool::inherited_jobserver() } else { None };
        Supervisor::start(jobserver).context(process::NO_PROCESS)
    }
}
