//! Notices a command that reads as plain C++, and may compile HIP all the same.
//!
//! This runs before every compile, so it starts no process. It only decides whether asking clang is
//! worth the time.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::script::Script;
use crate::support::os;
use crate::wrapper::args::{Config, Family, Language, Role};
use crate::wrapper::request::Request;

/// The variable through which anyone can edit clang's command line.
pub const OVERRIDE_VARIABLE: &str = "CCC_OVERRIDE_OPTIONS";
/// clang's default configuration files are named after its mode, its target, or both.
const MODES: [&str; 3] = ["clang++", "clang", "clang-cl"];
const USUAL_TARGETS: [&str; 4] =
    ["x86_64-pc-linux-gnu", "x86_64-unknown-linux-gnu", "x86_64-conda-linux-gnu", "x86_64-pc-windows-msvc"];

/// Whether something other than the command's own words may make it a HIP compile or a device link.
pub fn may_hide_hip(request: &Request) -> bool {
    let call = &request.invocation;
    let has_host_source = call.inputs.iter().any(|input| input.language == Language::Host);
    let direct = request.direct_chain();
    // A launcher that changes the folder may find a response file that the guard did not.
    let has_unread_file = call.inputs.iter().any(|input| os::bytes(&input.path).starts_with(b"@"));
    (has_host_source && call.family == Family::Hipcc)
        || (call.has(Role::Arch) && !call.has(Role::Cuda) && (has_host_source || !call.has(Role::HipLink)))
        || request.env.get(OVERRIDE_VARIABLE).is_some_and(|edits| mentions_hip(os::bytes(edits)))
        || (!direct.launchers.is_empty() && has_unread_file)
        || call.values(Role::Config).any(|name| !Path::new(name).is_file() || configures_hip(&[name.into()]))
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
