//! What `verify` finds in each kind of file, and how it reports that.

use serde_json::{Value, json};

use crate::support::{Dir, ROCM_7, bundles, cases, rules};

pub const HSACO: &str = "$CC22 -nogpuinc -nogpulib --cuda-device-only k.hip";

/// `mixed.so` has the plain bundle of `a.o`, that of version 2 of `b.o`, and that of version 3 of `c.o`.
pub fn mixed() -> Dir {
    let dir = Dir::new();
    dir.ok("$CC22 $F -DNAME=a -c k.hip -o a.o
        hipcc-guard $CC22 $F -DNAME=b -c k.hip -o b.o
        $CC22 $F --offload-compress -DNAME=c -c k.hip -o c.o
        cc -shared a.o b.o c.o -o mixed.so");
    dir
}

#[test]
fn every_container_is_read_by_structure() {
    need!("clang++-22", "llvm-strip-22", "patchelf", "zip", "zstd", "xz");
    let dir = mixed();
    for make in cases([
        "cp mixed.so x",
        "strip mixed.so -o x",
        "llvm-strip-22 --strip-sections mixed.so -o x",
        "echo 'int main() {}' | cc -no-pie -xc - runtime.c -xnone a.o b.o c.o -o y
         llvm-strip-22 --strip-sections y -o x",
        "patchelf --set-rpath $(printf %05000d 0) mixed.so --output x",
        "ld -r a.o b.o c.o -o x",
        "ar rc x a.o b.o c.o",
        "ar rcT x a.o b.o c.o",
        "mkdir -p x/lib
         cp mixed.so k.hip x/lib
         ln -s lib/mixed.so x/a-link
         ln -s .. x/lib/loop",
        "zip -q - mixed.so k.hip | cat >x",
        "zip -q0 y.jar mixed.so
         tar cz y.jar >y
         zip -q x.zip y
         mv x.zip x",
        "tar c k.hip mixed.so | zstd -q >x",
        "tar cJ mixed.so >x",
        "gzip <mixed.so >x",
    ]) {
        dir.ok(&format!("rm -rf x y; {make}"));
        assert_eq!(dir.versions("x"), [0, 2, 3]);
    }
}

#[test]
fn the_report_holds_the_contracts_fields() {
    need!("clang++-22", "zip");
    let dir = mixed();
    dir.ok("mkdir pkg
        cp mixed.so pkg
        zip -qr app.whl pkg");
    let report = dir.report("app.whl");
    assert_eq!(report["schema"], 1);
    assert_eq!(report["ok"], false);
    assert_eq!(rules(&report), ["uncompressed-bundle"]);
    assert_eq!(report["violations"][0]["path"], "app.whl!/pkg/mixed.so");

    let file = &report["files"][0];
    assert_eq!(file["path"], "app.whl!/pkg/mixed.so");
    assert_eq!(file["size"], dir.bytes("mixed.so").len());

    let (plain, compressed) = (&file["bundles"][0], &file["bundles"][1]);
    assert_eq!(plain["compressed"], false);
    assert_eq!(plain["version"], Value::Null);
    assert_eq!(plain["archs"], json!(["gfx1100", "gfx90a"]));
    assert_eq!(plain["stored_size"], plain["unpacked_size"]);
    assert!(compressed["stored_size"].as_u64() < plain["stored_size"].as_u64());
}

#[test]
fn a_plain_bundle_gets_advice_and_a_row_at_the_end_of_githubs_summary() {
    need!("clang++-22");
    let dir = mixed();
    dir.write("summary", "before\n");
    dir.says("GITHUB_STEP_SUMMARY=summary hipcc-guard verify mixed.so", 1, &["CMAKE_CXX_COMPILER_LAUNCHER"]);
    assert!(dir.text("summary").starts_with("before\n") && dir.text("summary").contains("| 2 | 1 | mixed.so |"));
}

/// Holds `magic.so`, whose data has the strings with which bundles begin.
fn with_magic_strings() -> Dir {
    let dir = Dir::new();
    dir.write("magic.c", "const char a[] = \"__CLANG_OFFLOAD_BUNDLE__\", b[] = \"CCOB\\2\\0\\1\";");
    dir.ok("cc -shared magic.c -o magic.so");
    dir
}

#[test]
fn a_magic_string_is_no_bundle() {
    assert_eq!(rules(&with_magic_strings().report("magic.so")), ["no-gpu-code"]);
}

#[test]
fn a_library_whose_code_is_in_a_kpack_archive_is_reported_as_that() {
    let dir = with_magic_strings();
    dir.write("kpack.c", "__attribute__((section(\".rocm_kpack_ref\"), used)) const char ref[] = \"x.kpack\";");
    dir.ok("cc -shared kpack.c -o kpack.so");
    dir.says("hipcc-guard verify kpack.so magic.so", 0, &["kpack", "no GPU code"]);
}

#[test]
fn an_object_whose_record_has_kpacks_magic_is_reported_as_that() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("$CC22 $F -c k.hip; LC_ALL=C sed -i s/FPIH/HIPK/ k.o");
    dir.says("hipcc-guard inspect k.o", 0, &["kpack"]);
}

#[test]
fn unlinked_device_code_is_reported_as_that_and_has_its_architectures() {
    need!("clang++-22");
    let dir = Dir::new();
    for flags in cases(["", "--offload-new-driver", "-flto"]) {
        dir.ok(&format!("$CC22 $F -fgpu-rdc {flags} -c k.hip"));
        dir.says("hipcc-guard verify k.o --require-arch gfx90a", 0, &["unlinked device code"]);
        assert_eq!(rules(&dir.report("k.o --require-arch gfx942")), ["missing-arch"]);
    }
}

/// Holds `bare`, a code object in no bundle.
fn with_bare_code_object() -> Dir {
    let dir = Dir::new();
    dir.ok(&format!("{HSACO} --offload-arch=gfx90a:xnack+ --no-gpu-bundle-output -o bare"));
    dir
}

#[test]
fn a_bare_code_object_is_reported_as_that() {
    need!("clang++-22");
    let dir = with_bare_code_object();
    dir.says("hipcc-guard verify bare", 0, &["1 bare code object"]);
    assert_eq!(dir.report("bare")["files"][0]["other_code"][0]["archs"], json!(["gfx90a:xnack+"]));
}

#[test]
fn a_missing_file_or_a_dangling_link_is_an_error_beside_good_code() {
    need!("clang++-22");
    let dir = with_bare_code_object();
    dir.says("hipcc-guard verify bare missing", 2, &["missing: No such file"]);
    dir.ok("mkdir d
        cp bare d
        ln -s gone d/link");
    dir.says("hipcc-guard verify d", 2, &["leads nowhere"]);
}

#[test]
fn shipped_packages_are_counted_rightly() {
    need!("real/wheels", "rocm/bin");
    let dir = Dir::new();
    let summary = |path: &str| {
        let report = dir.report(&format!("--quick {path}"));
        let all: Vec<_> = bundles(&report).collect();
        let archs = all.iter().map(|bundle| bundle["archs"].as_array().unwrap().len());
        (all.len(), all.iter().filter(|bundle| bundle["compressed"] == true).count(), archs.clone().min(), archs.max())
    };
    assert_eq!(summary("$T/real/cyllama"), (140, 0, Some(3), Some(3)));
    assert_eq!(summary("$T/real/bnb-linux"), (12, 12, Some(14), Some(25)));
    assert_eq!(summary("$T/real/bnb-win").1, 6);
    for (folder, wheel) in
        [("cyllama", "cyllama*"), ("bnb-linux", "bitsandbytes*linux*"), ("bnb-win", "bitsandbytes*win*")]
    {
        assert_eq!(summary(&format!("$T/real/wheels/{wheel}")), summary(&format!("$T/real/{folder}")));
    }
    assert_eq!(
        rules(&dir.report("$T/real/cyllama --quick --require-arch gfx90a,gfx942,gfx1100")),
        ["uncompressed-bundle"]
    );
    dir.says("hipcc-guard verify $T/real/bnb-linux $T/real/bnb-win", 0, &["SYCL images"]);
    assert_eq!(rules(&dir.report("$T/rocm/lib/libamdhip64.so.6")), ["no-gpu-code"]);
}

#[test]
fn a_bare_code_objects_arch_is_the_one_clang_names() {
    need!("clang++-22");
    names_every_arch_of_its_clang(&Dir::new());
}

#[test]
fn the_newest_clangs_archs_are_known_too() {
    need!(ROCM_7);
    let mut dir = Dir::in_rocm_7();
    names_every_arch_of_its_clang(dir.set("CC22", "clang++-24"));
    dir.ok("hipcc-guard verify bare --require-arch gfx1250-strict");
    assert_eq!(rules(&dir.report("bare/*gfx1250.hsaco --require-arch gfx1250-strict")), ["missing-arch"]);
}

fn names_every_arch_of_its_clang(dir: &Dir) {
    let list_cpus = "$CC22 --target=amdgcn-amd-amdhsa -nogpulib --print-supported-cpus 2>&1";
    let archs = dir.ok(&format!("{list_cpus} | grep -oE 'gfx(9|1)[-a-z0-9]+' | sort -u"));
    dir.ok(&format!("{HSACO} --offload-arch={} -o all", archs.trim().replace('\n', ",")));
    dir.ok("hipcc-guard extract all -o bare");
    let report = dir.report("bare");
    assert_eq!(report["files"].as_array().unwrap().len(), archs.lines().count());
    for file in report["files"].as_array().unwrap() {
        assert_eq!(file["path"], format!("bare/all.0.{}.hsaco", file["other_code"][0]["archs"][0].as_str().unwrap()));
    }
}

#[test]
fn a_tar_with_a_label_is_read_and_shrunk() {
    need!("clang++-22");
    let dir = mixed();
    for (options, name) in cases([("", "x.tar"), ("-z", "x.tar.gz"), ("--format=pax", "pax.tar")]) {
        dir.ok(&format!("tar {options} -V nightly -cf {name} k.hip mixed.so"));
        assert_eq!(dir.versions(name), [0, 2, 3]);
        dir.ok(&format!("hipcc-guard shrink {name} --in-place; tar --test-label -f {name} nightly"));
        assert_eq!(dir.versions(name), [2, 2, 2]);
        dir.ok(&format!("tar -xOf {name} k.hip | cmp - k.hip"));
    }
}

#[test]
fn a_kernel_folder_gets_the_same_verdict_from_anywhere() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok(&format!(
        "mkdir -p rel/hipblaslt/library
        for a in gfx90a gfx1100; do hipcc-guard {HSACO} --offload-arch=$a -o rel/hipblaslt/library/extop_$a.co; done
        hipcc-guard {HSACO} --offload-arch=gfx90a,gfx942 -o rel/hipblaslt/library/hipblasltTransform.hsaco"
    ));
    for (start, path) in cases([(".", "rel"), ("rel/hipblaslt", "library"), ("rel/hipblaslt/library", "*")]) {
        let verify = format!("cd {start}; hipcc-guard verify {path} --require-arch");
        dir.says(&format!("{verify} gfx90a,gfx1100,gfx1030"), 0, &["hipblaslt does not support gfx1030"]);
        dir.says(&format!("{verify} gfx942"), 1, &["no kernel file for gfx942", "Failed: 1 violation."]);
    }
}

#[test]
fn many_files_with_one_cause_give_one_line() {
    need!("clang++-22", "llvm-strip-22");
    let dir = with_bare_code_object();
    dir.ok(&format!(
        "llvm-strip-22 bare; {HSACO} --offload-arch=gfx90a -o plain
        {HSACO} --offload-arch=gfx90a --offload-compress -o three
        mkdir -p rel/rocblas/library rel/own/{{a,b}}
        tee rel/rocblas/library/{{1..400}}_gfx90a.co <bare >/dev/null
        tee rel/rocblas/library/{{1..40}}_gfx90a.hsaco <three >/dev/null
        tee rel/own/{{a,b}}/{{1..3}} <plain >/dev/null
        truncate -s +9000 rel/own/a/1"
    ));
    let summary = |arguments: &str| -> Vec<String> {
        let line = |found: &Value| {
            let files = found["paths"].as_array().map_or(0, Vec::len);
            format!("{} {} {files}", found["rule"].as_str().unwrap(), found["path"].as_str().unwrap())
        };
        dir.report(arguments)["violations"].as_array().unwrap().iter().map(line).collect()
    };
    assert_eq!(summary("rel"), ["uncompressed-bundle rel/own 6", "unloadable-code-object rel/rocblas/library 400"]);
    assert_eq!(summary("rel/own/a"), [1, 2, 3].map(|name| format!("uncompressed-bundle rel/own/a/{name} 0")));
    let run = dir.run("hipcc-guard verify rel --rocm 6.4 --max-size 1 --require-arch gfx942").ends_with(&[1]);
    assert!(run.out.contains("440 files in rel/rocblas/library") && run.out.lines().count() < 20, "{run}");
}

#[test]
fn annotations_are_as_many_as_github_shows_and_hold_no_control_character() {
    let dir = with_magic_strings();
    let run = dir.run("hipcc-guard verify --annotate $'a\\e[2J\\n' missing{1..29}").ends_with(&[2]);
    let lines: Vec<&str> = run.err.lines().filter(|line| line.starts_with("::")).collect();
    assert!(lines.len() == 10 && lines[9].contains("and 21 more"), "{run}");
    assert!(lines[0].contains(r"::a\u{1b}[2J\n: ") && !run.err.contains('\x1b'), "{run}");
}
