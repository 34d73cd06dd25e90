use crate::support::{Dir, rules};

/// `lib PATH [LIBRARY...]` makes a library that imports the others.
const LIB: &str = "lib() { mkdir -p $(dirname $1); cc -shared -xc /dev/null -xnone -Wl,--no-as-needed,-soname,${1##*/},-rpath,'$ORIGIN' -o \"$@\"; };";

#[test]
fn a_real_hip_program_runs_from_its_gathered_folder() {
    need!("clang++-22", "rocm/bin", "zip");
    let dir = Dir::new();
    dir.write("main.hip", "#include <hip/hip_runtime.h>\n#include <stdio.h>\n__global__ void k() {}\nint main() { int v; printf(\"%d\", hipRuntimeGetVersion(&v) ? -1 : v / 100000); }");
    dir.ok("mkdir app; ROCM_PATH=$T/rocm hipcc-guard $CC22 --offload-arch=gfx1100 -c main.hip");
    dir.ok("cc main.o $T/rocm/lib/libamdhip64.so.6 -Wl,--allow-shlib-undefined,-rpath,'$ORIGIN' -o app/main");
    dir.says("LD_LIBRARY_PATH=$T/rocm/lib hipcc-guard verify --libs app", 1, &["missing-library", "libamdhip64.so.6"]);
    dir.says(
        "hipcc-guard gather app/main --from $T/rocm",
        0,
        &["libhsa-runtime64", "libamd_comgr", "will find its libraries"],
    );
    assert!(!dir.has("app/libc.so.6"));
    dir.ok("mv app moved; hipcc-guard verify --libs moved");
    let run = dir.run("env -i LD_DEBUG=libs moved/main").ends_with(&[0]);
    assert_eq!(run.out, "603");
    let started: Vec<_> = run.err.lines().filter(|line| line.contains("calling init")).collect();
    assert!(started.iter().any(|line| line.contains("moved/libamdhip64")), "{started:#?}");
    assert!(started.iter().all(|line| !line.contains("/rocm/")), "{started:#?}");
    dir.says(
        "rm moved/libhsa-runtime64*; hipcc-guard verify --libs moved",
        1,
        &["moved/libamdhip64.so.6: it needs libhsa-runtime64"],
    );
}

#[test]
fn back_ends_kernel_files_twins_and_conflicts_are_handled() {
    need!("clang++-22", "zip");
    let dir = Dir::new();
    dir.ok(&format!("{LIB} lib rocm/deep/er/libdep.so.1; lib rocm/lib/libextra.so; lib rocm/lib/libm.so.6; lib gone/libgone.so
        lib rocm/lib/librocblas.so.4 rocm/deep/er/libdep.so.1 -lm; ln -s libextra.so rocm/lib/libalias.so
        lib app/libggml-hip.so rocm/lib/librocblas.so.4; echo 'int main() {{}}' | cc -xc - -o app/server
        mkdir -p rocm/lib/rocblas/library; cd rocm/lib/rocblas/library
        touch TensileLibrary_lazy_gfx{{1100,1101,90a}}.dat Kernels.so-000-gfx90a-xnack{{+,-}}.hsaco TensileLibrary_fallback.dat"));
    let gather = "hipcc-guard gather app/server --from rocm --also libextra.so,libalias.so";
    dir.says(&format!("{gather} --arch gfx1100 --dry-run; test ! -e app/libdep.so.1"), 0, &["to copy"]);
    dir.ok(&format!("{gather} --arch gfx1100,gfx90a:xnack-"));
    let listing = "libalias.so f\nlibdep.so.1 f\nlibextra.so l\nlibggml-hip.so f\nlibrocblas.so.4 f\nserver f\n";
    assert_eq!(dir.ok("find app -maxdepth 1 ! -type d -printf '%f %y\\n' | LC_ALL=C sort"), listing);
    let kernels = "Kernels.so-000-gfx90a-xnack-.hsaco\nTensileLibrary_fallback.dat\nTensileLibrary_lazy_gfx1100.dat\nTensileLibrary_lazy_gfx90a.dat\n";
    assert_eq!(dir.ok("LC_ALL=C ls app/rocblas/library"), kernels);
    dir.says(&format!("{gather} --arch gfx1036"), 1, &["up to date", "missing: rocblas kernel files for gfx1036"]);

    dir.ok("hipcc-guard $CC22 $F -c k.hip -o app/k.o; zip -qry app.zip app; tar cz app >app.tgz; hipcc-guard verify --libs app.zip app.tgz");
    dir.ok("ln -sf $PWD/rocm/deep/er/libdep.so.1 app/libdep.so.1");
    assert_eq!(rules(&dir.report("--libs app.zip app")), ["missing-library"]);
    dir.ok("hipcc-guard verify --libs app --system 'libdep*'; rm app/libdep.so.1; echo mine >app/libdep.so.1");
    dir.says(&format!("{gather} --arch gfx1100"), 1, &["differ", "app/libdep.so.1"]);
    assert_eq!(dir.text("app/libdep.so.1"), "mine\n");
    dir.says(&format!("{gather} --arch gfx1100 --force"), 0, &["replaced"]);
    dir.says(&format!("{gather} --to elsewhere"), 0, &["will NOT find", "patchelf"]);
    dir.says(
        &format!("{LIB} lib app/libggml-hip.so gone/libgone.so; {gather}"),
        1,
        &["missing: libgone.so: needed by libggml-hip.so"],
    );
}

#[test]
fn pe_imports_are_followed_in_any_case_delayed_or_not() {
    need!("clang-22", "lld-link-22");
    let dir = Dir::new();
    dir.write("main.c", "void hip(void), blas(void), os(void);\nvoid __delayLoadHelper2(void) {}\nint main(void) { hip(); blas(); os(); }");
    dir.ok("cl() { clang-22 --target=x86_64-pc-windows-msvc -c \"$@\"; }; mkdir -p app rocm/bin
        dll() { echo \"void $2(void) {}\" | cl -xc - -o $2.o; lld-link-22 /dll /noentry /export:$2 $2.o /implib:$2.lib /out:$1; }
        dll AMDHIP64_6.dll hip; mv AMDHIP64_6.dll rocm/bin/amdhip64_6.DLL; dll rocm/bin/hipblas.dll blas; dll KERNEL32.dll os
        dll rocm/bin/amd_comgr_2.dll comgr; dll rocm/bin/unused.dll unused
        cl main.c; lld-link-22 /entry:main main.o hip.lib blas.lib os.lib /delayload:hipblas.dll /out:app/server.exe");
    assert_eq!(rules(&dir.report("--libs app")), ["missing-library", "missing-library", "no-gpu-code"]);
    dir.says("hipcc-guard gather app/server.exe --from rocm", 0, &["will find its libraries"]);
    assert_eq!(dir.ok("LC_ALL=C ls app"), "amd_comgr_2.dll\namdhip64_6.DLL\nhipblas.dll\nserver.exe\n");
    assert_eq!(rules(&dir.report("--libs app")), ["no-gpu-code"]);
}
