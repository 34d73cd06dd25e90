//! `verify` reads every input, or names it as not checked.

use serde_json::json;

use crate::support::{Dir, cases, rules};

/// `good.so` is compressed. `plain.so` is not, and has holes.
pub fn libraries() -> Dir {
    let dir = Dir::new();
    dir.ok("$CC22 $F -c k.hip
        cc -shared -Wl,-z,max-page-size=65536 k.o -o full.so
        cp --sparse=always full.so plain.so
        $CC22 $F --offload-compress -c k.hip -o good.o
        cc -shared good.o -o good.so");
    dir
}

#[test]
fn archives_are_read_as_real_tools_write_them() {
    need!("clang++-22", "bsdtar", "zip", "python3");
    let dir = libraries();
    let launcher = "zip -q y.zip plain.so; (echo '#!/bin/sh'; cat y.zip) >y";
    for (make, member) in cases([
        ("bsdtar cf x plain.so", "x!/plain.so"),
        ("tar cSf x plain.so", "x!/plain.so"),
        ("tar cSf x --format=pax --sparse-version=0.0 plain.so", "x!/plain.so"),
        ("tar cSf x --format=pax --sparse-version=0.1 plain.so", "x!/plain.so"),
        ("tar cSzf x --format=pax --sparse-version=1.0 plain.so", "x!/plain.so"),
        ("tar cf x --format=v7 plain.so", "x!/plain.so"),
        ("(tar c k.hip; tar c plain.so) >x", "x!/plain.so"),
        ("(tar cz k.hip; tar cz plain.so) >x", "x!/plain.so"),
        (&format!("{launcher}; mv y x"), "x!/plain.so"),
        (&format!("{launcher}; zip -qA ./y.zip; tar czf x y"), "x!/y!/plain.so"),
        ("zip -q y.zip plain.so; cat /bin/true y.zip >x", "x!/plain.so"),
        ("zip -q -s 10m y.zip plain.so; mv y.zip x", "x!/plain.so"),
        (r#"python3 -c 'import zipfile; zipfile.ZipFile("x", "w").write("plain.so", "a\\b.so")'"#, "x!/a/b.so"),
        ("ar rc y k.o; ar rcT x y", "./y!/k.o"),
        (
            "mkdir y
             cp k.o y
             (cd y; ar rcT thin.a k.o)
             ln -s y/thin.a x",
            "y/k.o",
        ),
        ("mkdir x; cp plain.so x/a; ln x/a x/b", "x/a"),
    ]) {
        dir.ok(&format!("rm -rf x y y.zip; {make}"));
        for flags in ["--quick", "--strict"] {
            let report = dir.report(&format!("{flags} good.so x"));
            assert!(rules(&report) == ["uncompressed-bundle"] && report["errors"] == json!([]), "{flags} {report:#}");
            assert!(report["violations"][0]["path"].as_str().unwrap().ends_with(member), "{flags} {report:#}");
        }
    }
}

#[test]
fn what_is_not_opened_is_named_and_is_no_bare_pass() {
    need!("clang++-22", "lz4", "mksquashfs", "zip", "bsdtar");
    let dir = libraries();
    dir.ok("mksquashfs plain.so image -quiet -no-progress; head -c 200000 /dev/urandom >noise");
    for (make, name) in cases([
        ("tar c plain.so | lz4 >d/x", "an lz4 stream"),
        ("tar czf d/x image", "a squashfs image"),
        ("gzip <image >d/x", "a squashfs image"),
        ("cat /bin/true image >d/x", "a squashfs image is appended"),
        (r"cat /bin/true image >d/x; printf 'AI\2' | dd of=d/x bs=1 seek=8 conv=notrunc", "an AppImage"),
        ("bsdtar cf d/x --format=newc plain.so", "a cpio archive"),
        ("bsdtar cf d/x --format=iso9660 plain.so", "an ISO image"),
        ("zip -q -s 64k d/x.zip plain.so noise", "part of a split zip"),
        ("(tar c k.hip; echo more) >d/x", "data of an unknown kind"),
        ("$CC22 $F -flto -c k.hip -o lto.o; ar rcS d/x lto.o", "bitcode"),
    ]) {
        dir.ok(&format!(
            "rm -rf d
            mkdir d
            cp good.so d
            {make}"
        ));
        dir.says("hipcc-guard verify d", 0, &["d/x", name, "Passed, with "]);
        let report = dir.report("--strict d");
        assert!(rules(&report).contains(&"not-checked") && report["not_checked"][0].is_object(), "{report:#}");
    }
    dir.says("hipcc-guard verify --format markdown good.so noise", 0, &["not everything was checked", "1 item not"]);
}

#[test]
fn text_and_rocms_device_libraries_are_not_named_as_unchecked() {
    need!("clang++-22");
    let dir = libraries();
    dir.ok("mkdir -p rocm/amdgcn/bitcode
        $CC22 $F --cuda-device-only -emit-llvm -c k.hip
        mv *.bc rocm/amdgcn/bitcode");
    dir.says("hipcc-guard verify --strict good.so k.hip rocm", 0, &["Passed."]);
}

#[test]
fn a_deep_check_finds_a_flipped_bit_in_an_archive() {
    need!("clang++-22", "zip");
    let dir = libraries();
    dir.ok("tar cz plain.so >t.gz
        seq 9999 >text
        zip -q0 stored.zip text");
    for (name, at) in cases([("t.gz", 30), ("stored.zip", 2000)]) {
        let mut bytes = dir.bytes(name);
        bytes[at] ^= 1;
        dir.write("x", bytes).says("hipcc-guard verify good.so x", 2, &["error: x"]);
    }
}

#[test]
fn a_deep_check_finds_a_tar_that_is_cut_between_members() {
    need!("clang++-22");
    let dir = libraries();
    dir.ok("tar c k.hip plain.so >t");
    let first_member = 512 + dir.bytes("k.hip").len().next_multiple_of(512);
    dir.write("x", &dir.bytes("t")[..first_member]).says("hipcc-guard verify good.so x", 2, &["no end marker"]);
}

#[test]
fn a_deep_check_judges_code_that_is_embedded_as_data() {
    need!("clang++-22");
    let dir = libraries();
    let device = "$CC22 -nogpuinc -nogpulib --cuda-device-only k.hip";
    dir.ok(&format!(
        "{device} --offload-arch=gfx1100 -o plain
        {device} --offload-arch=gfx1100 --offload-compress -o packed
        for a in gfx90a gfx1100; do {device} --offload-arch=$a --no-gpu-bundle-output -o $a; done
        cat gfx90a gfx1100 >bare"
    ));
    dir.write("decoy", b"__CLANG_OFFLOAD_BUNDLE__\x01\0\0\0\0\0\0\0CCOB\x02\0\x01\0\x7fELF\x02\x01\x01\x40");
    // The code straddles two of the chunks that are searched.
    dir.ok(r#"for f in plain packed bare decoy; do
            printf '.data\n.skip 131000\n.incbin "%s"\n' $f | cc -c -xassembler - -o e-$f.o
            cc -shared -Wl,-z,noexecstack e-$f.o -o e-$f.so
        done"#);
    dir.ok("objcopy --rename-section .hip_fatbin=.mine plain.so renamed.so; cp e-plain.so libamdhip64.so.6");
    for (arguments, broken) in [
        ("e-plain.so", &["uncompressed-bundle"][..]),
        ("e-plain.o", &["uncompressed-bundle"]),
        ("renamed.so", &["uncompressed-bundle"]),
        ("e-packed.so", &[]),
        ("e-packed.so --require-arch gfx90a", &["missing-arch"]),
        ("e-bare.so --require-arch gfx90a,gfx1100", &[]),
        ("e-bare.so --require-arch gfx942", &["missing-arch"]),
        ("e-decoy.so", &["no-gpu-code"]),
        ("libamdhip64.so.6", &["no-gpu-code"]),
    ] {
        assert_eq!(rules(&dir.report(arguments)), broken, "{arguments}");
    }
    assert_eq!(dir.report("e-packed.so")["files"][0]["bundles"][0]["embedded"], true);
}

#[test]
fn each_remedy_for_embedded_plain_code_works() {
    need!("clang++-22");
    let dir = libraries();
    let embed = "cc -shared -Wl,-z,noexecstack e.s -o e.so; hipcc-guard verify good.so e.so";
    dir.write("e.s", ".data\n.incbin \"k.hsaco\"\n").ok("$CC22 $F --cuda-device-only k.hip -o k.hsaco");
    dir.says(embed, 1, &["through hipcc-guard", "`hipcc-guard shrink` on their files", "--quick"]);
    dir.ok("hipcc-guard verify good.so e.so --quick");
    dir.ok(&format!("hipcc-guard shrink k.hsaco --in-place; {embed}"));
    dir.ok(&format!("hipcc-guard $CC22 $F --cuda-device-only k.hip -o k.hsaco; {embed}"));
}

#[test]
fn data_that_only_looks_like_code_and_a_static_runtime_fail_no_release() {
    need!("clang++-22");
    let dir = libraries();
    dir.write("e.s", ".data\n.incbin \"data\"\n").write("data", b"CCOB\x02\0\x01\0".repeat(2000));
    dir.says("cc -c e.s; hipcc-guard verify good.so e.o", 0, &["e.o: so many places", "1 item not checked"]);
    dir.ok("$CC22 -nogpuinc -nogpulib --cuda-device-only --no-gpu-bundle-output --offload-arch=gfx900 k.hip -o data
        cc -c e.s; ar rc libhsa-runtime64.a e.o");
    dir.says("hipcc-guard verify good.so libhsa-runtime64.a --require-arch gfx1100", 0, &["Passed."]);
}

#[test]
fn a_deep_check_finds_the_images_of_a_linked_openmp_library() {
    need!("clang-22", "ld.lld-22");
    let dir = Dir::new();
    dir.write("o.c", "void f(int *a) {\n#pragma omp target map(a[:1])\na[0] = 1;\n}\n");
    let offload = "-fopenmp --offload-arch=gfx90a,gfx1100 -nogpulib -Xoffload-linker -z -Xoffload-linker undefs";
    dir.ok(&format!("PATH=/usr/lib/llvm-22/bin:$PATH clang-22 -O2 {offload} -fPIC -shared -nostdlib o.c -o o.so"));
    dir.says("hipcc-guard verify o.so --require-arch gfx90a,gfx1100", 0, &["2 bare code objects", "Passed."]);
    assert_eq!(rules(&dir.report("o.so --only-arch gfx110X")), ["unwanted-arch"]);
}

#[test]
fn unmapped_program_headers_fail_and_debug_files_do_not() {
    need!("clang++-22", "eu-strip", "ld.lld-22");
    let dir = libraries();
    dir.ok("mkdir d
        $CC22 -fuse-ld=lld -shared -nostdlib good.o -o d/a.so
        eu-strip -f d/a.debug good.so");
    dir.says("hipcc-guard verify --libs --strict d", 0, &["Passed."]);
    // lld puts PT_PHDR first. This is the fourth byte of its address.
    let mut bytes = dir.bytes("d/a.so");
    bytes[64 + 16 + 3] = 1;
    assert_eq!(rules(&dir.write("d/a.so", bytes).report("d")), ["unloadable-file"]);
}

#[test]
fn a_report_goes_into_a_pipe() {
    need!("clang++-22");
    libraries().ok("mkfifo pipe
        timeout 60 cat pipe >got &
        hipcc-guard verify good.so --report pipe
        wait
        test -p pipe
        grep schema got");
}

#[test]
fn a_report_goes_through_a_link_to_stdout() {
    need!("clang++-22");
    libraries().ok("ln -s /dev/stdout link
        hipcc-guard verify good.so --report link >out
        test -L link
        grep schema out
        grep Passed out");
}
