//! Asks a compiler what it is and what it can do, with a `-###` run that compiles nothing, and remembers the answer.
//!
//! A stored probe holds only while every file that it depends on is unchanged. A launcher, or a script that does more
//! than run one clang, may depend on anything, so it is asked each time.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::job_list::JobList;
use super::quirks::{LACKS_LIBRARIES, Quirk};
use super::rocm::Search;
use super::script::Script;
use super::shim_dir;
use crate::gpu::rocm_support::Rocm;
use crate::support::key::Key;
use crate::support::span::Span;
use crate::support::stamp::Stamp;
use crate::support::{atomic, folders, os};
use crate::wrapper::args::response::{self, ArgPiece, Quoting};
use crate::wrapper::args::{self, Arg, ArgOrigin, Config, Family, LauncherKind, OptionRole};
use crate::wrapper::process::{self, Command, EnvChange, Supervisor};
use crate::wrapper::request::Request;

/// The compression flags.
/// A compiler that lacks the second writes bundles of version 1, which no runtime loads.
const FLAGS: [&str; 2] = ["--offload-compress", "--offload-compression-level=3"];
/// What clang reports for an installation that has no version file.
const UNKNOWN_HIP: Rocm = Rocm::new(3, 5);
/// Variables that steer clang's or hipcc's search for the installation.
const SEARCH_VARIABLES: [&str; 14] = [
    "PATH",
    "ROCM_PATH",
    "HIP_PATH",
    "HIP_CLANG_PATH",
    "HIP_DEVICE_LIB_PATH",
    "DEVICE_LIB_PATH",
    "HIP_PLATFORM",
    "HIP_COMPILER",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "CCC_OVERRIDE_OPTIONS",
    "CLANG_NO_DEFAULT_CONFIG",
    "XDG_CONFIG_HOME",
    "CL",
    "_CL_",
];
/// Under a ROCm root, what clang reads or looks for.
const ROOT_FILES: [&str; 3] = ["share/hip/version", "bin/.hipVersion", "amdgcn/bitcode"];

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
    /// The directory of the real driver.
    pub installed_dir: Option<PathBuf>,
    pub lacks_device_libs: bool,
    /// The "compiler" is a script that runs a cache.
    pub hides_cache: bool,
    /// The compiler, or a launcher that it is run through, moves to another directory.
    #[serde(rename = "changes_folder")]
    pub changes_dir: bool,
    /// The one that it uses when the command does not choose.
    pub default_driver: OffloadDriver,
    /// The configuration files that it reads, its default ones included.
    pub config_files: Vec<PathBuf>,
    /// A digest of the programs that it runs, and of the device libraries that it links.
    pub digest: String,
    /// Those files, and the directories where it looks for default configuration files.
    #[serde(skip)]
    pub other_inputs: Vec<PathBuf>,
    /// Whether the answers hold for as long as certain files are unchanged. What most scripts or a launcher will run
    /// next time cannot be known.
    #[serde(skip)]
    pub is_lasting: bool,
}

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

/// Recalls the probe for this request, or runs it. A cache that cannot be read or written only costs time.
pub fn recall_or_run(request: &Request, search: &Search, supervisor: &Supervisor) -> Probe {
    let command = command(request);
    let file = file_for(request, &command);
    if let Some(probe) = file.as_deref().and_then(load) {
        return probe;
    }
    // Stamped before the run, so that a change during it is seen afterwards.
    let mut watched: Vec<WatchedFile> =
        inputs_known_before(request, search).into_iter().map(WatchedFile::now).collect();
    let probe = run(request, &command, supervisor);
    tracing::debug!(?probe, "probed {}", os::show(&request.chain.compiler));
    watched.extend(inputs_reported(request, &probe).into_iter().map(WatchedFile::now));
    let entry = StoredProbe { probe, watched };
    if let Some(file) = &file
        && entry.probe.is_lasting
        && let Err(error) = store(file, &entry)
    {
        tracing::debug!("{error:#}");
    }
    entry.probe
}

/// Drops the remembered probe for this request, so that the next command asks again.
pub fn forget_probe(request: &Request) {
    if let Some(file) = file_for(request, &command(request)) {
        let _ = fs::remove_file(file);
    }
}

/// Those of the user's options and settings that choose the installation.
pub fn installation_options(request: &Request) -> Vec<OsString> {
    let chooses_installation = |arg: &Arg| {
        use OptionRole::*;
        arg.origin == ArgOrigin::CommandLine
            && matches!(arg.role, RocmRoot | DeviceLibPath | Config | Locates | WorkingDirectory)
    };
    // It comes first, to win over a configuration file and lose to the user's own option.
    let mut words = Vec::from_iter(request.settings.rocm.iter().map(|root| os::concat("--rocm-path=", root)));
    words.extend(request.invocation.spelled(chooses_installation));
    words
}

fn command(request: &Request) -> Command {
    let call = &request.invocation;
    let mut words = installation_options(request);
    if !request.direct_chain().launchers.is_empty() {
        // A launcher may choose the compiler by these, as Kokkos' does.
        words.extend(
            call.line
                .words
                .iter()
                .filter(|word| matches!(args::lone_option(word), Some((OptionRole::Define, _))))
                .cloned(),
        );
    }
    let language: &[&str] = if call.is_on(OptionRole::Sycl) {
        &["-fsycl", "-x", "c++"]
    } else {
        &["-c", "--offload-arch=gfx900", "-x", "hip"]
    };
    words.extend([&["-###", "-v"], &FLAGS, language, &["-"]].concat().into_iter().map(OsString::from));
    let mut command = request.query(words);
    if cfg!(unix) {
        // A ccache that a script hides gives itself away by its log.
        command.env.push(EnvChange::set("CCACHE_LOGFILE", "/dev/stderr"));
    }
    command.env.push(EnvChange::set("HIPCC_VERBOSE", "1"));
    command
}

/// Runs the probe's [`command`], and any that must follow it.
fn run(request: &Request, command: &Command, supervisor: &Supervisor) -> Probe {
    let mut output = process::ask(supervisor, command);
    let mut probe = Probe::read(&output);
    if !probe.compresses {
        // After an unknown argument the driver reports nothing about its installation.
        let mut plain = command.clone();
        plain.args.retain(|piece| !FLAGS.iter().any(|flag| *piece == ArgPiece::Word(flag.into())));
        output = process::ask(supervisor, &plain);
        probe = Probe { compresses: false, ..Probe::read(&output) };
    } else if request.invocation.is_on(OptionRole::Sycl) && probe.identity != Identity::Unknown {
        // Only Intel's driver has the job that compresses SYCL images.
        probe.compresses = output.contains_str("\"-offload-compress\"");
    }
    let compiler = which::which(&command.chain.compiler).unwrap_or_default();
    let script = Script::read(&compiler);
    probe.hides_cache |= script.as_ref().is_some_and(Script::names_silent_cache);
    if let Some(jobs) = JobList::read(&output) {
        let meant = request.invocation.resolve(".");
        probe.changes_dir = jobs.dir().is_some_and(|dir| !same_file::is_same_file(dir, meant).unwrap_or(false));
        let called = match &script {
            Some(script) => script.fixed_program().map(|program| which_as_spelled(&program)),
            None => Some(run_by_hipcc(&output).unwrap_or(compiler)),
        };
        let has_launcher = !command.chain.launchers.is_empty();
        probe.is_lasting = !has_launcher && called.as_ref().is_some_and(|program| is_part_of_clang(program, &jobs));
        probe.digest = digest(&jobs, script.is_some() || !probe.is_lasting);
        probe.other_inputs.extend(jobs.programs().map(Path::to_owned).chain(jobs.device_libraries()).chain(called));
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

/// A compiler that gives no answer is taken for a recent clang; its output is checked all the same.
impl Default for Probe {
    fn default() -> Probe {
        Probe::read(b"")
    }
}

impl Probe {
    /// Whether some cache may store what this compiler makes of the request.
    pub fn finds_cache_in(&self, request: &Request) -> bool {
        let has_launcher = request.chain.launcher_kind() != LauncherKind::Transparent;
        has_launcher || self.hides_cache || request.outer_cache.is_some()
    }

    fn read(raw: &[u8]) -> Probe {
        let paths_after = |marker: &'static str| {
            let rests = raw.lines().filter_map(move |line| line.strip_prefix(marker.as_bytes()));
            rests.map(|rest| PathBuf::from(os::from_bytes(rest)))
        };
        let config_dirs = paths_after("System configuration file directory: ")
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
        let is_new_driver = match JobList::read(raw) {
            Some(jobs) => jobs.use_new_driver(),
            None => identity.has(Quirk::NewDriverByDefault),
        };
        Probe {
            identity,
            version_line: version_line.unwrap_or_default().trim().to_owned(),
            compresses: !output.lines().any(rejects_flag),
            hip_version: hip_version.and_then(leading_version).filter(|&version| version != UNKNOWN_HIP),
            hip_root: hip_root.map(PathBuf::from),
            installed_dir: after("InstalledDir: ").map(PathBuf::from),
            lacks_device_libs: output.contains(LACKS_LIBRARIES),
            hides_cache: output.contains("=== CCACHE "),
            changes_dir: false,
            default_driver: if is_new_driver { OffloadDriver::New } else { OffloadDriver::Old },
            config_files: paths_after("Configuration file: ").collect(),
            digest: String::new(),
            other_inputs: config_dirs.collect(),
            is_lasting: false,
        }
    }
}

/// The first two numbers of a text such as `6.3.42134-a9a80e791`.
fn leading_version(text: &str) -> Option<Rocm> {
    let mut parts = text.split(|character: char| !character.is_ascii_digit()).map(str::parse);
    Some(Rocm::new(parts.next()?.ok()?, parts.next()?.ok()?))
}

/// The file that a shell would run. A relative path stays one, so that it is watched from each command's own directory.
fn which_as_spelled(program: &Path) -> PathBuf {
    if program.components().count() > 1 {
        program.to_owned()
    } else {
        shim_dir::seen_through(shim_dir::path_of(program.as_os_str()))
    }
}

/// The program that a verbose hipcc says it has run, with no link resolved.
fn run_by_hipcc(output: &[u8]) -> Option<PathBuf> {
    let command = output.lines().find_map(|line| line.strip_prefix(b"hipcc-cmd: "))?;
    let quoting = if cfg!(windows) { Quoting::Windows } else { Quoting::Gnu };
    let program = response::split(command, quoting).into_iter().next()?;
    Some(shim_dir::seen_through(os::from_bytes(program).into()))
}

/// Whether the program is the clang that has listed these jobs, or was built to lie beside it, as amdclang++ is.
fn is_part_of_clang(program: &Path, jobs: &JobList) -> bool {
    let folder_of = |path: &Path| Some(dunce::canonicalize(path).ok()?.parent()?.to_owned());
    let is_beside_clang = jobs.clang().and_then(folder_of).is_some_and(|dir| Some(dir) == folder_of(program));
    is_beside_clang && Script::read(program).is_none()
}

/// It is the same on every machine with the same toolchain. It has the jobs' options if something `may_add_options`.
fn digest(jobs: &JobList, may_add_options: bool) -> String {
    /// A program may have hundreds of megabytes. Its layout and build id are in this much of its start.
    const PROGRAM_HEAD: u64 = 64 << 10;
    let mut digest = Key::default();
    for program in jobs.programs().filter_map(|path| Span::open(path).ok()) {
        digest.add_bytes("size", &program.len().to_le_bytes());
        digest.add_bytes("program", &program.head(PROGRAM_HEAD).unwrap_or_default());
    }
    for library in jobs.device_libraries() {
        digest.add_bytes("library", &fs::read(&library).unwrap_or_default());
    }
    if may_add_options {
        jobs.lasting_options().for_each(|option| digest.add_bytes("option", option));
    }
    digest.finish()
}

/// What the file that remembers a probe holds.
#[derive(Serialize, Deserialize)]
struct StoredProbe {
    probe: Probe,
    watched: Vec<WatchedFile>,
}

/// A file that a probe depends on, as it was then. One that was absent must still be.
#[derive(Serialize, Deserialize)]
struct WatchedFile {
    path: PathBuf,
    stamp: Option<Stamp>,
}

impl WatchedFile {
    fn now(path: PathBuf) -> WatchedFile {
        WatchedFile { stamp: Stamp::of(&path), path }
    }
}

fn inputs_known_before(request: &Request, search: &Search) -> Vec<PathBuf> {
    let call = &request.invocation;
    let mut paths =
        Vec::from_iter(request.direct_chain().words().map(|word| which::which(word).unwrap_or(word.into())));
    paths.extend(call.values(OptionRole::Config).map(|config| call.resolve(config)));
    paths.extend(search.roots().flat_map(|root| files_of_root(&root)));
    paths
}

fn inputs_reported(request: &Request, probe: &Probe) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = probe.hip_root.iter().flat_map(|root| files_of_root(root)).collect();
    for dir in probe.installed_dir.as_deref().into_iter().chain(request.env.path("HIP_CLANG_PATH")) {
        paths.extend([dir.to_owned(), dir.join("clang")]);
    }
    paths.extend(Config::read(&probe.config_files).files.into_iter().map(|file| file.path));
    paths.extend_from_slice(&probe.other_inputs);
    paths
}

fn files_of_root(root: &Path) -> [PathBuf; 3] {
    ROOT_FILES.map(|name| root.join(name))
}

fn load(file: &Path) -> Option<Probe> {
    let entry: StoredProbe = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    let is_current = entry.watched.iter().all(|watched| Stamp::of(&watched.path) == watched.stamp);
    is_current.then_some(entry.probe)
}

fn store(file: &Path, entry: &StoredProbe) -> anyhow::Result<()> {
    fs::create_dir_all(atomic::folder_of(file))?;
    atomic::write(file, &serde_json::to_vec(entry)?)
}

fn file_for(request: &Request, command: &Command) -> Option<PathBuf> {
    let mut key = Key::default();
    key.add("guard", env!("CARGO_PKG_VERSION"));
    key.add_each("program", command.chain.words());
    key.add_each("argument", command.args.iter().filter_map(ArgPiece::word));
    key.add_each("rocm", &request.settings.rocm);
    key.add_variables(&request.env, &SEARCH_VARIABLES);
    Some(folders::cache(&request.env)?.join(format!("probe-{}.json", key.finish())))
}
