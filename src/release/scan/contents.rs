//! Measures the kernels and sections of a piece of GPU code.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use crate::formats::bundle::{Anatomy, Bundle};
use crate::release::model::{Contents, add_size};
use crate::release::names;
use crate::support::span::{Span, Spool};

/// Unpacked code up to this size is held in memory. Larger code goes to a temporary file.
const MAX_IN_MEMORY: u64 = 32 << 20;

/// What the code for one architecture is made of.
pub struct ArchContents {
    pub arch: String,
    pub contents: Contents,
}

pub fn of_bundle(bundle: &Bundle) -> Result<Vec<ArchContents>> {
    let mut found = Vec::new();
    // Each architecture has the same kernels, and demangling takes most of the time.
    let mut demangled = HashMap::new();
    let mut payloads = bundle.payloads();
    for entry in bundle.code_by_position() {
        let code = if bundle.packing.is_none() {
            bundle.data.part(entry.offset, entry.size, "an entry")?
        } else if entry.size <= MAX_IN_MEMORY {
            let mut bytes: Vec<u8> = Vec::new();
            payloads.copy(entry, &mut bytes)?;
            bytes.into()
        } else {
            Spool::default().keep(payloads.open(entry)?)?.part(0, entry.size, "an unpacked entry")?
        };
        let contents = measure(&code, &mut demangled)
            .with_context(|| bundle.data.fault(0, format_args!("the code for {}", entry.arch())))?;
        found.push(ArchContents { arch: entry.arch(), contents });
    }
    Ok(found)
}

pub fn of_code_object(code: &Span) -> Result<Contents> {
    measure(code, &mut HashMap::new())
}

/// `demangled` holds the names that have been demangled so far.
fn measure(code: &Span, demangled: &mut HashMap<Vec<u8>, String>) -> Result<Contents> {
    let anatomy = Anatomy::read(code)?;
    let mut kernels = BTreeMap::new();
    for kernel in anatomy.kernels {
        let name = demangled.entry(kernel.mangled_name).or_insert_with_key(|name| names::demangle(name));
        add_size(&mut kernels, name.clone(), kernel.code_size);
    }
    let sections = anatomy.sizes.into_iter().map(|(content, size)| (content.name().to_owned(), size)).collect();
    Ok(Contents { kernels, sections })
}

/// The template with the most bytes over all architectures; `None` if there is no kernel.
pub fn largest_template(archs: &[ArchContents]) -> Option<String> {
    let kernels = archs.iter().flat_map(|arch| &arch.contents.kernels);
    let templates = names::sum_by_template(kernels.map(|(name, size)| (name.as_str(), *size)));
    templates.into_iter().max_by_key(|(_, template)| template.size).map(|(name, _)| name.to_owned())
}
