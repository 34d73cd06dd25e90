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
    /// The same on gfx906, where ROCm 7.2 crashes.
    GenericTargetOnGfx906,
    /// Several generic targets in one compressed bundle. LLVM 19 unpacks one's code when it is asked for another's.
    CompressedGenericTargets,
    /// A GPU that ROCm 6.3 does not know, with the first release that does.
    NewGpu(Rocm),
    /// A GPU that no tested release knows.
    FutureGpu,
    /// A GPU that only older releases know.
    RetiredGpu,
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

/// One row of the table: the releases at which the answer changes, in order. Before the first it is "no".
type Support = Vec<(Rocm, Loads)>;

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

    /// What a bundle asks by having these architectures together.
    pub fn of_entries<'a>(archs: impl IntoIterator<Item = &'a str>, form: CodeForm) -> Option<Feature> {
        (form == CodeForm::Compressed && target::has_several_generic_targets(archs))
            .then_some(Feature::CompressedGenericTargets)
    }

    fn of_gpu(processor: &str) -> Option<Feature> {
        match processor {
            "gfx940" | "gfx941" => Some(Feature::RetiredGpu),
            "gfx1152" | "gfx1153" => Some(Feature::NewGpu(Rocm::new(6, 4))),
            "gfx950" => Some(Feature::NewGpu(Rocm::new(7, 0))),
            "gfx909" | "gfx1154" | "gfx1170" | "gfx1171" | "gfx1172" => Some(Feature::FutureGpu),
            "gfx1250" | "gfx1250-strict" | "gfx1251" | "gfx1310" => Some(Feature::FutureGpu),
            _ => None,
        }
    }

    fn support(self) -> Support {
        let yes = |major, minor| (Rocm::new(major, minor), Loads::Yes);
        let unknown = |major, minor| (Rocm::new(major, minor), Loads::Unknown);
        let no = |major, minor| (Rocm::new(major, minor), Loads::No);
        let since = |release| vec![(release, Loads::Yes)];
        match self {
            Feature::CompressedBundle(BundleVersion::V1, _) => Vec::new(),
            Feature::CompressedBundle(BundleVersion::V2, Method::Zstd) => since(Rocm::FIRST_WITH_COMPRESSION),
            Feature::CompressedBundle(BundleVersion::V2, Method::Zlib) => vec![unknown(6, 2), yes(6, 3)],
            Feature::CompressedBundle(BundleVersion::V3, Method::Zstd) => vec![unknown(6, 4), yes(7, 0)],
            Feature::CompressedBundle(BundleVersion::V3, Method::Zlib) => vec![unknown(6, 4), yes(7, 2)],
            Feature::Spirv | Feature::GenericTarget => vec![yes(6, 4)],
            Feature::CompressedSpirv => since(Rocm::FIRST_WITH_COMPRESSED_SPIRV),
            Feature::GenericTargetOnLateGpu => vec![unknown(7, 0), yes(7, 2)],
            Feature::GenericTargetOnGfx906 => vec![yes(6, 4), unknown(7, 0), no(7, 2), unknown(7, 3)],
            Feature::CompressedGenericTargets => since(Rocm::FIRST_WITH_COMPRESSED_GENERIC_TARGETS),
            Feature::NewGpu(first) => since(first),
            Feature::FutureGpu => vec![unknown(7, 3)],
            // Debian's 6.4 knows none either, but it runs on the ROCr of ROCm 7.
            Feature::RetiredGpu => vec![yes(0, 0), unknown(6, 4), no(7, 2)],
            Feature::CodeObject(4) => vec![unknown(0, 0), yes(5, 0)],
            Feature::CodeObject(5) => vec![unknown(0, 0), yes(6, 0)],
            Feature::CodeObject(6) => vec![yes(6, 3)],
            Feature::CodeObject(_) => vec![unknown(0, 0)],
        }
    }

    /// The first release that is known to load it.
    pub fn first_release(self) -> Option<Rocm> {
        self.support().into_iter().find(|(_, loads)| *loads == Loads::Yes).map(|(release, _)| release)
    }
}

impl Rocm {
    /// The first release that loads a compressed bundle.
    pub const FIRST_WITH_COMPRESSION: Rocm = Rocm::new(6, 2);
    /// The first release that finds SPIR-V in a compressed bundle.
    pub const FIRST_WITH_COMPRESSED_SPIRV: Rocm = Rocm::new(7, 2);
    /// The first release that tells the generic targets in a compressed bundle apart.
    pub const FIRST_WITH_COMPRESSED_GENERIC_TARGETS: Rocm = Rocm::new(7, 0);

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
        feature.support().into_iter().rfind(|(from, _)| *from <= self).map_or(Loads::No, |(_, loads)| loads)
    }

    /// Whether it would run code for `arch` on this GPU, given that the GPU itself can use that code.
    pub fn loads_for(self, gpu: &Target, arch: &str, form: CodeForm) -> Loads {
        let of_code = match &*gpu.processor {
            "gfx1152" | "gfx1153" if target::is_generic(arch) => Some(Feature::GenericTargetOnLateGpu),
            "gfx906" if target::is_generic(arch) => Some(Feature::GenericTargetOnGfx906),
            _ => Feature::of_entry(arch, form),
        };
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

/// The libraries whose soname is that of one major version of ROCm: the name, the number after `.so`, and that version.
/// Those that several have in common, such as `libhipblaslt.so.0` and `libamd_comgr.so.3`, tell nothing.
const SONAMES: [(&str, u32, u32); 11] = [
    ("librocblas", 0, 5),
    ("librocblas", 3, 5),
    ("librocblas", 4, 6),
    ("librocblas", 5, 7),
    ("libhipblas", 0, 5),
    ("libhipblas", 1, 5),
    ("libhipblas", 2, 6),
    ("libhipblas", 3, 7),
    ("libhipblaslt", 1, 7),
    ("libhipsolver", 1, 7),
    ("libhipsparse", 4, 7),
];

/// The major version of ROCm that a binary with these imports is for. The runtime's own name counts first.
pub fn major_by_imports(imports: &[String]) -> Option<u32> {
    let first = |major_of: fn(&str) -> Option<u32>| imports.iter().find_map(|name| major_of(&name.to_lowercase()));
    first(major_of_runtime).or_else(|| first(major_of_library))
}

/// The major version in a name such as `libamdhip64.so.6` or `amdhip64_6.dll`.
fn major_of_runtime(name: &str) -> Option<u32> {
    if let Some(("libamdhip64", major)) = split_soname(name) {
        return Some(major);
    }
    // Windows had no number in the name before ROCm 6.
    if name == "amdhip64.dll" {
        return Some(5);
    }
    name.strip_prefix("amdhip64_")?.split(['.', '-']).next()?.parse().ok()
}

fn major_of_library(name: &str) -> Option<u32> {
    match split_soname(name)? {
        ("libhiprtc", major) => Some(major),
        soname => SONAMES.iter().find(|(library, number, _)| (*library, *number) == soname).map(|(.., major)| *major),
    }
}

/// The library and its number in `librocblas.so.4`, or in a wheel's `librocblas-1a2b.so.4.2`.
fn split_soname(name: &str) -> Option<(&str, u32)> {
    let (stem, version) = name.split_once(".so.")?;
    Some((stem.split('-').next()?, version.split('.').next()?.parse().ok()?))
}
