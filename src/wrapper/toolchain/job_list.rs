//! The list of jobs that clang prints for `-###`, which is what a command would really do: when it is worth asking for,
//! and how it corrects the guard's own reading.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::probe::{Identity, Probe};
use super::quirks::NEW_DRIVER_TOOLS;
use super::script::Script;
use crate::support::os;
use crate::wrapper::args::response::{self, Quoting};
use crate::wrapper::args::{Arg, CommandInput, Config, Dialect, Family, Invocation, Language, OptionRole, Phase, Side};
use crate::wrapper::process::{self, Supervisor};
use crate::wrapper::request::Request;

/// The variable through which anyone can edit clang's command line.
pub const OVERRIDE_VARIABLE: &str = "CCC_OVERRIDE_OPTIONS";
/// clang's default configuration files are named after its mode, its target, or both.
const MODES: [&str; 3] = ["clang++", "clang", "clang-cl"];
const USUAL_TARGETS: [&str; 4] =
    ["x86_64-pc-linux-gnu", "x86_64-unknown-linux-gnu", "x86_64-conda-linux-gnu", "x86_64-pc-windows-msvc"];

#[derive(Debug, Default)]
pub struct JobList {
    jobs: Vec<ListedJob>,
    /// Whether the driver has also reported an error.
    has_error: bool,
}

#[derive(Clone, Debug)]
pub struct ListedJob {
    /// Without directory or extension.
    pub program: String,
    pub path: PathBuf,
    pub args: Vec<Vec<u8>>,
}

/// Adds the options of the configuration files. Then, if the reading could still be wrong, asks for
/// the command's jobs, goes by them, and returns them.
pub fn correct_reading(request: &mut Request, probe: &Probe, supervisor: &Supervisor) -> Option<JobList> {
    let config = Config::read(&config_files(&request.invocation, probe));
    request.invocation.configure(config, &request.env);
    let reason = needs_job_list(request, probe).filter(|_| request.invocation.unparsed.is_none())?;
    tracing::debug!("asking the compiler for its jobs, because {reason}");
    let jobs = JobList::ask(request, supervisor)?;
    let call = &mut request.invocation;
    if let Some(dir) = jobs.dir()
        && !call.has(OptionRole::WorkingDirectory)
        && !same_file::is_same_file(&dir, ".").unwrap_or(true)
    {
        call.move_to(dir, &request.env);
    }
    call.take_as_hip(&jobs.hip_sources());
    if has_doubtful_input(call) && jobs.are_accepted() {
        let sources = jobs.hip_sources();
        let is_value = |input: &&CommandInput| {
            is_missing(input, call) || (input.language == Language::Hip && !sources.contains(&input.path))
        };
        let values: Vec<PathBuf> = call.inputs.iter().filter(is_value).map(|input| input.path.clone()).collect();
        call.take_as_values(|word| values.iter().any(|value| value == word));
    }
    if !names_are_certain(call) || request.env.has(OVERRIDE_VARIABLE) {
        call.known_outputs = Some(jobs.outputs());
    }
    Some(jobs)
}

fn config_files(call: &Invocation, probe: &Probe) -> Vec<PathBuf> {
    match probe.identity {
        Identity::Clang { .. } => probe.config_files.clone(),
        Identity::Foreign | Identity::Unknown => {
            let paths = call.values(OptionRole::Config).map(Path::new).filter(|path| path.components().count() > 1);
            paths.map(|path| call.resolve(path)).collect()
        }
    }
}

/// Why the reading could be wrong without the list. Asking takes about 30 ms, so the usual commands must not need it.
fn needs_job_list(request: &Request, probe: &Probe) -> Option<&'static str> {
    let call = &request.invocation;
    let is_cached = probe.finds_cache_in(request);
    let has_host_source = call.inputs.iter().any(|input| input.language.is_host());
    if !matches!(probe.identity, Identity::Clang { .. }) {
        None
    } else if probe.changes_dir {
        Some("it runs in another folder")
    } else if request.env.has(OVERRIDE_VARIABLE) {
        Some("a variable edits the command")
    } else if has_doubtful_input(call) {
        Some("what looks like an input may be the value of an option")
    } else if (has_host_source || !call.compiles_hip()) && may_hide_hip(request) {
        Some("it may take more for HIP than the command says")
    } else if call.compiles_hip() && call.phase() >= Phase::Object && !names_are_certain(call) {
        Some("it chooses the output's name")
    } else if call.compiles_hip() && is_cached && !names_its_gpus(call) {
        Some("it chooses the GPU, which a cache must know")
    } else {
        None
    }
}

/// Whether clang would refuse the command as the guard reads it: an input is missing, or two objects have one name.
fn has_doubtful_input(call: &Invocation) -> bool {
    let names_one_object = call.phase() == Phase::Object && call.has(OptionRole::Output);
    let is_wrong = || names_one_object || call.inputs.iter().any(|input| is_missing(input, call));
    call.compiles_hip() && call.inputs.len() > 1 && is_wrong()
}

fn is_missing(input: &CommandInput, call: &Invocation) -> bool {
    !input.is_stdin() && !call.resolve(&input.path).exists()
}

/// Default names depend on the target, the offload driver and clang's version, except for plain objects.
fn names_are_certain(call: &Invocation) -> bool {
    let is_plain_object = call.phase() == Phase::Object && call.side() != Side::Device;
    call.phase() < Phase::Object || is_plain_object || (call.dialect == Dialect::Gnu && call.has(OptionRole::Output))
}

fn names_its_gpus(call: &Invocation) -> bool {
    call.has(OptionRole::Arch) && !call.asks_for_native_gpus()
}

/// Whether something other than the command's own words may make it a HIP compile or a device link.
///
/// This runs before every compile, so it starts no process. It only decides whether asking clang is worth the time.
pub fn may_hide_hip(request: &Request) -> bool {
    let call = &request.invocation;
    let has_host_source = call.inputs.iter().any(|input| input.language == Language::Host);
    let direct = request.direct_chain();
    // A launcher that changes the directory may find a response file that the guard did not.
    let has_unread_file = call.inputs.iter().any(|input| os::bytes(&input.path).starts_with(b"@"));
    (has_host_source && call.family == Family::Hipcc)
        || (call.has(OptionRole::Arch)
            && !call.has(OptionRole::Cuda)
            && (has_host_source || !call.has(OptionRole::HipLink)))
        || request.env.get(OVERRIDE_VARIABLE).is_some_and(|edits| mentions_hip(os::bytes(edits)))
        || (!direct.launchers.is_empty() && has_unread_file)
        || call.values(OptionRole::Config).any(|name| !Path::new(name).is_file() || configures_hip(&[name.into()]))
        || direct.words().any(|word| program_may_add_hip(word))
}

fn mentions_hip(text: &[u8]) -> bool {
    ["hip", "offload", "gpu-rdc"].iter().any(|mark| text.contains_str(mark))
}

fn configures_hip(files: &[PathBuf]) -> bool {
    let config = Config::read(files);
    config.over_limits.is_some() || config.words.iter().any(|word| mentions_hip(os::bytes(word)))
}

/// Whether the program is hipcc by another name, a script that speaks of HIP, or a clang whose
/// default configuration does.
fn program_may_add_hip(word: &OsStr) -> bool {
    let Some(path) = which::which(word).ok().and_then(|path| dunce::canonicalize(path).ok()) else { return false };
    match Family::of(path.as_os_str()) {
        Some(Family::Hipcc) => Family::of(word) != Some(Family::Hipcc),
        Some(Family::Clang | Family::ClangCl) if configures_hip(&default_configs(&path, word)) => true,
        _ => Script::read(&path).is_some_and(|script| mentions_hip(script.text())),
    }
}

/// The files beside a clang that it may read without being told to.
fn default_configs(clang: &Path, called_as: &OsStr) -> Vec<PathBuf> {
    let mut stems = vec![os::program_name(called_as)];
    stems.extend(MODES.map(str::to_owned));
    for target in USUAL_TARGETS {
        stems.push(target.to_owned());
        stems.extend(MODES.map(|mode| format!("{target}-{mode}")));
    }
    stems.into_iter().map(|stem| clang.with_file_name(stem + ".cfg")).collect()
}

impl JobList {
    /// Asks about the user's own command. `None` if the compiler lists no job.
    fn ask(request: &Request, supervisor: &Supervisor) -> Option<JobList> {
        let drop = |arg: &Arg| matches!(arg.role, OptionRole::SideEffect | OptionRole::CompilationDir);
        let mut command = request.command(request.direct_chain(), drop, &["-###".into()]);
        command.reads_stdin = false;
        command.mark_active();
        JobList::read(&process::ask(supervisor, &command))
    }

    /// Each job is a line that begins with a blank, and has every word in double quotes.
    pub fn read(output: &[u8]) -> Option<JobList> {
        let mut jobs = Vec::new();
        for line in output.lines().filter(|line| line.starts_with(b" \"")) {
            let mut words = response::split(line, Quoting::Gnu).into_iter();
            if let Some(path) = words.next().map(os::from_bytes) {
                jobs.push(ListedJob { program: os::program_name(&path), path: path.into(), args: words.collect() });
            }
        }
        let has_error = output.lines().any(|line| !line.starts_with(b" \"") && line.contains_str("error: "));
        if jobs.is_empty() { None } else { Some(JobList { jobs, has_error }) }
    }

    /// Whether the driver has found no fault with the command.
    pub fn are_accepted(&self) -> bool {
        !self.has_error
    }

    /// The path of the clang that has listed the jobs.
    pub fn clang(&self) -> Option<&Path> {
        self.jobs.iter().find(|job| job.has("-cc1")).map(|job| &*job.path)
    }

    /// The paths of all the programs that would run, in order.
    pub fn programs(&self) -> impl Iterator<Item = &Path> {
        self.jobs.iter().map(|job| &*job.path)
    }

    /// The options of every compile, without those that name a temporary file or the working directory, or derive from
    /// them.
    pub fn lasting_options(&self) -> impl Iterator<Item = &[u8]> {
        const FLEETING: [&str; 3] = ["-cuid=", "-fdebug-compilation-dir=", "-fcoverage-compilation-dir="];
        let outputs: Vec<&[u8]> = self.jobs.iter().filter_map(ListedJob::output).collect();
        let options = self.jobs.iter().filter(|job| job.has("-cc1")).flat_map(|job| &job.args).map(Vec::as_slice);
        options.filter(move |option| {
            !FLEETING.iter().any(|start| option.starts_with(start.as_bytes()))
                && !outputs.iter().any(|output| option.ends_with(output))
        })
    }

    pub fn all(&self) -> &[ListedJob] {
        &self.jobs
    }

    /// The directory that the compiler runs in, if a job says so and this machine has such a directory.
    pub fn dir(&self) -> Option<PathBuf> {
        let named = self.jobs.iter().find_map(|job| job.joined("-fdebug-compilation-dir=").next())?;
        Some(PathBuf::from(os::from_bytes(named))).filter(|dir| dir.is_dir())
    }

    /// The sources that are compiled as HIP, by their names on the command line.
    pub fn hip_sources(&self) -> Vec<PathBuf> {
        let compiles = self.jobs.iter().filter(|job| job.compiles_hip());
        compiles.filter_map(|job| job.args.last()).map(|name| os::from_bytes(&name[..]).into()).collect()
    }

    /// The processor and features of each job for a GPU, in order.
    pub fn device_targets(&self) -> Vec<OsString> {
        let for_device = self.jobs.iter().filter(|job| job.is_for_gpu());
        let parts = for_device
            .flat_map(|job| job.after("-triple").chain(job.after("-target-cpu")).chain(job.after("-target-feature")));
        parts.map(os::from_bytes).collect()
    }

    /// The device libraries that the jobs link.
    pub fn device_libraries(&self) -> Vec<PathBuf> {
        let named = self.jobs.iter().flat_map(ListedJob::device_libraries);
        named.map(|name| os::from_bytes(name).into()).collect()
    }

    /// Whether the command has asked for a depfile. Even the jobs that write none are told its target.
    pub fn ask_for_depfile(&self) -> bool {
        self.jobs.iter().any(|job| job.has("-cc1") && job.has("-MT"))
    }

    pub fn use_new_driver(&self) -> bool {
        self.jobs.iter().any(|job| job.has("--offload-new-driver") || NEW_DRIVER_TOOLS.contains(&&*job.program))
    }

    /// Whether some job may pack finished HIP code into a bundle.
    pub fn may_pack_bundle(&self) -> bool {
        let bundles = |job: &ListedJob| {
            let has_empty_host = job.joined("-input=").any(|input| input == b"/dev/null" || input == b"nul");
            job.program.starts_with("clang-offload-bundler") && has_empty_host && !job.has("-unbundle")
        };
        self.jobs.iter().any(|job| bundles(job) || job.program == "clang-linker-wrapper")
    }

    /// The files that are written, and that no later job takes up.
    fn outputs(&self) -> Vec<PathBuf> {
        let mut outputs = Vec::new();
        for (index, job) in self.jobs.iter().enumerate() {
            if let Some(output) = job.output()
                && !self.jobs[index + 1..].iter().any(|later| later.reads(output))
            {
                outputs.push(os::from_bytes(output).into());
            }
        }
        outputs
    }
}

impl ListedJob {
    pub fn has(&self, option: &str) -> bool {
        self.args.iter().any(|arg| arg == option.as_bytes())
    }

    /// The paths of the device libraries that it links.
    pub fn device_libraries(&self) -> impl Iterator<Item = &[u8]> {
        self.after("-mlink-builtin-bitcode")
    }

    /// Those, and any bitcode of the user's.
    pub fn linked_bitcode(&self) -> impl Iterator<Item = &[u8]> {
        self.device_libraries().chain(self.after("-mlink-bitcode-file"))
    }

    /// The same program with other arguments.
    pub fn with_args(&self, args: impl Iterator<Item = Vec<u8>>) -> ListedJob {
        ListedJob { program: self.program.clone(), path: self.path.clone(), args: args.collect() }
    }

    /// The word after each `option`.
    fn after(&self, option: &'static str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.args.windows(2).filter(move |pair| pair[0] == option.as_bytes()).map(|pair| &pair[1][..])
    }

    /// The rest of each word that begins with `prefix`.
    pub fn joined<'a>(&'a self, prefix: &'a str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.args.iter().filter_map(move |arg| arg.strip_prefix(prefix.as_bytes()))
    }

    pub fn is_for_gpu(&self) -> bool {
        self.has("-fcuda-is-device")
    }

    pub fn compiles_hip(&self) -> bool {
        self.has("-cc1") && self.after("-x").any(|language| language == b"hip")
    }

    pub fn output(&self) -> Option<&[u8]> {
        let of_link_exe = || self.joined("-out:").chain(self.joined("/out:")).chain(self.joined("/OUT:")).next_back();
        self.after("-o").next_back().or_else(|| self.joined("-output=").next_back()).or_else(of_link_exe)
    }

    /// Whether the job names the file: as a word, or as a value such as `--image=file=NAME,arch=…`.
    fn reads(&self, file: &[u8]) -> bool {
        let names = |arg: &[u8]| arg == file || arg.split_str(",").any(|part| part.ends_with(&[b"=", file].concat()));
        self.args.iter().any(|arg| names(arg))
    }
}
