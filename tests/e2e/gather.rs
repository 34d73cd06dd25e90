//! `gather`: which libraries and kernel files it brings, from where, and what it leaves alone.

use crate::kernel_folders::{rocblas_of_version, write_kernel_folder};
use crate::support::{Dir, ROCM_7, cases, rules};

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
        cc main.o $T/rocm/lib/libamdhip64.so.6 -Wl,--allow-shlib-undefined,-rpath,$T/rocm/lib -o app/main");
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

/// Shows any change in `app`.
const LISTING: &str = "find app -printf '%p %s %T@ %i\\n' | sort";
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
        echo 'int main() {}' | cc -xc - -o app/server");
    write_kernel_folder(&dir, "rocm/lib/rocblas/library", &["gfx1100", "gfx1101", "gfx90a:xnack+", "gfx90a:xnack-"]);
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
    need!("clang++-22");
    let dir = with_server();
    let before = dir.ok(LISTING);
    let said = ["to copy", "To be given a search path relative to $ORIGIN: app/server", "will find"];
    dir.says(&format!("{GATHER} --arch gfx1100 --dry-run"), 0, &said);
    assert_eq!(dir.ok(LISTING), before);
}

#[test]
fn a_back_ends_libraries_are_brought_and_a_second_name_becomes_a_link() {
    need!("clang++-22");
    let dir = with_gathered_server();
    let listing = "libalias.so f\nlibdep.so.1 f\nlibextra.so l\nlibggml-hip.so f\nlibrocblas.so.4 f\nserver f\n";
    assert_eq!(dir.ok("find app -maxdepth 1 ! -type d -printf '%f %y\\n' | LC_ALL=C sort"), listing);
}

#[test]
fn kernel_files_are_brought_for_the_named_gpus_and_a_gpu_without_any_fails() {
    need!("clang++-22");
    let dir = with_gathered_server();
    let kernels = "Kernels.so-000-gfx1100.hsaco\n\
        Kernels.so-000-gfx90a-xnack-.hsaco\n\
        TensileLibrary_S_fallback.dat\n\
        TensileLibrary_S_fallback_gfx1100.hsaco\n\
        TensileLibrary_S_fallback_gfx90a-xnack-.hsaco\n\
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
    need!("clang++-22", "llvm-strip-22");
    let dir = with_gathered_server();
    dir.ok("rm app/libdep.so.1; echo mine >app/libdep.so.1");
    dir.says(&format!("{GATHER} --arch gfx1100"), 1, &["differ", "app/libdep.so.1"]);
    assert_eq!(dir.text("app/libdep.so.1"), "mine\n");
    dir.says(&format!("{GATHER} --arch gfx1100 --force"), 0, &["replaced"]);
    dir.ok("llvm-strip-22 app/rocblas/library/Kernels.so-000-gfx1100.hsaco");
    dir.says(&format!("{GATHER} --arch gfx1100 --force"), 0, &["replaced"]);
}

#[test]
fn a_library_that_is_in_no_root_is_named_with_what_needs_it() {
    need!("clang++-22");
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
    dir.says("hipcc-guard gather $PWD/r/bin/{lost,app} --from rocm; r/bin/app; r/bin/lost", 0, &["r/bin/lost."]);
}

#[test]
fn kernels_come_from_their_librarys_root_in_its_layout() {
    need!("clang++-22");
    let dir = Dir::new();
    library(&dir, "debian/lib/x86_64/librocblas.so.0", "");
    library(&dir, "app/libapp.so", "debian/lib/x86_64/librocblas.so.0");
    write_kernel_folder(&dir, "debian/lib/x86_64/rocblas/2.47.0/library", &["gfx1100"]);
    write_kernel_folder(&dir, "other/lib/rocblas/library", &["gfx1101"]);
    // A search that followed every link would have 2^30 paths to walk.
    dir.ok("for n in {1..30}; do
            mkdir -p other/$n
            ln -s ../$((n + 1)) other/$n/a
            ln -s ../$((n + 1)) other/$n/b
        done");

    let gather = "hipcc-guard gather app/libapp.so --from other --from debian";
    dir.ok(gather);
    assert_eq!(dir.ok("find app -name 'Kernels*'"), "app/rocblas/2.47.0/library/Kernels.so-000-gfx1100.hsaco\n");
    dir.ok("rm -r debian/lib/x86_64/rocblas");
    dir.says(gather, 1, &["missing: rocblas kernel files"]);
}

/// Holds `app/main`, which needs `libouter.so` and so `libinner.so`, both in `rocm/lib`. Each has just that folder on
/// its search path. The program prints what the inner library returns.
fn with_chain(link_options: &str) -> Dir {
    let dir = Dir::new();
    dir.ok(&format!(
        "mkdir -p app rocm/lib
        link() {{ cc -fPIC -xc - -xnone -Lrocm/lib -Wl,-rpath,$PWD/rocm/lib {link_options} \"$@\"; }}
        echo 'int inner() {{ return 7; }}' | link -shared -o rocm/lib/libinner.so
        echo 'int inner(); int outer() {{ return inner(); }}' | link -shared -linner -o rocm/lib/libouter.so
        echo 'int outer(), printf(const char *, ...); int main() {{ printf(\"%d\", outer()); }}' | link -louter -o app/main"
    ));
    dir
}

#[test]
fn a_gathered_folder_runs_elsewhere_and_prefers_its_own_libraries() {
    for options in cases(["", "-Wl,--disable-new-dtags"]) {
        let dir = with_chain(options);
        dir.ok("ln app/main first; cp app/main saved; chmod 750 app/main; hipcc-guard gather app/main --from rocm");
        let before = dir.ok(LISTING);
        dir.says("hipcc-guard gather app/main --from rocm", 0, &["up to date"]);
        assert_eq!(dir.ok(LISTING), before);
        assert_eq!(dir.ok("cmp first saved; stat -c %a app/main"), "750\n");
        dir.ok("mv app moved; echo 'int inner() { return 8; }' | cc -shared -xc - -o rocm/lib/libinner.so");
        assert_eq!(dir.ok("moved/main; rm -r rocm; moved/main"), "77");
    }
}

#[test]
fn the_libraries_may_go_to_another_folder_than_the_programs() {
    let dir = with_chain("");
    dir.ok("mkdir -p 'r/my bin' r/lib; mv app/main 'r/my bin'; ln -s r link; ln -s 'my bin/main' r/start");
    dir.ok("hipcc-guard gather link/start --from rocm --to r/lib/new; rm -r rocm; mv r moved");
    assert_eq!(dir.ok("moved/start"), "7");
}

#[test]
fn without_search_paths_no_file_is_edited_and_the_status_tells_whether_that_works() {
    let dir = with_chain("");
    let gather = "hipcc-guard gather app/main --from rocm --no-search-path";
    dir.says(&format!("cp app/main saved; {gather}"), 1, &["will NOT find", "will not look in app"]);
    dir.ok(&format!("cmp app/main saved; cmp {{app,rocm/lib}}/libouter.so; {gather} --library-path app"));
    dir.says("hipcc-guard gather app/main --from rocm", 0, &["edited"]);
    assert_eq!(dir.ok("rm -r rocm; app/main"), "7");
}

#[test]
fn an_installed_program_is_not_edited() {
    let dir = with_chain("");
    dir.ok("mkdir rocm/bin; cp app/main rocm/bin");
    dir.says("hipcc-guard gather rocm/bin/main --from rocm --to out", 1, &["not edited; copy it there first"]);
    dir.ok("cmp app/main rocm/bin/main");
}

#[test]
fn a_library_of_another_version_fails_the_gathering() {
    let dir = with_chain("");
    dir.ok("echo 'int other;' | cc -shared -xc - -o rocm/lib/libouter.so");
    dir.says("hipcc-guard gather app/main --from rocm", 1, &["it needs outer from app/libouter.so"]);
}

#[test]
fn it_says_so_if_it_finds_no_gpu_library() {
    with_chain("").says("hipcc-guard gather app/main --from rocm", 0, &["no GPU library was found"]);
}

#[test]
fn shrunk_copies_are_up_to_date_unless_they_have_lost_a_wanted_gpu() {
    need!("clang++-22");
    let dir = with_server();
    dir.ok("$CC22 $F -g -c k.hip; cc -shared k.o runtime.c -Wl,-soname,libextra.so -o rocm/lib/libextra.so");
    dir.ok(&format!("{GATHER} --arch gfx1100"));
    dir.ok("hipcc-guard shrink app --in-place --kernel-files --strip-debug --keep-arch gfx1100");
    let before = dir.ok(LISTING);
    dir.ok(&format!("{GATHER} --arch gfx1100"));
    assert_eq!(dir.ok(LISTING), before);
    dir.ok(&format!("{GATHER} --arch gfx90a; hipcc-guard extract app/libextra.so -o code | grep gfx90a"));

    dir.ok("sed -i s/1/2/ common.h; $CC22 $F -g -c k.hip");
    dir.ok("cc -shared k.o runtime.c -Wl,-soname,libextra.so -o rocm/lib/libextra.so");
    dir.says(&format!("{GATHER} --arch gfx90a"), 1, &["differ", "app/libalias.so"]);
}

#[test]
fn only_the_librarys_own_kernel_folder_counts() {
    need!("clang++-22");
    let dir = Dir::new();
    rocblas_of_version(&dir, "rocm/lib", "5");
    library(&dir, "app/libapp.so", "rocm/lib/librocblas.so.5");
    write_kernel_folder(&dir, "rocm/lib/rocblas/4.4.1/library", &["gfx1100", "gfx1101"]);
    write_kernel_folder(&dir, "rocm/lib/rocblas/5/library", &["gfx1100"]);
    let gather = "hipcc-guard gather app/libapp.so --from rocm --arch";
    assert_eq!(dir.ok(&format!("{gather} gfx1100 >&2; ls app/rocblas")), "5\n");
    dir.says(&format!("{gather} gfx1101"), 1, &["rocblas kernel files for gfx1101 in rocblas/5/library"]);
    dir.ok("rm {rocm/lib,app}/rocblas/5/library/TensileLibrary_S_fallback.dat");
    dir.says(&format!("{gather} gfx1100"), 1, &["missing-kernels", "TensileLibrary_S_fallback.dat"]);
}

#[test]
fn the_data_of_other_libraries_is_brought_or_named_as_missing() {
    let dir = Dir::new();
    for name in ["rocfft.so.0", "MIOpen.so.1", "aotriton_v2.so.0", "rccl.so.1"] {
        library(&dir, &format!("rocm/lib/x86_64/lib{name}"), "");
    }
    library(&dir, "r/lib/libapp.so", "rocm/lib/x86_64/*");
    let gather = "hipcc-guard gather r/lib/libapp.so --from rocm --arch gfx1100";
    let named = ["rocFFT's compiler helper", "rocFFT's kernel cache", "MIOpen's", "missing: AOTriton's", "RCCL's"];
    dir.says(gather, 1, &named);
    dir.says(&gather.replace("gfx1100", "gfx1030"), 0, &["missing from ROCm: AOTriton's"]);

    library(&dir, "rocm/lib/libhelpers.so", "");
    dir.ok("cd rocm
        mkdir -p lib/x86_64/{rocfft/1.0,aotriton.images/amd-gfx{11xx,942}} share/{miopen/db,rccl/msccl-algorithms}
        echo 'int main() {}' | cc -xc - -xnone -Wl,--no-as-needed lib/libhelpers.so -o lib/x86_64/rocfft/1.0/rocfft_rtc_helper
        touch lib/x86_64/{rocfft/1.0/rocfft_kernel_cache.db,aotriton.images/amd-gfx{11xx,942}/a.aks2}
        touch share/miopen/db/gfx{110030,90a68}.db share/rccl/msccl-algorithms/a.xml");
    dir.says(gather, 0, &["r/share/miopen/db, outside"]);
    let data = "r/lib/aotriton.images/amd-gfx11xx/a.aks2\nr/lib/msccl-algorithms/a.xml\nr/lib/rocfft_kernel_cache.db\n\
        r/lib/rocfft_rtc_helper\nr/share/miopen/db/gfx110030.db\n";
    assert_eq!(dir.ok("find r -type f ! -name '*.so*' | LC_ALL=C sort"), data);
    dir.ok("rm -r rocm; r/lib/rocfft_rtc_helper");
    dir.says("rm -r r/lib/aotriton.images; hipcc-guard verify --libs r", 1, &["missing-kernels", "AOTriton's"]);
}

#[test]
#[ignore = "needs Debian's rocFFT: run scripts/test releases"]
fn debians_rocfft_comes_with_its_helper() {
    need!(ROCM_7, "rocm7/.releases");
    let dir = Dir::in_rocm_7();
    dir.ok("mkdir app; echo 'int main() {}' | cc -xc - -Wl,--no-as-needed -lrocfft -o app/main");
    dir.says("hipcc-guard gather app/main --from /usr", 0, &["app/rocfft_rtc_helper", "rocFFT's kernel cache"]);
    dir.says("ldd app/rocfft_rtc_helper", 0, &["app/libhiprtc.so"]);
}

#[test]
fn code_that_the_shipped_runtime_cannot_load_fails_with_no_rocm_named() {
    need!("clang++-22", "rocm/bin", "fake-gpu/fake-gpu.so");
    let dir = Dir::new();
    dir.write("probe.hip", include_str!("probe.hip"));
    for (compiler, status) in cases([("hipcc-guard $CC22", 0), ("$CC22 --offload-compress", 1)]) {
        dir.ok(&format!(
            "mkdir -p app; ROCM_PATH=$T/rocm {compiler} -O2 --offload-arch=gfx1100 -c probe.hip
            cc probe.o $T/rocm/lib/libamdhip64.so.6 -Wl,--allow-shlib-undefined -o app/probe"
        ));
        let said: &[&str] = if status == 0 { &[] } else { &["ROCm 6.3 cannot load its bundles of format version 3"] };
        dir.says("hipcc-guard gather app/probe --from $T/rocm", status, said);
        dir.says("hipcc-guard verify --libs app", status, said);
        assert_eq!(dir.on_gpu("gfx1100", "app/probe").status == 0, status == 0);
    }
}
