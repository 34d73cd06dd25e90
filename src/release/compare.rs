//! `inspect --against`: the difference from an older file or JSON report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::model::{FileReport, Group, Report, SCHEMA};
use super::views::inspection::summed;

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub against: String,
    pub totals: Vec<Difference>,
    /// These three hold what has changed, the largest change first.
    pub files: Vec<Difference>,
    pub archs: Vec<Difference>,
    pub kernels: Vec<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub name: String,
    pub old: u64,
    pub new: u64,
}

/// Whether these first bytes are JSON's, in any encoding that a shell's `>` writes.
pub fn starts_json(head: &[u8]) -> bool {
    head.iter().find(|byte| byte.is_ascii_graphic()) == Some(&b'{')
}

pub fn read_report(raw: Vec<u8>) -> Result<Report> {
    const REMEDY: &str = "expected the output of `hipcc-guard inspect --format json`";
    let text: Vec<u8> = crate::support::text::decode(raw).context(REMEDY)?;
    let mut report: Report = serde_json::from_slice(&text).context(REMEDY)?;
    ensure!(
        report.schema <= SCHEMA,
        "the report has schema {}, from a later hipcc-guard; upgrade this one",
        report.schema
    );
    for file in &mut report.files {
        [file.bundles.clone(), file.other_code.clone()].iter().flatten().for_each(|item| file.count(item));
    }
    Ok(report)
}

pub fn compare(old: &Report, new: &Report, against: String) -> Comparison {
    let totals = |report: &Report| {
        let code: Group = report.files.iter().map(|file| file.total(|_| true)).sum();
        [report.files.iter().map(|file| file.size).fold(0, u64::saturating_add), code.stored_size, code.unpacked_size]
    };
    let totals = ["file size", "GPU code, stored", "GPU code, unpacked"]
        .into_iter()
        .zip(totals(old).into_iter().zip(totals(new)));
    let by = |sizes: fn(&FileReport) -> Option<&BTreeMap<String, u64>>| {
        let [before, after] = [old, new].map(|report| summed(report.files.iter().filter_map(sizes)));
        // A report that has no such figures is not one that had no such code.
        let is_unknown: bool = before.is_empty() && old.files.iter().any(|file| !file.groups.is_empty());
        if is_unknown || new.files.iter().all(|file| sizes(file).is_none()) {
            Vec::new()
        } else {
            differences(before, after)
        }
    };
    Comparison {
        against,
        totals: totals.map(|(name, (old, new))| Difference { name: name.to_owned(), old, new }).collect(),
        files: files(old, new),
        archs: by(|file| Some(&file.arch_sizes)),
        kernels: by(|file| file.kernels.as_ref()),
    }
}

/// Two releases lie in different folders, so files are matched by what follows the part of the path
/// that all of a release share.
fn files(old: &Report, new: &Report) -> Vec<Difference> {
    if let ([before], [after]) = (&old.files[..], &new.files[..]) {
        return differences([(&*after.path, before.size)].into(), [(&*after.path, after.size)].into());
    }
    differences(by_own_path(old), by_own_path(new))
}

fn by_own_path(report: &Report) -> BTreeMap<&str, u64> {
    let first: &str = report.files.first().map_or("", |file| &file.path);
    let is_shared = |end: &usize| report.files.iter().all(|file| file.path.starts_with(&first[..*end]));
    let shared: usize = first.rmatch_indices('/').map(|(slash, _)| slash + 1).find(is_shared).unwrap_or(0);
    let mut sizes: BTreeMap<&str, u64> = BTreeMap::new();
    for file in &report.files {
        let size: &mut u64 = sizes.entry(&file.path[shared..]).or_default();
        *size = size.saturating_add(file.size);
    }
    sizes
}

fn differences(old: BTreeMap<&str, u64>, new: BTreeMap<&str, u64>) -> Vec<Difference> {
    let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
    let size = |sizes: &BTreeMap<&str, u64>, name: &str| sizes.get(name).copied().unwrap_or(0);
    let all = names.map(|name| Difference { name: (*name).to_owned(), old: size(&old, name), new: size(&new, name) });
    let mut changed: Vec<Difference> = all.filter(|one| one.old != one.new).collect();
    changed.sort_by_key(|one| Reverse(one.old.abs_diff(one.new)));
    changed
}
