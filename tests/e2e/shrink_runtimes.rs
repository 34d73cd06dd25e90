//! What `shrink` does for the ROCm that a file shows.

use serde_json::json;

use crate::support::{Dir, bundles, cases};

/// Links `k.o` as `6.so` and `7.so`, which import those runtimes, and as `any.so`, which imports none.
const LINK: &str = "for n in 6 7; do
        cc -shared -fPIC runtime.c -Wl,-soname,libamdhip64.so.$n -o hip$n.so
        cc -shared k.o hip$n.so -o $n.so
    done
    cc -shared k.o -o any.so";

fn with_libraries(flags: &str) -> Dir {
    let dir = Dir::new();
    dir.ok(&format!("$CC22 {flags} -c k.hip; {LINK}"));
    dir
}

/// Makes `amd.o`, which has only the `.comment` of AMD's compiler in this release.
fn comment_of(dir: &Dir, release: &str) {
    let ident = format!("AMD clang version 17.0.0 (https://github.com/RadeonOpenCompute/llvm-project roc-{release} 1)");
    dir.write("amd.s", format!(".ident \"{ident}\"\n.section .note.GNU-stack\n")).ok("cc -c amd.s");
}

/// Makes a runtime of ROCm 6 at this path, with the symbol versions from `hip_6.0` to this minor version.
fn runtime_6(dir: &Dir, path: &str, minor: u32) {
    dir.write("versions", (0..=minor).map(|minor| format!("hip_6.{minor} {{}};\n")).collect::<String>());
    dir.ok(&format!("cc -shared -fPIC runtime.c -Wl,-soname,libamdhip64.so.6,--version-script=versions -o {path}"));
}

#[test]
fn a_file_from_the_compiler_of_rocm_6_0_or_6_1_is_refused() {
    need!("clang++-22");
    let dir = with_libraries("$F");
    for (release, link, status, phrase) in cases([
        ("6.0.2", "cc -shared k.o amd.o hip6.so", 1, "built for ROCm 6.0,"),
        ("6.1.0", "cc -shared k.o amd.o", 1, "built for ROCm 6.1,"),
        ("6.1.0", "ld -r k.o amd.o", 1, "built for ROCm 6.1,"),
        ("6.1.0", "cc -shared k.o amd.o hip7.so", 0, "1 of 1"),
        ("6.2.0", "cc -shared k.o amd.o hip6.so", 0, "1 of 1"),
    ]) {
        comment_of(&dir, release);
        dir.says(&format!("rm -f out; {link} -o in; hipcc-guard shrink in -o out"), status, &[phrase]);
        assert_eq!(dir.has("out"), status == 0);
        dir.ok("hipcc-guard shrink in -o out --allow-old-runtime");
        assert_eq!(dir.versions("out"), [2]);
    }
}

#[test]
fn a_library_beside_the_runtime_of_rocm_6_0_or_6_1_is_refused() {
    need!("clang++-22", "zip");
    let dir = with_libraries("$F");
    for (name, minor, status) in cases([
        ("libamdhip64.so.6.1.60100", 2, 1),
        ("libamdhip64.so.6", 1, 1),
        ("libamdhip64-1a2b.so", 0, 1),
        ("libamdhip64.so.6", 2, 0),
    ]) {
        dir.ok("rm -rf r r.*; mkdir r; cp 6.so r");
        runtime_6(&dir, &format!("r/{name}"), minor);
        dir.ok("tar -czf r.tgz r; zip -qr r.zip r");
        let phrase = if status == 0 { "1 of 1" } else { "6.so: the HIP runtime beside it is that of ROCm 6." };
        for input in ["r", "r/6.so", "r.tgz", "r.zip"] {
            dir.says(&format!("hipcc-guard shrink {input} --dry-run"), status, &[phrase]);
            dir.says(&format!("hipcc-guard shrink {input} --dry-run --allow-old-runtime"), 0, &["1 of 1"]);
        }
    }
}

#[test]
fn each_file_is_judged_by_the_nearest_runtime_that_can_load_it() {
    need!("clang++-22", "rocm/lib");
    let dir = with_libraries("$F");
    dir.ok("mkdir -p r/{old,new}/{bin,lib}
        cp 6.so 7.so r/old/bin
        ar rcs r/old/lib/k.a k.o
        $CC22 $F --cuda-device-only k.hip -o r/old/k.hsaco
        cp 6.so r/new/bin
        cp $T/rocm/lib/libamdhip64.so.6 r/new/lib");
    runtime_6(&dir, "r/old/lib/libamdhip64.so.6", 1);
    dir.says("hipcc-guard shrink r --in-place", 1, &["3 files"]);
    assert_eq!(dir.versions("r/old/bin/6.so r/old/lib/k.a r/old/k.hsaco"), [0; 3]);
    assert_eq!(dir.versions("r/old/bin/7.so r/new/bin/6.so"), [2; 2]);
}

const GENERIC: &str = "-nogpuinc -nogpulib -fPIC --offload-arch=gfx11-generic,gfx12-generic,gfx90a";

#[test]
fn several_generic_targets_stay_plain_for_a_file_that_may_run_on_rocm_6() {
    need!("clang++-22");
    let dir = with_libraries(GENERIC);
    for (arguments, version) in cases([
        ("6.so", 0),
        ("any.so", 0),
        ("6.so --keep-arch gfx1100,gfx1200", 0),
        ("6.so --keep-arch gfx1100,gfx90a", 2),
        ("6.so --allow-old-runtime", 2),
        ("7.so", 2),
    ]) {
        let run = dir.run(&format!("hipcc-guard shrink {arguments} -o out")).ends_with(&[0]);
        assert_eq!((dir.versions("out"), run.err.contains("stays uncompressed")), (vec![version], version == 0));
    }
    dir.ok("hipcc-guard shrink 6.so --keep-arch gfx1100,gfx1200 -o out");
    assert_eq!(bundles(&dir.report("out")).next().unwrap()["archs"], json!(["gfx11-generic", "gfx12-generic"]));
}

#[test]
fn several_generic_targets_that_are_compressed_already_are_not_written_again_for_rocm_6() {
    need!("clang++-22");
    let dir = with_libraries(&format!("{GENERIC} --offload-compress"));
    dir.says("hipcc-guard shrink 6.so -o out; cmp 6.so out", 0, &["left as it is", "several generic targets"]);
    dir.says("hipcc-guard shrink 6.so -o out --keep-arch gfx1100,gfx1200", 1, &["several generic targets"]);
    dir.ok("hipcc-guard shrink 6.so -o out --keep-arch gfx1100");
    assert_eq!(dir.versions("out"), [2]);
}

#[test]
fn pruning_gives_notice_of_a_first_gpu_without_code_wherever_that_fails() {
    need!("clang++-22");
    let dir = with_libraries("$F");
    for (arguments, is_said) in cases([
        ("7.so --keep-arch gfx90a", true),
        ("any.so --keep-arch gfx90a", true),
        ("6.so --keep-arch gfx90a --no-compress", true),
        ("6.so --keep-arch gfx90a", false),
        ("7.so --keep-arch gfx90a,gfx1100", false),
    ]) {
        let run = dir.run(&format!("hipcc-guard shrink {arguments} --dry-run")).ends_with(&[0]);
        assert_eq!(run.err.contains("first GPU"), is_said, "{run}");
    }
}

/// Compresses a bundle as an LLVM without zstd does.
const PACK_WITH_ZLIB: &str = r#"
import hashlib, struct, sys, zlib
plain = sys.stdin.buffer.read()
packed = zlib.compress(plain)
header = struct.pack("<4sHHII8s", b"CCOB", 2, 0, 24 + len(packed), len(plain), hashlib.md5(plain).digest())
sys.stdout.buffer.write(header + packed)
"#;

#[test]
fn a_tiny_gain_is_not_taken_unless_there_is_a_conversion_to_make() {
    need!("clang++-22", "zip", "python3");
    let dir = with_libraries("$F --offload-compress");
    dir.ok("COMPRESSED_BUNDLE_FORMAT_VERSION=2 $CC22 $F --cuda-device-only --offload-compress k.hip -o v2.hsaco
        $CC22 $F --cuda-device-only k.hip -o plain.hsaco
        head -c 2000000 /dev/urandom >data");
    dir.write("pack.py", PACK_WITH_ZLIB).ok("python3 pack.py <plain.hsaco >zlib.hsaco");
    for (member, options, is_left) in cases([
        ("v2.hsaco", "", true),
        ("v2.hsaco", "--keep-arch gfx90a", false),
        ("v2.hsaco", "--bundle-version 3", false),
        ("zlib.hsaco", "", false),
        ("7.so", "", true),
        ("7.so", "--bundle-version 2", false),
        ("6.so", "", false),
        ("any.so", "", false),
    ]) {
        dir.ok(&format!("rm -f in.zip; zip -q0 in.zip data {member}; hipcc-guard shrink in.zip {options} -o out.zip"));
        assert_eq!(dir.bytes("in.zip") == dir.bytes("out.zip"), is_left);
        dir.ok("hipcc-guard verify out.zip");
    }
}

#[test]
fn the_wheel_of_bitsandbytes_is_left_as_it_is() {
    need!("real/wheels");
    let wheel = "$T/real/wheels/bitsandbytes-*linux*.whl";
    let line =
        format!("hipcc-guard shrink {wheel} --level 9 -o out.whl; cmp {wheel} out.whl; hipcc-guard verify out.whl");
    Dir::new().says(&line, 0, &["(0 of "]);
}
