//! `doctor`: compiles small kernels through the guard, and reads the results.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result, anyhow, ensure};
use bstr::ByteSlice;
use tempfile::TempDir;

use super::status::Status;
use crate::binary::find;
use crate::binary::format::Format;
use crate::gpu::bundle::Bundle;
use crate::gpu::code::Code;
use crate::gpu::rocm_support::Rocm;
use crate::support::env::Env;
use crate::support::span::Span;
use crate::support::{os, output};
use crate::wrapper::args::Chain;
use crate::wrapper::build_log::Line;
use crate::wrapper::remote::recc;
use crate::wrapper::request::{Call, CallForm, Request};
use crate::wrapper::settings::{self, Compress, Setting, Settings};
use crate::wrapper::toolchain::{Identity, OffloadDriver, Probe};
use crate::wrapper::{self};

/// A kernel that needs no ROCm, with a header that only one architecture includes.
const KERNEL: &str = r#"
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
#ifdef __gfx906__
#include "one-arch.h"
#endif
#ifndef VALUE
#define VALUE 0
#endif
extern "C" __attribute__((global)) void kernel(int *out) { *out = VALUE; }
"#;
const REAL_KERNEL: &str =
    "#include <hip/hip_runtime.h>\n__global__ void kernel(float *out) { out[threadIdx.x] = sinf(*out); }\n";
const ARCHS: [&str; 3] = ["-O2", "--offload-arch=gfx906", "--offload-arch=gfx90a"];
const CACHES: [&str; 3] = ["ccache", "sccache", "buildcache"];
const WITHOUT_ROCM: [&str; 3] = ["-nogpuinc", "-nogpulib", "kernel.hip"];

#[derive(clap::Args)]
pub struct Args {
    /// Settings and a compiler; by default the one that hip-guard finds
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMPILER")]
    words: Vec<OsString>,
}

/// What it means if a check fails.
#[derive(Clone, Copy, PartialEq)]
enum Importance {
    /// The guard cannot do its job.
    Essential,
    /// Only some builds are affected.
    Advisory,
}

/// One line of the report.
struct Diagnosis {
    name: &'static str,
    importance: Importance,
    /// What works, or what does not and what to change.
    result: Result<String>,
}

/// The compiler under test, and a directory with the sources.
struct Testbed {
    dir: TempDir,
    /// The guard's own.
    flags: Vec<OsString>,
    /// The compiler with its launchers and options; empty if the guard is to find it.
    words: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<Status> {
    use Importance::{Advisory, Essential};

    let dir = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
    let (flags, words) = settings::split_leading_flags(&args.words);
    // Only one check is about recc. The others must not wait for its server.
    let (named_recc, words): (Vec<OsString>, _) = words.iter().cloned().partition(|word| recc::is_recc(word));
    let mut testbed = Testbed { dir, flags: flags.to_vec(), words };
    for (name, text) in [("kernel.hip", KERNEL), ("real.hip", REAL_KERNEL), ("one-arch.h", "")] {
        fs::write(testbed.path(name), text)?;
    }
    let mut status = Status::Fine;
    let mut report = |name, importance, result: Result<String>| {
        if importance == Essential && result.is_err() {
            status = Status::RuleBroken;
        }
        output::print(Diagnosis { name, importance, result }.line())
    };
    let env = Env::capture();
    let (compiler, Settings { compress, remote_timeout, .. }, probe) = match testbed.identify(&env) {
        Ok((request, probe)) => (request.chain.without_caches(), request.settings, probe),
        Err(error) => return report("compiler", Essential, Err(error)).map(|()| Status::RuleBroken),
    };
    report("compiler", Essential, Ok(format!("{}: {}", os::show(&compiler.compiler), probe.version_line)))?;
    let is_too_old = probe.hip_version.is_some_and(|hip| !hip.loads_compressed_code());
    // Unless the user has chosen, such a runtime stops every compile. That is said once, here.
    let stops_compiles = is_too_old && compress == Compress::Auto;
    report("runtime", if stops_compiles { Essential } else { Advisory }, runtime(&probe, &env))?;
    if is_too_old && compress != Compress::On {
        testbed.flags.push("--guard-compress=off".into());
        report("compression", Advisory, Err(anyhow!("not tried, since this runtime could not load the result")))?;
        report("depfile", Essential, testbed.depfile())?;
    } else {
        report("compression", Essential, testbed.compression(&probe))?;
        report("depfile", Essential, testbed.depfile())?;
        report("device link", Advisory, testbed.device_link(&probe))?;
    }
    report("HIP headers", Essential, testbed.real_kernel(&probe, &env))?;
    for name in CACHES {
        match which::which(name) {
            Ok(cache) => report(name, Essential, testbed.edit_through(&cache, &compiler))?,
            Err(_) if name == "ccache" => report(name, Advisory, Ok("not installed".to_owned()))?,
            Err(_) => {}
        }
    }
    let is_asked_for = !named_recc.is_empty() || env.has(recc::SERVER_VARIABLE);
    match which::which(named_recc.first().map_or(OsStr::new(recc::NAME), OsString::as_os_str)) {
        Ok(program) if is_asked_for || recc::is_set_up(&program, &env) => {
            let importance = if is_asked_for { Essential } else { Advisory };
            report(recc::NAME, importance, testbed.on_server(&program, &compiler, remote_timeout))?;
        }
        Ok(_) => report(recc::NAME, Advisory, Ok(format!("not tried, since it has no {}", recc::SERVER_VARIABLE)))?,
        Err(error) if is_asked_for => {
            report(recc::NAME, Essential, Err(Error::new(error).context("install buildbox")))?
        }
        Err(_) => {}
    }
    Ok(status)
}

impl Diagnosis {
    fn line(self) -> String {
        let (state, text) = match (self.result, self.importance) {
            (Ok(text), _) => ("ok", text),
            (Err(error), Importance::Essential) => ("FAILED", format!("{error:#}")),
            (Err(error), Importance::Advisory) => ("warning", format!("{error:#}")),
        };
        let indented = text.trim().replace('\n', &format!("\n{:22}", ""));
        format!("{state:<8} {:<12} {indented}\n", self.name)
    }
}

fn runtime(probe: &Probe, env: &Env) -> Result<String> {
    let first = Rocm::FIRST_WITH_COMPRESSION;
    let hip = probe.hip_version.with_context(|| {
        format!(
            "no HIP installation with a version was found; {}. Compressed code needs ROCm {first}",
            name_a_root(env)
        )
    })?;
    ensure!(
        hip.loads_compressed_code(),
        "HIP {hip} cannot load compressed code, which needs ROCm {first}. Upgrade, or set HIPCC_GUARD_COMPRESS:\n\
         to off for plain code, or to on if the code will run on a later release"
    );
    Ok(format!("HIP {hip} in {}", os::show(probe.hip_root.as_deref().unwrap_or(Path::new("")))))
}

/// The remedy for a ROCm that is missing or incomplete.
fn name_a_root(env: &Env) -> String {
    match env.path("ROCM_PATH") {
        Some(root) => format!("ROCM_PATH is {}, so install ROCm there, name another root, or unset it", os::show(root)),
        None => "install ROCm, or set ROCM_PATH to its root".to_owned(),
    }
}

impl Testbed {
    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// What the guard learns about the compiler. This comes before any other check.
    fn identify(&self, env: &Env) -> Result<(Request, Probe)> {
        let form = if self.words.is_empty() { CallForm::StandIn } else { CallForm::of_words(&self.words) };
        let words = [&self.flags[..], &self.words, &["-c".into(), "k.hip".into()]].concat();
        let (request, probe) = wrapper::probe_afresh(Call::new(form, words, env.clone()))?;
        let name = os::show(&request.chain.compiler);
        let is_clang = matches!(probe.identity, Identity::Clang { .. });
        ensure!(is_clang, "{name} does not answer as clang or hipcc; name one that does");
        Ok((request, probe))
    }

    fn compile(&self, args: &[&[&str]], remedy: &str) -> Result<()> {
        Testbed::succeeds(self.guard(&self.words, args)?, remedy)
    }

    /// Files are named by their full paths, so that a compiler's relative one still holds.
    fn guard(&self, compiler: &[OsString], args: &[&[&str]]) -> Result<duct::Expression> {
        let mut words = [&self.flags, compiler].concat();
        for word in ARCHS.into_iter().chain(args.concat()) {
            words.push(if word.starts_with('-') { word.into() } else { self.path(word).into() });
        }
        Ok(duct::cmd(std::env::current_exe()?, words))
    }

    fn succeeds(guard: duct::Expression, remedy: &str) -> Result<()> {
        let output = guard.stdin_null().stderr_to_stdout().stdout_capture().unchecked().run()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let first_lines: Vec<&str> = text.lines().take(4).collect();
        ensure!(output.status.success(), "{}\n{remedy}", first_lines.join("\n"));
        Ok(())
    }

    /// The format version of the bundle in an output, which must be compressed and sound.
    fn bundle_version(&self, name: &str) -> Result<String> {
        let bundle = sound_bundle(&self.path(name)).context("the output cannot be read")?;
        let version = bundle.context("the output holds no GPU code")?.version();
        let remedy = "unset HIPCC_GUARD_COMPRESS and OFFLOAD_BUNDLER_COMPRESS";
        Ok(version.with_context(|| format!("the output is uncompressed; {remedy}"))?.to_string())
    }

    /// The bytes of the bundle in an output, which must be sound.
    fn stored_bundle(&self, name: &str) -> Result<Vec<u8>> {
        sound_bundle(&self.path(name))?.context("the output holds no GPU code")?.data.to_vec()
    }

    fn compression(&self, probe: &Probe) -> Result<String> {
        let remedy = "clang needs its lld and clang-offload-bundler beside it";
        self.compile(&[&WITHOUT_ROCM, &["-c", "-o", "kernel.o"]], remedy)?;
        let who = if probe.compresses { "the compiler" } else { "the guard, since this compiler cannot" };
        Ok(format!("bundles of version {}, written by {who}", self.bundle_version("kernel.o")?))
    }

    fn depfile(&self) -> Result<String> {
        self.compile(&[&WITHOUT_ROCM, &["--cuda-device-only", "-MD", "-MF", "kernel.d", "-o", "kernel.hsaco"]], "")?;
        let is_complete = fs::read(self.path("kernel.d")).unwrap_or_default().contains_str("one-arch.h");
        ensure!(is_complete, "a header that one architecture includes is not listed; unset HIPCC_GUARD_DEPS");
        Ok("lists a header that only one architecture includes".to_owned())
    }

    fn device_link(&self, probe: &Probe) -> Result<String> {
        let remedy = "this matters only for -fgpu-rdc builds";
        // The new driver links device code only on its way to a host file.
        let stop: &[&str] = match probe.default_driver {
            OffloadDriver::Old => &["--cuda-device-only"],
            OffloadDriver::New => &["-r", "-nostdlib", "-no-hip-rt"],
        };
        self.compile(&[&WITHOUT_ROCM, &["-fgpu-rdc", "-c", "-o", "rdc.o"]], remedy)?;
        self.compile(&[&["-nogpulib", "-fgpu-rdc", "--hip-link", "rdc.o", "-o", "linked"], stop], remedy)?;
        Ok(format!("-fgpu-rdc links give bundles of version {}", self.bundle_version("linked")?))
    }

    fn real_kernel(&self, probe: &Probe, env: &Env) -> Result<String> {
        let remedy = match probe.hip_version {
            Some(_) if probe.lacks_device_libs && !env.has("ROCM_PATH") => {
                "take the clang that `hipconfig --hipclangpath` names, or give --rocm-device-lib-path=DIR".to_owned()
            }
            _ => name_a_root(env),
        };
        self.compile(&[&["-c", "real.hip", "-o", "real.o"]], &remedy)?;
        Ok("a kernel that includes hip_runtime.h compiles".to_owned())
    }

    /// The compiler and the user's options for it, behind this launcher alone.
    fn behind(&self, launcher: &Path, compiler: &Chain) -> Vec<OsString> {
        let options = Chain::split(&self.words).filter(|_| CallForm::of_words(&self.words) == CallForm::Launcher);
        let options = options.map_or(&self.words[..], |(_, options)| options);
        [launcher.into()].into_iter().chain(compiler.words().chain(options).cloned()).collect()
    }

    /// Sends a compile to recc's server, and compares the result with this machine's.
    fn on_server(&self, recc: &Path, compiler: &Chain, timeout: Option<Duration>) -> Result<String> {
        const PATIENCE: Duration = Duration::from_secs(30);
        let remote = self.behind(recc, compiler);
        let record = self.path("record");
        let timeout = Setting::RemoteTimeout.flag(timeout.unwrap_or(PATIENCE).as_secs().to_string());
        let object_from = |words: &[OsString]| -> Result<Vec<u8>> {
            let words = [&[Setting::Record.flag(&record), timeout.clone()], words].concat();
            Testbed::succeeds(self.guard(&words, &[&WITHOUT_ROCM, &["-cuid=doctor", "-c", "-o", "sent.o"]])?, "")?;
            self.stored_bundle("sent.o")
        };
        let sent = object_from(&remote)?;
        let line: Line = serde_json::from_slice(&fs::read(&record)?)?;
        let parts = line.remote_parts;
        ensure!(parts > 0 && parts == line.parts, "{}", line.not_remote.unwrap_or("no part was sent".to_owned()));
        let here = [&[Setting::Split.flag("on")], &remote[1..]].concat();
        ensure!(sent == object_from(&here)?, "the server's code is not this machine's; build without recc");
        Ok(format!("its server has compiled {parts} parts, to the same code as this machine"))
    }

    /// Compiles through a cache, edits a header that one GPU alone includes, and compiles again. The cache has the
    /// user's settings, since those decide what it sees.
    fn edit_through(&self, cache: &Path, compiler: &Chain) -> Result<String> {
        let cached = self.behind(cache, compiler);
        let code_for = |value: u8, words: &[OsString]| -> Result<Vec<u8>> {
            let mut header = fs::File::create(self.path("one-arch.h"))?;
            writeln!(header, "#define VALUE {value}")?;
            // A cache does not trust a file that is new, and would not take its quickest way.
            header.set_modified(SystemTime::now() - Duration::from_secs(3600 - u64::from(value)))?;
            let compile = self.guard(words, &[&["-xhip"], &WITHOUT_ROCM, &["-cuid=doctor", "-c", "-o", "cached.o"]])?;
            // An sccache server that this starts would outlive the doctor by ten minutes.
            Testbed::succeeds(compile.env("SCCACHE_IDLE_TIMEOUT", "30"), "build without this cache")?;
            self.stored_bundle("cached.o")
        };
        let is_fresh = code_for(1, &cached)? != code_for(2, &cached)?;
        let name = os::show(cache);
        ensure!(
            is_fresh,
            "{name} returned the old kernel after an edit; build without it, or undo its sloppy settings"
        );
        Ok(format!("{name} sees an edit that only one GPU sees; put it after the guard"))
    }
}

/// The bundle of a file that has at most one, after a check of its size and hash.
fn sound_bundle(path: &Path) -> Result<Option<Bundle>> {
    let data = Span::open(path)?;
    let mut found = None;
    find::gpu_code(Format::of_span(&data)?, &data, &mut |code| {
        if let Code::Bundle(bundle) = code {
            bundle.check()?;
            found = Some(bundle);
        }
        Ok(())
    })?;
    Ok(found)
}
