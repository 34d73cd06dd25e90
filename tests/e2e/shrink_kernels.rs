//! `shrink --kernel-files` and `--strip-debug`.

use serde_json::json;

use crate::support::{Dir, ROCM_7, bundles, tools};

const BARE: &str = "$CC22 -O2 --cuda-device-only --no-gpu-bundle-output";

/// Holds the release `r`, with the kernel folders of rocBLAS and hipBLASLt. They have four bare code objects whose
/// paths name a GPU, one whose path does not, and a link that lets gfx1030's serve gfx1031.
fn with_kernel_folders() -> Dir {
    let dir = Dir::new();
    dir.ok(&format!(
        "lib=r/lib/rocblas/library
        lt=r/lib/hipblaslt/library
        mkdir -p $lib $lt/gfx90a
        for arch in gfx1030 gfx1100 gfx90a:xnack-; do
            name=${{arch/:/-}}
            {BARE} -nogpuinc -nogpulib --offload-arch=$arch k.hip -o $lib/Kernels.so-000-$name.hsaco
            seq 9 >$lib/TensileLibrary_lazy_${{arch%:*}}.dat
        done
        cp $lib/*gfx90a*.hsaco $lt/gfx90a/extop.co
        cp $lib/*gfx1100.hsaco $lib/unnamed.co
        seq 9 | tee $lt/table.dat >$lib/common.dat
        ln -s Kernels.so-000-gfx1030.hsaco $lib/Kernels.so-000-gfx1031.hsaco"
    ));
    dir
}

#[test]
fn kernel_files_are_compressed_only_on_request_and_only_once() {
    need!("clang++-22");
    let dir = with_kernel_folders();
    dir.says("hipcc-guard shrink r -o none", 1, &["On 4 kernel files, --kernel-files would save"]);

    let code = dir.code("r");
    let said = ["4 of 4 code objects", "unnamed.co: its name does not"];
    dir.says("hipcc-guard shrink r -o all --kernel-files", 0, &said);
    assert_eq!((dir.code("all"), dir.versions("all")), (code, vec![2; 4]));
    dir.says("hipcc-guard shrink all --in-place --kernel-files", 0, &["0 of 4 bundles"]);
}

#[test]
fn kernel_files_are_chosen_as_gather_does_in_folders_and_archives_alike() {
    need!("clang++-22", "zip");
    let dir = with_kernel_folders();
    dir.ok("tar -cf r.tar r
        zip -qry r.zip r
        hipcc-guard shrink r -o all --kernel-files");

    let prune = "hipcc-guard shrink --kernel-files --keep-arch gfx1031";
    dir.says(&format!("{prune} r -o one"), 0, &["hipblaslt does not support gfx1031"]);
    let names = "./hipblaslt\n\
        ./hipblaslt/library\n\
        ./rocblas\n\
        ./rocblas/library\n\
        ./rocblas/library/Kernels.so-000-gfx1030.hsaco\n\
        ./rocblas/library/Kernels.so-000-gfx1031.hsaco\n\
        ./rocblas/library/common.dat\n\
        ./rocblas/library/unnamed.co\n";
    assert_eq!(dir.ok("cd one/lib; find . -mindepth 1 | LC_ALL=C sort"), names);

    dir.ok(&format!(
        "{prune} --in-place all r.tar r.zip
        mkdir t z
        tar -C t -xf r.tar
        unzip -qd z r.zip"
    ));
    for other in ["all", "t/r", "z/r"] {
        dir.ok(&format!("diff -r --no-dereference one {other}"));
    }
}

#[test]
fn pruning_that_would_leave_rocblas_no_kernels_is_refused() {
    need!("clang++-22");
    let dir = with_kernel_folders();
    dir.says("hipcc-guard shrink r -o empty --kernel-files --keep-arch gfx1201", 1, &["rocblas with no kernels"]);
    dir.ok("diff -r r empty");
}

#[test]
fn the_kernel_files_of_a_library_for_rocm_5_are_pruned_but_not_compressed() {
    need!("clang++-22");
    let dir = with_kernel_folders();
    dir.rocm_5_runtime();
    dir.ok("cc -shared -x c /dev/null -x none -Wl,--no-as-needed hip5.so -o r/lib/librocblas.so.0");
    let reason = "r/lib/rocblas/library: the BLAS library beside it is built for ROCm 5";
    dir.says("hipcc-guard shrink r -o old --kernel-files", 1, &[reason]);
    dir.ok("diff -r r old");

    dir.ok("hipcc-guard shrink r -o old --kernel-files --no-compress --keep-arch gfx90a
        cmp {r,old}/lib/hipblaslt/library/gfx90a/extop.co
        test ! -e old/lib/rocblas/library/Kernels.so-000-gfx1100.hsaco");
}

#[test]
fn wrapped_and_stripped_code_runs_and_the_other_xnack_mode_is_still_only_an_error() {
    need!("clang++-22", "llvm-readelf-22", "fake-gpu/fake-gpu.so");
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", tools().join("rocm")).write("probe.hip", include_str!("probe.hip"));
    // The loader's own kernel gives wrong answers, so right ones can only come from the module.
    dir.ok(&format!(
        "$CC22 -O2 --offload-arch=gfx90a -DBIAS=0 probe.hip -o loader
        {BARE} -g --offload-arch=gfx90a:xnack- probe.hip -o off.co
        {BARE} -nogpuinc -nogpulib --offload-arch=gfx90a:xnack+ k.hip -o on.co"
    ));
    dir.says("hipcc-guard shrink off.co -o none", 1, &["only with --kernel-files"]);
    dir.ok("hipcc-guard shrink off.co -o stripped.co --strip-debug");
    only_the_debug_sections_are_gone(&dir);
    stripped_code_runs_bare_and_wrapped(&dir);
    the_other_xnack_mode_is_an_error_bare_and_wrapped(&dir);
}

fn only_the_debug_sections_are_gone(dir: &Dir) {
    let sections = |file: &str| dir.ok(&format!("llvm-readelf-22 -S {file}"));
    assert!(sections("off.co").contains(".debug_info") && !sections("stripped.co").contains(".debug"));
    let rest = |file: &str| {
        dir.ok(&format!(
            "llvm-readelf-22 -lnrs --section-mapping=false --dyn-syms -x .text -x .rodata -x .comment {file} 2>&1"
        ))
    };
    assert_eq!(rest("stripped.co"), rest("off.co"));
}

fn stripped_code_runs_bare_and_wrapped(dir: &Dir) {
    dir.says("hipcc-guard shrink off.co -o wrapped.co --strip-debug --kernel-files", 0, &["hipModuleLoad now aborts"]);
    assert_eq!(dir.code("wrapped.co"), dir.code("stripped.co"));
    for module in ["stripped.co", "wrapped.co"] {
        dir.on_gpu("gfx90a", &format!("./loader {module}")).says(0, &["ran gfx90a:xnack-"]);
    }
}

fn the_other_xnack_mode_is_an_error_bare_and_wrapped(dir: &Dir) {
    dir.ok("hipcc-guard shrink on.co -o wrapped-on.co --kernel-files");
    for module in ["on.co", "wrapped-on.co"] {
        dir.on_gpu("gfx90a", &format!("./loader {module}")).says(1, &["load: hipErrorNoBinaryForGpu"]);
    }
}

#[test]
fn debug_sections_go_from_plain_and_compressed_bundles_but_not_from_host_code() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("$CC22 $F -g -c k.hip
        cc -g -shared k.o runtime.c -o in.so
        hipcc-guard shrink in.so -o packed.so
        hipcc-guard shrink in.so -o a.so --strip-debug
        hipcc-guard shrink packed.so -o b.so --strip-debug
        hipcc-guard shrink in.so -o c.so --strip-debug --no-compress");
    dir.ok("hipcc-guard shrink a.so -o again.so --strip-debug; cmp a.so again.so");
    dir.ok("readelf -S a.so | grep debug_info");
    assert_eq!(dir.versions("a.so b.so c.so"), [2, 2, 0]);
    assert!(dir.code("a.so") == dir.code("b.so") && dir.code("a.so") == dir.code("c.so"));
    let sections = |file: &str| dir.ok(&format!("rm -rf x; hipcc-guard extract {file} -o x | xargs readelf -S"));
    assert!(sections("packed.so").contains(".debug_info") && !sections("a.so").contains(".debug"));
}

#[test]
fn shrink_and_inspect_say_when_debug_sections_are_much_of_the_code() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("echo \"enum Many { $(seq -f 'name%g,' 3000) };\" >>common.h
        F+=' -fno-eliminate-unused-debug-types'
        $CC22 $F -c k.hip -o without.o
        $CC22 $F -g -c k.hip -o plain.o
        $CC22 $F -g --offload-compress -c k.hip -o packed.o");
    for command in ["shrink --dry-run", "inspect"] {
        for (file, is_said) in [("plain.o", true), ("packed.o", true), ("without.o", false)] {
            let said = dir.ok(&format!("hipcc-guard {command} {file}"));
            assert_eq!(said.contains("--strip-debug would"), is_said, "{said}");
        }
    }
    let stripped = dir.ok("hipcc-guard shrink plain.o --strip-debug --level 3 -o out.o");
    let size = stripped.lines().find(|line| line.contains("GPU code")).unwrap();
    let advice = dir.ok("hipcc-guard inspect plain.o | grep -oP 'GPU code from .* to \\K[^,]*'");
    assert!(size.contains(advice.trim()) && !stripped.contains("--strip-debug"), "{advice}{stripped}");
}

#[test]
fn a_kernel_file_for_many_gpus_is_pruned_and_still_runs() {
    need!("clang++-22", "fake-gpu/fake-gpu.so");
    let mut dir = Dir::new();
    dir.set("ROCM_PATH", tools().join("rocm")).write("probe.hip", include_str!("probe.hip"));
    let file = "hipblaslt/library/hipblasltTransform.hsaco";
    dir.ok(&format!(
        "mkdir -p r/hipblaslt/library
        $CC22 -O2 -mcode-object-version=5 --offload-arch=gfx1100 -DBIAS=0 probe.hip -o loader
        $CC22 -O2 --cuda-device-only --offload-arch=gfx90a,gfx1100,gfx1200 probe.hip -o r/{file}
        hipcc-guard shrink r --keep-arch gfx1100 -o one
        hipcc-guard shrink r --keep-arch gfx1030 -o unsupported"
    ));
    let archs = |folder: &str| bundles(&dir.report(folder)).next().unwrap()["archs"].clone();
    assert_eq!((archs("one"), archs("unsupported")), (json!(["gfx1100"]), archs("r")));
    dir.runs_probe("gfx1100", &format!("./loader one/{file}"));
}

#[test]
#[ignore = "needs Debian's hipBLASLt: run scripts/test releases"]
fn the_real_transform_kernels_of_hipblaslt_are_pruned_and_still_load() {
    need!(ROCM_7, "rocm7/.releases");
    let dir = Dir::in_rocm_7();
    let file = "hipblaslt/library/hipblasltTransform.hsaco";
    dir.write("probe.hip", include_str!("probe.hip"));
    dir.ok(&format!(
        "hipcc -O2 --offload-arch=gfx1100 probe.hip -o loader
        install -D /usr/lib/x86_64-linux-gnu/{file} r/{file}
        hipcc-guard shrink r --keep-arch gfx1100 --in-place
        hipcc-guard verify r/{file} --only-arch gfx1100"
    ));
    // The module has loaded by the time that the loader looks in vain for its own kernel.
    dir.on_gpu("gfx1100", &format!("./loader r/{file}")).says(1, &["find: hipErrorNotFound"]);
}

#[test]
#[ignore = "it needs Debian 13's rocBLAS, 2.3 GB; run scripts/test rocblas"]
fn debians_rocblas_loads_its_shrunk_and_pruned_kernels() {
    need!("debian-13/usr", "fake-gpu/fake-gpu.so");
    let mut dir = Dir::new();
    dir.set("DEBIAN", tools().join("debian-13/usr/lib/x86_64-linux-gnu"));
    dir.write("main.c", "void rocblas_initialize(void);\nint main(void) { rocblas_initialize(); }");
    // The runtime and Debian 13's glibc stand for the user's system.
    // This rocBLAS names ROCm 5's runtime, and gets 6.3's.
    dir.ok("mkdir whole system
        ln -s $DEBIAN/lib{c.so.6,m.so.6,dl.so.2,rt.so.1,pthread.so.0} system
        ln -s $T/rocm/lib/libamdhip64.so.6 system/libamdhip64.so.5
        cp -a $DEBIAN/{librocblas.so*,rocblas} whole
        cc main.c whole/librocblas.so.0 -Wl,--allow-shlib-undefined,-rpath,'$ORIGIN' -o whole/main 2>/dev/null
        hipcc-guard shrink whole -o small --kernel-files --keep-arch gfx1100,gfx90a --level 3 --allow-old-runtime
        rm -r whole
        hipcc-guard verify small --deep --require-arch gfx1100,gfx90a --only-arch gfx1100,gfx90a");
    for (gpu, files) in [
        ("gfx1100", ["Kernels.so-000-gfx1100.hsaco", "TensileLibrary_gfx1100.co"]),
        ("gfx90a", ["Kernels.so-000-gfx90a-xnack-.hsaco", "TensileLibrary_gfx90a.co"]),
    ] {
        let out = dir.ok(&format!(
            "FAKE_GPU={gpu} TENSILE_DB=0x8040 timeout 600 $DEBIAN/ld-linux-x86-64.so.2 \
                --library-path system:$T/rocm/lib --preload $T/fake-gpu/fake-gpu.so $PWD/small/main"
        ));
        let loaded = out.lines().filter(|line| line.starts_with("loaded code object") && line.contains("/small/"));
        let mut names: Vec<_> = loaded.filter_map(|line| line.rsplit('/').next()).collect();
        names.sort_unstable();
        assert_eq!(names, files, "{out}");
    }
}
