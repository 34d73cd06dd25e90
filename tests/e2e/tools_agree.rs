//! Where several tools answer one question about a release, they give one answer.

use crate::support::{Dir, rules};

/// `kernel ARCHS FILE [OPTION]` compiles a compressed bundle, or with `$BARE` a bare code object.
const KERNEL: &str = r#"BARE=--no-gpu-bundle-output
    kernel() {
        mkdir -p "$(dirname $2)"
        hipcc-guard $CC22 -O2 --cuda-device-only -nogpuinc -nogpulib --offload-arch=$1 k.hip -o $2 ${3:-}
    }"#;

/// Holds the release `r`, whose hipBLASLt has kernels for gfx90a alone, and a helper with code for gfx1100 too.
fn with_hipblaslt_for_gfx90a() -> Dir {
    let dir = Dir::new();
    dir.ok(&format!(
        "{KERNEL}
        kernel gfx90a r/hipblaslt/library/Kernels.so-000-gfx90a.hsaco $BARE
        kernel gfx90a,gfx1100 r/hipblaslt/library/hipblasltTransform.hsaco
        touch r/hipblaslt/library/TensileLibrary_lazy_gfx90a.dat"
    ));
    dir
}

#[test]
fn a_kernel_file_that_names_no_gpu_serves_none() {
    need!("clang++-22");
    let dir = with_hipblaslt_for_gfx90a();
    dir.says("hipcc-guard shrink r --dry-run --kernel-files --keep-arch gfx1100", 1, &["with no kernels"]);
    dir.says("hipcc-guard verify r --require-arch gfx1100", 1, &["no kernel file for gfx1100 (it has: gfx90a)"]);
    dir.ok("hipcc-guard verify r --require-arch gfx90a");
}

#[test]
fn a_library_need_not_serve_a_gpu_that_it_does_not_support() {
    need!("clang++-22");
    let dir = with_hipblaslt_for_gfx90a();
    dir.ok("hipcc-guard shrink r --dry-run --kernel-files --keep-arch gfx90a,gfx1030");
    dir.says("hipcc-guard verify r --require-arch gfx90a,gfx1030", 0, &["hipblaslt does not support gfx1030"]);
    dir.ok("mv r/hipblaslt r/rocblas");
    assert_eq!(rules(&dir.report("r --require-arch gfx90a,gfx1030")), ["missing-arch"]);
}

#[test]
fn a_table_without_code_serves_no_gpu() {
    need!("clang++-22");
    let dir = with_hipblaslt_for_gfx90a();
    dir.ok("touch r/hipblaslt/library/TensileLibrary_lazy_gfx942.dat");
    assert_eq!(rules(&dir.report("r --require-arch gfx942")), ["missing-arch"]);
    dir.says("hipcc-guard shrink r --in-place --kernel-files --keep-arch gfx942", 1, &["with no kernels"]);
    assert!(dir.has("r/hipblaslt/library/Kernels.so-000-gfx90a.hsaco"));
}

#[test]
fn inspect_and_shrink_forecast_what_shrink_then_saves_on_kernel_files() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok(&format!(
        "{KERNEL}
        kernel gfx90a r/rocblas/library/a_gfx90a.co $BARE
        cp r/rocblas/library/{{a_gfx90a,stays_bare}}.co
        hipcc-guard shrink r -o small --kernel-files --level 3"
    ));
    let size = |release: &str| dir.bytes(&format!("{release}/rocblas/library/a_gfx90a.co")).len();
    let saved = size("r") - size("small");

    let report: serde_json::Value = serde_json::from_str(&dir.ok("hipcc-guard inspect r --format json")).unwrap();
    let forecasts: Vec<_> = (0..2).map(|file| report["files"][file]["kernel_file_savings"].as_u64()).collect();
    assert_eq!(forecasts, [Some(saved as u64), None]);
    dir.says("hipcc-guard shrink r --dry-run", 1, &[&format!("would save {:.1} kB", saved as f64 / 1000.0)]);
}

#[test]
fn verify_and_shrink_read_the_same_name_from_a_pax_header_with_a_line_break() {
    need!("clang++-22");
    let dir = Dir::new();
    let long = "n".repeat(120);
    dir.ok(&format!(
        "$CC22 $F -c k.hip -o {long}$'\\n'.o
        tar --format=pax -cf r.tar {long}*
        hipcc-guard shrink r.tar -o small.tar"
    ));
    for tar in ["r.tar", "small.tar"] {
        assert_eq!(dir.report(tar)["files"][0]["path"], format!("{tar}!/{long}\n.o"));
    }
}
