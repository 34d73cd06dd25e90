//! What a cache must know about a translation unit, and cannot see for itself.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::args::{Arg, Invocation, Phase, Role};
use crate::wrapper::request::Request;

/// The options whose value is a header. What that holds is in the preprocessed text, or is the cache's own business.
const INCLUDING_OPTIONS: [&str; 4] = ["-include", "--include", "-imacros", "-include-pch"];

/// Its paths are the same in every checkout of a project.
#[derive(Debug, Default)]
pub struct Unit {
    /// The outputs, as seen from the working folder.
    pub outputs: Vec<PathBuf>,
    /// The HIP sources that are in a Git checkout, as seen from its top.
    pub sources: Vec<PathBuf>,
    /// The root of the HIP installation; as seen from the working folder if it is a part of the project.
    pub hip_root: Option<PathBuf>,
    /// A digest of the files that options name, such as a bundle to embed or bitcode to link.
    pub named_files: String,
    /// The working folder; as seen from ccache's base folder if it is in there.
    pub folder: PathBuf,
    /// The folders that another checkout has under other paths.
    pub project_folders: Vec<PathBuf>,
}

impl Unit {
    pub fn of(request: &Request, hip_root: Option<&Path>) -> Unit {
        let call = &request.invocation;
        let here = std::env::current_dir().unwrap_or_default();
        let from_here = |path: &Path| pathdiff::diff_paths(here.join(path), &here).unwrap_or_else(|| path.to_owned());
        let base = request.env.path("CCACHE_BASEDIR");
        let mut project_folders: Vec<PathBuf> = base.map(Path::to_owned).into_iter().collect();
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
            named_files: digest_of_named_files(call),
            folder: base.and_then(|base| here.strip_prefix(base).ok()).unwrap_or(&here).to_owned(),
            project_folders,
        }
    }
}

/// It goes by what is a file, and not by a list of options, since each clang has new ones.
fn digest_of_named_files(call: &Invocation) -> String {
    let is_no_option_value = |arg: &Arg| {
        matches!(arg.role, Role::Input | Role::HostSource | Role::Output | Role::SideEffect | Role::GuardFlag)
            || arg.role.is_about_depfile()
    };
    let (others, outputs) = (call.spelled(is_no_option_value), call.outputs());
    let mut key = Key::default();
    let mut previous: &OsStr = "".as_ref();
    for word in call.all_words().filter(|word| *word != "-Xclang") {
        let is_header = INCLUDING_OPTIONS.iter().any(|option| previous == *option);
        previous = word;
        let bytes = os::bytes(word);
        if is_header || others.contains(word) || bytes.starts_with(b"-D") || bytes.contains_str("-object-file-name") {
            continue;
        }
        let names =
            bytes.split(|byte| b"=,".contains(byte)).skip(1).chain([bytes]).filter(|name| !name.starts_with(b"-"));
        for path in names.map(|name| call.resolve(os::from_bytes(name))) {
            if path.is_file() && !outputs.contains(&path) {
                key.add_bytes("file", &fs::read(path).unwrap_or_default());
            }
        }
    }
    key.finish()
}
