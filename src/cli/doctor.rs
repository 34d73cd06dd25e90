//! `doctor`: compiles small kernels through the guard, and reads the results.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::status::Status;
use crate::formats::bundle::BundleVersion;
use crate::release::model::{FileReport, Traits};
use crate::release::scan::{self, Wanted};
use crate::support::os;
use crate::wrapper::toolchain::{Identity, Probe};
use crate::wrapper::{self, Form};

const KERNEL: &str = r#"
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
#ifdef __gfx906__
#include "one-arch.h"
#endif
extern "C" __attribute__((global)) void kernel(int *out) { *out = 1; }
"#;
const REAL_KERNEL: &str =
    "#include <hip/hip_runtime.h>\n__global__ void kernel(float *out) { out[threadIdx.x] = sinf(*out); }\n";
const ARCHS: [&str; 3] = ["-O2", "--offload-arch=gfx906", "--offload-arch=gfx90a"];
const WITHOUT_ROCM: [&str; 3] = ["-nogpuinc", "-nogpulib", "kernel.hip"];

#[derive(clap::Args)]
pub struct Args {
    /// Settings and a compiler; by default the one that hip-guard finds
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMPILER")]
    words: Vec<OsString>,
}

/// A name, what a failure counts as, and the trial itself.
type Trial<'a> = (&'a str, &'a str, &'a dyn Fn() -> Result<String>);

struct Bench<'a> {
    folder: TempDir,
    /// The guard's flags, and the compiler if one is named.
    words: &'a [OsString],
}

pub fn run(args: &Args) -> Result<Status> {
    let bench = Bench {
        folder: tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?,
        words: &args.words,
    };
    for (name, text) in [("kernel.hip", KERNEL), ("real.hip", REAL_KERNEL), ("one-arch.h", "")] {
        fs::write(bench.path(name), text)?;
    }
    let probe: Result<(String, Probe)> = bench.probe();
    let mut is_well: bool =
        say("compiler", "FAILED", probe.as_ref().map(|(name, _)| name.clone()).map_err(|error| format!("{error:#}")))?;
    if let Ok((_, probe)) = &probe {
        let checks: [Trial; 6] = [
            ("runtime", "warning", &|| runtime(probe)),
            ("compression", "FAILED", &|| bench.compression(probe)),
            ("depfile", "FAILED", &|| bench.depfile()),
            ("device link", "warning", &|| bench.device_link()),
            ("HIP headers", "warning", &|| bench.real_kernel()),
            ("ccache", "warning", &ccache),
        ];
        for (name, severity, check) in checks {
            is_well &= say(name, severity, check().map_err(|error| format!("{error:#}")))? || severity == "warning";
        }
    }
    Ok(if is_well { Status::Fine } else { Status::RuleBroken })
}

fn say(name: &str, severity: &str, result: Result<String, String>) -> Result<bool> {
    let (Ok(text) | Err(text)) = &result;
    let state: &str = if result.is_ok() { "ok" } else { severity };
    crate::support::output::print(format!(
        "{state:<8} {name:<12} {}\n",
        text.trim().replace('\n', &format!("\n{:22}", ""))
    ))
    .map(|()| result.is_ok())
}

fn runtime(probe: &Probe) -> Result<String> {
    let (major, minor) = probe
        .hip_version
        .context("no HIP installation with a version was found; set ROCM_PATH. Compressed code needs ROCm 6.2")?;
    ensure!((major, minor) >= (6, 2), "HIP {major}.{minor} cannot load compressed code; upgrade to ROCm 6.2 or later");
    Ok(format!("HIP {major}.{minor} in {}", os::show(probe.hip_root.as_deref().unwrap_or(Path::new("")))))
}

fn ccache() -> Result<String> {
    let Ok(text) = duct::cmd("ccache", ["--version"]).stderr_null().read() else {
        return Ok("not installed".to_owned());
    };
    Ok(format!("{}; put it after the guard: hipcc-guard ccache clang++", text.lines().next().unwrap_or_default()))
}

impl Bench<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Files are named by their full paths, so that a compiler's relative one still holds.
    fn command(&self, args: &[&[&str]]) -> Vec<OsString> {
        let place = |word: &&str| if word.starts_with('-') { OsString::from(word) } else { self.path(word).into() };
        self.words.iter().cloned().chain(ARCHS.iter().chain(args.concat().iter()).map(place)).collect()
    }

    fn probe(&self) -> Result<(String, Probe)> {
        let (flags, compiler) = wrapper::split_leading_flags(self.words);
        let form: Form = if compiler.is_empty() { Form::StandIn } else { Form::Launcher };
        let words: Vec<OsString> =
            [flags, &["--guard-deps=all".into()], compiler, &["-c".into(), "-MD".into(), "k.hip".into()]].concat();
        let (_, toolchain) = wrapper::prepare(form, &words, false)?;
        let name: String = os::show(&toolchain.compiler);
        ensure!(
            matches!(toolchain.probe.identity, Identity::Clang { .. }),
            "{} does not answer as clang or hipcc; name one that does",
            compiler.last().map_or(name.clone(), os::show)
        );
        Ok((format!("{name}: {}", toolchain.probe.version_line), toolchain.probe))
    }

    fn compile(&self, args: &[&[&str]], remedy: &str) -> Result<()> {
        let guard: PathBuf = std::env::current_exe()?;
        let output: Output =
            duct::cmd(guard, self.command(args)).stdin_null().stderr_to_stdout().stdout_capture().unchecked().run()?;
        let text = String::from_utf8_lossy(&output.stdout);
        ensure!(output.status.success(), "{}\n{remedy}", text.lines().take(4).collect::<Vec<&str>>().join("\n"));
        Ok(())
    }

    fn compressed_version(&self, name: &str) -> Result<BundleVersion> {
        let found = scan::scan(&[self.path(name)], Wanted { deep: true, ..Wanted::default() })?;
        if let Some(fault) = found.report.errors.iter().chain(&found.corrupt).next() {
            bail!("the output cannot be read: {}", fault.message);
        }
        let traits: &Traits = found
            .report
            .files
            .iter()
            .flat_map(|file: &FileReport| file.groups.keys())
            .next()
            .context("the output holds no GPU code")?;
        traits.version.context("the output is uncompressed; unset HIPCC_GUARD_COMPRESS and OFFLOAD_BUNDLER_COMPRESS")
    }

    fn compression(&self, probe: &Probe) -> Result<String> {
        self.compile(
            &[&WITHOUT_ROCM, &["-c", "-o", "kernel.o"]],
            "clang needs its lld and clang-offload-bundler beside it",
        )?;
        let who: &str = if probe.compresses { "the compiler" } else { "the guard, since this compiler cannot" };
        Ok(format!("bundles of version {}, written by {who}", self.compressed_version("kernel.o")?))
    }

    fn depfile(&self) -> Result<String> {
        self.compile(&[&WITHOUT_ROCM, &["--cuda-device-only", "-MD", "-MF", "kernel.d", "-o", "kernel.hsaco"]], "")?;
        let is_complete: bool = os::contains(&fs::read(self.path("kernel.d")).unwrap_or_default(), b"one-arch.h");
        ensure!(is_complete, "a header that one architecture includes is not listed; unset HIPCC_GUARD_DEPS");
        Ok("lists a header that only one architecture includes".to_owned())
    }

    fn device_link(&self) -> Result<String> {
        const REMEDY: &str = "this matters only for -fgpu-rdc builds";
        self.compile(&[&WITHOUT_ROCM, &["-fgpu-rdc", "-c", "-o", "rdc.o"]], REMEDY)?;
        self.compile(
            &[&["-nogpulib", "-fgpu-rdc", "--hip-link", "--cuda-device-only", "rdc.o", "-o", "rdc.hipfb"]],
            REMEDY,
        )?;
        Ok(format!("-fgpu-rdc links give bundles of version {}", self.compressed_version("rdc.hipfb")?))
    }

    fn real_kernel(&self) -> Result<String> {
        self.compile(
            &[&["-c", "real.hip", "-o", "real.o"]],
            "set ROCM_PATH to a ROCm that has HIP's headers and device libraries",
        )?;
        Ok("a kernel that includes hip_runtime.h compiles".to_owned())
    }
}
