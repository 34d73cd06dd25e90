use serde_json::json;

use crate::support::{Dir, bundles};

const ARCHS: &str = "gfx1100 gfx90a";

#[test]
fn linked_elf_files_shrink_and_survive_strip_and_patchelf() {
    need!("clang++-22", "ld.lld-22", "patchelf", "rocm/bin");
    let dir = Dir::new();
    dir.objects("-g");
    dir.ok("$CC22 $F -fgpu-rdc -c k.hip -o rdc.o");
    for link in [
        "cc -shared a.o b.o c.o -o in.so",
        "cc -shared a.o b.o c.o -o in.so -Wl,-z,pack-relative-relocs,--emit-relocs,-z,noseparate-code",
        "cc -shared a.o b.o c.o -o in.so -Wl,--build-id=none",
        "clang-22 -fuse-ld=lld -shared a.o b.o c.o -o in.so",
        "clang-22 -fuse-ld=lld -shared a.o b.o c.o -o in.so -Wl,-z,pack-relative-relocs,--build-id=none",
        "$CC22 $F -fgpu-rdc --hip-link -no-hip-rt -shared a.o b.o rdc.o -o in.so",
        "cc -shared a.o b.o c.o -o in.so; patchelf --set-rpath $(printf %05000d 0) in.so",
    ] {
        dir.ok(&format!(
            "{link}; chmod 751 in.so; cp in.so copy.so; hipcc-guard shrink in.so -o out.so; cmp in.so copy.so"
        ));
        assert!(dir.bytes("out.so").len() + 8192 <= dir.bytes("in.so").len(), "{link}");
        assert_eq!(dir.versions("out.so"), [2; 3], "{link}");
        let host = |file: &str| {
            dir.ok(&format!(
                "stat -c %a {file}; readelf -n -x .text -x .eh_frame {file}; nm {file} | grep -v ' __hip_fatbin'"
            ))
        };
        assert_eq!(host("out.so"), host("in.so"), "{link}");
        dir.ok("hipcc-guard shrink out.so -o again.so; cmp out.so again.so; hipcc-guard shrink in.so -j1 -o again.so; cmp out.so again.so");
        for later in [
            "true",
            "strip x.so",
            "patchelf --set-rpath $(printf %06000d 0) x.so; patchelf --add-needed libm.so.6 x.so",
        ] {
            // GNU strip breaks some files that patchelf has changed, shrunk or not.
            if !(link.contains("patchelf") && later.contains("strip")) {
                dir.quiet(&format!("cp out.so x.so; {later}"));
                assert_eq!(dir.loaded("x.so", ARCHS), dir.loaded("in.so", ARCHS), "{link}; {later}");
            }
        }
    }
}

#[test]
fn a_shrunk_program_runs_and_still_unwinds() {
    need!("clang++-22", "ld.lld-22");
    let dir = Dir::new();
    dir.objects("");
    dir.write("main.cpp", "int main() { try { throw 0; } catch (int status) { return status; } }")
        .ok("cc -c runtime.c; $CC22 -fPIC -c main.cpp");
    for flags in ["", "-no-pie", "-static", "-fuse-ld=lld", "-fuse-ld=lld -no-pie"] {
        dir.ok(&format!("$CC22 {flags} main.o runtime.o a.o b.o c.o -o program"));
        let before = (dir.bytes("program").len(), dir.code("program"));
        assert_eq!(
            dir.ok("hipcc-guard shrink program --in-place >/dev/null; ./program; strip program -o s; ./s"),
            "CCOB\n".repeat(6),
            "{flags}"
        );
        assert!(dir.bytes("program").len() < before.0 && dir.code("program") == before.1, "{flags}");
    }
}

/// A note, and a constructor that prints the owner and type of each note that its file's program headers lead to.
const OWN_NOTES: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
__asm__(".pushsection .note.mine,\"a\",@note; .balign 4; .long 5, 4, 42; .asciz \"mine\"; .balign 4; .long 1; .popsection");
static int list(struct dl_phdr_info *file, size_t size, void *unused) {
    Dl_info own;
    dladdr(list, &own);
    if ((size_t)file->dlpi_phdr - (size_t)own.dli_fbase > 4096) return 0;
    for (const Elf64_Phdr *entry = file->dlpi_phdr; entry < file->dlpi_phdr + file->dlpi_phnum; entry++)
        for (size_t at = 0; entry->p_type == PT_NOTE && at < entry->p_memsz;) {
            const Elf64_Nhdr *note = (void *)(file->dlpi_addr + entry->p_vaddr + at);
            if (note->n_type != NT_GNU_PROPERTY_TYPE_0) printf("%s %u\n", (const char *)(note + 1), note->n_type);
            at += sizeof *note + (note->n_namesz + 3 & ~3) + (note->n_descsz + 3 & ~3);
        }
    return 1;
}
__attribute__((constructor)) static void start(void) { dl_iterate_phdr(list, 0); }
int main(void) { return 0; }
"#;

#[test]
fn every_linkers_output_keeps_its_notes_also_through_strip_and_patchelf() {
    need!("clang++-22", "ld.gold", "ld.lld-22", "mold", "patchelf");
    let dir = Dir::new();
    dir.objects("");
    dir.write("notes.c", OWN_NOTES).ok("cc -fPIC -c notes.c runtime.c");
    for (linker, kind, notice) in [
        ("bfd", "-shared", "share the code's segment"),
        ("gold", "-shared", "no longer has a PT_PHDR"),
        ("lld", "-shared", ""),
        ("mold", "-shared", ""),
        ("bfd", "-pie", ""),
        ("gold", "-pie", ""),
        ("lld", "-pie", ""),
        ("mold", "-pie", ""),
        ("mold", "-no-pie", ""),
    ] {
        let link = format!("clang-22 -fuse-ld={linker} {kind} -Wl,--build-id notes.o runtime.o a.o b.o c.o -o in");
        let run = dir.run(&format!("{link}; hipcc-guard shrink in -o out")).ends_with(&[0]);
        assert!(run.err.contains(notice) && run.err.contains("notice: in: ") != notice.is_empty(), "{run}");
        assert!(dir.bytes("out").len() + 8192 <= dir.bytes("in").len(), "{link}");
        let start = if kind == "-shared" { "LD_PRELOAD=./x /bin/true" } else { "./x" };
        let before = dir.ok(&format!("cp in x; {start}")).replace("__CL", "CCOB");
        assert!(before.contains("mine 42\n") && before.contains("GNU 3\n"), "{link}: {before}");
        for later in ["true", "strip x"] {
            assert_eq!(dir.ok(&format!("cp out x; {later}; {start}")), before, "{link}; {later}");
        }
        let patched = dir.ok(&format!("cp out x; patchelf --set-rpath $(printf %06000d 0) x; {start}"));
        assert!(patched.matches("CCOB").count() == 3 && patched.contains("mine 42\n"), "{link}: {patched}");
    }
    // patchelf reads mold's .bss from the file, which only the GPU code made long enough.
    dir.write("long.s", ".section .hip_fatbin,\"a\"\n.zero 2000000\n.section .note.GNU-stack\n");
    dir.write("large.c", "char large[1000000];");
    dir.ok("cc -fuse-ld=mold -no-pie notes.o large.c runtime.o a.o b.o long.s -o x; hipcc-guard shrink x --in-place");
    assert!(dir.ok("patchelf --set-rpath /some/where x; ./x").ends_with("CCOB\nCCOB\n"));

    let cramped = "cc -shared -Wl,-z,noseparate-code notes.o a.o b.o -o in";
    dir.says(&format!("{cramped}; hipcc-guard shrink in -o out"), 1, &["no spare program header"]);
}

#[test]
fn appended_data_is_refused_and_a_debug_file_still_serves() {
    need!("clang++-22", "zip", "eu-strip", "eu-addr2line");
    let dir = Dir::new();
    dir.objects("");
    dir.write("main.c", "int main(void) { return 0; }").ok("cc -g main.c runtime.c a.o b.o c.o -o program");
    dir.ok("zip -q data.zip k.hip; cat program data.zip >both.exe; zip -qA both.exe; unzip -tq both.exe");
    dir.says("hipcc-guard shrink both.exe -o out", 1, &["appended data", "before the data is appended"]);
    assert!(!dir.has("out"));

    dir.ok("eu-strip program -f split.debug -o split");
    dir.says("hipcc-guard shrink split --in-place", 1, &["eu-unstrip could no longer", "split.debug"]);
    let out_of_sight = "mv split.debug away; hipcc-guard shrink split --in-place; mv away split.debug";
    dir.says(out_of_sight, 0, &["eu-unstrip can no longer", "before it is stripped"]);
    dir.ok("objcopy --only-keep-debug program gnu.debug; objcopy -g --add-gnu-debuglink gnu.debug program gnu
        hipcc-guard shrink gnu --in-place");
    let line_of_main = "-e split 0x$(nm program | awk '$3 == \"main\" { print $1 }')";
    for tool in ["addr2line", "eu-addr2line"] {
        assert!(dir.ok(&format!("{tool} {line_of_main}")).contains("main.c:1"), "{tool}");
    }
    // The order that the notice advises.
    dir.ok("hipcc-guard shrink program --in-place; eu-strip program -f split.debug -o split");
    assert_eq!(dir.ok("eu-unstrip split split.debug -o joined; chmod +x joined; ./joined"), "CCOB\n".repeat(3));
}

#[test]
fn objects_and_static_archives_still_link() {
    need!("clang++-22", "rocm/bin");
    let dir = Dir::new();
    dir.objects("");
    dir.ok("cc -c runtime.c; cc -shared a.o b.o c.o -o bare.so; ld -r a.o b.o -o a-long-name-for-two.o; ar rcs in.a a-long-name-for-two.o runtime.o c.o");
    dir.ok(
        "hipcc-guard shrink in.a -o out.a; cc -shared -Wl,-u,_Z1aPi,-u,_Z1cPi out.a -Wl,--exclude-libs,none -o out.so",
    );
    assert_eq!((dir.versions("out.so"), dir.code("out.so")), (vec![2; 3], dir.code("bare.so")));
    assert_eq!(dir.ok("nm -s out.a | grep ' in '"), dir.ok("nm -s in.a | grep ' in '"));
    dir.ok("hipcc-guard shrink a-long-name-for-two.o -o two.o; cc -shared two.o c.o -o out.so");
    assert_eq!(dir.loaded("out.so", ARCHS), dir.loaded("bare.so", ARCHS));
}

#[test]
fn compressed_input_is_converted_and_pruned() {
    need!("clang++-22", "clang-18/bin", "rocm/bin");
    let dir = Dir::new();
    for clang in ["$CC22", "$T/clang-18/bin/clang++"] {
        dir.ok(&format!("{clang} $F -cuid=k --cuda-device-only k.hip -o plain; {clang} $F -cuid=k --cuda-device-only --offload-compress k.hip -o in"));
        dir.ok("hipcc-guard shrink in -o out; hipcc-guard shrink in --keep-arch GFX90A -o one");
        assert_eq!(dir.versions("out one"), [2, 2]);
        assert_eq!(
            (dir.loaded("out", ARCHS), dir.loaded("one", "gfx90a")),
            (dir.loaded("plain", ARCHS), dir.loaded("plain", "gfx90a"))
        );
        assert_eq!(bundles(&dir.report("one")).next().unwrap()["archs"], json!(["gfx90a"]));
    }
    dir.ok("$CC22 -nogpuinc -nogpulib --offload-arch=gfx90a:xnack+,gfx90a:xnack-,gfx11-generic,gfx1030 --cuda-device-only k.hip -o many");
    dir.ok("hipcc-guard shrink many --keep-arch 'gfx1151;gfx90a:xnack+' --in-place");
    assert_eq!(bundles(&dir.report("many")).next().unwrap()["archs"], json!(["gfx11-generic", "gfx90a:xnack+"]));
}

#[test]
fn a_huge_bundle_comes_out_the_same_on_any_number_of_threads() {
    need!("clang-offload-bundler-22", "rocm/bin");
    let dir = Dir::new();
    dir.ok("seq 2500000 >code; clang-offload-bundler-22 --type=o --targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx90a --input=/dev/null --input=code --output=in");
    dir.ok("for j in 1 3; do hipcc-guard shrink in --level 2 -j$j -o out$j; done; cmp out1 out3");
    assert_eq!(dir.loaded("out3", "gfx90a"), dir.loaded("in", "gfx90a"));
}

#[test]
fn refusals_give_their_reason_and_no_output() {
    need!("clang++-22", "llvm-strip-22", "zip");
    let dir = Dir::new();
    dir.objects("");
    dir.ok("cc -shared a.o b.o -o in.so; cc -shared runtime.c -Wl,-soname,libamdhip64.so.5 -o hip5.so; cc -shared a.o b.o hip5.so -o old.so");
    dir.write(
        "inside.s",
        ".section .hip_fatbin,\"a\"\n.byte 0\nhere:\n.data\n.quad here - 100\n.section .note.GNU-stack\n",
    );
    for (make, reason) in [
        ("cp old.so x", "needs ROCm 6.2"),
        ("cp k.hip x", "no GPU code"),
        ("tar cf in.tar in.so; zip -q x.zip in.tar; mv x.zip x", "unpack the outer one first"),
        ("llvm-strip-22 --strip-sections in.so -o x", "section table is stripped"),
        ("cc -shared a.o inside.s b.o -o x", "middle of its GPU code"),
        ("cc -shared a.o b.o -Wl,--build-id=none,-z,noseparate-code -o x", "no spare program header"),
        ("mkdir -p META-INF; touch META-INF/A.RSA; zip -qr x.zip in.so META-INF; mv x.zip x", "--drop-signature"),
    ] {
        dir.says(&format!("rm -f x; {make}; hipcc-guard shrink x -o out"), 1, &[reason]);
        assert!(!dir.has("out"), "{make}");
    }
    assert!(!dir.ok("hipcc-guard shrink x -o unsigned --drop-signature; unzip -l unsigned").contains("A.RSA"));
    dir.says("hipcc-guard shrink in.so -o out --keep-arch gfx942", 1, &["would leave bundle 0 empty"]);
    dir.says("hipcc-guard shrink in.so -o out --dry-run", 0, &["forecast", "unknown"]);
    assert!(!dir.has("out"));
    dir.ok("hipcc-guard shrink old.so -o forced --allow-old-runtime; hipcc-guard shrink old.so -o pruned --no-compress --keep-arch gfx90a");
    assert_eq!(dir.versions("forced pruned"), [2, 2, 0, 0]);
    assert!(dir.bytes("pruned").len() < dir.bytes("old.so").len());
}

#[test]
fn a_shrunk_wheel_has_a_true_record_and_installs() {
    need!("clang++-22", "zip", "python/bin/pip");
    let dir = Dir::new();
    dir.write("w/demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        .write("w/demo/__init__.py", "");
    dir.write("w/demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n");
    dir.write(
        "w/demo-1.dist-info/RECORD",
        "demo/__init__.py,,\r\n\"demo/a,b.so\",sha256=old,1\r\ndemo-1.dist-info/RECORD,,\r\n",
    );
    dir.ok("$CC22 $F -c k.hip; cc -shared k.o -o w/demo/a,b.so; ln -s a,b.so w/demo/link; cd w; zip -qry ../demo-1-py3-none-any.whl .");
    let modes = "unzip -Z *.whl | awk '/^[-dl]r/ { print $1, $7, $8, $9 }'";
    let before = dir.ok(modes);
    dir.ok("hipcc-guard shrink *.whl --in-place; hipcc-guard shrink *.whl -o again; cmp again *.whl; $T/python/bin/pip install -q --no-index --target site *.whl");
    let hash = dir.ok(
        "sha256sum site/demo/a,b.so | cut -c1-64 | tr a-f A-F | basenc -d --base16 | basenc --base64url | tr -d '=\n'",
    );
    let row = format!("\r\n\"demo/a,b.so\",sha256={hash},{}\r\n", dir.bytes("site/demo/a,b.so").len());
    assert!(dir.ok("unzip -p *.whl '*/RECORD'").contains(&row));
    assert_eq!((dir.versions("site"), dir.ok(modes)), (vec![2], before));
}

/// Appends each bundle that it is handed to a file, at a multiple of 4096.
const WINDOWS_RUNTIME: &str = r#"
#include <stdio.h>
#include <string.h>
void *__hipRegisterFatBinary(const char **record) {
    const char *bundle = record[1];
    unsigned long long size = *(unsigned *)(bundle + 8), *entry = (void *)(bundle + 32);
    if (memcmp(bundle, "CCOB", 4))
        for (int n = bundle[24]; n--; entry = (void *)((char *)entry + 24 + entry[2])) size = entry[0] + entry[1];
    FILE *out = fopen("handed", "ab");
    fwrite(bundle, 1, size, out);
    while (size++ % 4096) fputc(0, out);
    fclose(out);
    return (void *)record;
}
void __hipRegisterFunction(void) {}
void __hipUnregisterFatBinary(void) {}
void __hipPopCallConfiguration(void) {}
void hipLaunchKernel(void) {}
"#;

/// With no C library, the DLL's entry point runs the constructors itself.
const WINDOWS_ENTRY: &str = r#"
typedef void (*constructor)(void);
__attribute__((section(".CRT$XCA"))) const constructor first = 0;
__attribute__((section(".CRT$XCZ"))) const constructor last = 0;
int atexit(constructor unused) { return 0; }
int entry(void *module, unsigned reason, void *reserved) {
    for (const constructor *volatile next = &first; reason == 1 && next != &last; next++)
        if (*next) (*next)();
    return 1;
}
"#;

#[test]
fn a_shrunk_dll_hands_the_same_code_to_a_runtime_under_wine() {
    need!("clang++-22", "lld-link-22", "llvm-lib-22", "x86_64-w64-mingw32-gcc", "windows/env");
    let mut dir = Dir::new();
    dir.set("F", "-nogpuinc -nogpulib --offload-arch=gfx1100,gfx90a -O2 --target=x86_64-pc-windows-msvc").objects("");
    dir.write("hip.c", WINDOWS_RUNTIME)
        .write("entry.c", WINDOWS_ENTRY)
        .write("load.c", "#include <windows.h>\nint main(int n, char **v) { return !LoadLibraryA(v[1]); }");
    dir.ok("x86_64-w64-mingw32-gcc -shared hip.c -o amdhip64_6.dll -Wl,--out-implib,hip.lib; x86_64-w64-mingw32-gcc load.c -o load.exe");
    dir.ok("clang-22 --target=x86_64-pc-windows-msvc -c entry.c; llvm-lib-22 /out:in.lib a.o b.o c.o; hipcc-guard shrink in.lib -o out.lib");
    let link = "lld-link-22 /dll /entry:entry /nodefaultlib /debug /release /lldmingw entry.o hip.lib";
    dir.ok(&format!("{link} a.o b.o c.o /out:in.dll; {link} /wholearchive:out.lib /out:relinked.dll; hipcc-guard shrink in.dll -o out.dll"));
    assert!(dir.bytes("out.dll").len() + 16384 < dir.bytes("in.dll").len());
    for (dll, version) in [("in.dll", 0), ("out.dll", 2), ("relinked.dll", 2)] {
        dir.ok(&format!(". $T/windows/env; unset TMPDIR; rm -f handed; wine load.exe {dll} >/dev/null 2>&1"));
        let sorted = |file: &str| dir.code(file).lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
        assert_eq!((dir.versions("handed"), sorted("handed")), (vec![version; 3], sorted("in.dll")), "{dll}");
    }
    assert_eq!(
        dir.ok("llvm-readobj-22 --coff-debug-directory out.dll | grep PDB"),
        dir.ok("llvm-readobj-22 --coff-debug-directory in.dll | grep PDB")
    );

    dir.says("cat in.dll hip.c >overlay.dll; hipcc-guard shrink overlay.dll -o x.dll", 1, &["appended data"]);
    // GNU ld puts a symbol table after the last section, which is no such data.
    dir.ok("x86_64-w64-mingw32-ld -shared -e entry entry.o a.o b.o c.o hip.lib -o gnu.dll; hipcc-guard shrink gnu.dll -o x.dll");
    assert_eq!(dir.code("x.dll"), dir.code("gnu.dll"));

    // A certificate is a block at the end, named by the fifth directory.
    let mut signed = dir.bytes("in.dll");
    let (entry, end) = (usize::from(signed[0x3C]) + 24 + 112 + 32, signed.len() as u32);
    signed[entry..entry + 8].copy_from_slice(&[end.to_le_bytes(), 16_u32.to_le_bytes()].concat());
    dir.write("signed.dll", [signed, vec![1; 16]].concat()).says(
        "hipcc-guard shrink signed.dll -o x.dll",
        1,
        &["Authenticode"],
    );
    dir.ok("hipcc-guard shrink signed.dll -o x.dll --drop-signature; cmp x.dll out.dll");
}

#[test]
fn the_shipped_libraries_load_the_same_after_shrinking() {
    need!("real/cyllama", "rocm/bin");
    let dir = Dir::new();
    dir.ok("cp $T/real/cyllama/*.libs/libggml-base* .; ln -s $T/real/cyllama/*.libs/libggml-hip* in.so; hipcc-guard shrink in.so --level 3 -o out.so");
    assert!(dir.bytes("out.so").len() <= 43_000_000);
    let loaded = dir.loaded("out.so", "gfx90a gfx942 gfx1100");
    assert_eq!((loaded.lines().count(), &loaded), (420, &dir.loaded("in.so", "gfx90a gfx942 gfx1100")));
    let dll = "$T/real/bnb-win/bitsandbytes/libbitsandbytes_rocm72.dll";
    dir.ok(&format!("hipcc-guard shrink {dll} --level 3 -o out.dll"));
    assert_eq!((dir.versions("out.dll"), dir.code("out.dll")), (vec![2, 2], dir.code(dll)));
}

#[test]
fn spirv_is_compressed_only_for_a_runtime_that_may_find_it() {
    need!("clang++-22", "clang-offload-bundler-22");
    let dir = Dir::new();
    // No SPIR-V translator is at hand, so the entry has clang's label and other contents.
    dir.ok("seq 20000 >code; clang-offload-bundler-22 -type=o -bundle-align=4096 -output=k.hipfb \
            -targets=host-x86_64-unknown-linux-gnu,hipv4-spirv64-amd-amdhsa--amdgcnspirv \
            -input=/dev/null -input=code
            $CC22 $F --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang k.hipfb -c k.hip
            for n in 6 7; do
                cc -shared -fPIC runtime.c -Wl,-soname,libamdhip64.so.$n -o hip$n.so; cc -shared k.o hip$n.so -o $n.so
            done");
    dir.says("hipcc-guard shrink 6.so -o out.so", 1, &["linked against ROCm 6", "SPIR-V needs ROCm 7.2"]);
    assert!(!dir.has("out.so"));
    for arguments in ["6.so --allow-old-runtime", "k.hipfb", "7.so"] {
        dir.says(&format!("hipcc-guard shrink {arguments} -o out.so"), 0, &["notice", "SPIR-V needs ROCm 7.2"]);
    }
    dir.says("hipcc-guard verify out.so --rocm 7.1", 1, &["unloadable-bundle", "needs ROCm 7.2"]);
    dir.ok("hipcc-guard verify out.so --rocm 7.2");
    assert!(!dir.run("hipcc-guard verify 7.so --rocm 7.1").out.contains("unloadable-bundle"));
}
