//! The limits on size and on glibc that a release is published under.

use super::{GrowthLimit, Policy};
use crate::release::glibc::GlibcNeed;
use crate::release::model::{FileReport, Report, Rule};
use crate::release::scan::Oversized;
use crate::support::size::{self, human};

const REMEDY: &str =
    "`hipcc-guard inspect` shows where the bytes are, and `hipcc-guard shrink --keep-arch` drops architectures.";

/// Applies the limits. `inputs` names all paths, for the rule about their sum.
pub fn check(files: &[FileReport], oversized: &[Oversized], policy: &Policy, inputs: &str, report: &mut Report) {
    if let Some(limit) = policy.max_size {
        for file in oversized {
            report.violate_because(Rule::MaxSize, REMEDY, &file.path, over_limit(file.size, limit));
        }
    }
    if let Some(limit) = policy.max_total_size {
        for input in report.inputs.clone().iter().filter(|input| input.size > limit) {
            report.violate_because(
                Rule::MaxTotalSize,
                REMEDY,
                &input.path,
                format!("in all, {}", over_limit(input.size, limit)),
            );
        }
    }
    if let Some(limit) = &policy.max_growth {
        check_growth(files, limit, inputs, report);
    }
}

pub fn check_glibc(needs: &[GlibcNeed], policy: &Policy, report: &mut Report) {
    let Some(limit) = &policy.glibc else { return };
    let remedy =
        "Build on a system with that glibc, such as a manylinux container, and gather from a ROCm made for it.";
    for GlibcNeed { path, release } in needs.iter().filter(|need| need.release > *limit) {
        let message = format!("it needs glibc {release}, and may need only {limit}. {remedy}");
        report.violate_because(Rule::MaxGlibc, release.to_string(), path, message);
    }
}

fn over_limit(size: u64, limit: u64) -> String {
    format!("{} is over the limit of {}. {REMEDY}", exact(size), exact(limit))
}

fn exact(size: u64) -> String {
    format!("{} ({size} bytes)", human(size))
}

fn check_growth(files: &[FileReport], limit: &GrowthLimit, inputs: &str, report: &mut Report) {
    let GrowthLimit { allowed, against, old } = limit;
    let total = |report: &Report| report.inputs.iter().map(|input| input.size).fold(0, u64::saturating_add);
    let listed = |files: &[FileReport]| files.iter().map(|file| file.size).fold(0, u64::saturating_add);
    let (what, before, after) = if old.inputs.is_empty() {
        let message = format!(
            "the growth of the total size was not checked, since {against} records none; only the files with GPU \
             code were compared. Write that report again, or give the older release itself"
        );
        report.leave_unchecked(inputs, message);
        ("the size of the files with GPU code", listed(&old.files), listed(files))
    } else {
        ("the total size", total(old), total(report))
    };
    let room = allowed.bytes_from(before);
    let change = size::change(before, after);
    let step = format!("{what} is {}, against {} in {against}: {change}", exact(after), exact(before));
    if after.saturating_sub(before) > room {
        let remedy = "`hipcc-guard inspect --against` shows what has grown.";
        report.violate(Rule::MaxGrowth, inputs, format!("{step}. It may grow by {}. {remedy}", exact(room)));
    } else {
        report.note(inputs, step);
    }
}
