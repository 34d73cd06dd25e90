//! Turns one compile into a job for each GPU and one for the host. docs/wrapper.md describes the result.
//!
//! Each part is a command for a second guard, so it meets the user's cache as any compile does.
//! A compile with [twins] has parts even if splitting is off.

pub mod account;
mod assemble;
mod driver_jobs;
mod execute;
pub mod host_stub;
mod parts;

use std::fs;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

pub use self::assemble::code_object_in;
use self::driver_jobs::DriverJobs;
pub use self::driver_jobs::GpuJobs;
pub use self::execute::{PartsOutcome, SplitOutcome, run};
pub use self::parts::{SplitCompile, SplitPlanner, only_arch};
use super::args::{Arg, Family, Language, OptionRole, Phase, Side, quietly};
use super::cache::Route;
use super::depfile::{self, DepPass};
use super::plan::{Facts, Remarks};
use super::process::{self, Command, Supervisor, pool};
use super::request::Request;
use super::settings::Splitting;
use super::toolchain::{Identity, OVERRIDE_VARIABLE, Toolchain};
use super::twins::{self, TwinSearch, Twins};
use super::{Purpose, compile, compress, unit_id};
use crate::support::os;

const HOST_STUB_FILE: &str = "stub.hip";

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
    /// `None` if they were not looked for.
    pub twins: Option<Twins>,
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
        let wants_parts = request.settings.split == Splitting::On || twins::are_possible(request);
        if !wants_parts || reason_by_reading(request, toolchain).is_some() {
            return None;
        }
        // ccache is first asked for the whole result. A hit must be quick, so the jobs are left to its call back.
        let lists_jobs = purpose == Purpose::Explain || Route::of(request, toolchain) != Route::Ccache;
        let list_jobs = || DriverJobs::read(&process::ask(supervisor, &job_list_command(request, toolchain)));
        let dir = process::temporary_dir(supervisor)?;
        fs::write(dir.path().join(HOST_STUB_FILE), host_stub::SOURCE).ok()?;
        let is_plain_terminal = request.env.has("NO_COLOR") || request.env.text("TERM") == Some("dumb");
        let mut split_dir = SplitDir {
            dir,
            driver_jobs: lists_jobs.then(list_jobs),
            unit_id: if lists_jobs { unit_id::for_split(request) } else { String::new() },
            shows_colour: io::stderr().is_terminal() && !is_plain_terminal,
            has_jobserver: match purpose {
                Purpose::Run => supervisor.jobserver().is_some(),
                Purpose::Explain => pool::names_open_jobserver(),
            },
            twins: None,
        };
        let pass = depfile::wanted(request, toolchain);
        if let Some(Ok(DriverJobs { gpus, .. })) = &split_dir.driver_jobs
            && twins::are_possible(request)
            && usable_dir(request, toolchain, Some(&split_dir), pass).is_ok()
        {
            let search = TwinSearch { request, toolchain, gpus, pass, dir: split_dir.dir.path(), supervisor };
            split_dir.twins = Some(search.run());
        }
        Some(split_dir)
    }

    fn has_twins(&self) -> bool {
        self.twins.as_ref().is_some_and(|twins| !twins.sets.is_empty())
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

/// The directory for the parts, if the command is to have any. Its jobs are then either good, or have not been asked
/// for.
pub fn decide<'a>(request: &Request, facts: &'a Facts, pass: DepPass, remarks: &mut Remarks) -> Option<&'a SplitDir> {
    let usable = usable_dir(request, &facts.toolchain, facts.split_dir.as_ref(), pass);
    let splits = request.settings.split == Splitting::On;
    match usable {
        _ if !splits => {}
        Ok(_) => remarks.reason("split: each GPU's code, and any for the host, is compiled and cached by itself"),
        Err(reason) => {
            remarks.reason(format!("not split: {reason}"));
            remarks.not_split = Some(reason);
        }
    }
    let found = |dir: &'a SplitDir| Some((dir.twins.as_ref()?, &dir.driver_jobs.as_ref()?.as_ref().ok()?.gpus[..]));
    twins::explain(request, usable.map(found), remarks);
    usable.ok().filter(|split_dir| splits || split_dir.has_twins())
}

/// Whether [`decide`] will give the command parts.
pub fn will_have_parts(request: &Request, toolchain: &Toolchain, split_dir: Option<&SplitDir>) -> bool {
    split_dir.is_some_and(|split_dir| request.settings.split == Splitting::On || split_dir.has_twins())
        && obstacle(request, toolchain, split_dir).is_none()
}

/// Why the command cannot have parts, whatever the settings.
pub fn obstacle(request: &Request, toolchain: &Toolchain, split_dir: Option<&SplitDir>) -> Option<&'static str> {
    usable_dir(request, toolchain, split_dir, depfile::wanted(request, toolchain)).err()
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
        let chooses_gpus = call.family == Family::Hipcc || call.asks_for_native_gpus();
        if !chooses_gpus && driver_jobs.gpus.len() > call.archs().count().max(1) {
            return Err("the compiler adds GPUs that the command does not name");
        }
    }
    Ok(split_dir)
}
