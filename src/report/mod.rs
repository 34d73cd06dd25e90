//! Reports as people read them.
//!
//! A view turns a result into a [`document`] of typed blocks, and knows nothing of output formats. A renderer
//! turns a document into one format, and knows nothing of GPU code.

mod build_time;
pub mod document;
pub mod gather;
mod html;
pub mod inspect;
pub mod markdown;
pub mod pack;
pub mod page;
pub mod shrink;
pub mod stats;
pub mod text;
pub mod verify;

use crate::release::model::{CodeKind, FileReport};
use crate::support::phrases::count;

/// The name of a row that stands for several.
pub fn folded_name(number: usize, noun: &str) -> String {
    format!("({})", count(number as u64, noun))
}

/// A row's name, followed in brackets by what its files hold besides HIP bundles.
pub fn with_remarks(name: &str, files: &[&FileReport]) -> String {
    let mut remarks = Vec::new();
    for kind in
        [CodeKind::CodeObject, CodeKind::SyclImage, CodeKind::SmallSyclImage, CodeKind::Unlinked, CodeKind::Kpack]
    {
        let number = files.iter().map(|file| file.total(|traits| traits.kind == kind).count).sum();
        if number > 0 {
            remarks.push(describe(kind, number));
        }
    }
    if files.iter().all(|file| file.groups.is_empty()) {
        remarks.push("no GPU code".to_owned());
    }
    if remarks.is_empty() { name.to_owned() } else { format!("{name} ({})", remarks.join(", ")) }
}

fn describe(kind: CodeKind, number: u64) -> String {
    match kind {
        CodeKind::Bundle => count(number, "bundle"),
        CodeKind::CodeObject => count(number, "bare code object"),
        CodeKind::SyclImage => count(number, "SYCL image"),
        CodeKind::SmallSyclImage => format!("{} too small to compress", count(number, "SYCL image")),
        CodeKind::Unlinked => "unlinked device code, as from -fgpu-rdc".to_owned(),
        CodeKind::Kpack => "kpack: the code is in .kpack files".to_owned(),
    }
}
