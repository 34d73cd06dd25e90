//! Applies every rule to a scan. The rules about whole inputs are here too.

use std::collections::HashSet;
use std::mem;

use super::policy::Policy;
use super::{archs, compression, libraries, limits, runtime};
use crate::release::model::{Report, Rule};
use crate::release::scan::Scan;

const UNMAPPED_HEADERS: &str = "its program headers (PT_PHDR) lie in no loaded segment, so loading it crashes. \
    patchelf 0.18 can leave a file so; patch the original with another version, or link it with the right search path.";

/// The scan's report with the violations added. `inputs` names all paths, for a rule about the whole.
pub fn judge(scan: Scan, policy: &Policy, inputs: &str) -> Report {
    let mut report = scan.report;
    let files = mem::take(&mut report.files);
    for file in &files {
        compression::check(file, &mut report);
        archs::check_file(file, policy, &mut report);
        runtime::check(file, policy, &mut report);
    }
    archs::check_kernel_folders(&files, scan.blas_folders, policy, &mut report);
    for fault in scan.corrupt {
        report.violate(Rule::CorruptBundle, &fault.path, format!("{}. Build or fetch the file again.", fault.message));
    }
    for path in &scan.unmapped_headers {
        report.violate(Rule::UnloadableFile, path, UNMAPPED_HEADERS.to_owned());
    }
    limits::check(&files, &scan.oversized, policy, inputs, &mut report);
    libraries::check(&scan.folders, policy, &mut report);
    if report.errors.is_empty() && files.iter().all(|file| file.groups.is_empty()) {
        let remedy = if scan.has_bitcode {
            "Objects built with -flto are bitcode; verify the linked file."
        } else {
            "Check the paths, and that the build really enabled HIP (for llama.cpp, -DGGML_HIP=ON)."
        };
        report.violate(Rule::NoGpuCode, inputs, format!("no GPU code was found. {remedy}"));
    }
    if policy.strict {
        forbid_unchecked(&mut report);
    }
    Report { ok: report.violations.is_empty() && report.errors.is_empty(), files, ..report }
}

/// Turns the notes on what was not checked into violations.
fn forbid_unchecked(report: &mut Report) {
    let unchecked = mem::take(&mut report.not_checked);
    for item in &unchecked {
        report.violate(Rule::NotChecked, &item.path, item.message.clone());
    }
    let violated: HashSet<_> = unchecked.iter().collect();
    report.notes.retain(|note| !violated.contains(note));
    report.not_checked = unchecked;
}
