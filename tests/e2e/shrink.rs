//! `shrink` on bundles, objects and static archives, and what it refuses.

use serde_json::json;

use crate::support::{Dir, bundles, cases};

pub const ARCHS: &str = "gfx1100 gfx90a";

/// Holds `a.o`, `b.o` and `c.o`, the first two joined as `a-long-name-for-two.o`, and all three linked as `bare.so`.
fn with_joined_objects() -> Dir {
    let dir = Dir::new();
    dir.objects("");
    dir.ok("cc -shared a.o b.o c.o -o bare.so
        ld -r a.o b.o -o a-long-name-for-two.o");
    dir
}

#[test]
fn a_static_archive_keeps_its_index_and_still_links() {
    need!("clang++-22");
    let dir = with_joined_objects();
    dir.ok("cc -c runtime.c
        ar rcs in.a a-long-name-for-two.o runtime.o c.o
        hipcc-guard shrink in.a -o out.a
        cc -shared -Wl,-u,_Z1aPi,-u,_Z1cPi out.a -Wl,--exclude-libs,none -o out.so");
    assert_eq!((dir.versions("out.so"), dir.code("out.so")), (vec![2; 3], dir.code("bare.so")));
    assert_eq!(dir.ok("nm -s out.a | grep ' in '"), dir.ok("nm -s in.a | grep ' in '"));
}

#[test]
fn an_object_with_two_bundles_still_links() {
    need!("clang++-22", "rocm/bin");
    let dir = with_joined_objects();
    dir.ok("hipcc-guard shrink a-long-name-for-two.o -o two.o
        cc -shared two.o c.o -o out.so");
    assert_eq!(dir.loaded("out.so", ARCHS), dir.loaded("bare.so", ARCHS));
}

#[test]
fn compressed_input_is_converted_and_pruned() {
    need!("clang++-22", "clang-18/bin", "rocm/bin");
    let dir = Dir::new();
    for clang in cases(["$CC22", "$T/clang-18/bin/clang++"]) {
        dir.ok(&format!(
            "{clang} $F -cuid=k --cuda-device-only k.hip -o plain
            {clang} $F -cuid=k --cuda-device-only --offload-compress k.hip -o in
            hipcc-guard shrink in -o out
            hipcc-guard shrink in --keep-arch GFX90A -o one"
        ));
        assert_eq!(dir.versions("out one"), [2, 2]);
        assert_eq!(dir.loaded("out", ARCHS), dir.loaded("plain", ARCHS));
        assert_eq!(dir.loaded("one", "gfx90a"), dir.loaded("plain", "gfx90a"));
        assert_eq!(bundles(&dir.report("one")).next().unwrap()["archs"], json!(["gfx90a"]));
    }
}

#[test]
fn pruning_keeps_generic_code_and_the_named_xnack_mode() {
    need!("clang++-22");
    let dir = Dir::new();
    let archs = "gfx90a:xnack+,gfx90a:xnack-,gfx11-generic,gfx1030";
    dir.ok(&format!("$CC22 -nogpuinc -nogpulib --offload-arch={archs} --cuda-device-only k.hip -o many"));
    dir.ok("hipcc-guard shrink many --keep-arch 'gfx1151;gfx90a:xnack+' --in-place");
    assert_eq!(bundles(&dir.report("many")).next().unwrap()["archs"], json!(["gfx11-generic", "gfx90a:xnack+"]));
}

#[test]
fn a_huge_bundle_comes_out_the_same_on_any_number_of_threads() {
    need!("clang-offload-bundler-22", "rocm/bin");
    let dir = Dir::new();
    dir.ok("seq 2500000 >code
        clang-offload-bundler-22 --type=o --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx90a \
            --input=/dev/null --input=code --output=in");
    dir.ok("for j in 1 3; do hipcc-guard shrink in --level 2 -j$j -o out$j; done
        cmp out1 out3");
    assert_eq!(dir.loaded("out3", "gfx90a"), dir.loaded("in", "gfx90a"));
}

/// Holds two libraries of `a.o` and `b.o`: `in.so`, and `old.so`, which imports the runtime of ROCm 5.
fn with_libraries() -> Dir {
    let dir = Dir::new();
    dir.objects("");
    dir.rocm_5_runtime();
    dir.ok("cc -shared a.o b.o -o in.so
        cc -shared a.o b.o hip5.so -o old.so");
    dir
}

/// Makes `x`, a zip that is signed as a jar is.
const SIGNED_ZIP: &str = "mkdir -p META-INF
    touch META-INF/A.RSA
    zip -qr x.zip in.so META-INF
    mv x.zip x";

#[test]
fn refusals_give_their_reason_and_no_output() {
    need!("clang++-22", "llvm-strip-22", "zip");
    let dir = with_libraries();
    dir.write(
        "inside.s",
        ".section .hip_fatbin,\"a\"\n.byte 0\nhere:\n.data\n.quad here - 100\n.section .note.GNU-stack\n",
    );
    for (make, reason) in cases([
        ("cp old.so x", "needs ROCm 6.2"),
        ("cp k.hip x", "no GPU code"),
        ("tar cf in.tar in.so; zip -q x.zip in.tar; mv x.zip x", "unpack the outer one first"),
        ("llvm-strip-22 --strip-sections in.so -o x", "section table is stripped"),
        ("cc -shared a.o inside.s b.o -o x", "middle of its GPU code"),
        (SIGNED_ZIP, "--drop-signature"),
    ]) {
        dir.ok(&format!("rm -f x; {make}"));
        dir.says("hipcc-guard shrink x -o out", 1, &[reason]);
        assert!(!dir.has("out"));
    }
}

#[test]
fn a_zips_signature_is_dropped_on_request() {
    need!("clang++-22", "zip");
    let dir = with_libraries();
    dir.ok(SIGNED_ZIP);
    dir.ok("hipcc-guard shrink x -o unsigned --drop-signature");
    assert!(!dir.ok("unzip -l unsigned").contains("A.RSA"));
}

#[test]
fn pruning_that_would_empty_a_bundle_is_refused() {
    need!("clang++-22");
    let dir = with_libraries();
    dir.says("hipcc-guard shrink in.so -o out --keep-arch gfx942", 1, &["would leave bundle 0 empty"]);
    assert!(!dir.has("out"));
}

#[test]
fn a_dry_run_gives_a_forecast_and_no_output() {
    need!("clang++-22");
    let dir = with_libraries();
    dir.says("hipcc-guard shrink in.so -o out --dry-run", 0, &["forecast", "unknown"]);
    assert!(!dir.has("out"));
}

#[test]
fn a_library_for_an_old_runtime_is_compressed_on_request_or_only_pruned() {
    need!("clang++-22");
    let dir = with_libraries();
    dir.ok("hipcc-guard shrink old.so -o forced --allow-old-runtime
        hipcc-guard shrink old.so -o pruned --no-compress --keep-arch gfx90a");
    assert_eq!(dir.versions("forced pruned"), [2, 2, 0, 0]);
    assert!(dir.bytes("pruned").len() < dir.bytes("old.so").len());
}

#[test]
fn a_shipped_ggml_library_loads_the_same_after_shrinking() {
    need!("real/cyllama", "rocm/bin");
    let dir = Dir::new();
    dir.ok("cp $T/real/cyllama/*.libs/libggml-base* .
        ln -s $T/real/cyllama/*.libs/libggml-hip* in.so
        hipcc-guard shrink in.so --level 3 -o out.so");
    assert!(dir.bytes("out.so").len() <= 43_000_000);
    let loaded = dir.loaded("out.so", "gfx90a gfx942 gfx1100");
    assert_eq!((loaded.lines().count(), &loaded), (420, &dir.loaded("in.so", "gfx90a gfx942 gfx1100")));
}

#[test]
fn a_shipped_dll_holds_the_same_code_after_shrinking() {
    need!("real/bnb-win");
    let dir = Dir::new();
    let dll = "$T/real/bnb-win/bitsandbytes/libbitsandbytes_rocm72.dll";
    dir.ok(&format!("hipcc-guard shrink {dll} --level 3 --bundle-version 2 -o out.dll"));
    assert_eq!((dir.versions("out.dll"), dir.code("out.dll")), (vec![2, 2], dir.code(dll)));
}

#[test]
fn spirv_is_compressed_only_for_a_runtime_that_may_find_it() {
    need!("clang++-22", "clang-offload-bundler-22");
    let dir = Dir::new();
    // No SPIR-V translator is at hand, so the entry has clang's label and other contents.
    dir.ok("seq 20000 >code
        clang-offload-bundler-22 -type=o -bundle-align=4096 -output=k.hipfb \
            -targets=host-x86_64-unknown-linux-gnu,hipv4-spirv64-amd-amdhsa--amdgcnspirv \
            -input=/dev/null -input=code
        $CC22 $F --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang k.hipfb -c k.hip
        for n in 6 7; do
            cc -shared -fPIC runtime.c -Wl,-soname,libamdhip64.so.$n -o hip$n.so
            cc -shared k.o hip$n.so -o $n.so
        done");
    dir.says("hipcc-guard shrink 6.so -o out.so", 1, &["built for ROCm 6", "SPIR-V needs ROCm 7.2"]);
    assert!(!dir.has("out.so"));
    for arguments in ["6.so --allow-old-runtime", "k.hipfb", "7.so"] {
        dir.says(&format!("hipcc-guard shrink {arguments} -o out.so"), 0, &["notice", "SPIR-V needs ROCm 7.2"]);
    }
    dir.says("hipcc-guard verify out.so --rocm 7.1", 1, &["unloadable-bundle", "needs ROCm 7.2"]);
    dir.ok("hipcc-guard verify out.so --rocm 7.2");
    assert!(!dir.run("hipcc-guard verify 7.so --rocm 7.1").out.contains("unloadable-bundle"));
}
