//! Compares the options of two GPUs' jobs, apart from those that only name the GPU or a temporary file. Pure.

use std::path::Path;

use bstr::ByteSlice;

use super::Fingerprint;
use crate::gpu::target;
use crate::support::key::Key;
use crate::support::os;
use crate::wrapper::args::Invocation;
use crate::wrapper::split::GpuJobs;
use crate::wrapper::toolchain::ListedJob;

/// Stands for the GPU's own name.
const ANY_GPU: &str = "gfx000";

/// How the options of cc1 begin that bring in what preprocessed text does not show, each with what to say of it.
const HIDING: [(&[&str], &str); 5] = [
    (&["-include-pch", "-fmodules", "-fmodule-file"], "a precompiled header or module may tell them apart"),
    (&["-load", "-plugin", "-add-plugin", "-fpass-plugin"], "a plugin may tell them apart"),
    (&["-mlink-bitcode-file", "-fembed-offload-object"], "linked bitcode may tell them apart"),
    (&["-debug-info-macro"], "the debug information lists each GPU's macros"),
    (
        &["-fdirectives-only", "-frewrite-includes", "-frewrite-imports", "-fkeep-system-includes"],
        "an option keeps a part of the text from being preprocessed",
    ),
];
const LINK_OPTIONS: &str = "an option for the GPUs' link may tell them apart";

pub fn fingerprint(gpu: &GpuJobs, call: &Invocation) -> Fingerprint {
    let processor = target::processor_of(&gpu.arch);
    let has_one_of = |starts: &[&'static str]| starts.iter().any(|start| gpu.compile.joined(start).next().is_some());
    if let Some((_, doubt)) = HIDING.iter().find(|(starts, _)| has_one_of(starts)) {
        return Err(doubt);
    }
    // The linker wrapper serves all GPUs, and picks its options by their triples.
    let is_for_this_gpu = |option: &[u8]| {
        let fields = option.split_str("=").map(ByteSlice::to_str_lossy);
        fields.into_iter().any(|field| target::renamed(&field, processor, ANY_GPU) != field)
    };
    let has_link_option = call.all_words().any(|word| os::bytes(word).contains_str("-Xoffload-"));
    if has_link_option || gpu.link.joined("--device-").any(is_for_this_gpu) {
        return Err(LINK_OPTIONS);
    }
    let mut key = Key::default();
    let temporary: Vec<&[u8]> = [&gpu.compile, &gpu.link].into_iter().filter_map(ListedJob::output).collect();
    for job in [&gpu.compile, &gpu.link].into_iter().filter(|job| job.has("-cc1") || job.has("-flavor")) {
        let previous = [&b""[..]].into_iter().chain(job.args.iter().map(Vec::as_slice));
        for (option, word) in previous.zip(&job.args) {
            if !temporary.iter().any(|file| word.ends_with(file)) {
                key.add_bytes(&job.program, &without_name(option, word, processor));
            }
        }
    }
    Ok(key.finish())
}

/// Whether the job links the GPU's version, and may not fold it away. Only its code object will tell.
pub fn may_keep_version(gpu: &GpuJobs) -> bool {
    let is_version = |path: &[u8]| is_version_library(path, target::processor_of(&gpu.arch));
    gpu.compile.device_libraries().any(is_version)
        && gpu.compile.joined("-O").next_back().is_none_or(|level| level == b"0")
}

/// Whether a device library is the one that gives the others this processor's version.
pub fn is_version_library(path: &[u8], processor: &str) -> bool {
    let name = format!("oclc_isa_version_{}.bc", processor.trim_start_matches("gfx"));
    Path::new(&os::from_bytes(path)).ends_with(name)
}

/// A word of a job, given the one before it, as it is for any GPU.
fn without_name(option: &[u8], word: &[u8], processor: &str) -> Vec<u8> {
    match option {
        b"-triple" | b"-target-cpu" => target::renamed(&word.to_str_lossy(), processor, ANY_GPU).into(),
        b"-mlink-builtin-bitcode" if is_version_library(word, processor) => ANY_GPU.into(),
        _ if word.strip_prefix(b"-plugin-opt=mcpu=") == Some(processor.as_bytes()) => ANY_GPU.into(),
        _ => word.to_vec(),
    }
}
