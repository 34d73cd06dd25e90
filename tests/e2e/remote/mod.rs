//! The parts of a compile on a Remote Execution server, through the real recc.

mod builds;
mod failures;
mod server;

use serde_json::{Value, json};

use self::server::with_server;
use crate::support::{Dir, ROCM_7, cases};

const REMOTE: &str = "hipcc-guard --guard-record=record recc";
const NOTICE: &str = "hipcc-guard: notice: HIP is compiled on this machine: ";
/// Reads HIP's headers and the device libraries, warns on each side, and has names and a date in its code.
const REAL: &str = r#"#include <hip/hip_runtime.h>
#include "inc/../inc/name.h"
__device__ const char *where = __FILE__ __DATE__;
__global__ void k(float *x) { int unused; *x = sinf(*x) + where[threadIdx.x] + name()[threadIdx.x]; }
"#;

/// The numbers of parts and of remote parts in the last line of the record.
#[track_caller]
fn parts(dir: &Dir) -> Value {
    let line: Value = serde_json::from_str(dir.text("record").lines().last().unwrap()).unwrap();
    json!([line["parts"], line["remote_parts"]])
}

/// Compiles with and without recc, and expects the same code, depfile and messages. Returns those of the former
/// that are the guard's notices about recc.
#[track_caller]
fn compare(dir: &Dir, flags: &str, command: &str) -> Vec<String> {
    let command = format!("{command} -cuid=1 -MD -MF out.d -c -o out.o");
    let here = dir
        .run(&format!("hipcc-guard --guard-split=on {flags} {command}; mv out.o here.o; mv out.d here.d"))
        .ends_with(&[0]);
    let sent = dir.run(&format!("{REMOTE} {flags} {command}")).ends_with(&[0]);
    let (notices, others): (Vec<&str>, Vec<&str>) = sent.err.lines().partition(|line| line.starts_with(NOTICE));
    assert_eq!((others, &sent.out), (here.err.lines().collect(), &here.out));
    dir.ok("diff out.d here.d; [[ -z $(ls .tmp) ]]");
    assert_eq!(dir.code("out.o"), dir.code("here.o"));
    notices.into_iter().map(|notice| notice[NOTICE.len()..].to_owned()).collect()
}

/// As [`compare`], and all of so many parts have run on the server, to the same bytes.
#[track_caller]
fn is_all_remote(dir: &Dir, flags: &str, command: &str, number: u64) {
    assert_eq!((compare(dir, flags, command), parts(dir)), (vec![], json!([number, number])));
    dir.ok("cmp out.o here.o");
}

#[test]
fn both_drivers_give_the_bytes_depfile_and_warnings_of_a_local_compile() {
    need!(ROCM_7);
    let (mut dir, _server) = with_server();
    dir.write("real.hip", REAL)
        .write("inc/name.h", "#pragma once\n__device__ inline const char *name() { return __FILE__; }");
    dir.set("SOURCE_DATE_EPOCH", "1000000000");
    let new = "$NEW_CLANG -resource-dir /usr/lib/llvm-22/lib/clang/22";
    for compiler in
        cases(["hipcc -O2 -g".to_owned(), format!("clang++-23 {new} -O2 -g"), format!("clang++-24 {new} -O3")])
    {
        let command = format!("{compiler} -Wall --offload-arch=gfx90a real.hip");
        is_all_remote(&dir, "", &command, 2);
        dir.ok(&format!("{command} -cuid=1 -c -o bare.o"));
        assert_eq!(dir.code("out.o"), dir.code("bare.o"));
    }
    for options in cases(["$CC22 --offload-new-driver -g", "$CC22 -foffload-lto", "clang++-24"]) {
        is_all_remote(&dir, "", &format!("{options} $F k.hip"), 3);
    }
    for clang in cases(["$CC22", "clang++-23"]) {
        is_all_remote(&dir, "", &format!("{clang} $F --cuda-device-only k.hip"), 2);
    }
}

#[test]
fn twins_are_not_sent_and_a_depfile_of_the_users_headers_is_the_local_one() {
    need!(ROCM_7);
    let (dir, _server) = with_server();
    let twins = "$CC22 -nogpuinc -nogpulib -O2 --offload-arch=gfx1030,gfx1031,gfx1032 k.hip";
    is_all_remote(&dir, "--guard-twins=on", twins, 2);
    dir.ok("mkdir system; mv gfx1100.h system");
    is_all_remote(&dir, "", "$CC22 $F -isystem system -MMD k.hip", 3);
    assert_eq!(dir.deps("out.d"), "common.h device.h host.h k.hip");
}

#[test]
fn paths_and_options_are_data_and_links_and_equal_files_keep_their_identity() {
    need!(ROCM_7);
    let (mut dir, _server) = with_server();
    // buildbox-casd gives each file an inode of its own. A job's first command stands in for a worker that does not.
    dir.script("cas/bin/env", "hardlink --quiet --content .; exec /usr/bin/env \"$@\"");
    dir.ok(r#"odd=$'a, b\'"$(touch ran)`touch ran` #;*\xff\xc3\xa9'; mkdir "$odd" deep deep/er; ln -s "$odd" odd
        echo 'const char *odd = __FILE__ TEXT;' >"$odd/odd.h"
        printf '#pragma once\nDEFINE;' | tee one.h two.h >/dev/null; ln one.h hard.h; ln -s one.h soft.h
        ln -s deep/er short; echo 'int up;' >deep/up.h; touch asked.h"#);
    dir.write(
        "k.hip",
        "#include <odd.h>\n#define DEFINE int one\n#include \"one.h\"\n#include \"hard.h\"\n#include \"soft.h\"\n\
         #undef DEFINE\n#define DEFINE int two\n#include \"two.h\"\n#include \"short/../up.h\"\n\
         #if __has_include(\"asked.h\") && !__has_include(\"absent.h\")\nint *use[] = {&one, &two, &up};\n#endif\n\
         __attribute__((device)) const char *on_gpu = __FILE__ TEXT;\n",
    );
    let temporary = dir.path(".tmp, too");
    dir.set("TMPDIR", temporary).ok("mkdir \"$TMPDIR\"");
    is_all_remote(&dir, "", r#"$CC22 $F -g -I"$PWD/$(readlink odd)" -DTEXT="\"'; touch ran; '\$(exit 1)\"" k.hip"#, 3);
    assert_eq!(dir.ok("find . -name ran"), "");
}

#[test]
fn only_what_the_compile_reads_leaves_the_machine_whatever_recc_is_set_up_to_send() {
    need!(ROCM_7);
    let (dir, _server) = with_server();
    dir.write("unread.h", "an unread secret").write("common.h", "#define VALUE 1 // a read header");
    // The address is only in the settings of the user's folder.
    dir.ok(
        "mkdir recc; printf 'server=%s\\npreserve_env=1\\ndeps_directory_override=.\\n' $RECC_SERVER >recc/recc.conf",
    );
    dir.quiet(&format!("env -u RECC_SERVER TOKEN='a secret variable' LANG=secret {REMOTE} $CC22 $F -c k.hip"));
    assert_eq!(parts(&dir), json!([3, 3]));
    dir.ok("grep -rqa 'a read header' cas; ! grep -rla -e secret -e \"$BIN\" cas");
}

#[test]
fn what_a_worker_could_get_wrong_stays_here_with_one_notice() {
    need!(ROCM_7);
    let (dir, _server) = with_server();
    dir.write("data", "four").write("list", "fun:none\n");
    dir.write("asm.h", "#ifndef __HIP_DEVICE_COMPILE__\nasm(\".incbin \\\"data\\\"\");\n#endif\n");
    dir.write("stamp.h", "const char *stamp = __TIMESTAMP__;");
    for (options, remote_parts, cause) in cases([
        ("-include asm.h", 2, "`.incbin`"),
        ("-include stamp.h", 0, "preprocesses the source differently"),
        ("-Xarch_host -fbasic-block-sections=list=/dev/null -frandomize-layout-seed-file=list", 0, "names list"),
        ("-fdiagnostics-absolute-paths", 0, "-fdiagnostics-absolute-paths"),
        ("-I$'new\\n line'", 0, "are not a compile and a link"),
        ("-save-temps", 0, "-save-temps"),
    ]) {
        let notices = compare(&dir, "", &format!("$CC22 $F {options} k.hip"));
        assert!(matches!(&notices[..], [only] if only.contains(cause)), "{notices:?}");
        assert_eq!(parts(&dir)[1], remote_parts);
    }
}

#[test]
fn other_commands_go_to_recc_as_they_are() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.script("bin/recc", "echo \"$*\" >>sent; exec \"$@\"");
    dir.quiet("hipcc-guard bin/recc cc -c runtime.c; hipcc-guard bin/recc $CC22 -xc -c runtime.c");
    assert_eq!(dir.text("sent"), "cc -c runtime.c\nclang++-22 -xc -c runtime.c\n");
    dir.says("hipcc-guard bin/recc $CC22 $F -fgpu-rdc -c k.hip; grep -c k.hip sent", 0, &["linked later", "1\n"]);
    dir.says("hipcc-guard explain bin/recc $CC22 $F -c k.hip", 0, &["part:", "each part runs on recc's server"]);
}

#[test]
fn clang_cl_on_linux_is_sent_but_for_a_part_with_codeview() {
    need!(ROCM_7);
    let (dir, _server) = with_server();
    let compile =
        "clang-cl-22 /clang:-nogpuinc /clang:-nogpulib --offload-arch=gfx1100 --offload-arch=gfx90a -cuid=1 /Brepro";
    for (options, remote_parts) in cases([("/O2", 3), ("/Z7", 2)]) {
        dir.ok(&format!("hipcc-guard {compile} {options} /c k.hip /Fohere.obj; {REMOTE} {compile} {options} /c k.hip"));
        assert_eq!((parts(&dir), dir.code("k.obj")), (json!([3, remote_parts]), dir.code("here.obj")));
    }
}
