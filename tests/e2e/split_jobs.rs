//! How many parts of a split compile run at once, and how they end.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;

use crate::faults::{SLOW, processes};
use crate::split::{compiled, splitting, take_log};
use crate::support::{Dir, ending, eventually};

const FOUR_PARTS: &str = "./clang++ $F --offload-arch=gfx906 -c k.hip";
const SLOW_COMPILE: &str = "./clang++ $F -fconstexpr-steps=2000000000 -c k.hip -MD";

/// Holds each compile until this many have started, and a little longer, so that one too many would be seen.
/// The limit on the wait only keeps a failure from hanging.
fn hold_until_started(dir: &mut Dir, jobs: usize) {
    let wait = format!("until (($(grep -c 'start compile' $JOBS) >= {jobs} || SECONDS > 20)); do sleep 0.05; done");
    dir.set("HOOK", format!("{wait}; sleep 0.2"));
}

/// The most compilers, `-M` passes among them, that have run at once since the log was last taken.
fn most_at_once(dir: &Dir) -> usize {
    let (mut running, mut most) = (0, 0);
    for line in take_log(dir).lines() {
        running = if line.starts_with("start") { running + 1 } else { running - 1 };
        most = most.max(running);
    }
    most
}

/// A pipe of tokens, as a build tool keeps it.
struct Jobserver(File);

impl Jobserver {
    /// How make 4.4 and ninja name it, and how make 4.3 and cargo do. Each goes before a command.
    const STYLES: [&str; 2] = [
        "export MAKEFLAGS=\"-j3 --jobserver-auth=fifo:$PWD/tokens\";",
        "exec 3<tokens 4>tokens; export MAKEFLAGS='-j3 --jobserver-auth=3,4';",
    ];

    fn new(dir: &Dir, tokens: usize) -> Jobserver {
        dir.ok("rm -f tokens; mkfifo tokens");
        let mut pipe = File::options().read(true).write(true).open(dir.path("tokens")).unwrap();
        pipe.write_all(&b"+".repeat(tokens)).unwrap();
        Jobserver(pipe)
    }

    /// Empties the pipe, and counts what was in it.
    fn tokens_left(mut self) -> usize {
        self.0.write_all(b"\n").unwrap();
        BufReader::new(self.0).lines().next().unwrap().unwrap().len()
    }
}

#[test]
fn a_number_of_jobs_is_reached_and_not_passed() {
    need!("clang++-22");
    let mut dir = splitting();
    for jobs in [1, 3] {
        hold_until_started(&mut dir, jobs);
        dir.quiet(&format!("hipcc-guard --guard-jobs={jobs} {FOUR_PARTS} -MD"));
        assert_eq!(most_at_once(&dir), jobs);
    }
}

#[test]
fn each_further_job_takes_a_token_and_gives_it_back() {
    need!("clang++-22", "ccache");
    let mut dir = splitting();
    for style in Jobserver::STYLES {
        for (tokens, guard, jobs) in [(0, "--guard-jobs=4", 1), (2, "", 3), (3, "--guard-jobs=2", 2), (2, "ccache", 3)]
        {
            let jobserver = Jobserver::new(&dir, tokens);
            hold_until_started(&mut dir, jobs);
            dir.quiet(&format!("rm -rf .ccache/*; {style} hipcc-guard {guard} {FOUR_PARTS}"));
            assert_eq!((most_at_once(&dir), jobserver.tokens_left()), (jobs, tokens), "{style} {guard}");
        }
    }
}

#[test]
fn make_runs_no_more_compilers_than_it_was_told() {
    need!("clang++-22", "make");
    let mut dir = splitting();
    dir.write("Makefile", "%.o:\n\t+hipcc-guard ./clang++ $$F -c k.hip -MD -o $@\n");
    hold_until_started(&mut dir, 3);
    // make complains on stderr if a token is missing at its end.
    dir.quiet("make -j3 a.o b.o");
    assert_eq!((most_at_once(&dir), dir.versions("a.o b.o")), (3, vec![2, 2]));
}

#[test]
fn a_build_tool_without_a_jobserver_is_held_to_its_number_too() {
    need!("clang++-22", "make", "ninja", "ccache");
    let mut dir = splitting();
    dir.write("Makefile", "k.o:\n\thipcc-guard $(CACHE) ./clang++ $$F -c k.hip -MD\n");
    dir.write("build.ninja", "rule hip\n  command = hipcc-guard ./clang++ $$F -c k.hip -MD\nbuild k.o: hip\n");
    hold_until_started(&mut dir, 1);
    for build in ["make -j1", "make", "make -j1 CACHE=ccache", "ninja -j 1"] {
        dir.ok(&format!("rm -f k.o; {build}"));
        assert_eq!((most_at_once(&dir), dir.versions("k.o")), (1, vec![2]), "{build}");
    }
}

#[test]
fn no_job_is_added_when_memory_is_short() {
    need!("clang++-22", "unshare");
    let mut dir = splitting();
    for (megabytes, jobs) in [(2000, 1), (3500, 2)] {
        dir.write("meminfo", format!("MemTotal: 16000000 kB\nMemFree: 1000 kB\nMemAvailable: {megabytes}000 kB\n"));
        dir.script("short", &format!("mount --bind meminfo /proc/meminfo; exec hipcc-guard {FOUR_PARTS}"));
        let _jobserver = Jobserver::new(&dir, 3);
        hold_until_started(&mut dir, jobs);
        dir.quiet(&format!("{} unshare --map-root-user --mount ./short", Jobserver::STYLES[0]));
        assert_eq!(most_at_once(&dir), jobs, "{megabytes} MB");
    }
}

#[test]
fn without_a_jobserver_only_idle_cores_are_used() {
    need!("clang++-22", "taskset");
    let mut dir = splitting();
    let allowed = dir.ok("for core in $(seq 0 255); do taskset -c $core echo $core 2>/dev/null || true; done");
    let cores: Vec<_> = allowed.lines().take(std::thread::available_parallelism().unwrap().get().min(2)).collect();
    let guard = format!("taskset -c {} hipcc-guard", cores.join(","));
    hold_until_started(&mut dir, cores.len());
    dir.quiet(&format!("{guard} {FOUR_PARTS}"));
    assert_eq!(most_at_once(&dir), cores.len());

    // Another guard for each core keeps it busy, with a whole compile that waits to be let go.
    let hold = "HOOK='until [[ -e go ]] || ((SECONDS > 60)); do sleep 0.05; done' JOBS=others";
    let other = |core| format!("{hold} {guard} --guard-split=off ./clang++ $F -c k.hip -o {core}.o");
    let others: Vec<_> = cores.iter().map(|core| dir.command(&other(core)).spawn().unwrap()).collect();
    eventually("the others run", || dir.has("others") && dir.text("others").lines().count() == cores.len());
    hold_until_started(&mut dir, 1);
    dir.quiet(&format!("{guard} {FOUR_PARTS}; touch go"));
    assert!(others.into_iter().all(|other| ending(other).success()));
    assert_eq!(most_at_once(&dir), 1);
}

#[test]
fn one_failure_ends_the_rest() {
    need!("clang++-22");
    let mut dir = splitting();
    dir.write("common.h", format!("#ifdef __gfx90a__\n#error only here\n#define VALUE 1\n#else\n{SLOW}#endif\n"));
    hold_until_started(&mut dir, 3);
    for style in Jobserver::STYLES {
        let jobserver = Jobserver::new(&dir, 2);
        dir.says(&format!("{style} timeout 60 hipcc-guard {SLOW_COMPILE}"), 1, &["only here", "for gfx90a"]);
        assert_eq!((processes(&dir, "-cc1").len(), jobserver.tokens_left()), (0, 2), "{style}");
        assert_eq!(compiled(&dir), "gfx1100 gfx90a host");
        assert_eq!((dir.has("k.o"), dir.has("k.d"), dir.ok("ls -A .tmp")), (false, false, String::new()));
    }
    // What has not started never does.
    dir.write("common.h", "#error everywhere\n");
    dir.says("HOOK= hipcc-guard --guard-jobs=1 ./clang++ $F -c k.hip", 1, &["everywhere"]);
    assert_eq!(compiled(&dir), "gfx1100");
}

#[test]
fn signals_leave_no_output_file_or_process_and_lose_no_token() {
    need!("clang++-22", "ccache");
    let dir = splitting();
    dir.write("common.h", SLOW);
    for (cache, style) in ["", "ccache"].into_iter().zip(Jobserver::STYLES) {
        for (signal, number) in [("TERM", 15), ("KILL", 9)] {
            let jobserver = Jobserver::new(&dir, 2);
            let guard = dir.command(&format!("{style} exec hipcc-guard {cache} {SLOW_COMPILE}")).spawn().unwrap();
            eventually("every part runs", || dir.has("jobs") && dir.text("jobs").matches("start compile").count() == 3);
            eventually("cc1 runs", || !processes(&dir, "-emit-").is_empty());
            dir.ok(&format!("kill -{signal} {}", guard.id()));
            assert_eq!(ending(guard).signal(), Some(number), "{cache} {signal}");
            if signal == "TERM" {
                assert_eq!(processes(&dir, "-cc1").len(), 0, "{cache}");
            }
            eventually("all is still", || processes(&dir, "").is_empty());
            let left = dir.ok("rm jobs; find . -name 'k.[od]*' -o -path './.tmp/*'");
            assert_eq!((left, jobserver.tokens_left()), (String::new(), 2), "{cache} {signal}");
        }
    }
}
