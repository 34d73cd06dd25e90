//! The ways to split a report's GPU code into rows. The tables and the comparison both take theirs from here.

use std::collections::BTreeMap;

use super::kernel_names;
use super::model::{By, CodeItem, FileReport, Report, Template, add_size, sum_by_name};

impl By {
    /// What one row is, as the title of its column.
    pub fn title(self) -> &'static str {
        match self {
            By::Template => "Template",
            By::Kernel => "Kernel",
            By::Bundle => "Bundle",
            By::Section => "Section",
        }
    }

    /// Whether a report has the figures for these rows. A stored one has only those that it was asked for.
    pub fn is_known_in(self, report: &Report) -> bool {
        let has_figures = |file: &FileReport| match self {
            By::Template | By::Kernel => file.kernels.is_some(),
            // Bundles get their names in the same pass that measures sections.
            By::Bundle | By::Section => file.sections.is_some(),
        };
        report.files.iter().filter(|file| !file.groups.is_empty()).all(has_figures)
    }

    /// The size of each row, over all files. It is the stored size for bundles, and otherwise the unpacked one.
    pub fn sizes(self, report: &Report) -> BTreeMap<&str, u64> {
        match self {
            By::Template => templates(report).into_iter().map(|(name, template)| (name, template.size)).collect(),
            By::Kernel => sum_by_name(report.files.iter().filter_map(|file| file.kernels.as_ref())),
            By::Section => sum_by_name(report.files.iter().filter_map(|file| file.sections.as_ref())),
            By::Bundle => {
                let mut sizes = BTreeMap::new();
                for item in report.files.iter().flat_map(FileReport::items) {
                    add_size(&mut sizes, bundle_name(item), item.stored_size);
                }
                sizes
            }
        }
    }
}

/// The templates of all files. A kernel that is in several files is one instance.
pub fn templates(report: &Report) -> BTreeMap<&str, Template> {
    kernel_names::sum_by_template(By::Kernel.sizes(report))
}

/// A bundle's source where that is known, or else its largest template.
pub fn bundle_name(item: &CodeItem) -> &str {
    item.source.as_deref().or(item.largest_template.as_deref()).unwrap_or("(no kernels)")
}
