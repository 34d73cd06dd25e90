//! Puts into a cache's key all that shapes the object, and that the cache cannot see.
//!
//! The digest travels in an option that clang ignores in silence and that caches hash in every
//! mode, unlike a `-D`. It holds no path of the checkout, so a second checkout gets the same one.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use bstr::ByteSlice;

use super::{compress, unit_id};
use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::args::{Dialect, Role};
use crate::wrapper::request::Request;
use crate::wrapper::settings::Splitting;
use crate::wrapper::toolchain::preprocessed::Preprocessed;
use crate::wrapper::toolchain::{OVERRIDE_VARIABLE, Toolchain};

const KEY_OPTION: &str = "-fdiagnostics-show-location=hipcc-guard-";

/// Whether the word is the option that carries the key.
pub fn is_key_option(word: &OsStr) -> bool {
    os::bytes(word).starts_with(KEY_OPTION.as_bytes())
}

pub fn key_option(key: Key, dialect: Dialect) -> OsString {
    dialect.spell_gnu(format!("{KEY_OPTION}{}", key.finish()))
}

/// What shapes the compiler's own output, besides its arguments and sources.
fn compile_key(request: &Request, toolchain: &Toolchain) -> Key {
    let call = &request.invocation;
    let Toolchain { probe, unit, .. } = toolchain;
    let mut key = Key::default();
    key.add("guard", env!("CARGO_PKG_VERSION"));
    key.add("compiler", &probe.version_line);
    key.add("toolchain", &probe.digest);
    key.add_each("hip", probe.hip_version.map(|version| version.to_string()));
    key.add_each("hip root", &unit.hip_root);
    key.add("named files", &unit.named_files);
    for file in &call.config.files {
        key.add_bytes("configuration", &file.text);
    }
    key.add_variables(&request.env, &[OVERRIDE_VARIABLE]);
    key.add_variables(&request.env, &Vec::from_iter(call.variables.keys().map(|variable| variable.name())));
    if let Some(jobs) = &toolchain.jobs {
        key.add_each("target", jobs.device_targets());
    }
    // Units that may be linked together get an object each, and so an id each.
    if !call.has(Role::UnitId) {
        key.add_each("output", &unit.outputs);
        key.add_each("source", &unit.sources);
    }
    if unit_id::must_be_unique(call) {
        key.add("folder", &unit.folder);
    }
    key
}

/// For a cache that the guard cannot tell what the sources hold. It stores the compiler's own output.
pub fn key_with_sources(request: &Request, toolchain: &Toolchain) -> Key {
    let mut key = compile_key(request, toolchain);
    if let Some(Ok(preprocessed)) = &toolchain.preprocessed {
        add_sources(&mut key, preprocessed, toolchain);
    }
    key
}

pub fn add_sources(key: &mut Key, preprocessed: &Preprocessed, toolchain: &Toolchain) {
    // The cache sees the checkout's path in the host's text, and knows whether the user wants it to count.
    let without_path = |text: Cow<[u8]>, folder: &PathBuf| Cow::Owned(text.replace(os::bytes(folder), ""));
    key.add_bytes("text", &toolchain.unit.project_folders.iter().fold(Cow::from(&preprocessed.text), without_path));
    key.add_each("layout", &preprocessed.layout);
}

/// For a cache that stores what the guard makes of the compiler's output.
pub fn guarded_compile_key(request: &Request, toolchain: &Toolchain) -> Key {
    let mut key = compile_key(request, toolchain);
    key.add_each("setting", request.settings.shaping_the_output());
    // A split compile gives the unit another id.
    key.add_each("split", (request.settings.split == Splitting::On).then_some("on"));
    key.add_variables(&request.env, &compress::VARIABLES);
    key
}
