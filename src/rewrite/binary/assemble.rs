//! Chooses the rebuilder for a file's format.

use anyhow::Result;

use super::layout::{self, Layout, Replaced};
use super::{coff, elf};
use crate::formats::Format;
use crate::formats::binary::Binary;
use crate::rewrite::options::Options;
use crate::rewrite::pass::Pass;
use crate::support::span::Span;

/// The file with these bundles replaced.
pub fn assemble(
    format: Format,
    data: &Span,
    replaced: &Replaced,
    options: &Options,
    _pass: Pass,
    notice: &mut dyn FnMut(&str),
) -> Result<Span> {
    if format == Format::Bundle {
        return Ok(Layout::new(data, replaced, None)?.content);
    }
    let binary = Binary::read(format, data)?;
    let layouts = layout::for_binary(&binary, replaced)?;
    match &binary {
        Binary::Elf(file) => elf::assemble(file, &layouts, options, notice),
        Binary::Coff(file) => coff::assemble(file, &layouts, options.signature),
    }
}
