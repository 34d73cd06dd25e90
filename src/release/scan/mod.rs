//! Reads the inputs into a [`Report`]. Bundles stream through, and heavy work runs on every core.

mod analysis;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;

pub use self::analysis::ESTIMATE_LEVEL;
use self::analysis::{Analysis, analyse};
use super::model::{FileReport, Kind, Message, Report, SCHEMA};
use crate::formats::archive::walk::{Event, File, Walker};
use crate::formats::binary::imports::Imports;
use crate::formats::{self, Binary, Code, Format, kernel_folders};
use crate::release::libraries::folder::Folder;
use crate::support::{os, parallel, progress};

/// Code and data of one x86-64 file must lie within a signed 32-bit distance.
pub const LINK_LIMIT: u64 = 1 << 31;
/// A damaged file may have as many faults as bundles.
const MAX_FAULTS_PER_FILE: usize = 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    /// List every bundle, and not only sums.
    pub items: bool,
    pub deep: bool,
    pub savings: bool,
    pub kernels: bool,
    pub imports: bool,
    pub size_over: Option<u64>,
}

/// The report, before any rule has been applied, and what only the rules need.
#[derive(Debug, Default)]
pub struct Scan {
    pub report: Report,
    pub oversized: Vec<(String, u64)>,
    /// One for each folder or archive that was named, and one for the other named files.
    pub folders: Vec<Folder>,
    /// The kernel folders of BLAS libraries, even those that hold no code.
    pub blas_folders: BTreeSet<String>,
    /// Faults that `deep` has found.
    pub corrupt: Vec<Message>,
    pub has_bitcode: bool,
}

/// The flow from the walk to the report, where `T` is a piece of code before or after its analysis.
enum Step<T> {
    Begin(FileReport),
    Code(T),
    /// Whether to list the file even without GPU code.
    End(bool),
    Fail(Message),
}

pub fn scan(paths: &[PathBuf], wanted: Wanted) -> Result<Scan> {
    let threads: usize = if wanted.deep || wanted.savings || wanted.kernels { parallel::cores() } else { 1 };
    let bar: ProgressBar = progress::bar("reading", None);
    let mut found = Scan::default();
    let mut collector =
        Collector { report: Report { schema: SCHEMA, ..Report::default() }, wanted, ..Collector::default() };
    let produce = |push: &mut dyn FnMut(Step<Code>) -> Result<()>| walk(paths, wanted, &mut found, &bar, push);
    let work = |step: Step<Code>| match step {
        Step::Begin(file) => Step::Begin(file),
        Step::Code(code) => Step::Code(analyse(&code, wanted).inspect(|done| bar.inc(done.item.stored_size))),
        Step::End(is_listed) => Step::End(is_listed),
        Step::Fail(message) => Step::Fail(message),
    };
    parallel::pipeline(threads, produce, work, |step| {
        collector.take(step);
        Ok(())
    })?;
    collector.report.notes.append(&mut found.report.notes);
    Ok(Scan { report: collector.report, corrupt: collector.corrupt, ..found })
}

fn failure(path: &str, error: &anyhow::Error) -> Message {
    Message { path: path.to_owned(), message: format!("{error:#}") }
}

fn walk(
    paths: &[PathBuf],
    wanted: Wanted,
    found: &mut Scan,
    bar: &ProgressBar,
    push: &mut dyn FnMut(Step<Code>) -> Result<()>,
) -> Result<()> {
    let mut result: Result<()> = Ok(());
    found.folders.push(Folder::default());
    let mut current: usize = 0;
    let mut visit = |event: Event| {
        let outcome: Result<()> = match event {
            Event::Input { is_single_file } => {
                found.folders.extend((!is_single_file).then(Folder::default));
                current = if is_single_file { 0 } else { found.folders.len() - 1 };
                Ok(())
            }
            Event::Link { path, target } => {
                found.folders[current].add_link(&path, &target);
                Ok(())
            }
            Event::Unreadable { path, error } => push(Step::Fail(failure(&path, &error))),
            Event::File(file) => {
                bar.set_message(os::printable(file.path.as_bytes()));
                note_file(&file, wanted, found);
                read_file(&file, wanted, &mut found.folders[current], push)
                    .or_else(|error| push(Step::Fail(failure(&file.path, &error))))
            }
        };
        result = std::mem::replace(&mut result, Ok(())).and(outcome);
    };
    let mut walker = Walker::new(&mut visit);
    paths.iter().for_each(|path| walker.input(path));
    result
}

/// What counts about a file whatever it holds.
fn note_file(file: &File, wanted: Wanted, found: &mut Scan) {
    if wanted.size_over.is_some_and(|limit| file.data.len() > limit) {
        found.oversized.push((file.path.clone(), file.data.len()));
    }
    found.blas_folders.extend(kernel_folders::blas_folder(&file.path));
    found.has_bitcode |= file.format == Format::Bitcode;
    match file.format {
        Format::OtherArchive => found
            .report
            .note(&file.path, "this kind of archive is not opened; unpack it and give the folder".to_owned()),
        Format::Bitcode if file.is_named => {
            found.report.note(&file.path, "this is bitcode, whose GPU code shows only once it is linked".to_owned())
        }
        _ => {}
    }
}

fn read_file(
    file: &File,
    wanted: Wanted,
    folder: &mut Folder,
    push: &mut dyn FnMut(Step<Code>) -> Result<()>,
) -> Result<()> {
    if file.format.holds_files() {
        return Ok(());
    }
    let mut report =
        FileReport { path: file.path.clone(), size: file.data.len(), format: file.format, ..FileReport::default() };
    if matches!(file.format, Format::Elf | Format::Pe) {
        let binary: Binary = Binary::read(file.format, &file.data)?;
        report.headroom = binary.is_linked().then(|| (LINK_LIMIT as i64).saturating_sub_unsigned(binary.loaded_size()));
        if let Some(imports) =
            (wanted.imports && !file.is_outside).then(|| Imports::read(&binary)).transpose()?.flatten()
        {
            folder.add_binary(&file.path, imports);
        }
    }
    push(Step::Begin(report))?;
    formats::gpu_code(file.format, &file.data, &mut |code| push(Step::Code(code)))?;
    push(Step::End(file.is_named))
}

#[derive(Default)]
struct Collector {
    report: Report,
    corrupt: Vec<Message>,
    wanted: Wanted,
    /// `None` once the file has proved unreadable.
    file: Option<FileReport>,
    faults: usize,
}

impl Collector {
    fn take(&mut self, step: Step<Result<Analysis>>) {
        match (step, &mut self.file) {
            (Step::Begin(file), _) => {
                let (savings, kernels) = (self.wanted.savings.then_some(0), self.wanted.kernels.then(BTreeMap::new));
                (self.file, self.faults) = (Some(FileReport { savings, kernels, ..file }), 0);
            }
            (Step::End(is_listed), file) => {
                self.report.files.extend(file.take().filter(|file| is_listed || !file.groups.is_empty()))
            }
            (Step::Fail(message), file) => {
                *file = None;
                self.report.errors.push(message);
            }
            (Step::Code(Err(error)), file) => {
                self.report.errors.extend(file.take().map(|file| failure(&file.path, &error)))
            }
            (Step::Code(Ok(_)), None) => {}
            (Step::Code(Ok(analysis)), Some(file)) => {
                if let Some(message) = analysis.corruption.clone().filter(|_| self.faults < MAX_FAULTS_PER_FILE) {
                    self.corrupt.push(Message { path: file.path.clone(), message });
                    self.faults += 1;
                }
                add(file, analysis, self.wanted.items);
            }
        }
    }
}

fn add(file: &mut FileReport, analysis: Analysis, lists_items: bool) {
    let sum = |sizes: &mut BTreeMap<String, u64>, more: Vec<(String, u64)>| {
        for (name, size) in more {
            let total: &mut u64 = sizes.entry(name).or_default();
            *total = total.saturating_add(size);
        }
    };
    file.count(&analysis.item);
    file.savings = file.savings.map(|savings| savings + analysis.savings);
    sum(&mut file.arch_sizes, analysis.arch_sizes);
    if let Some(kernels) = &mut file.kernels {
        sum(kernels, analysis.kernels);
    }
    if lists_items {
        if analysis.item.traits.kind == Kind::Bundle { &mut file.bundles } else { &mut file.other_code }
            .push(analysis.item);
    }
}
