//! The format versions of a compressed bundle.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The notice for a bundle that is [fitted](BundleVersion::fitted_to) to a later version than was asked for.
pub const TOO_LARGE_FOR_VERSION_2: &str =
    "a bundle is too large for format version 2, so it gets version 3, which needs ROCm 7";

/// The layout of a compressed bundle's header. In JSON and in messages it is its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "u16", try_from = "u16")]
pub enum BundleVersion {
    /// Has no total size. LLVM 18 writes it, and no runtime loads it.
    V1 = 1,
    /// Has 32-bit sizes.
    V2 = 2,
    /// Has 64-bit sizes.
    V3 = 3,
}

impl BundleVersion {
    /// The version that a bundle of this size gets when `self` is asked for.
    pub fn fitted_to(self, unpacked_size: u64) -> BundleVersion {
        // The margin is for the stored size of data that does not compress.
        let largest_stored_size = unpacked_size.saturating_add(unpacked_size >> 7);
        if largest_stored_size > u64::from(u32::MAX) { BundleVersion::V3 } else { self }
    }
}

impl From<BundleVersion> for u16 {
    fn from(version: BundleVersion) -> u16 {
        version as u16
    }
}

impl TryFrom<u16> for BundleVersion {
    type Error = String;

    fn try_from(number: u16) -> Result<BundleVersion, String> {
        match number {
            1 => Ok(BundleVersion::V1),
            2 => Ok(BundleVersion::V2),
            3 => Ok(BundleVersion::V3),
            _ => Err(format!("a bundle has format version {number}, and this program knows 1 to 3")),
        }
    }
}

impl fmt::Display for BundleVersion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        u16::from(*self).fmt(out)
    }
}
