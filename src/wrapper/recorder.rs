//! `--guard-record`: notes what became of one command.
//!
//! A command may pass through several guards, as through ccache's call back or as the parts of a split compile. The
//! first has those below it report to a file of its own, and makes one line of it all.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use super::args::{Phase, Side};
use super::build_log::{self, Cache, Cost, Kind, Line, Outcome, TwinsNote};
use super::cache::{self, Route};
use super::cost::{self, Stopwatch};
use super::execute::Executed;
use super::plan::{CompilePlan, PlanAction, Stage, Step, Treatment};
use super::process::{self, EnvChange, Supervisor};
use super::request::Request;
use super::settings::{Setting, Settings, Splitting};
use super::split::account;
use super::toolchain::Toolchain;
use super::toolchain::quirks::Quirk;
use super::{check, twins};
use crate::support::{message, os};

const INBOX_FILE: &str = "record";

/// Where this guard's line goes.
pub struct Recorder {
    /// The user's file, which is made if need be.
    record: Option<PathBuf>,
    /// The file of `run` or of the guard above, which is gone when they are.
    report: Option<PathBuf>,
    /// Holds the file that the guards below report to.
    inbox: Option<TempDir>,
    stopwatch: Option<Stopwatch>,
}

/// A command, and all that was decided about it.
#[derive(Clone, Copy)]
pub struct Decided<'a> {
    pub request: &'a Request,
    pub toolchain: &'a Toolchain,
    pub plan: &'a CompilePlan,
}

impl Recorder {
    /// `None` if no record is asked for, or if a guard further up answers for the command.
    pub fn of(request: &Request) -> Option<Recorder> {
        let Settings { record, report, .. } = &request.settings;
        let recorder = Recorder { record: record.clone(), report: report.clone(), inbox: None, stopwatch: None };
        let is_asked_for = recorder.record.is_some() || recorder.report.is_some();
        (is_asked_for && !request.is_below_another_guard()).then_some(recorder)
    }

    /// Changes the request so that the guards below report to this one. With no temporary file they report to nobody.
    /// The command's time counts from here.
    pub fn take_over(&mut self, request: &mut Request, supervisor: &Supervisor) {
        self.stopwatch = Some(Stopwatch::start(supervisor));
        self.inbox =
            process::temporary_dir(supervisor).filter(|inbox| File::create(inbox.path().join(INBOX_FILE)).is_ok());
        request.settings.record = None;
        request.settings.report = self.inbox.as_ref().map(|inbox| inbox.path().join(INBOX_FILE));
        request.common_env.push(EnvChange::remove(Setting::Record.variable()));
        let report = request.settings.report.clone().map(PathBuf::into_os_string);
        request.common_env.push(EnvChange { name: Setting::Report.variable().into(), value: report });
    }

    /// Notes a command that is forwarded or refused. Nothing more will be known of it.
    pub fn note_unrun(self, decided: Decided) {
        let mut line = decided.line();
        if let PlanAction::Refuse(message) = &decided.plan.action {
            line.outcome = Outcome::Refused;
            line.reason = message.lines().next().map(|first| first.trim_end_matches('.').to_owned());
        }
        self.write(&line);
    }

    /// Notes a command whose stages have run.
    pub fn note_run(self, decided: Decided, stages: &[Stage], result: &Result<Executed>, supervisor: &Supervisor) {
        let Decided { request, toolchain, .. } = decided;
        let may_have_server = Route::of(request, toolchain) == Route::Opaque && cache::has_cache(request, toolchain);
        let cost = self.stopwatch.as_ref().map(|watch| watch.read(supervisor, may_have_server)).unwrap_or_default();
        let line = Line { cost, ..decided.line() };
        let line = match result {
            Ok(executed) if executed.status.success() => {
                let mut line = decided.line_of_success(line, stages, executed, self.lines_from_below());
                match line.cache {
                    Some(Cache::Hit) => line.cost.cache_saved_seconds = cost::saved_by_hit(request, &line.cost),
                    Some(Cache::Miss) => cost::remember(request, &line.cost),
                    Some(Cache::Unknown) | None => {}
                }
                for step in stages.iter().flat_map(|stage| &stage.steps) {
                    if let Step::Check { output, check } = step {
                        let size = check::own_code_size(output, check);
                        line.code_before += size.unpacked;
                        line.code_after += size.stored;
                    }
                }
                line
            }
            _ => Line { outcome: Outcome::Failed, reason: None, ..line },
        };
        self.write(&line);
    }

    /// `None` if the guards below had nowhere to report to.
    fn lines_from_below(&self) -> Option<Vec<Line>> {
        let mut lines = Vec::new();
        let file = File::open(self.inbox.as_ref()?.path().join(INBOX_FILE)).ok()?;
        build_log::read(BufReader::new(file), &mut |line| lines.push(line)).ok()?;
        Some(lines)
    }

    /// A record that cannot be written must not fail the build.
    fn write(self, line: &Line) {
        let bytes = line.to_bytes();
        for (path, creates) in [(&self.record, true), (&self.report, false)] {
            let Some(path) = path else { continue };
            // Windows locks only a file that is open for reading too.
            let file = File::options().append(true).read(cfg!(windows)).create(creates).open(path);
            match file.and_then(|file| build_log::append(file, &bytes)) {
                Err(error) if creates || error.kind() != io::ErrorKind::NotFound => {
                    message::warning(format_args!(
                        "this command is missing from the record {}: {error}",
                        os::show(path)
                    ));
                }
                _ => {}
            }
        }
    }
}

impl Decided<'_> {
    /// The line for a command that is passed on.
    fn line(self) -> Line {
        let call = &self.request.invocation;
        let is_compile = call.compiles_hip() && call.phase() >= Phase::Object;
        let reason = match &self.plan.remarks.treatment {
            Treatment::StandsBack(reason) => reason,
            Treatment::Neither(reason) if is_compile => reason,
            _ if call.compiles_hip() => "it makes no object from its HIP source",
            _ => "it compiles no HIP source",
        };
        Line {
            schema: build_log::SCHEMA,
            kind: if is_compile { Kind::HipCompile } else { Kind::Other },
            outcome: Outcome::PassedOn,
            reason: Some(reason.to_owned()),
            compiler: os::slashed(self.request.chain.compiler.as_ref()),
            folder: std::env::current_dir().map(|dir| os::slashed(&dir)).unwrap_or_default(),
            outputs: call.outputs().iter().map(|path| os::slashed(path)).collect(),
            cache: None,
            parts: 0,
            cached_parts: 0,
            remote_parts: 0,
            not_remote: self.plan.remarks.not_remote.clone(),
            not_split: self.plan.remarks.not_split.filter(|_| is_compile).map(str::to_owned),
            code_before: 0,
            code_after: 0,
            headers_gained: None,
            cost: Cost::default(),
            twins: if is_compile { twins::note(self.request, &self.plan.remarks) } else { TwinsNote::default() },
        }
    }

    fn line_of_success(self, mut line: Line, stages: &[Stage], executed: &Executed, below: Option<Vec<Line>>) -> Line {
        match (&self.plan.remarks.treatment, line.kind) {
            (Treatment::Compresses, kind) => {
                line.kind = if kind == Kind::HipCompile { kind } else { Kind::DeviceLink };
                line.reason = None;
            }
            (Treatment::WritesDepfileOnly(reason), Kind::HipCompile) => line.reason = Some(reason.clone()),
            _ => return self.with_cache(line, stages, executed, below),
        }
        line.outcome = Outcome::Guarded;
        let clang_writes_none = self.toolchain.probe.identity.has(Quirk::NoDeviceOnlyDepfile)
            && self.request.invocation.side() == Side::Device;
        line.headers_gained =
            executed.headers.map(|headers| if clang_writes_none { headers.all } else { headers.beyond_last_job });
        self.with_cache(line, stages, executed, below)
    }

    /// Adds what the guards below tell of caches and parts.
    fn with_cache(self, mut line: Line, stages: &[Stage], executed: &Executed, below: Option<Vec<Line>>) -> Line {
        if line.kind != Kind::HipCompile {
            return line;
        }
        let split = stages.iter().flat_map(|stage| &stage.steps).find_map(|step| match step {
            Step::Split(split) => Some(split),
            _ => None,
        });
        let has_cache = cache::has_cache(self.request, self.toolchain);
        line.not_remote = line.not_remote.or(executed.parts.remote.not_remote.clone());
        match (split, Route::of(self.request, self.toolchain), below) {
            (_, Route::Ccache, Some(below)) => take_from_callback(&mut line, below),
            (Some(split), _, _) if executed.parts.not_split.is_some() => {
                let (settings, reason) = (&self.request.settings, executed.parts.not_split.map(str::to_owned));
                line.twins
                    .not_twins
                    .extend(reason.clone().filter(|_| split.gpus.iter().any(|gpu| gpu.twin_of.is_some())));
                line.not_split = reason.filter(|_| settings.split == Splitting::On);
            }
            (Some(split), _, below) => {
                account::add_to_line(&mut line, split, &executed.parts, &below.unwrap_or_default());
                if self.request.settings.split == Splitting::Off {
                    line.parts = 0;
                }
                if has_cache && line.cached_parts == 0 {
                    line.cache = Some(Cache::Unknown);
                }
            }
            (None, Route::Ccache | Route::Opaque, _) if has_cache => line.cache = Some(Cache::Unknown),
            (None, _, _) => {}
        }
        line
    }
}

/// ccache calls a second guard unless it has the result.
fn take_from_callback(line: &mut Line, below: Vec<Line>) {
    match below.into_iter().rfind(|other| other.kind == Kind::HipCompile) {
        None => line.cache = Some(Cache::Hit),
        Some(callback) => {
            line.cache = Some(Cache::Miss);
            line.parts = callback.parts;
            line.cached_parts = callback.cached_parts;
            line.remote_parts = callback.remote_parts;
            line.not_remote = callback.not_remote;
            line.not_split = callback.not_split;
            line.headers_gained = callback.headers_gained;
            line.twins = callback.twins;
            let Cost { wall_seconds, cpu_seconds, peak_memory, .. } = line.cost;
            line.cost = Cost { wall_seconds, cpu_seconds, peak_memory, ..callback.cost };
        }
    }
}
