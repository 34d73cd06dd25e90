//! Keeps a file and the debug file that `eu-strip -f` took out of it from being parted for good.
//!
//! `eu-unstrip` matches their sections by size, and the section of bundles cannot keep its size.

use std::path::Path;

use anyhow::Result;

use crate::formats::Format;
use crate::formats::binary::elf::Elf;
use crate::rewrite::input::Input;
use crate::support::refusal::Refusal;
use crate::support::span::Span;
use crate::support::{atomic, os};

/// Refuses to change the file at `path` if such a debug file lies where debuggers look first.
pub fn check_none_beside(input: &Input, path: &Path) -> Result<()> {
    if input.format != Format::Elf {
        return Ok(());
    }
    let file = Elf::read(&input.data)?;
    let Some(link) = file.sections.iter().find(|section| file.name(section) == b".gnu_debuglink") else {
        return Ok(());
    };
    let name = os::from_bytes(file.bytes_of(link)?.c_string(0, "the debug link")?);
    let folder = atomic::folder_of(path);
    for candidate in [folder.join(&name), folder.join(".debug").join(&name)] {
        let debug = Span::open(&candidate).and_then(|data| Elf::read(&data));
        if debug.is_ok_and(|debug| is_from_elfutils(&debug, &file)) {
            let remedy = "shrink before stripping, or move that file away if only debuggers will read it";
            let cause = format!("eu-unstrip could no longer join it with {}; {remedy}", os::show(&candidate));
            return Err(Refusal(cause).into());
        }
    }
    Ok(())
}

/// elfutils copies the program headers as they are, while objcopy empties the segments.
fn is_from_elfutils(debug: &Elf, file: &Elf) -> bool {
    debug.is_debug_file() && debug.loads().map(|load| load.file_size).eq(file.loads().map(|load| load.file_size))
}
