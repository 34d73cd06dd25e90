//! `verify`: scans a release, and holds it to the rules. The rules are pure: a scan and a policy go in, and a report
//! comes out.

mod archs;
mod blas;
mod compression;
mod kpack;
mod libraries;
mod limits;
mod loadable;
pub mod reach;
mod rocm;
mod shipped_runtime;

use std::collections::HashSet;
use std::mem;
use std::path::PathBuf;

use crate::gpu::rocm_support::Rocm;
use crate::gpu::target::Target;
use crate::release::causes;
use crate::release::glibc::Glibc;
use crate::release::model::{Report, Rule};
use crate::release::scan::{self, Scan, Wanted};
use crate::support::size::Growth;

const UNMAPPED_HEADERS: &str = "its program headers (PT_PHDR) lie in no loaded segment, so loading it crashes. \
    patchelf 0.18 can leave a file so; patch the original with another version, or link it with the right search path.";

/// What the user requires of a release, beyond that its GPU code is compressed.
#[derive(Debug, Default)]
pub struct Policy {
    /// The GPUs that every bundle and kernel folder must serve.
    pub archs: Vec<Target>,
    /// The only GPUs that there may be code for; empty allows all.
    pub only_archs: Vec<Target>,
    /// The size that no file may pass.
    pub max_size: Option<u64>,
    /// The size that no input may pass as a whole.
    pub max_total_size: Option<u64>,
    pub max_growth: Option<GrowthLimit>,
    /// Whether only headers are read.
    pub quick: bool,
    /// Whether what could not be checked is a violation.
    pub strict: bool,
    /// The runtime that must be able to load all code.
    pub rocm: Option<Rocm>,
    /// The newest glibc that a binary may need.
    pub glibc: Option<Glibc>,
    /// Whether all that the binaries need beside them must be there.
    pub libs: bool,
    /// More libraries that users are sure to have.
    pub extra_system: Vec<String>,
    /// The folders of the release that its launcher puts on the loader's path.
    pub library_path: Vec<String>,
}

/// How much larger than an older release the inputs may be.
#[derive(Debug)]
pub struct GrowthLimit {
    pub allowed: Growth,
    /// The path of the older release, or of its report.
    pub against: String,
    pub old: Report,
}

impl Policy {
    /// What a scan must read for these rules, and whatever else is `wanted`.
    pub fn wanted(&self, wanted: Wanted) -> Wanted {
        Wanted {
            imports: wanted.imports
                || self.libs
                || self.rocm.is_some()
                || self.glibc.is_some()
                || !self.archs.is_empty()
                || !self.only_archs.is_empty(),
            libraries: self.libs,
            totals: wanted.totals || self.max_total_size.is_some() || self.max_growth.is_some(),
            size_over: self.max_size,
            deep: !self.quick,
            ..wanted
        }
    }

    /// Whether `--only-arch` forbids code for this architecture.
    pub fn forbids(&self, arch: &str) -> bool {
        !self.only_archs.is_empty() && !self.only_archs.iter().any(|gpu| gpu.can_use(arch))
    }
}

/// Reads as much of the paths as the policy needs, and whatever else is `wanted`, and judges them.
pub fn verify(paths: &[PathBuf], policy: &Policy, wanted: Wanted) -> Report {
    judge(scan::scan(paths, policy.wanted(wanted)), policy)
}

/// The scan's report with the violations added.
pub fn judge(scan: Scan, policy: &Policy) -> Report {
    let inputs = &scan.subject;
    let mut report = scan.report;
    let files = mem::take(&mut report.files);
    for file in &files {
        compression::check(file, &mut report);
        loadable::check(file, policy, &mut report);
        archs::check_file(file, &scan.working_dir, policy, &mut report);
        rocm::check(file, policy, &mut report);
    }
    archs::check_kernel_folders(&files, &scan.blas_folders, &scan.working_dir, policy, &mut report);
    for fault in scan.corrupt {
        let message = format!("{}. Build or fetch the file again.", fault.message);
        report.violate_because(Rule::CorruptBundle, "damage", &fault.path, message);
    }
    for path in &scan.unmapped_headers {
        report.violate(Rule::UnloadableFile, path, UNMAPPED_HEADERS.to_owned());
    }
    limits::check(&files, &scan.oversized, policy, inputs, &mut report);
    limits::check_glibc(&scan.glibc_needs, policy, &mut report);
    libraries::check(&scan.folders, policy, &mut report);
    shipped_runtime::check(&files, &scan.folders, &scan.working_dir, policy, &mut report);
    if report.errors.is_empty() && files.iter().all(|file| file.groups.is_empty()) {
        let remedy = if scan.has_bitcode {
            "Objects built with -flto are bitcode; verify the linked file."
        } else if policy.quick {
            "Check the paths, and that the build really enabled HIP. --quick misses code that is embedded as data."
        } else {
            "Check the paths, and that the build really enabled HIP (for llama.cpp, -DGGML_HIP=ON)."
        };
        report.violate(Rule::NoGpuCode, inputs, format!("no GPU code was found. {remedy}"));
    }
    if policy.quick {
        report.leave_unchecked(inputs, skipped_by_quick(policy));
    }
    if policy.strict {
        forbid_unchecked(&mut report);
    }
    report.violations = causes::fold_violations(report.violations, &scan.working_dir);
    Report { ok: report.violations.is_empty() && report.errors.is_empty(), files, ..report }
}

/// Says what headers cannot tell, of all that the policy asks.
fn skipped_by_quick(policy: &Policy) -> String {
    let mut skipped = vec![
        "whether bundles and archives are undamaged".to_owned(),
        "whether the code in bundles is loadable and fits its labels".to_owned(),
        "GPU code that is embedded as data".to_owned(),
    ];
    skipped.extend(policy.rocm.map(|rocm| format!("whether ROCm {rocm} loads the versions of the code objects")));
    skipped.extend(policy.libs.then(|| "whether kernel files hold the kernels that their tables name".to_owned()));
    format!("--quick reads only headers, which leaves unchecked: {}", skipped.join("; "))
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
