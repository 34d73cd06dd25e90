//! The one table of what each ROCm release loads. docs/compatibility.md gives the evidence.

use std::fmt;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::bundle::compressed::{BundleVersion, Method};
use super::target::{self, Target};

/// A release of ROCm, or of its HIP runtime, which has the same number. It is shown as `6.2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rocm {
    pub major: u32,
    pub minor: u32,
}

/// Something that GPU code asks of the runtime that loads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    CompressedBundle(BundleVersion, Method),
    /// A SPIR-V entry in a plain bundle, which the runtime compiles for the GPU at hand.
    Spirv,
    /// A SPIR-V entry in a compressed bundle. Older runtimes look for SPIR-V in plain bundles only.
    CompressedSpirv,
    /// By the code object's own version, which is not the bundle's.
    CodeObject(u8),
    /// Code for a generic target, such as `gfx11-generic`.
    GenericTarget,
    /// The same on a GPU that is missing from the first runtimes' table of generic targets.
    GenericTargetOnLateGpu,
    /// A GPU that ROCm 6.3 does not know. The release from which it is supported, if that is known.
    NewGpu(Option<Rocm>),
}

/// How GPU code is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CodeForm {
    Plain,
    Compressed,
}

impl CodeForm {
    pub fn of(is_compressed: bool) -> CodeForm {
        if is_compressed { CodeForm::Compressed } else { CodeForm::Plain }
    }
}

/// Whether a release loads a [`Feature`]. Of several answers, the least is the one that holds for all together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loads {
    No,
    Unknown,
    Yes,
}

/// One row of the table. For the releases between its two bounds the answer is unknown.
struct Support {
    /// Every release before this one is known to fail.
    fails_before: Option<Rocm>,
    /// This release and all later ones are known to load it.
    loads_from: Option<Rocm>,
}

impl Feature {
    /// What an entry for this architecture asks beyond what every entry does.
    pub fn of_entry(arch: &str, form: CodeForm) -> Option<Feature> {
        match form {
            _ if target::is_generic(arch) => Some(Feature::GenericTarget),
            _ if !target::is_spirv(arch) => None,
            CodeForm::Plain => Some(Feature::Spirv),
            CodeForm::Compressed => Some(Feature::CompressedSpirv),
        }
    }

    fn of_gpu(processor: &str) -> Option<Feature> {
        match processor {
            "gfx950" => Some(Feature::NewGpu(Some(Rocm::new(7, 0)))),
            "gfx1153" | "gfx1154" | "gfx1170" | "gfx1171" | "gfx1172" | "gfx1250" | "gfx1251" | "gfx1310" => {
                Some(Feature::NewGpu(None))
            }
            _ => None,
        }
    }

    fn support(self) -> Support {
        let row = |fails_before, loads_from| Support { fails_before, loads_from };
        let since = |release| row(Some(release), Some(release));
        match self {
            Feature::CompressedBundle(BundleVersion::V1, _) => row(Some(Rocm::new(u32::MAX, u32::MAX)), None),
            Feature::CompressedBundle(BundleVersion::V2, Method::Zstd) => since(Rocm::FIRST_WITH_COMPRESSION),
            Feature::CompressedBundle(BundleVersion::V2, Method::Zlib) => row(Some(Rocm::FIRST_WITH_COMPRESSION), None),
            Feature::CompressedBundle(BundleVersion::V3, Method::Zstd) => {
                row(Some(Rocm::new(6, 4)), Some(Rocm::new(7, 0)))
            }
            Feature::CompressedBundle(BundleVersion::V3, Method::Zlib) => row(Some(Rocm::new(6, 4)), None),
            Feature::Spirv | Feature::GenericTarget => since(Rocm::new(6, 4)),
            Feature::GenericTargetOnLateGpu => row(Some(Rocm::new(7, 0)), None),
            Feature::NewGpu(first) => row(Some(Rocm::new(6, 4)), first),
            Feature::CompressedSpirv => since(Rocm::FIRST_WITH_COMPRESSED_SPIRV),
            Feature::CodeObject(4) => row(None, Some(Rocm::new(5, 0))),
            Feature::CodeObject(5) => row(None, Some(Rocm::new(6, 0))),
            Feature::CodeObject(6) => since(Rocm::new(6, 3)),
            Feature::CodeObject(_) => row(None, None),
        }
    }

    /// The first release that is known to load it.
    pub fn first_release(self) -> Option<Rocm> {
        self.support().loads_from
    }
}

impl Rocm {
    /// The first release that loads a compressed bundle.
    pub const FIRST_WITH_COMPRESSION: Rocm = Rocm::new(6, 2);
    /// The first release that finds SPIR-V in a compressed bundle.
    pub const FIRST_WITH_COMPRESSED_SPIRV: Rocm = Rocm::new(7, 2);

    pub const fn new(major: u32, minor: u32) -> Rocm {
        Rocm { major, minor }
    }

    /// The newest release that a major version can have, for when the minor version is not known.
    pub const fn newest_of(major: u32) -> Rocm {
        Rocm::new(major, u32::MAX)
    }

    /// Reads `6.2`, `6.2.4`, `7` or `rocm-6.2`.
    pub fn parse(text: &str) -> Result<Rocm> {
        let lower = text.trim().to_lowercase();
        let digits = lower.trim_start_matches("rocm").trim_start_matches(['-', ' ', 'v']);
        let parts: Option<Vec<u32>> = digits.split('.').map(|part| part.parse().ok()).collect();
        let parts = parts.context("expected a ROCm version such as 6.2")?;
        Ok(Rocm::new(parts[0], parts.get(1).copied().unwrap_or(0)))
    }

    pub fn loads(self, feature: Feature) -> Loads {
        let support = feature.support();
        if support.fails_before.is_some_and(|bound| self < bound) {
            Loads::No
        } else if support.loads_from.is_some_and(|bound| self >= bound) {
            Loads::Yes
        } else {
            Loads::Unknown
        }
    }

    /// Whether it would run code for `arch` on this GPU, given that the GPU itself can use that code.
    pub fn loads_for(self, gpu: &Target, arch: &str, form: CodeForm) -> Loads {
        let is_late = matches!(&*gpu.processor, "gfx1152" | "gfx1153") && target::is_generic(arch);
        let of_code = if is_late { Some(Feature::GenericTargetOnLateGpu) } else { Feature::of_entry(arch, form) };
        let features = of_code.into_iter().chain(Feature::of_gpu(&gpu.processor));
        features.map(|feature| self.loads(feature)).min().unwrap_or(Loads::Yes)
    }

    /// Whether it loads the compressed bundles that the guard writes by default.
    pub fn loads_compressed_code(self) -> bool {
        self.loads(Feature::CompressedBundle(BundleVersion::V2, Method::Zstd)) == Loads::Yes
    }
}

impl fmt::Display for Rocm {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.major, self.minor)
    }
}
