//! One part of a compile, from its plan to its output: on the server, or failing that here.
//!
//! It holds one of the machine's cores while it preprocesses and while it compiles, and none while it waits.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::inputs::Inputs;
use super::jobs::RemoteJobs;
use super::script::{self, Script};
use super::{compiler, note, recc};
use crate::support::key::{self, Key};
use crate::support::{atomic, os, output};
use crate::wrapper::args::Chain;
use crate::wrapper::args::response::ArgPiece;
use crate::wrapper::compile::{self, Compile};
use crate::wrapper::depfile::Depfile;
use crate::wrapper::depfile::scan::{self, Scanned};
use crate::wrapper::depfile::syntax::{self, DepName};
use crate::wrapper::preprocess::{self, PREPROCESSING_FAILS};
use crate::wrapper::process::pool::Permits;
use crate::wrapper::process::{self, Command, EnvChange, Spawner, Supervisor};
use crate::wrapper::request::Request;
use crate::wrapper::this_build::ThisBuild;
use crate::wrapper::toolchain::ListedJob;

/// How long the server may go without finishing any part of a build. A large unit takes a worker minutes.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The marks by which the parts of a build tell each other of the server.
const ANSWERED: &str = "the server has answered";
const STALLED: &str = "the server has stalled";
const UPLOADED: &str = "the headers and device libraries have been uploaded";
/// How long a part waits for the first of its build to upload the files that they share.
const FIRST_UPLOAD: Duration = Duration::from_secs(10);
/// The first had better be a GPU's part, which has the device libraries too.
const HEAD_START: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct RemotePart {
    pub destination: Destination,
    /// Asks for the jobs of the compile.
    pub listing: Command,
    pub here: Compile,
    pub depfile: Option<Arc<Depfile>>,
    /// Whether the depfile lists all that is sent, and so needs no pass of its own.
    pub lists_all_files: bool,
}

#[derive(Debug)]
pub struct Destination {
    recc: OsString,
    note: PathBuf,
    timeout: Duration,
}

/// What running a part takes from the guard.
#[derive(Clone, Copy)]
pub struct PartRun<'a> {
    pub part: &'a RemotePart,
    pub request: &'a Request,
    pub spawner: &'a Spawner<'a>,
    pub supervisor: &'a Supervisor,
    pub permits: &'a Permits<'a>,
}

/// A part that is ready to be sent.
struct Prepared {
    dir: TempDir,
    here: PathBuf,
    jobs: RemoteJobs,
    sent: Vec<String>,
    /// The source and its headers.
    files_read: Vec<DepName>,
}

impl Destination {
    /// `None` unless the command is a part that is to be sent.
    pub fn of(request: &Request) -> Option<Destination> {
        let (recc, note) = (request.remote.recc()?.clone(), request.handoff.remote_note.clone()?);
        Some(Destination { recc, note, timeout: request.settings.remote_timeout.unwrap_or(DEFAULT_TIMEOUT) })
    }
}

impl PartRun<'_> {
    /// Returns the compiler's status, and what the part has read if it has a depfile.
    pub fn run(self) -> Result<(ExitStatus, Option<Result<Scanned>>)> {
        let PartRun { part, request, spawner, supervisor, permits } = self;
        let build = ThisBuild::find(&request.env)
            .unwrap_or_else(|| ThisBuild::in_dir(atomic::folder_of(&part.destination.note)));
        let core = permits.wait_for_core();
        let started = SystemTime::now();
        let prepared = self.prepare(&build);
        supervisor.die_if_signalled();
        let scanned = part.depfile.as_ref().map(|file| match &prepared {
            Ok(prepared) if part.lists_all_files => {
                Ok(Scanned::without_assembly(file, vec![vec![prepared.files_read.clone()]], started))
            }
            _ => scan::run(file, spawner),
        });
        drop(core);

        let sent =
            prepared.and_then(|prepared| self.send(&prepared, &build).and_then(|()| self.take_result(&prepared)));
        supervisor.die_if_signalled();
        let why_here = sent.err().map(|error| format!("{error:#}"));
        note::write(&part.destination.note, why_here.as_deref());
        if why_here.is_none() {
            return Ok((ExitStatus::default(), scanned));
        }
        // An error in the source is shown by this compile alone.
        let _core = permits.wait_for_core();
        Ok((compile::run(&part.here, request, spawner)?, scanned))
    }

    fn prepare(self, build: &ThisBuild) -> Result<Prepared> {
        let env = &self.request.env;
        if build.age_of_mark(STALLED).is_some_and(|age| age < self.part.destination.timeout) {
            bail!(self.stalled());
        }
        let jobs = RemoteJobs::read(&self.spawner.capture(&self.part.listing)?.stderr)?;
        let dir = process::temporary_dir(self.supervisor).context("no temporary folder can be made")?;
        let here = std::env::current_dir()?;
        let (text, files_read) = self.preprocess(&jobs.compile, dir.path())?;
        ensure!(!preprocess::assembly_reads_file(&text), "an `.incbin` or `.include` in assembly reads a file");

        let names = files_read.iter().map(Vec::as_slice).chain(jobs.compile.linked_bitcode());
        let inputs = Inputs::find(&Vec::from_iter(names.map(|name| PathBuf::from(os::from_bytes(name)))), &here)?;
        let programs = jobs.programs();
        // A worker would read its own file of that name, or do without.
        let is_left_behind = |name: &PathBuf| name.is_file() && !inputs.has(name, &here) && !programs.contains(name);
        if let Some(name) = jobs.possible_files().into_iter().find(is_left_behind) {
            bail!("an option names {}, which cannot be sent", os::show(&name));
        }

        let compiler = compiler::files(&programs, |program| self.list_libraries(program, build), env)?;
        let text_sha256 = &key::sha256_of_bytes(&text);
        let script =
            Script { jobs: &jobs, compiler: &compiler, text_sha256, here: &here, date: env.get(script::DATE_VARIABLE) };
        let mut sent = inputs.stage(dir.path(), &here)?;
        write_program(&dir.path().join(sent.push_mut(script::FILE.to_owned())), &script.to_bytes())?;
        fs::write(dir.path().join(script::NOT_SENT), "")?;
        Ok(Prepared { dir, here, jobs, sent, files_read })
    }

    /// The text of the source as this job sees it, and the files that it is made of.
    fn preprocess(self, job: &ListedJob, dir: &Path) -> Result<(Vec<u8>, Vec<DepName>)> {
        // Into a pipe, clang writes in small pieces.
        let (text, rule) = (dir.join("text"), dir.join("rule"));
        let options = [&script::PRINT_TEXT[..], &["-sys-header-deps", "-MT", syntax::PASS_TARGET]].concat();
        let files = [b"-o", os::bytes(&text), b"-dependency-file", os::bytes(&rule)];
        let added = options.into_iter().map(str::as_bytes).chain(files).map(<[u8]>::to_vec);
        let args: Vec<Vec<u8>> = job.args.iter().cloned().chain(added).collect();
        ensure!(self.spawner.capture(&self.command(&job.path, &args))?.status.success(), PREPROCESSING_FAILS);
        let found = (fs::read(&text)?, syntax::parse(&fs::read(rule)?).context(PREPROCESSING_FAILS)?.concat());
        fs::remove_file(text)?;
        Ok(found)
    }

    fn list_libraries(self, program: &Path, build: &ThisBuild) -> Result<Vec<u8>> {
        let mut key = Key::default();
        key.add("libraries of", program);
        key.add_variables(&self.request.env, &["LD_LIBRARY_PATH", "LD_PRELOAD"]);
        build.remember(&key.finish(), || {
            let mut command = self.command(program, &[]);
            command.env.push(EnvChange::set(compiler::LIST_LIBRARIES, "1"));
            let output = self.spawner.capture(&command)?;
            ensure!(output.status.code().is_some(), "{} was killed", os::show(program));
            Ok(output.stdout)
        })
    }

    /// A busy server may keep a part waiting for as long as it finishes others.
    fn send(self, prepared: &Prepared, build: &ThisBuild) -> Result<()> {
        let (timeout, started) = (self.part.destination.timeout, Instant::now());
        if !prepared.jobs.compile.is_for_gpu() && build.age_of_mark(UPLOADED).is_none() {
            thread::sleep(HEAD_START);
        }
        let mut first_turn = build.turn_before_mark(UPLOADED, FIRST_UPLOAD.min(timeout));
        let job = recc::Job {
            recc: &self.part.destination.recc,
            dir: prepared.dir.path(),
            inputs: &prepared.sent,
            outputs: [&prepared.jobs.result, script::STDOUT, script::STDERR],
            here: &prepared.here,
            env: &self.request.env,
            tells_of_upload: first_turn.is_some(),
        };
        let mut end_turn = |has_uploaded: &dyn Fn() -> bool| {
            if let Some(_turn) = first_turn.take_if(|_| has_uploaded()) {
                build.mark(UPLOADED);
            }
        };
        let has_answered = job.run(self.supervisor, &mut || {
            end_turn(&|| job.has_uploaded());
            started.elapsed() >= timeout && build.age_of_mark(ANSWERED).is_none_or(|age| age >= timeout)
        });
        end_turn(&|| true);
        // A signal, as after another part's error, says nothing of the server.
        self.supervisor.die_if_signalled();
        let has_answered = has_answered?;
        build.mark(if has_answered { ANSWERED } else { STALLED });
        ensure!(has_answered, self.stalled());
        Ok(())
    }

    fn stalled(self) -> String {
        let seconds = self.part.destination.timeout.as_secs();
        format!(
            "recc's server has finished nothing in {seconds} s; it may lack workers, or need a longer --guard-remote-timeout"
        )
    }

    /// Writes the part's output, and then prints what the jobs have printed.
    fn take_result(self, Prepared { dir, jobs, .. }: &Prepared) -> Result<()> {
        let result = dir.path().join(&jobs.result);
        let mut stderr = fs::read(dir.path().join(script::STDERR))?;
        if let Some(job) = jobs.last_job(&result) {
            let _core = self.permits.wait_for_core();
            let last = self.spawner.capture(&self.command(&job.path, &job.args))?;
            ensure!(last.status.success(), "the server's result cannot be made into an object");
            stderr.extend(last.stderr);
        } else {
            let output = self.part.here.outputs.first().context("the part has no output")?;
            atomic::write(output, &fs::read(&result)?)?;
        }
        output::print(fs::read(dir.path().join(script::STDOUT))?)?;
        let _ = io::stderr().write_all(&stderr);
        Ok(())
    }

    /// One of the compiler's own programs, in the environment of the compile.
    fn command(self, program: &Path, args: &[Vec<u8>]) -> Command {
        let args = args.iter().map(|word| ArgPiece::Word(os::from_bytes(&word[..]))).collect();
        Command { chain: Chain::bare(program), args, ..self.part.listing.clone() }
    }
}

fn write_program(path: &Path, text: &[u8]) -> Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o755);
    let file = options.write(true).create_new(true).open(path);
    file.and_then(|mut file| file.write_all(text)).with_context(|| atomic::cannot_write(path))
}
