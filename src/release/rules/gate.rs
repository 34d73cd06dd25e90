//! Applies every rule to a scan. The rules about whole inputs are here too.

use std::mem;

use super::policy::Policy;
use super::{archs, compression, libraries, runtime};
use crate::release::model::{Report, Rule};
use crate::release::scan::{Oversized, Scan};
use crate::release::size::human;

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
    if let Some(limit) = policy.max_size {
        for file in &scan.oversized {
            too_large(file, limit, &mut report);
        }
    }
    libraries::check(&scan.folders, policy, &mut report);
    if report.errors.is_empty() && files.iter().all(|file| file.groups.is_empty()) {
        let remedy = if scan.has_bitcode {
            "Objects built with -flto are bitcode; verify the linked file."
        } else {
            "Check the paths, and that the build really enabled HIP (for llama.cpp, -DGGML_HIP=ON)."
        };
        report.violate(Rule::NoGpuCode, inputs, format!("no GPU code was found. {remedy}"));
    }
    Report { ok: report.violations.is_empty() && report.errors.is_empty(), files, ..report }
}

fn too_large(file: &Oversized, limit: u64, report: &mut Report) {
    let cause =
        format!("{} ({} bytes) is over the limit of {} ({limit} bytes)", human(file.size), file.size, human(limit));
    let remedy =
        "`hipcc-guard inspect` shows where the bytes are, and `hipcc-guard shrink --keep-arch` drops architectures.";
    report.violate(Rule::MaxSize, &file.path, format!("{cause}. {remedy}"));
}
