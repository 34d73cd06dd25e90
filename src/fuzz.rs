//! Entry points for cargo-fuzz and the seeded property tests. Each panics if a property fails.

use std::ffi::OsString;

use crate::formats::archive::walk::{Event, File, Walker};
use crate::formats::binary::imports::Imports;
use crate::formats::bundle::Zstd;
use crate::formats::{self, Binary, Budget, Code, Format, kernel_folders};
use crate::release::{compare, size};
use crate::rewrite::{self, Options, Tree};
use crate::support::os::{self, Env};
use crate::support::span::{Span, Spool};
use crate::wrapper::depfile::{self, Style};
use crate::wrapper::driver::response::{self, Quoting};
use crate::wrapper::driver::{Chain, Invocation};
use crate::wrapper::plan::{self, Request};
use crate::wrapper::toolchain::Toolchain;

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
        version: 2,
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

/// Response files, depfiles, command lines and option values.
pub fn text(bytes: &[u8]) {
    let decoded: Vec<u8> = response::decode(bytes.to_vec()).unwrap_or_default();
    for quoting in [Quoting::Gnu, Quoting::Windows] {
        let mut words: Vec<Vec<u8>> = response::split(&decoded, quoting);
        words.retain(|word| quoting == Quoting::Windows || !word.is_empty());
        assert_eq!(response::split(&response::join(words.iter().map(Vec::as_slice), quoting), quoting), words);
    }
    let style = Style { targets: vec![b"t".to_vec()], phony: true, nmake: false };
    depfile::render(&style, &depfile::parse(bytes), &[]);

    // Words that name files are left out, so that no file of the machine is read.
    let reads_file =
        |word: &Vec<u8>| word.starts_with(b"@") || word.ends_with(b"config") || os::contains(word, b"--config");
    let words: Vec<OsString> =
        response::split(bytes, Quoting::Gnu).into_iter().filter(|word| !reads_file(word)).map(os::from_bytes).collect();
    if let Some((chain, args)) = Chain::split(&words) {
        let invocation: Invocation = Invocation::read(chain.family(), args, &Env::default());
        let request =
            Request { chain, invocation, settings: Default::default(), env: Env::default(), reentered: false };
        assert!(!plan::plan(&request, &Toolchain::default()).to_string().is_empty());
    }
    let line = String::from_utf8_lossy(bytes);
    let _ = (
        size::parse(&line),
        crate::formats::bundle::target::Target::parse_list(&line),
        compare::read_report(bytes.to_vec()),
    );
    let _ = (
        kernel_folders::archs_in_name(&line),
        kernel_folders::blas_folder(&line),
        crate::release::rules::Rocm::parse(&line),
    );
}
