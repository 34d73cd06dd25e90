//! One temporary folder for each test, and bash lines that run in it as a user would type them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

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

pub fn tools() -> PathBuf {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| Path::new(&env::var_os("HOME").unwrap()).join(".cache"), PathBuf::from);
    env::var_os("HIPCC_GUARD_TOOLS").map_or_else(|| cache.join("hipcc-guard-tools"), PathBuf::from)
}

/// A name with a slash is in the tools folder.
pub fn has(tool: &str) -> bool {
    let found = if tool.contains('/') { tools().join(tool).exists() } else { which::which(tool).is_ok() };
    if !found {
        assert!(env::var_os("CI").is_none(), "{tool} is missing; run scripts/setup test");
        // Not through eprintln, which the test harness would hide.
        let _ = writeln!(std::io::stderr(), "SKIPPED {}: {tool} is missing", thread::current().name().unwrap_or(""));
    }
    found
}

/// Those of the tools that are there, as bash words.
pub fn each(tools: &[&str]) -> Vec<String> {
    tools
        .iter()
        .filter(|tool| has(tool))
        .map(|tool| if tool.contains('/') { format!("$T/{tool}") } else { tool.to_string() })
        .collect()
}

/// clang 18, 19, 22 and 23. The last has no linker that reads its bitcode, which its new driver needs.
pub fn clangs() -> Vec<String> {
    let found = each(&["clang-18/bin/clang++", "clang++-19", "clang++-22", "clang-23/bin/clang++"]);
    found
        .into_iter()
        .map(|clang| {
            if clang.contains("23") { format!("{clang} --no-offload-new-driver -B/usr/lib/llvm-22/bin") } else { clang }
        })
        .collect()
}

pub struct Dir {
    folder: TempDir,
    variables: BTreeMap<String, OsString>,
}

#[derive(Debug, PartialEq)]
pub struct Run {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Dir {
    /// Holds `k.hip`, its headers and `runtime.c`. `$CC22` is clang 22 and `$F` the flags for two archs.
    pub fn new() -> Dir {
        let mut dir = Dir { folder: tempfile::tempdir().unwrap(), variables: BTreeMap::new() };
        let programs = Path::new(env!("CARGO_BIN_EXE_hipcc-guard")).parent().unwrap();
        dir.set("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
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

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-eo", "pipefail", "-c", line]).current_dir(self.folder.path());
        let steers = |name: &str| {
            ["HIP", "ROCM", "CCACHE", "GITHUB_", "CMAKE_", "MAKEFLAGS"].iter().any(|start| name.starts_with(start))
        };
        for (name, _) in env::vars_os().filter(|(name, _)| steers(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.envs(&self.variables);
        command
    }

    pub fn run(&self, line: &str) -> Run {
        let output = self.command(line).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Run { status: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }

    /// Its stdout.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let run = self.run(line);
        assert_eq!(run.status, 0, "{line}\n{}{}", run.out, run.err);
        run.out
    }

    /// It succeeds, and says nothing on stderr.
    #[track_caller]
    pub fn quiet(&self, line: &str) {
        let run = self.run(line);
        assert_eq!((run.status, &*run.err), (0, ""), "{line}");
    }

    /// It ends with this status, and says each of these things.
    #[track_caller]
    pub fn says(&self, line: &str, status: i32, phrases: &[&str]) {
        let run = self.run(line);
        let said = run.out + &run.err;
        assert!(
            run.status == status && phrases.iter().all(|phrase| said.contains(phrase)),
            "{line}\nstatus {}\n{said}",
            run.status
        );
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        let run = self.run(&format!("hipcc-guard verify --format json {arguments}"));
        serde_json::from_str(&run.out).unwrap_or_else(|_| panic!("{run:?}"))
    }

    /// The format version of each bundle, 0 for a plain one. Hashes and sizes must be true.
    #[track_caller]
    pub fn versions(&self, file: &str) -> Vec<u64> {
        let report = self.report(&format!("--deep {file}"));
        assert!(report["errors"] == serde_json::json!([]) && !rules(&report).contains(&"corrupt-bundle"), "{report:#}");
        bundles(&report).map(|bundle| bundle["version"].as_u64().unwrap_or(0)).collect()
    }

    /// What AMD's comgr unpacks from a library or bundle.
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
}

pub fn bundles(report: &Value) -> impl Iterator<Item = &Value> {
    report["files"].as_array().unwrap().iter().flat_map(|file| file["bundles"].as_array().unwrap())
}

pub fn rules(report: &Value) -> Vec<&str> {
    report["violations"].as_array().unwrap().iter().map(|violation| violation["rule"].as_str().unwrap()).collect()
}

/// Waits for something that is bound to happen. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, happened: impl Fn() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
