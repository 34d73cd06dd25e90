//! `inspect`: measures where the bytes of a release are, and what has changed since an older one.

pub mod compare;

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::verify::{self, Policy};
use crate::release::model::Report;
use crate::release::rollup::By;
use crate::release::scan::{self, Wanted};
use crate::support::os;

/// The inputs as they were measured, and the older ones that they were compared with.
pub struct Inspection {
    /// The paths that it is about, as a title names them.
    pub subject: String,
    pub report: Report,
    pub old: Option<Report>,
}

/// How the result will be shown, which decides how much has to be measured.
#[derive(Clone, Copy, PartialEq)]
pub enum Medium {
    Tables,
    /// Lists every bundle.
    Json,
    /// Has a map of each architecture's kernels, and the verdict of the rules that need no option.
    Page,
}

pub fn inspect(paths: &[PathBuf], against: Option<&Path>, rows: &[By], medium: Medium) -> Result<Inspection> {
    let compared = Wanted {
        items: medium == Medium::Json || rows.contains(&By::Bundle),
        kernels: medium == Medium::Page || rows.iter().any(|by| *by != By::File),
        all_files: true,
        arch_contents: medium == Medium::Page,
        ..Wanted::default()
    };
    let old = against.map(|path| compare::old_report(path, compared)).transpose()?;
    let totals = medium == Medium::Json;
    let scan =
        scan::scan(paths, Wanted { totals, savings: true, imports: true, code_object_versions: true, ..compared });
    let (subject, reach) = (scan.subject.clone(), verify::reach::reach(&scan));
    let mut report = match medium {
        Medium::Page => verify::judge(scan, &Policy::default()),
        Medium::Tables | Medium::Json => Report { ok: scan.report.errors.is_empty(), ..scan.report },
    };
    report.reach = Some(reach);
    if let (Some(old), Some(path)) = (&old, against) {
        report.comparison = Some(compare::compare(old, &report, os::lossless(os::bytes(path)), rows));
    }
    Ok(Inspection { subject, report, old })
}
