//! Asks a compiler what it is and what it can do, with a `-###` run that compiles nothing.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::formats::runtime::Rocm;
use crate::wrapper::command::{Command, EnvChange, Request};
use crate::wrapper::driver::{Family, Piece, Role};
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
}

/// A compiler that gives no answer is taken for a recent clang; its output is checked all the same.
impl Default for Probe {
    fn default() -> Probe {
        Probe::read("")
    }
}

impl Probe {
    fn read(output: &str) -> Probe {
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
        Probe {
            identity,
            version_line: version_line.unwrap_or_default().trim().to_owned(),
            compresses: !output.lines().any(rejects_flag),
            hip_version: hip_version.and_then(leading_version).filter(|&version| version != UNKNOWN_HIP),
            hip_root: hip_root.map(PathBuf::from),
            installed_dir: after("InstalledDir: ").map(PathBuf::from),
            lacks_device_libs: output.contains("cannot find ROCm device library;"),
            hides_ccache: output.contains("=== CCACHE "),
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
    let mut words =
        call.spelled(|arg| matches!(arg.role, Role::RocmRoot | Role::Config | Role::Locates | Role::WorkingDirectory));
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
    let ask = |command: &Command| String::from_utf8_lossy(&process::ask(supervisor, command)).into_owned();
    let output = ask(command);
    let mut probe = Probe::read(&output);
    if !probe.compresses {
        // After an unknown argument the driver reports nothing about its installation.
        let mut plain = command.clone();
        plain.args.retain(|piece| !FLAGS.iter().any(|flag| *piece == Piece::Word(flag.into())));
        probe = Probe { compresses: false, ..Probe::read(&ask(&plain)) };
    } else if request.invocation.is_on(Role::Sycl) && probe.identity != Identity::Unknown {
        // Only Intel's driver has the job that compresses SYCL images.
        probe.compresses = output.contains("\"-offload-compress\"");
    }
    if command.chain.family() == Family::Hipcc && probe.identity != Identity::Foreign {
        // hipcc belongs to one HIP release, and tells clang so whatever clang finds.
        let output = ask(&request.query(vec!["--version".into()]));
        let own = output.split_once("HIP version: ").and_then(|(_, rest)| leading_version(rest));
        probe.hip_version = own.filter(|version| version.major > 0).or(probe.hip_version);
    }
    probe
}
