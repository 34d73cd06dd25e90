//! Reads the inputs into a report. Bundles stream through, and heavy work runs on every core.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;

use super::analysis::{Analysis, analyse, analyse_kernel_file};
use super::collector::{Collector, ScanStep, failure};
use super::glibc::{Glibc, GlibcNeed};
use super::model::{FileReport, FileSize, InputSize, LINK_LIMIT, Message, Report, SCHEMA};
use super::tree::{ReleaseTree, TreeEntry};
use super::tree_file::Detail;
use super::working_dir::WorkingDir;
use super::{sources, unchecked};
use crate::binary::format::Format;
use crate::binary::imports::Imports;
use crate::binary::{Binary, embedded, find};
use crate::container::walk::{InputKind, Origin, WalkEvent, WalkedFile, Walker};
use crate::container::{ArchiveKind, Integrity, folder};
use crate::gpu::code::Code;
use crate::support::threads::{self, Threads};
use crate::support::{os, phrases, progress};

/// What a scan finds out beyond the bundles' tables. Each costs time or memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    /// List every bundle, and not only sums.
    pub items: bool,
    /// Unpack everything, check sizes and hashes, and search binaries for code that they carry as data.
    pub deep: bool,
    /// Estimate what `shrink` would save on the bundles and the bare kernel files.
    pub savings: bool,
    /// Measure each kernel and section, and name each bundle that is listed.
    pub kernels: bool,
    /// With `kernels`, also keep those figures apart for each architecture.
    pub arch_contents: bool,
    /// Read which runtime and which kpack archives each binary needs.
    pub imports: bool,
    /// With `imports`, also read all that a loader and the BLAS libraries would.
    pub libraries: bool,
    /// Measure each input as it is published.
    pub totals: bool,
    /// List every file with its size.
    pub all_files: bool,
    /// Read the version of every code object, as a deep scan does anyway.
    pub code_object_versions: bool,
    /// List the files that are larger than this.
    pub size_over: Option<u64>,
}

/// The report, before any rule has been applied, and what only the rules need.
#[derive(Debug, Default)]
pub struct Scan {
    pub report: Report,
    /// All the paths that were given, as a message about the whole names them.
    pub subject: String,
    pub oversized: Vec<Oversized>,
    /// The binaries and links: first those that were named one by one, then those of each folder or archive.
    pub folders: Vec<ReleaseTree>,
    /// The kernel folders of BLAS libraries, even those that hold no code.
    pub blas_folders: BTreeSet<String>,
    /// The faults that [`Wanted::deep`] has found.
    pub corrupt: Vec<Message>,
    /// The ELF files whose program headers the loader would not map.
    pub unmapped_headers: Vec<String>,
    /// With [`Wanted::imports`], what each binary needs.
    pub glibc_needs: Vec<GlibcNeed>,
    /// Likewise, the major version of ROCm that a binary is linked against, with its path.
    pub rocm_needs: Vec<(u32, String)>,
    pub has_bitcode: bool,
    pub working_dir: WorkingDir,
}

/// A file that is larger than [`Wanted::size_over`].
#[derive(Debug)]
pub struct Oversized {
    pub path: String,
    pub size: u64,
}

/// The index in [`Scan::folders`] for the files that were named one by one.
const NAMED_FILES: usize = 0;
const BITCODE_IS_UNREAD: &str = "whose GPU code shows only once it is linked";

/// The flow from the walk to the threads, and from there to the [`Scan`].
enum Work<Piece, Entry> {
    Report(ScanStep<Piece>),
    /// Something for the tree with this index in [`Scan::folders`].
    Tree(usize, Entry),
}

/// Reads files, folders and archives. What cannot be read is listed in the report, and is no error here.
pub fn scan(paths: &[PathBuf], wanted: Wanted) -> Scan {
    let integrity = if wanted.deep { Integrity::Checked } else { Integrity::Assumed };
    let mut found = scan_walk(wanted, |visit| {
        let mut walker = Walker::new(visit).with_integrity(integrity);
        paths.iter().for_each(|path| walker.input(path));
    });
    found.subject = phrases::list(paths.iter().map(|path| os::lossless(os::bytes(path))));
    if wanted.totals {
        found.report.inputs =
            paths.iter().map(|path| InputSize { path: os::slashed(path), size: folder::size(path) }).collect();
    }
    found
}

/// Reads whatever `walk` hands to its argument.
pub fn scan_walk(wanted: Wanted, walk: impl FnOnce(&mut dyn FnMut(WalkEvent))) -> Scan {
    let is_heavy = wanted.deep || wanted.savings || wanted.kernels || wanted.libraries;
    let threads = Threads::new(if is_heavy { threads::cores() } else { 1 });
    let bar = progress::bar("reading", None);
    let mut found = Scan { working_dir: WorkingDir::current(), ..Scan::default() };
    found.report.all_files = wanted.all_files.then(Vec::new);
    let mut collector = Collector::new(wanted);
    let mut folders = vec![ReleaseTree::default()];
    let produce = |push: &mut dyn FnMut(Work<Code, WalkEvent>)| {
        let (current_folder, last_folder, bitcode_files) = (NAMED_FILES, NAMED_FILES, BTreeMap::new());
        let mut scanner =
            Scanner { wanted, found: &mut found, current_folder, last_folder, bitcode_files, bar: &bar, push };
        walk(&mut |event| scanner.event(event));
        scanner.finish();
    };
    let detail = match wanted {
        Wanted { libraries: true, deep: true, .. } => Detail::KernelNames,
        Wanted { libraries: true, .. } => Detail::Content,
        _ => Detail::Kpack,
    };
    let work = |work: Work<Code, WalkEvent>| match work {
        Work::Report(step) => Work::Report(analyse_step(step, wanted, &bar)),
        Work::Tree(index, event) => Work::Tree(index, TreeEntry::read(&event, detail)),
    };
    threads.pipeline(produce, work, |done| match done {
        Work::Report(step) => collector.take(step),
        Work::Tree(index, entry) => {
            folders.resize_with(folders.len().max(index + 1), ReleaseTree::default);
            entry.into_iter().for_each(|entry| folders[index].add(entry));
        }
    });
    found.report.schema = SCHEMA;
    found.report.files = collector.files;
    found.report.errors = collector.errors;
    Scan { corrupt: collector.corrupt, folders, ..found }
}

fn analyse_step(step: ScanStep<Code>, wanted: Wanted, bar: &ProgressBar) -> ScanStep<Result<Analysis>> {
    let advance = |done: &Analysis| bar.inc(done.item.stored_size);
    match step {
        ScanStep::BeginFile(file) => ScanStep::BeginFile(file),
        ScanStep::Code(code) => ScanStep::Code(analyse(&code, wanted).inspect(advance)),
        ScanStep::KernelFile(path, code) => {
            let analysis = analyse_kernel_file(&path, &code, wanted).inspect(advance);
            ScanStep::KernelFile(path, analysis)
        }
        ScanStep::Embedded(code) => ScanStep::Embedded(analyse(&code, wanted)),
        ScanStep::EndFile(origin) => ScanStep::EndFile(origin),
        ScanStep::Unreadable(message) => ScanStep::Unreadable(message),
    }
}

/// Turns what the walk comes across into steps, and notes what needs no analysis.
struct Scanner<'a> {
    wanted: Wanted,
    found: &'a mut Scan,
    /// The index in [`Scan::folders`] for the input that is being walked.
    current_folder: usize,
    last_folder: usize,
    /// The number of bitcode files in each archive or folder. They share one note.
    bitcode_files: BTreeMap<String, u64>,
    bar: &'a ProgressBar,
    push: &'a mut dyn FnMut(Work<Code, WalkEvent>),
}

impl Scanner<'_> {
    fn finish(self) {
        for (container, count) in &self.bitcode_files {
            let message = format!("{count} of its files are bitcode, as from -flto, {BITCODE_IS_UNREAD}");
            self.found.report.leave_unchecked(container, message);
        }
    }

    fn event(&mut self, event: WalkEvent) {
        match &event {
            WalkEvent::Input(InputKind::SingleFile) => self.current_folder = NAMED_FILES,
            WalkEvent::Input(InputKind::Collection) => {
                self.last_folder += 1;
                self.current_folder = self.last_folder;
            }
            WalkEvent::Link { .. } => {}
            WalkEvent::Unreadable { path, error } => self.step(ScanStep::Unreadable(failure(path, error))),
            WalkEvent::File(file) => {
                self.bar.set_message(os::printable(file.path.as_bytes()));
                self.note_file(file);
                if let Err(error) = self.read_file(file) {
                    self.step(ScanStep::Unreadable(failure(&file.path, &error)));
                }
            }
        }
        if self.wanted.imports {
            (self.push)(Work::Tree(self.current_folder, event));
        }
    }

    fn step(&mut self, step: ScanStep<Code>) {
        (self.push)(Work::Report(step));
    }

    /// Notes what counts about a file whatever it holds.
    fn note_file(&mut self, file: &WalkedFile) {
        let found = &mut *self.found;
        if self.wanted.size_over.is_some_and(|limit| file.data.len() > limit) {
            found.oversized.push(Oversized { path: file.path.clone(), size: file.data.len() });
        }
        if let Some(all) = &mut found.report.all_files {
            // An archive comes right before its members. One that was named is the release, and any other a file of it.
            let holds_it =
                |last: &FileSize| file.path.strip_prefix(&last.path).is_some_and(|rest| rest.starts_with("!/"));
            let is_release = file.origin == Origin::Named && ArchiveKind::of(file.format).is_some();
            if !is_release && !all.last().is_some_and(holds_it) {
                all.push(FileSize { path: file.path.clone(), size: file.data.len() });
            }
        }
        if let Some(folder) = found.working_dir.blas_folder(&file.path) {
            found.blas_folders.insert(folder);
        }
        if file.format == Format::Bitcode {
            found.has_bitcode = true;
            if file.origin == Origin::Named {
                found.report.leave_unchecked(&file.path, format!("this is bitcode, {BITCODE_IS_UNREAD}"));
            } else if !unchecked::is_device_library(&file.path) {
                *self.bitcode_files.entry(unchecked::container_of(&file.path).to_owned()).or_default() += 1;
            }
        }
    }

    fn read_file(&mut self, file: &WalkedFile) -> Result<()> {
        if ArchiveKind::of(file.format).is_some() {
            return Ok(());
        }
        if let Some(reason) = unchecked::whole_file(file)? {
            self.found.report.leave_unchecked(&file.path, reason);
        }
        let mut report =
            FileReport { path: file.path.clone(), size: file.data.len(), format: file.format, ..FileReport::default() };
        if matches!(file.format, Format::Elf | Format::Pe) {
            let binary = Binary::read(file.format, &file.data)?;
            if binary.is_linked() {
                report.headroom = Some((LINK_LIMIT as i64).saturating_sub_unsigned(binary.loaded_size()));
            }
            if matches!(&binary, Binary::Elf(elf) if elf.has_unmapped_headers()) {
                self.found.unmapped_headers.push(file.path.clone());
            }
            if let Some(reason) = unchecked::appended(&binary, &file.data)? {
                self.found.report.leave_unchecked(&file.path, reason);
            }
            if self.wanted.kernels && self.wanted.items {
                // A bundle whose source cannot be told is named by its largest template.
                report.sources = sources::by_bundle_offset(&binary).unwrap_or_default();
            }
            if self.wanted.imports
                && let Some(imports) = Imports::read(&binary)?
            {
                report.hip_runtime = imports.hip_runtime();
                let need = Glibc::needed_by(&imports).map(|release| GlibcNeed { path: file.path.clone(), release });
                self.found.glibc_needs.extend(need);
                self.found.rocm_needs.extend(report.hip_runtime.map(|major| (major, file.path.clone())));
            }
        }
        self.step(ScanStep::BeginFile(Box::new(report)));
        self.push_code(file)?;
        self.step(ScanStep::EndFile(file.origin));
        Ok(())
    }

    /// Sends on a file's GPU code. In a deep scan, that which it carries as data comes last.
    fn push_code(&mut self, file: &WalkedFile) -> Result<()> {
        let is_searched = self.wanted.deep
            && matches!(file.format, Format::Elf | Format::Pe | Format::Coff)
            && !embedded::is_runtime_library(&file.path);
        let is_in_kernel_folder = self.found.working_dir.blas_folder(&file.path).is_some();
        let mut known = Vec::new();
        find::gpu_code(file.format, &file.data, &mut |code| {
            if is_searched && let Some(stored) = code.stored() {
                known.push(stored.origin()..stored.origin() + stored.len());
            }
            let is_whole_file = code.stored().is_some_and(|stored| stored.len() == file.data.len());
            let is_kernel_file = is_in_kernel_folder && is_whole_file;
            self.step(if is_kernel_file {
                ScanStep::KernelFile(file.path.clone(), code)
            } else {
                ScanStep::Code(code)
            });
            Ok(())
        })?;
        if is_searched {
            let binary = Binary::read(file.format, &file.data)?;
            let searched = embedded::visit_code(&binary, &file.data, known, &mut |code| {
                self.step(ScanStep::Embedded(code));
                Ok(())
            })?;
            if searched == embedded::Searched::InPart {
                self.found.report.leave_unchecked(&file.path, embedded::SEARCH_GIVEN_UP.to_owned());
            }
        }
        Ok(())
    }
}
