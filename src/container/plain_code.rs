//! A quick look for uncompressed GPU code in the files that a build has written.

use std::path::Path;

use super::walk::{WalkEvent, Walker};
use crate::binary::find::gpu_code;
use crate::binary::format::Format;
use crate::gpu::bundle::compressed::BundleVersion;
use crate::gpu::code::Code;
use crate::support::os;
use crate::support::span::Span;

/// Names are as they are shown, with `!/` after that of an archive.
#[derive(Default)]
pub struct PlainCode {
    /// The files whose code is plain, or compressed in a way that no runtime loads.
    pub plain: Vec<String>,
    /// The files that could not be read, each with the cause.
    pub unread: Vec<(String, String)>,
}

/// Reads the headers of these files, and of the members of those that are archives.
pub fn find<'a>(paths: impl IntoIterator<Item = &'a Path>) -> PlainCode {
    let mut findings = PlainCode::default();
    let shown = |name: &str| os::printable(name.as_bytes());
    let mut visit = |event: WalkEvent| match event {
        WalkEvent::File(file) => {
            let mut is_plain = false;
            let read = gpu_code(file.format, &file.data, &mut |code| {
                is_plain |= match code {
                    Code::Bundle(bundle) => matches!(bundle.version(), None | Some(BundleVersion::V1)),
                    Code::Sycl(image) => image.should_be_compressed(),
                    Code::Bare(..) | Code::Unlinked(_) | Code::Kpack => false,
                };
                Ok(())
            });
            findings.plain.extend(is_plain.then(|| shown(&file.path)));
            findings.unread.extend(read.err().map(|error| (shown(&file.path), format!("{error:#}"))));
        }
        WalkEvent::Unreadable { path, error } => findings.unread.push((shown(&path), format!("{error:#}"))),
        WalkEvent::Input(_) | WalkEvent::Link { .. } => {}
    };
    let mut walker = Walker::new(&mut visit);
    // Most files of a build are told from their first bytes, which is much quicker than a walk.
    let may_hold_code =
        |path: &&Path| Span::open(path).and_then(|data| Format::of_span(&data)).map_or(true, Format::is_read);
    paths.into_iter().filter(may_hold_code).for_each(|path| walker.input(path));
    findings
}
