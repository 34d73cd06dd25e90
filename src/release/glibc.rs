//! Which glibc a binary needs.

use std::fmt;

use anyhow::{Context, Result};

use crate::binary::imports::Imports;

/// The symbol versions that stand for a feature of the loader, each with the release that has brought it.
const FEATURES: [(&str, &str); 1] = [("GLIBC_ABI_DT_RELR", "2.36")];

/// A release of glibc, such as 2.35 or 2.2.5.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Glibc(Vec<u32>);

/// A binary, and the newest glibc that it asks for.
#[derive(Debug)]
pub struct GlibcNeed {
    pub path: String,
    pub release: Glibc,
}

impl Glibc {
    /// Reads `2.35`, also with `glibc-` or `GLIBC_` in front.
    pub fn parse(text: &str) -> Result<Glibc> {
        let lower = text.trim().to_lowercase();
        let digits = lower.trim_start_matches("glibc").trim_start_matches(['-', '_', ' ']);
        let numbers: Option<Vec<u32>> = digits.split('.').map(|part| part.parse().ok()).collect();
        numbers.filter(|numbers| numbers.len() > 1).map(Glibc).context("expected a glibc version such as 2.35")
    }

    /// `None` if the loader would start it without any, as on Windows.
    pub fn needed_by(imports: &Imports) -> Option<Glibc> {
        let versions = imports.versions.iter().filter(|needed| !needed.is_weak).map(|needed| needed.version.as_str());
        let release = |version: &str| {
            let of_feature = FEATURES.iter().find(|(name, _)| *name == version).map(|(_, release)| *release);
            Glibc::parse(of_feature.or(version.strip_prefix("GLIBC_"))?).ok()
        };
        versions.filter_map(release).max()
    }
}

impl fmt::Display for Glibc {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.0.iter().map(u32::to_string)).join("."))
    }
}
