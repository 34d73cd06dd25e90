//! Whether a command packs GPU code into a binary bundle, which is where compression belongs, and how it gets that
//! compressed. What the compiler leaves plain is compressed by the [check](super::check).

use std::ffi::{OsStr, OsString};

use bstr::ByteSlice;

use super::args::{Arg, Family, Invocation, OptionRole, Phase, Side, Switch};
use super::cache::Route;
use super::check::{self, BundleCheck, Check, Labels};
use super::plan::{Remarks, Treatment};
use super::process::{Command, EnvChange};
use super::request::Request;
use super::settings::{Compress, LEVELS};
use super::toolchain::quirks::{EMBED_BUNDLE_NAMES, Quirk};
use super::toolchain::{OffloadDriver, Toolchain};
use crate::gpu::bundle::compressed::BundleVersion;
use crate::gpu::bundle::write::Zstd;
use crate::gpu::rocm_support::{Feature, Loads, Rocm};
use crate::gpu::target;
use crate::support::os;

/// The level for builds with `-g` or `-O0`. The measurements behind it are in docs/benchmarks.md.
const DEBUG_LEVEL: i32 = 17;

const COMPRESS_VARIABLE: &str = "OFFLOAD_BUNDLER_COMPRESS";
const LEVEL_VARIABLE: &str = "OFFLOAD_BUNDLER_COMPRESSION_LEVEL";
const VERSION_VARIABLE: &str = "COMPRESSED_BUNDLE_FORMAT_VERSION";
/// The variables that steer LLVM's compression.
pub const VARIABLES: [&str; 3] = [COMPRESS_VARIABLE, LEVEL_VARIABLE, VERSION_VARIABLE];

/// What to add to a command, and what to expect of its output. The default adds and expects nothing.
#[derive(Debug, Default)]
pub struct CompressPlan {
    pub flags: Vec<OsString>,
    pub env: Vec<EnvChange>,
    pub check: Option<Check>,
    pub concealment: Concealment,
}

/// How a launcher is kept from seeing `--offload-compress`, which could make it return stale objects.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Concealment {
    #[default]
    NotNeeded,
    /// Even the user's own request is taken out of the command, and the guard compresses afterwards.
    WithholdRequest,
    /// The compiler itself has to compress, so it is run without the cache.
    BypassCaches,
}

/// `Err` is a refusal to run the command.
pub fn decide(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> Result<CompressPlan, String> {
    let packs = packs(&request.invocation, toolchain);
    remarks.treatment = Treatment::Compresses;
    match (packs, opt_out(request)) {
        (Packs::Nothing(reason), _) | (_, Some(reason)) => {
            remarks.reason(format!("no compression: {reason}"));
            remarks.treatment = Treatment::Neither(reason.to_owned());
            let has_labels = packs == Packs::HipBundle && request.invocation.compiles_hip();
            Ok(CompressPlan { check: has_labels.then_some(Check::LabelsOnly), ..CompressPlan::default() })
        }
        (Packs::SyclImages, None) => Ok(for_sycl(request, toolchain, remarks)),
        (Packs::HipBundle | Packs::UnreachableBundle, None) => {
            refuse_old_runtime(request, toolchain)?;
            if !may_mix_generic_targets(request, toolchain) && names_several_generic_targets(request, toolchain) {
                return Ok(leave_plain_for_generic_targets(request, remarks));
            }
            Ok(for_hip(request, toolchain, packs, remarks))
        }
    }
}

/// Whether [`decide`] may act, for some compiler.
pub fn may_apply(request: &Request) -> bool {
    !matches!(packs_by_reading(&request.invocation, OffloadDriver::New), Packs::Nothing(_))
        && opt_out(request).is_none()
}

/// How the user has asked for no compression, if that is so.
fn opt_out(request: &Request) -> Option<&'static str> {
    match request.invocation.switch(OptionRole::Compress) {
        _ if request.settings.compress == Compress::Off => Some("the guard's compress setting is off"),
        Some(Switch::Off) => Some("the command says --no-offload-compress"),
        None if request.env.text(COMPRESS_VARIABLE) == Some("0") => Some("OFFLOAD_BUNDLER_COMPRESS is 0"),
        Some(Switch::On) | None => None,
    }
}

fn refuse_old_runtime(request: &Request, toolchain: &Toolchain) -> Result<(), String> {
    let (Some(hip), Compress::Auto) = (toolchain.probe.hip_version, request.settings.compress) else { return Ok(()) };
    let (first, what) = if is_for_spirv(request, toolchain) && hip.loads(Feature::CompressedSpirv) == Loads::No {
        (Rocm::FIRST_WITH_COMPRESSED_SPIRV, "SPIR-V")
    } else if !hip.loads_compressed_code() {
        (Rocm::FIRST_WITH_COMPRESSION, "GPU code")
    } else {
        return Ok(());
    };
    Err(format!(
        "this compiler uses HIP {hip}, and runtimes older than ROCm {first} cannot load compressed {what}.\n  \
         To build uncompressed code, give --guard-compress=off (HIPCC_GUARD_COMPRESS=off).\n  \
         If the code will run on ROCm {first} or later, give --guard-compress=on (HIPCC_GUARD_COMPRESS=on)."
    ))
}

fn is_for_spirv(request: &Request, toolchain: &Toolchain) -> bool {
    let call = &request.invocation;
    let is_spirv_triple = |triple: &OsStr| os::bytes(triple).contains_str("spirv64-amd");
    call.archs().any(|arch| target::is_spirv(&arch.to_str_lossy()))
        || call.values(OptionRole::OffloadTriple).any(is_spirv_triple)
        || toolchain.jobs.iter().flat_map(|jobs| jobs.device_targets()).any(|part| is_spirv_triple(&part))
}

/// Whether several generic targets may share a compressed bundle: the runtime tells them apart, or the user says so.
fn may_mix_generic_targets(request: &Request, toolchain: &Toolchain) -> bool {
    request.settings.compress != Compress::Auto
        || toolchain.probe.hip_version.is_none_or(|hip| hip.loads(Feature::CompressedGenericTargets) != Loads::No)
}

fn names_several_generic_targets(request: &Request, toolchain: &Toolchain) -> bool {
    let named: Vec<_> = request.invocation.archs().map(ByteSlice::to_str_lossy).collect();
    let of_jobs: Vec<String> =
        toolchain.jobs.iter().flat_map(|jobs| jobs.device_targets()).map(|part| os::show(&part)).collect();
    target::has_several_generic_targets(named.iter().map(AsRef::as_ref))
        || target::has_several_generic_targets(of_jobs.iter().map(String::as_str))
}

/// Even the user's own `--offload-compress` is left out, since it would give a GPU another's code.
fn leave_plain_for_generic_targets(request: &Request, remarks: &mut Remarks) -> CompressPlan {
    remarks.notice(format!("the GPU code stays uncompressed: {}", check::generic_targets_advice()));
    remarks.treatment = Treatment::Neither("this ROCm confuses compressed generic targets".to_owned());
    CompressPlan {
        check: request.invocation.compiles_hip().then_some(Check::LabelsOnly),
        concealment: Concealment::WithholdRequest,
        ..CompressPlan::default()
    }
}

fn for_hip(request: &Request, toolchain: &Toolchain, packs: Packs, remarks: &mut Remarks) -> CompressPlan {
    let call = &request.invocation;
    let probe = &toolchain.probe;
    let ChosenLevel { value: level, source } = level(request);
    let version = version(request);
    let linked = (call.links_host() || !call.compiles_hip()).then(|| check::link_inputs(call));
    let may_mix_generic_targets = may_mix_generic_targets(request, toolchain);
    let check = Check::Bundles(BundleCheck { level, version, labels: Labels::Check, linked, may_mix_generic_targets });
    let mut compression = CompressPlan { check: Some(check), ..CompressPlan::default() };
    if writes_to_stream(call) {
        remarks.notice(
            "the output goes to a stream, so its GPU code is not checked; run `hipcc-guard verify` on the result",
        );
    } else if call.outputs().is_empty() && !call.inputs.is_empty() {
        remarks.notice("the guard cannot tell where the output goes, so its GPU code is not checked; name it with -o");
    }
    let mut explain =
        |how: &str| remarks.reason(format!("compression: version {version}, level {level} ({source}); {how}"));

    if let Some(reason) = reason_to_do_it_afterwards(request, toolchain, packs) {
        explain(&format!("done by the guard, because {reason}"));
        compression.concealment = Concealment::WithholdRequest;
        return compression;
    }
    if Route::of(request, toolchain) == Route::Opaque {
        compression.concealment = Concealment::BypassCaches;
    }

    let level_to_give = if request.env.has(LEVEL_VARIABLE) { None } else { Some(level) };
    let driver = chosen_driver(call).unwrap_or(probe.default_driver);
    if driver == OffloadDriver::New && call.links_host() && probe.identity.has(Quirk::CompressFlagBreaksNewLink) {
        explain("asked for by variable, because the flag breaks this clang's new-driver link");
        compression.env.push(EnvChange::set(COMPRESS_VARIABLE, "1"));
        if let Some(level) = level_to_give {
            compression.env.push(EnvChange::set(LEVEL_VARIABLE, level.to_string()));
        }
    } else {
        explain("the command writes a binary HIP bundle");
        compression.flags = missing_flags(call, level_to_give);
    }
    if !request.env.has(VERSION_VARIABLE) {
        compression.env.push(EnvChange::set(VERSION_VARIABLE, version.to_string()));
    }
    compression
}

/// Why the compiler is not asked to compress, and the guard does it afterwards.
fn reason_to_do_it_afterwards(request: &Request, toolchain: &Toolchain, packs: Packs) -> Option<&'static str> {
    let call = &request.invocation;
    let knows_only_version_2 = toolchain.probe.identity.has(Quirk::OnlyBundleVersion2);
    if !toolchain.probe.compresses {
        Some("this clang writes no bundle that a runtime loads")
    } else if packs == Packs::UnreachableBundle {
        Some("the flag may not reach this bundle")
    } else if !can_edit_output(call) {
        None
    } else if Route::of(request, toolchain) == Route::Opaque {
        Some("a launcher that sees the flag may return stale objects")
    } else if knows_only_version_2 && version(request) == BundleVersion::V3 && call.links_host() {
        Some("this clang writes only version 2, which leaves a linked file no room for a longer header")
    } else {
        None
    }
}

fn for_sycl(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> CompressPlan {
    let call = &request.invocation;
    if !toolchain.probe.compresses || call.is_on(OptionRole::NewDriver) {
        let cause = if toolchain.probe.compresses { "under --offload-new-driver" } else { "with this compiler" };
        remarks.notice(format!("SYCL images cannot be compressed {cause}; --guard-compress=off accepts that"));
        remarks.treatment = Treatment::Neither(format!("SYCL images cannot be compressed {cause}"));
        return CompressPlan::default();
    }
    let ChosenLevel { value: level, source } = level(request);
    remarks.reason(format!("compression: level {level} ({source}); this step packs SYCL images"));
    CompressPlan {
        flags: missing_flags(call, Some(level)),
        env: Vec::new(),
        check: Some(Check::SyclImages),
        concealment: match Route::of(request, toolchain) {
            Route::Direct | Route::AroundCaches(_) => Concealment::NotNeeded,
            Route::Ccache | Route::Opaque => Concealment::BypassCaches,
        },
    }
}

/// A zstd level, and where it comes from.
struct ChosenLevel {
    value: i32,
    source: &'static str,
}

fn level(request: &Request) -> ChosenLevel {
    let call = &request.invocation;
    let given = call.value(OptionRole::Level).and_then(OsStr::to_str).or(request.env.text(LEVEL_VARIABLE));
    let is_unoptimized = call.value(OptionRole::Optimize).is_some_and(|level| level == "0" || level == "d");
    if let Some(value) = given.and_then(|text| text.parse::<i32>().ok()) {
        ChosenLevel { value: value.clamp(*LEVELS.start(), *LEVELS.end()), source: "as given to the compiler" }
    } else if let Some(value) = request.settings.level {
        ChosenLevel { value, source: "the guard's level setting" }
    } else if is_unoptimized || call.is_on(OptionRole::Debug) {
        ChosenLevel { value: DEBUG_LEVEL, source: "the default for debug builds" }
    } else {
        ChosenLevel { value: Zstd::RELEASE_LEVEL, source: "the default for optimized builds" }
    }
}

fn version(request: &Request) -> BundleVersion {
    match request.env.text(VERSION_VARIABLE) {
        Some("3") => BundleVersion::V3,
        Some(_) => BundleVersion::V2,
        None => request.settings.bundle_version.unwrap_or(BundleVersion::V2),
    }
}

/// Those of the two flags that the command does not have already.
fn missing_flags(call: &Invocation, level: Option<i32>) -> Vec<OsString> {
    let mut flags = Vec::new();
    if !call.is_on(OptionRole::Compress) {
        flags.push("--offload-compress".into());
    }
    if let Some(level) = level
        && !call.has(OptionRole::Level)
    {
        flags.push(format!("--offload-compression-level={level}").into());
    }
    flags
}

fn writes_to_stream(call: &Invocation) -> bool {
    call.outputs().iter().any(|path| os::is_stream(path) && !os::is_null_device(path))
}

/// Whether the guard can read the bundles in the output, and replace them.
fn can_edit_output(call: &Invocation) -> bool {
    let is_bitcode = call.is_on(OptionRole::Lto) && call.phase() == Phase::Object && call.side() != Side::Device;
    !writes_to_stream(call) && !is_bitcode
}

pub fn is_compress_option(arg: &Arg) -> bool {
    matches!(arg.role, OptionRole::Compress(_) | OptionRole::Level)
}

/// The same command for a bundle that version 2 cannot hold, if the guard asked for version 2.
pub fn as_version_3(command: &Command) -> Option<Command> {
    let at = command.env.iter().position(|change| *change == EnvChange::set(VERSION_VARIABLE, "2"))?;
    let mut retry = command.clone();
    retry.env[at] = EnvChange::set(VERSION_VARIABLE, "3");
    Some(retry)
}

/// Takes the user's request for compression out of the environment, for a run that prints text.
pub fn without_compress_variable(request: &Request) -> Option<EnvChange> {
    request.env.has(COMPRESS_VARIABLE).then(|| EnvChange::remove(COMPRESS_VARIABLE))
}

/// What a command packs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Packs {
    HipBundle,
    /// A HIP bundle that the compression flags may not reach, such as one handed to a host-only compile.
    UnreachableBundle,
    SyclImages,
    /// Nothing that can be compressed, for this reason.
    Nothing(&'static str),
}

/// What the command packs. Where clang's own list of jobs contradicts the guard's reading, the list is right.
fn packs(call: &Invocation, toolchain: &Toolchain) -> Packs {
    let read = packs_by_reading(call, toolchain.probe.default_driver);
    match (read, toolchain.jobs.as_ref().map(|jobs| jobs.may_pack_bundle())) {
        (Packs::HipBundle, Some(false)) => Packs::Nothing("the compiler says that it will write no bundle"),
        (Packs::Nothing(_), Some(true)) if !call.is_on(OptionRole::Sycl) && !call.is_off(OptionRole::BundleOutput) => {
            Packs::UnreachableBundle
        }
        _ => read,
    }
}

/// What the command packs, with a compiler whose driver is `default` unless the command says otherwise.
fn packs_by_reading(call: &Invocation, default: OffloadDriver) -> Packs {
    let rdc = call.is_on(OptionRole::Rdc);
    let device_only = call.side() == Side::Device;
    if call.phase() < Phase::Object || call.has(OptionRole::EmitLlvm) {
        Packs::Nothing("the output is text or bitcode, which the flag would turn into a binary bundle")
    } else if call.side() == Side::Host
        && call.values(OptionRole::Cc1).any(|word| EMBED_BUNDLE_NAMES.iter().any(|name| word == *name))
    {
        Packs::UnreachableBundle
    } else if call.side() == Side::Host {
        Packs::Nothing("only the host side is compiled")
    } else if call.is_on(OptionRole::Sycl) {
        packs_sycl(call)
    } else if call.value(OptionRole::OffloadTriple).is_some_and(|triple| !os::bytes(triple).contains_str("amd")) {
        Packs::Nothing("the code is not for AMD's runtime")
    } else if !call.compiles_hip() && !links_device_code(call, default) {
        Packs::Nothing("no HIP source is compiled and no device code is linked")
    } else if call.phase() == Phase::Object && rdc {
        Packs::Nothing("with -fgpu-rdc the link writes the bundle")
    } else if device_only && call.is_off(OptionRole::BundleOutput) {
        match chosen_driver(call).unwrap_or(default) {
            OffloadDriver::Old => Packs::Nothing("the output is a bare code object"),
            // That of clang 22 writes a bundle all the same.
            OffloadDriver::New => Packs::UnreachableBundle,
        }
    } else if device_only && (call.is_on(OptionRole::Relocatable) || (rdc && call.compiles_hip())) {
        Packs::Nothing("the output is unlinked device code")
    } else {
        Packs::HipBundle
    }
}

/// The offload driver that the command's own options ask for.
fn chosen_driver(call: &Invocation) -> Option<OffloadDriver> {
    match call.switch(OptionRole::NewDriver) {
        _ if call.has(OptionRole::OffloadLink) => Some(OffloadDriver::New),
        Some(Switch::On) => Some(OffloadDriver::New),
        Some(Switch::Off) => Some(OffloadDriver::Old),
        None => None,
    }
}

fn links_device_code(call: &Invocation, default: OffloadDriver) -> bool {
    let chosen = chosen_driver(call);
    let asks_for_new_driver = chosen == Some(OffloadDriver::New) && !call.has(OptionRole::Cuda);
    let is_hip_link = call.has(OptionRole::HipLink) || call.family == Family::Hipcc;
    let has_device_step = call.is_on(OptionRole::Rdc) || chosen.unwrap_or(default) == OffloadDriver::New;
    call.phase() == Phase::Link && (asks_for_new_driver || (is_hip_link && has_device_step))
}

fn packs_sycl(call: &Invocation) -> Packs {
    let targets = os::bytes(call.value(OptionRole::SyclTargets).unwrap_or_default());
    let is_ahead_of_time = ["spir64_gen", "spir64_x86_64", "intel_"].iter().any(|name| targets.contains_str(name));
    // The HIP bundle inside a SYCL image must stay plain: the link compresses the image.
    let packs_before_link = call.is_off(OptionRole::SyclRdc) && is_ahead_of_time && !targets.contains_str("amd");
    if call.side() == Side::Both && (call.phase() == Phase::Link || packs_before_link) {
        Packs::SyclImages
    } else {
        Packs::Nothing("SYCL images are compressed by the link")
    }
}
