//! Sums the analysed pieces of code into one report for each file.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use anyhow::{Error, Result};

use super::analysis::Analysis;
use super::model::{CodeKind, FileReport, Message, Template, Traits, add_size, add_sizes, total};
use super::rollup::Rollup;
use super::scan::Wanted;
use crate::binary::elf::anatomy::ContentKind;
use crate::container::walk::Origin;

/// A damaged file may have as many faults as bundles.
const MAX_FAULTS_PER_FILE: usize = 10;

/// The flow from the walk to the report, where `T` is a piece of code before or after its analysis.
pub enum ScanStep<T> {
    BeginFile(Box<FileReport>),
    Code(T),
    /// Code that is a whole file in a BLAS library's kernel folder, with that file's path.
    KernelFile(String, T),
    /// Code that the file carries as data.
    Embedded(T),
    /// The file is read to its end. One that the user named is listed even without GPU code.
    EndFile(Origin),
    Unreadable(Message),
}

#[derive(Default)]
pub struct Collector {
    pub files: Vec<FileReport>,
    pub errors: Vec<Message>,
    pub corrupt: Vec<Message>,
    wanted: Wanted,
    /// The file whose code is arriving; `None` once it has proved unreadable.
    current: Option<FileReport>,
    faults_in_current: usize,
}

impl Collector {
    pub fn new(wanted: Wanted) -> Collector {
        Collector { wanted, ..Collector::default() }
    }

    pub fn take(&mut self, step: ScanStep<Result<Analysis>>) {
        match step {
            ScanStep::BeginFile(file) => self.begin(*file),
            ScanStep::Code(Ok(analysis)) | ScanStep::KernelFile(_, Ok(analysis)) => self.add(analysis),
            ScanStep::Embedded(Ok(mut analysis)) => {
                analysis.item.traits.embedded = true;
                self.add(analysis);
            }
            ScanStep::Code(Err(error)) | ScanStep::KernelFile(_, Err(error)) | ScanStep::Embedded(Err(error)) => {
                if let Some(file) = self.current.take() {
                    self.errors.push(failure(&file.path, &error));
                }
            }
            ScanStep::EndFile(origin) => {
                if let Some(mut file) = self.current.take()
                    && (origin == Origin::Named || !file.groups.is_empty())
                {
                    pool_embedded_objects(&mut file);
                    sum_templates(&mut file);
                    self.files.push(file);
                }
            }
            ScanStep::Unreadable(message) => {
                self.current = None;
                self.errors.push(message);
            }
        }
    }

    fn begin(&mut self, mut file: FileReport) {
        if self.wanted.savings {
            file.savings = Some(0);
        }
        if self.wanted.kernels {
            file.kernels = Some(BTreeMap::new());
            file.sections = Some(BTreeMap::new());
        }
        self.current = Some(file);
        self.faults_in_current = 0;
    }

    fn add(&mut self, mut analysis: Analysis) {
        let Some(file) = &mut self.current else { return };
        if let Some(message) = analysis.corruption.take()
            && self.faults_in_current < MAX_FAULTS_PER_FILE
        {
            self.corrupt.push(Message { path: file.path.clone(), message });
            self.faults_in_current += 1;
        }
        file.count(&analysis.item);
        if let Some(savings) = &mut file.savings {
            *savings += analysis.savings;
            file.debug_savings += analysis.debug_savings;
        }
        file.kernel_file_savings = file.kernel_file_savings.or(analysis.kernel_file_savings);
        add_contents(file, &analysis);
        if self.wanted.arch_contents {
            for code in &analysis.contents {
                let sum = file.arch_contents.entry(code.arch.clone()).or_default();
                add_sizes(&mut sum.kernels, &code.contents.kernels);
                add_sizes(&mut sum.sections, &code.contents.sections);
            }
        }
        for code in analysis.arch_sizes {
            add_size(&mut file.arch_sizes, code.arch, code.size);
        }
        if self.wanted.items {
            analysis.item.source = analysis.item.offset.and_then(|offset| file.sources.remove(&offset));
            let is_bundle = analysis.item.traits.kind == CodeKind::Bundle;
            let items = if is_bundle { &mut file.bundles } else { &mut file.other_code };
            items.push(analysis.item);
        }
    }
}

/// Adds a piece of code to the file's kernels and sections, if those are measured.
fn add_contents(file: &mut FileReport, analysis: &Analysis) {
    let (Some(kernels), Some(sections)) = (&mut file.kernels, &mut file.sections) else { return };
    for code in &analysis.contents {
        add_sizes(kernels, &code.contents.kernels);
        add_sizes(sections, &code.contents.sections);
    }
    let measured = total(analysis.contents.iter().flat_map(|code| code.contents.sections.values().copied()));
    let rest = analysis.item.unpacked_size.saturating_sub(measured);
    let content = match analysis.item.traits.kind {
        CodeKind::Bundle | CodeKind::CodeObject | CodeKind::Kpack => ContentKind::Headers,
        CodeKind::SyclImage | CodeKind::SmallSyclImage | CodeKind::Unlinked => ContentKind::Intermediate,
    };
    if rest > 0 {
        add_size(sections, content.name().to_owned(), rest);
    }
}

fn sum_templates(file: &mut FileReport) {
    let Some(kernels) = &file.kernels else { return };
    let template = |instances: &Rollup| Template { size: instances.size, instances: instances.children.len() as u64 };
    let by_template = Rollup::by_template(kernels);
    file.templates = Some(by_template.rows().map(|(name, instances)| (name.to_owned(), template(instances))).collect());
}

/// Lets the bare code objects that a file carries as data answer together for their architectures. Each is for one
/// GPU, and the program chooses among them.
fn pool_embedded_objects(file: &mut FileReport) {
    let is_pooled = |traits: &Traits| traits.embedded && traits.kind == CodeKind::CodeObject;
    let archs: BTreeSet<String> =
        file.groups.keys().filter(|traits| is_pooled(traits)).flat_map(|traits| traits.archs.clone()).collect();
    for (mut traits, group) in mem::take(&mut file.groups) {
        if is_pooled(&traits) {
            traits.archs = archs.iter().cloned().collect();
        }
        let sum = file.groups.entry(traits).or_default();
        *sum = *sum + group;
    }
}

/// An error as the report holds it.
pub fn failure(path: &str, error: &Error) -> Message {
    Message { path: path.to_owned(), message: format!("{error:#}") }
}
