//! Makes one GPU's code object into its twin's. The two differ in the machine in the header, and in the target in the
//! metadata. Both are found by the file's structure, since a kernel's own data may spell the name too.

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;
use serde::Deserialize;

use super::Elf;
use crate::binary::edits::Edits;
use crate::gpu::code_object::{self, CodeObject};
use crate::gpu::target;
use crate::support::span::Span;

const NT_AMDGPU_METADATA: u32 = 32;
/// Far deeper than the metadata goes, which is five levels.
const MAX_DEPTH: usize = 64;

/// The one field of the metadata that is read. It borrows from the note, and so tells where it is.
#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(rename = "amdhsa.target")]
    target: &'a str,
}

/// The code object for processor `to`, given that for `from`. It fails if the file may differ in any other way, as by
/// a build id.
pub fn relabel(code: &Span, from: &str, to: &str) -> Result<Span> {
    let header = CodeObject::from_header(&code.head(CodeObject::HEADER_SIZE)?).context("it is no code object")?;
    ensure!(target::processor_of(&header.arch) == from, "it is for {}", header.arch);
    let mut edits = Edits::new(code);
    edits.put(CodeObject::MACHINE_AT as u64, &[code_object::machine_of(to).context("the processor is unknown")?]);

    let file = Elf::read(code)?;
    ensure_no_version_as_data(&file)?;
    let mut has_metadata = false;
    for section in file.sections.iter().filter(|section| section.kind == elf::SHT_NOTE) {
        let bytes = file.bytes_of(section)?.to_vec()?;
        let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, section.alignment, &bytes)?;
        while let Some(note) = notes.next()? {
            ensure!(
                note.name() == b"AMDGPU" && note.n_type(LE).0 == NT_AMDGPU_METADATA,
                "it has a note of another kind"
            );
            let old = target_in(note.desc())?;
            let new = target::renamed(old, from, to);
            ensure!(new.len() == old.len() && new.contains(to), "its metadata has the target {old:?}");
            edits.put(section.offset + (old.as_ptr().addr() - bytes.as_ptr().addr()) as u64, new.as_bytes());
            has_metadata = true;
        }
    }
    ensure!(has_metadata, "it has no metadata");
    edits.apply()
}

/// The device libraries read the GPU's version from a constant, which stays in code that is not optimised.
fn ensure_no_version_as_data(file: &Elf) -> Result<()> {
    let symbols = file.sections.iter().find(|section| section.kind == elf::SHT_SYMTAB).context("it is stripped")?;
    let names = file.bytes_of(file.section(symbols.link)?)?.to_vec()?;
    ensure!(!names.contains_str("__oclc_ISA_version"), "it holds the GPU's version as data, as unoptimised code may");
    Ok(())
}

fn target_in(metadata: &[u8]) -> Result<&str> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(metadata);
    decoder.set_max_depth(MAX_DEPTH);
    Ok(Metadata::deserialize(&mut decoder).context("its metadata names no target")?.target)
}

/// Where two code objects first differ, in words; `None` if they are the same.
pub fn first_difference(one: &Span, other: &Span) -> Result<Option<String>> {
    let (these, those) = (one.to_vec()?, other.to_vec()?);
    let at = these.iter().zip(&those).take_while(|(this, that)| this == that).count();
    let place = match (these.get(at), those.get(at)) {
        (None, None) => return Ok(None),
        (Some(this), Some(that)) => format!("byte {at:#x} is {this:#04x} against {that:#04x}"),
        _ => format!("the size is {} against {}", these.len(), those.len()),
    };
    let file = Elf::read(one)?;
    let section = file.sections.iter().find(|it| it.has_bytes() && (at as u64).wrapping_sub(it.offset) < it.size);
    let name = section.map(|section| format!(", in {}", String::from_utf8_lossy(file.name(section))));
    Ok(Some(place + &name.unwrap_or_default()))
}
