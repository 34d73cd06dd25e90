//! Corrects the guard's reading of a command with what clang itself says.

use std::path::{Path, PathBuf};

use super::jobs::JobList;
use super::probe::{Identity, Probe};
use super::suspicion::{self, OVERRIDE_VARIABLE};
use crate::wrapper::args::{Config, Dialect, InputFile, Invocation, Language, Phase, Role, Side};
use crate::wrapper::process::Supervisor;
use crate::wrapper::request::Request;

/// Adds the options of the configuration files. Then, if the reading could still be wrong, asks for
/// the command's jobs, goes by them, and returns them.
pub fn correct_reading(request: &mut Request, probe: &Probe, supervisor: &Supervisor) -> Option<JobList> {
    let config = Config::read(&config_files(&request.invocation, probe));
    request.invocation.configure(config, &request.env);
    let doubt = needs_job_list(request, probe).filter(|_| request.invocation.unparsed.is_none())?;
    tracing::debug!("asking the compiler for its jobs, because {doubt}");
    let jobs = JobList::ask(request, supervisor)?;
    let call = &mut request.invocation;
    if let Some(folder) = jobs.folder()
        && !call.has(Role::WorkingDirectory)
        && !same_file::is_same_file(&folder, ".").unwrap_or(true)
    {
        call.move_to(folder, &request.env);
    }
    call.take_as_hip(&jobs.hip_sources());
    if has_doubtful_input(call) && jobs.are_accepted() {
        let sources = jobs.hip_sources();
        let is_value = |input: &&InputFile| {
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
            let paths = call.values(Role::Config).map(Path::new).filter(|path| path.components().count() > 1);
            paths.map(|path| call.resolve(path)).collect()
        }
    }
}

/// Why the reading could be wrong. Asking takes about 30 ms, so the usual commands must raise no doubt.
fn needs_job_list(request: &Request, probe: &Probe) -> Option<&'static str> {
    let call = &request.invocation;
    let is_cached = probe.finds_cache_in(request);
    let has_host_source = call.inputs.iter().any(|input| input.language.is_host());
    if !matches!(probe.identity, Identity::Clang { .. }) {
        None
    } else if probe.changes_folder {
        Some("it runs in another folder")
    } else if request.env.has(OVERRIDE_VARIABLE) {
        Some("a variable edits the command")
    } else if has_doubtful_input(call) {
        Some("what looks like an input may be the value of an option")
    } else if (has_host_source || !call.compiles_hip()) && suspicion::may_hide_hip(request) {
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
    let names_one_object = call.phase() == Phase::Object && call.has(Role::Output);
    let is_wrong = || names_one_object || call.inputs.iter().any(|input| is_missing(input, call));
    call.compiles_hip() && call.inputs.len() > 1 && is_wrong()
}

fn is_missing(input: &InputFile, call: &Invocation) -> bool {
    !input.is_stdin() && !call.resolve(&input.path).exists()
}

/// Default names depend on the target, the offload driver and clang's version, except for plain objects.
fn names_are_certain(call: &Invocation) -> bool {
    let is_plain_object = call.phase() == Phase::Object && call.side() != Side::Device;
    call.phase() < Phase::Object || is_plain_object || (call.dialect == Dialect::Gnu && call.has(Role::Output))
}

fn names_its_gpus(call: &Invocation) -> bool {
    call.has(Role::Arch) && !call.archs().any(|arch| arch == b"native")
}
