//! All that is learned from one piece of GPU code.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};

use super::kernel_names;
use super::model::{CodeItem, CodeKind, Contents, add_size};
use super::rollup::Rollup;
use super::scan::Wanted;
use crate::binary::elf::anatomy::Anatomy;
use crate::gpu::bundle::Bundle;
use crate::gpu::code::{ArchSize, Code, SyclImage};
use crate::gpu::code_object::CodeObject;
use crate::gpu::flaw::Flaw;
use crate::gpu::{label, target};
use crate::repack::forecast;
use crate::support::os;
use crate::support::span::{Span, Spool};

#[derive(Default)]
pub struct Analysis {
    pub item: CodeItem,
    pub arch_sizes: Vec<ArchSize>,
    /// The bytes that compressing it would save.
    pub savings: u64,
    /// The further bytes that `shrink --strip-debug` would save.
    pub debug_savings: u64,
    /// The bytes that `shrink --kernel-files` would save, if it is a bare kernel file.
    pub kernel_file_savings: Option<u64>,
    /// What the code for each architecture is made of, if it was asked for and is in a form that can be measured.
    pub contents: Vec<ArchContents>,
    /// What a deep check has found wrong with it.
    pub corruption: Option<String>,
}

impl Analysis {
    /// The start of an analysis, for code that is stored in `data`.
    fn of_stored(kind: CodeKind, data: &Span, unpacked_size: u64, arch_sizes: Vec<ArchSize>) -> Analysis {
        let mut analysis = Analysis::new(kind, unpacked_size, arch_sizes);
        analysis.item.offset = Some(data.origin());
        analysis.item.stored_size = data.len();
        analysis
    }

    /// The start of an analysis, for code that has no one place in its file.
    fn new(kind: CodeKind, size: u64, arch_sizes: Vec<ArchSize>) -> Analysis {
        let mut item = CodeItem { stored_size: size, unpacked_size: size, ..CodeItem::default() };
        item.traits.kind = kind;
        item.traits.archs = arch_sizes.iter().map(|code| code.arch.clone()).collect();
        Analysis { item, arch_sizes, ..Analysis::default() }
    }

    fn set_contents(&mut self, contents: Vec<ArchContents>) {
        self.item.largest_template = largest_template(&contents);
        self.contents = contents;
    }
}

pub fn analyse(code: &Code, wanted: Wanted) -> Result<Analysis> {
    match code {
        Code::Bundle(bundle) => analyse_bundle(bundle, wanted),
        Code::Bare(object, data) => analyse_code_object(object, data, wanted),
        Code::Sycl(image) => Ok(analyse_sycl_image(image, wanted)),
        Code::Unlinked(images) => {
            let size = images.iter().map(|image| image.size).sum();
            Ok(Analysis::new(CodeKind::Unlinked, size, images.clone()))
        }
        Code::Kpack => Ok(Analysis::new(CodeKind::Kpack, 0, Vec::new())),
    }
}

/// Analyses the code that makes up a file in a BLAS library's kernel folder.
pub fn analyse_kernel_file(path: &str, code: &Code, wanted: Wanted) -> Result<Analysis> {
    let mut analysis = analyse(code, wanted)?;
    match code {
        Code::Bare(_, data) if wanted.savings => {
            analysis.kernel_file_savings = forecast::of_kernel_file(path, data)?;
        }
        Code::Bundle(bundle) => {
            if let Some(arch) = arch_behind_label(bundle) {
                analysis.arch_sizes.iter_mut().for_each(|code| code.arch.clone_from(&arch));
                analysis.contents.iter_mut().for_each(|code| code.arch.clone_from(&arch));
                analysis.item.traits.archs = vec![arch];
            }
        }
        _ => {}
    }
    Ok(analysis)
}

/// The architecture of a bundle's only code object, if its label names just the processor. Shrunk kernel files are
/// labelled so, but code for `gfx90a:xnack-` still serves no GPU that has xnack on. Damage is left to a deep check.
fn arch_behind_label(bundle: &Bundle) -> Option<String> {
    let [entry] = bundle.code_by_position()[..] else { return None };
    let mut head = [0; CodeObject::HEADER_SIZE as usize];
    bundle.payloads().open(entry).ok()?.read_exact(&mut head).ok()?;
    let object = CodeObject::from_header(&head)?;
    (target::processor_of(&object.arch) == entry.arch()).then_some(object.arch)
}

fn analyse_bundle(bundle: &Bundle, wanted: Wanted) -> Result<Analysis> {
    // An empty entry serves no GPU.
    let entries = bundle.device_entries().filter(|entry| entry.size > 0);
    let arch_sizes = entries.map(|entry| ArchSize { arch: entry.arch(), size: entry.size }).collect();
    let mut analysis = Analysis::of_stored(CodeKind::Bundle, &bundle.data, bundle.unpacked_size, arch_sizes);
    let traits = &mut analysis.item.traits;
    let ids = bundle.code_by_position().into_iter().map(|entry| os::printable(&entry.id));
    traits.unusual_labels = ids.filter(|id| label::is_unusual(id)).collect();
    if let Some(packing) = &bundle.packing {
        traits.compressed = true;
        traits.version = Some(packing.version);
        traits.method = Some(packing.method);
    }
    if wanted.deep {
        match bundle.check() {
            Ok(code) => {
                let objects = code.heads.iter().filter_map(|head| CodeObject::from_header(head));
                let versions: BTreeSet<u8> = objects.map(|object| object.version).collect();
                traits.code_object_versions.extend(versions);
                traits.mislabelled = bundle.mislabelled(&code.heads);
                traits.flaws.extend(code.flaws);
            }
            Err(error) => analysis.corruption = Some(format!("{error:#}")),
        }
    } else if wanted.code_object_versions {
        let mut payloads = bundle.payloads();
        let version = |entry| {
            let mut head = [0; CodeObject::HEADER_SIZE as usize];
            payloads.open(entry).ok()?.read_exact(&mut head).ok()?;
            Some(CodeObject::from_header(&head)?.version)
        };
        traits
            .code_object_versions
            .extend(BTreeSet::from_iter(bundle.code_by_position().into_iter().filter_map(version)));
    }
    if wanted.savings {
        analysis.savings = forecast::of_bundle(bundle)?;
        let size = bundle.data.len() - analysis.savings;
        analysis.debug_savings = forecast::of_debug_sections(bundle, size, &|_| true, &Spool::default());
    }
    if wanted.kernels {
        analysis.set_contents(contents_of_bundle(bundle)?);
    }
    Ok(analysis)
}

fn analyse_code_object(object: &CodeObject, data: &Span, wanted: Wanted) -> Result<Analysis> {
    let arch_sizes = vec![ArchSize { arch: object.arch.clone(), size: data.len() }];
    let mut analysis = Analysis::of_stored(CodeKind::CodeObject, data, data.len(), arch_sizes);
    // A bare one may well be meant for another driver.
    analysis.item.traits.flaws.extend(Flaw::of_span(data)?.filter(|flaw| *flaw != Flaw::OtherDriver));
    if wanted.deep {
        analysis.item.traits.code_object_versions.push(object.version);
    }
    if wanted.kernels {
        analysis
            .set_contents(vec![ArchContents { arch: object.arch.clone(), contents: contents_of_code_object(data)? }]);
    }
    Ok(analysis)
}

fn analyse_sycl_image(image: &SyclImage, wanted: Wanted) -> Analysis {
    let kind =
        if image.compressed || image.should_be_compressed() { CodeKind::SyclImage } else { CodeKind::SmallSyclImage };
    let arch_sizes = vec![ArchSize { arch: image.target.clone(), size: image.unpacked_size }];
    let mut analysis = Analysis::of_stored(kind, &image.data, image.unpacked_size, arch_sizes);
    analysis.item.traits.compressed = image.compressed;
    if wanted.deep
        && let Err(error) = image.check()
    {
        analysis.corruption = Some(format!("{error:#}"));
    }
    analysis
}

/// What the code for one architecture is made of.
pub struct ArchContents {
    pub arch: String,
    pub contents: Contents,
}

fn contents_of_bundle(bundle: &Bundle) -> Result<Vec<ArchContents>> {
    let mut found = Vec::new();
    // Each architecture has the same kernels, and demangling takes most of the time.
    let mut demangled = HashMap::new();
    let mut payloads = bundle.payloads();
    for entry in bundle.code_by_position() {
        let code = payloads.keep(entry)?;
        let contents = measure(&code, &mut demangled)
            .with_context(|| bundle.data.fault(0, format_args!("the code for {}", entry.arch())))?;
        found.push(ArchContents { arch: entry.arch(), contents });
    }
    Ok(found)
}

fn contents_of_code_object(code: &Span) -> Result<Contents> {
    measure(code, &mut HashMap::new())
}

/// `demangled` holds the names that have been demangled so far.
fn measure(code: &Span, demangled: &mut HashMap<Vec<u8>, String>) -> Result<Contents> {
    let anatomy = Anatomy::read(code)?;
    let mut kernels = BTreeMap::new();
    for kernel in anatomy.kernels {
        let name = demangled.entry(kernel.mangled_name).or_insert_with_key(|name| kernel_names::demangle(name));
        add_size(&mut kernels, name.clone(), kernel.code_size);
    }
    let sections = anatomy.sizes.into_iter().map(|(content, size)| (content.name().to_owned(), size)).collect();
    Ok(Contents { kernels, sections })
}

/// The template with the most bytes over all architectures; `None` if there is no kernel.
pub fn largest_template(archs: &[ArchContents]) -> Option<String> {
    let kernels = archs.iter().flat_map(|arch| &arch.contents.kernels);
    Rollup::by_template(kernels).rows().max_by_key(|(_, template)| template.size).map(|(name, _)| name.to_owned())
}
