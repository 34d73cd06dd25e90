//! All that is learned from one piece of GPU code.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{LINK_LIMIT, Wanted};
use crate::formats::Code;
use crate::formats::bundle::{self, Bundle, CodeObject, Contents, Entry, Zstd};
use crate::release::model::{Item, Kind, Traits};
use crate::support::os;

/// Savings are estimated at clang's own default, which is fast. The guard's level saves more.
pub const ESTIMATE_LEVEL: i32 = 3;

#[derive(Default)]
pub struct Analysis {
    pub item: Item,
    pub arch_sizes: Vec<(String, u64)>,
    pub savings: u64,
    pub kernels: Vec<(String, u64)>,
    pub corruption: Option<String>,
}

pub fn analyse(code: &Code, wanted: Wanted) -> Result<Analysis> {
    let mut analysis = Analysis::default();
    let (kind, data, unpacked_size) = match code {
        Code::Bundle(bundle) => {
            analyse_bundle(bundle, wanted, &mut analysis)?;
            (Kind::Bundle, Some(&bundle.data), bundle.unpacked_size)
        }
        Code::Bare(object, data) => {
            analysis.arch_sizes.push((object.arch.clone(), data.len()));
            analysis.item.traits.code_object_versions.extend(wanted.deep.then_some(object.version));
            if wanted.kernels {
                analysis.kernels = kernels(&data.to_vec()?).map_err(|error| data.fault(0, error))?;
            }
            (Kind::CodeObject, Some(data), data.len())
        }
        Code::Sycl(image) => {
            analysis.arch_sizes.push((image.target.clone(), image.unpacked_size));
            analysis.item.traits.compressed = image.compressed;
            analysis.corruption = wanted.deep.then(|| image.check().err()).flatten().map(|error| format!("{error:#}"));
            let is_small: bool = !image.compressed && !image.should_be_compressed();
            (if is_small { Kind::SmallSyclImage } else { Kind::SyclImage }, Some(&image.data), image.unpacked_size)
        }
        Code::Unlinked(images) => {
            analysis.arch_sizes.clone_from(images);
            (Kind::Unlinked, None, images.iter().map(|(_, size)| size).sum())
        }
        Code::Kpack => (Kind::Kpack, None, 0),
    };
    let traits = Traits {
        kind,
        archs: analysis.arch_sizes.iter().map(|(arch, _)| arch.clone()).collect(),
        ..analysis.item.traits
    };
    let stored_size: u64 = data.map_or(unpacked_size, |data| data.len());
    analysis.item = Item { traits, offset: data.map(|data| data.origin()), stored_size, unpacked_size };
    Ok(analysis)
}

fn analyse_bundle(bundle: &Bundle, wanted: Wanted, analysis: &mut Analysis) -> Result<()> {
    let traits: &mut Traits = &mut analysis.item.traits;
    traits.compressed = bundle.packing.is_some();
    (traits.version, traits.method) = bundle.packing.as_ref().map(|packing| (packing.version, packing.method)).unzip();
    // An empty entry serves no GPU.
    let entries = || bundle.device_entries().filter(|entry| entry.size > 0);
    analysis.arch_sizes = entries().map(|entry| (entry.arch(), entry.size)).collect();
    match wanted.deep.then(|| bundle.check()) {
        Some(Ok(heads)) => {
            let versions: BTreeSet<u8> =
                heads.iter().filter_map(|head| CodeObject::from_header(head)).map(|object| object.version).collect();
            traits.code_object_versions.extend(versions);
        }
        Some(Err(error)) => analysis.corruption = Some(format!("{error:#}")),
        None => {}
    }
    if wanted.savings && bundle.packing.is_none() {
        let compressed: u64 =
            Contents::of(bundle, |_| true).compressed_size(Zstd { level: ESTIMATE_LEVEL, threads: 1 })?;
        analysis.savings = bundle.data.len().saturating_sub(compressed);
    }
    if wanted.kernels {
        let mut payloads = bundle.payloads();
        for entry in bundle.by_position().into_iter().filter(|entry| !Entry::is_host(entry)) {
            anyhow::ensure!(
                entry.size <= LINK_LIMIT,
                bundle.data.fault(0, "a code object is over 2 GiB, too large to list its kernels")
            );
            let mut code: Vec<u8> = Vec::new();
            payloads.copy(entry, &mut code)?;
            let found =
                kernels(&code).with_context(|| bundle.data.fault(0, format_args!("the code for {}", entry.arch())))?;
            analysis.kernels.extend(found);
        }
    }
    Ok(())
}

fn kernels(code: &[u8]) -> Result<Vec<(String, u64)>> {
    let demangled =
        |name: &[u8]| name.starts_with(b"_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok()).flatten();
    Ok(bundle::kernels(code)?
        .into_iter()
        .map(|(name, size)| (demangled(&name).unwrap_or_else(|| os::lossless(&name)), size))
        .collect())
}
