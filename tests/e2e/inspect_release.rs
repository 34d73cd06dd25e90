//! What `inspect` says of a release as a whole: where it runs, and what is big or has grown among all its files.

use serde_json::{Value, json};

use crate::kernel_folders::write_kernel_folder;
use crate::support::{Dir, cases};

fn inspect(dir: &Dir, arguments: &str) -> Value {
    serde_json::from_str(&dir.ok(&format!("hipcc-guard inspect --format json {arguments}"))).unwrap()
}

/// Holds `rel`, with two libraries that have two GPUs in common, a program, and a megabyte of data.
pub fn with_release() -> Dir {
    let dir = Dir::new();
    dir.ok("mkdir -p rel/lib; flags='-nogpuinc -nogpulib -O2 -fPIC -c k.hip'
        $CC22 $flags -mcode-object-version=5 --offload-arch=gfx90a,gfx1030,gfx1100 -o a.o
        $CC22 $flags -mcode-object-version=5 --offload-arch=gfx90a:xnack+,gfx1100,gfx1101 -o b.o
        for name in a b; do cc -shared $name.o runtime.c -o rel/lib/lib$name.so; done
        echo 'int main() {}' | cc -xc - -o rel/lib/server; head -c 1000000 /dev/zero >rel/lib/model");
    dir
}

#[test]
fn the_gpus_are_those_that_every_part_serves_and_verify_agrees() {
    need!("clang++-22");
    let dir = with_release();
    let report = inspect(&dir, "rel");
    assert_eq!(report["runs_on"], json!({"gpus": ["gfx90a:xnack+", "gfx1100"], "rocm": "6.0", "glibc": "2.34"}));
    let lacking = json!({"gfx1030": "rel/lib/libb.so", "gfx1101": "rel/lib/liba.so", "gfx90a": "rel/lib/libb.so"});
    assert_eq!(report["limited_by"], json!({"gpus": lacking, "rocm": "rel/lib/liba.so", "glibc": "rel/lib/server"}));
    dir.says(
        "hipcc-guard inspect rel",
        0,
        &["GPUs: gfx90a:xnack+, gfx1100", "not gfx1030, gfx90a", "glibc 2.34 or later"],
    );

    dir.ok("hipcc-guard shrink rel --in-place --level 1; hipcc-guard verify rel --require-arch gfx90a:xnack+,gfx1100");
    dir.ok("hipcc-guard verify rel --glibc 2.34 --rocm 6.2");
    dir.says("hipcc-guard verify rel --glibc 2.9", 1, &["max-glibc: rel/lib/server: it needs glibc 2.34"]);
    assert_eq!(inspect(&dir, "rel")["runs_on"]["rocm"], "6.2");
    for (change, field, expected) in cases([
        (
            "hipcc-guard $CC22 -nogpuinc -nogpulib --offload-arch=gfx11-generic --cuda-device-only k.hip -o k.co; cp k.co one",
            "rocm",
            json!("6.4"),
        ),
        (
            "cp k.co one",
            "gpus",
            json!(["gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151", "gfx1152", "gfx1153"]),
        ),
        ("cp k.co one", "glibc", json!(null)),
        ("cc -shared -Wl,-z,pack-relative-relocs runtime.c -o one", "glibc", json!("2.36")),
        ("true", "gpus", json!(null)),
    ]) {
        dir.ok(change);
        assert_eq!(inspect(&dir, "one")["runs_on"][field], expected);
    }
    write_kernel_folder(&dir, "rel/lib/rocblas/library", &["gfx1030"]);
    let report = inspect(&dir, "rel");
    assert_eq!(report["runs_on"]["gpus"], json!([]));
    assert_eq!(report["limited_by"]["gpus"]["gfx1100"], "rel/lib/rocblas/library");
}

#[test]
fn totals_and_comparisons_cover_every_file() {
    need!("clang++-22");
    let dir = with_release();
    // The new file lies outside the folder that held all the old ones, and an archive in a release is one of its files.
    dir.ok("cp -r rel new; head -c 3000000 /dev/urandom >new/big; tar -czf new/lib/inner.tgz -C rel/lib liba.so
        tar -czf new.tgz new; hipcc-guard inspect rel --format json >rel.json
        hipcc-guard verify rel --format json >verify.json || true");
    let size: u64 = dir.ok("cat $(find new -type f) | wc -c").trim().parse().unwrap();
    for (new, old) in cases([("new", "rel"), ("new.tgz", "rel.json"), ("new", "verify.json")]) {
        let report = inspect(&dir, &format!("{new} --against {old}"));
        let changed = Vec::from_iter(report["comparison"]["files"].as_array().unwrap().iter().map(|it| &it["name"]));
        assert_eq!(changed, ["big", "lib/inner.tgz"]);
        assert_eq!(
            (&report["comparison"]["totals"][0]["new"], report["all_files"].as_array().unwrap().len()),
            (&json!(size), 6)
        );
    }
    dir.says("hipcc-guard inspect new", 0, &["4.1 MB in 6 files", "new/big"]);
    dir.says("hipcc-guard inspect new --by file --top 1", 0, &["new/big", "(5 others)"]);

    let mut first_release: Value = serde_json::from_str(&dir.text("rel.json")).unwrap();
    first_release.as_object_mut().unwrap().remove("all_files");
    dir.write("first.json", first_release.to_string());
    let comparison = &inspect(&dir, "rel --against first.json")["comparison"];
    assert_eq!((&comparison["files"], &comparison["totals"][0]["old"]), (&json!([]), &comparison["totals"][0]["new"]));
    assert!(comparison["notes"][0].as_str().unwrap().contains("only the files with GPU code"));
}
