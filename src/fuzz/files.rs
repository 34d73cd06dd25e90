//! Properties of the readers and the rewriter.

use crate::formats::archive::Integrity;
use crate::formats::binary::imports::Imports;
use crate::formats::binary::{Binary, embedded};
use crate::formats::bundle::target::Target;
use crate::formats::bundle::{self, BundleVersion, Zstd};
use crate::formats::runtime::Rocm;
use crate::formats::walk::{Event, File, Origin, Walker};
use crate::formats::{self, Code, Format, kernel_folders};
use crate::release::{compare, size};
use crate::rewrite::{self, Compression, FreedPages, Options, Signature, Tree};
use crate::support::span::{Span, Spool};

/// Unpacking more than this only slows a fuzzer down.
const SMALL: u64 = 1 << 20;

/// Any file is read or refused.
pub fn read(bytes: &[u8]) {
    formats::kpack::read_any(bytes);
    let mut visit = |event: Event| {
        let Event::File(file) = event else { return };
        let _ = Imports::of_file(file.format, &file.data);
        let _ = formats::gpu_code(file.format, &file.data, &mut |code| match code {
            Code::Bundle(bundle) if bundle.unpacked_size < SMALL => bundle.check().map(drop),
            Code::Bare(_, data) => bundle::kernels(&data.to_vec()?).map(drop),
            _ => Ok(()),
        });
        if let Ok(binary) = Binary::read(file.format, &file.data) {
            let _ = embedded::visit_code(&binary, &file.data, Vec::new(), &mut |_| Ok(()));
        }
    };
    let data = Span::from(bytes.to_vec());
    let file = File { path: "input".to_owned(), format: Format::of(bytes), data, origin: Origin::Named };
    Walker::new(&mut visit).with_integrity(Integrity::Checked).in_memory(file);
}

/// Any file is refused, or else rewritten to a result that passes the proof.
pub fn rewrite(bytes: &[u8]) {
    let spool = Spool::default();
    let Ok(tree) = Tree::read("input", bytes.to_vec().into(), &spool) else { return };
    if tree.leaves().iter().flat_map(|leaf| &leaf.bundles).any(|bundle| bundle.unpacked_size >= SMALL) {
        return;
    }
    let keep = Target::parse_list("gfx90a").expect("gfx90a is a target");
    let options = Options {
        zstd: Zstd { level: 1, threads: 1 },
        compression: Compression::To(BundleVersion::V2),
        keep: &keep,
        signature: Signature::Drop,
        freed_pages: FreedPages::MustBeDropped,
        select: &|_| true,
    };
    let Ok(result) = rewrite::rewrite(&tree, &options, &spool, &|_| ()) else { return };
    let Some(data) = result.data.filter(|data| data.len() < 16 * SMALL) else { return };
    let written = data.to_vec().expect("the result can be put together");
    if let Err(error) = rewrite::prove(&tree, written.into(), &result.bundles, &options, &spool) {
        panic!("the result fails its proof: {error:#}");
    }
}

/// Any text is accepted or refused as an option's value, a report or a kernel file's name.
pub fn option_values(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let _ = size::parse(&text);
    let _ = size::Growth::parse(&text).map(|growth| growth.bytes_from(u64::MAX));
    let _ = Target::parse_list(&text);
    let _ = Rocm::parse(&text);
    let _ = compare::read_report(bytes.to_vec());
    kernel_folders::archs_in_name(&text);
    kernel_folders::blas_folder(&text);
}
