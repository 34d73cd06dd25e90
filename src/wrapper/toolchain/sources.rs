//! What must be known about the sources themselves before a compile.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::support::os;
use crate::wrapper::driver::{Invocation, Language};

/// Sources longer than this are searched for `#embed` only this far.
const EMBED_SEARCH_LIMIT: u64 = 4 << 20;

/// Whether a source is a pipe, which the compile and a pass cannot both read.
pub fn any_is_pipe(call: &Invocation) -> bool {
    let is_pipe = |path: &Path| fs::metadata(path).is_ok_and(|file| !file.is_file() && !file.is_dir());
    named_sources(call).any(|path| !os::is_null_device(&path) && is_pipe(&path))
}

/// Whether a source has an `#embed` directive. Its headers are not searched.
pub fn any_embeds(call: &Invocation) -> bool {
    named_sources(call).filter(|path| path.is_file()).any(|path| embeds(&path))
}

fn named_sources(call: &Invocation) -> impl Iterator<Item = PathBuf> {
    let sources = call.inputs.iter().filter(|input| input.language != Language::Other && !input.is_stdin());
    sources.map(|input| call.resolve(&input.path))
}

fn embeds(source: &Path) -> bool {
    let mut text = Vec::new();
    let _ = File::open(source).and_then(|file| file.take(EMBED_SEARCH_LIMIT).read_to_end(&mut text));
    text.split(|&byte| byte == b'#').skip(1).any(|directive| directive.trim_ascii_start().starts_with(b"embed"))
}
