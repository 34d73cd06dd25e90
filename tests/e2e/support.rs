//! One temporary folder for each test, and bash lines that run in it as a user would type them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{env, fmt, fs, thread};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::common::BUILT_GUARD;
pub use crate::common::{REPOSITORY, ROCM_7, System, has, tools};

/// No line takes this many seconds. The limit only keeps a failure from hanging.
const TIME_LIMIT: &str = "1200";

/// For the commands after it, a limit on the size of files stops a write part of the way, just as a full disk does.
pub const FULL_DISK: &str = "trap '' XFSZ; ulimit -f 1";

/// Needs no ROCm. `NAME` keeps the kernels of several units apart.
const KERNEL: &str = r#"
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
#include "common.h"
#ifdef __HIP_DEVICE_COMPILE__
#include "device.h"
#else
#include "host.h"
#endif
#ifdef __gfx1100__
#include "gfx1100.h"
#endif
#ifndef NAME
#define NAME kernel
#endif
__attribute__((global)) void NAME(int *out) { *out = VALUE; }
"#;

/// Enough of a runtime for a program to link. It prints the first bytes of each bundle it is given.
const RUNTIME: &str = r#"
int printf(const char *, ...);
void *__hipRegisterFatBinary(const char **record) { printf("%.4s\n", record[1]); return (void *)record; }
void __hipRegisterFunction(void) {}
void __hipUnregisterFatBinary(void) {}
void __hipPopCallConfiguration(void) {}
void hipLaunchKernel(void) {}
"#;

/// Leaves the test, aloud, if a program or a part of the tools folder is missing. In CI it fails.
macro_rules! need {
    ($($tool:expr),+) => {
        $(if !crate::support::has(&$tool) { return; })+
    };
}

/// Those of the tools that are there, as bash words.
pub fn each(tools: &[&str]) -> Vec<String> {
    tools
        .iter()
        .filter(|tool| has(tool))
        .map(|tool| if tool.contains('/') { format!("$T/{tool}") } else { tool.to_string() })
        .collect()
}

/// The cases of a loop, each printed as it begins. The harness shows that for a failed test: the last one is at fault.
pub fn cases<Case: fmt::Debug>(all: impl IntoIterator<Item = Case>) -> impl Iterator<Item = Case> {
    all.into_iter().inspect(|case| println!("case: {case:?}"))
}

/// clang 18, 19, 22, 23 and 24, each with a folder from which it can be run.
pub fn clangs() -> Vec<(Dir, String)> {
    let on_host = each(&["clang-18/bin/clang++", "clang++-19", "clang++-22"]);
    let mut clangs: Vec<_> = on_host.into_iter().map(|clang| (Dir::new(), clang)).collect();
    if has(ROCM_7) {
        clangs.extend(["clang++-23", "clang++-24"].map(|clang| (Dir::in_rocm_7(), clang.to_owned())));
    }
    clangs
}

pub struct Dir {
    folder: TempDir,
    variables: BTreeMap<String, OsString>,
    system: System,
}

/// Goes before a bash line, and notes in `$STEPS_FILE` which command failed and which one that kept from running.
/// To see the latter it takes over from `set -e`, and ends the shell just before the next command.
const TRACE: &str = r#"
set -E
note_failure() {
    failure=$? statuses=("${PIPESTATUS[@]}")
    echo "failed:  ${statuses[1]+... | }$BASH_COMMAND (status ${statuses[*]})" >>"$STEPS_FILE"
}
stop_before_next() { echo "not run: $BASH_COMMAND" >>"$STEPS_FILE"; exit $failure; }
trap 'note_failure; if ((BASH_SUBSHELL == 0)); then set +e -T; trap stop_before_next DEBUG; fi' ERR
"#;

/// How a bash line ended.
pub struct Run {
    line: String,
    /// As bash gives it: see [`killed_by`].
    pub status: i32,
    pub out: String,
    pub err: String,
    /// What [`TRACE`] noted.
    steps: String,
}

/// The status of a command that a signal ended.
pub fn killed_by(signal: i32) -> i32 {
    128 + signal
}

impl Run {
    /// The line got as far as its last command, and that ended with one of these statuses.
    #[track_caller]
    pub fn ends_with(self, statuses: &[i32]) -> Run {
        assert!(statuses.contains(&self.status), "expected a status in {statuses:?}\n{self}");
        assert!(!self.steps.contains("not run: "), "expected only the last command to fail\n{self}");
        self
    }

    /// Its last command ended with this status, and it said each of these things, on either stream.
    #[track_caller]
    pub fn says(self, status: i32, phrases: &[&str]) {
        let was_said = |phrase: &str| self.out.contains(phrase) || self.err.contains(phrase);
        let missing: Vec<_> = phrases.iter().filter(|phrase| !was_said(phrase)).collect();
        assert!(missing.is_empty(), "expected status {status}, and these missing phrases: {missing:?}\n{self}");
        self.ends_with(&[status]);
    }

    /// All that a user sees of it, to compare with another run.
    pub fn seen(&self) -> (i32, &str, &str) {
        (self.status, &self.out, &self.err)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Run { line, status, out, err, steps } = self;
        write!(formatter, "line:    {line}\n{steps}status:  {status}\n--- stdout\n{out}--- stderr\n{err}")
    }
}

impl Dir {
    /// Holds `k.hip`, its headers and `runtime.c`. `$CC22` is clang 22 and `$F` the flags for two archs.
    pub fn new() -> Dir {
        Dir::of(System::Host)
    }

    /// The same, for commands that run in the [ROCm 7 tree](ROCM_7). `$NEW_CLANG` is the flags with which clang 23
    /// and 24 find its device libraries.
    pub fn in_rocm_7() -> Dir {
        let mut dir = Dir::of(System::Rocm7);
        dir.set("NEW_CLANG", "--rocm-device-lib-path=/usr/lib/llvm-22/lib/clang/22/amdgcn/bitcode");
        dir
    }

    fn of(system: System) -> Dir {
        let mut dir = Dir { folder: tempfile::tempdir().unwrap(), variables: BTreeMap::new(), system };
        let programs = Path::new(BUILT_GUARD).parent().unwrap();
        let search_path = if system == System::Host { env::var("PATH").unwrap() } else { "/usr/bin:/usr/sbin".into() };
        dir.set("PATH", format!("{}:{search_path}", programs.display()));
        dir.set("BIN", programs).set("T", tools()).set("REPO", REPOSITORY).set("CC22", "clang++-22");
        dir.set("F", "-nogpuinc -nogpulib --offload-arch=gfx1100 --offload-arch=gfx90a -O2 -fPIC");
        for (variable, name) in [("HIPCC_GUARD_CACHE_DIR", ".guard"), ("CCACHE_DIR", ".ccache"), ("TMPDIR", ".tmp")] {
            fs::create_dir(dir.path(name)).unwrap();
            dir.set(variable, dir.path(name));
        }
        dir.write("k.hip", KERNEL).write("runtime.c", RUNTIME).write("common.h", "#define VALUE 1\n");
        dir.write("device.h", "// device\n").write("host.h", "// host\n").write("gfx1100.h", "// gfx1100\n");
        // ccache does not trust files that are this new.
        dir.ok("touch -d '1 hour ago' *");
        dir
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) -> &mut Dir {
        self.variables.insert(name.to_owned(), value.into());
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Dir {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// A stand-in program, for what no real one shows.
    pub fn script(&self, name: &str, body: &str) -> &Dir {
        // Copied by a child: a file that this process had open for writing may be "busy" in another's fork.
        self.write(".script", format!("#!/bin/bash\n{body}\n"));
        fs::set_permissions(self.path(".script"), fs::Permissions::from_mode(0o755)).unwrap();
        self.ok(&format!("install -D .script '{name}'"));
        self
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.bytes(name)).into_owned()
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    /// The caller must see to it that the line ends.
    pub fn command(&self, line: &str) -> Command {
        self.program("bash", &["-eo", "pipefail", "-c", line])
    }

    fn program(&self, name: &str, args: &[&str]) -> Command {
        let mut command = self.system.command(name, &[&env::temp_dir()]);
        command.args(args).current_dir(self.folder.path());
        let steers = |name: &str| {
            let starts = [
                "HIP",
                "ROCM",
                "CCACHE",
                "SCCACHE",
                "GITHUB_",
                "CMAKE_",
                "MAKEFLAGS",
                "RECC_",
                "RUSTC_WORKSPACE_WRAPPER",
            ];
            starts.iter().any(|start| name.starts_with(start))
        };
        for (name, _) in env::vars_os().filter(|(name, _)| steers(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.envs(&self.variables);
        command
    }

    /// Runs a line up to its first failing command. The caller must check the status.
    pub fn run(&self, line: &str) -> Run {
        let steps = NamedTempFile::new().unwrap();
        let traced = format!("{TRACE} {line}");
        let mut command = self.program("timeout", &["-k10", TIME_LIMIT, "bash", "-eo", "pipefail", "-c", &traced]);
        let output = command.env("STEPS_FILE", steps.path()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Run {
            line: line.to_owned(),
            status: output.status.code().unwrap_or_else(|| killed_by(output.status.signal().unwrap())),
            out: text(&output.stdout),
            err: text(&output.stderr),
            steps: text(&fs::read(steps.path()).unwrap()),
        }
    }

    /// It succeeds. Returns its stdout.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ends_with(&[0]).out
    }

    /// It succeeds, and says nothing on stderr.
    #[track_caller]
    pub fn quiet(&self, line: &str) {
        let run = self.run(line).ends_with(&[0]);
        assert!(run.err.is_empty(), "expected nothing on stderr\n{run}");
    }

    /// Its last command ends with this status, and the line says each of these things.
    #[track_caller]
    pub fn says(&self, line: &str, status: i32, phrases: &[&str]) {
        self.run(line).says(status, phrases);
    }

    /// The JSON report of `verify`, whose status must agree with it.
    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        let run = self.run(&format!("hipcc-guard verify --format json {arguments}"));
        let report: Value = match serde_json::from_str(&run.out) {
            Ok(report) => report,
            Err(error) => panic!("expected JSON: {error}\n{run}"),
        };
        run.ends_with(if report["ok"] == true { &[0] } else { &[1, 2] });
        report
    }

    /// The format version of each bundle, 0 for a plain one. Hashes and sizes must be true.
    #[track_caller]
    pub fn versions(&self, file: &str) -> Vec<u64> {
        let report = self.report(file);
        assert!(report["errors"] == serde_json::json!([]) && !rules(&report).contains(&"corrupt-bundle"), "{report:#}");
        bundles(&report).map(|bundle| bundle["version"].as_u64().unwrap_or(0)).collect()
    }

    /// Runs a program with AMD's own runtime on an emulated GPU, such as `gfx1100`. Needs `fake-gpu/fake-gpu.so`.
    ///
    /// `command` is one program and its arguments, after any `NAME=value`. It must not start a compiler, since the
    /// preloaded library brings an LLVM of its own. The time limit only keeps a failure from hanging.
    pub fn on_gpu(&self, gpu: &str, command: &str) -> Run {
        let libraries = match self.system {
            System::Host => "LD_PRELOAD=$T/fake-gpu/fake-gpu.so LD_LIBRARY_PATH=$T/rocm/lib",
            System::Rocm7 => "LD_PRELOAD=/opt/fake-gpu/fake-gpu.so",
        };
        self.run(&format!("timeout 300 env FAKE_GPU={gpu} {libraries} {command}"))
    }

    /// The command, a build of `probe.hip`, gets the right answers on this GPU from the code for it.
    #[track_caller]
    pub fn runs_probe(&self, gpu: &str, command: &str) {
        self.on_gpu(gpu, command).says(0, &[&format!("ran {gpu}\n")]);
    }

    /// The runtime loads every kernel of a library. Returns their number and a digest of their attributes, as a line.
    #[track_caller]
    pub fn loads_all_kernels(&self, gpu: &str, library: &str) -> String {
        let folder = if self.system == System::Host { "$T" } else { "/opt" };
        self.on_gpu(gpu, &format!("{folder}/fake-gpu/load-all ./{library}")).ends_with(&[0]).out
    }

    /// A digest of each code object that AMD's comgr unpacks from a library or bundle.
    #[track_caller]
    pub fn loaded(&self, file: &str, archs: &str) -> String {
        self.ok(&format!("$T/rocm/bin/hip-load {file} {archs}"))
    }

    /// A digest of each code object, in order.
    #[track_caller]
    pub fn code(&self, file: &str) -> String {
        self.ok(&format!("rm -rf .code; hipcc-guard extract {file} -o .code | xargs -d '\\n' md5sum | cut -c1-32"))
    }

    /// The prerequisites of a depfile's first rule that are in this folder, sorted.
    #[track_caller]
    pub fn deps(&self, depfile: &str) -> String {
        let text = self.text(depfile).replace("\\\n", " ");
        let mut names: Vec<_> = text
            .lines()
            .next()
            .unwrap()
            .split_once(':')
            .unwrap()
            .1
            .split_whitespace()
            .filter(|name| !name.starts_with('/'))
            .collect();
        names.sort_unstable();
        names.join(" ")
    }

    /// Compiles `a.o`, `b.o` and `c.o` without the guard, each with a kernel of its own.
    pub fn objects(&self, flags: &str) {
        self.ok(&format!("for n in a b c; do $CC22 $F {flags} -cuid=$n -DNAME=$n -c k.hip -o $n.o; done"));
    }

    /// Makes `hip5.so`. What is linked against it imports the runtime of ROCm 5, which loads no compressed bundle.
    pub fn rocm_5_runtime(&self) {
        self.ok("cc -shared runtime.c -Wl,-soname,libamdhip64.so.5 -o hip5.so");
    }

    /// Writes the file from which clang learns the HIP version of the ROCm in the folder `rocm`.
    pub fn hip_version(&self, major: u32, minor: u32) {
        let version = format!("HIP_VERSION_MAJOR={major}\nHIP_VERSION_MINOR={minor}\nHIP_VERSION_PATCH=1\n");
        self.write("rocm/share/hip/version", version);
    }
}

pub fn bundles(report: &Value) -> impl Iterator<Item = &Value> {
    report["files"].as_array().unwrap().iter().flat_map(|file| file["bundles"].as_array().unwrap())
}

pub fn rules(report: &Value) -> Vec<&str> {
    report["violations"].as_array().unwrap().iter().map(|violation| violation["rule"].as_str().unwrap()).collect()
}

/// Waits for something that is bound to happen. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The status of a process that is bound to end.
#[track_caller]
pub fn ending(mut process: Child) -> ExitStatus {
    eventually("the process has ended", || process.try_wait().unwrap().is_some());
    process.wait().unwrap()
}

#[test]
fn a_failure_names_its_command_and_ends_the_line() {
    let dir = Dir::new();
    for line in [
        "true; ls missing; touch after",
        "ls missing; (touch after)",
        "(ls missing; true); touch after",
        "f() { ls missing; touch after; }; f",
    ] {
        let run = dir.run(line);
        assert!(run.status == 2 && run.steps.starts_with("failed:  ls missing ") && !dir.has("after"), "{run}");
    }
}

#[test]
#[should_panic(expected = "expected only the last command to fail")]
fn an_earlier_commands_failure_does_not_satisfy_says() {
    Dir::new().says("ls missing; ls missing", 2, &["missing"]);
}
