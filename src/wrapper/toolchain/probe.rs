//! Asks a compiler what it is and what it can do, with a `-###` run that compiles nothing.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::wrapper::driver::{Family, Piece, Role};
use crate::wrapper::execute;
use crate::wrapper::plan::{Command, Request};

/// A compiler that lacks the second writes bundles of version 1, which no runtime loads.
const FLAGS: [&str; 2] = ["--offload-compress", "--offload-compression-level=3"];
/// What clang reports for an installation that has no version file.
const UNKNOWN_HIP: (u32, u32) = (3, 5);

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    pub identity: Identity,
    pub version_line: String,
    /// Whether it takes both compression flags.
    pub compresses: bool,
    pub hip_version: Option<(u32, u32)>,
    pub hip_root: Option<PathBuf>,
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
        let version_line: Option<&str> =
            output.lines().find(|line| line.contains("clang version ") || line.contains("DPC++/C++ Compiler "));
        let is_foreign: bool = ["gcc version ", "nvcc", "Microsoft (R) C/C++"].iter().any(|mark| output.contains(mark));
        let identity: Identity = match version_line {
            Some(_) => {
                Identity::Clang { major: after("clang version ").and_then(numbers).map_or(0, |(major, _)| major) }
            }
            None if is_foreign => Identity::Foreign,
            None => Identity::Unknown,
        };
        let rejects = |line: &str| {
            line.contains("--offload-compress")
                && ["unknown argument", "unsupported option"].iter().any(|mark| line.contains(mark))
        };
        let installation: Option<(&str, &str)> =
            after("Found HIP installation: ").and_then(|rest| rest.rsplit_once(", version "));
        Probe {
            identity,
            version_line: version_line.unwrap_or_default().trim().to_owned(),
            compresses: !output.lines().any(rejects),
            hip_version: installation
                .and_then(|(_, version)| numbers(version))
                .filter(|&version| version != UNKNOWN_HIP),
            hip_root: installation.map(|(root, _)| root.into()),
            installed_dir: after("InstalledDir: ").map(PathBuf::from),
            lacks_device_libs: output.contains("cannot find ROCm device library;"),
            hides_ccache: output.contains("=== CCACHE "),
        }
    }
}

fn numbers(version: &str) -> Option<(u32, u32)> {
    let mut parts = version.split(|character: char| !character.is_ascii_digit()).map(str::parse::<u32>);
    Some((parts.next()?.ok()?, parts.next()?.ok()?))
}

/// The probe's command, with those options of the user's that choose the installation.
pub fn command(request: &Request) -> Command {
    let call = &request.invocation;
    let mut command: Command = request.command(request.chain.direct(), |_| false, &[]);
    let own: &[&str] =
        if call.is_on(Role::Sycl) { &["-fsycl", "-x", "c++"] } else { &["-c", "--offload-arch=gfx900", "-x", "hip"] };
    let locating: Vec<OsString> =
        call.spelled(|arg| matches!(arg.role, Role::RocmRoot | Role::Config | Role::Locates | Role::WorkingDirectory));
    let words =
        locating.into_iter().chain(["-###", "-v"].iter().chain(&FLAGS).chain(own).chain(&["-"]).map(OsString::from));
    command.args = words.map(Piece::Word).collect();
    command.reads_stdin = false;
    command.mark_active();
    if cfg!(unix) {
        command.env.push(("CCACHE_LOGFILE".to_owned(), Some("/dev/stderr".into())));
    }
    command
}

pub fn run(command: &Command, sycl: bool) -> Probe {
    let probe: Probe = ask_driver(command, sycl);
    if command.chain.family() != Family::Hipcc || probe.identity == Identity::Foreign {
        return probe;
    }
    // hipcc belongs to one HIP release, and tells clang so whatever clang finds.
    let output: String = execute::ask(&Command { args: vec![Piece::Word("--version".into())], ..command.clone() });
    let own: Option<(u32, u32)> = output.split_once("HIP version: ").and_then(|(_, rest)| numbers(rest));
    Probe { hip_version: own.filter(|&(major, _)| major > 0).or(probe.hip_version), ..probe }
}

fn ask_driver(command: &Command, sycl: bool) -> Probe {
    let output: String = execute::ask(command);
    let first: Probe = Probe::read(&output);
    if first.compresses {
        // Only Intel's driver has the job that compresses SYCL images.
        let compresses: bool = !sycl || first.identity == Identity::Unknown || output.contains("\"-offload-compress\"");
        return Probe { compresses, ..first };
    }
    // After an unknown argument the driver reports nothing about its installation.
    let mut plain: Command = command.clone();
    plain.args.retain(|piece| !FLAGS.iter().any(|flag| *piece == Piece::Word(flag.into())));
    Probe { compresses: false, ..Probe::read(&execute::ask(&plain)) }
}
