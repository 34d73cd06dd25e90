//! Links the programs statically against glibc, so that they start faster.
//!
//! The guard starts once for each compiler call. With nothing to do it should add at most half of the time that ccache
//! adds, and only a static link does (`forwarding` in docs/benchmarks.md). `HIPCC_GUARD_LINK=dynamic` opts out.
//!
//! # Why there is no plainer way
//!
//! - `-C target-feature=+crt-static` and the musl target are the user's to choose. A build script cannot set either,
//!   a profile's `rustflags` need a nightly cargo, and `cargo install` ignores the `.cargo/config.toml` of a package
//!   from git or a registry.
//! - A build script can add linker arguments, but they come after the standard library's `-Bdynamic -lgcc_s -lc`.
//!   With `-static-pie` alone, or with the archives named too, the program still imports shared libraries and crashes
//!   at its start.
//!
//! That leaves the search path, which applies wherever it stands. A folder at its front holds a `libc.so` that is a
//! one-line linker script naming `libc.a`, and likewise for the other libraries. glibc's own `libc.so` is such a script.
//! A trial program shows whether this works here; where it does not, the link is the usual one and cargo warns.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each library that rustc names, and the linker script that stands in for its shared form.
const REDIRECTS: [(&str, &str); 7] = [
    ("c", "GROUP(-l:libc.a -l:libgcc.a -l:libgcc_eh.a)"),
    ("gcc_s", "GROUP(-l:libgcc_eh.a -l:libgcc.a)"),
    ("m", "INPUT(-l:libm.a)"),
    ("dl", "INPUT(-l:libdl.a)"),
    ("pthread", "INPUT(-l:libpthread.a)"),
    ("rt", "INPUT(-l:librt.a)"),
    ("util", "INPUT(-l:libutil.a)"),
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=HIPCC_GUARD_LINK");
    let uses_glibc = variable("TARGET").contains("-linux-gnu");
    let is_static_already = variable("CARGO_CFG_TARGET_FEATURE").split(',').any(|feature| feature == "crt-static");
    if !uses_glibc || is_static_already || variable("HIPCC_GUARD_LINK") == "dynamic" {
        return;
    }
    match static_link_arguments() {
        Ok(arguments) => {
            for argument in arguments {
                println!("cargo::rustc-link-arg-bins={argument}");
            }
        }
        Err(reason) => {
            println!("cargo::warning=the programs are linked dynamically, and will start more slowly: {reason}");
            println!("cargo::warning=set HIPCC_GUARD_LINK=dynamic to accept that without this warning");
        }
    }
}

/// The value of a variable; empty if it is not set.
fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// The linker arguments for a static link, or the reason why this build cannot have one.
fn static_link_arguments() -> Result<[String; 2], String> {
    if variable("TARGET") != variable("HOST") {
        return Err("a static link cannot be tried out when cross-compiling".into());
    }
    if !variable("RUSTC_LINKER").is_empty() {
        return Err("a static link is only tried with the default linker, and another is configured".into());
    }
    if !variable("CARGO_CFG_SANITIZE").is_empty() {
        return Err("a sanitizer needs the shared C library".into());
    }
    let folder = PathBuf::from(env::var("OUT_DIR").map_err(|error| format!("OUT_DIR: {error}"))?);
    for (library, script) in REDIRECTS {
        write(&folder.join(format!("lib{library}.so")), script)?;
    }
    let arguments = [format!("-L{}", folder.display()), "-static-pie".into()];
    try_out(&arguments, &folder)?;
    Ok(arguments)
}

/// Links a small threaded program with these arguments, and runs it.
fn try_out(arguments: &[String], folder: &Path) -> Result<(), String> {
    let (source, program) = (folder.join("trial.rs"), folder.join("trial"));
    write(&source, "fn main() { std::thread::spawn(|| ()).join().unwrap() }")?;
    let mut link = Command::new(variable("RUSTC"));
    link.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}"))).arg(&source).arg("-o").arg(&program);
    run(&mut link).map_err(|error| format!("a static trial program did not link ({error}); is libc.a installed?"))?;
    run(&mut Command::new(program)).map_err(|error| format!("a static trial program did not run ({error})"))
}

fn write(path: &Path, text: &str) -> Result<(), String> {
    fs::write(path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))
}

/// Runs a command to its successful end. `cargo build -vv` shows its messages.
fn run(command: &mut Command) -> Result<(), String> {
    let status = command.status().map_err(|error| error.to_string())?;
    if status.success() { Ok(()) } else { Err(status.to_string()) }
}
