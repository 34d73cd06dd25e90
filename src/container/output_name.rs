//! What the name of an output promises, and whether that can be made of the input.

use anyhow::Result;

use super::new_archive::ArchiveFormat;
use super::{ArchiveKind, Codec};
use crate::binary::format::Format;
use crate::support::refusal::Refusal;

/// The compressed stream around a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wrapping {
    /// The input's, if it has one.
    AsFound,
    Bare,
    In(Codec),
}

/// What is inside any such stream.
#[derive(Clone, Copy, PartialEq)]
enum Content {
    Tar,
    Zip,
    /// A library, program, object or bundle.
    Binary,
    AnyFile,
    /// A kind of archive that is never written.
    Unwritable,
}

const GZIP: Wrapping = Wrapping::In(Codec::Gzip);
const ZSTD: Wrapping = Wrapping::In(Codec::Zstd);
const XZ: Wrapping = Wrapping::In(Codec::Xz);

/// Endings in lower case. The first row that fits counts.
const PROMISES: [(&str, Content, Wrapping); 10] = [
    (".tar", Content::Tar, Wrapping::Bare),
    (".tar.gz .tgz", Content::Tar, GZIP),
    (".tar.zst .tar.zstd .tzst", Content::Tar, ZSTD),
    (".tar.xz .txz", Content::Tar, XZ),
    (".gz", Content::AnyFile, GZIP),
    (".zst .zstd", Content::AnyFile, ZSTD),
    (".xz", Content::AnyFile, XZ),
    (".zip .whl .jar .war .nupkg", Content::Zip, Wrapping::Bare),
    (".so .dll .pyd .exe .o .obj .a .lib .hsaco .co .hipfb", Content::Binary, Wrapping::Bare),
    (
        ".bz2 .tbz .tbz2 .lz .tlz .lz4 .lzma .lzo .br .tar.z .7z .rar .cab .cpio .deb .rpm .iso",
        Content::Unwritable,
        Wrapping::Bare,
    ),
];

/// The first row that fits a name, with the ending that does.
fn promise_of(name: &str) -> Option<(&'static str, Content, Wrapping)> {
    let lower = name.to_lowercase();
    PROMISES.iter().find_map(|&(endings, content, wrapping)| {
        endings.split(' ').find(|ending| lower.ends_with(ending)).map(|ending| (ending, content, wrapping))
    })
}

/// The kind of new archive that a name asks for.
pub fn archive_for(name: &str) -> Option<ArchiveFormat> {
    match promise_of(name)? {
        (_, Content::Tar, Wrapping::In(codec)) => Some(ArchiveFormat::Tar(codec)),
        (".zip", ..) => Some(ArchiveFormat::Zip),
        _ => None,
    }
}

/// How the result must be wrapped to be what `name` says; a refusal if it cannot be that. `input` is the format of
/// the input inside any compressed stream, and `None` for a folder.
pub fn wrapping_for(name: &str, input: Option<Format>) -> Result<Wrapping> {
    let Some((ending, promised, wrapping)) = promise_of(name) else { return Ok(Wrapping::AsFound) };
    let (fits, what, remedy) = match input.map(|format| (format, ArchiveKind::of(format))) {
        None => (promised == Content::Binary, "a folder", "name a folder, and pack that"),
        // There is nothing to shrink in those, which the caller says in better words.
        Some((Format::Other | Format::OtherArchive, _)) => return Ok(Wrapping::AsFound),
        Some((_, Some(ArchiveKind::Tar))) => {
            (promised == Content::Tar, "a tar", "end the name in .tar, .tar.gz, .tar.zst or .tar.xz")
        }
        Some((_, Some(ArchiveKind::Zip))) => (promised == Content::Zip, "a zip", "give it the input's ending"),
        Some(_) => (promised == Content::Binary, "a single binary", "give it the input's ending"),
    };
    if fits || (promised == Content::AnyFile && input.is_some()) {
        return Ok(wrapping);
    }
    Err(Refusal(format!("{name}: shrink cannot make a {ending} file of {what}; {remedy}")).into())
}
