//! What libraries need beside them: `verify --libs`, and kpack archives.

use std::fs;

use serde_json::{Map, Value, json};

use crate::gather::library;
use crate::support::{Dir, REPOSITORY, rules};

/// The rules that are broken, apart from the one that a folder of empty libraries always breaks.
#[track_caller]
pub fn broken(dir: &Dir, arguments: &str) -> String {
    let report = dir.report(arguments);
    assert_eq!(report["errors"], json!([]));
    rules(&report).into_iter().filter(|rule| *rule != "no-gpu-code").collect::<Vec<_>>().join(" ")
}

/// Writes an archive with code for one architecture under these keys.
fn write_archive(dir: &Dir, path: &str, arch: &str, keys: &[&str]) {
    let code = json!({arch: {"type": "hsaco", "ordinal": 0, "original_size": 0}});
    let toc: Map<String, Value> = keys.iter().map(|key| (key.to_string(), code.clone())).collect();
    let table = json!({"format_version": 1, "gfx_arches": [arch], "compression_scheme": "none", "toc": toc});
    let header = [b"KPAK\x01\0\0\0".as_slice(), &64u64.to_le_bytes(), &[0; 48]].concat();
    dir.write(path, [header, rmp_serde::to_vec(&table).unwrap()].concat());
}

/// TheRock's layout in `rock`: two libraries that share their archives, and `r/bin/libapp.so`, which needs both.
fn therock() -> Dir {
    let dir = Dir::new();
    for name in ["one", "two"] {
        let reference = json!({"kpack_search_paths": ["../.kpack/math_@GFXARCH@.kpack"], "kernel_name": name});
        dir.write(name, rmp_serde::to_vec(&reference).unwrap());
        library(&dir, &format!("rock/lib/lib{name}.so"), "");
        dir.ok(&format!("objcopy --add-section .rocm_kpack_ref={name} rock/lib/lib{name}.so"));
    }
    for arch in ["gfx1100", "gfx1201"] {
        write_archive(&dir, &format!("rock/.kpack/math_{arch}.kpack"), arch, &["one#0", "one#1", "two#0"]);
    }
    write_archive(&dir, "rock/.kpack/other_gfx1100.kpack", "gfx1100", &["other#0"]);
    library(&dir, "r/bin/libapp.so", "rock/lib/lib{one,two}.so");
    dir
}

#[test]
fn kpack_libraries_have_the_architectures_of_their_archives() {
    let dir = therock();
    assert_eq!(broken(&dir, "rock --libs --require-arch gfx1100,gfx1201"), "");
    assert_eq!(broken(&dir, "rock --require-arch gfx1100,gfx1030"), "missing-arch");
    assert_eq!(broken(&dir, "rock/.kpack --require-arch gfx1100,gfx1030"), "missing-arch");
    assert_eq!(broken(&dir, "rock --only-arch gfx110X"), "unwanted-arch");
    assert_eq!(broken(&dir, "rock --only-arch gfx110X,gfx1201"), "");
}

#[test]
fn kpack_archives_must_be_in_the_same_zip_or_folder() {
    need!("zip");
    let dir = therock();
    dir.ok("zip -qr whole.zip rock; zip -qr bare.zip rock/lib");
    assert_eq!(broken(&dir, "whole.zip --libs --require-arch gfx1201"), "");
    assert_eq!(broken(&dir, "bare.zip --libs"), "missing-kernels");
    dir.says("hipcc-guard verify rock/lib --require-arch gfx1100", 1, &["missing-kernels", "libone.so", "libtwo.so"]);
}

const GFX1201_ARCHIVE: &str = "rock/.kpack/math_gfx1201.kpack";

#[test]
fn a_kpack_archive_serves_a_gpu_only_with_every_unit_and_under_that_gpus_name() {
    let dir = therock();
    write_archive(&dir, GFX1201_ARCHIVE, "gfx1201", &["one#0", "two#0"]);
    assert_eq!(broken(&dir, "rock --require-arch gfx1201"), "missing-arch", "one unit has no code");
    write_archive(&dir, GFX1201_ARCHIVE, "gfx1200", &["one#0", "one#1", "two#0"]);
    assert_eq!(broken(&dir, "rock --require-arch gfx1200"), "missing-arch", "that GPU opens another file");
}

#[test]
fn a_truncated_kpack_archive_is_corrupt() {
    let dir = therock();
    dir.ok(&format!("truncate -s -5 {GFX1201_ARCHIVE}"));
    assert_eq!(broken(&dir, "rock --require-arch gfx1201"), "corrupt-bundle");
}

#[test]
fn a_kpack_archive_of_a_later_version_is_named_as_not_checked() {
    let dir = therock();
    dir.write(GFX1201_ARCHIVE, b"KPAK\x02\0\0\0");
    assert_eq!(dir.report("rock --require-arch gfx1201")["not_checked"][0]["path"], GFX1201_ARCHIVE);
}

#[test]
fn a_kpack_archive_of_another_build_does_not_serve() {
    let dir = therock();
    dir.ok(&format!("rm {GFX1201_ARCHIVE}; mv rock/.kpack/{{other,math}}_gfx1100.kpack"));
    dir.says("hipcc-guard verify rock --libs", 1, &["missing-kernels", "a build without it"]);
}

#[test]
fn gather_leaves_archives_where_the_copied_library_looks() {
    let dir = therock();
    let gather = "hipcc-guard gather r/bin/libapp.so";
    dir.says(&format!("ROCM_PATH=rock {gather} --arch gfx1100"), 0, &["from rock", "GPU code from r/.kpack, outside"]);
    assert_eq!(dir.ok("ls r/.kpack"), "math_gfx1100.kpack\n");
    assert_eq!(broken(&dir, "r --libs --require-arch gfx1100"), "");
    dir.says(&format!("{gather} --from rock --arch gfx1030"), 1, &["for gfx1030: needed by libone.so, libtwo.so"]);
    dir.says(&format!("rm -r rock/.kpack; {gather} --from rock"), 1, &["missing: ../.kpack/math_", "incomplete"]);
}

/// Holds `r`, with eight libraries that import `libdep.so.1`. That is outside, in `out`.
fn eight_importers() -> Dir {
    let dir = Dir::new();
    library(&dir, "out/libdep.so.1", "");
    library(&dir, "r/lib0.so", "out/libdep.so.1");
    dir.ok("for n in 1 2 3 4 5 6 7; do cp r/lib0.so r/lib$n.so; done");
    dir
}

#[test]
fn each_missing_library_is_one_violation() {
    let dir = eight_importers();
    assert_eq!(broken(&dir, "r --libs"), "missing-library");
    dir.says("hipcc-guard verify r --libs", 1, &["r/lib0.so", "r/lib5.so and 2 more"]);
    for target in ["../out/libdep.so.1", "$PWD/out/libdep.so.1"] {
        dir.ok(&format!("ln -sf {target} r; ln -sf libdep.so.1 r/libdep.so"));
        assert_eq!(broken(&dir, "r --libs"), "missing-library", "{target}");
    }
}

/// The same, with a copy of the library in `r` and a link to that.
fn eight_served_importers() -> Dir {
    let dir = eight_importers();
    dir.ok("cp out/libdep.so.1 r; ln -s libdep.so.1 r/libdep.so");
    dir
}

#[test]
fn a_library_is_found_however_the_inputs_overlap() {
    let dir = eight_served_importers();
    for inputs in ["r", "r/lib0.so r", "r/libdep.so r", "$PWD/r/libdep.so.1 r", "r ./r/lib0.so"] {
        assert_eq!(broken(&dir, &format!("{inputs} --libs")), "", "{inputs}");
    }
}

#[test]
fn a_link_out_of_the_release_is_a_missing_library_though_nothing_imports_it() {
    let dir = eight_served_importers();
    dir.ok("ln -s ../out/libdep.so.1 r/libplugin.so");
    assert_eq!(broken(&dir, "r --libs"), "missing-library");
}

#[test]
fn a_wheel_may_import_its_own_python() {
    need!("clang-22", "lld-link-22", "zip");
    let dir = Dir::new();
    dir.ok("cl() { echo \"$1\" | clang-22 --target=x86_64-pc-windows-msvc -c -xc - -o $2; }
        cl 'void py(void) {}' py.o
        lld-link-22 /dll /noentry /export:py py.o /out:python312.dll
        cl 'void py(void); void f(void) { py(); }' m.o
        lld-link-22 /dll /noentry m.o python312.lib /out:m.dll
        for v in 311 312; do zip -q m-1-cp$v-cp$v-win_amd64.whl m.dll; done");
    assert_eq!(broken(&dir, "--libs m-1-cp312-*.whl"), "");
    assert_eq!(broken(&dir, "--libs m-1-cp311-*.whl"), "missing-library");
}

#[test]
fn the_manual_lists_the_system_libraries() {
    let read = |path: &str| fs::read_to_string(format!("{REPOSITORY}/{path}")).unwrap();
    let (code, manual) = (read("src/release/system_libraries.rs"), read("docs/verify.md"));
    let between = |text: &str, start: &str, end: &str, quote: char| -> Vec<String> {
        let list = text.split_once(start).unwrap().1.split_once(end).unwrap().0;
        list.split(quote).skip(1).step_by(2).map(str::to_owned).collect()
    };
    for (constant, paragraph) in [("const LINUX", "**Linux:**"), ("const WINDOWS", "**Windows:**")] {
        let in_code = between(&code, constant, "];", '"');
        assert!(in_code.len() > 20);
        assert_eq!(between(&manual, paragraph, "\n\n", '`'), in_code);
    }
}
