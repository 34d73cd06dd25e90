//! What a cache must know about a translation unit, and cannot see for itself.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::command::Request;
use crate::wrapper::driver::{Invocation, Phase, Role};

/// cc1's options that take a file's content into the object, with the file as their next word.
const EMBEDDING_OPTIONS: [&str; 3] = ["-fcuda-include-gpubinary", "-mlink-builtin-bitcode", "-mlink-bitcode-file"];

/// Its paths are the same in every checkout of a project.
#[derive(Debug, Default)]
pub struct Unit {
    /// The outputs, as seen from the working folder.
    pub outputs: Vec<PathBuf>,
    /// The HIP sources that are in a Git checkout, as seen from its top.
    pub sources: Vec<PathBuf>,
    /// The root of the HIP installation; as seen from the working folder if it is a part of the project.
    pub hip_root: Option<PathBuf>,
    /// A digest of the files that are handed to cc1 to embed or link.
    pub embedded: String,
}

impl Unit {
    pub fn of(request: &Request, hip_root: Option<&Path>) -> Unit {
        let call = &request.invocation;
        let here = std::env::current_dir().unwrap_or_default();
        let from_here = |path: &Path| pathdiff::diff_paths(here.join(path), &here).unwrap_or_else(|| path.to_owned());
        let mut project_folders: Vec<PathBuf> =
            request.env.path("CCACHE_BASEDIR").map(Path::to_owned).into_iter().collect();
        let mut sources = Vec::new();
        for input in call.inputs.iter().filter(|input| input.language.is_hip()) {
            let source = dunce::canonicalize(call.resolve(&input.path)).unwrap_or_default();
            if let Some(top) = source.ancestors().skip(1).find(|folder| folder.join(".git").exists()) {
                sources.extend(pathdiff::diff_paths(&source, top));
                project_folders.push(top.to_owned());
            }
        }
        let is_in_project = |path: &Path| project_folders.iter().any(|folder| path.starts_with(folder));
        // The output of a cache's own `-E` run is a temporary file.
        let outputs = if call.phase() > Phase::Preprocess { call.outputs() } else { Vec::new() };
        Unit {
            outputs: outputs.iter().map(|output| from_here(output)).collect(),
            sources,
            hip_root: hip_root.map(|root| if is_in_project(root) { from_here(root) } else { root.to_owned() }),
            embedded: embedded_digest(call),
        }
    }
}

fn embedded_digest(call: &Invocation) -> String {
    let for_cc1: Vec<&OsStr> = call.values(Role::Cc1).collect();
    let separate = for_cc1.windows(2).filter(|pair| EMBEDDING_OPTIONS.iter().any(|option| pair[0] == *option));
    let joined = for_cc1.iter().filter_map(|word| os::bytes(word).strip_prefix(b"-fembed-offload-object="));
    let mut key = Key::default();
    for name in separate.map(|pair| os::bytes(pair[1])).chain(joined) {
        let path = call.resolve(os::from_bytes(name));
        if path.is_file() {
            key.add_bytes("embedded", &fs::read(path).unwrap_or_default());
        }
    }
    key.finish()
}
