//! `pack`: one build in, and a verified archive for each family out.

use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::gather::library;
use crate::kernel_folders::write_kernel_folder;
use crate::support::{Dir, cases, ending, eventually};

const PACK: &str = "hipcc-guard pack app --from rocm --level 1 --for gfx1100 --for gfx90a,gfx1101";
/// Shows any change in `app` and `rocm`.
const LISTING: &str = "find app rocm -printf '%p %s %T@ %C@ %i %n\\n' | sort";

/// Holds `app`, with a server and its back end for three GPUs, and `rocm`, with a rocBLAS, its kernels and its licence.
/// Another library there has no licence, and is large enough to be cut into pieces.
fn with_build() -> Dir {
    let dir = Dir::new();
    library(&dir, "rocm/lib/libdep.so.1", "");
    library(&dir, "rocm/lib/librocblas.so.4", "rocm/lib/libdep.so.1");
    write_kernel_folder(&dir, "rocm/lib/rocblas/library", &["gfx1100", "gfx1101", "gfx90a", "gfx906"]);
    dir.write("rocm/share/doc/rocblas/LICENSE.md", "rocBLAS's terms\n").write("rocm/share/doc/rocblas/README.md", "");
    dir.ok("mkdir -p app/models; $CC22 $F --offload-arch=gfx1101 -c k.hip
        cc -shared k.o runtime.c -Wl,--no-as-needed rocm/lib/librocblas.so.4 -o app/libggml-hip.so.0
        ln -s $PWD/app/libggml-hip.so.0 app/libggml-hip.so
        echo 'int main() {}' | cc -xc - -o app/server
        seq 5000000 >'app/models/a long name, which is longer than the hundred bytes that a plain tar header has room for.txt'");
    dir
}

fn unpack(dir: &Dir, archive: &str) {
    let tool =
        if archive.ends_with(".zip") { format!("unzip -q ../{archive}") } else { format!("tar -xf ../{archive}") };
    dir.quiet(&format!("rm -rf out; mkdir out; cd out; {tool} 2>&1 | grep -v implausibly >&2 || true"));
}

#[test]
fn each_family_gets_a_pruned_archive_of_every_kind_that_other_tools_unpack() {
    need!("clang++-22", "unzip", "zstd", "xz");
    let dir = with_build();
    let before = dir.ok(LISTING);
    for ending in cases(["tar.gz", "tar.zst", "tar.xz", "ZIP"]) {
        let said = ["2 of 2 archives passed", "No licence text was found for libdep.so.1", "gfx90a, gfx1101"];
        dir.says(&format!("GITHUB_STEP_SUMMARY=summary {PACK} -o 'dist/app-{{}}.{ending}'"), 0, &said);
        for gpus in ["gfx1100", "gfx90a,gfx1101"] {
            let archive = format!("dist/app-{gpus}.{ending}");
            dir.ok(&format!("cp {archive} copy.{}", ending.to_lowercase()));
            unpack(&dir, &format!("copy.{}", ending.to_lowercase()));
            dir.ok(&format!("hipcc-guard verify out --libs --require-arch {gpus} --only-arch {gpus}"));
            dir.ok(
                "out/server; cmp app/models/* out/models/*; [[ $(readlink out/libggml-hip.so) == libggml-hip.so.0 ]]",
            );
        }
    }
    assert_eq!(dir.ok(LISTING), before);
    assert_eq!(dir.ok("cd dist; sha256sum -c SHA256SUMS | grep -c OK; ls -A | wc -l"), "8\n10\n");
    assert!(["dist/SIZES.md", "summary"].iter().all(|file| dir.text(file).contains("Download")));

    let manifest: Value = serde_json::from_str(&dir.text("out/hipcc-guard-manifest.json")).unwrap();
    let text = "third-party-licenses/rocblas/LICENSE.md";
    let libraries = json!([
        {"path": "libdep.so.1", "from": "rocm/lib/libdep.so.1", "licenses": []},
        {"path": "librocblas.so.4", "from": "rocm/lib/librocblas.so.4", "licenses": [text]},
    ]);
    assert_eq!((&manifest["libraries"], dir.text(&format!("out/{text}"))), (&libraries, "rocBLAS's terms\n".into()));
    assert!(manifest["data"].to_string().contains("gfx1101") && !manifest["data"].to_string().contains("gfx1100"));
}

#[test]
fn the_bytes_depend_on_the_input_and_the_date_alone() {
    need!("clang++-22", "unzip");
    let dir = with_build();
    for ending in cases(["tar.gz", "tar.zst", "zip"]) {
        dir.ok(&format!(
            "{PACK} -o 'one/{{}}.{ending}'
            rm -rf copy; (umask 077; cp -r app copy); ln -sf libggml-hip.so.0 copy/libggml-hip.so
            TZ=Asia/Tokyo hipcc-guard pack copy --from rocm --level 1 -j1 --for gfx90a,gfx1101 -o other.{ending}
            cmp other.{ending} one/gfx90a,gfx1101.{ending}"
        ));
    }
    let dated =
        |ending: &str| format!("export TZ=UTC; SOURCE_DATE_EPOCH=1700000000 {PACK} -o 'dated/{{}}.{ending}' >&2");
    let dates = dir.ok(&format!(
        "{}; tar --full-time -tvf dated/gfx1100.tar.gz | awk '{{print $2, $4, $5}}' | uniq",
        dated("tar.gz")
    ));
    assert_eq!(dates, "0/0 2023-11-14 22:13:20\n");
    dir.says(&format!("{}; unzip -l dated/gfx1100.zip", dated("zip")), 0, &["2023-11-14 22:13"]);
    dir.says(&format!("SOURCE_DATE_EPOCH=today {PACK} -o '{{}}.zip'"), 2, &["SOURCE_DATE_EPOCH=today"]);
}

#[test]
fn only_an_archive_that_has_passed_takes_its_name() {
    need!("clang++-22");
    let dir = with_build();
    let pack = |more: &str| format!("hipcc-guard pack app --from rocm --level 1 -o 'dist/{{}}.tar.zst' {more}");
    for (options, phrases) in cases([
        ("--for gfx1100 --max-total-size 1kB", ["max-total-size: dist/gfx1100.tar.zst", "0 of 1"]),
        ("--for gfx1100 --glibc 2.2", ["max-glibc: dist/gfx1100.tar.zst!/", "0 of 1"]),
        ("--for gfx1030", ["rocblas kernel files for gfx1030", "0 of 1"]),
        ("--for gfx906", ["app/libggml-hip.so.0", "0 of 1"]),
        ("--for gfx1100 --also libabsent.so", ["libabsent.so", "0 of 1"]),
    ]) {
        let run = dir.run(&pack(options));
        assert!(!run.out.contains(".hipcc-guard-") && !run.err.contains(".hipcc-guard-"), "{run}");
        run.says(1, &phrases);
        assert_eq!(dir.ok("ls -A dist"), "");
    }
    dir.write("dist/gfx1030.tar.zst", "old");
    dir.says(&pack("--for gfx1030 --for gfx1100"), 1, &["from an earlier run", "1 of 2 archives passed"]);
    assert_eq!(dir.ok("cat dist/gfx1030.tar.zst; cut -c65- dist/SHA256SUMS"), "old  gfx1100.tar.zst\n");

    for (line, status, phrase) in cases([
        (format!("{PACK} -o dist/one.zip"), 2, "{} in -o"),
        (format!("{PACK} -o 'dist/{{}}.7z'"), 2, "expected .tar.gz"),
        (format!("{PACK} -o 'app/dist/{{}}.zip'"), 2, "never changed"),
        (format!("{PACK} -o 'dist/{{}}.zip' --to ../lib"), 2, "--to must name"),
        (format!("ln -s ../rocm/lib/rocblas app; {PACK} -o 'dist/{{}}.zip'"), 1, "app/rocblas: this link leads out"),
    ]) {
        dir.says(&line, status, &[phrase]);
    }
}

#[test]
fn a_kill_leaves_nothing() {
    need!("clang++-22");
    let dir = with_build();
    for (signal, number) in [("TERM", 15), ("KILL", 9)] {
        let line = "exec hipcc-guard pack app --from rocm --level 22 --for gfx1100 -o dist/app.tar.zst &>/dev/null";
        let guard = dir.command(line).spawn().unwrap();
        eventually("it writes the archive", || !dir.ok("find dist -name 'app.tar.zst' || true").is_empty());
        dir.ok(&format!("kill -{signal} {}", guard.id()));
        assert_eq!(ending(guard).signal(), Some(number));
        eventually("all is gone", || dir.ok("ls -A dist").is_empty());
    }
}

#[test]
fn licences_are_found_as_rocm_therock_and_debian_lay_them_out() {
    need!("clang++-22");
    let dir = with_build();
    let libraries = [
        ("rocm/lib/libamdhip64.so.7", "rocm/share/doc/hip/LICENSE.md"),
        ("rocm/lib/libhsa-runtime64.so.1", "rocm/share/doc/hsa-runtime64/LICENSE.md"),
        ("rocm/lib/libgomp.so.1", "rocm/share/licenses/libgomp/EXCEPTION"),
        ("rocm/lib/rocm_sysdeps/lib/librocm_sysdeps_elf.so.1", "rocm/lib/rocm_sysdeps/share/licenses/libelf/COPYING"),
        ("system/usr/lib/x86_64-linux-gnu/libodd.so.3", "system/usr/share/doc/another-name/copyright"),
        ("system/usr/lib/x86_64-linux-gnu/libnuma.so.1", "system/usr/share/doc/libnuma1/copyright"),
    ];
    for (path, text) in libraries {
        library(&dir, path, "");
        dir.write(text, "See /usr/share/common-licenses/LGPL-2.1.\n");
    }
    dir.write("system/usr/share/common-licenses/LGPL-2.1", "the whole text");
    dir.write("system/var/lib/dpkg/info/another-name:amd64.list", "/.\n/lib/x86_64-linux-gnu/libodd.so.3\n");
    let names = libraries.map(|(path, _)| path.rsplit('/').next().unwrap()).join(",");
    dir.ok(&format!("{PACK} --from system/usr --also {names} -o '{{}}.tar.gz'"));
    let texts = "another-name/LGPL-2.1 another-name/copyright hip/LICENSE.md hsa-runtime64/LICENSE.md \
        libelf/COPYING libgomp/EXCEPTION libnuma1/LGPL-2.1 libnuma1/copyright rocblas/LICENSE.md\n";
    assert_eq!(dir.ok("tar -tf gfx1100.tar.gz | sed -n 's|^third-party-licenses/\\(.*/.\\)|\\1|p' | xargs"), texts);
}

#[test]
fn data_above_the_libraries_folder_moves_the_build_into_bin() {
    need!("clang++-22");
    let dir = with_build();
    library(&dir, "rocm/lib/libMIOpen.so.1", "");
    for gpu in ["gfx1100", "gfx90a"] {
        dir.write(&format!("rocm/share/miopen/db/{gpu}.kdb"), gpu);
    }
    dir.ok(&format!("{PACK} --also libMIOpen.so.1 -o '{{}}.tar.gz'"));
    let listed = dir.ok("tar -tf gfx1100.tar.gz | grep -E 'server|kdb|manifest'");
    assert_eq!(listed, "bin/server\nhipcc-guard-manifest.json\nshare/miopen/db/gfx1100.kdb\n");
}

#[test]
fn a_windows_build_is_packed_as_a_zip() {
    need!("clang++-22", "x86_64-w64-mingw32-gcc", "unzip");
    let dir = Dir::new();
    dir.write("main.c", "int hipInit(int); int main() { return hipInit(0); }\n");
    dir.write("hip.c", "__declspec(dllexport) int hipInit(int flags) { return flags; }\n");
    dir.write("sdk/share/doc/hip/LICENSE.txt", "terms");
    dir.ok("mkdir app sdk/bin; x86_64-w64-mingw32-gcc -shared hip.c -o sdk/bin/amdhip64_6.dll
        x86_64-w64-mingw32-gcc main.c sdk/bin/amdhip64_6.dll -o app/Server.exe; ln -s Server.exe app/alias.exe
        $CC22 $F --cuda-device-only -mcode-object-version=5 k.hip -o app/k.hsaco
        hipcc-guard pack app --from sdk --for gfx1100 -o app.zip");
    unpack(&dir, "app.zip");
    let files =
        "Server.exe alias.exe amdhip64_6.dll hipcc-guard-manifest.json k.hsaco third-party-licenses/hip/LICENSE.txt\n";
    assert_eq!(dir.ok("find out -type f -printf '%P\\n' | LC_ALL=C sort | xargs"), files);
    assert_eq!(dir.versions("out/k.hsaco"), [2]);
}

#[test]
fn archs_prints_each_member_once() {
    let listed = Dir::new().ok("hipcc-guard archs gfx1030,GFX110X-dgpu 'gfx1101;gfx90a:xnack-'");
    assert_eq!(listed, "gfx1030;gfx1100;gfx1101;gfx1102;gfx90a:xnack-\n");
}

#[test]
fn a_low_level_still_prunes_code_that_was_compressed_harder() {
    need!("clang++-22", "zstd");
    let dir = Dir::new();
    dir.ok("mkdir app rocm; hipcc-guard $CC22 $F --offload-arch=gfx1101 --offload-arch=gfx1102 -c k.hip
        cc -shared k.o runtime.c -o app/libk.so");
    let kept = "gfx90a,gfx1100,gfx1101";
    dir.ok(&format!("hipcc-guard shrink app/libk.so --level 1 --keep-arch {kept} -o small.so"));
    dir.ok(&format!("hipcc-guard pack app --from rocm --level 1 --for {kept} -o app.tar.zst"));
    dir.ok(&format!("hipcc-guard verify small.so app.tar.zst --require-arch {kept} --only-arch {kept}"));
}
