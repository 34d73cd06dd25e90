//! Whether a command writes a binary GPU bundle, and how to get that bundle compressed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::{Command, EnvChange, Log, Request, front, is_cacheable, set};
use crate::support::os;
use crate::wrapper::driver::{Arg, Family, Front, Invocation, Phase, Role, Side};
use crate::wrapper::settings::LEVELS;
use crate::wrapper::toolchain::{Identity, Probe, Toolchain};

/// The measurements behind these two are in docs/benchmarks.md.
const OPTIMIZED_LEVEL: i32 = crate::formats::bundle::Zstd::RELEASE_LEVEL;
const DEBUG_LEVEL: i32 = 17;

const COMPRESS_VARIABLE: &str = "OFFLOAD_BUNDLER_COMPRESS";
const LEVEL_VARIABLE: &str = "OFFLOAD_BUNDLER_COMPRESSION_LEVEL";
const VERSION_VARIABLE: &str = "COMPRESSED_BUNDLE_FORMAT_VERSION";
pub const VARIABLES: [&str; 3] = [COMPRESS_VARIABLE, LEVEL_VARIABLE, VERSION_VARIABLE];

#[derive(Debug, Default)]
pub struct Compression {
    pub flags: Vec<OsString>,
    pub env: Vec<EnvChange>,
    /// `None` if the output is none of the guard's business.
    pub check: Option<Check>,
    /// The compiler itself has to compress, and a cache must not see it asked to.
    pub bypasses_launchers: bool,
}

/// What the output must be once the compiler has succeeded.
#[derive(Clone, Debug, PartialEq)]
pub enum Check {
    Bundles {
        level: i32,
        version: u16,
        /// For a link: where bundles that the command did not write may have come from.
        linked: Option<LinkInputs>,
    },
    SyclImages,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LinkInputs {
    pub files: Vec<PathBuf>,
    pub libraries: Vec<OsString>,
    pub folders: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Model {
    Hip,
    Sycl,
}

pub fn is_compress_option(arg: &Arg) -> bool {
    matches!(arg.role, Role::Compress(_) | Role::Level)
}

/// Whether [`decide`] may act, for some compiler.
pub fn may_apply(request: &Request) -> bool {
    model(&request.invocation, true).is_ok() && opted_out(request).is_none()
}

/// `Err` is a refusal to run the command.
pub fn decide(request: &Request, toolchain: &Toolchain, log: &mut Log) -> Result<Compression, String> {
    let (call, probe) = (&request.invocation, &toolchain.probe);
    let by_default: bool = matches!(probe.identity, Identity::Clang { major: 23.. });
    let found = model(call, by_default).and_then(|model| opted_out(request).map_or(Ok(model), Err));
    match found {
        Ok(Model::Hip) => {
            refuse_old_runtime(request, probe)?;
            Ok(hip(request, toolchain, uses_new_driver(call, by_default), log))
        }
        Ok(Model::Sycl) => Ok(sycl(request, probe, log)),
        Err(reason) => {
            log.reasons.push(format!("no compression: {reason}"));
            Ok(Compression::default())
        }
    }
}

fn uses_new_driver(call: &Invocation, by_default: bool) -> bool {
    call.has(Role::OffloadLink) || call.toggle(Role::NewDriver).unwrap_or(by_default)
}

/// The kind of GPU code that the command packs, or why it packs none.
fn model(call: &Invocation, new_driver_by_default: bool) -> Result<Model, &'static str> {
    let rdc: bool = call.is_on(Role::Rdc);
    if call.phase() < Phase::Object || call.has(Role::EmitLlvm) {
        return Err("the output is text or bitcode, which the flag would turn into a binary bundle");
    } else if call.side() == Side::Host {
        return Err("only the host side is compiled");
    } else if call.is_on(Role::Sycl) {
        return sycl_step(call);
    } else if call.value(Role::OffloadTriple).is_some_and(|triple| !os::contains(os::bytes(triple), b"amd")) {
        return Err("the code is not for AMD's runtime");
    }
    let hip_link: bool = call.has(Role::HipLink) || call.family == Family::Hipcc;
    let links_device_code: bool = call.phase() == Phase::Link
        && ((uses_new_driver(call, false) && !call.has(Role::Cuda))
            || (hip_link && (rdc || uses_new_driver(call, new_driver_by_default))));
    if !call.compiles_hip() && !links_device_code {
        Err("no HIP source is compiled and no device code is linked")
    } else if call.phase() == Phase::Object && rdc {
        Err("with -fgpu-rdc the link writes the bundle")
    } else if call.side() == Side::Device && call.toggle(Role::BundleOutput) == Some(false) {
        Err("the output is a bare code object")
    } else if call.side() == Side::Device && (call.is_on(Role::Relocatable) || (rdc && call.compiles_hip())) {
        Err("the output is unlinked device code")
    } else {
        Ok(Model::Hip)
    }
}

fn sycl_step(call: &Invocation) -> Result<Model, &'static str> {
    let targets: &[u8] = call.value(Role::SyclTargets).map_or(b"", os::bytes);
    let has = |names: &[&str]| names.iter().any(|name| os::contains(targets, name.as_bytes()));
    // The HIP bundle inside a SYCL image must stay plain: the link compresses the image.
    let wraps_early: bool =
        call.toggle(Role::SyclRdc) == Some(false) && has(&["spir64_gen", "spir64_x86_64", "intel_"]) && !has(&["amd"]);
    if call.side() == Side::Both && (call.phase() == Phase::Link || wraps_early) {
        Ok(Model::Sycl)
    } else {
        Err("SYCL images are compressed by the link")
    }
}

fn opted_out(request: &Request) -> Option<&'static str> {
    match request.invocation.toggle(Role::Compress) {
        _ if request.settings.compress == Some(false) => Some("the guard's compress setting is off"),
        Some(false) => Some("the command says --no-offload-compress"),
        None if request.env.text(COMPRESS_VARIABLE) == Some("0") => Some("OFFLOAD_BUNDLER_COMPRESS is 0"),
        _ => None,
    }
}

fn refuse_old_runtime(request: &Request, probe: &Probe) -> Result<(), String> {
    match probe.hip_version {
        Some((major, minor)) if (major, minor) < (6, 2) && request.settings.compress.is_none() => Err(format!(
            "this compiler uses HIP {major}.{minor}, and runtimes older than ROCm 6.2 cannot load compressed GPU code.\n  \
             To build uncompressed code, give --guard-compress=off (HIPCC_GUARD_COMPRESS=off).\n  \
             If the code will run on ROCm 6.2 or later, give --guard-compress=on (HIPCC_GUARD_COMPRESS=on)."
        )),
        _ => Ok(()),
    }
}

/// The level, and where it comes from.
fn level(request: &Request) -> (i32, &'static str) {
    let call: &Invocation = &request.invocation;
    let given: Option<&str> = call.value(Role::Level).and_then(OsStr::to_str).or(request.env.text(LEVEL_VARIABLE));
    let unoptimized: bool = call.value(Role::Optimize).is_some_and(|level| level == "0" || level == "d");
    match (given.and_then(|text| text.parse::<i32>().ok()), request.settings.level) {
        (Some(level), _) => (level.clamp(*LEVELS.start(), *LEVELS.end()), "as given to the compiler"),
        (None, Some(level)) => (level, "the guard's level setting"),
        _ if unoptimized || call.is_on(Role::Debug) => (DEBUG_LEVEL, "the default for debug builds"),
        _ => (OPTIMIZED_LEVEL, "the default for optimized builds"),
    }
}

fn flags(call: &Invocation, level: Option<i32>) -> Vec<OsString> {
    let compress: Option<String> = (!call.is_on(Role::Compress)).then(|| "--offload-compress".to_owned());
    let level = level.filter(|_| !call.has(Role::Level)).map(|level| format!("--offload-compression-level={level}"));
    compress.into_iter().chain(level).map(OsString::from).collect()
}

fn hip(request: &Request, toolchain: &Toolchain, new_driver: bool, log: &mut Log) -> Compression {
    let (call, env, probe) = (&request.invocation, &request.env, &toolchain.probe);
    let (level, source) = level(request);
    let version: u16 = match env.text(VERSION_VARIABLE) {
        Some("3") => 3,
        Some(_) => 2,
        None => request.settings.bundle_version.unwrap_or(2),
    };
    let linked: Option<LinkInputs> = (call.links_host() || !call.compiles_hip()).then(|| link_inputs(call));
    let to_stream: bool = call.outputs().iter().any(|path| os::is_stream(path) && path != Path::new("/dev/null"));
    let unreadable: bool =
        to_stream || (call.is_on(Role::Lto) && call.phase() == Phase::Object && call.side() == Side::Both);
    let behind_cache: bool = front(request, toolchain) == Front::Opaque && is_cacheable(call);
    let mut compression =
        Compression { check: Some(Check::Bundles { level, version, linked }), ..Compression::default() };
    let mut explain =
        |how: &str| log.reasons.push(format!("compression: version {version}, level {level} ({source}); {how}"));
    if !probe.compresses {
        explain("done by the guard, because this clang writes no bundle that a runtime loads");
        if unreadable {
            let remedy: &str = "use clang 19 or later, or run `hipcc-guard shrink` on the linked file";
            log.notices
                .push(format!("this clang cannot compress, and the guard cannot edit this kind of output; {remedy}"));
        }
        return compression;
    } else if behind_cache && !unreadable {
        explain("done by the guard, because a launcher that sees the flag may return stale objects");
        return compression;
    }
    compression.bypasses_launchers = behind_cache;
    let own_level: Option<i32> = (!env.has(LEVEL_VARIABLE)).then_some(level);
    if new_driver && call.links_host() && matches!(probe.identity, Identity::Clang { major: ..22 }) {
        explain("asked for by variable, because the flag breaks this clang's new-driver link");
        compression.env.push(set(COMPRESS_VARIABLE, "1"));
        compression.env.extend(own_level.map(|level| set(LEVEL_VARIABLE, level.to_string())));
    } else {
        explain("the command writes a binary HIP bundle");
        compression.flags = flags(call, own_level);
    }
    if !env.has(VERSION_VARIABLE) {
        compression.env.push(set(VERSION_VARIABLE, version.to_string()));
    }
    compression
}

fn sycl(request: &Request, probe: &Probe, log: &mut Log) -> Compression {
    let call: &Invocation = &request.invocation;
    if !probe.compresses || call.is_on(Role::NewDriver) {
        let cause: &str = if probe.compresses { "under --offload-new-driver" } else { "with this compiler" };
        log.notices.push(format!("SYCL images cannot be compressed {cause}; --guard-compress=off accepts that"));
        return Compression::default();
    }
    let (level, source) = level(request);
    log.reasons.push(format!("compression: level {level} ({source}); this step packs SYCL images"));
    Compression {
        flags: flags(call, Some(level)),
        env: Vec::new(),
        check: Some(Check::SyclImages),
        bypasses_launchers: request.chain.front() != Front::Plain && is_cacheable(call),
    }
}

fn link_inputs(call: &Invocation) -> LinkInputs {
    let linker_words = call.values(Role::LinkerArgs).flat_map(|list| os::bytes(list).split(|&byte| byte == b','));
    let files =
        call.inputs.iter().map(|input| input.path.clone()).chain(linker_words.map(|word| os::from_bytes(word).into()));
    LinkInputs {
        files: files.map(|path| call.resolve(path)).collect(),
        libraries: call.values(Role::Library).map(OsStr::to_owned).collect(),
        folders: call.values(Role::LibraryPath).map(|folder| call.resolve(folder)).collect(),
    }
}

/// The same command for a bundle that version 2 cannot hold, if the guard asked for version 2.
pub fn as_version_3(command: &Command) -> Option<Command> {
    let at: usize = command.env.iter().position(|change| *change == set(VERSION_VARIABLE, "2"))?;
    let mut retry: Command = command.clone();
    retry.env[at] = set(VERSION_VARIABLE, "3");
    Some(retry)
}

/// Takes the user's request for compression out of the environment, for a run that prints text.
pub fn without_compress_variables(request: &Request) -> Vec<EnvChange> {
    let is_compress = |word: &&str| word.trim_matches(['"', '\'']) == "--offload-compress";
    let appended = request.invocation.hipcc_variables().iter().filter_map(|name| {
        let words: Vec<&str> = request.env.text(name)?.split(' ').collect();
        let kept: Vec<&str> = words.iter().copied().filter(|word| !is_compress(word)).collect();
        (kept.len() < words.len()).then(|| set(name, kept.join(" ")))
    });
    appended.chain(request.env.has(COMPRESS_VARIABLE).then(|| (COMPRESS_VARIABLE.to_owned(), None))).collect()
}
