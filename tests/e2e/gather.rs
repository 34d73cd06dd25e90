use crate::support::{Dir, rules};

/// `lib PATH [LIBRARY...]` makes a library that imports the others.
pub const LIB: &str = "lib() { mkdir -p $(dirname $1); cc -shared -xc /dev/null -xnone -Wl,--no-as-needed,-soname,${1##*/},-rpath,'$ORIGIN' -o \"$@\"; };";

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
        touch TensileLibrary_lazy_gfx{{1100,1101,90a}}.dat Kernels.so-000-gfx{{1100,1101}}.hsaco Kernels.so-000-gfx90a-xnack{{+,-}}.hsaco TensileLibrary_fallback.dat"));
    let gather = "hipcc-guard gather app/server --from rocm --also libextra.so,libalias.so";
    dir.says(&format!("{gather} --arch gfx1100 --dry-run; test ! -e app/libdep.so.1"), 0, &["to copy"]);
    dir.ok(&format!("{gather} --arch gfx1100,gfx90a:xnack-"));
    let listing = "libalias.so f\nlibdep.so.1 f\nlibextra.so l\nlibggml-hip.so f\nlibrocblas.so.4 f\nserver f\n";
    assert_eq!(dir.ok("find app -maxdepth 1 ! -type d -printf '%f %y\\n' | LC_ALL=C sort"), listing);
    let kernels = "Kernels.so-000-gfx1100.hsaco\nKernels.so-000-gfx90a-xnack-.hsaco\nTensileLibrary_fallback.dat\nTensileLibrary_lazy_gfx1100.dat\nTensileLibrary_lazy_gfx90a.dat\n";
    assert_eq!(dir.ok("LC_ALL=C ls app/rocblas/library"), kernels);
    dir.says(&format!("{gather} --arch gfx1036"), 1, &["up to date", "missing: rocblas kernel files for gfx1036"]);

    dir.ok("hipcc-guard $CC22 $F -c k.hip -o app/k.o; zip -qry app.zip app; tar cz app >app.tgz; hipcc-guard verify --libs app.zip app.tgz");
    dir.ok("ln -sf $PWD/rocm/deep/er/libdep.so.1 app/libdep.so.1");
    assert_eq!(rules(&dir.report("--libs app.zip app")), ["missing-library"]);
    dir.ok("hipcc-guard verify --libs app --system 'libdep*'; rm app/libdep.so.1; echo mine >app/libdep.so.1");
    dir.says(&format!("{gather} --arch gfx1100"), 1, &["differ", "app/libdep.so.1"]);
    assert_eq!(dir.text("app/libdep.so.1"), "mine\n");
    dir.says(&format!("{gather} --arch gfx1100 --force"), 0, &["replaced"]);
    dir.says(&format!("rm app/librocblas.so.4; {gather} --to elsewhere"), 0, &["will NOT find", "patchelf"]);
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
        for n in hiprtc0604 hiprtc-builtins0604 amd_comgr0604 amd_comgr0603; do cp rocm/bin/{unused,$n}.dll; done
        cl main.c; lld-link-22 /entry:main main.o hip.lib blas.lib os.lib /delayload:hipblas.dll /out:app/server.exe");
    assert_eq!(rules(&dir.report("--libs app")), ["missing-library", "missing-library", "no-gpu-code"]);
    dir.says("hipcc-guard gather app/server.exe --from rocm", 0, &["will find its libraries"]);
    assert_eq!(dir.ok("LC_ALL=C ls app"), "amd_comgr_2.dll\namdhip64_6.DLL\nhipblas.dll\nserver.exe\n");
    assert_eq!(rules(&dir.report("--libs app")), ["no-gpu-code"]);
    dir.ok("hipcc-guard gather app/server.exe --from rocm --also hiprtc0604.dll");
    assert_eq!(dir.ok("cd app; LC_ALL=C ls *060*"), "amd_comgr0604.dll\nhiprtc-builtins0604.dll\nhiprtc0604.dll\n");
}

#[test]
fn a_library_that_resolves_already_is_left_alone() {
    let dir = Dir::new();
    dir.ok(
        "mkdir -p r/{bin,lib} rocm/lib; foo() { echo \"int foo() { return $1; }\" | cc -shared -xc - -o $2/libfoo.so; }
        foo 0 r/lib; foo 1 rocm/lib; echo 'int foo(); int main() { return foo(); }' >app.c
        cc app.c -Lr/lib -lfoo -Wl,-rpath,'$ORIGIN:$ORIGIN/../lib' -o r/bin/app; cc app.c -Lr/lib -lfoo -o r/bin/lost",
    );
    dir.says("hipcc-guard gather r/bin/app --from rocm; r/bin/app", 0, &["No library from ROCm", "will find"]);
    dir.says("hipcc-guard gather $PWD/r/bin/{lost,app} --from rocm; r/bin/app", 0, &["will NOT find"]);
}

#[test]
fn kernels_come_from_their_librarys_root_in_its_layout() {
    let dir = Dir::new();
    dir.ok(&format!(
        "{LIB} kernels() {{ mkdir -p $1; touch $1/{{TensileLibrary.dat,$2_gfx1100.co}}; }}
        lib debian/lib/x86_64/librocblas.so.0; lib app/libapp.so debian/lib/x86_64/librocblas.so.0
        kernels debian/lib/x86_64/rocblas/2.47.0/library right; kernels other/lib/rocblas/library wrong
        for n in {{1..30}}; do mkdir -p other/$n; ln -s ../$((n + 1)) other/$n/a; ln -s ../$((n + 1)) other/$n/b; done"
    ));
    let gather = "hipcc-guard gather app/libapp.so --from other --from debian";
    assert_eq!(
        dir.ok(&format!("{gather} >&2; find app -name '*.co'")),
        "app/rocblas/2.47.0/library/right_gfx1100.co\n"
    );
    dir.says(&format!("rm -r debian/lib/x86_64/rocblas; {gather}"), 1, &["missing: rocblas kernel files"]);
}
