//! Puts into a cache's key all that shapes the object, and that the cache cannot see.
//!
//! The digest travels in an option that clang ignores in silence and that caches hash in every
//! mode, unlike a `-D`. It holds no path of the checkout, so a second checkout gets the same one.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Route;
use super::outer::OuterCache;
use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::args::{Arg, Dialect, Invocation, Language, OptionRole, Phase};
use crate::wrapper::plan::Facts;
use crate::wrapper::preprocess::Preprocessed;
use crate::wrapper::process::Supervisor;
use crate::wrapper::request::{Caller, Request};
use crate::wrapper::settings::{Splitting, Twinning};
use crate::wrapper::split::{self, SplitDir};
use crate::wrapper::toolchain::{OVERRIDE_VARIABLE, Probe, Toolchain};
use crate::wrapper::{compress, unit_id};

const KEY_OPTION: &str = "-fdiagnostics-show-location=hipcc-guard-";
/// The options whose value is a header. What that holds is in the preprocessed text, or is the cache's own business.
const INCLUDING_OPTIONS: [&str; 4] = ["-include", "--include", "-imacros", "-include-pch"];

/// What a cache must know about a translation unit, and cannot see for itself. Its paths are the same in every checkout
/// of a project.
#[derive(Debug, Default)]
pub struct Unit {
    /// The outputs, as seen from the working directory.
    pub outputs: Vec<PathBuf>,
    /// The HIP sources that are in a Git checkout, as seen from its top.
    pub sources: Vec<PathBuf>,
    /// The root of the HIP installation; as seen from the working directory if it is a part of the project.
    pub hip_root: Option<PathBuf>,
    /// A digest of the files that options name, such as a bundle to embed or bitcode to link.
    pub named_files: String,
    /// The working directory; as seen from ccache's base directory if it is in there.
    pub dir: PathBuf,
    /// The directories that another checkout has under other paths.
    pub project_dirs: Vec<PathBuf>,
}

/// For a cache that stores what the guard makes of the compiler's output.
pub fn of_guarded_compile(request: &Request, facts: &Facts) -> Key {
    let mut key = of_compile(request, facts);
    key.add_each("setting", request.settings.shaping_the_output());
    // A split compile gives the unit another id.
    key.add_each("split", (request.settings.split == Splitting::On).then_some("on"));
    // So do twins, and what was stored without a check must not pass for checked.
    let twins = request.settings.twins;
    key.add_each("twins", (twins != Twinning::Off).then(|| format!("{twins:?}")));
    key.add_variables(&request.env, &compress::VARIABLES);
    key
}

/// For a cache that the guard cannot tell what the sources hold. It stores the compiler's own output.
pub fn with_sources(request: &Request, facts: &Facts) -> Key {
    let mut key = of_compile(request, facts);
    if let Some(Ok(preprocessed)) = &facts.preprocessed {
        add_sources(&mut key, preprocessed, &facts.unit);
    }
    key
}

/// What shapes the compiler's own output, besides its arguments and sources.
fn of_compile(request: &Request, facts: &Facts) -> Key {
    let call = &request.invocation;
    let Facts { toolchain: Toolchain { probe, jobs, .. }, unit, .. } = facts;
    let mut key = Key::default();
    key.add("guard", env!("CARGO_PKG_VERSION"));
    key.add("compiler", &probe.version_line);
    key.add("toolchain", &probe.digest);
    key.add_each("hip", probe.hip_version.map(|version| version.to_string()));
    key.add_each("hip root", &unit.hip_root);
    key.add_each("gpu code only", request.handoff.host_stub.as_ref().map(|_| "yes"));
    key.add("named files", &unit.named_files);
    for file in &call.config.files {
        key.add_bytes("configuration", &file.text);
    }
    key.add_variables(&request.env, &[OVERRIDE_VARIABLE]);
    key.add_variables(&request.env, &Vec::from_iter(call.variables.keys().map(|variable| variable.name())));
    if let Some(jobs) = jobs {
        key.add_each("target", jobs.device_targets());
    }
    // Units that may be linked together get an object each, and so an id each.
    if !call.has(OptionRole::UnitId) {
        key.add_each("output", &unit.outputs);
        key.add_each("source", &unit.sources);
    }
    if unit_id::must_be_unique(call) {
        key.add("folder", &unit.dir);
    }
    key
}

pub fn add_sources(key: &mut Key, preprocessed: &Preprocessed, unit: &Unit) {
    // The cache sees the checkout's path in the host's text, and knows whether the user wants it to count.
    let without_path = |text: Cow<[u8]>, dir: &PathBuf| Cow::Owned(text.replace(os::bytes(dir), ""));
    key.add_bytes("text", &unit.project_dirs.iter().fold(Cow::from(&preprocessed.text), without_path));
    key.add_each("layout", &preprocessed.layout);
}

pub fn option(key: Key, dialect: Dialect) -> OsString {
    dialect.spell_gnu(format!("{KEY_OPTION}{}", key.finish()))
}

/// Whether the word is the option that carries the key.
pub fn is_option(word: &OsStr) -> bool {
    os::bytes(word).starts_with(KEY_OPTION.as_bytes())
}

/// The text of every side, if a cache's key needs it. `Err` says why no key can be made.
pub fn preprocess_if_needed(
    request: &Request,
    toolchain: &Toolchain,
    split_dir: Option<&SplitDir>,
    supervisor: &Supervisor,
) -> Option<Result<Preprocessed, &'static str>> {
    let [source] = &request.invocation.inputs[..] else { return None };
    // Each part of a split compile gets a key of its own.
    let is_whole = || !split::will_have_parts(request, toolchain, split_dir);
    let is_needed = request.is_for_cache_key()
        || request.outer_cache == Some(OuterCache::Sccache)
        || (request.caller == Caller::User && Route::of(request, toolchain) == Route::Opaque && is_whole());
    let can_be_read_again = source.language == Language::Hip && !source.is_stdin() && !toolchain.has_piped_source;
    (is_needed && can_be_read_again).then(|| Preprocessed::ask(request, toolchain, source, supervisor))
}

impl Unit {
    /// The default unless a cache may be at work.
    pub fn if_cached(request: &Request, probe: &Probe) -> Unit {
        if probe.finds_cache_in(request) { Unit::of(request, probe.hip_root.as_deref()) } else { Unit::default() }
    }

    pub fn of(request: &Request, hip_root: Option<&Path>) -> Unit {
        let call = &request.invocation;
        let here = std::env::current_dir().unwrap_or_default();
        let from_here = |path: &Path| pathdiff::diff_paths(here.join(path), &here).unwrap_or_else(|| path.to_owned());
        let base = request.env.path("CCACHE_BASEDIR");
        let mut project_dirs: Vec<PathBuf> = base.map(Path::to_owned).into_iter().collect();
        let mut sources = Vec::new();
        for input in call.inputs.iter().filter(|input| input.language.is_hip()) {
            let source = dunce::canonicalize(call.resolve(&input.path)).unwrap_or_default();
            if let Some(top) = source.ancestors().skip(1).find(|dir| dir.join(".git").exists()) {
                sources.extend(pathdiff::diff_paths(&source, top));
                project_dirs.push(top.to_owned());
            }
        }
        let is_in_project = |path: &Path| project_dirs.iter().any(|dir| path.starts_with(dir));
        // The output of a cache's own `-E` run is a temporary file.
        let outputs = if call.phase() > Phase::Preprocess { call.outputs() } else { Vec::new() };
        Unit {
            outputs: outputs.iter().map(|output| from_here(output)).collect(),
            sources,
            hip_root: hip_root.map(|root| if is_in_project(root) { from_here(root) } else { root.to_owned() }),
            named_files: digest_of_named_files(call),
            dir: base.and_then(|base| here.strip_prefix(base).ok()).unwrap_or(&here).to_owned(),
            project_dirs,
        }
    }
}

/// It goes by what is a file, and not by a list of options, since each clang has new ones.
fn digest_of_named_files(call: &Invocation) -> String {
    let is_no_option_value = |arg: &Arg| {
        matches!(
            arg.role,
            OptionRole::Input
                | OptionRole::HostSource
                | OptionRole::Output
                | OptionRole::SideEffect
                | OptionRole::GuardFlag
        ) || arg.role.is_about_depfile()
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
