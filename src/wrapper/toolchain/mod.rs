//! Learns from the machine which compiler and ROCm a command uses, and what that compiler would do with it.

pub mod hipcc;
mod job_list;
pub mod locate;
mod probe;
pub mod quirks;
pub mod rocm;
mod script;
pub mod shim_dir;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

pub use self::job_list::{JobList, ListedJob, OVERRIDE_VARIABLE, may_hide_hip};
pub use self::probe::{Identity, OffloadDriver, Probe, forget_probe, installation_options};
use self::rocm::{Search, THEROCK_DEVICE_LIBS};
use super::args::{ArgOrigin, Family, Invocation, Language, OptionRole, Side};
use super::process::Supervisor;
use super::request::Request;
use crate::support::os;
use crate::support::stamp::Stamp;

/// The compiler and the ROCm of one command.
#[derive(Debug, Default)]
pub struct Toolchain {
    pub probe: Probe,
    /// The command's own jobs, if there was a reason to ask for them.
    pub jobs: Option<JobList>,
    /// The root that the guard's setting names, if a configuration file would win over a mere `ROCM_PATH`.
    pub overriding_root: Option<PathBuf>,
    /// Device libraries that the command needs, and that clang does not find by itself.
    pub device_libs: Option<PathBuf>,
    pub compiler_stamp: Option<Stamp>,
    /// Whether a source is a pipe, which the compile and a pass cannot both read.
    pub has_piped_source: bool,
}

impl Toolchain {
    /// Also corrects the request's reading of its command.
    pub fn learn(request: &mut Request, supervisor: &Supervisor) -> Toolchain {
        let probe = probe::recall_or_run(request, &rocm_search(request), supervisor);
        let jobs = job_list::correct_reading(request, &probe, supervisor);
        let call = &request.invocation;
        let last_root = call.args.iter().rfind(|arg| arg.role == OptionRole::RocmRoot);
        let has_configured_root = last_root.is_some_and(|arg| arg.origin == ArgOrigin::Config);
        let lacks_device_libs = probe.lacks_device_libs && needs_device_libs(request);
        Toolchain {
            jobs,
            overriding_root: request.settings.rocm.clone().filter(|_| has_configured_root),
            device_libs: if lacks_device_libs { find_device_libs(&rocm_search(request), &probe) } else { None },
            compiler_stamp: Stamp::of(Path::new(&request.chain.compiler)),
            has_piped_source: has_piped_source(call),
            probe,
        }
    }

    /// The options that lead clang to the parts of ROCm that it would not find by itself. Every run of it needs them.
    pub fn locating_options(&self) -> Vec<OsString> {
        let root = self.overriding_root.iter().map(|root| os::concat("--rocm-path=", root));
        root.chain(self.device_libs.iter().map(|dir| os::concat("--rocm-device-lib-path=", dir))).collect()
    }
}

fn has_piped_source(call: &Invocation) -> bool {
    let is_pipe = |path: &Path| fs::metadata(path).is_ok_and(|file| !file.is_file() && !file.is_dir());
    let sources = call.inputs.iter().filter(|input| input.language != Language::Other && !input.is_stdin());
    sources.map(|input| call.resolve(&input.path)).any(|path| !os::is_null_device(&path) && is_pipe(&path))
}

fn rocm_search(request: &Request) -> Search<'_> {
    let call = &request.invocation;
    let by_option = call.values(OptionRole::RocmRoot).rev().map(|root| call.resolve(root));
    Search {
        named: by_option.chain(request.settings.rocm.clone()).collect(),
        programs: vec![request.chain.compiler.clone().into()],
        env: &request.env,
    }
}

/// Whether the command links the device libraries, and leaves it to clang to find them.
fn needs_device_libs(request: &Request) -> bool {
    let call = &request.invocation;
    let is_given = call.has(OptionRole::DeviceLibPath)
        || request.env.has("HIP_DEVICE_LIB_PATH")
        || (call.family == Family::Hipcc && request.env.has("DEVICE_LIB_PATH"));
    call.compiles_hip() && call.side() != Side::Host && !call.has(OptionRole::NoDeviceLibs) && !is_given
}

fn find_device_libs(search: &Search, probe: &Probe) -> Option<PathBuf> {
    let in_root = search.roots().map(|root| root.join(THEROCK_DEVICE_LIBS)).find(|dir| rocm::holds_device_libs(dir));
    in_root.or_else(|| rocm::device_libs_of_clang(&which::which(probe.installed_dir.as_ref()?.join("clang")).ok()?))
}
