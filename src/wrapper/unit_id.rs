//! Unit ids: the one that a split compile chooses, and how units stay linkable that have come by the same.
//!
//! clang names a few symbols after an id that it makes from the source's path and the whole command. A cache may
//! give two units one object, and a split compile chooses an id that any checkout shares.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bstr::ByteSlice;

use super::args::{self, Arg, ArgOrigin, Invocation, OptionRole, Phase, Side};
use super::cache::key::Unit;
use super::plan::Step;
use super::request::Request;
use crate::binary::host_object;
use crate::support::atomic::{self, AtomicFile};
use crate::support::key::Key;
use crate::support::os;
use crate::support::span::Span;

/// Whether two units of this kind cannot be linked if they have one id, whatever is done to them afterwards.
pub fn must_be_unique(call: &Invocation) -> bool {
    // Otherwise the only global symbol with the id is one that nothing refers to, in a file that the guard can edit.
    let is_finished_object = call.phase() != Phase::Assembly
        && call.side() == Side::Both
        && !call.is_on(OptionRole::Lto)
        && !call.has(OptionRole::EmitLlvm);
    let is_shareable = !call.is_on(OptionRole::Rdc) && (is_finished_object || call.side() == Side::Device);
    call.compiles_hip() && !call.has(OptionRole::UnitId) && !is_shareable
}

/// The steps that let these outputs be linked with others of the same id.
pub fn sharing_steps(call: &Invocation, outputs: &[PathBuf]) -> Vec<Step> {
    let has_symbol = call.compiles_hip() && call.phase() == Phase::Object && call.side() == Side::Both;
    if !has_symbol || call.has(OptionRole::UnitId) || must_be_unique(call) {
        return Vec::new();
    }
    outputs.iter().cloned().map(Step::ShareUnitId).collect()
}

/// Lets an object be linked with another that has the same unit id.
pub fn share(output: &Path) -> Result<()> {
    let edited = Span::open(output).and_then(|object| host_object::share_unit_id(&object));
    let Some(edited) = edited.with_context(|| os::show(output))? else { return Ok(()) };
    let mut file = AtomicFile::create(output)?;
    edited.write_to(&mut file.file).with_context(|| atomic::cannot_write(output))?;
    // Windows does not replace a file that is open.
    drop(edited);
    file.commit(None)
}

/// The id of a split compile. Two units that are linked together need different ids, so it digests all that usually
/// tells them apart.
pub fn for_split(request: &Request) -> String {
    let call = &request.invocation;
    let unit = Unit::of(request, None);
    let mut key = Key::default();
    key.add_each("output", &unit.outputs);
    key.add_each("source", &unit.sources);
    for input in &call.inputs {
        key.add_bytes("text", &fs::read(call.resolve(&input.path)).unwrap_or_default());
    }
    key.add_each("option", preprocessor_options(call));
    key.finish()
}

/// The macros and include directories that hold for every GPU, except those with a path that another checkout would not
/// have.
fn preprocessor_options(call: &Invocation) -> Vec<OsString> {
    let spell = |arg: &Arg| {
        let (role, value) = match arg.role {
            OptionRole::ForOneSide | OptionRole::Cc1 => args::lone_option(&arg.value)?,
            role => (role, os::bytes(&arg.value)),
        };
        let letter: &[u8] = match role {
            OptionRole::Define => b"D",
            OptionRole::Undefine => b"U",
            OptionRole::IncludeDir => b"I",
            _ => return None,
        };
        let is_rooted = |part: &[u8]| Path::new(&os::from_bytes(part.trim_with(|c| c == '"'))).has_root();
        (!value.split_str("=").any(is_rooted)).then(|| os::from_bytes([letter, value].concat()))
    };
    call.args.iter().filter(|arg| arg.origin == ArgOrigin::CommandLine).filter_map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::env::Env;
    use crate::wrapper::args::Family;

    fn options(family: Family, line: &str) -> Vec<OsString> {
        let args: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        preprocessor_options(&Invocation::read(family, &args, &Env::default()))
    }

    #[test]
    fn a_split_units_id_has_the_macros_for_every_gpu() {
        let line =
            "-DA=1 -D B -UC -Iinc -I/abs -DP=\"/abs\" -Xarch_gfx90a -DONE -Xarch_device -DALL -Xclang -DCC1 k.hip";
        let expected = ["DA=1", "DB", "UC", "Iinc", "DALL", "DCC1"];
        assert_eq!(options(Family::Clang, line), expected);
        assert_eq!(options(Family::ClangCl, "/DA /U B /Iinc k.hip"), ["DA", "UB", "Iinc"]);
    }

    #[test]
    fn a_path_that_looks_like_an_option_of_clang_cl_is_not_in_the_id() {
        assert_eq!(options(Family::Clang, "-isystem /Data/a -c /Users/me/k.hip -o /Images/k.o"), [""; 0]);
    }
}
