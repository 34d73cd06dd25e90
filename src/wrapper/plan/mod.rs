//! Decides what to run. Everything here is a pure function of a [`Request`] and a [`Toolchain`].

mod ccache;
mod compress;
mod deps;
mod display;

use std::ffi::OsString;
use std::path::PathBuf;

pub use ccache::{REENTRY, SAVED_PREFIX, is_key_flag};
pub use compress::{Check, LinkInputs};
pub use deps::Depfile;

use crate::support::env::Env;
use crate::support::os;
use crate::wrapper::driver::response::Quoting;
use crate::wrapper::driver::{Arg, Chain, Family, Front, Invocation, Phase, Piece, Role, Side};
use crate::wrapper::settings::Settings;
use crate::wrapper::toolchain::{Identity, Toolchain};

/// Set for everything that a working guard runs, so that a second guard below it stands back.
const ACTIVE: &str = "HIPCC_GUARD_ACTIVE";

/// A call of the wrapper, with all that was read to understand it.
#[derive(Debug)]
pub struct Request {
    pub chain: Chain,
    pub invocation: Invocation,
    pub settings: Settings,
    pub env: Env,
    /// Whether ccache called back, on behalf of a guard in front of it.
    pub reentered: bool,
}

#[derive(Debug)]
pub struct Plan {
    /// Why, for `explain` and the log.
    pub reasons: Vec<String>,
    /// What the user must hear in any case.
    pub notices: Vec<String>,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    /// Become the compiler.
    Forward(Command),
    Refuse(String),
    Compile(Box<Job>),
    /// `-M`: print the pass's rules, or run `bare` if that would say the same.
    List {
        depfiles: Vec<Depfile>,
        bare: Command,
        bare_is_silent: bool,
    },
}

#[derive(Debug)]
pub struct Job {
    pub command: Command,
    /// To run instead if a bundle turns out too large for version 2.
    pub as_version_3: Option<Command>,
    pub depfiles: Vec<Depfile>,
    pub check: Option<Check>,
    /// Checked after success, and removed after anything else.
    pub outputs: Vec<PathBuf>,
    /// Text to append to the preprocessor's output, which is in that file or else on stdout.
    pub trailer: Option<(Option<PathBuf>, String)>,
}

/// A variable to set, or with `None` to remove.
pub type EnvChange = (String, Option<OsString>);

#[derive(Clone, Debug)]
pub struct Command {
    pub chain: Chain,
    pub args: Vec<Piece>,
    pub env: Vec<EnvChange>,
    pub quoting: Quoting,
    pub reads_stdin: bool,
}

impl Command {
    pub fn mark_active(&mut self) {
        self.env.push(set(ACTIVE, "1"));
    }
}

impl Request {
    /// Whether planning may do more than forward the command, and so needs a [`Toolchain`].
    pub fn is_of_interest(&self) -> bool {
        self.hands_off().is_none()
            && (self.invocation.compiles_hip() || compress::may_apply(self) || ccache::is_asking_for_key(self))
    }

    /// Whether the plan depends on what the compiler can do.
    pub fn needs_probe(&self) -> bool {
        compress::may_apply(self) || deps::wanted(self).is_ok()
    }

    pub fn needs_device_libs(&self) -> bool {
        let call: &Invocation = &self.invocation;
        let given: bool = call.has(Role::DeviceLibPath)
            || self.env.has("HIP_DEVICE_LIB_PATH")
            || (call.family == Family::Hipcc && self.env.has("DEVICE_LIB_PATH"));
        call.compiles_hip() && call.side() != Side::Host && !call.has(Role::NoDeviceLibs) && !given
    }

    fn hands_off(&self) -> Option<String> {
        let call: &Invocation = &self.invocation;
        let nvidia: bool = matches!(self.env.text("HIP_PLATFORM"), Some("nvidia" | "nvcc"));
        let reason: &str = match call.family {
            _ if self.env.has(ACTIVE) && !self.reentered => "another guard is already in charge of this command",
            _ if call.puzzle.is_some() => return call.puzzle.clone(),
            _ if call.phase() == Phase::Query => "the command only asks the compiler a question",
            Family::Foreign => "the compiler is not clang",
            Family::Hipcc if nvidia => "under HIP_PLATFORM=nvidia, hipcc runs nvcc",
            _ => return None,
        };
        Some(reason.to_owned())
    }

    /// Every command starts from this: the user's own, less what `drop` picks, plus `added`.
    pub fn command(&self, chain: Chain, drop: impl Fn(&Arg) -> bool, added: &[OsString]) -> Command {
        let call: &Invocation = &self.invocation;
        let rocm = self.settings.rocm.iter().map(|root| set("ROCM_PATH", root));
        Command {
            chain,
            args: call.edited(drop, added),
            env: rocm.collect(),
            quoting: call.line.quoting,
            reads_stdin: call.inputs.iter().any(|input| input.is_stdin()),
        }
    }

    fn untouched(&self) -> Command {
        self.command(self.chain.clone(), |_| false, &[])
    }
}

fn set(name: &str, value: impl Into<OsString>) -> EnvChange {
    (name.to_owned(), Some(value.into()))
}

/// Collects the reasons and notices of one plan.
#[derive(Default)]
struct Log {
    reasons: Vec<String>,
    notices: Vec<String>,
}

pub fn plan(request: &Request, toolchain: &Toolchain) -> Plan {
    let mut log = Log::default();
    let action: Action = decide(request, toolchain, &mut log);
    Plan { reasons: log.reasons, notices: log.notices, action }
}

fn decide(request: &Request, toolchain: &Toolchain, log: &mut Log) -> Action {
    let call: &Invocation = &request.invocation;
    let foreign = || (toolchain.probe.identity == Identity::Foreign).then(|| "the compiler is not clang".to_owned());
    if let Some(reason) = request.hands_off().or_else(foreign) {
        if call.over_limits {
            log.notices.push(format!("{reason}, so this command is not guarded"));
        }
        log.reasons.push(format!("untouched: {reason}"));
        return Action::Forward(request.untouched());
    }
    let device_libs: Vec<OsString> = device_lib_flag(toolchain, log).into_iter().collect();
    if ccache::is_asking_for_key(request) {
        return ccache::answer_with_key(request, toolchain, &device_libs, log);
    }
    let compression: compress::Compression = match compress::decide(request, toolchain, log) {
        Ok(compression) => compression,
        Err(refusal) => return Action::Refuse(refusal),
    };
    let depfiles: Vec<Depfile> = deps::decide(request, toolchain, &device_libs, log);
    if !call.compiles_hip() && compression.check.is_none() {
        return Action::Forward(request.untouched());
    }
    if call.phase() == Phase::ListDeps && !depfiles.is_empty() {
        let bare: Command = request.command(request.chain.clone(), |_| false, &quietly(&device_libs));
        return Action::List { depfiles, bare, bare_is_silent: call.side() == Side::Device };
    }
    ccache::notice_if_in_front(request, log);
    let job: Job = compile(request, toolchain, &compression, depfiles, &device_libs);
    let through_ccache: bool = front(request, toolchain) == Front::Ccache && call.compiles_hip() && is_cacheable(call);
    let job: Job =
        if through_ccache { ccache::route(request, toolchain, job, &compression, &device_libs, log) } else { job };
    Action::Compile(Box::new(job))
}

fn compile(
    request: &Request,
    toolchain: &Toolchain,
    compression: &compress::Compression,
    depfiles: Vec<Depfile>,
    device_libs: &[OsString],
) -> Job {
    let call: &Invocation = &request.invocation;
    let chain: Chain = if compression.bypasses_launchers { request.chain.direct() } else { request.chain.clone() };
    let withholds: bool = front(request, toolchain) == Front::Opaque
        && compression.check.is_some()
        && !compression.bypasses_launchers
        && is_cacheable(call);
    let drop = |arg: &Arg| {
        (!depfiles.is_empty() && deps::is_dep_option(arg)) || (withholds && compress::is_compress_option(arg))
    };
    let mut command: Command = request.command(chain, drop, &quietly(&[&compression.flags, device_libs].concat()));
    command.env.extend(compression.env.iter().cloned());
    if withholds {
        command.env.extend(compress::without_compress_variables(request));
    }
    if call.compiles_hip() && request.chain.launchers.iter().any(|word| os::program_name(word) == "sccache") {
        // Its preprocessor cache does not record every header of a HIP compile.
        command.env.push(set("SCCACHE_DIRECT", "false"));
    }
    let is_working: bool = compression.check.is_some() || !depfiles.is_empty();
    if is_working {
        command.mark_active();
    }
    let as_version_3: Option<Command> = compress::as_version_3(&command);
    let outputs: Vec<PathBuf> = if is_working { removable_outputs(call) } else { Vec::new() };
    Job { command, as_version_3, depfiles, check: compression.check.clone(), outputs, trailer: None }
}

/// What stands between the guard and clang, as far as this command is concerned.
fn front(request: &Request, toolchain: &Toolchain) -> Front {
    match request.chain.front() {
        _ if toolchain.probe.hides_ccache => Front::Opaque,
        // ccache's clang-cl support has no room for GNU-style depfile options.
        Front::Ccache if request.invocation.cl => Front::Opaque,
        front => front,
    }
}

/// Whether a cache might preprocess the command and store its result.
fn is_cacheable(call: &Invocation) -> bool {
    call.phase() > Phase::Preprocess && !call.links_host()
}

fn removable_outputs(call: &Invocation) -> Vec<PathBuf> {
    let is_input = |path: &PathBuf| call.inputs.iter().any(|input| call.resolve(&input.path) == *path);
    call.outputs().into_iter().filter(|path| !os::is_stream(path) && !is_input(path)).collect()
}

fn device_lib_flag(toolchain: &Toolchain, log: &mut Log) -> Option<OsString> {
    let folder: &PathBuf = toolchain.device_libs.as_ref().filter(|_| toolchain.probe.lacks_device_libs)?;
    log.reasons.push(format!("device libraries: clang finds none, and they are in {}", os::show(folder)));
    Some(os::concat("--rocm-device-lib-path=", folder))
}

/// Wraps flags so that clang cannot warn that they are unused.
fn quietly(flags: &[OsString]) -> Vec<OsString> {
    if flags.is_empty() {
        return Vec::new();
    }
    [&["--start-no-unused-arguments".into()], flags, &["--end-no-unused-arguments".into()]].concat()
}
