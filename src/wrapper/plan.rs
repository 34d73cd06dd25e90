//! Decides what to run. A [`CompilePlan`] is a pure function of a request and of what was learned for it, and is what
//! `explain` prints. Each feature's file makes its own decision; this one puts them in order.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::sync::Arc;

use super::args::response::Unparsed;
use super::args::{Family, Phase, quietly};
use super::cache::key::Unit;
use super::cache::outer::{self, OuterCache};
use super::cache::{self, Route, ccache};
use super::check::{self, BundleCheck, Check};
use super::compile::{self, Compile};
use super::compress;
use super::depfile::notes::OwnDepfile;
use super::depfile::{self, DepListing, DepPass, Depfile};
use super::preprocess::Preprocessed;
use super::process::{self, Command};
use super::remote::{self, part::RemotePart};
use super::request::Request;
use super::settings::Splitting;
use super::split::{self, SplitCompile, SplitDir, SplitPlanner};
use super::toolchain::{Identity, Toolchain};
use crate::support::os;

const NOT_CLANG: &str = "the compiler is not clang";
const GENCO_NEEDS_HIPCC: &str = "--genco needs hipcc, and this compiler is clang. Give --cuda-device-only, which means \
    the same, or name hipcc with --guard-compiler=hipcc";

/// All that a plan knows about the machine. The default holds for a command that is only forwarded, about which nothing
/// is learned.
#[derive(Default)]
pub struct Facts {
    pub toolchain: Toolchain,
    /// Learned only if a cache may be at work.
    pub unit: Unit,
    /// `Some` if the guard has added a depfile of its own to the command.
    pub own_depfile: Option<OwnDepfile>,
    /// Set up only for a command that may be split.
    pub split_dir: Option<SplitDir>,
    /// Learned only if a cache needs it. `Err` says why no key can be made from it.
    pub preprocessed: Option<Result<Preprocessed, &'static str>>,
}

#[derive(Debug)]
pub struct CompilePlan {
    pub action: PlanAction,
    pub remarks: Remarks,
}

#[derive(Debug)]
pub enum PlanAction {
    /// Run the command in the guard's place.
    Forward(Command),
    /// Stop, with this message.
    Refuse(String),
    /// End at once with this code and without these files, so that the ccache in front gives up and stores nothing.
    TurnAway { notice: Option<String>, code: u8, removes: Vec<PathBuf> },
    /// Run each stage after the one before has succeeded. After a failure, no unfinished output stays.
    Run(Vec<Stage>),
}

/// Steps that do not depend on each other.
#[derive(Debug)]
pub struct Stage {
    /// If several fail, the first one's failure is the one reported.
    pub steps: Vec<Step>,
    /// How many of them may run at once.
    pub at_once: usize,
}

#[derive(Debug)]
pub enum Step {
    Compile(Compile),
    Split(Box<SplitCompile>),
    /// Compile one part of that on a server, or else here. What it has read waits as after a scan.
    Remote(Box<RemotePart>),
    /// Run the `-M` passes of a depfile. What they find, or their failure, waits for the next kind of step.
    Scan(Arc<Depfile>),
    WriteDepfile(Arc<Depfile>),
    List(DepListing),
    /// Read an output, and compress whatever the compiler left plain.
    Check {
        output: PathBuf,
        check: Check,
    },
    /// Let an object be linked with another that has the same unit id.
    ShareUnitId(PathBuf),
    /// Read an output that the guard has had no hand in, and warn if it holds plain GPU code.
    LookForPlainCode(PathBuf),
    Notice(String),
    /// Add text to the end of a file, where `-` is stdout.
    Append {
        file: PathBuf,
        text: Vec<u8>,
    },
}

/// What the planner has to say about its choices.
#[derive(Debug, Default)]
pub struct Remarks {
    /// Why, for `explain` and the log.
    pub reasons: Vec<String>,
    /// What the user must hear in any case.
    pub notices: Vec<String>,
    pub treatment: Treatment,
    /// Why the command is not split, if it was to be.
    pub not_split: Option<&'static str>,
    /// Why it runs on this machine, in spite of a launcher for others. The user hears that once in a build.
    pub not_remote: Option<String>,
    /// Why GPUs that might have been twins are not.
    pub not_twins: Vec<String>,
}

/// What the guard does for a command, in the terms of the record.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Treatment {
    /// It sees to the compression, and to the depfile if there is one.
    Compresses,
    /// It writes the depfile, and does not compress for this reason.
    WritesDepfileOnly(String),
    /// It does neither, and this is why it does not compress.
    Neither(String),
    /// The command is none of its business, for this reason.
    StandsBack(String),
    /// The command is only a step of another guard's or a cache's work.
    #[default]
    Assists,
}

pub fn plan(request: &Request, facts: &Facts) -> CompilePlan {
    let mut remarks = Remarks::default();
    let action = check::with_link_check(request, decide(request, facts, &mut remarks));
    CompilePlan { action, remarks }
}

fn decide(request: &Request, facts: &Facts, remarks: &mut Remarks) -> PlanAction {
    let (call, toolchain) = (&request.invocation, &facts.toolchain);
    if let Some(reason) = reason_to_stand_back(request) {
        return stand_back(request, reason, remarks);
    }
    if is_genco_without_hipcc(request) {
        remarks.notice(GENCO_NEEDS_HIPCC);
    }
    explain_locating_options(toolchain, remarks);
    if request.is_for_cache_key() {
        return outer::answer(request, facts, remarks);
    }
    if let Some(action) = outer::turn_away_if_blind(request) {
        return action;
    }
    if toolchain.probe.identity == Identity::Foreign {
        return stand_back(request, NOT_CLANG, remarks);
    }

    let compression = match compress::decide(request, toolchain, remarks) {
        Ok(compression) => compression,
        Err(refusal) => return PlanAction::Refuse(refusal),
    };
    let pass = depfile::decide(request, toolchain, remarks);
    if let (Treatment::Neither(reason), DepPass::Run(_)) = (&remarks.treatment, pass) {
        remarks.treatment = Treatment::WritesDepfileOnly(reason.clone());
    }
    let bare = || request.command(request.chain.clone(), |_| false, &quietly(&toolchain.locating_options()));
    let depfiles = || depfile::plan_depfiles(request, toolchain, pass);
    if !call.compiles_hip() && compression.check.is_none() {
        return PlanAction::Forward(bare());
    }
    if call.phase() == Phase::ListDeps && matches!(pass, DepPass::Run(_)) {
        let listing = DepListing { depfiles: depfiles(), bare: bare(), side: call.side() };
        return PlanAction::Run(vec![Stage::in_turn(vec![Step::List(listing)])]);
    }

    outer::notice_if_uncached(request, facts, remarks);
    let split_dir = split::decide(request, facts, pass, remarks);
    remote::explain(request, remarks);
    match Route::of(request, toolchain) {
        Route::Ccache if call.compiles_hip() => {
            // Twins alone have parts that are not worth caching, so to ccache that is a whole compile.
            let split_dir = split_dir.filter(|_| request.settings.split == Splitting::On);
            return PlanAction::Run(ccache::stages(request, facts, &compression, pass, split_dir, remarks));
        }
        Route::AroundCaches(reason) => remarks.notice(cache::not_cached(reason)),
        Route::Direct | Route::Ccache | Route::Opaque => {}
    }
    if let Some(split_dir) = split_dir
        && let Some(Ok(driver_jobs)) = &split_dir.driver_jobs
    {
        let planner = SplitPlanner { request, toolchain, split_dir, driver_jobs, pass };
        return PlanAction::Run(planner.stages(&compression, depfiles().pop()));
    }
    PlanAction::Run(compile::stages(request, facts, &compression, depfiles()))
}

/// Whether planning may do more than forward the command, and so needs real [`Facts`].
pub fn is_of_interest(request: &Request) -> bool {
    let is_blind = matches!(request.outer_cache, Some(OuterCache::BlindCcache(_)));
    may_act(request)
        && (request.invocation.compiles_hip() || compress::may_apply(request) || request.is_for_cache_key() || is_blind)
}

/// Whether the guard would act on the command if it turned out to compile HIP.
pub fn may_act(request: &Request) -> bool {
    reason_to_stand_back(request).is_none()
}

/// A script of another name may well run hipcc, so only clang's own names count.
fn is_genco_without_hipcc(request: &Request) -> bool {
    let name = os::program_name(&request.chain.compiler);
    name.contains("clang") && request.invocation.line.words.iter().any(|word| word == "--genco")
}

/// Why the command is none of this guard's business, as far as its words and variables tell.
fn reason_to_stand_back(request: &Request) -> Option<&str> {
    let call = &request.invocation;
    if request.is_below_another_guard() {
        Some("another guard is already in charge of this command")
    } else if let Some(unparsed) = &call.unparsed {
        Some(unparsed.cause())
    } else if call.phase() == Phase::Query {
        Some("the command only asks the compiler a question")
    } else if call.family == Family::Foreign {
        Some(NOT_CLANG)
    } else if call.family == Family::Hipcc && matches!(request.env.text("HIP_PLATFORM"), Some("nvidia" | "nvcc")) {
        Some("under HIP_PLATFORM=nvidia, hipcc runs nvcc")
    } else {
        None
    }
}

fn stand_back(request: &Request, reason: &str, remarks: &mut Remarks) -> PlanAction {
    if let Some(Unparsed::OverLimits(_)) = request.invocation.unparsed {
        remarks.notice(format!("{reason}, so this command is not guarded"));
    }
    remarks.reason(format!("untouched: {reason}"));
    remarks.treatment = Treatment::StandsBack(reason.to_owned());
    PlanAction::Forward(request.untouched())
}

fn explain_locating_options(toolchain: &Toolchain, remarks: &mut Remarks) {
    if toolchain.overriding_root.is_some() {
        remarks.reason("ROCm root: the guard's setting is given as an option, to win over a configuration file's");
    }
    if let Some(dir) = &toolchain.device_libs {
        remarks.reason(format!("device libraries: clang finds none, and they are in {}", os::show(dir)));
    }
}

impl CompilePlan {
    pub fn needs_supervisor(&self) -> bool {
        match &self.action {
            PlanAction::Forward(command) => process::needs_supervision(command),
            PlanAction::Run(_) => true,
            PlanAction::Refuse(_) | PlanAction::TurnAway { .. } => false,
        }
    }
}

impl Stage {
    pub fn in_turn(steps: Vec<Step>) -> Stage {
        Stage { steps, at_once: 1 }
    }
}

impl Step {
    /// The commands that it runs for certain, or as its last resort. A retry is not among them.
    pub fn commands(&self) -> Vec<&Command> {
        match self {
            Step::Compile(compile) => vec![&compile.command],
            Step::Split(split) => {
                let parts = split.all_parts().chain([&split.whole]);
                parts.flat_map(|part| [&part.command].into_iter().chain(part.pass())).collect()
            }
            Step::Remote(part) => vec![&part.listing, &part.here.command],
            Step::Scan(file) | Step::WriteDepfile(file) => file.passes().collect(),
            Step::List(listing) => listing.depfiles.iter().flat_map(Depfile::passes).chain([&listing.bare]).collect(),
            Step::Check { .. } | Step::ShareUnitId(_) | Step::LookForPlainCode(_) => Vec::new(),
            Step::Notice(_) | Step::Append { .. } => Vec::new(),
        }
    }

    /// The files that must not stay if it fails, provided that the command wrote them.
    pub fn outputs(&self) -> &[PathBuf] {
        match self {
            Step::Compile(compile) => &compile.outputs,
            Step::Split(split) => std::slice::from_ref(&split.output),
            Step::Remote(part) => &part.here.outputs,
            Step::WriteDepfile(file) => &file.outputs,
            Step::Check { output, .. } | Step::ShareUnitId(output) => std::slice::from_ref(output),
            Step::Scan(_) | Step::List(_) | Step::LookForPlainCode(_) | Step::Notice(_) | Step::Append { .. } => &[],
        }
    }
}

impl Remarks {
    pub fn reason(&mut self, text: impl Into<String>) {
        self.reasons.push(text.into());
    }

    pub fn no_twins(&mut self, reason: String) {
        self.reason(format!("no twins: {reason}"));
        self.not_twins.push(reason);
    }

    pub fn stays_local(&mut self, reason: &str) {
        self.reason(format!("not remote: {reason}"));
        self.not_remote = Some(reason.to_owned());
    }

    pub fn notice(&mut self, text: impl Into<String>) {
        self.notices.push(text.into());
    }
}

impl Display for CompilePlan {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.action {
            PlanAction::Forward(command) => writeln!(out, "forward: {command}")?,
            PlanAction::Refuse(message) => writeln!(out, "refuse:  {message}")?,
            PlanAction::TurnAway { notice, .. } => {
                writeln!(out, "end:     {}", notice.as_deref().unwrap_or("ccache gives up"))?
            }
            PlanAction::Run(stages) => {
                stages.iter().flat_map(|stage| &stage.steps).try_for_each(|step| step.fmt(out))?
            }
        }
        for reason in &self.remarks.reasons {
            writeln!(out, "why:     {reason}")?;
        }
        for notice in &self.remarks.notices {
            writeln!(out, "notice:  {notice}")?;
        }
        Ok(())
    }
}

impl Display for Step {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Step::Compile(compile) => writeln!(out, "run:     {}", compile.command),
            Step::Split(split) => {
                split.parts().try_for_each(|part| writeln!(out, "part:    {}", part.command))?;
                split
                    .all_parts()
                    .filter_map(|part| part.pass())
                    .try_for_each(|pass| writeln!(out, "pass:    {pass}"))?;
                split.depfile.iter().try_for_each(|file| writeln!(out, "depfile: {}", os::show(&file.path)))
            }
            Step::Remote(part) => writeln!(out, "send:    {}", part.here.command),
            Step::Scan(file) => file.fmt(out),
            Step::List(listing) => listing.depfiles.iter().try_for_each(|file| file.fmt(out)),
            Step::Check { output, check: Check::Bundles(BundleCheck { version, .. }) } => {
                writeln!(out, "check:   {} holds compressed bundles of version {version}", os::show(output))
            }
            Step::Check { output, check: Check::SyclImages } => {
                writeln!(out, "check:   {} holds compressed images", os::show(output))
            }
            Step::Check { output, check: Check::LabelsOnly } => {
                writeln!(out, "check:   {} holds code for the GPUs on its labels", os::show(output))
            }
            Step::LookForPlainCode(output) => writeln!(out, "check:   {} holds no plain GPU code", os::show(output)),
            Step::Notice(notice) => writeln!(out, "notice:  {notice}"),
            Step::WriteDepfile(_) | Step::ShareUnitId(_) | Step::Append { .. } => Ok(()),
        }
    }
}
