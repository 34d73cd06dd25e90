//! All that is learned from one piece of GPU code.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::findings::Wanted;
use crate::formats::bundle::{self, Bundle, CodeObject, Contents, Zstd};
use crate::formats::{ArchSize, Code, SyclImage};
use crate::release::model::{Item, Kind, LINK_LIMIT};
use crate::support::os;
use crate::support::span::Span;

/// The zstd level at which savings are estimated: clang's own default, which is fast. The guard's saves more.
pub const ESTIMATE_LEVEL: i32 = 3;
/// Several pieces of code are measured at once, so each gets one thread.
const ESTIMATE: Zstd = Zstd { level: ESTIMATE_LEVEL, threads: 1 };
/// The size of a compressed bundle's header in version 2, which kernel files get.
const KERNEL_FILE_HEADER_SIZE: u64 = 24;

#[derive(Default)]
pub struct Analysis {
    pub item: Item,
    pub arch_sizes: Vec<ArchSize>,
    /// The bytes that compressing it would save.
    pub savings: u64,
    /// The bytes that `shrink --kernel-files` would save, if it is a bare kernel file.
    pub kernel_file_savings: Option<u64>,
    pub kernels: Vec<KernelSize>,
    /// What a deep check has found wrong with it.
    pub corruption: Option<String>,
}

/// The size of one kernel's code for one architecture.
pub struct KernelSize {
    /// Its demangled name.
    pub name: String,
    pub size: u64,
}

impl Analysis {
    /// The start of an analysis, for code that is stored in `data`.
    fn of_stored(kind: Kind, data: &Span, unpacked_size: u64, arch_sizes: Vec<ArchSize>) -> Analysis {
        let mut analysis = Analysis::new(kind, unpacked_size, arch_sizes);
        analysis.item.offset = Some(data.origin());
        analysis.item.stored_size = data.len();
        analysis
    }

    /// The start of an analysis, for code that has no one place in its file.
    fn new(kind: Kind, size: u64, arch_sizes: Vec<ArchSize>) -> Analysis {
        let mut item = Item { stored_size: size, unpacked_size: size, ..Item::default() };
        item.traits.kind = kind;
        item.traits.archs = arch_sizes.iter().map(|code| code.arch.clone()).collect();
        Analysis { item, arch_sizes, ..Analysis::default() }
    }
}

pub fn analyse(code: &Code, wanted: Wanted) -> Result<Analysis> {
    match code {
        Code::Bundle(bundle) => analyse_bundle(bundle, wanted),
        Code::Bare(object, data) => analyse_code_object(object, data, wanted),
        Code::Sycl(image) => Ok(analyse_sycl_image(image, wanted)),
        Code::Unlinked(images) => {
            let size = images.iter().map(|image| image.size).sum();
            Ok(Analysis::new(Kind::Unlinked, size, images.clone()))
        }
        Code::Kpack => Ok(Analysis::new(Kind::Kpack, 0, Vec::new())),
    }
}

/// Analyses the code that makes up a file in a BLAS library's kernel folder.
pub fn analyse_kernel_file(code: &Code, wanted: Wanted) -> Result<Analysis> {
    let mut analysis = analyse(code, wanted)?;
    match code {
        Code::Bare(object, data) if wanted.savings => {
            analysis.kernel_file_savings = Some(saved_by_bundling(object, data)?);
        }
        Code::Bundle(bundle) => {
            if let Some(arch) = arch_behind_label(bundle) {
                analysis.arch_sizes.iter_mut().for_each(|code| code.arch.clone_from(&arch));
                analysis.item.traits.archs = vec![arch];
            }
        }
        _ => {}
    }
    Ok(analysis)
}

/// What it saves to put a bare code object into a compressed bundle, found by really doing so.
fn saved_by_bundling(object: &CodeObject, data: &Span) -> Result<u64> {
    let plain = bundle::assemble(vec![
        (b"host-x86_64-unknown-linux-gnu-".to_vec(), Span::zeros(0)),
        (format!("hipv4-amdgcn-amd-amdhsa--{}", processor_of(object)).into_bytes(), data.clone()),
    ]);
    let compressed = Contents::of(&Bundle::read(&plain)?, |_| true).compressed_size(ESTIMATE)?;
    Ok(data.len().saturating_sub(KERNEL_FILE_HEADER_SIZE + compressed))
}

/// The architecture of a bundle's only code object, if its label names just the processor. Shrunk kernel files are
/// labelled so, but code for `gfx90a:xnack-` still serves no GPU that has xnack on. Damage is left to a deep check.
fn arch_behind_label(bundle: &Bundle) -> Option<String> {
    let [entry] = bundle.code_by_position()[..] else { return None };
    let mut head = [0; CodeObject::HEADER_SIZE as usize];
    bundle.payloads().open(entry).ok()?.read_exact(&mut head).ok()?;
    let object = CodeObject::from_header(&head)?;
    (processor_of(&object) == entry.arch()).then_some(object.arch)
}

/// A code object's architecture without its features.
fn processor_of(object: &CodeObject) -> &str {
    object.arch.split(':').next().unwrap_or_default()
}

fn analyse_bundle(bundle: &Bundle, wanted: Wanted) -> Result<Analysis> {
    // An empty entry serves no GPU.
    let entries = bundle.device_entries().filter(|entry| entry.size > 0);
    let arch_sizes = entries.map(|entry| ArchSize { arch: entry.arch(), size: entry.size }).collect();
    let mut analysis = Analysis::of_stored(Kind::Bundle, &bundle.data, bundle.unpacked_size, arch_sizes);
    let traits = &mut analysis.item.traits;
    if let Some(packing) = &bundle.packing {
        traits.compressed = true;
        traits.version = Some(packing.version);
        traits.method = Some(packing.method);
    }
    if wanted.deep {
        match bundle.check() {
            Ok(heads) => {
                let objects = heads.iter().filter_map(|head| CodeObject::from_header(head));
                let versions: BTreeSet<u8> = objects.map(|object| object.version).collect();
                traits.code_object_versions.extend(versions);
                traits.mislabelled = bundle.mislabelled(&heads);
            }
            Err(error) => analysis.corruption = Some(format!("{error:#}")),
        }
    }
    if wanted.savings && bundle.packing.is_none() {
        let compressed = Contents::of(bundle, |_| true).compressed_size(ESTIMATE)?;
        analysis.savings = bundle.data.len().saturating_sub(compressed);
    }
    if wanted.kernels {
        analysis.kernels = kernels_in_bundle(bundle)?;
    }
    Ok(analysis)
}

fn analyse_code_object(object: &CodeObject, data: &Span, wanted: Wanted) -> Result<Analysis> {
    let arch_sizes = vec![ArchSize { arch: object.arch.clone(), size: data.len() }];
    let mut analysis = Analysis::of_stored(Kind::CodeObject, data, data.len(), arch_sizes);
    if wanted.deep {
        analysis.item.traits.code_object_versions.push(object.version);
    }
    if wanted.kernels {
        analysis.kernels = kernels(&data.to_vec()?).map_err(|error| data.fault(0, error))?;
    }
    Ok(analysis)
}

fn analyse_sycl_image(image: &SyclImage, wanted: Wanted) -> Analysis {
    let kind = if image.compressed || image.should_be_compressed() { Kind::SyclImage } else { Kind::SmallSyclImage };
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

fn kernels_in_bundle(bundle: &Bundle) -> Result<Vec<KernelSize>> {
    let mut found = Vec::new();
    let mut payloads = bundle.payloads();
    for entry in bundle.code_by_position() {
        if entry.size > LINK_LIMIT {
            return Err(bundle.data.fault(0, "a code object is over 2 GiB, too large to list its kernels"));
        }
        let mut code = Vec::new();
        payloads.copy(entry, &mut code)?;
        found.extend(
            kernels(&code).with_context(|| bundle.data.fault(0, format_args!("the code for {}", entry.arch())))?,
        );
    }
    Ok(found)
}

fn kernels(code: &[u8]) -> Result<Vec<KernelSize>> {
    let measure = |kernel: bundle::Kernel| KernelSize { name: demangle(&kernel.mangled_name), size: kernel.code_size };
    Ok(bundle::kernels(code)?.into_iter().map(measure).collect())
}

/// A C++ name as it is written in the source. Any other name stays as it is.
fn demangle(name: &[u8]) -> String {
    if name.starts_with(b"_Z")
        && let Ok(symbol) = cpp_demangle::Symbol::new(name)
        && let Ok(demangled) = symbol.demangle()
    {
        return demangled;
    }
    os::lossless(name)
}
