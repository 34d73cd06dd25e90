//! Reads what a command wrote: GPU code, and make rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use bstr::ByteSlice;
use serde_json::Value;

use crate::common::{BUILT_GUARD, System};
use crate::run::base_name;

/// The bundles in one file, as this build's `verify` and `extract` see them, whichever guard is under test.
#[derive(Default)]
pub struct GpuCode {
    pub has_plain_bundle: bool,
    pub is_damaged: bool,
    /// The code objects, by a name that holds the bundle's number and the architecture.
    pub objects: BTreeMap<String, Vec<u8>>,
}

impl GpuCode {
    /// `system` is where the file was written.
    pub fn of(bytes: &[u8], system: System) -> GpuCode {
        if !bytes.contains(&0) {
            return GpuCode::default();
        }
        let folder = tempfile::tempdir().unwrap();
        let run = |system: System, program: &str, arguments: &str| {
            system.command(program, &[]).args(arguments.split(' ')).current_dir(&folder).output().unwrap()
        };
        fs::write(folder.path().join("file"), bytes).unwrap();
        if bytes.starts_with(b"BC\xc0\xde") {
            // clang, and not the guard's own search, brings out the bundle of an `-flto` object.
            fs::write(folder.path().join("bitcode"), bytes).unwrap();
            let target =
                if bytes.contains_str("windows-msvc") { "x86_64-pc-windows-msvc" } else { "x86_64-pc-linux-gnu" };
            let newest_clang = if system == System::Host { "clang-22" } else { "clang-24" };
            run(system, newest_clang, &format!("--target={target} -c -x ir bitcode -o file"));
        }
        let report: Value =
            serde_json::from_slice(&run(System::Host, BUILT_GUARD, "verify --deep --format json file").stdout).unwrap();
        let list = |value: &Value| value.as_array().unwrap().clone();
        let bundles: Vec<_> = list(&report["files"]).iter().flat_map(|file| list(&file["bundles"])).collect();
        let mut objects = BTreeMap::new();
        if !bundles.is_empty() {
            for path in
                String::from_utf8(run(System::Host, BUILT_GUARD, "extract file -o code").stdout).unwrap().lines()
            {
                objects.insert(base_name(path), fs::read(folder.path().join(path)).unwrap());
            }
        }
        GpuCode {
            has_plain_bundle: bundles.iter().any(|bundle| bundle["compressed"] == false),
            is_damaged: list(&report["violations"]).iter().any(|violation| violation["rule"] == "corrupt-bundle"),
            objects,
        }
    }
}

/// The bytes of a file, less the time of writing if it is an x86-64 COFF object.
pub fn without_timestamp(bytes: &[u8]) -> &[u8] {
    match bytes {
        [0x64, 0x86, _, _, _, _, _, _, rest @ ..] => rest,
        _ => bytes,
    }
}

/// What make rules say, without their order and layout.
#[derive(Default)]
pub struct Rules {
    /// Those of the rules that have prerequisites, so not the empty ones of `-MP`.
    pub targets: BTreeSet<String>,
    /// Without their folders.
    pub prerequisites: BTreeSet<String>,
}

impl Rules {
    /// Under the user's own `--offload-compress`, clang turns the output of `-M` into a bundle, which has no rules.
    pub fn of(text: &[u8]) -> Rules {
        if text.contains(&0) {
            return Rules::default();
        }
        let text = text.to_str_lossy().replace("\\\n", " ").replace("\\ ", "\\_");
        let mut rules = Rules::default();
        for (targets, prerequisites) in text.lines().filter_map(|line| line.split_once(": ")) {
            rules.targets.extend(targets.split_whitespace().map(str::to_owned));
            rules.prerequisites.extend(prerequisites.split_whitespace().map(base_name));
        }
        rules
    }
}
