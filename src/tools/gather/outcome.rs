//! Whether the gathered folder will work: `verify --libs` judges the files that `gather` has left, or would leave.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::closure::Closure;
use super::copies::{Copies, CopyState};
use super::{GatherOptions, own, search_paths};
use crate::container::walk::{InputKind, LinkKind, Origin, WalkEvent, WalkedFile};
use crate::release::model::{Report, Rule};
use crate::release::scan::{self, Wanted};
use crate::support::{atomic, os};
use crate::tools::verify::{self, Policy};

/// The rules that a release may break and still work. Its size is `shrink`'s concern.
const HARMLESS_RULES: [Rule; 3] = [Rule::UncompressedBundle, Rule::UncompressedSyclImage, Rule::NoGpuCode];

/// A file of the release, as it is to be.
struct Planned<'a> {
    /// The file that has its content now.
    from: &'a Path,
    /// The search path that it is yet to be given.
    search_path: Option<&'a [u8]>,
}

/// The verdict on the programs and all that they need. The destination's other files play no part.
pub fn judge(closure: &Closure, copies: &Copies, options: &GatherOptions) -> Report {
    let policy = Policy {
        archs: options.gpus.to_vec(),
        libs: true,
        extra_system: options.extra_system.to_vec(),
        library_path: options.library_path.iter().map(|folder| os::slashed(folder)).collect(),
        ..Policy::default()
    };
    let files = planned_files(closure, copies, options.is_dry_run);
    let scan = scan::scan_walk(policy.wanted(Wanted::default()), |visit| {
        visit(WalkEvent::Input(InputKind::Collection));
        for binary in &closure.own {
            link_to_real_folder(atomic::folder_of(&binary.path)).into_iter().for_each(&mut *visit);
        }
        for (path, planned) in &files {
            let path = from_current_folder(path);
            visit(match read(&path, planned) {
                Ok(file) => WalkEvent::File(file),
                Err(error) => WalkEvent::Unreadable { path, error },
            });
        }
    });
    let mut report = verify::judge(scan, &policy);
    report.violations.retain(|violation| !HARMLESS_RULES.contains(&violation.rule));
    Report { ok: report.violations.is_empty() && report.errors.is_empty(), ..report }
}

/// The files by their paths in real folders. After a real run, each is read from its own place.
fn planned_files<'a>(closure: &'a Closure, copies: &'a Copies, is_dry_run: bool) -> BTreeMap<PathBuf, Planned<'a>> {
    let mut files = BTreeMap::new();
    let pending_edits: BTreeMap<&Path, &[u8]> =
        copies.own_edits.iter().filter(|_| is_dry_run).map(|edit| (&*edit.path, &*edit.search_path)).collect();
    for binary in &closure.own {
        let real_path = dunce::canonicalize(&binary.path).unwrap_or_default();
        let planned = Planned { from: &binary.path, search_path: pending_edits.get(&*real_path).copied() };
        files.insert(own::origin(binary).join(binary.path.file_name().unwrap_or_default()), planned);
    }
    for path in &copies.in_place {
        files.insert(own::absolute(path), Planned { from: path, search_path: None });
    }
    for copy in &copies.files {
        let from = if is_dry_run && copy.state != CopyState::Same { &copy.from } else { &copy.to };
        let search_path = copy.search_path.as_deref().filter(|_| is_dry_run);
        files.insert(own::absolute(&copy.to), Planned { from, search_path });
    }
    files
}

fn read(path: &str, planned: &Planned) -> Result<WalkedFile> {
    let file = WalkedFile::open(planned.from, Origin::Contained)?;
    // If the edit would fail, the file stays as it is.
    let data = search_paths::edited(planned.from, planned.search_path).unwrap_or(file.data);
    Ok(WalkedFile { path: path.to_owned(), data, ..file })
}

/// Stands for the links by which a search path leads to a folder, if there are any.
fn link_to_real_folder(folder: &Path) -> Option<WalkEvent> {
    let real = own::real_folder(folder);
    let is_other = std::path::absolute(folder).is_ok_and(|spelled| own::tidy(&spelled) != real);
    is_other.then(|| WalkEvent::Link {
        path: os::slashed(folder),
        target: os::slashed(&real),
        kind: LinkKind::Symbolic,
    })
}

fn from_current_folder(path: &Path) -> String {
    let current = env::current_dir().unwrap_or_default();
    os::slashed(path.strip_prefix(current).unwrap_or(path))
}
