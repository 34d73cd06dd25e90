//! What the user requires of a release.

use crate::formats::bundle::target::Target;
use crate::formats::runtime::Rocm;
use crate::release::model::Report;
use crate::release::size::Growth;

/// What the user requires of a release, beyond that its GPU code is compressed.
#[derive(Debug, Default)]
pub struct Policy {
    /// The GPUs that every bundle and kernel folder must serve.
    pub archs: Vec<Target>,
    /// The only GPUs that there may be code for; empty allows all.
    pub only_archs: Vec<Target>,
    /// The size that no file may pass.
    pub max_size: Option<u64>,
    /// The size that no input may pass as a whole.
    pub max_total_size: Option<u64>,
    pub max_growth: Option<GrowthLimit>,
    /// Whether what could not be checked is a violation.
    pub strict: bool,
    /// The runtime that must be able to load all code.
    pub rocm: Option<Rocm>,
    /// Whether all that the binaries need beside them must be there.
    pub libs: bool,
    /// More libraries that users are sure to have.
    pub extra_system: Vec<String>,
}

/// How much larger than an older release the inputs may be.
#[derive(Debug)]
pub struct GrowthLimit {
    pub allowed: Growth,
    /// The path of the older release, or of its report.
    pub against: String,
    pub old: Report,
}

impl Policy {
    /// Whether `--only-arch` forbids code for this architecture.
    pub fn forbids(&self, arch: &str) -> bool {
        !self.only_archs.is_empty() && !self.only_archs.iter().any(|gpu| gpu.can_use(arch))
    }
}
