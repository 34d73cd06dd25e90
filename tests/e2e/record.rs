//! `--guard-record` and `stats`, and the messages for small slips.

use serde_json::{Value, json};

use crate::support::{Dir, each};

pub fn lines(dir: &Dir, file: &str) -> Vec<Value> {
    dir.text(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// These fields of each line.
fn fields(dir: &Dir, file: &str, names: &[&str]) -> Vec<Value> {
    lines(dir, file).iter().map(|line| names.iter().map(|name| line[name].clone()).collect()).collect()
}

#[test]
fn each_command_gets_one_true_line() {
    need!("clang++-22");
    let mut dir = Dir::new();
    dir.set("HIPCC_GUARD_RECORD", dir.path("r"));
    dir.ok("$CC22 $F -c k.hip -o bare.o; mkdir sub
        hipcc-guard $CC22 $F -c k.hip -MMD
        hipcc-guard env -i -C sub PATH=$PATH $CC22 $F --cuda-device-only ../k.hip -MMD -o k.hsaco
        hipcc-guard --guard-compress=off $CC22 $F -c k.hip -MMD -o plain.o
        hipcc-guard $CC22 $F -fgpu-rdc -DNAME=other -c k.hip -o rdc.o
        hipcc-guard $CC22 $F -fgpu-rdc --hip-link -no-hip-rt -shared rdc.o k.o -o lib.so
        hipcc-guard cc -c runtime.c; hipcc-guard $CC22 --version
        ! hipcc-guard $CC22 $F -c k.hip -DVALUE= -Werror 2>/dev/null");
    let expected = json!([
        ["hip-compile", "guarded", null, 2],
        ["hip-compile", "guarded", null, 3],
        ["hip-compile", "guarded", "the guard's compress setting is off", 2],
        ["hip-compile", "passed-on", "with -fgpu-rdc the link writes the bundle", null],
        ["device-link", "guarded", null, null],
        ["other", "passed-on", "it compiles no HIP source", null],
        ["other", "passed-on", "the command only asks the compiler a question", null],
        ["hip-compile", "failed", null, null],
    ]);
    assert_eq!(Value::from(fields(&dir, "r", &["kind", "outcome", "reason", "headers_gained"])), expected);

    let size = |file: &str, index: usize, field: &str| dir.report(file)["files"][0]["bundles"][index][field].clone();
    let sizes = fields(&dir, "r", &["code_before", "code_after"]);
    assert_eq!(sizes[0], json!([size("k.o", 0, "unpacked_size"), size("k.o", 0, "stored_size")]));
    assert_eq!(sizes[2][0], sizes[2][1]);
    // The link has two bundles, and wrote one of them.
    let both = size("lib.so", 0, "stored_size").as_u64().unwrap() + size("lib.so", 1, "stored_size").as_u64().unwrap();
    assert_eq!(sizes[4][1].as_u64().unwrap() + sizes[0][1].as_u64().unwrap(), both);

    let said = ["3  HIP compiles guarded", "1    of them not compressed", "1  commands failed", "gained 7 headers"];
    dir.says("hipcc-guard stats r", 0, &said);
    let stats = |make: &str| dir.ok(&format!("{make} >copy; hipcc-guard stats copy --format json"));
    assert_eq!(stats("sed '1s/^/\\xef\\xbb\\xbf/; s/$/\\r/' r"), stats("cat r"));
    assert_eq!(stats("iconv -t UTF-16 r"), stats("cat r"));
    dir.says("head -c -9 r >cut; hipcc-guard stats cut", 2, &["line 8", "3  HIP compiles guarded"]);
    dir.says("sed -n 6p r >none; hipcc-guard stats none", 0, &["no HIP compile reached the guard"]);
    dir.says("hipcc-guard --guard-record=no/where cc -c runtime.c", 0, &["missing from the record"]);
    assert_eq!(dir.ok("ls -A .tmp"), "");
}

#[test]
fn caches_and_parts_are_counted_in_their_commands_line() {
    need!("clang++-22");
    for ccache in each(&["ccache", "recent/bin/ccache"]) {
        let dir = Dir::new();
        let compile = format!("hipcc-guard --guard-record=r {ccache} $CC22 $F -c k.hip -MD");
        dir.ok(&format!(
            "{compile}
            {compile}
            {compile} --guard-split=on
            {compile} --guard-split=on --offload-arch=gfx906"
        ));
        let expected = json!([["miss", 0, 0], ["hit", 0, 0], ["miss", 3, 0], ["miss", 4, 3]]);
        assert_eq!(Value::from(fields(&dir, "r", &["cache", "parts", "cached_parts"])), expected, "{ccache}");
        dir.says("hipcc-guard stats r", 0, &["split, into 7 parts, 3 from a cache", "1    of them served by a cache"]);
    }
}

#[test]
fn time_and_memory_are_recorded_and_summed_up() {
    need!("clang++-22", "ccache");
    let dir = Dir::new();
    let compile = "hipcc-guard --guard-record=r --guard-split=on ccache $CC22 $F -c k.hip -MD";
    dir.ok(&format!("{compile}; {compile}; hipcc-guard --guard-record=r cc -c runtime.c"));
    let [miss, hit, forwarded] = &lines(&dir, "r")[..] else { panic!("{}", dir.text("r")) };
    let number = |value: &Value| value.as_f64().unwrap();
    let of_gpus = number(&miss["gpu_seconds"]["gfx1100"]) + number(&miss["gpu_seconds"]["gfx90a"]);
    assert!(of_gpus > 0.0 && of_gpus <= number(&miss["cpu_seconds"]) && number(&miss["wall_seconds"]) > 0.0, "{miss}");
    // No clang is this small, and no guard this large.
    assert!((30e6..3e9).contains(&number(&miss["peak_memory"])), "{miss}");
    let in_all = number(&hit["cache_saved_seconds"]) + number(&hit["cpu_seconds"]);
    assert!(in_all + 0.002 >= number(&miss["cpu_seconds"]) && miss["cache_saved_seconds"].is_null(), "{hit}");
    assert!(forwarded["wall_seconds"].is_null(), "{forwarded}");
    dir.says("hipcc-guard stats r", 0, &["The slowest and the largest", "k.o", "gfx90a", "ccache saved "]);
}

#[test]
fn the_slowest_and_the_largest_are_named_and_a_record_without_times_still_opens() {
    let dir = Dir::new();
    let line = |name: usize, more: &str| {
        format!(r#"{{"schema":1,"kind":"hip-compile","outcome":"guarded","folder":"/b","outputs":["{name}.o"]{more}}}"#)
    };
    let timed = |name: usize| line(name, &format!(r#","wall_seconds":{},"peak_memory":{}"#, name * 7 % 10, 100 - name));
    let old =
        line(10, r#","cache":"hit","parts":0,"cached_parts":0,"code_before":9,"code_after":5,"headers_gained":null"#);
    dir.write("r", Vec::from_iter((0..10).map(timed).chain([old])).join("\n"));
    let stats: Value = serde_json::from_str(&dir.ok("hipcc-guard stats r --format json")).unwrap();
    let names = |list: &str| Vec::from_iter(stats[list].as_array().unwrap().iter().map(|unit| unit["output"].clone()));
    assert_eq!(names("slowest"), ["/b/7.o", "/b/4.o", "/b/1.o", "/b/8.o", "/b/5.o"]);
    assert_eq!(names("most_memory"), ["/b/0.o", "/b/1.o", "/b/2.o", "/b/3.o", "/b/4.o"]);
    assert_eq!((names("most_code"), &stats["guarded"]), (vec![json!("/b/10.o")], &json!(11)));
    dir.says("hipcc-guard stats r", 0, &["What ccache saved in 1 compile is not known"]);
}

#[test]
fn the_record_survives_64_guards_at_once() {
    let dir = Dir::new();
    // Each waits at a gate, so that all write together. The long names make lines that a pipe would not keep whole.
    dir.ok("mkfifo gate; exec 9<>gate; long=$(printf 'n%.0s' {1..9000})
        for n in {1..64}; do { read -ru9; hipcc-guard --guard-record=r true -c x.c -o $n$long; } & done
        printf '\\n%.0s' {1..64} >&9; wait");
    let mut outputs: Vec<String> = lines(&dir, "r").iter().map(|line| line["outputs"][0].to_string()).collect();
    outputs.sort();
    outputs.dedup();
    assert_eq!(outputs.len(), 64);
}

#[test]
fn slips_get_a_message_that_helps() {
    need!("clang++-22");
    let dir = Dir::new();
    dir.says("hipcc-guard verfy build --deep", 2, &["did you mean `hipcc-guard verify`"]);
    dir.says("hipcc-guard shrnik k.o -o x", 2, &["did you mean `hipcc-guard shrink`"]);
    dir.says("hipcc-guard no-such-compiler -c x.c", 2, &["cannot run 'no-such-compiler'"]);
    for setting in ["/tmp/Guard.log", "verbose"] {
        dir.says(&format!("HIPCC_GUARD_LOG={setting} hipcc-guard true"), 0, &[setting, "is ignored", "--guard-record"]);
    }
    dir.quiet("hipcc-guard --guard-log=OFF true; hipcc-guard --guard-log=hipcc_guard::cli=debug true");
    dir.says("hip-guard --guard-compiler=$CC22 $F --genco k.hip", 1, &["--genco needs hipcc", "--cuda-device-only"]);
}
