//! The rows of `inspect`: by template, kernel, bundle and section, alone and against an older release.

use serde_json::{Value, json};

use crate::support::{Dir, bundles, cases};
use crate::verify::mixed;

const LAUNCH: &str = r#"
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
"#;

/// Three instances of one template, and a kernel that is none. `MORE` gives the template a further parameter.
const TEMPLATES: &str = r#"
namespace ops {
#ifdef MORE
template <int N, bool Twice = true> __attribute__((global)) void fill(volatile int *out) {
    for (int i = 0; i < 2 * N; i++) out[i] = i;
}
#else
template <int N> __attribute__((global)) void fill(volatile int *out) { for (int i = 0; i < N; i++) out[i] = i; }
#endif
void *instances[] = {(void *)fill<2>, (void *)fill<4>, (void *)fill<8>};
}
__attribute__((global)) void alone(int *out) { *out = 1; }
"#;

/// Holds `old.so` and `new.so`, each of `fill.hip` and `k.hip`. The template has a further parameter in the latter.
pub fn releases() -> Dir {
    let dir = Dir::new();
    dir.write("fill.hip", format!("{LAUNCH}{TEMPLATES}"));
    dir.ok("$CC22 $F -g -c k.hip; $CC22 $F -c fill.hip; cc -shared fill.o k.o -o old.so
        $CC22 $F -DMORE -c fill.hip; cc -shared fill.o k.o -o new.so");
    dir
}

fn inspect(dir: &Dir, arguments: &str) -> Value {
    serde_json::from_str(&dir.ok(&format!("hipcc-guard inspect --format json {arguments}"))).unwrap()
}

fn sum(report: &Value, field: &str) -> u64 {
    bundles(report).map(|bundle| bundle[field].as_u64().unwrap()).sum()
}

/// The sum of the sizes in a table of llvm-readelf, over the rows that an awk pattern selects.
fn readelf_sum(dir: &Dir, table: &str, pattern: &str, size: &str) -> u64 {
    let line = format!(
        "for f in code/*; do llvm-readelf-22 -W {table} $f; done | sed 's/.*\\] //' | awk '{pattern} {{print {size}}}' |
         xargs printf '%d\\n'"
    );
    dir.ok(&line).lines().map(|size| size.parse::<u64>().unwrap()).sum()
}

#[test]
fn the_rows_agree_with_readelf_and_are_compared_and_fitted() {
    need!("clang++-22", "llvm-readelf-22", "strip", "script");
    let dir = releases();
    dir.ok("hipcc-guard extract old.so -o code; strip old.so -o stripped.so");
    let old = inspect(&dir, "old.so --by template");
    let (templates, sections) = (&old["files"][0]["templates"], &old["files"][0]["sections"]);
    let fill_size = readelf_sum(&dir, "--dyn-syms", "/FUNC.*4fill/", "$3");
    assert_eq!(templates["ops::fill"], json!({"size": fill_size, "instances": 3}));
    assert_eq!(templates.as_object().unwrap().keys().collect::<Vec<_>>(), ["alone", "kernel", "ops::fill"]);
    for (name, pattern) in [
        ("metadata", "/^.note/"),
        ("debug information", "/^.debug/"),
        ("data", "/^.rodata/"),
        ("symbols", "/ (SYMTAB|DYNSYM|STRTAB|HASH|GNU_HASH) /"),
    ] {
        assert_eq!(sections[name], readelf_sum(&dir, "-S", pattern, r#""0x" $5"#), "{name}");
    }
    let all_sections: u64 = sections.as_object().unwrap().values().map(|size| size.as_u64().unwrap()).sum();
    assert_eq!(all_sections, sum(&old, "unpacked_size"));

    assert_eq!(bundles(&old).map(|bundle| &bundle["source"]).collect::<Vec<_>>(), ["fill.hip", "k.hip"]);
    let named = ["k.hip in k.o", "ops::fill (largest template) in stripped.so"];
    dir.says("hipcc-guard inspect k.o stripped.so --by bundle", 0, &named);

    dir.write("old.json", old.to_string());
    for against in ["old.so", "old.json"] {
        let report = inspect(&dir, &format!("new.so --by bundle --against {against}"));
        let (comparison, new_size) = (&report["comparison"], &report["files"][0]["templates"]["ops::fill"]["size"]);
        assert_eq!(comparison["templates"], json!([{"name": "ops::fill", "old": fill_size, "new": new_size}]));
        assert_eq!(comparison["kernels"].as_array().unwrap().len(), 6);
        assert_eq!(comparison["bundles"].as_array().unwrap().len(), 1);
        assert_eq!(comparison["bundles"][0]["name"], "fill.hip");
        assert!(comparison["sections"].as_array().unwrap().iter().any(|row| row["name"] == "kernels"));
        assert_eq!(comparison["notes"], json!([]));
    }
    let every_table = "--by template,bundle --by section --by kernel";
    let headings = ["Templates against", "Kernels against", "Bundles against", "Sections against"];
    dir.says(&format!("hipcc-guard inspect new.so {every_table} --against old.so"), 0, &headings);
    dir.says("hipcc-guard inspect old.so --by template --against old.json", 0, &["No template differs"]);

    let long = format!("{}.so", "長".repeat(70));
    let line = format!("hipcc-guard inspect {long} {every_table} --against old.so");
    dir.ok(&format!("cp new.so {long}"));
    let widest_row = |line: &str| {
        let width = |row: &str| row.trim_end().chars().count() + row.matches('長').count();
        dir.ok(line).lines().filter(|row| row.contains("  ")).map(width).max().unwrap()
    };
    for (line, width) in [
        (format!("COLUMNS=60 {line}"), 60),
        (format!("COLUMNS= script -qec 'stty cols 100 rows 24; {line} 2>/dev/null' /dev/null </dev/null"), 100),
        (format!("COLUMNS= {line}"), 160),
    ] {
        assert!((width - 1..=width).contains(&widest_row(&line)), "{line}");
    }
    for whole in ["--wide", "--format markdown"] {
        dir.says(&format!("COLUMNS=60 {line} {whole}"), 0, &[&long, "Headroom "]);
    }
}

/// The reports here have the fields that the first release wrote, without and with `--by kernel`.
#[test]
fn a_report_of_the_first_release_is_compared_as_far_as_it_goes() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("$CC22 $F -c k.hip");
    let mut old = json!({"schema": 1, "ok": true, "violations": [], "notes": [], "errors": [], "files": [{
        "path": "k.o", "size": 9000, "format": "elf", "other_code": [], "arch_sizes": {"gfx1100": 4000}, "savings": 10,
        "bundles": [{"kind": "bundle", "compressed": false, "version": null, "method": null, "archs": ["gfx1100"],
                     "offset": 4096, "stored_size": 8096, "unpacked_size": 8096}]}]});
    dir.write("plain.json", old.to_string());
    for by in ["template", "kernel", "bundle", "section"] {
        let run = dir.run(&format!("hipcc-guard inspect k.o --by {by} --against plain.json"));
        assert!(!run.out.contains("differs"), "{run}");
        run.says(0, &[&format!("no figures by {by}"), "Architectures against"]);
    }
    old["files"][0]["kernels"] = json!({"void gone<1>(int*)": 30, "void gone<2>(int*)": 12, "assembly": 0});
    dir.write("kernels.json", old.to_string());
    let comparison = &inspect(&dir, "k.o --by template,section --against kernels.json")["comparison"];
    assert!(comparison["templates"].as_array().unwrap().contains(&json!({"name": "gone", "old": 42, "new": 0})));
    assert_eq!(comparison["sections"], json!([]));
    let notes = comparison["notes"].to_string();
    assert!(notes.contains("no figures by section") && notes.contains("assembly kernels (1)"), "{notes}");
}

#[test]
fn an_assembly_kernel_without_a_size_reaches_to_the_next_function() {
    need!("clang++-22");
    let dir = Dir::new();
    let mut source = String::new();
    for (name, size) in [("Cijk_Ailk_SB_MT8x8_A", 256), ("Cijk_Ailk_SB_MT16x8_B", 512), ("helper", 768), ("last", 40)] {
        source +=
            &format!(".text\n.globl {name}\n.type {name},@function\n{name}: s_nop 0\nin_{name}: .fill {size}-4\n");
        if name != "helper" {
            source += &format!(".rodata\n.globl {name}.kd\n.type {name}.kd,@object\n{name}.kd: .fill 64\n");
        }
    }
    dir.write("k.s", source);
    dir.ok("for c in -c ''; do $CC22 --target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib $c k.s -o k$c.co; done");
    for name in ["k.co", "k-c.co"] {
        let file = &inspect(&dir, &format!("{name} --by kernel"))["files"][0];
        assert_eq!(file["kernels"], json!({"Cijk_Ailk_SB_MT8x8_A": 256, "Cijk_Ailk_SB_MT16x8_B": 512, "last": 40}));
        assert_eq!(file["templates"]["Cijk_Ailk_SB"], json!({"size": 768, "instances": 2}));
        assert_eq!(file["sections"]["other code"], 768);
    }
}

#[test]
fn would_save_is_what_shrink_then_saves() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.ok("$CC22 $F -g -c k.hip -o plain.o; hipcc-guard shrink plain.o --level 19 -o best.o
        $CC22 $F -g -c k.hip --offload-compress --offload-compression-level=-50 -o weak.o");
    let kernels = inspect(&dir, "plain.o --by kernel")["files"][0]["kernels"].clone();
    for (name, can_save) in [("plain.o", true), ("weak.o", true), ("best.o", false)] {
        let before = inspect(&dir, &format!("{name} --by kernel"));
        dir.ok(&format!("hipcc-guard shrink {name} --level 3 -o 3-{name}"));
        let saved = sum(&before, "stored_size") - sum(&dir.report(&format!("3-{name}")), "stored_size");
        assert_eq!(before["files"][0]["savings"], saved, "{name}");
        assert_eq!(saved > 100, can_save, "{name}");
        assert_eq!(before["files"][0]["kernels"], kernels, "{name}");
    }
    dir.says("hipcc-guard inspect best.o", 0, &["compressed already", "shrink --dry-run"]);
}

#[test]
fn the_text_shows_bars_kernels_savings_and_a_total() {
    need!("clang++-22");
    let shown = ["█", "gfx90a", "b(int*)", "Compression would save", "2.15 GB", "Total"];
    mixed().says("hipcc-guard inspect mixed.so b.o --by kernel", 0, &shown);
}

#[test]
fn a_file_without_gpu_code_is_no_error() {
    Dir::new().says("hipcc-guard inspect k.hip", 0, &["No GPU code"]);
}

#[test]
fn the_baseline_is_a_file_or_its_report_in_either_encoding() {
    need!("clang++-22");
    let dir = mixed();
    dir.ok("hipcc-guard inspect a.o --by kernel --format json >old.json
        iconv -t UTF-16 old.json >old16.json");
    let files = json!([{"name": "b.o", "old": dir.bytes("a.o").len(), "new": dir.bytes("b.o").len()}]);
    for old in cases(["a.o", "old.json", "old16.json"]) {
        let comparison = &inspect(&dir, &format!("b.o --by kernel --against {old}"))["comparison"];
        assert_eq!(comparison["files"], files);
        assert_eq!(comparison["kernels"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn the_least_report_is_a_baseline_but_other_text_is_not() {
    need!("clang++-22");
    let dir = mixed();
    dir.write(
        "least.json",
        r#"{"schema": 1, "files": [{"path": "x", "size": 5, "bundles": [{"compressed": false, "stored_size": 3}]}]}"#,
    );
    dir.says("hipcc-guard inspect b.o --against least.json --format markdown", 0, &["| 3 B |"]);
    dir.says("hipcc-guard inspect b.o --against k.hip", 2, &["neither a JSON report"]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    need!("clang++-22");
    mixed().quiet("hipcc-guard inspect mixed.so --format json | true");
}
