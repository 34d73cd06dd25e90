//! Applies every rule to a scan. The rules about whole inputs are here too.

use std::mem;

use super::{archs, compression, runtime};
use crate::formats::bundle::target::Target;
use crate::formats::runtime::Rocm;
use crate::release::libraries::folder::{Trouble, Unresolved};
use crate::release::model::{Report, Rule};
use crate::release::scan::{Oversized, Scan};
use crate::release::size::human;

/// What the user requires of a release, beyond that its GPU code is compressed.
#[derive(Debug, Default)]
pub struct Policy {
    /// The GPUs that every bundle and kernel folder must serve.
    pub archs: Vec<Target>,
    /// The size that no file may pass.
    pub max_size: Option<u64>,
    /// The runtime that must be able to load all code.
    pub rocm: Option<Rocm>,
    /// More libraries that users are sure to have.
    pub extra_system: Vec<String>,
}

/// The scan's report with the violations added. `inputs` names all paths, for a rule about the whole.
pub fn judge(scan: Scan, policy: &Policy, inputs: &str) -> Report {
    let mut report = scan.report;
    let files = mem::take(&mut report.files);
    for file in &files {
        compression::check(file, &mut report);
        archs::check_file(file, &policy.archs, &mut report);
        if let Some(rocm) = policy.rocm {
            runtime::check(file, rocm, &mut report);
        }
    }
    archs::check_kernel_folders(&files, scan.blas_folders, &policy.archs, &mut report);
    for fault in scan.corrupt {
        report.violate(Rule::CorruptBundle, &fault.path, format!("{}. Build or fetch the file again.", fault.message));
    }
    if let Some(limit) = policy.max_size {
        for file in &scan.oversized {
            too_large(file, limit, &mut report);
        }
    }
    for folder in &scan.folders {
        for import in folder.unresolved(&policy.extra_system) {
            unresolved_library(&import, &mut report);
        }
    }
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

fn unresolved_library(import: &Unresolved, report: &mut Report) {
    let name = &import.name;
    match import.trouble {
        Trouble::Missing => {
            let remedy =
                format!("Bring it with `hipcc-guard gather`; if your users are sure to have it, give --system {name}.");
            let message = format!("it needs {name}, which is neither shipped nor a system library. {remedy}");
            report.violate(Rule::MissingLibrary, &import.needer, message);
        }
        Trouble::NotSearched => {
            let message = format!("{name} is shipped where its loader will not look; {}", import.search_remedy());
            report.note(&import.needer, message);
        }
    }
}
