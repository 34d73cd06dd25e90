//! Says why a file, or a part of one, may hold GPU code that the scan does not see.

use anyhow::Result;

use crate::binary::Binary;
use crate::binary::format::{self, Format, HEAD_SIZE};
use crate::container::walk::{Origin, WalkedFile};
use crate::container::{ArchiveKind, zip};
use crate::support::span::Span;

const UNPACK: &str = "unpack it and give the folder";

/// Why the whole file is not checked; `None` if it is read, or is no container.
pub fn whole_file(file: &WalkedFile) -> Result<Option<String>> {
    let name = match file.format {
        Format::OtherArchive if zip::is_part(&file.data)? => {
            return Ok(Some("this is one part of a split zip, which is not opened; join them with `zip -s 0`".into()));
        }
        Format::OtherArchive => format::unopened_name(&file.data.head(HEAD_SIZE)?).or(Some("data of an unknown kind")),
        Format::Other => format::unopened_image_name(&file.data)?,
        _ => None,
    };
    if let Some(name) = name {
        return Ok(Some(format!("this is {name}, which is not opened; {UNPACK}")));
    }
    // A folder may hold any data, but what the user names is expected to be checked.
    if file.format == Format::Other && file.origin == Origin::Named && !is_text(&file.data.head(HEAD_SIZE)?) {
        return Ok(Some(format!("this kind of file is not known; if it holds other files, {UNPACK}")));
    }
    Ok(None)
}

/// Why what follows a binary's own bytes is not checked, as in an installer; `None` unless that is a container.
pub fn appended(binary: &Binary, data: &Span) -> Result<Option<String>> {
    let Some(start) = data.skip_zeros(binary.extent())? else { return Ok(None) };
    let head = data.rest(start, "appended data")?.head(HEAD_SIZE)?;
    // An NSIS installer's header begins with flags, which may be zero.
    let unskipped = data.rest(binary.extent(), "appended data")?.head(HEAD_SIZE)?;
    let name = match ArchiveKind::of(Format::of(&head)) {
        // The walk opens this one.
        Some(ArchiveKind::Zip) if zip::ending(data)? == Some(zip::Ending::Whole) => None,
        Some(_) => Some("an archive"),
        None => format::unopened_name(&head).or(format::unopened_name(&unskipped)),
    };
    Ok(name.map(|name| format!("{name} is appended to it at offset {start:#x}, and is not opened; {UNPACK}")))
}

/// The archive or folder that holds a file.
pub fn container_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(".", |(container, _)| container.trim_end_matches('!'))
}

/// Whether a bitcode file is one of ROCm's device libraries, which are input to a compiler and hold no bundle.
pub fn is_device_library(path: &str) -> bool {
    container_of(path).ends_with("amdgcn/bitcode")
}

fn is_text(head: &[u8]) -> bool {
    head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
