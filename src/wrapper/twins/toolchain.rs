//! Asks the compiler and its device libraries what they make of a GPU, whatever the source. The answers are remembered
//! for as long as the toolchain is unchanged.

use std::ffi::OsString;
use std::fs::{self};
use std::path::PathBuf;
use std::time::Duration;

use bstr::ByteSlice;

use super::{Fingerprint, TwinSearch, jobs, text};
use crate::binary::elf::relabel::relabel;
use crate::gpu::{target, twins};
use crate::support::key::Key;
use crate::support::span::Span;
use crate::support::stamp::Stamp;
use crate::support::{atomic, folders, lock, os};
use crate::wrapper::args::{Chain, Headers};
use crate::wrapper::split::{self, GpuJobs};
use crate::wrapper::toolchain;
use crate::wrapper::{depfile, process};

const TRIAL_KERNEL: &str = include_str!("trial.hip");
/// The constant from which the device libraries learn the GPU, as LLVM's assembly spells it.
const VERSION: &str = "@__oclc_ISA_version";
/// Two processors with other features, by which the question about features shows that it can be answered with no.
const UNLIKE: (&str, &str) = ("gfx900", "gfx1030");
/// How long to wait for another guard that is finding the same answer, which takes a second.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Examiner<'a> {
    pub search: &'a TwinSearch<'a>,
}

impl Examiner<'_> {
    /// Which processors of its set have the same features in the back end. LLVM inlines a function only into one that
    /// has all its features, so calls that are inlined both ways show that.
    pub fn features(&self, gpu: &GpuJobs) -> Fingerprint {
        const NO_ANSWER: &str = "the compiler does not say what features they have";
        let processor = target::processor_of(&gpu.arch);
        let set = twins::set_of(processor).ok_or(NO_ANSWER)?;
        self.remembered(self.key("features", gpu), || {
            let both_ways = set.iter().flat_map(|&other| [(processor, other), (other, processor)]);
            let calls: Vec<(&str, &str)> = both_ways.chain([UNLIKE]).collect();
            let module: String = calls.iter().enumerate().map(|(number, pair)| call_between(number, *pair)).collect();
            let optimised = self.optimise(gpu, module.as_bytes()).ok_or(NO_ANSWER)?;
            let is_inlined = |number: usize| !optimised.contains_str(format!("@callee{number}("));
            let is_alike = |(index, _): &(usize, &&str)| is_inlined(2 * index) && is_inlined(2 * index + 1);
            let alike: Vec<&str> = set.iter().enumerate().filter(is_alike).map(|(_, other)| *other).collect();
            if is_inlined(calls.len() - 1) || !alike.contains(&processor) {
                return Err(NO_ANSWER);
            }
            Ok(alike.join(" "))
        })
    }

    /// What is left of every library function that asks for the GPU's version, once it has its answer.
    pub fn libraries(&self, gpu: &GpuJobs) -> Fingerprint {
        const UNREADABLE: &str = "the device libraries cannot be read";
        const UNKNOWN_WAY: &str = "the device libraries ask for the GPU in a way that the guard does not follow";
        let processor = target::processor_of(&gpu.arch);
        let (versions, libraries): (Vec<&[u8]>, Vec<&[u8]>) =
            gpu.compile.device_libraries().partition(|path| jobs::is_version_library(path, processor));
        self.remembered(self.key("libraries", gpu), || {
            let mut definitions: Vec<Vec<u8>> = Vec::new();
            for library in &versions {
                let module = self.disassemble(gpu, library).ok_or(UNREADABLE)?;
                let defines = |line: &&[u8]| line.starts_with(b"@") || line.starts_with(b"define ");
                definitions.extend(module.lines_with_terminator().filter(defines).map(<[u8]>::to_vec));
            }
            if !definitions.iter().all(|line| declares_version(line)) {
                return Err(UNKNOWN_WAY);
            }
            let mut key = Key::default();
            for library in &libraries {
                let module = self.disassemble(gpu, library).ok_or(UNREADABLE)?;
                let is_taken_by_data = |line: &[u8]| line.starts_with(b"@") && line[1..].contains_str(VERSION);
                let names_gpu = module.contains_str(processor) || module.contains_str("amdgcn.is.gfx");
                if names_gpu || text::has_assemblers_version(&module) || module.lines().any(is_taken_by_data) {
                    return Err(UNKNOWN_WAY);
                }
                if module.contains_str(VERSION) {
                    let folded = self.optimise(gpu, &with_answer(&module, &definitions.concat())).ok_or(UNREADABLE)?;
                    if folded.contains_str(VERSION) {
                        return Err(UNKNOWN_WAY);
                    }
                    // The first line names the temporary file.
                    key.add_bytes("library", folded.split_once_str("\n").map_or(&folded, |(_, rest)| rest));
                }
            }
            Ok(key.finish())
        })
    }

    /// The trial kernel's code object, as the first GPU of the set would have it. It shows what features do not, such
    /// as another scheduling model, or a name in some other place.
    pub fn trial(&self, gpu: &GpuJobs) -> Fingerprint {
        const FAILS: &str = "the trial kernel cannot be compiled";
        let TwinSearch { request, toolchain, dir, supervisor, .. } = *self.search;
        let processor = target::processor_of(&gpu.arch);
        let first = twins::set_of(processor).ok_or(FAILS)?[0];
        let libraries = if gpu.compile.device_libraries().next().is_some() { "-DWITH_LIBRARIES" } else { "-nogpulib" };
        let fixed =
            ["-O3", "-w", "-nogpuinc", "-cuid=trial", "--cuda-device-only", "--no-gpu-bundle-output", libraries];
        let mut options = [toolchain::installation_options(request), toolchain.locating_options()].concat();
        let dialect = request.invocation.dialect;
        options.extend(fixed.map(|word| dialect.spell_gnu(word)));
        options.extend(split::only_arch(&gpu.arch));

        let mut key = self.key("trial", gpu);
        key.add_each("program", request.direct_chain().words());
        key.add_each("option", &options);
        key.add("kernel", TRIAL_KERNEL);
        self.remembered(key, || {
            let (source, output) = (dir.join("trial.hip"), dir.join("trial.o"));
            fs::write(&source, TRIAL_KERNEL).or(Err(FAILS))?;
            // A configuration file or a variable may ask for a depfile, which must not be the user's.
            let depfile = depfile::options_for_own_depfile(dialect, Headers::User, &dir.join("trial.d"));
            let files = ["-Qunused-arguments".into(), "-c".into(), "-o".into(), output.clone().into(), "-x".into()];
            let command = request.query([&options[..], &depfile, &files, &["hip".into(), source.into()]].concat());
            process::capture(supervisor, &command).filter(|run| run.status.success()).ok_or(FAILS)?;
            let code = Span::open(&output).and_then(split::code_object_in);
            let relabelled = code.and_then(|code| relabel(&code, processor, first)?.to_vec());
            let mut key = Key::default();
            key.add_bytes(
                "code",
                &relabelled.or(Err("this compiler's code objects are of a form that the guard does not edit"))?,
            );
            Ok(key.finish())
        })
    }

    /// A library as text that names no target. clang rejects a data layout that is older than its back end's, so it is
    /// told of a target that has no back end.
    fn disassemble(&self, gpu: &GpuJobs, library: &[u8]) -> Option<Vec<u8>> {
        let module = self.cc1(gpu, "spir64", &["-disable-llvm-passes".into(), os::from_bytes(library)])?;
        Some(Vec::from_iter(module.lines_with_terminator().filter(|line| !line.starts_with(b"target "))).concat())
    }

    fn optimise(&self, gpu: &GpuJobs, module: &[u8]) -> Option<Vec<u8>> {
        let file = self.search.dir.join("question.ll");
        fs::write(&file, module).ok()?;
        self.cc1(gpu, "amdgcn-amd-amdhsa", &["-O1".into(), file.into()])
    }

    /// Has the clang of the GPU's job print a module as text. The driver is left out, since hipcc would add to it.
    fn cc1(&self, gpu: &GpuJobs, triple: &str, options: &[OsString]) -> Option<Vec<u8>> {
        let fixed = ["-cc1", "-triple", triple, "-w", "-emit-llvm", "-o", "-", "-x", "ir"];
        let mut command = self.search.request.query([&fixed.map(OsString::from)[..], options].concat());
        command.chain = Chain::bare(&gpu.compile.path);
        process::capture(self.search.supervisor, &command).filter(|run| run.status.success()).map(|run| run.stdout)
    }

    /// All that the answer to a question depends on.
    fn key(&self, question: &str, gpu: &GpuJobs) -> Key {
        let probe = &self.search.toolchain.probe;
        let mut key = Key::default();
        key.add_each("about", [env!("CARGO_PKG_VERSION"), question, &gpu.arch, &probe.version_line, &probe.digest]);
        let libraries = gpu.compile.device_libraries().map(|path| PathBuf::from(os::from_bytes(path)));
        for file in libraries.chain([gpu.compile.path.clone(), self.search.request.chain.compiler.clone().into()]) {
            key.add("file", &file);
            Stamp::of(&file).inspect(|stamp| stamp.add_to(&mut key));
        }
        key
    }

    /// A doubt is not remembered, since its cause may pass.
    fn remembered(&self, key: Key, find: impl FnOnce() -> Fingerprint) -> Fingerprint {
        let dir = folders::cache(&self.search.request.env).map(|cache| cache.join("twins"));
        let Some(file) = dir.map(|dir| dir.join(key.finish())) else { return find() };
        let recall = || serde_json::from_slice::<String>(&fs::read(&file).ok()?).ok();
        if let Some(answer) = recall() {
            return Ok(answer);
        }
        // The first compiles of a build must not all find the same answer at once.
        let _turn = lock::wait_for_turn(&file.with_extension("lock"), PATIENCE);
        let answer = recall().map_or_else(find, Ok)?;
        // A cache that cannot be written only costs time.
        let _ = atomic::write(&file, &serde_json::to_vec(&answer).unwrap_or_default());
        Ok(answer)
    }
}

/// A function for one processor that calls a function for another. The second is gone if the call is inlined.
fn call_between(number: usize, (caller, callee): (&str, &str)) -> String {
    format!(
        "define internal void @callee{number}(ptr %out) \"target-cpu\"=\"{callee}\" {{\n\
           store volatile i32 1, ptr %out\n ret void\n}}\n\
         define void @caller{number}(ptr %out) \"target-cpu\"=\"{caller}\" {{\n\
           call void @callee{number}(ptr %out)\n ret void\n}}\n"
    )
}

fn declares_version(line: &[u8]) -> bool {
    line.strip_prefix(VERSION.as_bytes()).is_some_and(|rest| rest.starts_with(b" = "))
}

/// A library with this definition of the version, and a variable that refers to each function that reads it. The
/// optimiser drops all others.
fn with_answer(module: &[u8], definition: &[u8]) -> Vec<u8> {
    let asking = module.split_str("\ndefine ").skip(1).filter(|function| function.contains_str(VERSION));
    let names = asking.filter_map(|function| Some(function.split_once_str("@")?.1.split_once_str("(")?.0));
    let pointers: Vec<Vec<u8>> = names.map(|name| [b"ptr @", name].concat()).collect();
    let start = format!("\n@hipcc_guard_kept = addrspace(1) global [{} x ptr] [", pointers.len());
    let lines = module.lines_with_terminator().map(|line| if declares_version(line) { definition } else { line });
    [&Vec::from_iter(lines).concat(), start.as_bytes(), &pointers.join(&b','), b"]\n"].concat()
}
