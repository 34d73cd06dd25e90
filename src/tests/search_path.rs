//! Search paths, set in what the real linkers write. The results are run.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf as abi;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use tempfile::TempDir;

use super::bundles::plain;
use crate::binary::elf::search_path::with_search_path;
use crate::binary::elf::{Elf, Segment, grow_proof};
use crate::container::output_name::Wrapping;
use crate::container::shrink;
use crate::gpu::bundle::write::Zstd;
use crate::repack::ShrinkJob;
use crate::repack::options::ShrinkOptions;
use crate::support::progress::Progress;
use crate::support::span::{Span, Spool};
use crate::support::threads::Threads;

const LEAF: &str = "int leaf(void) { return 40; }";
const MIDDLE: &str = "int leaf(void); static __thread int one = 1; static int two = 2, *volatile pointer = &two;
    int middle(void) { return leaf() + one++ * *pointer; }";
/// It fails unless a function has one address, which in a program that is not PIE depends on the hash table.
const MAIN: &str = "#include <dlfcn.h>\n#include <stdio.h>\nint middle(void);
    int main(void) { void *volatile own = puts; printf(\"%d\", middle()); return own != dlsym(0, \"puts\"); }";
const VERSIONS: &str = "UNUSED {}; USED { global: middle; };";
/// The file `bundle` and a record that points to it.
const GPU_CODE: &str = r#"
    .section .hip_fatbin,"a"
    .balign 4096
    bundle: .incbin "bundle"
    .section .hipFatBinSegment,"aw"
    .balign 8
    .long 0x48495046, 1
    .quad bundle, 0
    .section .note.GNU-stack
"#;

/// A folder with the sources, and `lib/deep/libleaf.so`.
struct Project(TempDir);

impl Project {
    /// `None`, with a word about it, if a tool is missing.
    fn new(tools: &[&str]) -> Option<Project> {
        if let Some(missing) = tools.iter().find(|tool| which::which(tool).is_err()) {
            assert!(std::env::var_os("CI").is_none(), "{missing} is missing");
            eprintln!("SKIPPED: {missing} is missing");
            return None;
        }
        let project = Project(TempDir::new().unwrap());
        for (name, text) in [("leaf.c", LEAF), ("middle.c", MIDDLE), ("main.c", MAIN), ("versions", VERSIONS)] {
            fs::write(project.path(name), text).unwrap();
        }
        let bundle = plain(&[("gfx90a", vec![1; 20_000]), ("gfx1100", vec![2; 20_000])]);
        fs::write(project.path("bundle"), bundle).unwrap();
        fs::write(project.path("gpu.s"), GPU_CODE).unwrap();
        project.run("mkdir -p lib/deep; cc -shared -fPIC leaf.c -o lib/deep/libleaf.so; cc -fPIC -c middle.c");
        Some(project)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let shell = duct::cmd!("timeout", "120", "bash", "-ec", script).dir(self.0.path());
        let output = shell.stderr_to_stdout().stdout_capture().unchecked().run().unwrap();
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        assert!(output.status.success(), "{script}: {}: {text}", output.status);
        text
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    #[track_caller]
    fn set(&self, name: &str, search_path: &str) {
        fs::write(self.path(name), edited(&self.read(name), search_path).unwrap()).unwrap();
    }

    /// The bytes of a library that this command links.
    fn library(&self, command: &str) -> Vec<u8> {
        self.run(&format!("{command} -shared middle.o -Llib/deep -lleaf -o lib/libmiddle.so"));
        self.read("lib/libmiddle.so")
    }
}

fn edited(bytes: &[u8], search_path: &str) -> Result<Vec<u8>> {
    with_search_path(&bytes.to_vec().into(), search_path.as_bytes())?.to_vec()
}

fn shrunk(bytes: &[u8]) -> Vec<u8> {
    let options = ShrinkOptions::compressing(Zstd { level: 1, threads: 1 });
    let job = ShrinkJob { options: &options, threads: &Threads::new(1), spool: &Spool::default() };
    let input = shrink::open("input".to_owned(), bytes.to_vec().into()).unwrap();
    shrink::shrink_file(&input, Wrapping::AsFound, job, &Progress::hidden()).unwrap().data.unwrap().to_vec().unwrap()
}

fn parsed(bytes: &[u8]) -> Elf {
    Elf::read(&bytes.to_vec().into()).unwrap()
}

#[test]
fn every_linkers_output_takes_a_search_path_and_survives_strip_and_patchelf() {
    let Some(project) = Project::new(&["cc", "clang-22", "ld.gold", "ld.lld-22", "mold", "patchelf"]) else { return };
    project.run("cc -fPIE -c main.c -o pie.o; cc -fno-pic -c main.c -o no-pie.o");
    let long = format!("-Wl,-rpath,/{}", "long".repeat(50));
    for linker in ["bfd", "gold", "lld", "mold"] {
        // gold cannot pack relocations, and glibc refuses those that mold 1 has packed.
        let packed = if matches!(linker, "gold" | "mold") { "" } else { "-Wl,-z,pack-relative-relocs" };
        for (kind, flags) in [
            ("pie", "-Wl,--build-id"),
            ("no-pie", "-Wl,--build-id"),
            ("pie", &format!("-s -Wl,--build-id=none {packed}")),
            ("no-pie", "-Wl,-rpath,/a,--hash-style=sysv,--emit-relocs"),
            ("pie", &long),
        ] {
            eprintln!("{linker} {kind} {flags}");
            let link = format!("clang-22 -fuse-ld={linker} {flags}");
            project.library(&format!("{link} -Wl,--version-script=versions"));
            project
                .run(&format!("{link} -{kind} {kind}.o -Llib -lmiddle -Wl,--allow-shlib-undefined -o main; ! ./main"));
            let facts = "for file in main lib/libmiddle.so; do readelf -nW $file; nm -D $file; done";
            let before = project.run(facts);
            for prefix in ["", "/a/second/edit:"] {
                project.set("main", &format!("{prefix}$ORIGIN/lib"));
                project.set("lib/libmiddle.so", &format!("{prefix}$ORIGIN/deep"));
                assert_eq!(project.run(facts), before);
                for tool in ["true", "strip", "patchelf --add-rpath /$(printf %05000d 0)"] {
                    let script = format!("rm -rf x; mkdir x; cp -r main lib x; cd x; {tool} main lib/*.so; ./main");
                    assert_eq!(project.run(&script), "42", "{tool}");
                }
            }
        }
    }
}

#[test]
fn shrinking_and_setting_a_search_path_go_in_any_order() {
    let Some(project) = Project::new(&["cc", "clang-22", "ld.gold", "ld.lld-22", "mold", "patchelf"]) else { return };
    project.run("cc -fPIE -c main.c");
    for linker in ["bfd", "gold", "lld", "mold"] {
        let original = project.library(&format!("clang-22 -fuse-ld={linker} -Wl,--build-id gpu.s"));
        project.run("cc main.o -Llib -lmiddle -Wl,--allow-shlib-undefined,-rpath,lib -o main");
        let set = |bytes: &[u8]| edited(bytes, "$ORIGIN/deep").unwrap();
        for result in [set(&shrunk(&original)), shrunk(&set(&original))] {
            assert!(result.len() + 30_000 < original.len());
            let is_in_first_page = |row: &Segment| row.kind == abi::PT_NOTE && row.offset < 4096;
            assert!(parsed(&result).segments.iter().any(is_in_first_page), "{linker}");
            for tool in ["true", "strip", "patchelf --add-rpath /$(printf %05000d 0)"] {
                fs::write(project.path("lib/libmiddle.so"), &result).unwrap();
                assert_eq!(project.run(&format!("{tool} lib/libmiddle.so; ./main")), "42", "{linker}, {tool}");
            }
        }
    }
}

#[test]
fn a_note_needs_no_program_header() {
    let Some(project) = Project::new(&["cc"]) else { return };
    let mut library = project.library("cc -Wl,--build-id");
    let row = parsed(&library).segments.iter().position(|segment| segment.kind == abi::PT_NOTE).unwrap();
    library[64 + 56 * row..][..56].fill(0);
    fs::write(project.path("x.so"), library).unwrap();
    project.set("x.so", "$ORIGIN/lib/deep");
    assert_eq!(project.run("LD_PRELOAD=./x.so readelf -n x.so"), project.run("readelf -n lib/libmiddle.so"));
}

#[test]
fn what_patchelf_has_changed_takes_a_search_path() {
    let Some(project) = Project::new(&["cc", "patchelf"]) else { return };
    for kind in ["-pie", "-no-pie"] {
        project.library("cc");
        project.run(&format!(
            "cc {kind} main.c -Llib -lmiddle -Wl,--allow-shlib-undefined -o main
            patchelf --set-rpath /elsewhere main lib/libmiddle.so"
        ));
        project.set("main", "$ORIGIN/lib");
        project.set("lib/libmiddle.so", "$ORIGIN/deep");
        assert_eq!(project.run("./main"), "42");
    }
}

#[test]
fn only_an_old_style_path_keeps_its_tag_and_the_same_path_changes_nothing() {
    let Some(project) = Project::new(&["cc"]) else { return };
    for (flags, expected) in
        [("", "runpath"), ("-Wl,-rpath,/a", "runpath"), ("-Wl,-rpath,/a,--disable-new-dtags", "rpath")]
    {
        let original = project.library(&format!("cc -Wl,--enable-new-dtags {flags}"));
        project.set("lib/libmiddle.so", "$ORIGIN");
        let shown = project.run("readelf -d lib/libmiddle.so | grep -o 'Library r.*'");
        assert_eq!(shown, format!("Library {expected}: [$ORIGIN]\n"));
        let result = project.read("lib/libmiddle.so");
        assert!(edited(&original, "$ORIGIN").unwrap() == result && edited(&result, "$ORIGIN").unwrap() == result);
    }
}

#[test]
fn llds_dynamic_entries_stay_under_relro() {
    let Some(project) = Project::new(&["cc", "clang-22", "ld.lld-22"]) else { return };
    let original = project.library("clang-22 -fuse-ld=lld");
    let dynamic = |bytes: &[u8]| parsed(bytes).segments.into_iter().find(|segment| segment.kind == abi::PT_DYNAMIC);
    assert_eq!(dynamic(&edited(&original, "$ORIGIN").unwrap()), dynamic(&original));
}

#[test]
fn what_an_edit_could_break_is_refused() {
    let Some(project) = Project::new(&["cc"]) else { return };
    let refusal = |bytes: &[u8]| edited(bytes, "$ORIGIN").err().unwrap().to_string();
    assert!(refusal(&[&project.library("cc")[..], b"payload"].concat()).contains("appended data"));
    assert!(refusal(&project.read("middle.o")).contains("not linked dynamically"));
    project.run("cc -static-pie middle.o leaf.c -Wl,--defsym,main=middle -o static");
    assert!(refusal(&project.read("static")).contains("not linked dynamically"));
    for (owner, label, expected) in [("own", "", "section .note.x follows"), ("GNU", "mine:", "symbol mine points")] {
        let note = format!(".section .note.x,\"a\",@note\n.balign 4\n{label}.long 4, 0, 99\n.asciz \"{owner}\"\n");
        fs::write(project.path("note.s"), note).unwrap();
        let message = refusal(&project.library("cc -Wl,-z,noexecstack note.s"));
        assert!(message.contains(expected) && message.ends_with("-Wl,-rpath,'$ORIGIN'"), "{message}");
    }
}

#[test]
fn the_proof_objects_to_a_change_in_any_part() {
    let Some(project) = Project::new(&["cc"]) else { return };
    let original = project.library("cc -Wl,--build-id,--version-script=versions");
    let right = edited(&original, "$ORIGIN").unwrap();
    let old = Span::from(original);
    let passes = |bytes: Vec<u8>, path: &[u8]| grow_proof::prove(&old, &bytes.into(), Some(path)).is_ok();
    assert!(passes(right.clone(), b"$ORIGIN") && !passes(right.clone(), b"$ORIG"));

    let file = parsed(&right);
    let mut places: Vec<u64> = (0..64).collect();
    // Every field of a program header but the physical address, which no loader reads.
    let rows = (0..file.segments.len() as u64).map(|index| file.header.e_phoff.get(LE) + 56 * index);
    places.extend(rows.flat_map(|row| [0, 4, 8, 16, 33, 41, 48].map(|field| row + field)));
    for (index, section) in file.sections.iter().enumerate().filter(|(_, section)| section.has_bytes()) {
        places.extend([4, 8, 16, 24, 32, 40].map(|field| file.section_header_at(index) + field));
        match section.kind {
            abi::SHT_DYNAMIC => {
                let count = file.bytes_of(section).unwrap().to_vec().unwrap().chunks(16).position(|row| row == [0; 16]);
                let count = count.unwrap() as u64;
                places.extend((0..=2 * count).map(|word| section.offset + 8 * word));
            }
            _ => places.extend([section.offset, section.offset + section.size / 2, section.offset + section.size - 1]),
        }
    }
    places.retain(|&at| {
        let mut wrong = right.clone();
        wrong[at as usize] ^= 2;
        passes(wrong, b"$ORIGIN")
    });
    assert!(places.is_empty(), "{places:x?}");
}

#[test]
fn damaged_libraries_are_survived() {
    let Some(project) = Project::new(&["cc"]) else { return };
    let library = project.library("cc -Wl,--build-id,-z,noseparate-code gpu.s");
    let file = parsed(&library);
    let dynamic = file.sections.iter().find(|section| section.kind == abi::SHT_DYNAMIC).unwrap().offset as usize;
    let place =
        prop_oneof![0..0x300_usize, dynamic..dynamic + 0x200, file.section_header_at(0) as usize..library.len()];
    let damage = prop::collection::vec((place, 1..9_usize, prop_oneof![Just(0), Just(0xFF), any::<u8>()]), 1..4);
    let verdict = TestRunner::new(super::seeded(1000)).run(&damage, |damage| {
        let mut bytes = library.clone();
        for (at, len, byte) in damage {
            bytes[at..].iter_mut().take(len).for_each(|old| *old = byte);
        }
        crate::fuzz::rewrite(&bytes);
        Ok(())
    });
    verdict.unwrap();
}
