//! Links the programs statically against glibc where its archives are installed.
//!
//! The guard starts once per compiler call, and the dynamic loader is about half of that cost.
//! `-C target-feature=+crt-static` would do the same, but a package cannot ask for it, so
//! `cargo install` and `pip install` would lose it. `HIPCC_GUARD_LINK=dynamic` opts out.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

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

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=HIPCC_GUARD_LINK");
    let target: String = variable("TARGET");
    let wanted: bool = target.ends_with("-linux-gnu")
        && target == variable("HOST")
        && variable("HIPCC_GUARD_LINK") != "dynamic"
        && variable("RUSTC_LINKER").is_empty()
        && variable("CARGO_CFG_SANITIZE").is_empty();
    if !wanted {
        return Ok(());
    }
    let folder: PathBuf = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    for (library, script) in REDIRECTS {
        fs::write(folder.join(format!("lib{library}.so")), script)?;
    }
    if links_and_runs(&folder)? {
        println!("cargo::rustc-link-arg-bins=-L{}", folder.display());
        println!("cargo::rustc-link-arg-bins=-static-pie");
    }
    Ok(())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Tries the same link on a small threaded program.
fn links_and_runs(folder: &Path) -> std::io::Result<bool> {
    let (source, program) = (folder.join("trial.rs"), folder.join("trial"));
    fs::write(&source, "fn main() { std::thread::spawn(|| ()).join().unwrap() }")?;
    let succeeds = |command: &mut Command| command.output().is_ok_and(|run| run.status.success());
    Ok(succeeds(
        Command::new(variable("RUSTC"))
            .arg(format!("-Clink-arg=-L{}", folder.display()))
            .arg("-Clink-arg=-static-pie")
            .arg("-o")
            .args([&program, &source]),
    ) && succeeds(&mut Command::new(program)))
}
