//! All that a plan knows about the machine.

use std::fs;
use std::path::{Path, PathBuf};

use super::cache;
use super::probe::Probe;
use super::rocm::{Search, THEROCK_DEVICE_LIBS};
use super::sources;
use crate::support::stamp::Stamp;
use crate::wrapper::command::Request;
use crate::wrapper::driver::{Family, LauncherKind, Role, Side};
use crate::wrapper::process::Supervisor;

/// The default is what holds for a command that is only forwarded, about which nothing is learned.
#[derive(Debug, Default)]
pub struct Toolchain {
    pub probe: Probe,
    /// Where the probe is remembered.
    probe_file: Option<PathBuf>,
    /// Device libraries that the command needs, and that clang does not find by itself.
    pub device_libs: Option<PathBuf>,
    pub compiler_stamp: Option<Stamp>,
    /// The path of this program.
    pub guard: PathBuf,
    /// A source that is a pipe, which the compile and a pass cannot both read.
    pub piped_source: Option<PathBuf>,
    /// Whether a source has an `#embed` directive. It is looked for only behind ccache.
    pub source_embeds: bool,
}

impl Toolchain {
    pub fn learn(request: &Request, supervisor: &Supervisor) -> Toolchain {
        let call = &request.invocation;
        let search = rocm_search(request);
        let remembered = cache::probe(request, &search, supervisor);
        let lacks_device_libs = remembered.probe.lacks_device_libs && needs_device_libs(request);
        Toolchain {
            probe: remembered.probe,
            probe_file: remembered.file,
            device_libs: if lacks_device_libs { find_device_libs(&search) } else { None },
            compiler_stamp: Stamp::of(Path::new(&request.chain.compiler)),
            guard: std::env::current_exe().unwrap_or_else(|_| "hipcc-guard".into()),
            piped_source: sources::first_pipe(call),
            source_embeds: request.chain.launcher_kind() == LauncherKind::Ccache && sources::any_embeds(call),
        }
    }

    /// For tests: a machine about which only this is known.
    #[cfg(test)]
    pub fn with_probe(probe: Probe) -> Toolchain {
        Toolchain { probe, ..Toolchain::default() }
    }

    /// Drops the remembered probe. If it was the cause of a failure, the next build asks again.
    pub fn forget(&self) {
        if let Some(file) = &self.probe_file {
            let _ = fs::remove_file(file);
        }
    }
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

fn find_device_libs(search: &Search) -> Option<PathBuf> {
    search.roots().map(|root| root.join(THEROCK_DEVICE_LIBS)).find(|folder| folder.join("ocml.bc").is_file())
}
