use serde_json::{Value, json};

use crate::support::{Dir, bundles, rules};

const HSACO: &str = "$CC22 -nogpuinc -nogpulib --cuda-device-only k.hip";

/// `mixed.so` has a plain bundle, and one of each of versions 2 and 3.
fn mixed() -> Dir {
    let dir = Dir::new();
    dir.ok("$CC22 $F -DNAME=a -c k.hip -o a.o; hipcc-guard $CC22 $F -DNAME=b -c k.hip -o b.o; $CC22 $F --offload-compress -DNAME=c -c k.hip -o c.o");
    dir.ok("cc -shared a.o b.o c.o -o mixed.so");
    dir
}

#[test]
fn every_container_is_read_by_structure() {
    need!("clang++-22", "llvm-strip-22", "patchelf", "zip", "zstd", "xz");
    let dir = mixed();
    for make in [
        "cp mixed.so x",
        "strip mixed.so -o x",
        "llvm-strip-22 --strip-sections mixed.so -o x",
        "echo 'int main() {}' | cc -no-pie -xc - runtime.c -xnone a.o b.o c.o -o y; llvm-strip-22 --strip-sections y -o x",
        "patchelf --set-rpath $(printf %05000d 0) mixed.so --output x",
        "ld -r a.o b.o c.o -o x",
        "ar rc x a.o b.o c.o",
        "ar rcT x a.o b.o c.o",
        "mkdir -p x/lib; cp mixed.so k.hip x/lib; ln -s lib/mixed.so x/a-link; ln -s .. x/lib/loop",
        "zip -q - mixed.so k.hip | cat >x",
        "zip -q0 y.jar mixed.so; tar cz y.jar >y; zip -q x.zip y; mv x.zip x",
        "tar c k.hip mixed.so | zstd -q >x",
        "tar cJ mixed.so >x",
        "gzip <mixed.so >x",
    ] {
        dir.ok(&format!("rm -rf x y; {make}"));
        assert_eq!(dir.versions("x"), [0, 2, 3], "{make}");
    }
}

#[test]
fn the_report_holds_the_contracts_fields() {
    need!("clang++-22", "zip");
    let dir = mixed();
    dir.ok("mkdir pkg; cp mixed.so pkg; zip -qr app.whl pkg");
    let report = dir.report("app.whl");
    assert_eq!(
        (&report["schema"], &report["ok"], rules(&report)),
        (&json!(1), &json!(false), vec!["uncompressed-bundle"])
    );
    let (file, path) = (&report["files"][0], json!("app.whl!/pkg/mixed.so"));
    assert_eq!(
        (&file["path"], &file["size"], &report["violations"][0]["path"]),
        (&path, &json!(dir.bytes("mixed.so").len()), &path)
    );
    let plain = &file["bundles"][0];
    assert_eq!(
        (&plain["compressed"], &plain["version"], &plain["archs"]),
        (&json!(false), &Value::Null, &json!(["gfx1100", "gfx90a"]))
    );
    assert!(
        plain["stored_size"] == plain["unpacked_size"]
            && file["bundles"][1]["stored_size"].as_u64() < plain["stored_size"].as_u64()
    );
    dir.says(
        "echo before >summary; GITHUB_STEP_SUMMARY=summary hipcc-guard verify mixed.so",
        1,
        &["CMAKE_CXX_COMPILER_LAUNCHER"],
    );
    assert!(dir.text("summary").starts_with("before\n") && dir.text("summary").contains("| 2 | 1 | mixed.so |"));
}

#[test]
fn what_is_no_bundle_is_reported_as_what_it_is() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.write("magic.c", "const char a[] = \"__CLANG_OFFLOAD_BUNDLE__\", b[] = \"CCOB\\2\\0\\1\";")
        .ok("cc -shared magic.c -o magic.so");
    assert_eq!(rules(&dir.report("magic.so")), ["no-gpu-code"]);
    dir.write("kpack.c", "__attribute__((section(\".rocm_kpack_ref\"), used)) const char ref[] = \"x.kpack\";");
    dir.says("cc -shared kpack.c -o kpack.so; hipcc-guard verify kpack.so magic.so", 0, &["kpack", "no GPU code"]);
    dir.says("$CC22 $F -c k.hip; LC_ALL=C sed -i s/FPIH/HIPK/ k.o; hipcc-guard inspect k.o", 0, &["kpack"]);
    for flags in ["", "--offload-new-driver", "-flto"] {
        dir.says(
            &format!("$CC22 $F -fgpu-rdc {flags} -c k.hip; hipcc-guard verify k.o --require-arch gfx90a"),
            0,
            &["unlinked device code"],
        );
        assert_eq!(rules(&dir.report("k.o --require-arch gfx942")), ["missing-arch"]);
    }
    dir.says(
        &format!("{HSACO} --offload-arch=gfx90a:xnack+ --no-gpu-bundle-output -o bare; hipcc-guard verify bare"),
        0,
        &["1 bare code object"],
    );
    assert_eq!(dir.report("bare")["files"][0]["other_code"][0]["archs"], json!(["gfx90a:xnack+"]));
    dir.says("hipcc-guard verify bare missing", 2, &["missing: No such file"]);
    dir.says("mkdir d; cp bare d; ln -s gone d/link; hipcc-guard verify d", 2, &["leads nowhere"]);
}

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
fn inspect_shows_kernels_and_compares() {
    need!("clang++-22");
    let dir = mixed();
    dir.says(
        "hipcc-guard inspect mixed.so b.o --by kernel",
        0,
        &["█", "gfx90a", "b(int*)", "Compression would save", "2.15 GB", "Total"],
    );
    dir.says("hipcc-guard inspect k.hip", 0, &["No GPU code"]);
    dir.ok("hipcc-guard inspect a.o --by kernel --format json >old.json; iconv -t UTF-16 old.json >old16.json");
    for old in ["a.o", "old.json", "old16.json"] {
        let report: Value = serde_json::from_str(
            &dir.ok(&format!("hipcc-guard inspect b.o --by kernel --against {old} --format json")),
        )
        .unwrap();
        let comparison = &report["comparison"];
        assert_eq!(
            comparison["files"],
            json!([{"name": "b.o", "old": dir.bytes("a.o").len(), "new": dir.bytes("b.o").len()}])
        );
        assert_eq!(comparison["kernels"].as_array().unwrap().len(), 2);
    }
    dir.write(
        "least.json",
        r#"{"schema": 1, "files": [{"path": "x", "size": 5, "bundles": [{"compressed": false, "stored_size": 3}]}]}"#,
    );
    dir.says("hipcc-guard inspect b.o --against least.json --format markdown", 0, &["| 3 B |"]);
    dir.says("hipcc-guard inspect b.o --against k.hip", 2, &["neither a JSON report"]);
    dir.quiet("hipcc-guard inspect mixed.so --format json | true");
}

#[test]
fn extract_matches_the_bundler_and_stays_in_its_folder() {
    need!("clang++-22", "clang-offload-bundler-22");
    let dir = Dir::new();
    dir.ok("hipcc-guard $CC22 $F --cuda-device-only k.hip -o k.co; mkdir out; echo safe >victim; ln -s ../victim out/k.co.0.gfx90a.hsaco");
    dir.ok("clang-offload-bundler-22 --unbundle --type=o --targets=hipv4-amdgcn-amd-amdhsa--gfx90a --input=k.co --output=expected");
    assert_eq!(
        dir.ok("hipcc-guard extract k.co -o out --arch gfx90a; cmp expected out/*; cat victim"),
        "out/k.co.0.gfx90a.hsaco\nsafe\n"
    );
    dir.says("hipcc-guard extract k.co -o out --arch gfx942", 1, &["no code object for gfx942"]);
    dir.ok("$CC22 $F --cuda-device-only k.hip -o k.co; sed -i '0,/--gfx1100/s,--gfx1100,--/../../,' k.co; hipcc-guard extract k.co -o deep/er");
    assert_eq!(dir.ok("find deep -type f -path 'deep/er/*' | wc -l; find deep -type f | wc -l"), "2\n2\n");
}

#[test]
fn shipped_packages_are_counted_rightly() {
    need!("real/wheels", "rocm/bin");
    let dir = Dir::new();
    let summary = |path: &str| {
        let report = dir.report(path);
        let all: Vec<_> = bundles(&report).collect();
        let archs = all.iter().map(|bundle| bundle["archs"].as_array().unwrap().len());
        (all.len(), all.iter().filter(|bundle| bundle["compressed"] == true).count(), archs.clone().min(), archs.max())
    };
    assert_eq!(summary("$T/real/cyllama"), (140, 0, Some(3), Some(3)));
    assert_eq!(summary("--deep $T/real/bnb-linux"), (12, 12, Some(14), Some(25)));
    assert_eq!(summary("$T/real/bnb-win").1, 6);
    for (folder, wheel) in
        [("cyllama", "cyllama*"), ("bnb-linux", "bitsandbytes*linux*"), ("bnb-win", "bitsandbytes*win*")]
    {
        assert_eq!(summary(&format!("$T/real/wheels/{wheel}")), summary(&format!("$T/real/{folder}")));
    }
    assert_eq!(rules(&dir.report("$T/real/cyllama --require-arch gfx90a,gfx942,gfx1100")), ["uncompressed-bundle"]);
    dir.says("hipcc-guard verify --deep $T/real/bnb-linux $T/real/bnb-win", 0, &["SYCL images"]);
    assert_eq!(rules(&dir.report("$T/rocm/lib/libamdhip64.so.6")), ["no-gpu-code"]);
}

#[test]
fn a_bare_code_objects_arch_is_the_one_clang_names() {
    need!("clang++-22");
    let dir = Dir::new();
    let archs = dir.ok("$CC22 --target=amdgcn-amd-amdhsa -nogpulib --print-supported-cpus 2>&1 | grep -oE 'gfx(9|1)[-a-z0-9]+' | sort -u");
    dir.ok(&format!(
        "{HSACO} --offload-arch={} -o all; hipcc-guard extract all -o bare",
        archs.trim().replace('\n', ",")
    ));
    let report = dir.report("bare");
    assert_eq!(report["files"].as_array().unwrap().len(), archs.lines().count());
    for file in report["files"].as_array().unwrap() {
        assert_eq!(file["path"], format!("bare/all.0.{}.hsaco", file["other_code"][0]["archs"][0].as_str().unwrap()));
    }
}
