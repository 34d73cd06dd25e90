//! `inspect --against`: the difference from an older file or JSON report.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::binary::format::{Format, HEAD_SIZE};
use crate::container;
use crate::release::model::{Comparison, Difference, Report, SCHEMA, total};
use crate::release::rollup::{By, Level, Rollup, RollupPair};
use crate::release::scan::{self, Wanted};
use crate::support::span::Span;
use crate::support::{os, text};

/// The report to compare with: a stored one, or else a scan of the older files.
pub fn old_report(path: &Path, wanted: Wanted) -> Result<Report> {
    read_or_scan(path, wanted).with_context(|| format!("--against {}", os::show(path)))
}

fn read_or_scan(path: &Path, wanted: Wanted) -> Result<Report> {
    if let Ok(data) = Span::open(path)
        && container::format_of(&data)? == Format::Other
    {
        if !starts_json(&data.head(HEAD_SIZE)?) {
            bail!("it is neither a JSON report nor a kind of file that can hold GPU code");
        }
        return read_report(data.to_vec()?);
    }
    let report = scan::scan(&[path.to_owned()], wanted).report;
    match report.errors.first() {
        Some(error) => bail!("{}: {}", error.path, error.message),
        None => Ok(report),
    }
}

/// Whether these first bytes are JSON's, in any encoding that a shell's `>` writes.
fn starts_json(head: &[u8]) -> bool {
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

/// How `new` differs from `old`, whose path is `against`. It has every kind of row that both have figures for, and a
/// note for each kind that was `asked` for in vain.
pub fn compare(old: &Report, new: &Report, against: String, asked: &[By]) -> Comparison {
    let sum =
        |name: &str, size: fn(&Report) -> u64| Difference { name: name.to_owned(), old: size(old), new: size(new) };
    let rows = |by: By| {
        let is_measured = asked.iter().any(|by| *by != By::File) && by.is_known_in(old);
        if is_measured {
            RollupPair { old: &Rollup::by(by, old), new: &Rollup::by(by, new) }.differences()
        } else {
            Vec::new()
        }
    };
    let mut pairs = pair_files(old, new);
    pairs.retain(|_, pair| pair.is_comparable);
    Comparison {
        against,
        totals: vec![
            Difference {
                name: "file size".to_owned(),
                old: total(pairs.values().flat_map(|pair| &pair.old).map(|file| file.1)),
                new: total(pairs.values().flat_map(|pair| &pair.new).map(|file| file.1)),
            },
            sum("GPU code, stored", |report| report.all_code().stored_size),
            sum("GPU code, unpacked", |report| report.all_code().unpacked_size),
        ],
        files: by_file(&pairs),
        archs: by_arch(old, new),
        kernels: rows(By::Kernel),
        templates: rows(By::Template),
        bundles: rows(By::Bundle),
        sections: rows(By::Section),
        notes: notes(old, asked),
        not_compared: asked.iter().copied().filter(|by| !by.is_known_in(old)).collect(),
    }
}

/// What a stored report lacks for the rows that were asked for.
fn notes(old: &Report, asked: &[By]) -> Vec<String> {
    let mut notes = Vec::new();
    if old.all_files.is_none() {
        notes.push(
            "the report lists only the files with GPU code, so no others are compared. Store it again".to_owned(),
        );
    }
    for by in asked.iter().filter(|by| !by.is_known_in(old)) {
        let noun = by.title().to_lowercase();
        notes.push(format!(
            "the report has no figures by {noun}, so {noun}s are not compared. \
            Give the older files themselves, or store their report with `inspect --by {noun} --format json`"
        ));
    }
    // The first release measured no sections, and took a kernel's size from its symbol alone.
    let first_release = old.files.iter().filter(|file| file.sections.is_none());
    let sizeless = first_release.flat_map(|file| file.kernels.iter().flatten()).filter(|(_, size)| **size == 0).count();
    if sizeless > 0 && asked.iter().any(|by| matches!(by, By::Template | By::Kernel)) {
        notes.push(format!(
            "the report has no size for its assembly kernels ({sizeless}), so they show as new. \
            Give the older files themselves, or store their report again"
        ));
    }
    notes
}

fn by_arch(old: &Report, new: &Report) -> Vec<Difference> {
    let before = Rollup::by_architecture(old);
    // A report that has no such figures is not one that had no such code.
    if before.children.is_empty() && old.all_code().count > 0 {
        return Vec::new();
    }
    RollupPair { old: &before, new: &Rollup::by_architecture(new) }.differences()
}

fn by_file(pairs: &BTreeMap<&str, FilePair>) -> Vec<Difference> {
    let (mut before, mut after) = (Rollup::default(), Rollup::default());
    for (name, pair) in pairs {
        before.add(Level::File, name, total(pair.old.iter().map(|file| file.1)));
        after.add(Level::File, name, total(pair.new.iter().map(|file| file.1)));
    }
    RollupPair { old: &before, new: &after }.differences()
}

/// The paths and sizes of the files that go by one name in two releases. An archive can hold several members of the
/// same name.
#[derive(Default)]
pub struct FilePair<'a> {
    pub old: Vec<(&'a str, u64)>,
    pub new: Vec<(&'a str, u64)>,
    /// False for a file without GPU code if the older report lists none such.
    pub is_comparable: bool,
}

/// Matches the files of two releases. These lie in different folders, so a file's name is what follows a part of the
/// path that all of its release share. Two single files match whatever their names.
pub fn pair_files<'a>(old: &'a Report, new: &'a Report) -> BTreeMap<&'a str, FilePair<'a>> {
    let (before, after) = (old.file_sizes(), new.file_sizes());
    if let ([_], [(name, _)]) = (&before[..], &after[..]) {
        return [(*name, FilePair { old: before, new: after, is_comparable: true })].into();
    }
    let (old_start, new_start) = best_starts(&before, &after);
    let with_code = new.gpu_files_by_holder();
    let mut pairs: BTreeMap<&str, FilePair> = BTreeMap::new();
    for file in before {
        pairs.entry(&file.0[old_start..]).or_default().old.push(file);
    }
    for file in after {
        pairs.entry(&file.0[new_start..]).or_default().new.push(file);
    }
    for pair in pairs.values_mut() {
        let has_code = pair.new.iter().any(|file| with_code.contains_key(file.0));
        pair.is_comparable = old.all_files.is_some() || !pair.old.is_empty() || has_code;
    }
    pairs
}

/// How much to cut from the front of each release's paths, so that the most names match. One new file can change what
/// all paths share.
fn best_starts(old: &[(&str, u64)], new: &[(&str, u64)]) -> (usize, usize) {
    let mut best = (0, 0, 0);
    for old_start in shared_starts(old) {
        let names: HashSet<&str> = old.iter().map(|file| &file.0[old_start..]).collect();
        for new_start in shared_starts(new) {
            let matches = new.iter().filter(|file| names.contains(&file.0[new_start..])).count();
            best = best.max((matches, old_start, new_start));
        }
    }
    (best.1, best.2)
}

/// The lengths of the innermost few folders that hold all the files.
pub fn shared_starts(files: &[(&str, u64)]) -> Vec<usize> {
    const MAX_TRIED: usize = 6;
    let first = files.first().map_or("", |file| file.0);
    let is_shared = |end: &usize| files.iter().all(|file| file.0.starts_with(&first[..*end]));
    first
        .rmatch_indices('/')
        .map(|(slash, _)| slash + 1)
        .chain([0])
        .skip_while(|end| !is_shared(end))
        .take(MAX_TRIED)
        .collect()
}
