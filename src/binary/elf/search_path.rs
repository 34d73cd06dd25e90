//! Sets the folders in which the loader looks for the libraries that a library or program needs.

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use object::elf::{self as abi, Dyn64};
use object::{I64, LittleEndian as LE, U64};

use super::grow::{self, Wanted};
use super::{Dynamic, Elf, grow_proof};
use crate::binary::Binary;
use crate::binary::format::Format;
use crate::binary::refusals::failed_proof;
use crate::binary::regions::Regions;
use crate::support::refusal::Refusal;
use crate::support::span::Span;

/// The file with this search path (colon-separated bytes). It is proved before it is returned.
pub fn with_search_path(data: &Span, search_path: &[u8]) -> Result<Span> {
    let edited = edit(data, search_path).map_err(|error| {
        let path = search_path.as_bstr();
        Refusal(format!("its search path cannot be set: {error:#}; link it with -Wl,-rpath,'{path}'"))
    })?;
    let Some(result) = edited else { return Ok(data.clone()) };
    grow_proof::prove(data, &result, Some(search_path)).map_err(failed_proof)?;
    Ok(result)
}

/// `None` if the file has that search path already.
fn edit(data: &Span, search_path: &[u8]) -> Result<Option<Span>> {
    ensure!(!search_path.contains(&0), "the path holds a NUL byte");
    ensure!(Format::of_span(data)? == Format::Elf, "it is no 64-bit little-endian ELF file");
    let file = Elf::read(data)?;
    ensure!(!file.has_unmapped_headers(), "no segment maps its program headers");
    let mut dynamic = file.dynamic()?;
    ensure!(!dynamic.0.is_empty() && !is_static_pie(&file, &dynamic), "it is not linked dynamically");
    let text = [search_path, b"\0"].concat();
    if has_search_path(&file, &dynamic, &text)? {
        return Ok(None);
    }
    let regions = Regions::of(&Binary::Elf(Elf::read(data)?))?;
    ensure!(regions.signature.len() == 0, "it has an appended signature, which any change would break");
    ensure!(!regions.has_appended_data()?, "it has appended data, which may work only at its offset");

    // The old path is never overwritten, because a linker lets other names share its ending.
    let names = file.bytes_of(&file.sections[grow::names_section(&file, &dynamic)?])?;
    let known_at = names.to_vec()?.find(&text);
    point_to(&file, &mut dynamic, known_at.map_or(names.len(), |at| at as u64));
    let more_names = if known_at.is_some() { &[][..] } else { &text };
    grow::grow(&file, Wanted { dynamic, more_names, unused_entries: 0 }).map(Some)
}

/// Such a program has dynamic entries to relocate itself, and glibc aborts if a search path is among them.
fn is_static_pie(file: &Elf, dynamic: &Dynamic) -> bool {
    dynamic.value(abi::DT_FLAGS_1).is_some_and(|flags| flags & abi::DF_1_PIE.0 != 0)
        && !file.segments.iter().any(|segment| segment.kind == abi::PT_INTERP)
}

/// `text` ends with its NUL.
fn has_search_path(file: &Elf, dynamic: &Dynamic, text: &[u8]) -> Result<bool> {
    let at = dynamic.value(abi::DT_RUNPATH).or(dynamic.value(abi::DT_RPATH));
    let Some((at, names)) = at.zip(file.dynamic_table(dynamic, abi::DT_STRTAB)) else { return Ok(false) };
    Ok(names.rest(at, "the search path")?.head(text.len() as u64)? == text)
}

/// Makes the name at this offset the search path.
fn point_to(file: &Elf, dynamic: &mut Dynamic, name: u64) {
    let is_path = |entry: &Dyn64<LE>| matches!(entry.d_tag.get(LE), abi::DT_RPATH | abi::DT_RUNPATH);
    if !dynamic.0.iter().any(is_path) {
        dynamic.0.push(Dyn64 { d_tag: I64::new(LE, abi::DT_RUNPATH), d_val: U64::new(LE, name) });
        // lld leaves no spare entry. Giving up a mere hint keeps the entries where RELRO protects them.
        let size = size_of_val(&dynamic.0[..]) as u64;
        if file.segments.iter().any(|segment| segment.kind == abi::PT_DYNAMIC && segment.file_size <= size) {
            dynamic.0.retain(|entry| entry.d_tag.get(LE) != abi::DT_RELACOUNT);
        }
    }
    for entry in dynamic.0.iter_mut().filter(|entry| is_path(entry)) {
        entry.d_val.set(LE, name);
    }
}
