//! `gather`: which libraries and kernel files it brings, from where, and what it leaves alone.

use crate::support::{Dir, rules};

/// Makes an empty library that imports those in `imports`, and looks for them beside itself.
pub fn library(dir: &Dir, path: &str, imports: &str) {
    let name = path.rsplit('/').next().unwrap();
    dir.ok(&format!(
        "mkdir -p $(dirname {path})
        cc -shared -xc /dev/null -xnone -Wl,--no-as-needed,-soname,{name},-rpath,'$ORIGIN' -o {path} {imports}"
    ));
}

const PRINT_RUNTIME_VERSION: &str = r#"#include <hip/hip_runtime.h>
#include <stdio.h>
__global__ void k() {}
int main() { int v; printf("%d", hipRuntimeGetVersion(&v) ? -1 : v / 100000); }
"#;

#[test]
fn a_real_hip_program_runs_from_its_gathered_folder() {
    need!("clang++-22", "rocm/bin", "zip");
    let dir = Dir::new();
    dir.write("main.hip", PRINT_RUNTIME_VERSION);
    dir.ok("mkdir app
        ROCM_PATH=$T/rocm hipcc-guard $CC22 --offload-arch=gfx1100 -c main.hip
        cc main.o $T/rocm/lib/libamdhip64.so.6 -Wl,--allow-shlib-undefined,-rpath,'$ORIGIN' -o app/main");
    dir.says("LD_LIBRARY_PATH=$T/rocm/lib hipcc-guard verify --libs app", 1, &["missing-library", "libamdhip64.so.6"]);

    let said = ["libhsa-runtime64", "libamd_comgr", "will find its libraries"];
    dir.says("hipcc-guard gather app/main --from $T/rocm", 0, &said);
    assert!(!dir.has("app/libc.so.6"));
    dir.ok("mv app moved; hipcc-guard verify --libs moved");
    runs_on_the_moved_libraries_alone(&dir);

    dir.ok("rm moved/libhsa-runtime64*");
    dir.says("hipcc-guard verify --libs moved", 1, &["moved/libamdhip64.so.6: it needs libhsa-runtime64"]);
}

fn runs_on_the_moved_libraries_alone(dir: &Dir) {
    let run = dir.run("env -i LD_DEBUG=libs moved/main").ends_with(&[0]);
    assert_eq!(run.out, "603");
    let started: Vec<_> = run.err.lines().filter(|line| line.contains("calling init")).collect();
    assert!(started.iter().any(|line| line.contains("moved/libamdhip64")), "{started:#?}");
    assert!(started.iter().all(|line| !line.contains("/rocm/")), "{started:#?}");
}

const GATHER: &str = "hipcc-guard gather app/server --from rocm --also libextra.so,libalias.so";

/// Holds `app/server`, which imports nothing from ROCm, and beside it a back end that imports rocBLAS. The ROCm in
/// `rocm` also has a library that rocBLAS needs, one of the system's, one under two names, and kernels for three GPUs.
fn with_server() -> Dir {
    let dir = Dir::new();
    library(&dir, "rocm/deep/er/libdep.so.1", "");
    library(&dir, "rocm/lib/libextra.so", "");
    library(&dir, "rocm/lib/libm.so.6", "");
    library(&dir, "rocm/lib/librocblas.so.4", "rocm/deep/er/libdep.so.1 -lm");
    library(&dir, "app/libggml-hip.so", "rocm/lib/librocblas.so.4");
    dir.ok("ln -s libextra.so rocm/lib/libalias.so
        echo 'int main() {}' | cc -xc - -o app/server
        mkdir -p rocm/lib/rocblas/library
        cd rocm/lib/rocblas/library
        touch TensileLibrary_lazy_gfx{1100,1101,90a}.dat TensileLibrary_fallback.dat
        touch Kernels.so-000-gfx{1100,1101}.hsaco Kernels.so-000-gfx90a-xnack{+,-}.hsaco");
    dir
}

/// The same, gathered for two of the GPUs.
fn with_gathered_server() -> Dir {
    let dir = with_server();
    dir.ok(&format!("{GATHER} --arch gfx1100,gfx90a:xnack-"));
    dir
}

#[test]
fn a_dry_run_copies_nothing() {
    let dir = with_server();
    dir.says(&format!("{GATHER} --arch gfx1100 --dry-run"), 0, &["to copy"]);
    assert!(!dir.has("app/libdep.so.1"));
}

#[test]
fn a_back_ends_libraries_are_brought_and_a_second_name_becomes_a_link() {
    let dir = with_gathered_server();
    let listing = "libalias.so f\nlibdep.so.1 f\nlibextra.so l\nlibggml-hip.so f\nlibrocblas.so.4 f\nserver f\n";
    assert_eq!(dir.ok("find app -maxdepth 1 ! -type d -printf '%f %y\\n' | LC_ALL=C sort"), listing);
}

#[test]
fn kernel_files_are_brought_for_the_named_gpus_and_a_gpu_without_any_fails() {
    let dir = with_gathered_server();
    let kernels = "Kernels.so-000-gfx1100.hsaco\n\
        Kernels.so-000-gfx90a-xnack-.hsaco\n\
        TensileLibrary_fallback.dat\n\
        TensileLibrary_lazy_gfx1100.dat\n\
        TensileLibrary_lazy_gfx90a.dat\n";
    assert_eq!(dir.ok("LC_ALL=C ls app/rocblas/library"), kernels);
    dir.says(&format!("{GATHER} --arch gfx1036"), 1, &["up to date", "missing: rocblas kernel files for gfx1036"]);
}

#[test]
fn a_gathered_folder_passes_verify_in_archives_but_not_with_a_link_out_of_it() {
    need!("clang++-22", "zip");
    let dir = with_gathered_server();
    dir.ok("hipcc-guard $CC22 $F -c k.hip -o app/k.o
        zip -qry app.zip app
        tar cz app >app.tgz
        hipcc-guard verify --libs app.zip app.tgz");
    dir.ok("ln -sf $PWD/rocm/deep/er/libdep.so.1 app/libdep.so.1");
    assert_eq!(rules(&dir.report("--libs app.zip app")), ["missing-library"]);
    dir.ok("hipcc-guard verify --libs app --system 'libdep*'");
}

#[test]
fn a_file_that_differs_is_replaced_only_by_force() {
    let dir = with_gathered_server();
    dir.ok("rm app/libdep.so.1; echo mine >app/libdep.so.1");
    dir.says(&format!("{GATHER} --arch gfx1100"), 1, &["differ", "app/libdep.so.1"]);
    assert_eq!(dir.text("app/libdep.so.1"), "mine\n");
    dir.says(&format!("{GATHER} --arch gfx1100 --force"), 0, &["replaced"]);
}

#[test]
fn a_folder_in_which_the_program_does_not_look_gets_advice() {
    let dir = with_gathered_server();
    dir.ok("rm app/librocblas.so.4");
    dir.says(&format!("{GATHER} --to elsewhere"), 0, &["will NOT find", "patchelf"]);
}

#[test]
fn a_library_that_is_in_no_root_is_named_with_what_needs_it() {
    let dir = with_gathered_server();
    library(&dir, "gone/libgone.so", "");
    library(&dir, "app/libggml-hip.so", "gone/libgone.so");
    dir.says(GATHER, 1, &["missing: libgone.so: needed by libggml-hip.so"]);
}

/// Makes a DLL that exports one function, and its import library `FUNCTION.lib`.
fn dll(dir: &Dir, path: &str, function: &str) {
    dir.ok(&format!(
        "echo 'void {function}(void) {{}}' | clang-22 --target=x86_64-pc-windows-msvc -c -xc - -o {function}.o
        lld-link-22 /dll /noentry /export:{function} {function}.o /implib:{function}.lib /out:{path}"
    ));
}

const CALL_THREE_DLLS: &str = "void hip(void), blas(void), os(void);
void __delayLoadHelper2(void) {}
int main(void) { hip(); blas(); os(); }
";

/// Holds `app/server.exe`. It imports a DLL of the system, the runtime in another case than `rocm/bin` has it, and
/// hipBLAS with a delay. `rocm/bin` also has DLLs that nothing imports.
fn with_windows_server() -> Dir {
    let dir = Dir::new();
    dir.write("main.c", CALL_THREE_DLLS).ok("mkdir -p app rocm/bin");
    dll(&dir, "KERNEL32.dll", "os");
    dll(&dir, "AMDHIP64_6.dll", "hip");
    dll(&dir, "rocm/bin/hipblas.dll", "blas");
    dll(&dir, "rocm/bin/amd_comgr_2.dll", "comgr");
    dll(&dir, "rocm/bin/unused.dll", "unused");
    dir.ok("mv AMDHIP64_6.dll rocm/bin/amdhip64_6.DLL
        for n in hiprtc0604 hiprtc-builtins0604 amd_comgr0604 amd_comgr0603; do cp rocm/bin/{unused,$n}.dll; done
        clang-22 --target=x86_64-pc-windows-msvc -c main.c
        lld-link-22 /entry:main main.o hip.lib blas.lib os.lib /delayload:hipblas.dll /out:app/server.exe");
    dir
}

#[test]
fn pe_imports_are_followed_in_any_case_delayed_or_not() {
    need!("clang-22", "lld-link-22");
    let dir = with_windows_server();
    assert_eq!(rules(&dir.report("--libs app")), ["missing-library", "missing-library", "no-gpu-code"]);
    dir.says("hipcc-guard gather app/server.exe --from rocm", 0, &["will find its libraries"]);
    assert_eq!(dir.ok("LC_ALL=C ls app"), "amd_comgr_2.dll\namdhip64_6.DLL\nhipblas.dll\nserver.exe\n");
    assert_eq!(rules(&dir.report("--libs app")), ["no-gpu-code"]);
}

#[test]
fn hiprtc_brings_the_dlls_of_its_own_version() {
    need!("clang-22", "lld-link-22");
    let dir = with_windows_server();
    dir.ok("hipcc-guard gather app/server.exe --from rocm
        hipcc-guard gather app/server.exe --from rocm --also hiprtc0604.dll");
    assert_eq!(dir.ok("cd app; LC_ALL=C ls *060*"), "amd_comgr0604.dll\nhiprtc-builtins0604.dll\nhiprtc0604.dll\n");
}

#[test]
fn a_library_that_resolves_already_is_left_alone() {
    let dir = Dir::new();
    // The program succeeds only with the library in `r/lib`. `lost` is the same program with no search path.
    dir.ok("mkdir -p r/{bin,lib} rocm/lib
        echo 'int foo() { return 0; }' | cc -shared -xc - -o r/lib/libfoo.so
        echo 'int foo() { return 1; }' | cc -shared -xc - -o rocm/lib/libfoo.so
        echo 'int foo(); int main() { return foo(); }' >app.c
        cc app.c -Lr/lib -lfoo -Wl,-rpath,'$ORIGIN:$ORIGIN/../lib' -o r/bin/app
        cc app.c -Lr/lib -lfoo -o r/bin/lost");
    dir.says("hipcc-guard gather r/bin/app --from rocm; r/bin/app", 0, &["No library from ROCm", "will find"]);
    dir.says("hipcc-guard gather $PWD/r/bin/{lost,app} --from rocm; r/bin/app", 0, &["will NOT find"]);
}

#[test]
fn kernels_come_from_their_librarys_root_in_its_layout() {
    let dir = Dir::new();
    library(&dir, "debian/lib/x86_64/librocblas.so.0", "");
    library(&dir, "app/libapp.so", "debian/lib/x86_64/librocblas.so.0");
    let kernels = |folder: &str, name: &str| {
        dir.write(&format!("{folder}/TensileLibrary.dat"), "").write(&format!("{folder}/{name}_gfx1100.co"), "");
    };
    kernels("debian/lib/x86_64/rocblas/2.47.0/library", "right");
    kernels("other/lib/rocblas/library", "wrong");
    // A search that followed every link would have 2^30 paths to walk.
    dir.ok("for n in {1..30}; do
            mkdir -p other/$n
            ln -s ../$((n + 1)) other/$n/a
            ln -s ../$((n + 1)) other/$n/b
        done");

    let gather = "hipcc-guard gather app/libapp.so --from other --from debian";
    dir.ok(gather);
    assert_eq!(dir.ok("find app -name '*.co'"), "app/rocblas/2.47.0/library/right_gfx1100.co\n");
    dir.ok("rm -r debian/lib/x86_64/rocblas");
    dir.says(gather, 1, &["missing: rocblas kernel files"]);
}
