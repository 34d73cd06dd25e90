//! What differs between versions of clang, as far as its probe and its job list do not tell. No other file compares a
//! clang's version with a number.

use super::probe::Identity;

/// The option by which the host's job is handed a bundle, under each of its names. The second is from clang 24 on.
pub const EMBED_BUNDLE_NAMES: [&str; 2] = ["-fcuda-include-gpubinary", "-foffload-include-binary"];
/// The programs that only the new offload driver runs.
pub const NEW_DRIVER_TOOLS: [&str; 3] = ["clang-linker-wrapper", "clang-offload-packager", "llvm-offload-binary"];
/// A part of the message with which LLVM 22 refuses a bundle that version 2 cannot hold.
pub const TOO_LARGE: &str = "exceeds version 2 ";
/// A part of the message of a clang that finds no device libraries.
pub const LACKS_LIBRARIES: &str = "cannot find ROCm device library;";

/// Something that only some versions of clang do.
#[derive(Clone, Copy)]
pub enum Quirk {
    /// It writes bundles of version 2, whatever it is asked for.
    OnlyBundleVersion2,
    /// Beside a depfile option, it never calls `--offload-compress` unused.
    DepfileExcusesCompressFlag,
    /// It writes no depfile for a device-only compile.
    NoDeviceOnlyDepfile,
    /// `--offload-compress` breaks a link by the new offload driver.
    CompressFlagBreaksNewLink,
    NewDriverByDefault,
}

impl Identity {
    /// A compiler that has not said that it is clang has no quirk.
    pub fn has(self, quirk: Quirk) -> bool {
        let Identity::Clang { major } = self else { return false };
        match quirk {
            Quirk::OnlyBundleVersion2 => major < 20,
            Quirk::DepfileExcusesCompressFlag => major >= 20,
            Quirk::NoDeviceOnlyDepfile => major >= 21,
            Quirk::CompressFlagBreaksNewLink => major < 22,
            Quirk::NewDriverByDefault => major >= 23,
        }
    }
}
