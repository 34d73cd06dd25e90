//! What a split compile needs from the machine.

use std::ffi::OsString;
use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use tempfile::TempDir;

use super::recipe::DriverJobs;
use super::unit::Unit;
use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::args::Invocation;
use crate::wrapper::process::{self, Command, Supervisor};
use crate::wrapper::request::Request;

#[derive(Debug)]
pub struct SplitDir {
    /// Where the parts are written. It is removed when this is dropped.
    folder: TempDir,
    /// `None` if the compiler was not asked, because a cache may have the whole result.
    pub recipe: Option<Result<DriverJobs, &'static str>>,
    /// An id for the unit that is the same for any list of GPUs, and in any checkout. Empty without a recipe.
    pub unit_id: String,
    /// Whether clang would colour its diagnostics, if it had the guard's stderr.
    pub shows_colour: bool,
    pub has_jobserver: bool,
}

impl SplitDir {
    /// `question` is the command that lists the jobs. `None` if no temporary folder can be made.
    pub fn set_up(request: &Request, question: Option<&Command>, supervisor: &Supervisor) -> Option<SplitDir> {
        let folder = process::temporary_folder(supervisor)?;
        let is_plain_terminal = request.env.has("NO_COLOR") || request.env.text("TERM") == Some("dumb");
        Some(SplitDir {
            folder,
            recipe: question.map(|command| DriverJobs::read(&process::ask(supervisor, command))),
            unit_id: question.map(|_| for_split(request)).unwrap_or_default(),
            shows_colour: io::stderr().is_terminal() && !is_plain_terminal,
            has_jobserver: supervisor.jobserver().is_some(),
        })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

/// Two units that are linked together need different ids, so it digests all that usually tells them apart.
fn for_split(request: &Request) -> String {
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

/// The macros and include folders that hold for every GPU, except those with a path that another checkout would not have.
fn preprocessor_options(call: &Invocation) -> Vec<OsString> {
    let mut options = Vec::new();
    let mut words = call.line.words.iter().map(os::bytes);
    while let Some(word) = words.next() {
        let value = match word {
            [b'-' | b'/', b'D' | b'U' | b'I'] => words.next().unwrap_or_default(),
            [b'-' | b'/', b'D' | b'U' | b'I', value @ ..] => value,
            _ if word.starts_with(b"-Xarch_gfx") => {
                words.next();
                continue;
            }
            _ => continue,
        };
        if !value.split_str("=").any(|part| Path::new(&os::from_bytes(part.trim_with(|c| c == '"'))).has_root()) {
            options.push(os::from_bytes([&word[1..2], value].concat()));
        }
    }
    options
}
