//! The processes that have started this one, and the state of others. Only Linux tells.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::support::os;

/// Whether this system tells of the [`nearest`] ones.
pub const ARE_KNOWN: bool = cfg!(target_os = "linux");
/// Enough for a cache that runs a script that runs hipcc, which runs clang through a shell.
const MAX_GENERATIONS: usize = 4;
/// Far more than a recursive make has between its top and a part's guard.
const MAX_GENERATIONS_OF_A_BUILD: usize = 64;
const BUILD_TOOLS: [&str; 5] = ["make", "gmake", "ninja", "ninja-build", "samu"];

pub struct Ancestor {
    /// The file that it runs, which for a script is the interpreter.
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub dir: PathBuf,
}

/// The nearest ancestors, from the parent upwards. It ends at one that belongs to another user.
pub fn nearest() -> impl Iterator<Item = Ancestor> {
    let mut process = ARE_KNOWN.then(|| PathBuf::from("/proc/self"));
    let next = move || {
        let parent = parent_of(&process.take()?)?;
        let ancestor = describe(&parent)?;
        process = Some(parent);
        Some(ancestor)
    };
    std::iter::from_fn(next).take(MAX_GENERATIONS)
}

/// A name for the outermost make or ninja among the ancestors, which no other run of one has.
pub fn build_tool_id() -> Option<String> {
    /// Its place after the name in `stat`.
    const START_TIME: usize = 19;
    let all = std::iter::successors(parent_of(Path::new("/proc/self")), |process| parent_of(process));
    let is_build_tool = |process: &PathBuf| {
        fs::read_to_string(process.join("comm")).is_ok_and(|name| BUILD_TOOLS.contains(&name.trim_end()))
    };
    let tool = all.take(MAX_GENERATIONS_OF_A_BUILD).filter(is_build_tool).last()?;
    Some(format!("{}-{}", os::show(tool.file_name()?), stat_field(&tool, START_TIME)?))
}

/// Whether the process with this number is known to be suspended, as by Ctrl-Z.
pub fn is_suspended(number: u32) -> bool {
    stat_field(&Path::new("/proc").join(number.to_string()), 0).is_some_and(|state| state == "T")
}

/// Counted from the end of the program's name, which may have blanks.
fn stat_field(process: &Path, index: usize) -> Option<String> {
    let line = fs::read(process.join("stat")).ok()?;
    Some(line.rsplit_once_str(") ")?.1.split_str(" ").nth(index)?.to_str().ok()?.to_owned())
}

/// A process is given by its directory under `/proc`.
fn parent_of(process: &Path) -> Option<PathBuf> {
    let status = fs::read(process.join("status")).ok()?;
    let number = status.lines().find_map(|line| line.strip_prefix(b"PPid:"))?.trim_ascii();
    Some(Path::new("/proc").join(os::from_bytes(number)))
}

fn describe(process: &Path) -> Option<Ancestor> {
    let words = fs::read(process.join("cmdline")).ok()?;
    let program = fs::read_link(process.join("exe")).ok()?.into_os_string();
    // A server may outlive an upgrade of its program.
    let program = os::bytes(&program).strip_suffix(b" (deleted)").unwrap_or(os::bytes(&program));
    Some(Ancestor {
        program: os::from_bytes(program).into(),
        args: words.split_str("\0").skip(1).map(os::from_bytes).collect(),
        dir: fs::read_link(process.join("cwd")).ok()?,
    })
}
