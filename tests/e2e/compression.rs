use crate::support::{Dir, cases, clangs, each};

#[test]
fn every_clang_gives_version_2_with_the_same_code_and_no_warning() {
    need!("rocm/bin");
    for (dir, clang) in clangs() {
        for (mode, link) in [("-c", "cc -shared out -o out.so; mv out.so out"), ("--cuda-device-only", "true")] {
            dir.quiet(&format!("{clang} $F -cuid=k {mode} k.hip -o out; {link}; mv out bare"));
            dir.quiet(&format!("hipcc-guard {clang} $F -Werror -cuid=k {mode} k.hip -o out; {link}"));
            assert_eq!((dir.versions("bare"), dir.versions("out")), (vec![0], vec![2]), "{clang} {mode}");
            assert_eq!(dir.loaded("out", "gfx1100 gfx90a"), dir.loaded("bare", "gfx1100 gfx90a"), "{clang} {mode}");
        }
    }
}

#[test]
fn builds_are_reproducible() {
    let dir = Dir::new();
    dir.write("args", format!("-MD -D{}", "x".repeat(40_000)));
    for clang in each(&["clang-18/bin/clang++", "clang++-22"]) {
        dir.ok(&format!(
            "for n in 1 2; do
                hipcc-guard {clang} $F -c k.hip @args
                mv k.o $n.o
            done
            cmp 1.o 2.o"
        ));
    }
}

#[test]
fn the_users_own_choices_win() {
    need!("clang++-22", "clang++-19");
    let dir = Dir::new();
    dir.write("my.cfg", "# mine\n--no-offload-compress\n");
    for (line, version) in [
        ("hipcc-guard $CC22 --no-offload-compress", 0),
        ("hipcc-guard $CC22 --config=./my.cfg", 0),
        ("hipcc-guard --guard-compress=off $CC22", 0),
        ("hipcc-guard $CC22 --no-offload-compress --offload-compress", 2),
        ("COMPRESSED_BUNDLE_FORMAT_VERSION=3 hipcc-guard --guard-bundle-version=2 $CC22", 3),
        ("HIPCC_GUARD_BUNDLE_VERSION=3 hipcc-guard clang++-19", 3),
    ] {
        dir.quiet(&format!("{line} $F -c k.hip"));
        assert_eq!(dir.versions("k.o"), [version], "{line}");
    }
}

#[test]
fn default_names_and_several_inputs_are_covered() {
    for clang in cases(each(&["clang-18/bin/clang++", "clang++-22"])) {
        let dir = Dir::new();
        dir.quiet(&format!(
            "cp k.hip two.cu
            hipcc-guard {clang} $F -c k.hip -x hip two.cu
            hipcc-guard {clang} $F --cuda-device-only k.hip"
        ));
        assert_eq!(dir.versions("k.o two.o k.hip-hip-amdgcn-amd-amdhsa.hipfb"), [2; 3]);
    }
}

#[test]
fn a_source_on_stdin_is_covered() {
    for clang in cases(each(&["clang-18/bin/clang++", "clang++-22"])) {
        let dir = Dir::new();
        let flags = "-nogpuinc -nogpulib --offload-arch=gfx1100 --cuda-device-only";
        dir.quiet(&format!("cat k.hip | hipcc-guard {clang} {flags} -x hip - -MD -o in.hsaco"));
        assert_eq!(dir.versions("in.hsaco"), [2]);
        assert_eq!(dir.deps("in.d"), "common.h device.h gfx1100.h");
    }
}

#[test]
fn paths_keep_their_meaning_and_spelling() {
    need!("clang-18/bin");
    let dir = Dir::new();
    dir.write("host.h", "#include <stddef.h>\n").ok("ln -s $T/clang-18 llvm");
    dir.ok("mkdir sub; cp k.hip *.h sub");
    let compile = "hipcc-guard llvm/bin/clang++ -no-canonical-prefixes $F -c k.hip -MD";
    dir.quiet(&format!("{compile} -o /proc/self/cwd/k.o; {compile} -o /proc/self/cwd/k.o"));
    assert!(dir.deps("k.d").contains(" llvm/lib/clang/") && dir.text("k.d").matches("k.hip").count() == 1);
    dir.quiet("hipcc-guard $T/clang-18/bin/clang++ -working-directory $PWD/sub $F -c k.hip -MD");
    assert_eq!((dir.versions("k.o sub/k.o"), dir.has("sub/k.d")), (vec![2, 2], true));
}

#[test]
fn therocks_device_libraries_are_supplied() {
    need!("clang++-22", "rocm/bin");
    let dir = Dir::new();
    dir.ok("mkdir -p rock/lib/llvm rock/share
        ln -s $T/rocm/include rock
        ln -s $T/rocm/share/hip rock/share
        ln -s $T/rocm/lib/amdgcn rock/lib/llvm");
    let compile = "ROCM_PATH=$PWD/rock {} $CC22 -nogpuinc --offload-arch=gfx1100 -Werror -c k.hip -MD";
    dir.says(&compile.replace("{}", ""), 1, &["cannot find ROCm device library"]);
    dir.quiet(&compile.replace("{}", "hipcc-guard"));
    dir.says(
        &(compile.replace("{}", "hipcc-guard") + " --rocm-device-lib-path=/none"),
        1,
        &["cannot find ROCm device library"],
    );
    dir.ok("ln -s lib/llvm/amdgcn rock/amdgcn");
    assert!(!dir.ok(&compile.replace("{}", "hipcc-guard explain")).contains("device-lib"));
}
