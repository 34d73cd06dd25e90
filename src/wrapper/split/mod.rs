//! Turns one compile into a job for each GPU and one for the host. docs/wrapper.md describes the result.
//!
//! Each part is a command for a second guard, so it meets the user's cache, and gets its `-M` pass, as any compile
//! does.

mod driver_jobs;

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result};
use bstr::ByteSlice;
use tempfile::TempDir;

use self::driver_jobs::DriverJobs;
use super::args::{Arg, Chain, Family, Language, LauncherKind, OptionRole, Phase, Side, quietly};
use super::cache::{Route, outer};
use super::compress::{self, CompressPlan};
use super::depfile::scan::Scanned;
use super::depfile::{self, DepPass, Depfile, syntax};
use super::handoff::{self, Handoff};
use super::plan::{Facts, Remarks, Stage, Step};
use super::process::pool::{self, Permits};
use super::process::{self, Command, EnvChange, Spawner, Supervisor, TemporaryFiles};
use super::request::{Caller, Request};
use super::settings::{Compress, JobLimit, Settings, Splitting};
use super::toolchain::quirks::EMBED_BUNDLE;
use super::toolchain::{Identity, OVERRIDE_VARIABLE, Toolchain};
use super::{Purpose, check, compile, unit_id};
use crate::binary::host_object;
use crate::gpu::bundle;
use crate::support::atomic::{self, AtomicFile};
use crate::support::os;
use crate::support::span::Span;

/// The host's code is the same for every list of GPUs. Its job always names this one, so that a cache sees that too.
const ARCH_FOR_THE_HOST: &str = "gfx906";

/// One compile as several jobs, whose results make a plain bundle, or an object that holds one.
#[derive(Debug)]
pub struct SplitCompile {
    /// In the order of the bundle.
    pub devices: Vec<SplitPart>,
    /// `None` for a device-only compile.
    pub host: Option<SplitPart>,
    /// The ids in the bundle's table: the host's, and then one for each device.
    pub entry_ids: Vec<Vec<u8>>,
    /// What the driver says about the whole command, line by line.
    pub warnings: Vec<Vec<u8>>,
    pub jobs: JobLimit,
    pub output: PathBuf,
    /// The depfile that waits for what the parts' passes find.
    pub depfile: Option<Arc<Depfile>>,
}

impl SplitCompile {
    /// In the order in which clang would run them.
    pub fn parts(&self) -> impl Iterator<Item = &SplitPart> {
        self.devices.iter().chain(&self.host)
    }
}

/// One job of a split compile, and the temporary files that it writes.
#[derive(Debug)]
pub struct SplitPart {
    pub command: Command,
    pub output: PathBuf,
    pub depfile: Option<PathBuf>,
    /// Takes its diagnostics.
    pub log: PathBuf,
}

/// The temporary directory of a split compile, and what else that needs from the machine.
#[derive(Debug)]
pub struct SplitDir {
    /// Where the parts are written. It is removed when this is dropped.
    dir: TempDir,
    /// `None` if the compiler was not asked, because a cache may have the whole result.
    pub driver_jobs: Option<Result<DriverJobs, &'static str>>,
    /// An id for the unit that is the same for any list of GPUs, and in any checkout. Empty without the jobs.
    pub unit_id: String,
    /// Whether clang would colour its diagnostics, if it had the guard's stderr.
    pub shows_colour: bool,
    pub has_jobserver: bool,
}

impl SplitDir {
    /// `None` unless the command may be split, as far as can be told without asking the compiler, and a temporary
    /// directory can be made.
    pub fn set_up(
        request: &Request,
        toolchain: &Toolchain,
        purpose: Purpose,
        supervisor: &Supervisor,
    ) -> Option<SplitDir> {
        if request.settings.split == Splitting::Off || reason_by_reading(request, toolchain).is_some() {
            return None;
        }
        // ccache is first asked for the whole result. A hit must be quick, so the jobs are left to its call back.
        let lists_jobs = purpose == Purpose::Explain || Route::of(request, toolchain) != Route::Ccache;
        let list_jobs = || DriverJobs::read(&process::ask(supervisor, &job_list_command(request, toolchain)));
        let dir = process::temporary_dir(supervisor)?;
        let is_plain_terminal = request.env.has("NO_COLOR") || request.env.text("TERM") == Some("dumb");
        Some(SplitDir {
            dir,
            driver_jobs: lists_jobs.then(list_jobs),
            unit_id: if lists_jobs { unit_id::for_split(request) } else { String::new() },
            shows_colour: io::stderr().is_terminal() && !is_plain_terminal,
            has_jobserver: match purpose {
                Purpose::Run => supervisor.jobserver().is_some(),
                Purpose::Explain => pool::names_open_jobserver(),
            },
        })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

fn reason_by_reading(request: &Request, toolchain: &Toolchain) -> Option<&'static str> {
    let call = &request.invocation;
    let [source] = &call.inputs[..] else { return Some("the command does not have exactly one input") };
    let outputs = call.outputs();
    if !matches!(toolchain.probe.identity, Identity::Clang { .. }) {
        Some("the compiler did not say that it is clang")
    } else if source.language != Language::Hip {
        Some("the input is not a HIP source")
    } else if call.phase() < Phase::Object || call.has(OptionRole::EmitLlvm) {
        Some("the output is text or bitcode")
    } else if call.links_host() {
        Some("the command also links")
    } else if call.side() == Side::Host || call.is_off(OptionRole::BundleOutput) {
        Some("the output holds no bundle")
    } else if call.is_on(OptionRole::Rdc) || call.is_on(OptionRole::Relocatable) {
        Some("with -fgpu-rdc or -fhip-emit-relocatable, the GPU code is linked later")
    } else if call.is_on(OptionRole::Lto) {
        Some("with -flto, the bundle goes into bitcode")
    } else if call.is_on(OptionRole::Sycl) {
        Some("it is a SYCL compile")
    } else if call.has(OptionRole::SideEffect) {
        Some("an option such as -save-temps or -v writes or prints more than the output")
    } else if source.is_stdin() || toolchain.has_piped_source {
        Some("the source can be read only once")
    } else if outputs.len() != 1 || os::is_stream(&outputs[0]) {
        Some("the output is not one file")
    } else if request.env.has(OVERRIDE_VARIABLE) {
        Some("CCC_OVERRIDE_OPTIONS would edit each job's command")
    } else if !request.direct_chain().launchers.is_empty() || toolchain.probe.changes_dir {
        Some("a launcher may run the compiler where the guard's temporary files are out of reach")
    } else {
        None
    }
}

/// The command that lists the jobs of the whole compile.
fn job_list_command(request: &Request, toolchain: &Toolchain) -> Command {
    let call = &request.invocation;
    let drop = |arg: &Arg| {
        arg.role.is_about_depfile() || compress::is_compress_option(arg) || compile::is_cl_output(call, arg)
    };
    let added = [compile::cl_output_option(call), quietly(&toolchain.locating_options()), vec!["-###".into()]].concat();
    let mut command = request.command(request.direct_chain(), drop, &added);
    command.mark_active();
    command
}

/// The directory for the parts, if the command is to be split. Its jobs are then either good, or have not been asked
/// for.
pub fn decide<'a>(request: &Request, facts: &'a Facts, pass: DepPass, remarks: &mut Remarks) -> Option<&'a SplitDir> {
    if request.settings.split == Splitting::Off {
        return None;
    }
    match usable_dir(request, &facts.toolchain, facts.split_dir.as_ref(), pass) {
        Ok(split_dir) => {
            remarks.reason("split: each GPU's code, and any for the host, is compiled and cached by itself");
            Some(split_dir)
        }
        Err(reason) => {
            remarks.reason(format!("not split: {reason}"));
            None
        }
    }
}

/// Whether [`decide`] will split the command.
pub fn will_split(request: &Request, toolchain: &Toolchain, split_dir: Option<&SplitDir>) -> bool {
    split_dir.is_some() && usable_dir(request, toolchain, split_dir, depfile::wanted(request, toolchain)).is_ok()
}

fn usable_dir<'a>(
    request: &Request,
    toolchain: &Toolchain,
    split_dir: Option<&'a SplitDir>,
    pass: DepPass,
) -> Result<&'a SplitDir, &'static str> {
    let call = &request.invocation;
    if let Some(reason) = reason_by_reading(request, toolchain) {
        return Err(reason);
    }
    match pass {
        DepPass::Run(_) => {}
        DepPass::Skip(_) if !call.args.iter().any(|arg| arg.role.is_about_depfile()) => {}
        DepPass::Skip(_) | DepPass::Impossible(_) => return Err("the depfile is left to clang"),
    }
    let split_dir = split_dir.ok_or("no temporary folder can be made")?;
    if let Some(driver_jobs) = &split_dir.driver_jobs {
        let driver_jobs = driver_jobs.as_ref().map_err(|reason| *reason)?;
        let chooses_gpus = call.family == Family::Hipcc || call.archs().any(|arch| arch == b"native");
        if !chooses_gpus && driver_jobs.archs.len() > call.archs().count().max(1) {
            return Err("the compiler adds GPUs that the command does not name");
        }
    }
    Ok(split_dir)
}

/// All that the parts of one compile are made from.
pub struct SplitPlanner<'a> {
    pub request: &'a Request,
    pub toolchain: &'a Toolchain,
    pub split_dir: &'a SplitDir,
    pub driver_jobs: &'a DriverJobs,
    pub pass: DepPass,
}

impl SplitPlanner<'_> {
    /// The parts and their assembly; then the check of the output, which also compresses it, and the depfile.
    pub fn stages(&self, compression: &CompressPlan, depfile: Option<Depfile>) -> Vec<Stage> {
        let outputs = compile::file_outputs(&self.request.invocation);
        let depfile = depfile.map(Arc::new);
        let mut afterwards = check::steps(compression.check.as_ref(), &outputs);
        afterwards.extend(unit_id::sharing_steps(&self.request.invocation, &outputs));
        afterwards.extend(depfile.clone().map(Step::WriteDepfile));
        let devices = self.driver_jobs.archs.iter().enumerate().map(|(index, arch)| self.device(index, arch));
        let split = SplitCompile {
            devices: devices.collect(),
            host: self.host(),
            entry_ids: self.driver_jobs.entry_ids.clone(),
            warnings: self.driver_jobs.warnings.clone(),
            jobs: self.request.settings.jobs,
            output: outputs.into_iter().next().unwrap_or_default(),
            depfile,
        };
        vec![Stage::in_turn(vec![Step::Split(Box::new(split))]), Stage::in_turn(afterwards)]
    }

    fn device(&self, index: usize, arch: &str) -> SplitPart {
        let options = self.gnu_options(&["--cuda-device-only", "--no-gpu-bundle-output"]);
        self.part(&index.to_string(), Some(arch), options)
    }

    /// It embeds an empty file, in whose place the bundle is put afterwards.
    fn host(&self) -> Option<SplitPart> {
        let host = self.driver_jobs.host.as_ref()?;
        let mut for_cc1 = vec![EMBED_BUNDLE.into(), self.driver_jobs.null_device.clone()];
        // clang 19 does not pass the id on to a host-only job.
        for_cc1.extend(self.unit_id_option());
        for_cc1.extend(host.object_name.clone());
        let mut options = self.gnu_options(&["--cuda-host-only"]);
        // sccache stores no compile with an option that it does not know after a separate `-Xclang`.
        options.extend(for_cc1.into_iter().map(|word| os::concat("-Xclang=", word)));
        Some(self.part("host", None, options))
    }

    /// The user's command for one GPU or the host, with nothing left in it that tells of the others.
    fn part(&self, name: &str, arch: Option<&str>, mut added: Vec<OsString>) -> SplitPart {
        let SplitPlanner { request, split_dir, .. } = self;
        let call = &request.invocation;
        let output = split_dir.file(&format!("{name}.o"));
        let own_prefix = format!("-Xarch_{}", arch.unwrap_or_default());
        let drop = |arg: &Arg| match arg.role {
            OptionRole::Arch
            | OptionRole::Output
            | OptionRole::ClOutput(_)
            | OptionRole::BundleOutput(_)
            | OptionRole::Compiles(_) => true,
            OptionRole::Stop(Phase::Object) => true,
            OptionRole::ForOneArch => {
                call.spelled(|other| other == arg).first().is_some_and(|word| *word != *own_prefix)
            }
            role => role.is_about_depfile() || compress::is_compress_option(arg),
        };
        added.extend(only_arch(arch.unwrap_or(ARCH_FOR_THE_HOST)));
        added.extend(self.unit_id_option().filter(|_| !call.has(OptionRole::UnitId)));
        // The driver has judged the whole command. Each part would call the other side's options unused.
        added.extend(["-Qunused-arguments", "-c", "-o"].map(OsString::from));
        added.push(output.clone().into());
        let mut depfile = None;
        if let DepPass::Run(headers) = self.pass {
            let path = depfile.insert(split_dir.file(&format!("{name}.d")));
            added.extend(depfile::options_for_own_depfile(call.dialect, headers, path));
        }
        let is_about_colour =
            |word: &OsString| os::bytes(word).starts_with(b"-f") && os::bytes(word).contains_str("color");
        if split_dir.shows_colour && !call.line.words.iter().any(is_about_colour) {
            added.push("-fcolor-diagnostics".into());
        }
        let mut command = request.command(self.chain(), drop, &added);
        command.env.extend(Handoff { is_part: true, ..Handoff::default() }.set());
        command.env.extend(Handoff::active().unset());
        command.env.push(EnvChange::remove(outer::UNCACHED_STDERR_VARIABLE));
        command.env.extend(compress::VARIABLES.iter().filter(|name| request.env.has(name)).map(EnvChange::remove));
        if !self.cache_that_called_back().is_empty() {
            // ccache sets this for the compiler that it runs.
            command.env.push(EnvChange::remove("CCACHE_DISABLE"));
        }
        // A server that a launcher starts must not inherit a directory that is about to go.
        if request.chain.launcher_kind() != LauncherKind::Opaque {
            command.temporary_files = TemporaryFiles::WithTheGuards;
        }
        SplitPart { command, output, depfile, log: split_dir.file(&format!("{name}.log")) }
    }

    /// A second guard, and behind it the user's launchers and compiler.
    fn chain(&self) -> Chain {
        let request = self.request;
        let mut launchers =
            handoff::second_guard(request, &Settings { compress: Compress::Off, ..Settings::default() });
        match self.cache_that_called_back() {
            cache if !cache.is_empty() => launchers.extend_from_slice(cache),
            _ if matches!(Route::of(request, self.toolchain), Route::AroundCaches(_)) => {
                launchers.extend(request.chain.without_caches().launchers);
            }
            _ => launchers.extend_from_slice(&request.chain.launchers),
        }
        request.chain.behind(launchers)
    }

    /// The ccache that has missed the whole result and called this guard, with its own options; empty if none has.
    fn cache_that_called_back(&self) -> &[OsString] {
        if self.request.caller == Caller::CcacheCallback { &self.request.handoff.cache_for_parts } else { &[] }
    }

    /// `None` if the user wants no id.
    fn unit_id_option(&self) -> Option<OsString> {
        let is_given = self.request.invocation.has(OptionRole::UnitId);
        let id = if is_given { self.driver_jobs.unit_id.clone()? } else { self.split_dir.unit_id.clone().into() };
        Some(os::concat("-cuid=", id))
    }

    fn gnu_options(&self, words: &[&str]) -> Vec<OsString> {
        words.iter().map(|word| self.request.invocation.dialect.spell_gnu(word)).collect()
    }
}

/// The options that replace any list of GPUs with this one. hipcc, which a script may hide, moves `--offload-arch` to
/// the front, where it is cancelled. Its other name stays in place.
fn only_arch(arch: &str) -> [OsString; 3] {
    ["--no-offload-arch=all".into(), os::concat("--offload-arch=", arch), os::concat("--cuda-gpu-arch=", arch)]
}

/// Returns the status of the part that failed first, or success once the output is written.
pub fn run(split: &SplitCompile, spawner: &Spawner, supervisor: &Supervisor, permits: &Permits) -> Result<ExitStatus> {
    let parts: Vec<(usize, &SplitPart)> = split.parts().enumerate().collect();
    let first_failure: OnceLock<usize> = OnceLock::new();
    let limit = split.jobs.limit().unwrap_or(parts.len());
    let mut outcomes = pool::run_permitted(
        &parts,
        limit,
        || permits.try_extra_job(split.jobs.limit().is_some()),
        |&(index, part)| {
            if first_failure.get().is_some() {
                return None;
            }
            let outcome = spawner.run_logged(&part.command, &part.log);
            if !outcome.as_ref().is_ok_and(ExitStatus::success) && first_failure.set(index).is_ok() {
                supervisor.cancel();
            }
            Some(outcome)
        },
    );
    let failed = first_failure.get().copied();
    let has_succeeded = |index: usize| matches!(&outcomes[index], Some(Ok(status)) if status.success());
    // clang would have stopped at the failure. What was ended early may stop in the middle of a message.
    let is_heard =
        |index: usize| failed.is_none_or(|failed| index == failed || (index < failed && has_succeeded(index)));
    print_diagnostics(split, parts.iter().filter(|(index, _)| is_heard(*index)).map(|(_, part)| *part));
    let Some(failed) = failed else { return assemble(split).map(|()| ExitStatus::default()) };
    if failed == split.devices.len() && !supervisor.is_signalled() {
        // clang removes an older object when the job that would have replaced it fails.
        let _ = fs::remove_file(&split.output);
    }
    outcomes.swap_remove(failed).context("a part was not run")?
}

/// The driver's warnings once, and then what each part has said besides those.
fn print_diagnostics<'a>(split: &SplitCompile, parts: impl Iterator<Item = &'a SplitPart>) {
    let mut text = split.warnings.concat();
    for part in parts {
        let log = fs::read(&part.log).unwrap_or_default();
        text.extend(
            log.lines_with_terminator().filter(|line| !split.warnings.iter().any(|seen| seen == line)).flatten(),
        );
    }
    let _ = io::stderr().write_all(&text);
}

fn assemble(split: &SplitCompile) -> Result<()> {
    let open = |part: &SplitPart| Span::open(&part.output).with_context(|| written_by_part(part));
    let mut code = vec![Span::zeros(0)];
    for device in &split.devices {
        code.push(open(device)?);
    }
    let bundle = bundle::write::assemble(split.entry_ids.iter().cloned().zip(code).collect());
    let content = match &split.host {
        Some(host) => host_object::embed(&open(host)?, &bundle).with_context(|| written_by_part(host))?,
        None => bundle,
    };
    let mut output = AtomicFile::create(&split.output)?;
    content.write_to(&mut output.file).with_context(|| atomic::cannot_write(&split.output))?;
    output.commit(None)
}

/// What the parts' passes have found, as if one pass had run from `started` on.
pub fn dependencies(split: &SplitCompile, started: SystemTime) -> Result<Scanned> {
    let file = split.depfile.as_ref().context("no depfile is asked for")?;
    let mut jobs = Vec::new();
    for part in split.parts() {
        let text = part.depfile.as_ref().and_then(|path| fs::read(path).ok());
        let rules = text.and_then(|text| syntax::parse(&text)).filter(|rules| !rules.is_empty());
        jobs.extend(rules.context("a part has left no whole rule").with_context(|| written_by_part(part))?);
    }
    Ok(Scanned::of(file, vec![jobs], started))
}

fn written_by_part(part: &SplitPart) -> String {
    format!("cannot use {} of a split compile (--guard-split=off compiles it whole)", os::show(&part.output))
}
