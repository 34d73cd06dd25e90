//! Turns one compile into a job for each GPU and one for the host. docs/split.md describes the result.
//!
//! Each part is a command for a second guard, so it meets the user's cache, and gets its `-M` pass, as any compile does.

use std::ffi::OsString;
use std::sync::Arc;

use bstr::ByteSlice;

use super::ccache::CACHE_FOR_PARTS_VARIABLE;
use super::compress::{self, CompressPlan};
use super::deps::{self, DepPass};
use super::route::Route;
use super::steps::{Depfile, Remarks, SplitCompile, SplitPart, Stage, Step};
use super::{clang_cl, compile, unit_id};
use crate::support::os;
use crate::wrapper::args::response::{self, Quoting};
use crate::wrapper::args::{Arg, Chain, Family, Language, LauncherKind, Phase, Role, Side, quietly};
use crate::wrapper::process::{Command, EnvChange, TemporaryFiles};
use crate::wrapper::request::{Caller, Request};
use crate::wrapper::settings::{Compress, Settings, Splitting};
use crate::wrapper::toolchain::{DriverJobs, Identity, OVERRIDE_VARIABLE, SplitDir, Toolchain};

/// The host's code is the same for every list of GPUs. Its job always names this one, so that a cache sees that too.
const ARCH_FOR_THE_HOST: &str = "gfx906";

/// Whether the command may be split, as far as can be told without asking the compiler.
pub fn is_candidate(request: &Request, toolchain: &Toolchain) -> bool {
    request.settings.split == Splitting::On && reason_by_reading(request, toolchain).is_none()
}

fn reason_by_reading(request: &Request, toolchain: &Toolchain) -> Option<&'static str> {
    let call = &request.invocation;
    let [source] = &call.inputs[..] else { return Some("the command does not have exactly one input") };
    let outputs = call.outputs();
    if !matches!(toolchain.probe.identity, Identity::Clang { .. }) {
        Some("the compiler did not say that it is clang")
    } else if source.language != Language::Hip {
        Some("the input is not a HIP source")
    } else if call.phase() < Phase::Object || call.has(Role::EmitLlvm) {
        Some("the output is text or bitcode")
    } else if call.links_host() {
        Some("the command also links")
    } else if call.side() == Side::Host || call.is_off(Role::BundleOutput) {
        Some("the output holds no bundle")
    } else if call.is_on(Role::Rdc) || call.is_on(Role::Relocatable) {
        Some("with -fgpu-rdc or -fhip-emit-relocatable, the GPU code is linked later")
    } else if call.is_on(Role::Lto) {
        Some("with -flto, the bundle goes into bitcode")
    } else if call.is_on(Role::Sycl) {
        Some("it is a SYCL compile")
    } else if call.has(Role::SideEffect) {
        Some("an option such as -save-temps or -v writes or prints more than the output")
    } else if source.is_stdin() || toolchain.has_piped_source {
        Some("the source can be read only once")
    } else if outputs.len() != 1 || os::is_stream(&outputs[0]) {
        Some("the output is not one file")
    } else if request.env.has(OVERRIDE_VARIABLE) {
        Some("CCC_OVERRIDE_OPTIONS would edit each job's command")
    } else if !request.direct_chain().launchers.is_empty() || toolchain.probe.changes_folder {
        Some("a launcher may run the compiler where the guard's temporary files are out of reach")
    } else {
        None
    }
}

/// The command that lists the jobs of the whole compile. `extra` are options that every run of the compiler needs.
pub fn job_list_command(request: &Request, extra: &[OsString]) -> Command {
    let call = &request.invocation;
    let drop = |arg: &Arg| {
        arg.role.is_about_depfile() || compress::is_compress_option(arg) || clang_cl::is_cl_output(call, arg)
    };
    let added = [clang_cl::cl_output_option(call), quietly(extra), vec!["-###".into()]].concat();
    let mut command = request.command(request.direct_chain(), drop, &added);
    command.mark_active();
    command
}

/// The workshop, if the command is to be split. Its recipe is then either good, or has not been asked for.
pub fn decide<'a>(
    request: &Request,
    toolchain: &'a Toolchain,
    pass: DepPass,
    remarks: &mut Remarks,
) -> Option<&'a SplitDir> {
    if request.settings.split == Splitting::Off {
        return None;
    }
    match workshop(request, toolchain, pass) {
        Ok(workshop) => {
            remarks.reason("split: each GPU's code, and any for the host, is compiled and cached by itself");
            Some(workshop)
        }
        Err(reason) => {
            remarks.reason(format!("not split: {reason}"));
            None
        }
    }
}

fn workshop<'a>(request: &Request, toolchain: &'a Toolchain, pass: DepPass) -> Result<&'a SplitDir, &'static str> {
    let call = &request.invocation;
    if let Some(reason) = reason_by_reading(request, toolchain) {
        return Err(reason);
    }
    match pass {
        DepPass::Run(_) => {}
        DepPass::Skip(_) if !call.args.iter().any(|arg| arg.role.is_about_depfile()) => {}
        DepPass::Skip(_) | DepPass::Impossible(_) => return Err("the depfile is left to clang"),
    }
    let workshop = toolchain.workshop.as_ref().ok_or("no temporary folder can be made")?;
    if let Some(recipe) = &workshop.recipe {
        let recipe = recipe.as_ref().map_err(|reason| *reason)?;
        let chooses_gpus = call.family == Family::Hipcc || call.archs().any(|arch| arch == b"native");
        if !chooses_gpus && recipe.archs.len() > call.archs().count().max(1) {
            return Err("the compiler adds GPUs that the command does not name");
        }
    }
    Ok(workshop)
}

/// All that the parts of one compile are made from.
pub struct SplitPlanner<'a> {
    pub request: &'a Request,
    pub toolchain: &'a Toolchain,
    pub workshop: &'a SplitDir,
    pub recipe: &'a DriverJobs,
    pub pass: DepPass,
}

impl SplitPlanner<'_> {
    /// The parts and their assembly; then the check of the output, which also compresses it, and the depfile.
    pub fn stages(&self, compression: &CompressPlan, depfile: Option<Depfile>) -> Vec<Stage> {
        let outputs = compile::file_outputs(&self.request.invocation);
        let depfile = depfile.map(Arc::new);
        let mut afterwards = compile::steps(compression.check.as_ref(), &outputs);
        afterwards.extend(unit_id::sharing_steps(&self.request.invocation, &outputs));
        afterwards.extend(depfile.clone().map(Step::WriteDepfile));
        let devices = self.recipe.archs.iter().enumerate().map(|(index, arch)| self.device(index, arch));
        let split = SplitCompile {
            devices: devices.collect(),
            host: self.host(),
            entry_ids: self.recipe.entry_ids.clone(),
            warnings: self.recipe.warnings.clone(),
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
        let host = self.recipe.host.as_ref()?;
        let mut for_cc1 = vec!["-fcuda-include-gpubinary".into(), self.recipe.null_device.clone()];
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
        let SplitPlanner { request, workshop, .. } = self;
        let call = &request.invocation;
        let output = workshop.file(&format!("{name}.o"));
        let own_prefix = format!("-Xarch_{}", arch.unwrap_or_default());
        let drop = |arg: &Arg| match arg.role {
            Role::Arch | Role::Output | Role::ClOutput(_) | Role::BundleOutput(_) | Role::Compiles(_) => true,
            Role::Stop(Phase::Object) => true,
            Role::ForOneArch => call.spelled(|other| other == arg).first().is_some_and(|word| *word != *own_prefix),
            role => role.is_about_depfile() || compress::is_compress_option(arg),
        };
        added.extend(only_arch(arch.unwrap_or(ARCH_FOR_THE_HOST)));
        added.extend(self.unit_id_option().filter(|_| !call.has(Role::UnitId)));
        // The driver has judged the whole command. Each part would call the other side's options unused.
        added.extend(["-Qunused-arguments", "-c", "-o"].map(OsString::from));
        added.push(output.clone().into());
        let mut depfile = None;
        if let DepPass::Run(headers) = self.pass {
            let path = depfile.insert(workshop.file(&format!("{name}.d")));
            added.extend(deps::options_for_own_depfile(call.dialect, headers, path));
        }
        let is_about_colour =
            |word: &OsString| os::bytes(word).starts_with(b"-f") && os::bytes(word).contains_str("color");
        if workshop.shows_colour && !call.line.words.iter().any(is_about_colour) {
            added.push("-fcolor-diagnostics".into());
        }
        let mut command = request.command(self.chain(), drop, &added);
        command.env.push(EnvChange::set(Command::PART_VARIABLE, "1"));
        command.env.extend([Command::ACTIVE_VARIABLE, "UNCACHED_ERR_FD"].map(EnvChange::remove));
        command.env.extend(compress::VARIABLES.iter().filter(|name| request.env.has(name)).map(EnvChange::remove));
        if !self.cache_that_called_back().is_empty() {
            // ccache sets this for the compiler that it runs.
            command.env.push(EnvChange::remove("CCACHE_DISABLE"));
        }
        // A server that a launcher starts must not inherit a folder that is about to go.
        if request.chain.launcher_kind() != LauncherKind::Opaque {
            command.temporary_files = TemporaryFiles::WithTheGuards;
        }
        SplitPart { command, output, depfile, log: workshop.file(&format!("{name}.log")) }
    }

    /// A second guard, and behind it the user's launchers and compiler.
    fn chain(&self) -> Chain {
        let request = self.request;
        let mut launchers = request.second_guard(&Settings { compress: Compress::Off, ..Settings::default() });
        match self.cache_that_called_back() {
            cache if !cache.is_empty() => launchers.extend(cache),
            _ if matches!(Route::of(request, self.toolchain), Route::AroundCaches(_)) => {
                launchers.extend(request.chain.without_caches().launchers);
            }
            _ => launchers.extend_from_slice(&request.chain.launchers),
        }
        request.chain.behind(launchers)
    }

    /// The ccache that has missed the whole result and called this guard, with its own options; empty if none has.
    fn cache_that_called_back(&self) -> Vec<OsString> {
        match (self.request.caller, self.request.env.get(CACHE_FOR_PARTS_VARIABLE)) {
            (Caller::CcacheCallback, Some(words)) => {
                response::split(os::bytes(words), Quoting::Gnu).into_iter().map(os::from_bytes).collect()
            }
            _ => Vec::new(),
        }
    }

    /// `None` if the user wants no id.
    fn unit_id_option(&self) -> Option<OsString> {
        let is_given = self.request.invocation.has(Role::UnitId);
        let id = if is_given { self.recipe.unit_id.clone()? } else { self.workshop.unit_id.clone().into() };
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
