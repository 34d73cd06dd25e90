//! Recognises an earlier copy of one of ROCm's files, after it has been given a search path or been shrunk.

use std::collections::BTreeMap;

use anyhow::{Error, Result};
use object::{LittleEndian as LE, elf as abi, pe};

use crate::binary::format::Format;
use crate::binary::imports::Imports;
use crate::binary::{Binary, find, is_gpu_section};
use crate::gpu::bundle::Bundle;
use crate::gpu::code::Code;
use crate::gpu::flaw::Flaw;
use crate::gpu::target::Target;
use crate::support::span::Span;

/// How a file in the release stands to one in ROCm.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kinship {
    /// It has the same code, or all of it that is wanted.
    Copy,
    /// It is a copy from which code for a wanted GPU has been dropped.
    PrunedCopy,
    Stranger,
}

/// A file that cannot be read is nobody's copy.
pub fn kinship(original: &Span, other: &Span, gpus: &[Target]) -> Kinship {
    compare(original, other, gpus).unwrap_or(Kinship::Stranger)
}

fn compare(original: &Span, other: &Span, gpus: &[Target]) -> Result<Kinship> {
    if original.equals(other)? {
        return Ok(Kinship::Copy);
    }
    let formats = [Format::of_span(original)?, Format::of_span(other)?];
    let is_same_kind = match formats {
        [Format::Elf, Format::Elf] | [Format::Pe, Format::Pe] => has_same_loaded_bytes(formats[0], original, other)?,
        [Format::CodeObject | Format::Bundle, Format::CodeObject | Format::Bundle] => true,
        _ => false,
    };
    if !is_same_kind {
        return Ok(Kinship::Stranger);
    }
    let (old_pieces, new_pieces) = (pieces(formats[0], original)?, pieces(formats[1], other)?);
    let mut kinship = if old_pieces.len() == new_pieces.len() { Kinship::Copy } else { Kinship::Stranger };
    for pair in old_pieces.iter().zip(&new_pieces) {
        let of_pair = match pair {
            (Code::Bundle(old), Code::Bundle(new)) => compare_bundles(old, new, gpus)?,
            (Code::Bare(_, old), Code::Bare(_, new)) if is_same_code_object(old, new)? => Kinship::Copy,
            (Code::Bare(_, old), Code::Bundle(new)) => match new.code_by_position()[..] {
                [entry] if is_same_code_object(old, &new.payloads().keep(entry)?)? => Kinship::Copy,
                _ => Kinship::Stranger,
            },
            _ => Kinship::Stranger,
        };
        match of_pair {
            Kinship::Stranger => return Ok(Kinship::Stranger),
            Kinship::PrunedCopy if kinship == Kinship::Copy => kinship = Kinship::PrunedCopy,
            _ => {}
        }
    }
    Ok(kinship)
}

/// The GPU code that `shrink` can change.
fn pieces(format: Format, data: &Span) -> Result<Vec<Code>> {
    let mut pieces = Vec::new();
    find::gpu_code(format, data, &mut |code| {
        pieces.extend(matches!(code, Code::Bundle(_) | Code::Bare(..)).then_some(code));
        Ok(())
    })?;
    Ok(pieces)
}

fn compare_bundles(old: &Bundle, new: &Bundle, gpus: &[Target]) -> Result<Kinship> {
    let mut unmatched: BTreeMap<&[u8], _> =
        new.code_by_position().into_iter().map(|entry| (&entry.id[..], entry)).collect();
    let (mut old_code, mut new_code) = (old.payloads(), new.payloads());
    let mut kinship = Kinship::Copy;
    for entry in old.code_by_position() {
        match unmatched.remove(&entry.id[..]) {
            Some(kept) if is_same_code_object(&old_code.keep(entry)?, &new_code.keep(kept)?)? => {}
            Some(_) => return Ok(Kinship::Stranger),
            None if gpus.iter().any(|gpu| gpu.can_use(&entry.arch())) => kinship = Kinship::PrunedCopy,
            None => {}
        }
    }
    Ok(if unmatched.is_empty() { kinship } else { Kinship::Stranger })
}

/// Whether two code objects are the same but for their debug sections.
fn is_same_code_object(old: &Span, new: &Span) -> Result<bool> {
    let may_lack_only_those = || Ok::<_, Error>(new.len() < old.len() && Flaw::of_span(new)?.is_none());
    Ok(old.equals(new)? || (may_lack_only_those()? && has_same_loaded_bytes(Format::Elf, old, new)?))
}

/// Whether two binaries have the same imports, and the same bytes in the sections that neither edit touches.
fn has_same_loaded_bytes(format: Format, old: &Span, new: &Span) -> Result<bool> {
    let (old, new) = (Binary::read(format, old)?, Binary::read(format, new)?);
    let names = |binary| Ok::<_, Error>(Imports::read(binary)?.map(|imports| (imports.soname, imports.needed)));
    let (old_parts, new_parts) = (fixed_sections(&old)?, fixed_sections(&new)?);
    if old_parts.is_empty() || names(&old)? != names(&new)? || !old_parts.keys().eq(new_parts.keys()) {
        return Ok(false);
    }
    for (old, new) in old_parts.values().zip(new_parts.values()) {
        if !old.equals(new)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The loaded code, data and notes, by their sections' names. Tables of addresses and file offsets are left out.
fn fixed_sections(binary: &Binary) -> Result<BTreeMap<Vec<u8>, Span>> {
    let mut sections = BTreeMap::new();
    match binary {
        Binary::Elf(file) => {
            for section in file.sections.iter().filter(|section| section.is_loaded) {
                if [abi::SHT_PROGBITS, abi::SHT_NOTE].contains(&section.kind)
                    && !file.name(section).starts_with(b".got")
                {
                    sections.insert(file.name(section).to_vec(), file.bytes_of(section)?);
                }
            }
        }
        Binary::Coff(file) => {
            let code_or_variables = pe::IMAGE_SCN_MEM_EXECUTE.0 | pe::IMAGE_SCN_MEM_WRITE.0;
            for section in file.sections.iter().filter(|one| one.raw.characteristics.get(LE).0 & code_or_variables != 0)
            {
                sections.insert(section.raw.name.to_vec(), file.bytes_of(section)?);
            }
        }
    }
    sections.retain(|name, _| !is_gpu_section(name));
    Ok(sections)
}
