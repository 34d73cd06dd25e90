//! The list of jobs that clang prints for `-###`: what a command would really do.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::support::os;
use crate::wrapper::args::response::{self, Quoting};
use crate::wrapper::args::{Arg, Role};
use crate::wrapper::process::{self, Supervisor};
use crate::wrapper::request::Request;

/// The programs that only clang's new offload driver runs.
const NEW_DRIVER_TOOLS: [&str; 3] = ["clang-linker-wrapper", "clang-offload-packager", "llvm-offload-binary"];

#[derive(Debug, Default)]
pub struct JobList {
    jobs: Vec<ListedJob>,
    /// Whether the driver has also reported an error.
    has_error: bool,
}

#[derive(Debug)]
pub struct ListedJob {
    /// Without folder or extension.
    pub program: String,
    path: PathBuf,
    args: Vec<Vec<u8>>,
}

impl ListedJob {
    pub fn has(&self, option: &str) -> bool {
        self.args.iter().any(|arg| arg == option.as_bytes())
    }

    /// The word after each `option`.
    fn after(&self, option: &'static str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.args.windows(2).filter(move |pair| pair[0] == option.as_bytes()).map(|pair| &pair[1][..])
    }

    /// The rest of each word that begins with `prefix`.
    pub fn joined(&self, prefix: &'static str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.args.iter().filter_map(move |arg| arg.strip_prefix(prefix.as_bytes()))
    }

    fn compiles_hip(&self) -> bool {
        self.has("-cc1") && self.after("-x").any(|language| language == b"hip")
    }

    fn output(&self) -> Option<&[u8]> {
        let of_link_exe = || self.joined("-out:").chain(self.joined("/out:")).chain(self.joined("/OUT:")).next_back();
        self.after("-o").next_back().or_else(|| self.joined("-output=").next_back()).or_else(of_link_exe)
    }

    /// Whether the job names the file: as a word, or as a value such as `--image=file=NAME,arch=…`.
    fn reads(&self, file: &[u8]) -> bool {
        let names = |arg: &[u8]| arg == file || arg.split_str(",").any(|part| part.ends_with(&[b"=", file].concat()));
        self.args.iter().any(|arg| names(arg))
    }
}

impl JobList {
    /// Asks about the user's own command. `None` if the compiler lists no job.
    pub fn ask(request: &Request, supervisor: &Supervisor) -> Option<JobList> {
        let drop = |arg: &Arg| matches!(arg.role, Role::SideEffect | Role::CompilationDir);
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

    /// The options of every compile, without those that name a temporary file or the working folder, or derive from them.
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

    /// The folder that the compiler runs in, if a job says so and this machine has such a folder.
    pub fn folder(&self) -> Option<PathBuf> {
        let named = self.jobs.iter().find_map(|job| job.joined("-fdebug-compilation-dir=").next())?;
        Some(PathBuf::from(os::from_bytes(named))).filter(|folder| folder.is_dir())
    }

    /// The sources that are compiled as HIP, by their names on the command line.
    pub fn hip_sources(&self) -> Vec<PathBuf> {
        let compiles = self.jobs.iter().filter(|job| job.compiles_hip());
        compiles.filter_map(|job| job.args.last()).map(|name| os::from_bytes(&name[..]).into()).collect()
    }

    /// The processor and features of each job for a GPU, in order.
    pub fn device_targets(&self) -> Vec<OsString> {
        let for_device = self.jobs.iter().filter(|job| job.has("-fcuda-is-device"));
        let parts = for_device
            .flat_map(|job| job.after("-triple").chain(job.after("-target-cpu")).chain(job.after("-target-feature")));
        parts.map(os::from_bytes).collect()
    }

    /// The device libraries that the jobs link.
    pub fn device_libraries(&self) -> Vec<PathBuf> {
        let named = self.jobs.iter().flat_map(|job| job.after("-mlink-builtin-bitcode"));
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
    pub fn outputs(&self) -> Vec<PathBuf> {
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
