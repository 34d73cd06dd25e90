//! The processes that have started this one. Only Linux tells.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::support::os;

/// Whether this system tells of the [`nearest`] ones.
pub const ARE_KNOWN: bool = cfg!(target_os = "linux");
/// Enough for a cache that runs a script that runs hipcc, which runs clang through a shell.
const MAX_GENERATIONS: usize = 4;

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
