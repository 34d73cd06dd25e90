use crate::support::{Dir, cases, each, rules, tools};

/// Loses the flag after the guard has given it.
const LOSER: &str =
    "exec clang++-22 \"$@\" --start-no-unused-arguments --no-offload-compress --end-no-unused-arguments";

#[test]
fn an_object_left_plain_is_compressed_and_links_with_every_linker() {
    need!("clang++-22", "ld.lld-22", "rocm/bin");
    let dir = Dir::new();
    dir.script("loser", LOSER).objects("-g");
    dir.quiet("for n in a b c; do hipcc-guard ./loser $F -g -cuid=$n -DNAME=$n -c k.hip -o g$n.o; done");
    assert!(dir.bytes("ga.o").len() < dir.bytes("a.o").len());
    dir.ok("cc -shared a.o b.o c.o -o bare.so");
    for linker in cases(["ld.bfd", "ld.lld-22"]) {
        dir.quiet(&format!("clang-22 --ld-path=$(which {linker}) -shared ga.o gb.o gc.o -o guarded.so"));
        assert_eq!(dir.versions("guarded.so"), [2; 3]);
        assert_eq!(dir.loaded("guarded.so", "gfx90a gfx1100"), dir.loaded("bare.so", "gfx90a gfx1100"));
    }
}

#[test]
fn a_coff_object_left_plain_is_compressed_and_links() {
    need!("clang++-22", "lld-link-22");
    let dir = Dir::new();
    dir.script("loser", LOSER);
    let for_windows = "--target=x86_64-pc-windows-msvc -Wno-unused-command-line-argument -U__PIC__ -fno-PIC";
    dir.quiet(&format!("hipcc-guard ./loser $F {for_windows} -c k.hip -o k.obj"));
    dir.ok("lld-link-22 /dll /noentry /nodefaultlib /force:unresolved k.obj /out:k.dll");
    assert_eq!(dir.versions("k.obj k.dll"), [2, 2]);
}

#[test]
fn version_1_never_survives() {
    need!("clang-18/bin");
    let dir = Dir::new();
    dir.ok("$T/clang-18/bin/clang++ $F --offload-compress -c k.hip");
    assert_eq!(rules(&dir.report("k.o")), ["bundle-version-1"]);
    dir.quiet("hipcc-guard $T/clang-18/bin/clang++ $F --offload-compress -c k.hip");
    assert_eq!(dir.versions("k.o"), [2]);
    dir.says("hipcc-guard $T/clang-18/bin/clang++ $F -flto -c k.hip", 0, &["cannot compress", "shrink"]);
}

#[test]
fn an_output_that_cannot_be_mended_is_removed() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script("cutter", "[[ $* == *-###* ]] || { clang++-22 \"$@\" && truncate -s 200 k.hsaco; }");
    dir.says(
        "hipcc-guard ./cutter $F --cuda-device-only k.hip -o k.hsaco",
        1,
        &["k.hsaco was removed", "--guard-compress=off", "truncated"],
    );
    assert!(!dir.has("k.hsaco"));
}

/// The real case takes over 4 GiB of code. The message is that of LLVM 22's bundler.
#[test]
fn a_bundle_too_large_for_version_2_is_compiled_again_as_3() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script(
        "clang++",
        "if [[ $* != *-###* && $* != *' -M '* ]]; then
            echo $COMPRESSED_BUNDLE_FORMAT_VERSION >>tried
            if [[ $COMPRESSED_BUNDLE_FORMAT_VERSION != 3 ]]; then
                echo 'uncompressed size (5) exceeds version 2 unsigned 32-bit integer limit' >&2
                exit 1
            fi
        fi
        exec clang++-22 \"$@\"",
    );
    dir.says(
        "hipcc-guard ./clang++ $F -cuid=k -c k.hip -MD",
        0,
        &["notice: a bundle is too large for format version 2"],
    );
    assert_eq!(dir.text("tried"), "2\n3\n");
    dir.ok("$CC22 $F -cuid=k -c k.hip -o bare.o");
    // The guard checks the second output too, and stores in version 2 each bundle that fits, as this small one does.
    assert_eq!((dir.versions("k.o"), dir.code("k.o")), (vec![2], dir.code("bare.o")));
    assert_eq!(dir.deps("k.d"), "common.h device.h gfx1100.h host.h k.hip");
}

/// `ROCM_PATH` names a ROCm 6.1, whose runtime loads no compressed bundle.
fn with_old_runtime() -> Dir {
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", dir.path("rocm")).hip_version(6, 1);
    dir
}

#[test]
fn an_old_runtime_stops_the_build_until_the_user_chooses() {
    need!("clang++-22");
    let dir = with_old_runtime();
    dir.says("hipcc-guard $CC22 $F -c k.hip", 1, &["HIP 6.1", "--guard-compress=off", "--guard-compress=on"]);
    assert!(!dir.has("k.o"));
    for (setting, expected) in cases([("off", 0), ("on", 2)]) {
        dir.quiet(&format!("hipcc-guard --guard-compress={setting} $CC22 $F -c k.hip"));
        assert_eq!(dir.versions("k.o"), [expected]);
    }
}

#[test]
fn the_probe_is_repeated_for_a_new_runtime_a_new_compiler_or_a_damaged_cache() {
    need!("clang++-22", "clang-18/bin");
    let dir = with_old_runtime();
    let probes = || {
        let run = dir.run("HIPCC_GUARD_LOG=debug hipcc-guard ./clang++ $F -c k.hip").ends_with(&[0]);
        run.err.matches("probed").count()
    };
    dir.ok("ln -s /usr/bin/clang++-22 clang++");
    dir.says("hipcc-guard ./clang++ $F -c k.hip", 1, &["HIP 6.1"]);

    dir.hip_version(6, 2);
    assert_eq!((probes(), probes()), (1, 0), "a new runtime");
    dir.ok("ln -sf $T/clang-18/bin/clang++ clang++; rm k.o");
    assert_eq!((probes(), dir.versions("k.o")), (1, vec![2]), "a new compiler");
    dir.ok("for f in $(find .guard -type f); do echo '{' >$f; done
        rm k.o");
    assert_eq!((probes(), dir.versions("k.o")), (1, vec![2]), "a damaged cache");
}

#[test]
fn device_links_are_compressed_under_both_drivers() {
    need!("rocm/bin");
    let dir = Dir::new();
    for clang in each(&["clang-18/bin/clang++", "clang++-19", "clang++-22"]) {
        for (driver, inputs) in [
            ("", "a.o b.o"),
            ("", "a.o -L. -lb"),
            ("--offload-new-driver", "a.o b.o"),
            ("--offload-new-driver", "a.o -Wl,--whole-archive libb.a -Wl,--no-whole-archive"),
            ("--offload-new-driver -flto -fuse-ld=lld", "a.o b.o"),
        ] {
            let compile = format!("{clang} $F -fgpu-rdc {driver} -Qunused-arguments");
            dir.ok(&format!(
                "rm -f libb.a
                for n in a b; do hipcc-guard {compile} -cuid=$n -DNAME=$n -c k.hip -o $n.o; done
                ar rc libb.a b.o"
            ));
            let link = format!("{compile} --hip-link -no-hip-rt -shared {inputs}");
            // Some of these links fail without the guard too.
            if dir.run(&format!("{link} -o bare.so")).status != 0 {
                assert!(!clang.contains("22"), "{link}");
                continue;
            }
            dir.ok(&format!("hipcc-guard {link} -o guarded.so"));
            assert_eq!((dir.versions("bare.so"), dir.versions("guarded.so")), (vec![0], vec![2]), "{link}");
            assert_eq!(dir.code("guarded.so"), dir.code("bare.so"), "{link}");
        }
    }
}

#[test]
fn a_link_leaves_the_plain_bundles_of_its_inputs_and_says_so() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script("loser", LOSER).ok("$CC22 $F -DNAME=a -c k.hip -o a.o; $CC22 $F -fgpu-rdc -c k.hip");
    dir.says(
        "hipcc-guard ./loser $F -fgpu-rdc --hip-link -no-hip-rt -shared a.o k.o -o out.so",
        0,
        &["warning", "1 uncompressed"],
    );
    assert_eq!(dir.versions("out.so"), [0, 2]);
}

#[test]
fn lto_objects_are_compressed_inside_their_bitcode() {
    need!("clang++-22", "ld.lld-22");
    let dir = Dir::new();
    dir.quiet("hipcc-guard $CC22 $F -flto -c k.hip; $CC22 -flto -fuse-ld=lld -shared k.o -o k.so");
    assert_eq!(dir.versions("k.so"), [2]);
    dir.says("hipcc-guard verify k.o", 1, &["bitcode"]);
}

/// Lets Debian's hipcc, `$HIPCC`, run clang 22 in the folder, and copies the kernel to `k.cpp`.
pub fn with_debians_hipcc(mut dir: Dir) -> Dir {
    dir.ok("mkdir bin
        ln -s /usr/bin/clang++-22 bin/clang++-15
        ln -s /usr/bin/clang-22 bin/clang-15
        cp k.hip k.cpp");
    dir.set("HIP_CLANG_PATH", dir.path("bin")).set("HIPCC", tools().join("hipcc/usr/bin/hipcc"));
    dir
}

#[test]
fn the_runtime_of_debians_hipcc_is_too_old() {
    need!("clang++-22", "hipcc/usr");
    with_debians_hipcc(Dir::new()).says("hipcc-guard $HIPCC $F -c k.cpp", 1, &["HIP 5.2"]);
}

#[test]
fn debians_hipcc_is_guarded_by_its_own_rules() {
    need!("clang++-22", "hipcc/usr");
    let mut dir = with_debians_hipcc(Dir::new());
    dir.set("HIPCC_GUARD_COMPRESS", "on");
    dir.ok("hipcc-guard $HIPCC $F -c k.cpp -MMD
        hipcc-guard $HIPCC $F --genco k.cpp -MMD -o g.hsaco");
    assert_eq!(dir.versions("k.o g.hsaco"), [2, 2]);
    assert_eq!(dir.deps("k.d"), "common.h device.h gfx1100.h host.h k.cpp");
    assert_eq!(dir.deps("g.d"), "common.h device.h gfx1100.h k.cpp");
}

#[test]
fn the_variables_of_debians_hipcc_are_heeded() {
    need!("clang++-22", "hipcc/usr");
    let mut dir = with_debians_hipcc(Dir::new());
    dir.set("HIPCC_GUARD_COMPRESS", "on");
    dir.ok("HIPCC_COMPILE_FLAGS_APPEND=--no-offload-compress hipcc-guard $HIPCC $F -c k.cpp");
    assert_eq!(dir.versions("k.o"), [0]);
    dir.says("HIP_PLATFORM=nvidia hipcc-guard explain $HIPCC -c k.cpp", 0, &["forward:", "nvcc"]);
}

/// Debian's hipcc is older than HIP_CLANG_LAUNCHER, so a script does what ROCm 7's does.
#[test]
fn a_guard_below_a_guard_does_no_work() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script("hipcc", "exec $HIP_CLANG_LAUNCHER ./clang++ \"$@\"")
        .script("clang++", "echo \"$*\" >>calls; exec clang++-22 \"$@\"");
    for outer in cases(["", "hipcc-guard"]) {
        dir.quiet(&format!("rm -f calls; HIP_CLANG_LAUNCHER=hipcc-guard {outer} ./hipcc $F -c k.hip -MD"));
        let calls = dir.ok("grep k.hip calls");
        assert_eq!((calls.lines().count(), calls.matches("--offload-compress ").count()), (2, 1), "{calls}");
        assert_eq!(dir.versions("k.o"), [2]);
    }
}

const SYCL_PROGRAM: &str = "#include <sycl/sycl.hpp>
int main() {
    sycl::queue q;
    int *p = sycl::malloc_shared<int>(64, q);
    q.parallel_for(64, [=](sycl::id<1> i) { p[i] = i * 3; }).wait();
    std::cout << p[14];
}
";

#[test]
#[ignore = "needs Intel's compiler: scripts/test sycl"]
fn a_sycl_program_is_compressed_at_the_link_and_runs() {
    need!("icpx/bin");
    let mut dir = Dir::new();
    dir.set("ICPX", tools().join("icpx/bin/icpx")).write("s.cpp", SYCL_PROGRAM);
    dir.quiet(
        "hipcc-guard $ICPX -fsycl -Werror -c s.cpp
        hipcc-guard $ICPX -fsycl -Werror s.o -o guarded
        $ICPX -fsycl s.o -o bare",
    );
    dir.quiet(
        "hipcc-guard $ICPX -fsycl -fno-sycl-rdc -fsycl-targets=spir64_x86_64 -c s.cpp -o early.o >/dev/null 2>&1",
    );
    dir.ok("hipcc-guard $ICPX -fsycl -fno-sycl-rdc -fsycl-targets=spir64_x86_64 early.o -o early");
    dir.says("hipcc-guard verify --deep guarded early", 0, &["1 SYCL image"]);
    assert_eq!(rules(&dir.report("bare")), ["uncompressed-sycl-image"]);
    assert_eq!(dir.ok("LD_LIBRARY_PATH=$T/icpx/lib OCL_ICD_VENDORS=$T/icpx/etc/OpenCL/vendors ./guarded"), "42");
    a_link_that_leaves_its_image_plain_fails(&dir);
}

fn a_link_that_leaves_its_image_plain_fails(dir: &Dir) {
    dir.script("no-zstd", "[[ $* == *-###* ]] && exec $ICPX \"$@\"; exec $ICPX -fsycl s.o -o out");
    dir.says("hipcc-guard ./no-zstd -fsycl s.o -o out", 1, &["without zstd"]);
    assert!(!dir.has("out"));
}
