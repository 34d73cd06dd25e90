//! Finds the GPU code in one file.

use anyhow::Result;

use super::binary::{Binary, run, stripped, sycl_list, unlinked};
use super::code::{Code, Visit};
use super::format::Format;
use crate::support::span::Span;

/// Visits the GPU code of a file, in file order. An archive has none of its own: list its members.
pub fn gpu_code(format: Format, data: &Span, visit: Visit) -> Result<()> {
    match format {
        Format::Elf | Format::Pe | Format::Coff => in_binary(&Binary::read(format, data)?, visit),
        Format::Bundle => run::visit_code(data, visit),
        Format::CodeObject => {
            let (object, _) = run::code_object_at(data)?;
            visit(Code::Bare(object, data.clone()))
        }
        Format::Kpack => visit(Code::Kpack),
        Format::Archive | Format::Zip | Format::Tar | Format::Gzip | Format::Zstd | Format::Xz => Ok(()),
        Format::Bitcode | Format::OtherArchive | Format::Other => Ok(()),
    }
}

fn in_binary(binary: &Binary, visit: Visit) -> Result<()> {
    let sections = binary.gpu_sections()?;
    if sections.iter().any(|section| section.refers_to_kpack()) {
        visit(Code::Kpack)?;
    }
    if let Binary::Elf(elf) = binary
        && elf.sections.is_empty()
    {
        return stripped::visit_code(elf, visit);
    }
    if binary.is_linked() {
        sycl_list::visit_images(binary, &sections, visit)?;
    } else {
        unlinked::visit_code(&sections, visit)?;
    }
    for section in sections.iter().filter(|section| section.holds_bundles()) {
        run::visit_code(&section.data, visit)?;
    }
    Ok(())
}
