//! Plans the parts of a split compile. Pure.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use bstr::ByteSlice;

use super::driver_jobs::{Bundling, DriverJobs};
use super::{HOST_STUB_FILE, SplitDir};
use crate::support::os;
use crate::wrapper::args::{Arg, Chain, LauncherKind, OptionRole, Phase};
use crate::wrapper::cache::{Route, outer};
use crate::wrapper::check::Check;
use crate::wrapper::compress::{self, CompressPlan};
use crate::wrapper::depfile::syntax::DepName;
use crate::wrapper::depfile::{self, DepPass, Depfile};
use crate::wrapper::handoff::{self, Handoff};
use crate::wrapper::plan::{Stage, Step};
use crate::wrapper::process::{Command, EnvChange, TemporaryFiles};
use crate::wrapper::remote::note;
use crate::wrapper::request::{Caller, Request};
use crate::wrapper::settings::{Compress, JobLimit, Settings, Twinning};
use crate::wrapper::toolchain::Toolchain;
use crate::wrapper::{check, compile, preprocess, unit_id};

/// The host's code is the same for every list of GPUs. Its job always names this one, so that a cache sees that too.
const ARCH_FOR_THE_HOST: &str = "gfx906";

/// One compile as several jobs, whose results make a plain bundle, or an object that holds one.
#[derive(Debug)]
pub struct SplitCompile {
    /// In the order in which clang would compile them.
    pub gpus: Vec<GpuPart>,
    /// `None` for a device-only compile.
    pub host: Option<SplitPart>,
    /// The user's own command, for when a part fails through no fault of the source.
    pub whole: SplitPart,
    pub bundling: Bundling,
    /// A temporary file for the bundle, and the check that compresses it there while the host's part still runs.
    pub early_check: Option<(PathBuf, Check)>,
    /// What the driver says about the whole command, line by line.
    pub warnings: Vec<Vec<u8>>,
    pub jobs: JobLimit,
    /// Whether the parts are sent to a server, and so all start at once.
    pub is_remote: bool,
    /// Whether the twins are compiled too, and compared with what would have been written.
    pub checks_twins: bool,
    /// When the source was first read, if that was in the search for twins.
    pub read_since: Option<SystemTime>,
    /// The source, for messages.
    pub unit: PathBuf,
    pub output: PathBuf,
    /// The depfile that waits for what the parts' passes find.
    pub depfile: Option<Arc<Depfile>>,
}

impl SplitCompile {
    /// Those that are run, in the order in which clang would run them.
    pub fn parts(&self) -> impl Iterator<Item = &SplitPart> {
        self.gpus.iter().filter(|gpu| self.compiles(gpu)).map(|gpu| &gpu.part).chain(&self.host)
    }

    /// The parts of every GPU, twin or not, and then the host's.
    pub fn all_parts(&self) -> impl Iterator<Item = &SplitPart> {
        self.gpus.iter().map(|gpu| &gpu.part).chain(&self.host)
    }

    pub fn is_for_host(&self, part: &SplitPart) -> bool {
        self.host.as_ref().is_some_and(|host| host.output == part.output)
    }

    pub fn compiles(&self, gpu: &GpuPart) -> bool {
        gpu.twin_of.is_none() || self.checks_twins
    }
}

#[derive(Debug)]
pub struct GpuPart {
    pub arch: String,
    /// It writes a code object, or under [`Bundling::LinkerWrapper`] a host object that holds one.
    pub part: SplitPart,
    /// The index of the GPU whose code it has, if it is a twin.
    pub twin_of: Option<usize>,
}

/// One job of a split compile, and the temporary files that it writes.
#[derive(Debug)]
pub struct SplitPart {
    pub command: Command,
    pub output: PathBuf,
    /// `None` if no depfile is asked for.
    pub headers: Option<PartHeaders>,
    /// Takes its diagnostics.
    pub log: PathBuf,
}

impl SplitPart {
    pub fn pass(&self) -> Option<&Command> {
        if let Some(PartHeaders::ByPass(pass)) = &self.headers { Some(pass) } else { None }
    }
}

/// How the files that a part reads become known.
#[derive(Debug)]
pub enum PartHeaders {
    /// Its guard writes this depfile, which a cache stores with the output.
    InDepfile(PathBuf),
    /// By this pass. It waits until every compile has started, when a core is likely to be idle.
    ByPass(Box<Command>),
    /// The search for twins has found them.
    Known(Vec<DepName>),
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
    /// The parts and their assembly; then the check of the output, which compresses what is plain, and the depfile.
    pub fn stages(&self, compression: &CompressPlan, depfile: Option<Depfile>) -> Vec<Stage> {
        let outputs = compile::file_outputs(&self.request.invocation);
        let depfile = depfile.map(Arc::new);
        let mut afterwards = check::steps(compression.check.as_ref(), &outputs);
        afterwards.extend(unit_id::sharing_steps(&self.request.invocation, &outputs));
        afterwards.extend(depfile.clone().map(Step::WriteDepfile));
        let output = outputs.into_iter().next().unwrap_or_default();
        let early_check = compression.check.clone().filter(|_| self.driver_jobs.host.is_some());
        let split = SplitCompile {
            gpus: self.driver_jobs.gpus.iter().enumerate().map(|(index, gpu)| self.gpu(index, &gpu.arch)).collect(),
            host: self.host(),
            whole: self.job("whole", output.clone(), self.own_depfile("whole"), |_| false, Vec::new()),
            bundling: self.driver_jobs.bundling.clone(),
            early_check: early_check.map(|check| (self.split_dir.file("bundle"), check)),
            warnings: self.driver_jobs.warnings.clone(),
            jobs: self.request.settings.jobs_for_parts(),
            is_remote: self.request.remote.recc().is_some(),
            checks_twins: self.request.settings.twins == Twinning::Check,
            read_since: self.split_dir.twins.as_ref().and_then(|twins| twins.read_since),
            unit: self.request.invocation.inputs.iter().map(|source| source.path.clone()).next().unwrap_or_default(),
            output,
            depfile,
        };
        vec![Stage::in_turn(vec![Step::Split(Box::new(split))]), Stage::in_turn(afterwards)]
    }

    fn gpu(&self, index: usize, arch: &str) -> GpuPart {
        let (options, host_stub): (&[&str], _) = match self.driver_jobs.bundling {
            Bundling::Bundler { .. } => (&["--cuda-device-only", "--no-gpu-bundle-output"], None),
            Bundling::LinkerWrapper => (&[], Some(self.split_dir.file(HOST_STUB_FILE))),
        };
        let mut part = self.part(&index.to_string(), Some(arch), self.gnu_options(options));
        part.command.env.extend(Handoff { host_stub, ..Handoff::default() }.set());
        let twins = self.split_dir.twins.as_ref();
        if let Some(files) = twins.and_then(|twins| twins.files_read.get(&index)) {
            part.headers = Some(PartHeaders::Known(files.clone()));
        }
        GpuPart { arch: arch.to_owned(), part, twin_of: twins.and_then(|twins| twins.source_of(index)) }
    }

    /// It embeds an empty file, in whose place the bundle is put afterwards.
    fn host(&self) -> Option<SplitPart> {
        let host = self.driver_jobs.host.as_ref()?;
        let mut for_cc1 = vec![host.embed_option.into(), os::NULL_DEVICE.into()];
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
            _ => false,
        };
        added.extend(only_arch(arch.unwrap_or(ARCH_FOR_THE_HOST)));
        added.extend(self.unit_id_option().filter(|_| !call.has(OptionRole::UnitId)));
        // The driver has judged the whole command. Each part would call the other side's options unused.
        added.extend(["-Qunused-arguments", "-c", "-o"].map(OsString::from));
        added.push(output.clone().into());
        let is_about_colour =
            |word: &OsString| os::bytes(word).starts_with(b"-f") && os::bytes(word).contains_str("color");
        if split_dir.shows_colour && !call.line.words.iter().any(is_about_colour) {
            added.push("-fcolor-diagnostics".into());
        }
        let mut part = self.job(name, output, self.headers(name, arch), drop, added);
        if let Some(recc) = request.remote.recc().cloned() {
            let remote_note = Some(note::path_for(&part.output));
            part.command.env.extend(Handoff { recc: Some(recc), remote_note, ..Handoff::default() }.set());
        }
        part
    }

    fn headers(&self, name: &str, arch: Option<&str>) -> Option<PartHeaders> {
        let SplitPlanner { request, toolchain, .. } = self;
        let is_direct = Route::of(request, toolchain) == Route::Direct && self.cache_that_called_back().is_empty();
        // A part that is sent finds its files anyway.
        let needs_pass = is_direct && request.remote.recc().is_none();
        let (DepPass::Run(headers), [source], true) = (self.pass, &request.invocation.inputs[..], needs_pass) else {
            return self.own_depfile(name);
        };
        let side = if arch.is_some() { "--cuda-device-only" } else { "--cuda-host-only" };
        let mut extra = toolchain.locating_options();
        extra.extend(only_arch(arch.unwrap_or(ARCH_FOR_THE_HOST)).into_iter().chain([side.into()]));
        Some(PartHeaders::ByPass(Box::new(preprocess::depfile_pass(request, source, headers, &extra))))
    }

    fn own_depfile(&self, name: &str) -> Option<PartHeaders> {
        matches!(self.pass, DepPass::Run(_)).then(|| PartHeaders::InDepfile(self.split_dir.file(&format!("{name}.d"))))
    }

    /// The user's command, edited, for a second guard that compresses nothing.
    fn job(
        &self,
        name: &str,
        output: PathBuf,
        headers: Option<PartHeaders>,
        drop: impl Fn(&Arg) -> bool,
        mut added: Vec<OsString>,
    ) -> SplitPart {
        let SplitPlanner { request, split_dir, .. } = self;
        if let (DepPass::Run(kind), Some(PartHeaders::InDepfile(path))) = (self.pass, &headers) {
            added.extend(depfile::options_for_own_depfile(request.invocation.dialect, kind, path));
        }
        let drop = |arg: &Arg| drop(arg) || arg.role.is_about_depfile() || compress::is_compress_option(arg);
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
        SplitPart { command, output, headers, log: split_dir.file(&format!("{name}.log")) }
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
pub fn only_arch(arch: &str) -> [OsString; 3] {
    ["--no-offload-arch=all".into(), os::concat("--offload-arch=", arch), os::concat("--cuda-gpu-arch=", arch)]
}
