//! `shrink` on linked ELF files, which must still load, run and be edited by other tools.

use crate::shrink::ARCHS;
use crate::support::{Dir, cases};

#[test]
fn linked_elf_files_shrink_and_survive_strip_and_patchelf() {
    need!("clang++-22", "ld.gold", "ld.lld-22", "patchelf", "rocm/bin");
    let dir = Dir::new();
    dir.objects("-g");
    dir.ok("$CC22 $F -fgpu-rdc -c k.hip -o rdc.o");
    for link in cases([
        "cc -shared a.o b.o c.o -o in.so",
        "cc -shared a.o b.o c.o -o in.so -Wl,-z,pack-relative-relocs,--emit-relocs,-z,noseparate-code",
        "cc -shared a.o b.o c.o -o in.so -Wl,--build-id=none",
        "cc -shared a.o b.o c.o -o in.so -Wl,--build-id=none,-z,noseparate-code",
        "cc -fuse-ld=gold -shared a.o b.o c.o -o in.so",
        "clang-22 -fuse-ld=lld -shared a.o b.o c.o -o in.so",
        "clang-22 -fuse-ld=lld -shared a.o b.o c.o -o in.so -Wl,-z,pack-relative-relocs,--build-id=none",
        "$CC22 $F -fgpu-rdc --hip-link -no-hip-rt -shared a.o b.o rdc.o -o in.so",
        "cc -shared a.o b.o c.o -o in.so; patchelf --set-rpath $(printf %05000d 0) in.so",
    ]) {
        dir.ok(link);
        shrinks_into_a_new_file(&dir);
        keeps_its_mode_and_host_side(&dir);
        comes_out_the_same_again(&dir);
        loads_after(&dir, "true");
        // GNU strip breaks some files that patchelf has changed, shrunk or not.
        if !link.contains("patchelf") {
            loads_after(&dir, "strip x.so");
        }
        loads_after(&dir, "patchelf --set-rpath $(printf %06000d 0) x.so; patchelf --add-needed libm.so.6 x.so");
    }
}

/// Makes `out.so` from `in.so`, for the steps below.
fn shrinks_into_a_new_file(dir: &Dir) {
    dir.ok("chmod 751 in.so
        cp in.so copy.so
        hipcc-guard shrink in.so -o out.so
        cmp in.so copy.so");
    assert!(dir.bytes("out.so").len() + 8192 <= dir.bytes("in.so").len());
    assert_eq!(dir.versions("out.so"), [2; 3]);
}

fn keeps_its_mode_and_host_side(dir: &Dir) {
    let host = |file: &str| {
        dir.ok(&format!(
            "stat -c %a {file}
            readelf -n -x .text -x .eh_frame {file}
            nm {file} | grep -v ' __hip_fatbin'"
        ))
    };
    assert_eq!(host("out.so"), host("in.so"));
}

fn comes_out_the_same_again(dir: &Dir) {
    dir.ok("hipcc-guard shrink out.so -o again.so; cmp out.so again.so");
    dir.ok("hipcc-guard shrink in.so -j1 -o again.so; cmp out.so again.so");
}

/// `edit` changes `x.so`, a copy of the shrunk library.
fn loads_after(dir: &Dir, edit: &str) {
    dir.quiet(&format!("cp out.so x.so; {edit}"));
    assert_eq!(dir.loaded("x.so", ARCHS), dir.loaded("in.so", ARCHS), "{edit}");
}

#[test]
fn a_shrunk_program_runs_and_still_unwinds() {
    need!("clang++-22", "ld.lld-22");
    let dir = Dir::new();
    dir.objects("");
    dir.write("main.cpp", "int main() { try { throw 0; } catch (int status) { return status; } }");
    dir.ok("cc -c runtime.c; $CC22 -fPIC -c main.cpp");
    for flags in cases(["", "-no-pie", "-static", "-fuse-ld=lld", "-fuse-ld=lld -no-pie"]) {
        dir.ok(&format!("$CC22 {flags} main.o runtime.o a.o b.o c.o -o program"));
        let (size, code) = (dir.bytes("program").len(), dir.code("program"));
        dir.ok("hipcc-guard shrink program --in-place");
        assert_eq!(dir.ok("./program"), "CCOB\n".repeat(3));
        assert_eq!(dir.ok("strip program -o stripped; ./stripped"), "CCOB\n".repeat(3));
        assert!(dir.bytes("program").len() < size);
        assert_eq!(dir.code("program"), code);
    }
}

/// A note, and a constructor that prints the owner and type of each note that its file's program headers lead to.
const OWN_NOTES: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
__asm__(".pushsection .note.mine,\"a\",@note; .balign 4;"
        ".long 5, 4, 42; .asciz \"mine\"; .balign 4; .long 1; .popsection");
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

/// Holds `a.o`, `b.o`, `c.o`, `runtime.o`, and `notes.o` from [`OWN_NOTES`].
fn with_notes() -> Dir {
    let dir = Dir::new();
    dir.objects("");
    dir.write("notes.c", OWN_NOTES).ok("cc -fPIC -c notes.c runtime.c");
    dir
}

#[test]
fn every_linkers_output_keeps_its_notes_also_through_strip_and_patchelf() {
    need!("clang++-22", "ld.gold", "ld.lld-22", "mold", "patchelf");
    let dir = with_notes();
    for (linker, kind, notice) in cases([
        ("bfd", "-shared", "share the code's segment"),
        ("gold", "-shared", "no longer has a PT_PHDR"),
        ("lld", "-shared", ""),
        ("mold", "-shared", ""),
        ("bfd", "-pie", ""),
        ("gold", "-pie", ""),
        ("lld", "-pie", ""),
        ("mold", "-pie", ""),
        ("mold", "-no-pie", ""),
    ]) {
        dir.ok(&format!("clang-22 -fuse-ld={linker} {kind} -Wl,--build-id notes.o runtime.o a.o b.o c.o -o in"));
        let run = dir.run("hipcc-guard shrink in -o out").ends_with(&[0]);
        assert!(run.err.contains(notice) && run.err.contains("notice: in: ") != notice.is_empty(), "{run}");
        assert!(dir.bytes("out").len() + 8192 <= dir.bytes("in").len());

        let start = if kind == "-shared" { "LD_PRELOAD=./x /bin/true" } else { "./x" };
        let printed_after = |make_x: &str| dir.ok(&format!("{make_x}; {start}"));
        let before = printed_after("cp in x").replace("__CL", "CCOB");
        assert!(before.contains("mine 42\n") && before.contains("GNU 3\n"), "{before}");
        assert_eq!(printed_after("cp out x"), before);
        assert_eq!(printed_after("cp out x; strip x"), before);
        let patched = printed_after("cp out x; patchelf --set-rpath $(printf %06000d 0) x");
        assert!(patched.matches("CCOB").count() == 3 && patched.contains("mine 42\n"), "{patched}");
    }
}

/// gdb writes the core dump, because the kernel may be set to hand its own to a service. Both keep a file's first page.
#[test]
fn a_core_dump_has_the_build_id_of_a_shrunk_library() {
    need!("clang++-22", "ld.gold", "patchelf", "gdb", "eu-unstrip");
    let dir = Dir::new();
    dir.objects("");
    let id = "0123456789abcdef0123456789abcdef01234567";
    for flags in cases(["", "-Wl,--hash-style=both,-z,noseparate-code", "-fuse-ld=gold"]) {
        dir.ok(&format!("cc -shared -fPIC {flags} -Wl,--build-id=0x{id} runtime.c a.o b.o c.o -o in.so"));
        let run = dir.run("hipcc-guard shrink in.so -o out.so").ends_with(&[0]);
        assert!(dir.bytes("out.so").len() + 8192 <= dir.bytes("in.so").len());
        for edit in ["true", "strip x.so"] {
            let modules = dir.ok(&format!(
                "cp out.so x.so; {edit}
                gdb -nx -batch -ex 'set exec-wrapper env LD_PRELOAD=./x.so' -ex 'catch syscall exit_group' \\
                    -ex run -ex 'gcore dump' /bin/true >log 2>&1
                rm x.so
                eu-unstrip -n --core dump"
            ));
            assert!(modules.contains(id), "{edit}: {modules}");
        }
        assert!(!run.err.contains("notice: in.so"), "{run}");
    }
}

#[test]
fn a_library_does_not_grow_for_a_program_header() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.objects("");
    dir.ok("seq -f 'int name%g;' 50000 >many.c
        cc -shared -fPIC -Wl,--build-id many.c a.o b.o -o in.so
        hipcc-guard shrink in.so -o out.so");
    assert_eq!(dir.bytes("out.so").len(), dir.bytes("in.so").len());
    assert_eq!(dir.versions("out.so"), [2; 2]);
    assert_eq!(dir.ok("readelf -l out.so"), dir.ok("readelf -l in.so"));
}

/// patchelf reads mold's .bss from the file, which only the GPU code made long enough.
#[test]
fn molds_program_with_a_large_bss_survives_patchelf() {
    need!("clang++-22", "mold", "patchelf");
    let dir = with_notes();
    dir.write("long.s", ".section .hip_fatbin,\"a\"\n.zero 2000000\n.section .note.GNU-stack\n");
    dir.write("large.c", "char large[1000000];");
    dir.ok("cc -fuse-ld=mold -no-pie notes.o large.c runtime.o a.o b.o long.s -o x
        hipcc-guard shrink x --in-place
        patchelf --set-rpath /some/where x");
    assert!(dir.ok("./x").ends_with("CCOB\nCCOB\n"));
}

#[test]
fn a_library_with_no_other_place_for_its_notes_is_refused() {
    need!("clang++-22");
    let dir = with_notes();
    dir.ok("cc -shared -Wl,-z,noseparate-code notes.o a.o b.o -o in");
    dir.says("hipcc-guard shrink in -o out", 1, &["no spare program header"]);
}

/// Holds `program`, which has three plain bundles and debug information for `main.c`.
fn with_program() -> Dir {
    let dir = Dir::new();
    dir.objects("");
    dir.write("main.c", "int main(void) { return 0; }").ok("cc -g main.c runtime.c a.o b.o c.o -o program");
    dir
}

#[test]
fn a_program_with_appended_data_is_refused() {
    need!("clang++-22", "zip");
    let dir = with_program();
    dir.ok("zip -q data.zip k.hip
        cat program data.zip >both.exe
        zip -qA both.exe
        unzip -tq both.exe");
    dir.says("hipcc-guard shrink both.exe -o out", 1, &["appended data", "before the data is appended"]);
    assert!(!dir.has("out"));
}

#[test]
fn eu_strips_debug_file_stops_a_shrink_that_sees_it_and_otherwise_still_gives_lines() {
    need!("clang++-22", "eu-strip", "eu-addr2line");
    let dir = with_program();
    dir.ok("eu-strip program -f split.debug -o split");
    dir.says("hipcc-guard shrink split --in-place", 1, &["eu-unstrip could no longer", "split.debug"]);

    dir.ok("mv split.debug away");
    dir.says("hipcc-guard shrink split --in-place", 0, &["eu-unstrip can no longer", "before it is stripped"]);
    dir.ok("mv away split.debug");
    let line_of_main = "-e split 0x$(nm program | awk '$3 == \"main\" { print $1 }')";
    for tool in ["addr2line", "eu-addr2line"] {
        assert!(dir.ok(&format!("{tool} {line_of_main}")).contains("main.c:1"), "{tool}");
    }
}

#[test]
fn objcopys_debug_file_stops_no_shrink() {
    need!("clang++-22");
    with_program().ok("objcopy --only-keep-debug program gnu.debug
        objcopy -g --add-gnu-debuglink gnu.debug program gnu
        hipcc-guard shrink gnu --in-place");
}

/// This is the order that the notice about eu-unstrip advises.
#[test]
fn a_program_that_is_shrunk_before_it_is_stripped_can_be_joined_again() {
    need!("clang++-22", "eu-strip");
    let dir = with_program();
    dir.ok("hipcc-guard shrink program --in-place
        eu-strip program -f split.debug -o split
        eu-unstrip split split.debug -o joined
        chmod +x joined");
    assert_eq!(dir.ok("./joined"), "CCOB\n".repeat(3));
}
