//! Learns from the machine which compiler and ROCm a command uses, and what that compiler would do with it.

pub mod hipcc;
mod job_list;
pub mod locate;
mod probe;
pub mod rocm;
mod script;
pub mod shim_dir;

use std::fs;
use std::path::{Path, PathBuf};

pub use self::job_list::{JobList, ListedJob, OVERRIDE_VARIABLE, may_hide_hip};
pub use self::probe::{Identity, OffloadDriver, Probe, forget_probe};
use self::rocm::{Search, THEROCK_DEVICE_LIBS};
use super::args::{Family, Invocation, Language, Role, Side};
use super::cache::key::Unit;
use super::preprocess::Preprocessed;
use super::process::Supervisor;
use super::request::Request;
use super::split::SplitDir;
use crate::support::os;
use crate::support::stamp::Stamp;

/// The default is what holds for a command that is only forwarded, about which nothing is learned.
#[derive(Debug, Default)]
pub struct Toolchain {
    pub probe: Probe,
    /// The command's own jobs, if there was a reason to ask for them.
    pub jobs: Option<JobList>,
    /// Learned only if a cache may be at work.
    pub unit: Unit,
    /// Device libraries that the command needs, and that clang does not find by itself.
    pub device_libs: Option<PathBuf>,
    pub compiler_stamp: Option<Stamp>,
    /// Whether a source is a pipe, which the compile and a pass cannot both read.
    pub has_piped_source: bool,
    /// Learned only if a cache needs it. `Err` says why no key can be made from it.
    pub preprocessed: Option<Result<Preprocessed, &'static str>>,
    /// Set up only for a command that may be split.
    pub workshop: Option<SplitDir>,
}

impl Toolchain {
    /// Also corrects the request's reading of its command.
    pub fn learn(request: &mut Request, supervisor: &Supervisor) -> Toolchain {
        let probe = probe::recall_or_run(request, &rocm_search(request), supervisor);
        let jobs = job_list::correct_reading(request, &probe, supervisor);
        let call = &request.invocation;
        let lacks_device_libs = probe.lacks_device_libs && needs_device_libs(request);
        Toolchain {
            jobs,
            unit: if probe.finds_cache_in(request) {
                Unit::of(request, probe.hip_root.as_deref())
            } else {
                Unit::default()
            },
            device_libs: if lacks_device_libs { find_device_libs(&rocm_search(request), &probe) } else { None },
            compiler_stamp: Stamp::of(Path::new(&request.chain.compiler)),
            has_piped_source: has_piped_source(call),
            preprocessed: None,
            workshop: None,
            probe,
        }
    }
}

fn has_piped_source(call: &Invocation) -> bool {
    let is_pipe = |path: &Path| fs::metadata(path).is_ok_and(|file| !file.is_file() && !file.is_dir());
    let sources = call.inputs.iter().filter(|input| input.language != Language::Other && !input.is_stdin());
    sources.map(|input| call.resolve(&input.path)).any(|path| !os::is_null_device(&path) && is_pipe(&path))
}

fn rocm_search(request: &Request) -> Search<'_> {
    let call = &request.invocation;
    let by_option = call.values(Role::RocmRoot).rev().map(|root| call.resolve(root));
    Search {
        named: by_option.chain(request.settings.rocm.clone()).collect(),
        programs: vec![request.chain.compiler.clone().into()],
        env: &request.env,
    }
}

/// Whether the command links the device libraries, and leaves it to clang to find them.
fn needs_device_libs(request: &Request) -> bool {
    let call = &request.invocation;
    let is_given = call.has(Role::DeviceLibPath)
        || request.env.has("HIP_DEVICE_LIB_PATH")
        || (call.family == Family::Hipcc && request.env.has("DEVICE_LIB_PATH"));
    call.compiles_hip() && call.side() != Side::Host && !call.has(Role::NoDeviceLibs) && !is_given
}

fn find_device_libs(search: &Search, probe: &Probe) -> Option<PathBuf> {
    let in_root =
        search.roots().map(|root| root.join(THEROCK_DEVICE_LIBS)).find(|folder| rocm::holds_device_libs(folder));
    in_root.or_else(|| rocm::device_libs_of_clang(&which::which(probe.installed_dir.as_ref()?.join("clang")).ok()?))
}
