//! `shrink` on linked ELF files, which must still load, run and be edited by other tools.

use crate::shrink::ARCHS;
use crate::support::Dir;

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
