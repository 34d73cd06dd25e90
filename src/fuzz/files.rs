//! Properties of the readers and the rewriter.

use crate::formats::archive::walk::{Event, File, Walker};
use crate::formats::binary::imports::Imports;
use crate::formats::bundle::{BundleVersion, Zstd};
use crate::formats::{self, Binary, Budget, Code, Format, kernel_folders};
use crate::release::{compare, size};
use crate::rewrite::{self, Options, Tree};
use crate::support::span::{Span, Spool};

/// Unpacking more than this only slows a fuzzer down.
const SMALL: u64 = 1 << 20;

/// Any file is read or refused.
pub fn read(bytes: &[u8]) {
    let mut visit = |event: Event| {
        let Event::File(file) = event else { return };
        if matches!(file.format, Format::Elf | Format::Pe) {
            let _ = Binary::read(file.format, &file.data).and_then(|binary| Imports::read(&binary));
        }
        let _ = formats::gpu_code(file.format, &file.data, &mut |code| match code {
            Code::Bundle(bundle) if bundle.unpacked_size < SMALL => bundle.check().map(drop),
            Code::Bare(_, data) => crate::formats::bundle::kernels(&data.to_vec()?).map(drop),
            _ => Ok(()),
        });
    };
    let data = Span::from(bytes.to_vec());
    let file = File { path: "input".to_owned(), format: Format::of(bytes), data, is_named: true, is_outside: false };
    let _ = Walker::new(&mut visit).file(file, None, &Budget::for_size(0), 0);
}

/// Any file is rewritten or refused, and a result can be put together in full.
pub fn rewrite(bytes: &[u8]) {
    let (spool, zstd) = (Spool::default(), Zstd { level: 1, threads: 1 });
    let keep = crate::formats::bundle::target::Target::parse_list("gfx90a").unwrap_or_default();
    let select = |bundle: &crate::formats::bundle::Bundle| bundle.unpacked_size < SMALL;
    let options = Options {
        zstd,
        version: BundleVersion::V2,
        compress: true,
        keep: &keep,
        drop_signature: true,
        must_shrink: true,
        select: &select,
    };
    let result = Tree::read("input", bytes.to_vec().into(), &spool)
        .and_then(|tree| rewrite::rewrite(&tree, &options, &spool, &|_| ()));
    if let Some(data) = result.ok().and_then(|result| result.data).filter(|data| data.len() < 16 * SMALL) {
        assert!(data.to_vec().is_ok());
    }
}

pub fn option_values(bytes: &[u8]) {
    let line = String::from_utf8_lossy(bytes);
    let _ = (
        size::parse(&line),
        crate::formats::bundle::target::Target::parse_list(&line),
        compare::read_report(bytes.to_vec()),
    );
    let _ = (
        kernel_folders::archs_in_name(&line),
        kernel_folders::blas_folder(&line),
        crate::formats::runtime::Rocm::parse(&line),
    );
}
