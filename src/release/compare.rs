//! `inspect --against`: the difference from an older file or JSON report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::model::{Comparison, Difference, FileReport, Group, Report, SCHEMA, add_size, sum_by_name};
use crate::support::text;

/// Whether these first bytes are JSON's, in any encoding that a shell's `>` writes.
pub fn starts_json(head: &[u8]) -> bool {
    head.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'{')
}

/// Reads a JSON report, and sums its items as a scan would have.
pub fn read_report(raw: Vec<u8>) -> Result<Report> {
    const REMEDY: &str = "expected the output of `hipcc-guard inspect --format json`";
    let json = text::decode(raw).context(REMEDY)?;
    let mut report: Report = serde_json::from_slice(&json).context(REMEDY)?;
    ensure!(
        report.schema <= SCHEMA,
        "the report has schema {}, from a later hipcc-guard; upgrade this one",
        report.schema
    );
    for file in &mut report.files {
        for item in [file.bundles.clone(), file.other_code.clone()].concat() {
            file.count(&item);
        }
    }
    Ok(report)
}

/// How `new` differs from `old`, whose path is `against`.
pub fn compare(old: &Report, new: &Report, against: String) -> Comparison {
    let total =
        |name: &str, size: fn(&Report) -> u64| Difference { name: name.to_owned(), old: size(old), new: size(new) };
    Comparison {
        against,
        totals: vec![
            total("file size", |report| report.files.iter().map(|file| file.size).fold(0, u64::saturating_add)),
            total("GPU code, stored", |report| all_code(report).stored_size),
            total("GPU code, unpacked", |report| all_code(report).unpacked_size),
        ],
        files: by_file(old, new),
        archs: by_name(old, new, |file| Some(&file.arch_sizes)),
        kernels: by_name(old, new, |file| file.kernels.as_ref()),
    }
}

fn all_code(report: &Report) -> Group {
    report.files.iter().map(|file| file.total(|_| true)).sum()
}

/// The differences in one of the files' tables of sizes; none if either report lacks those figures.
fn by_name(old: &Report, new: &Report, sizes: fn(&FileReport) -> Option<&BTreeMap<String, u64>>) -> Vec<Difference> {
    let before = sum_by_name(old.files.iter().filter_map(sizes));
    let after = sum_by_name(new.files.iter().filter_map(sizes));
    // A report that has no such figures is not one that had no such code.
    let old_is_unknown = before.is_empty() && old.files.iter().any(|file| !file.groups.is_empty());
    let new_is_unknown = new.files.iter().all(|file| sizes(file).is_none());
    if old_is_unknown || new_is_unknown { Vec::new() } else { differences(before, after) }
}

/// The differences in file size. Two releases lie in different folders, so files are matched by what
/// follows the part of the path that all of a release share.
fn by_file(old: &Report, new: &Report) -> Vec<Difference> {
    if let ([before], [after]) = (&old.files[..], &new.files[..]) {
        return differences([(&*after.path, before.size)].into(), [(&*after.path, after.size)].into());
    }
    differences(by_own_path(old), by_own_path(new))
}

fn by_own_path(report: &Report) -> BTreeMap<&str, u64> {
    let first = report.files.first().map_or("", |file| &file.path);
    let is_shared = |end: &usize| report.files.iter().all(|file| file.path.starts_with(&first[..*end]));
    let shared = first.rmatch_indices('/').map(|(slash, _)| slash + 1).find(is_shared).unwrap_or(0);
    let mut sizes: BTreeMap<&str, u64> = BTreeMap::new();
    for file in &report.files {
        add_size(&mut sizes, &file.path[shared..], file.size);
    }
    sizes
}

fn differences(old: BTreeMap<&str, u64>, new: BTreeMap<&str, u64>) -> Vec<Difference> {
    let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
    let size = |sizes: &BTreeMap<&str, u64>, name: &str| sizes.get(name).copied().unwrap_or(0);
    let all = names.map(|name| Difference { name: (*name).to_owned(), old: size(&old, name), new: size(&new, name) });
    let mut changed: Vec<Difference> = all.filter(|row| row.old != row.new).collect();
    changed.sort_by_key(|row| Reverse(row.old.abs_diff(row.new)));
    changed
}
