//! Asks a compiler what it is and what it can do, with a `-###` run that compiles nothing.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::jobs::Jobs;
use crate::formats::runtime::Rocm;
use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::command::{Command, EnvChange, Request};
use crate::wrapper::driver::{Arg, Family, LauncherKind, Origin, Piece, Role};
use crate::wrapper::process::{self, Supervisor};

/// The compression flags.
/// A compiler that lacks the second writes bundles of version 1, which no runtime loads.
const FLAGS: [&str; 2] = ["--offload-compress", "--offload-compression-level=3"];
/// What clang reports for an installation that has no version file.
const UNKNOWN_HIP: Rocm = Rocm::new(3, 5);

/// What the compiler says that it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Identity {
    Clang {
        major: u32,
    },
    /// GCC, nvcc or MSVC.
    Foreign,
    #[default]
    Unknown,
}

/// clang has two implementations of offloading, which pack GPU code at different steps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OffloadDriver {
    Old,
    New,
}

/// The answers of one compiler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub identity: Identity,
    pub version_line: String,
    /// Whether it takes both compression flags.
    pub compresses: bool,
    /// The release of the HIP installation that it uses, if that has a version.
    pub hip_version: Option<Rocm>,
    pub hip_root: Option<PathBuf>,
    /// The folder of the real driver.
    pub installed_dir: Option<PathBuf>,
    pub lacks_device_libs: bool,
    /// The "compiler" is a script or link that runs ccache.
    pub hides_ccache: bool,
    /// The compiler, or a launcher that it is run through, moves to another folder.
    pub changes_folder: bool,
    /// The one that it uses when the command does not choose.
    pub default_driver: OffloadDriver,
    /// The configuration files that it reads, its default ones included.
    pub config_files: Vec<PathBuf>,
    /// A digest of the device libraries that it links.
    pub device_libs_digest: String,
    /// Those libraries, and the folders where it looks for default configuration files.
    #[serde(skip)]
    pub other_inputs: Vec<PathBuf>,
}

/// A compiler that gives no answer is taken for a recent clang; its output is checked all the same.
impl Default for Probe {
    fn default() -> Probe {
        Probe::read(b"")
    }
}

impl Probe {
    /// Whether some cache may store what this compiler makes of the request.
    pub fn finds_cache_in(&self, request: &Request) -> bool {
        request.chain.launcher_kind() != LauncherKind::Transparent || self.hides_ccache || request.is_child_of_ccache()
    }

    fn read(raw: &[u8]) -> Probe {
        let paths_after = |marker: &'static str| {
            let rests = raw.lines().filter_map(move |line| line.strip_prefix(marker.as_bytes()));
            rests.map(|rest| PathBuf::from(os::from_bytes(rest)))
        };
        let config_folders = paths_after("System configuration file directory: ")
            .chain(paths_after("User configuration file directory: "));
        let output = String::from_utf8_lossy(raw);
        let after = |marker: &str| output.lines().find_map(|line| Some(line.split_once(marker)?.1.trim()));
        let version_line =
            output.lines().find(|line| line.contains("clang version ") || line.contains("DPC++/C++ Compiler "));
        let identity = if version_line.is_some() {
            Identity::Clang { major: after("clang version ").and_then(leading_version).map_or(0, |found| found.major) }
        } else if ["gcc version ", "nvcc", "Microsoft (R) C/C++"].iter().any(|mark| output.contains(mark)) {
            Identity::Foreign
        } else {
            Identity::Unknown
        };
        let rejects_flag = |line: &str| {
            line.contains("--offload-compress")
                && (line.contains("unknown argument") || line.contains("unsupported option"))
        };
        let installation = after("Found HIP installation: ").and_then(|rest| rest.rsplit_once(", version "));
        let (hip_root, hip_version) = installation.unzip();
        let is_new_driver = match Jobs::read(raw) {
            Some(jobs) => jobs.use_new_driver(),
            None => matches!(identity, Identity::Clang { major: 23.. }),
        };
        Probe {
            identity,
            version_line: version_line.unwrap_or_default().trim().to_owned(),
            compresses: !output.lines().any(rejects_flag),
            hip_version: hip_version.and_then(leading_version).filter(|&version| version != UNKNOWN_HIP),
            hip_root: hip_root.map(PathBuf::from),
            installed_dir: after("InstalledDir: ").map(PathBuf::from),
            lacks_device_libs: output.contains("cannot find ROCm device library;"),
            hides_ccache: output.contains("=== CCACHE "),
            changes_folder: false,
            default_driver: if is_new_driver { OffloadDriver::New } else { OffloadDriver::Old },
            config_files: paths_after("Configuration file: ").collect(),
            device_libs_digest: String::new(),
            other_inputs: config_folders.collect(),
        }
    }
}

/// The first two numbers of a text such as `6.3.42134-a9a80e791`.
fn leading_version(text: &str) -> Option<Rocm> {
    let mut parts = text.split(|character: char| !character.is_ascii_digit()).map(str::parse);
    Some(Rocm::new(parts.next()?.ok()?, parts.next()?.ok()?))
}

/// The probe's command, with those options of the user's that choose the installation.
pub fn command(request: &Request) -> Command {
    let call = &request.invocation;
    let language: &[&str] =
        if call.is_on(Role::Sycl) { &["-fsycl", "-x", "c++"] } else { &["-c", "--offload-arch=gfx900", "-x", "hip"] };
    let chooses_installation = |arg: &Arg| {
        use Role::*;
        arg.origin == Origin::CommandLine
            && matches!(arg.role, RocmRoot | DeviceLibPath | Config | Locates | WorkingDirectory)
    };
    // It comes first, to win over a configuration file and lose to the user's own option.
    let mut words = Vec::from_iter(request.settings.rocm.iter().map(|root| os::concat("--rocm-path=", root)));
    words.extend(call.spelled(chooses_installation));
    words.extend([&["-###", "-v"], &FLAGS, language, &["-"]].concat().into_iter().map(OsString::from));
    let mut command = request.query(words);
    if cfg!(unix) {
        // A ccache that a script hides gives itself away by its log.
        command.env.push(EnvChange::set("CCACHE_LOGFILE", "/dev/stderr"));
    }
    command
}

/// Runs the probe's [`command`], and any that must follow it.
pub fn run(request: &Request, command: &Command, supervisor: &Supervisor) -> Probe {
    let mut output = process::ask(supervisor, command);
    let mut probe = Probe::read(&output);
    if !probe.compresses {
        // After an unknown argument the driver reports nothing about its installation.
        let mut plain = command.clone();
        plain.args.retain(|piece| !FLAGS.iter().any(|flag| *piece == Piece::Word(flag.into())));
        output = process::ask(supervisor, &plain);
        probe = Probe { compresses: false, ..Probe::read(&output) };
    } else if request.invocation.is_on(Role::Sycl) && probe.identity != Identity::Unknown {
        // Only Intel's driver has the job that compresses SYCL images.
        probe.compresses = output.contains_str("\"-offload-compress\"");
    }
    if let Some(jobs) = Jobs::read(&output) {
        let meant = request.invocation.resolve(".");
        probe.changes_folder =
            jobs.folder().is_some_and(|folder| !same_file::is_same_file(folder, meant).unwrap_or(false));
        let mut digest = Key::default();
        for library in jobs.device_libraries() {
            digest.add_bytes("library", &fs::read(&library).unwrap_or_default());
            probe.other_inputs.push(library);
        }
        probe.device_libs_digest = digest.finish();
    }
    if command.chain.family() == Family::Hipcc && probe.identity != Identity::Foreign {
        // hipcc belongs to one HIP release, and tells clang so whatever clang finds.
        let output = process::ask(supervisor, &request.query(vec!["--version".into()]));
        let output = String::from_utf8_lossy(&output);
        let own = output.split_once("HIP version: ").and_then(|(_, rest)| leading_version(rest));
        probe.hip_version = own.filter(|version| version.major > 0).or(probe.hip_version);
    }
    probe
}
