//! Chooses the rebuilder for a file's format, and has its result proved.

use anyhow::Result;

use super::layout::{self, FileSize, Layout, Replaced};
use super::proof::{self, Allowed};
use super::{coff, elf};
use crate::formats::Format;
use crate::formats::binary::Binary;
use crate::formats::binary::parts::Parts;
use crate::rewrite::options::{FreedPages, Options};
use crate::rewrite::pass::Pass;
use crate::rewrite::refusals::failed_proof;
use crate::rewrite::refusals::{check_may_drop, not_understood};
use crate::support::refusal::Refusal;
use crate::support::span::Span;

/// The file with these bundles replaced.
pub fn assemble(
    format: Format,
    data: &Span,
    replaced: &Replaced,
    options: &Options,
    pass: Pass,
    notice: &mut dyn FnMut(&str),
) -> Result<Span> {
    if format == Format::Bundle {
        return Ok(Layout::new(data, replaced, None)?.content);
    }
    let binary = Binary::read(format, data)?;
    let parts = Parts::of(&binary).map_err(|error| not_understood(format_args!("{error:#}")))?;
    let layouts = layout::for_binary(&binary, replaced, file_size(&parts, options.freed_pages)?)?;
    if parts.signature.len() > 0 {
        let kind = if format == Format::Elf { "an appended signature" } else { "an Authenticode signature" };
        check_may_drop(options.signature, kind)?;
    }
    let (result, loss) = match &binary {
        Binary::Elf(file) => elf::assemble(file, &layouts, &parts.signature, options.freed_pages, notice)?,
        Binary::Coff(file) => (coff::assemble(file, &layouts, &parts.signature)?, None),
    };
    if let Some(loss) = loss {
        notice(loss.notice());
    }
    if let Pass::Final(_) = pass {
        proof::prove(format, data, &result, Allowed { signature: options.signature, loss }).map_err(failed_proof)?;
    }
    Ok(result)
}

/// Appended data must stay where it is: a zip or an installer's payload may hold offsets from the file's start.
fn file_size(parts: &Parts, freed_pages: FreedPages) -> Result<FileSize> {
    if !parts.has_appended_data()? {
        return Ok(FileSize::MayChange);
    }
    match freed_pages {
        FreedPages::MayStay => Ok(FileSize::MustStay),
        FreedPages::MustBeDropped => Err(Refusal(format!(
            "it has {} bytes of appended data at offset {:#x}, which may work only at that offset; \
             shrink the file before the data is appended",
            parts.appended.len(),
            parts.appended.origin()
        ))
        .into()),
    }
}
