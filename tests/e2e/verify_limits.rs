//! The limits that `verify` holds a release to: architectures, runtimes and sizes.

use serde_json::json;

use crate::support::{Dir, rules};
use crate::verify::{HSACO, mixed};
use crate::verify_fail_closed::libraries;

/// The rules that `verify` finds broken, in one line.
#[track_caller]
fn broken(dir: &Dir, arguments: &str) -> String {
    rules(&dir.report(arguments)).join(" ")
}

/// Compiles the kernel to `path`. `archs` may be followed by further options.
fn build(dir: &Dir, archs: &str, path: &str) {
    dir.ok(&format!("mkdir -p $(dirname {path}); hipcc-guard {HSACO} --offload-arch={archs} -o {path}"));
}

/// Holds the release `r`, with two bundles that serve gfx1151 and gfx90a:xnack+ in different ways.
fn with_two_bundles() -> Dir {
    let dir = Dir::new();
    build(&dir, "gfx90a:xnack+,gfx11-generic", "r/one");
    build(&dir, "gfx90a,gfx1151", "r/two");
    dir
}

/// The paths in `r` that are at fault when these architectures are required.
#[track_caller]
fn lacking(dir: &Dir, archs: &str) -> Vec<String> {
    let report = dir.report(&format!("r --require-arch '{archs}'"));
    let violations = report["violations"].as_array().unwrap();
    violations.iter().map(|violation| violation["path"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn architectures_are_required_of_every_bundle() {
    need!("clang++-22");
    let dir = with_two_bundles();
    assert!(lacking(&dir, "GFX1151; gfx90a:xnack+").is_empty());
    assert_eq!(lacking(&dir, "gfx90a gfx1100"), ["r/one", "r/two"]);
    dir.says("hipcc-guard verify r --require-arch sm_80", 2, &["no GPU architecture"]);
}

#[test]
fn architectures_are_required_of_a_kernel_folder_as_a_whole() {
    need!("clang++-22");
    let dir = with_two_bundles();
    build(&dir, "gfx1151", "r/rocblas/library/TensileLibrary_gfx1151.co");
    build(&dir, "gfx90a --no-gpu-bundle-output", "r/rocblas/library/Kernels.so-000-gfx90a.hsaco");
    build(&dir, "gfx1151", "r/hipblaslt/library/gfx1151/a.co");
    assert_eq!(lacking(&dir, "gfx1151,gfx90a:xnack+"), ["r/hipblaslt/library"]);
}

/// Holds `b.o`, with a bundle of version 2.
fn with_guarded_object() -> Dir {
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 $F -DNAME=b -c k.hip -o b.o");
    dir
}

#[test]
fn a_files_size_is_limited_to_the_byte() {
    need!("clang++-22");
    let dir = with_guarded_object();
    let size = dir.bytes("b.o").len();
    assert_eq!(broken(&dir, &format!("b.o --max-size {size}")), "");
    assert_eq!(broken(&dir, &format!("b.o --max-size {}", size - 1)), "max-size");
}

#[test]
fn the_named_rocm_must_load_each_bundle_and_code_object() {
    need!("clang++-22");
    let dir = mixed();
    for (arguments, expected) in [
        ("b.o --quick --rocm 6.1", "unloadable-bundle"),
        ("b.o --quick --rocm 6.2", ""),
        ("c.o --rocm 6.3", "unloadable-bundle"),
        ("c.o --rocm 7.0", ""),
        ("b.o --rocm 6.2", "unloadable-code-object"),
        ("b.o --rocm 6.3", ""),
    ] {
        assert_eq!(broken(&dir, arguments), expected, "{arguments}");
    }
    dir.says("hipcc-guard verify c.o --rocm 6.4", 0, &["not known"]);
}

#[test]
fn a_wrong_hash_is_found_unless_the_check_is_quick_and_says_so() {
    need!("clang++-22");
    let dir = with_guarded_object();
    let offset = dir.report("b.o")["files"][0]["bundles"][0]["offset"].as_u64().unwrap();
    let mut bytes = dir.bytes("b.o");
    bytes[offset as usize + 16] ^= 1;
    dir.write("b.o", bytes);
    for (options, expected) in [
        ("", "corrupt-bundle"),
        ("--quick --deep", "corrupt-bundle"),
        ("--quick --deep --quick", ""),
        ("--quick --strict", "not-checked"),
    ] {
        assert_eq!(broken(&dir, &format!("b.o {options}")), expected, "{options}");
    }
    let said = ["Passed, with 1 item not checked", "embedded as data", "versions of the code", "their tables name"];
    dir.says("hipcc-guard verify b.o --quick --libs --rocm 6.3", 0, &said);
}

/// Holds two releases with `good.so`: `old` of 100,000 bytes, and `new` with 5,000 more that have three names.
fn with_old_and_new() -> Dir {
    let dir = libraries();
    dir.ok("mkdir old
        cp good.so old
        truncate -s $((100000 - $(stat -c%s good.so))) old/data
        cp -r old new
        truncate -s 5000 new/more
        ln new/more new/hard
        ln -s more new/soft");
    dir
}

#[test]
fn totals_and_their_growth_are_limited_to_the_byte() {
    need!("clang++-22");
    let dir = with_old_and_new();
    dir.ok("tar czf new.tgz new");
    dir.ok("hipcc-guard inspect old --format json >old.json");
    for (arguments, expected) in [
        ("new old --max-total-size 105000", ""),
        ("new old --max-total-size 104999", "max-total-size"),
        ("new.tgz --max-total-size $(stat -c%s new.tgz)", ""),
        ("new --against old --max-growth 5%", ""),
        ("new --against old.json --max-growth 5kB", ""),
        ("new --against old --max-growth 4999", "max-growth"),
        ("new --against old.json --max-growth 4.99%", "max-growth"),
        ("old --against new --max-growth 0%", ""),
    ] {
        assert_eq!(broken(&dir, &format!("--strict {arguments}")), expected, "{arguments}");
    }
    dir.says("hipcc-guard verify new --max-growth 5%", 2, &["--against"]);
}

/// A report of the first release has no total.
#[test]
fn against_a_report_without_a_total_only_the_files_with_gpu_code_count() {
    need!("clang++-22");
    let dir = with_old_and_new();
    let size = dir.bytes("good.so").len();
    dir.write("first.json", json!({"schema": 1, "files": [{"path": "good.so", "size": size - 1}]}).to_string());
    dir.says("hipcc-guard verify new --against first.json --max-growth 1", 0, &["only the files with", "Passed, with"]);
    dir.says("hipcc-guard verify new --against first.json --max-growth 0", 1, &["max-growth"]);
}
