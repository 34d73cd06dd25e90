use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use crate::support::{Dir, FULL_DISK, cases, each, ending, eventually, killed_by};

/// The signal for a write past the limit on file size.
const SIGXFSZ: i32 = 25;

/// Keeps cc1 busy for minutes.
pub const SLOW: &str = "constexpr long spin() { long s = 0; for (long i = 0; i < 2000000000; i++) s += i; return s; }
#define VALUE spin()
static_assert(spin());
";

/// The processes that run in the test's folder with these words on their command line.
pub fn processes(dir: &Dir, words: &str) -> Vec<String> {
    let here = dir.path("").canonicalize().unwrap();
    let all = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().join("cwd").read_link().is_ok_and(|cwd| cwd == here));
    let has_words = |entry: &std::fs::DirEntry| {
        std::fs::read(entry.path().join("cmdline")).is_ok_and(|line| String::from_utf8_lossy(&line).contains(words))
    };
    all.filter(has_words).map(|entry| entry.file_name().into_string().unwrap()).collect()
}

#[test]
fn signals_end_cc1_too_and_show_as_themselves() {
    need!("clang++-22", "ccache");
    let dir = Dir::new();
    dir.write("common.h", SLOW);
    for (chain, signal, number) in
        cases([("", "TERM", 15), ("", "HUP", 1), ("", "KILL", 9), ("ccache", "TERM", 15), ("ccache", "KILL", 9)])
    {
        dir.write("k.o", "old");
        let guard = dir
            .command(&format!("exec hipcc-guard {chain} $CC22 $F -fconstexpr-steps=2000000000 -c k.hip -MD"))
            .spawn()
            .unwrap();
        eventually("cc1 runs", || !processes(&dir, "-emit-").is_empty());
        dir.ok(&format!("kill -{signal} {}", guard.id()));
        assert_eq!(ending(guard).signal(), Some(number), "{chain} {signal}");
        if signal == "KILL" {
            eventually("the watchdog has cleaned up", || processes(&dir, "").is_empty());
        }
        // The compile had not reached the old object, which is older than the edit and so no danger.
        assert_eq!((processes(&dir, "-cc1").len(), dir.text("k.o")), (0, "old".into()), "{chain} {signal}");
    }
}

#[test]
fn a_compilers_death_shows_as_that_and_takes_its_children() {
    let dir = Dir::new();
    dir.script(
        "clang++",
        "[[ $* == *-###* ]] && exit
        echo half >k.o
        (trap '' TERM; exec sleep 600) &
        kill -SEGV $$",
    );
    let status = ending(dir.command("exec hipcc-guard ./clang++ -c k.hip").spawn().unwrap());
    assert_eq!((status.signal(), processes(&dir, "sleep").len(), dir.has("k.o")), (Some(11), 0, false));
}

#[test]
fn a_signal_during_the_pass_alone_shows_too_and_removes_every_output() {
    let dir = Dir::new();
    dir.script(
        "clang++",
        "[[ $* == *-###* ]] && exit
        [[ $* == *' -M '* ]] && exec sleep 600
        touch a.o k.o",
    );
    let guard = dir.command("exec hipcc-guard ./clang++ -c a.cpp k.hip -MD").spawn().unwrap();
    eventually("only the pass runs", || {
        dir.has("k.o") && !processes(&dir, "sleep").is_empty() && processes(&dir, "bash").is_empty()
    });
    dir.ok(&format!("kill {}", guard.id()));
    assert_eq!((ending(guard).signal(), dir.has("a.o"), dir.has("k.o")), (Some(15), false, false));
}

#[test]
fn after_a_kill_at_any_moment_the_next_build_is_right() {
    need!("make");
    for clang in cases(each(&["clang-18/bin/clang++", "clang++-22"])) {
        let dir = Dir::new();
        dir.write(
            "Makefile",
            format!(
                "out/k.o: k.hip\n\techo $$$$ >pid; exec hipcc-guard {} $F -c $< -MD -o $@\n-include out/k.d\n",
                clang.replace('$', "$$")
            ),
        );
        dir.ok("mkdir out; make");
        for step in cases(0..12) {
            dir.write("gfx1100.h", format!("__attribute__((device, used)) char mark[] = \"step {step}\";\n"));
            dir.ok("rm pid; touch -d '1 minute ago' out/*");
            let make = dir.command("exec make").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            eventually("the guard starts", || std::fs::read(dir.path("pid")).is_ok_and(|text| text.ends_with(b"\n")));
            std::thread::sleep(Duration::from_millis(step * step * 3));
            // In turn the guard, and clang's driver.
            dir.run(if step % 2 == 0 { "kill -KILL $(<pid)" } else { "pkill -KILL -P $(<pid) clang" });
            ending(make);
            eventually("all is still", || processes(&dir, "").is_empty());
            dir.ok(&format!(
                "make
                hipcc-guard verify --deep out/k.o
                rm -rf code
                hipcc-guard extract out/k.o -o code
                grep -q 'step {step}' code/*"
            ));
            assert_eq!(dir.ok("ls -A out | grep -v 'tmp$'"), "k.d\nk.o\n");
        }
    }
}

/// Holds `plain.o`, an old `out/k.d`, and a `clang++` that needs no room on the disk. It lists 2,000 headers, and
/// gives `plain.o` the second name `out/k.o`.
fn with_compiler_that_needs_no_room() -> Dir {
    let dir = Dir::new();
    dir.ok("$CC22 $F -c k.hip -o plain.o; cp plain.o copy.o");
    dir.write("out/k.d", "old\n").script(
        "clang++",
        "[[ $* == *-###* ]] && exit
        [[ $* == *' -M '* ]] && exec echo hipcc-guard-pass: {1..2000}.h
        ln -f plain.o out/k.o",
    );
    dir
}

/// The files are as they were at the start, and with room on the disk the compile succeeds.
fn nothing_is_half_written(dir: &Dir) {
    dir.ok("cmp plain.o copy.o");
    assert_eq!(dir.ok("ls -A out"), "k.d\n");
    assert_eq!(dir.text("out/k.d"), "old\n");
    dir.quiet("hipcc-guard ./clang++ -c k.hip -MD -o out/k.o");
    assert_eq!(dir.versions("out/k.o"), [2]);
}

#[test]
fn a_full_disk_leaves_no_depfile_half_written() {
    need!("clang++-22");
    let dir = with_compiler_that_needs_no_room();
    let compile = "hipcc-guard --guard-compress=off ./clang++ -c k.hip -MD -o out/k.o";
    dir.says(&format!("{FULL_DISK}; {compile}"), 1, &["cannot write out/k.d"]);
    dir.says("hipcc-guard $CC22 $F -c k.hip -MD -MF /dev/full", 1, &["No space left"]);
    nothing_is_half_written(&dir);
}

#[test]
fn a_full_disk_leaves_no_object_half_compressed() {
    need!("clang++-22");
    let dir = with_compiler_that_needs_no_room();
    let cause = format!("cannot write {}", dir.path("out/k.o").display());
    dir.says(&format!("{FULL_DISK}; hipcc-guard ./clang++ -c k.hip -o out/k.o"), 1, &["out/k.o was removed", &cause]);
    nothing_is_half_written(&dir);
}

#[test]
fn a_full_disk_leaves_no_file_half_shrunk() {
    need!("clang++-22");
    let dir = with_compiler_that_needs_no_room();
    let cause = format!("cannot write {}", dir.path("plain.o").display());
    dir.says(&format!("{FULL_DISK}; hipcc-guard shrink plain.o --in-place"), 2, &[&cause]);
    dir.says("ulimit -f 1; hipcc-guard shrink plain.o -o out/small.o", killed_by(SIGXFSZ), &[]);
    nothing_is_half_written(&dir);
}

/// Not even root can write under /proc.
#[test]
fn unwritable_cache_and_temporary_folders_cost_nothing() {
    need!("clang++-22", "ccache");
    let dir = Dir::new();
    dir.script("clang++", "TMPDIR=$PWD/.tmp exec clang++-22 \"$@\"")
        .write("args", format!("-MD -D{}", "x".repeat(40_000)));
    for chain in cases(["", "ccache"]) {
        dir.ok("rm -rf out; mkdir out");
        dir.quiet(&format!(
            "HIPCC_GUARD_CACHE_DIR=/proc/x TMPDIR=/proc hipcc-guard {chain} ./clang++ $F -c k.hip @args -o out/k.o"
        ));
        assert_eq!((dir.versions("out/k.o"), dir.ok("ls -A out")), (vec![2], "k.d\nk.o\n".into()));
    }
}

#[test]
fn sixty_four_guards_share_one_empty_cache() {
    need!("clang++-22");
    let dir = Dir::new();
    let compile = "hipcc-guard $CC22 -nogpuinc -nogpulib --offload-arch=gfx1100 --cuda-device-only k.hip -MD";
    dir.quiet(&format!("mkdir out; seq 64 | xargs -P64 -I{{}} {compile} -o out/{{}}.hsaco"));
    assert_eq!(dir.versions("out"), [2; 64]);
    assert_eq!(dir.ok("grep -l gfx1100.h out/*.d | wc -l"), "64\n");
    assert_eq!(dir.ok("ls -A -I cores .guard | wc -l"), "1\n");
    assert_eq!(dir.ok("ls -A .tmp"), "");
}
