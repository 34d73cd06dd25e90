//! The limits that `verify` holds a release to: architectures, runtimes and sizes.

use serde_json::json;

use crate::support::{Dir, rules};
use crate::verify::{HSACO, mixed};
use crate::verify_fail_closed::libraries;

#[test]
fn architectures_are_required_of_every_bundle_and_kernel_folder() {
    need!("clang++-22");
    let dir = Dir::new();
    let build = |archs: &str, name: &str| {
        _ = dir.ok(&format!("mkdir -p $(dirname {name}); hipcc-guard {HSACO} --offload-arch={archs} -o {name}"))
    };
    build("gfx90a:xnack+,gfx11-generic", "r/one");
    build("gfx90a,gfx1151", "r/two");
    let missing = |archs: &str| {
        dir.report(&format!("r --require-arch '{archs}'"))["violations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|v| v["path"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert!(missing("GFX1151; gfx90a:xnack+").is_empty());
    assert_eq!(missing("gfx90a gfx1100"), ["r/one", "r/two"]);
    build("gfx1151", "r/rocblas/library/TensileLibrary_gfx1151.co");
    build("gfx90a --no-gpu-bundle-output", "r/rocblas/library/Kernels.so-000-gfx90a.hsaco");
    build("gfx1151", "r/hipblaslt/library/gfx1151/a.co");
    assert_eq!(missing("gfx1151,gfx90a:xnack+"), ["r/hipblaslt/library"]);
    dir.says("hipcc-guard verify r --require-arch sm_80", 2, &["no GPU architecture"]);
}

#[test]
fn size_runtime_and_hash_rules_hold() {
    need!("clang++-22");
    let dir = mixed();
    let broken = |arguments: &str| rules(&dir.report(arguments)).join(" ");
    let size = dir.bytes("b.o").len();
    assert_eq!(
        [broken(&format!("b.o --max-size {size}")), broken(&format!("b.o --max-size {}", size - 1))],
        ["", "max-size"]
    );
    assert_eq!(["6.1", "6.2"].map(|rocm| broken(&format!("b.o --rocm {rocm}"))), ["unloadable-bundle", ""]);
    assert_eq!(["6.3", "7.0"].map(|rocm| broken(&format!("c.o --rocm {rocm}"))), ["unloadable-bundle", ""]);
    assert_eq!(["6.2", "6.3"].map(|rocm| broken(&format!("b.o --deep --rocm {rocm}"))), ["unloadable-code-object", ""]);
    dir.says("hipcc-guard verify c.o --rocm 6.4", 0, &["not known"]);
    let (mut bytes, offset) =
        (dir.bytes("b.o"), dir.report("b.o")["files"][0]["bundles"][0]["offset"].as_u64().unwrap());
    bytes[offset as usize + 16] ^= 1;
    dir.write("b.o", bytes);
    assert_eq!([broken("b.o"), broken("b.o --deep")], ["", "corrupt-bundle"]);
}

#[test]
fn totals_and_their_growth_are_limited_to_the_byte() {
    need!("clang++-22");
    let dir = libraries();
    dir.ok("mkdir old; cp good.so old; truncate -s $((100000 - $(stat -c%s good.so))) old/data; cp -r old new");
    dir.ok("truncate -s 5000 new/more; ln new/more new/hard; ln -s more new/soft; tar czf new.tgz new");
    dir.ok("hipcc-guard inspect old --format json >old.json");
    for (arguments, broken) in [
        ("new old --max-total-size 105000", &[][..]),
        ("new old --max-total-size 104999", &["max-total-size"]),
        ("new.tgz --max-total-size $(stat -c%s new.tgz)", &[]),
        ("new --against old --max-growth 5%", &[]),
        ("new --against old.json --max-growth 5kB", &[]),
        ("new --against old --max-growth 4999", &["max-growth"]),
        ("new --against old.json --max-growth 4.99%", &["max-growth"]),
        ("old --against new --max-growth 0%", &[]),
    ] {
        assert_eq!(rules(&dir.report(&format!("--strict {arguments}"))), broken, "{arguments}");
    }
    // A report of the first release has no total.
    let size = dir.bytes("good.so").len();
    dir.write("first.json", json!({"schema": 1, "files": [{"path": "good.so", "size": size - 1}]}).to_string());
    dir.says("hipcc-guard verify new --against first.json --max-growth 1", 0, &["only the files with", "Passed, with"]);
    dir.says("hipcc-guard verify new --against first.json --max-growth 0", 1, &["max-growth"]);
    dir.says("hipcc-guard verify new --max-growth 5%", 2, &["--against"]);
}
