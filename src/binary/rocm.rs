//! Which ROCm a binary shows that it belongs to.

use std::fmt;

use anyhow::Result;
use bstr::ByteSlice;

use super::Binary;
use super::elf::Elf;
use super::exports::Symbols;
use super::format::Format;
use super::imports::Imports;
use crate::gpu::rocm_support::Rocm;
use crate::support::span::Span;

const RUNTIME: &str = "libamdhip64";
/// ROCm 6 has AMD's clang up to 19.
const FIRST_CLANG_OF_ROCM_7: u32 = 20;
const ANY_LATER: Rocm = Rocm::newest_of(u32::MAX);

/// The releases that a file may belong to, with both ends. It is shown as `6.1`, `6`, `6.0 to 6.1` or `7.0 or later`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RocmRange {
    pub oldest: Rocm,
    pub newest: Rocm,
}

/// The releases that a file belongs to, as far as it shows that; `name` is the last part of its path.
///
/// The HIP runtime shows its own release. Any other file shows the runtime that it imports, and the compiler that
/// built it.
pub fn shown_by(name: &str, format: Format, data: &Span) -> Result<Option<RocmRange>> {
    let imports = Imports::of_file(format, data)?;
    let imported = imports.as_ref().and_then(Imports::hip_runtime).map(RocmRange::of_major);
    if !matches!(format, Format::Elf | Format::CodeObject) {
        return Ok(imported);
    }
    if let Some(imports) = imports.filter(|_| is_runtime(name)) {
        return match release_in_name(name) {
            Some(release) => Ok(Some(RocmRange::of(release))),
            None => of_runtime(&Binary::read(format, data)?, &imports),
        };
    }
    Ok(match (imported, of_compiler(&Elf::read(data)?.comment()?)) {
        (Some(imported), Some(built)) => imported.shared_with(built).or(Some(imported)),
        (imported, built) => imported.or(built),
    })
}

/// Whether this is a name of the HIP runtime, such as `libamdhip64.so.6` or a wheel's `libamdhip64-1a2b.so`.
pub fn is_runtime(name: &str) -> bool {
    name.starts_with(RUNTIME) && name.contains(".so") && !name.ends_with(".debug")
}

/// 6.1 for `libamdhip64.so.6.1.60100`.
fn release_in_name(name: &str) -> Option<Rocm> {
    leading_release(name.split_once(".so.")?.1.as_bytes())
}

/// By its soname, and the names of the symbol versions that it defines.
fn of_runtime(binary: &Binary, imports: &Imports) -> Result<Option<RocmRange>> {
    let major = imports.soname.as_ref().and_then(|soname| soname.split_once(".so.")?.1.parse().ok());
    let versions = Symbols::read(binary, imports)?.versions;
    let releases = versions.iter().filter_map(|version| leading_release(version.strip_prefix("hip_")?.as_bytes()));
    Ok(of_symbol_versions(major, releases.max()))
}

/// Not every release adds a symbol version, so the newest is only a lower bound. But each from 6.2 on has `hip_6.2`.
fn of_symbol_versions(major: Option<u32>, newest_version: Option<Rocm>) -> Option<RocmRange> {
    let whole = major.map(RocmRange::of_major);
    let Some(oldest) = newest_version else { return whole };
    let newest = if oldest < Rocm::new(6, 2) { Rocm::new(6, 1) } else { ANY_LATER };
    let by_versions = RocmRange { oldest, newest };
    whole.map_or(Some(by_versions), |whole| whole.shared_with(by_versions).or(Some(whole)))
}

/// By the newest of AMD's compilers that `.comment` names. Up to ROCm 7.2 they give their release as `roc-X.Y.Z`.
fn of_compiler(comment: &[u8]) -> Option<RocmRange> {
    let mut clangs = after_each(comment, "AMD clang version ").filter_map(leading_release);
    let is_from_7 = clangs.any(|clang| clang.major >= FIRST_CLANG_OF_ROCM_7);
    let from_7 = is_from_7.then_some(RocmRange { oldest: Rocm::new(7, 0), newest: ANY_LATER });
    after_each(comment, " roc-").filter_map(leading_release).max().map(RocmRange::of).or(from_7)
}

/// What follows each `marker` in the text.
fn after_each<'a>(text: &'a [u8], marker: &'a str) -> impl Iterator<Item = &'a [u8]> {
    text.split_str(marker).skip(1)
}

/// The first two numbers of a text that begins like `6.1.2`.
fn leading_release(text: &[u8]) -> Option<Rocm> {
    let length = text.iter().take_while(|&&byte| byte.is_ascii_digit() || byte == b'.').count();
    let mut numbers = str::from_utf8(&text[..length]).ok()?.split('.').map(|number| number.parse().ok());
    Some(Rocm::new(numbers.next()??, numbers.next()??))
}

impl RocmRange {
    fn of(release: Rocm) -> RocmRange {
        RocmRange { oldest: release, newest: release }
    }

    fn of_major(major: u32) -> RocmRange {
        RocmRange { oldest: Rocm::new(major, 0), newest: Rocm::newest_of(major) }
    }

    fn shared_with(self, other: RocmRange) -> Option<RocmRange> {
        let (oldest, newest) = (self.oldest.max(other.oldest), self.newest.min(other.newest));
        (oldest <= newest).then_some(RocmRange { oldest, newest })
    }

    /// Whether both may have one major version, within which a file runs on another release than its own.
    pub fn shares_major_with(self, other: RocmRange) -> bool {
        self.oldest.major <= other.newest.major && other.oldest.major <= self.newest.major
    }
}

impl fmt::Display for RocmRange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RocmRange { oldest, newest } = *self;
        if oldest == newest {
            write!(out, "{oldest}")
        } else if newest == Rocm::newest_of(oldest.major) {
            write!(out, "{}", oldest.major)
        } else if newest == ANY_LATER {
            write!(out, "{oldest} or later")
        } else {
            write!(out, "{oldest} to {newest}")
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shown(range: Option<RocmRange>) -> String {
        range.map(|range| range.to_string()).unwrap_or_default()
    }

    #[test]
    fn the_newest_of_amds_compilers_counts() {
        for (comment, expected) in [
            ("GCC: 11.4.0\0AMD clang version 17.0.0 (llvm-project roc-6.1.2 24193 669d)", "6.1"),
            ("clang (llvm-project roc-6.3.3 1)\0clang (llvm-project roc-6.0.0 1)", "6.3"),
            ("AMD clang version 23.0.0git (llvm-project.git 46fc)", "7.0 or later"),
            ("AMD clang version 19.0.0git\0Debian clang version 22.1.8\0preproc-6.1.0 roc-6", ""),
        ] {
            assert_eq!(shown(of_compiler(comment.as_bytes())), expected, "{comment}");
        }
    }

    #[test]
    fn symbol_versions_tell_only_the_runtimes_before_6_2_apart() {
        for (major, version, expected) in [
            (Some(5), Some(Rocm::new(5, 6)), "5"),
            (Some(6), Some(Rocm::new(6, 0)), "6.0 to 6.1"),
            (Some(6), Some(Rocm::new(6, 1)), "6.1"),
            (Some(6), Some(Rocm::new(6, 2)), "6"),
            (Some(7), Some(Rocm::new(6, 5)), "7"),
            (Some(6), None, "6"),
            (None, Some(Rocm::new(6, 4)), "6.4 or later"),
        ] {
            assert_eq!(shown(of_symbol_versions(major, version)), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_release_is_found_among_any_other_bytes(before: Vec<u8>, major: u32, minor: u32, after: Vec<u8>) {
            let comment = [before, format!(" roc-{major}.{minor}.0").into_bytes(), after].concat();
            prop_assert_eq!(of_compiler(&comment), Some(RocmRange::of(Rocm::new(major, minor))));
        }
    }
}
