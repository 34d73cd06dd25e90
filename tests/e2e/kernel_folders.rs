//! `verify --libs` on the kernel folders of BLAS libraries.

use serde_json::{Value, json};

use crate::gather::library;
use crate::libraries::broken;
use crate::support::{Dir, cases};

const TABLE: &str = "TensileLibrary_S_fallback";

fn write_table(dir: &Dir, path: &str, kernels: &[&str], library: Value) {
    let solutions: Vec<Value> = kernels.iter().map(|name| json!({"name": name, "index": 0})).collect();
    dir.write(path, rmp_serde::to_vec(&json!({"solutions": solutions, "library": library})).unwrap());
}

/// Compiles a bare code object with one kernel of this name.
fn write_code(dir: &Dir, path: &str, arch: &str, kernel: &str) {
    dir.write("one.hip", format!("extern \"C\" __attribute__((global)) void {kernel}() {{}}"));
    let options = "-nogpuinc -nogpulib --cuda-device-only --no-gpu-bundle-output";
    dir.ok(&format!("$CC22 {options} --offload-arch={arch} one.hip -o {path}"));
}

/// A kernel folder as Tensile lays it out: for each GPU a lazy index, which leads to one table and its code.
pub fn write_kernel_folder(dir: &Dir, folder: &str, archs: &[&str]) {
    write_table(dir, &format!("{folder}/{TABLE}.dat"), &["gemm"], json!({"type": "Single"}));
    for arch in archs {
        let index = json!({"type": "Hardware", "rows": [{"library": {"type": "Placeholder", "value": TABLE}}]});
        let (processor, in_name) = (arch.split(':').next().unwrap(), arch.replace(':', "-"));
        write_table(dir, &format!("{folder}/TensileLibrary_lazy_{processor}.dat"), &[], index);
        write_code(dir, &format!("{folder}/{TABLE}_{in_name}.hsaco"), arch, "gemm");
        dir.ok(&format!("cp {folder}/{{{TABLE}_,Kernels.so-000-}}{in_name}.hsaco"));
    }
}

/// A rocBLAS that names its kernel folder and its helper kernels, as Debian's does.
pub fn rocblas_of_version(dir: &Dir, folder: &str, version: &str) {
    dir.write("texts.c", format!("const char *texts[] = {{\"/rocblas/{version}/library\", \"Kernels.so-000-\"}};"));
    library(dir, &format!("{folder}/librocblas.so.{version}"), "-fPIC texts.c");
}

/// Holds the whole release `whole`.
fn with_whole_release() -> Dir {
    let dir = Dir::new();
    rocblas_of_version(&dir, "whole", "5");
    write_kernel_folder(&dir, "whole/rocblas/5/library", &["gfx1100", "gfx90a:xnack-"]);
    dir
}

#[test]
fn all_that_the_index_names_must_be_there_and_fit() {
    need!("clang++-22", "llvm-objcopy-22");
    let dir = with_whole_release();
    write_code(&dir, "other.hsaco", "gfx1100", "another");
    dir.ok("echo older >comment; llvm-objcopy-22 --update-section .comment=comment other.hsaco old.hsaco");
    write_table(&dir, "other.dat", &[], json!({"type": "Placeholder", "value": "TensileLibrary_S_gfx1101"}));
    assert_eq!(broken(&dir, "whole --libs --require-arch gfx1100,gfx90a"), "");
    for (damage, phrase) in cases([
        ("rm $T.dat", "lacks files that the library or its tables name: TensileLibrary_S_fallback.dat."),
        ("rm ${T}_gfx1100.hsaco", "the code of TensileLibrary_S_fallback for gfx1100"),
        ("rm Kernels.so-000-gfx1100.hsaco", "the code of Kernels.so-000-gfx1100"),
        ("mv ${T}_gfx90a-xnack{-,+}.hsaco", "for gfx90a"),
        ("truncate -s 0 $T.dat", "TensileLibrary_S_fallback.dat is empty"),
        ("truncate -s -1 $T.dat", "damaged or cut short"),
        ("echo text >TensileLibrary_lazy_gfx1100.dat", "no MessagePack table"),
        ("echo text >${T}_gfx1100.hsaco", "is not GPU code"),
        ("cp ${T}_gfx{90a-xnack-,1100}.hsaco", "has no code for gfx1100"),
        ("cp $OLDPWD/other.hsaco ${T}_gfx1100.hsaco", "not of one build"),
        ("cp $OLDPWD/other.dat TensileLibrary_lazy_gfx1100.dat", "lazy_gfx1100.dat is for gfx1101"),
        ("cp $OLDPWD/old.hsaco Kernels.so-000-gfx1100.hsaco", "is from another compiler"),
        ("mv ../../5 ../../4.4.1", "no kernel files in rocblas/5/library"),
    ]) {
        dir.ok(&format!("rm -rf r; cp -a whole r; T={TABLE}; cd r/rocblas/5/library; {damage}"));
        for gpus in ["", "--require-arch gfx1100,gfx90a"] {
            assert_eq!(broken(&dir, &format!("r --libs {gpus}")), "missing-kernels");
        }
        dir.says("hipcc-guard verify r --libs", 1, &[phrase]);
    }
}

#[test]
fn tables_are_read_in_archives_after_shrinking_and_in_a_gpus_own_folder() {
    need!("clang++-22", "zip");
    let dir = with_whole_release();
    let pack = "rm -f r.zip; zip -qr r.zip whole; tar czf r.tgz whole";
    dir.ok("hipcc-guard shrink whole --in-place --kernel-files
        cd whole/rocblas/5/library
        mkdir gfx1100
        mv *gfx1100.* gfx1100
        python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read()))' \\
            <TensileLibrary_S_fallback.dat >gfx1100/TensileLibrary_S_fallback.dat.zlib");
    for options in cases(["", "--quick"]) {
        dir.ok(pack);
        assert_eq!(broken(&dir, &format!("r.zip r.tgz --libs --require-arch gfx1100,gfx90a {options}")), "");
    }
    dir.ok(&format!("rm whole/rocblas/5/library/gfx1100/*.zlib; {pack}"));
    assert_eq!(broken(&dir, "r.zip r.tgz --libs"), "missing-kernels missing-kernels");
    assert_eq!(broken(&dir, "r.zip --libs --require-arch gfx90a"), "");
}

#[test]
fn one_table_for_all_gpus_needs_the_code_that_is_written_for_each() {
    need!("clang++-22");
    let dir = Dir::new();
    library(&dir, "r/librocblas.so.0", "");
    write_table(&dir, "r/rocblas/library/TensileLibrary.dat", &["C_ISA9010_K", "C_ISA1030_K"], json!({}));
    write_code(&dir, "r/rocblas/library/Kernels.so-000-gfx90a.hsaco", "gfx90a", "helper");
    assert_eq!(broken(&dir, "r --libs"), "missing-kernels");
    write_code(&dir, "r/rocblas/library/TensileLibrary_gfx90a.co", "gfx90a", "C_ISA9010_K");
    assert_eq!(broken(&dir, "r --libs"), "");
}

#[test]
fn a_table_in_yaml_is_named_as_not_checked() {
    need!("clang++-22");
    let dir = with_whole_release();
    dir.ok("cd whole/rocblas/5/library; rm *lazy_gfx1100.dat; echo 'solutions: []' >TensileLibrary_lazy_gfx1100.yaml");
    assert_eq!(broken(&dir, "whole --libs --strict"), "not-checked");
}

/// Holds `r`, with rocBLAS as a wheel names it and a Python module named like it. The kernel folder `rocblas`, for
/// gfx1100, is not in `r` yet.
fn rocblas_and_its_kernels() -> Dir {
    let dir = Dir::new();
    library(&dir, "r/librocblas-1a2b.so.4", "");
    library(&dir, "r/rocblas.cpython-312.so", "");
    write_kernel_folder(&dir, "rocblas/library", &["gfx1100"]);
    dir
}

#[test]
fn rocblas_needs_its_kernels_inside_the_release() {
    need!("clang++-22");
    let dir = rocblas_and_its_kernels();
    assert_eq!(broken(&dir, "r --libs"), "missing-kernels");
    dir.ok("ln -s ../rocblas r");
    assert_eq!(broken(&dir, "r --libs"), "missing-kernels", "a link out of the folder");
}

#[test]
fn kernels_elsewhere_in_the_release_count_only_if_a_link_or_a_launcher_leads_to_them() {
    need!("clang++-22");
    let dir = rocblas_and_its_kernels();
    dir.ok("mkdir r/share; mv rocblas r/share");
    assert_eq!(broken(&dir, "r --libs"), "missing-kernels");
    assert_eq!(broken(&dir, "r --libs --library-path share/rocblas/library"), "");
    dir.ok("ln -s share/rocblas r; hipcc-guard verify r --libs --require-arch gfx1100");
    assert_eq!(dir.report("r --libs")["not_checked"], json!([]));
}

#[test]
fn rocblas_needs_the_table_for_its_gpu() {
    need!("clang++-22");
    let dir = rocblas_and_its_kernels();
    dir.ok("mkdir r/share
        mv rocblas r/share
        ln -s share/rocblas r");
    dir.ok("mv r/rocblas/library/TensileLibrary_lazy_gfx{1100,90a}.dat");
    assert_eq!(broken(&dir, "r --libs --require-arch gfx1100"), "missing-kernels");
    dir.ok("mv r/rocblas/library/TensileLibrary_{lazy_gfx90a,Type_HH_fallback}.dat");
    dir.says("hipcc-guard verify r --libs", 1, &["missing-kernels", "no TensileLibrary*.dat"]);
}

#[test]
fn hipblaslt_needs_kernels_only_for_the_gpus_that_it_supports() {
    let dir = Dir::new();
    library(&dir, "lt/libhipblaslt.so.0", "");
    assert_eq!(broken(&dir, "lt --libs --require-arch gfx1030,gfx1100"), "missing-kernels");
    assert_eq!(broken(&dir, "lt --libs --require-arch gfx1030"), "");
}

#[test]
#[ignore = "needs Debian 13's rocBLAS: run scripts/test rocblas"]
fn debians_rocblas_loads_its_gathered_kernels() {
    need!("debian-13/usr", "fake-gpu/fake-gpu.so");
    let mut dir = Dir::new();
    dir.set("DEBIAN", crate::support::tools().join("debian-13/usr/lib/x86_64-linux-gnu"));
    dir.write("main.c", "void rocblas_initialize(void);\nint main(void) { rocblas_initialize(); }");
    // The runtime and Debian 13's glibc stand for the user's system, which has no rocBLAS.
    dir.ok("mkdir app system
        ln -s $DEBIAN/lib{c.so.6,m.so.6,dl.so.2,rt.so.1,pthread.so.0} system
        ln -s $T/rocm/lib/libamdhip64.so.6 system/libamdhip64.so.5
        cc main.c $DEBIAN/librocblas.so.0 -Wl,--allow-shlib-undefined,-rpath,'$ORIGIN' -o app/main 2>/dev/null
        hipcc-guard gather app/main --from $T/debian-13 --arch gfx1030 --system libamdhip64.so.5
        mv app moved");
    let kernels = "Kernels.so-000-gfx1030.hsaco\nTensileLibrary.dat\nTensileLibrary_gfx1030.co\n";
    assert_eq!(dir.ok("LC_ALL=C ls moved/rocblas/*/library"), kernels);
    let verify = "moved --libs --system libamdhip64.so.5 --require-arch gfx1030";
    assert!(!broken(&dir, verify).contains("missing"));

    let run = "FAKE_GPU=gfx1030 TENSILE_DB=0x8040 timeout 300 $DEBIAN/ld-linux-x86-64.so.2 \
        --library-path system:$T/rocm/lib --preload $T/fake-gpu/fake-gpu.so $PWD/moved/main";
    let out = dir.ok(run);
    let loaded: Vec<_> = out.lines().filter(|line| line.starts_with("loaded code object")).collect();
    assert!(loaded.len() == 2 && loaded.iter().all(|line| line.contains("/moved/rocblas/")), "{out}");

    dir.says(&format!("rm -r moved/rocblas; ulimit -c 0; {run}"), 134, &["rocBLAS error: Cannot read"]);
    assert!(broken(&dir, verify).contains("missing-kernels"));
}
