//! Properties of the readers and the rewriter.

use crate::formats::archive::{Budget, Integrity};
use crate::formats::binary::imports::Imports;
use crate::formats::binary::{Binary, embedded};
use crate::formats::bundle::target::Target;
use crate::formats::bundle::{self, Bundle, Zstd};
use crate::formats::runtime::Rocm;
use crate::formats::walk::{Event, File, Origin, Walker};
use crate::formats::{self, Code, Format, kernel_folders};
use crate::release::{compare, size};
use crate::rewrite::{self, DebugSections, Input, Job, KernelFiles, Options, Signature};
use crate::support::cores::Cores;
use crate::support::progress::Share;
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
    let data = Span::from(bytes.to_vec());
    let is_large = |bundle: &Bundle| bundle.unpacked_size >= SMALL;
    if rewrite::bundles(String::new(), data.clone()).is_ok_and(|bundles| bundles.iter().any(is_large)) {
        return;
    }
    let Ok(input) = Input::new("input".to_owned(), data) else { return };
    let options = Options {
        keep: &Target::parse_list("gfx90a").expect("gfx90a is a target"),
        kernel_files: KernelFiles::Shrink,
        debug_sections: DebugSections::Drop,
        signature: Signature::Drop,
        ..Options::compressing(Zstd { level: 1, threads: 1 })
    };
    let job = Job { options: &options, cores: &Cores::new(1), budget: &Budget::for_size(0), spool: &Spool::default() };
    let failures = match rewrite::rewrite(&input, job, &Share::unwatched()) {
        Ok(outcome) => outcome.account.failures,
        Err(error) => vec![error],
    };
    for message in failures.iter().map(|failure| format!("{failure:#}")) {
        assert!(!message.contains(rewrite::FAILED_PROOF), "{message}");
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
