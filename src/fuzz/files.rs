//! Properties of the readers and the rewriter.

use crate::binary::elf::{anatomy, search_path};

use crate::binary::refusals::Signature;
use crate::binary::{Binary, embedded, find, refusals};
use crate::container::output_name::Wrapping;
use crate::container::walk::{Origin, WalkEvent, WalkedFile, Walker};
use crate::container::{Integrity, shrink};
use crate::gpu::bundle::Bundle;
use crate::gpu::bundle::write::Zstd;
use crate::gpu::code::Code;
use crate::gpu::rocm_support::Rocm;
use crate::gpu::target::Target;
use crate::gpu::tensile::TensileTable;
use crate::gpu::{kernel_dir, kpack};
use crate::release::tree_file::{Detail, TreeFile};
use crate::repack::ShrinkJob;
use crate::repack::options::{DebugSections, KernelFiles, ShrinkOptions};
use crate::support::progress::Progress;
use crate::support::size;
use crate::support::span::{Span, Spool};
use crate::support::threads::Threads;
use crate::tools::inspect::compare;

/// Unpacking more than this only slows a fuzzer down.
const SMALL: u64 = 1 << 20;

/// Any file is read or refused.
pub fn read(bytes: &[u8]) {
    kpack::read_any(bytes);
    let _ = TensileTable::read(&bytes.to_vec().into());
    let mut visit = |event: WalkEvent| {
        let WalkEvent::File(file) = event else { return };
        TreeFile::read(&file, Detail::Content);
        let _ = find::gpu_code(file.format, &file.data, &mut |code| match code {
            Code::Bundle(bundle) if bundle.unpacked_size < SMALL => bundle.check().map(drop),
            Code::Bare(_, data) => anatomy::kernels(&data.to_vec()?).map(drop),
            _ => Ok(()),
        });
        if let Ok(binary) = Binary::read(file.format, &file.data) {
            let _ = embedded::visit_code(&binary, &file.data, Vec::new(), &mut |_| Ok(()));
        }
    };
    let file = WalkedFile::new("input".to_owned(), bytes.to_vec().into(), Origin::Named).expect("memory can be read");
    Walker::new(&mut visit).with_integrity(Integrity::Checked).in_memory(file);
}

/// Any file is refused, or else rewritten to a result that passes the proof.
pub fn rewrite(bytes: &[u8]) {
    let data = Span::from(bytes.to_vec());
    let _ = search_path::with_search_path(&data, b"$ORIGIN");
    let is_large = |bundle: &Bundle| bundle.unpacked_size >= SMALL;
    if shrink::bundles(String::new(), data.clone()).is_ok_and(|bundles| bundles.iter().any(is_large)) {
        return;
    }
    let Ok(input) = shrink::open("input".to_owned(), data) else { return };
    let options = ShrinkOptions {
        keep: &Target::parse_list("gfx90a").expect("gfx90a is a target"),
        kernel_files: KernelFiles::Shrink,
        debug_sections: DebugSections::Drop,
        signature: Signature::Drop,
        ..ShrinkOptions::compressing(Zstd { level: 1, threads: 1 })
    };
    let job = ShrinkJob { options: &options, threads: &Threads::new(1), spool: &Spool::default() };
    let failures = match shrink::shrink_file(&input, Wrapping::AsFound, job, &Progress::hidden()) {
        Ok(outcome) => outcome.stats.failures,
        Err(error) => vec![error],
    };
    for message in failures.iter().map(|failure| format!("{failure:#}")) {
        assert!(!message.contains(refusals::FAILED_PROOF), "{message}");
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
    kernel_dir::archs_in_name(&text);
    kernel_dir::blas_folder(&text);
}
