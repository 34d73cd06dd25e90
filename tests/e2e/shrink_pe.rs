//! `shrink` on the DLLs and static libraries of Windows.

use std::collections::BTreeSet;

use crate::support::{Dir, cases};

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

const LINK_DLL: &str = "lld-link-22 /dll /entry:entry /nodefaultlib /debug /release /lldmingw entry.o hip.lib";

/// Holds `in.dll`, which is linked from `a.o`, `b.o` and `c.o`, its runtime, and the shrunk `out.dll`.
fn with_dll() -> Dir {
    let mut dir = Dir::new();
    dir.set("F", "-nogpuinc -nogpulib --offload-arch=gfx1100,gfx90a -O2 --target=x86_64-pc-windows-msvc").objects("");
    dir.write("hip.c", WINDOWS_RUNTIME).write("entry.c", WINDOWS_ENTRY);
    dir.ok(&format!(
        "x86_64-w64-mingw32-gcc -shared hip.c -o amdhip64_6.dll -Wl,--out-implib,hip.lib
        clang-22 --target=x86_64-pc-windows-msvc -c entry.c
        {LINK_DLL} a.o b.o c.o /out:in.dll
        hipcc-guard shrink in.dll -o out.dll"
    ));
    dir
}

#[test]
fn a_shrunk_dll_hands_the_same_code_to_a_runtime_under_wine() {
    need!("clang++-22", "lld-link-22", "llvm-lib-22", "x86_64-w64-mingw32-gcc", "windows/env");
    let dir = with_dll();
    dir.write("load.c", "#include <windows.h>\nint main(int n, char **v) { return !LoadLibraryA(v[1]); }");
    dir.ok(&format!(
        "x86_64-w64-mingw32-gcc load.c -o load.exe
        llvm-lib-22 /out:in.lib a.o b.o c.o
        hipcc-guard shrink in.lib -o out.lib
        {LINK_DLL} /wholearchive:out.lib /out:relinked.dll"
    ));
    let sorted = |file: &str| dir.code(file).lines().map(String::from).collect::<BTreeSet<_>>();
    for (dll, version) in cases([("in.dll", 0), ("out.dll", 2), ("relinked.dll", 2)]) {
        dir.ok(&format!(
            ". $T/windows/env
            unset TMPDIR
            rm -f handed
            wine load.exe {dll} >/dev/null 2>&1"
        ));
        assert_eq!((dir.versions("handed"), sorted("handed")), (vec![version; 3], sorted("in.dll")));
    }
}

#[test]
fn a_shrunk_dll_is_smaller_and_still_names_its_pdb() {
    need!("clang++-22", "lld-link-22", "llvm-readobj-22", "x86_64-w64-mingw32-gcc");
    let dir = with_dll();
    assert!(dir.bytes("out.dll").len() + 16384 < dir.bytes("in.dll").len());
    let pdb = |dll: &str| dir.ok(&format!("llvm-readobj-22 --coff-debug-directory {dll} | grep PDB"));
    assert_eq!(pdb("out.dll"), pdb("in.dll"));
}

#[test]
fn data_after_the_last_section_is_refused_unless_it_is_gnu_lds_symbol_table() {
    need!("clang++-22", "lld-link-22", "x86_64-w64-mingw32-gcc");
    let dir = with_dll();
    dir.ok("cat in.dll hip.c >overlay.dll");
    dir.says("hipcc-guard shrink overlay.dll -o x.dll", 1, &["appended data"]);

    dir.ok("x86_64-w64-mingw32-ld -shared -e entry entry.o a.o b.o c.o hip.lib -o gnu.dll
        hipcc-guard shrink gnu.dll -o x.dll");
    assert_eq!(dir.code("x.dll"), dir.code("gnu.dll"));
}

#[test]
fn a_signed_dll_is_refused_unless_its_signature_may_be_dropped() {
    need!("clang++-22", "lld-link-22", "x86_64-w64-mingw32-gcc");
    let dir = with_dll();
    // A certificate is a block at the end, named by the fifth directory.
    let mut signed = dir.bytes("in.dll");
    let (entry, end) = (usize::from(signed[0x3C]) + 24 + 112 + 32, signed.len() as u32);
    signed[entry..entry + 8].copy_from_slice(&[end.to_le_bytes(), 16_u32.to_le_bytes()].concat());
    dir.write("signed.dll", [signed, vec![1; 16]].concat());

    dir.says("hipcc-guard shrink signed.dll -o x.dll", 1, &["Authenticode"]);
    dir.ok("hipcc-guard shrink signed.dll -o x.dll --drop-signature
        cmp x.dll out.dll");
}
