//! `verify --libs` against the real loader: for small releases, it fails exactly when the program does not start.

use crate::gather::library;
use crate::libraries::broken;
use crate::support::{Dir, cases};

/// Shell functions. `lib NAME OPTION...` makes `r/lib/libNAME.so.1`, whose function calls `$CALLS`. `program OPTION...`
/// makes `r/bin/main`, which calls `a_f`. `$NEW` and `$OLD` come before a RUNPATH and an RPATH.
const MAKE: &str = r#"
rm -rf r; mkdir -p r/{bin,lib}
NEW=-Wl,--enable-new-dtags,-rpath OLD=-Wl,--disable-new-dtags,-rpath
lib() {
    echo "int ${CALLS:-unused}(); int $1_f() { return ${CALLS:+$CALLS() + }0; } int $1_g;" |
        cc -shared -fPIC -xc - -xnone -Lr/lib -Wl,-soname,lib$1.so.1 -o r/lib/lib$1.so.1 "${@:2}"
}
program() {
    echo 'int a_f(); int main() { return a_f(); }' |
        cc -xc - -xnone -Lr/lib -Wl,-rpath-link,r/lib -l:liba.so.1 -o r/bin/main "$@"
}
chain() { lib b; CALLS=b_f lib a -l:libb.so.1 "$@"; }
whole() { chain $NEW,'$ORIGIN'; program $NEW,'$ORIGIN/../lib'; }
"#;

/// After `make`, the release is moved. It must start if and only if `phrase` is empty, and `verify` must agree.
#[track_caller]
fn agrees(dir: &Dir, make: &str, phrase: &str) {
    dir.ok(&format!("{MAKE} {make}; rm -rf moved; mv r moved; tar cf moved.tar moved"));
    assert_eq!(dir.run("moved/bin/main").status == 0, phrase.is_empty(), "the loader disagrees with the test");
    for release in ["moved", "moved.tar"] {
        let count = broken(dir, &format!("{release} --libs")).split_whitespace().count();
        assert_eq!(count, usize::from(!phrase.is_empty()), "{release}");
    }
    dir.says("hipcc-guard verify moved --libs", 1, &[phrase]);
}

#[test]
fn libraries_are_found_by_the_search_paths_in_their_order() {
    let dir = Dir::new();
    let unsearched = "will not look in moved/lib";
    for (make, phrase) in cases([
        ("whole", ""),
        ("chain; program", unsearched),
        ("chain $NEW,$PWD/r/lib; program $NEW,$PWD/r/lib", unsearched),
        ("chain; program $NEW,'$ORIGIN/../lib'", unsearched),
        ("chain; program $OLD,'${ORIGIN}/../lib'", ""),
        ("chain $NEW,/nowhere; program $OLD,'$ORIGIN/../lib'", unsearched),
        ("chain; program $NEW,'$ORIGIN/../lib' -Wl,--no-as-needed -l:libb.so.1", ""),
        ("whole; cp r/bin/main r/bin/rich; mv r/lib/libb.so.1 r/bin", "will not look in moved/bin"),
        ("chain $NEW,'$ORIGIN'; program $NEW,'$ORIGIN/link'; ln -s ../lib r/bin/link", ""),
        ("chain $NEW,'$ORIGIN'; program $NEW,'$ORIGIN'; ln -s ../lib/liba.so.1 r/bin", unsearched),
        ("chain $NEW,'$ORIGIN'; program $NEW,'$ORIGIN'; mv r/bin/main r/lib; ln -s ../lib/main r/bin", ""),
        ("chain $NEW,'$ORIGIN'; program $NEW,'$ORIGIN'; mv r/bin/main r/lib; ln r/lib/main r/bin", unsearched),
        ("chain $NEW,'$ORIGIN'; program $NEW,'$ORIGIN:$ORIGIN/../lib'; touch r/bin/liba.so.1", "which is empty"),
        ("whole; seq 100 >r/lib/libb.so.1", "which is not a library"),
        ("whole; chmod -x r/bin/main", "no permission to be run"),
        ("lib a; program $NEW,'$ORIGIN/../lib' -Wl,-I,/opt/glibc/ld.so", "asks for the loader /opt/glibc/ld.so"),
    ]) {
        agrees(&dir, make, phrase);
    }
}

#[test]
fn a_library_must_have_the_symbols_and_versions_that_are_taken_from_it() {
    need!("llvm-objcopy-22");
    let dir = Dir::new();
    dir.write("one.map", "ONE { b_*; };").write("two.map", "ONE { b_g; }; TWO { b_f; } ONE;");
    dir.write("late.map", "ONE { b_f; }; TWO { b_g; } ONE;");
    dir.write("underlinked.c", "int getpid(void); int a_h(void) { return getpid(); }");
    let built_with_two = "lib b -Wl,--version-script=two.map; CALLS=b_f lib a -l:libb.so.1 $NEW,'$ORIGIN'
        program $NEW,'$ORIGIN/../lib'";
    let no_sections = "for f in r/*/*; do llvm-objcopy-22 --strip-sections $f; done";
    for (make, phrase) in cases([
        (built_with_two.to_owned(), ""),
        (format!("{built_with_two}; {no_sections}"), ""),
        (format!("{built_with_two}; lib b -Wl,--version-script=one.map"), "needs version TWO from moved/lib/libb.so.1"),
        (format!("{built_with_two}; lib b -Wl,--version-script=late.map"), "needs b_f from"),
        (format!("{built_with_two}; lib b -Wl,--version-script=late.map; {no_sections}"), "needs b_f from"),
        ("whole; lib b -Db_f=renamed".to_owned(), "needs b_f from"),
        ("whole; lib a -Da_f=renamed".to_owned(), "needs a_f from"),
        // A library that is not linked with the C library still gets its symbols, with no version.
        ("whole; CALLS=b_f lib a underlinked.c -nostdlib -l:libb.so.1 $NEW,'$ORIGIN'".to_owned(), ""),
    ]) {
        agrees(&dir, &make, phrase);
    }
}

#[test]
fn a_library_of_another_major_version_does_not_pass_under_the_right_name() {
    let dir = Dir::new();
    dir.ok(&format!("{MAKE} whole; lib b -Wl,-soname,libb.so.2"));
    dir.says("hipcc-guard verify r --libs", 1, &["r/lib/libb.so.1 is libb.so.2, another version"]);
}

#[test]
fn a_launcher_may_put_a_folder_on_the_path() {
    let dir = Dir::new();
    dir.ok(&format!("{MAKE} chain; program; tar czf r.tgz r; LD_LIBRARY_PATH=r/lib r/bin/main"));
    for arguments in cases(["r --library-path lib", "r --library-path $PWD/r/lib/", "r.tgz --library-path r/lib"]) {
        assert_eq!(broken(&dir, &format!("--libs {arguments}")), "");
    }
    assert_eq!(broken(&dir, "--libs r.tgz --library-path lib"), "");
    assert_eq!(broken(&dir, "--libs r --library-path bin"), "missing-library");
    dir.says("hipcc-guard verify --libs r --library-path lbi", 2, &["lbi", "no such folder"]);
}

#[test]
fn a_new_cpp_runtime_must_be_shipped_and_loaded_first() {
    let dir = Dir::new();
    dir.write("new.map", "GLIBCXX_3.4.99 { b_*; };");
    dir.ok(&format!(
        "{MAKE} lib b -Wl,--version-script=new.map,-soname,libstdc++.so.6
        mv r/lib/{{libb.so.1,libstdc++.so.6}}
        CALLS=b_f lib a r/lib/libstdc++.so.6 $NEW,'$ORIGIN'
        program $NEW,'$ORIGIN/../lib'
        r/bin/main"
    ));
    assert_eq!(broken(&dir, "r --libs"), "");
    dir.says("rm r/lib/libstdc++.so.6; hipcc-guard verify r --libs", 1, &["GLIBCXX_3.4.99", "may be too old"]);
    assert_eq!(broken(&dir, "r --libs --system libstdc++.so.6"), "");
}

#[test]
fn the_runtime_needs_the_comgr_that_it_opens() {
    let dir = Dir::new();
    dir.write("texts.c", "const char *name = \"libamd_comgr.so.3\";");
    library(&dir, "r/libamdhip64.so.7", "-fPIC texts.c");
    library(&dir, "r/libamd_comgr.so.2", "");
    dir.says("hipcc-guard verify r --libs", 1, &["r/libamdhip64.so.7: it needs libamd_comgr.so.3"]);
    library(&dir, "r/libamd_comgr.so.3", "");
    assert_eq!(broken(&dir, "r --libs"), "");
}

#[test]
fn ggml_needs_its_back_ends_beside_the_program() {
    let dir = Dir::new();
    dir.write("ggml.c", "void ggml_backend_load_all(void) {}");
    for name in ["ggml-base.so.0", "ggml-cpu-x64.so", "ggml-hip.so"] {
        library(&dir, &format!("r/lib{name}"), "");
    }
    library(&dir, "r/libggml.so.0", "ggml.c r/libggml-base.so.0");
    dir.ok("echo 'void ggml_backend_load_all(void); int main() { ggml_backend_load_all(); }' |
        cc -xc - -xnone r/libggml.so.0 -Wl,-rpath,'$ORIGIN' -o r/main");
    let verify = "r --libs --require-arch gfx1100";
    assert_eq!(broken(&dir, verify), "");
    dir.says(&format!("mkdir r/lib; mv r/*hip.so r/lib; hipcc-guard verify {verify}"), 1, &["finds no ggml-hip"]);
    assert_eq!(broken(&dir, &format!("{verify} --library-path lib")), "");
    dir.says("rm r/*cpu*; hipcc-guard verify r --libs", 1, &["finds no ggml-cpu"]);
}

#[test]
fn a_wheel_is_judged_as_pip_installs_it() {
    need!("zip");
    let dir = Dir::new();
    dir.ok(&format!(
        "{MAKE} chain $NEW,'$ORIGIN/../p.libs'
        mkdir -p w/{{p.libs,p-1.data/platlib/p,p-1.dist-info}}
        mv r/lib/liba.so.1 w/p-1.data/platlib/p/a.so
        mv r/lib/libb.so.1 w/p.libs
        cd w/p-1.dist-info
        printf 'Name: p\\nVersion: 1\\n' >METADATA
        printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\n' >WHEEL
        touch RECORD"
    ));
    let wheel = "p-1-py3-none-any.whl";
    let install = format!(
        "rm -rf {wheel} site; (cd w; zip -qry ../{wheel} .); python3 -m pip install -q --no-index -t site {wheel}
        python3 -c 'import ctypes; ctypes.CDLL(\"site/p/a.so\")'"
    );
    dir.ok(&install);
    assert_eq!(broken(&dir, &format!("{wheel} --libs")), "");
    dir.ok("cd w/p.libs; mv libb.so.1{,.0}; ln -s libb.so.1.0 libb.so.1");
    dir.says(&install, 1, &["file too short"]);
    dir.says(&format!("hipcc-guard verify {wheel} --libs"), 1, &["which pip installs as a text file"]);
}

#[test]
fn a_dll_must_export_what_is_imported_from_it() {
    need!("clang-22", "lld-link-22");
    let dir = Dir::new();
    let functions = "cl() { echo \"$1\" | clang-22 --target=x86_64-pc-windows-msvc -c -xc - -o $2; }
        dll() { cl \"void $1(void) {}\" d.o; lld-link-22 /dll /noentry /export:$1 d.o /implib:d.lib /out:r/D.dll; }";
    dir.ok(&format!(
        "{functions}; mkdir r; dll new
        cl 'void new(void); int main(void) {{ new(); }}' main.o
        lld-link-22 /entry:main main.o d.lib /out:r/main.exe"
    ));
    assert_eq!(broken(&dir, "r --libs"), "");
    dir.says(&format!("{functions}; dll old; hipcc-guard verify r --libs"), 1, &["it needs new from r/D.dll"]);
    dir.says("mkdir r/lib; mv r/D.dll r/lib; hipcc-guard verify r --libs", 1, &["will not look in r/lib"]);
}
