//! How a command that packs GPU code gets it compressed.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::packing::{self, OffloadDriver, Packs};
use super::route::Route;
use super::steps::{Check, LinkInputs, Remarks};
use crate::formats::bundle::{BundleVersion, Zstd};
use crate::formats::runtime::Rocm;
use crate::support::os;
use crate::wrapper::command::{Command, EnvChange, Request};
use crate::wrapper::driver::{Arg, Invocation, Phase, Role, Side, Switch};
use crate::wrapper::settings::{Compress, LEVELS};
use crate::wrapper::toolchain::{Identity, Probe, Toolchain};

/// The level for builds with `-g` or `-O0`. The measurements behind it are in docs/benchmarks.md.
const DEBUG_LEVEL: i32 = 17;

const COMPRESS_VARIABLE: &str = "OFFLOAD_BUNDLER_COMPRESS";
const LEVEL_VARIABLE: &str = "OFFLOAD_BUNDLER_COMPRESSION_LEVEL";
const VERSION_VARIABLE: &str = "COMPRESSED_BUNDLE_FORMAT_VERSION";
/// The variables that steer LLVM's compression.
pub const VARIABLES: [&str; 3] = [COMPRESS_VARIABLE, LEVEL_VARIABLE, VERSION_VARIABLE];

/// What to add to a command, and what to expect of its output. The default adds and expects nothing.
#[derive(Debug, Default)]
pub struct Compression {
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
    /// The compiler itself has to compress, so it is run without the launcher.
    BypassLaunchers,
}

/// A zstd level, and where it comes from.
struct Level {
    value: i32,
    source: &'static str,
}

pub fn is_compress_option(arg: &Arg) -> bool {
    matches!(arg.role, Role::Compress(_) | Role::Level)
}

/// Whether [`decide`] may act, for some compiler.
pub fn may_apply(request: &Request) -> bool {
    !matches!(wanted(request, OffloadDriver::New), Packs::Nothing(_))
}

/// `Err` is a refusal to run the command.
pub fn decide(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> Result<Compression, String> {
    match wanted(request, OffloadDriver::default_of(toolchain.probe.identity)) {
        Packs::HipBundle => {
            refuse_old_runtime(request, &toolchain.probe)?;
            Ok(for_hip(request, toolchain, remarks))
        }
        Packs::SyclImages => Ok(for_sycl(request, toolchain, remarks)),
        Packs::Nothing(reason) => {
            remarks.reason(format!("no compression: {reason}"));
            Ok(Compression::default())
        }
    }
}

/// What the command packs, unless the user has opted out of compression.
fn wanted(request: &Request, default: OffloadDriver) -> Packs {
    let packs = packing::packs(&request.invocation, default);
    match request.invocation.switch(Role::Compress) {
        _ if matches!(packs, Packs::Nothing(_)) => packs,
        _ if request.settings.compress == Compress::Off => Packs::Nothing("the guard's compress setting is off"),
        Some(Switch::Off) => Packs::Nothing("the command says --no-offload-compress"),
        None if request.env.text(COMPRESS_VARIABLE) == Some("0") => Packs::Nothing("OFFLOAD_BUNDLER_COMPRESS is 0"),
        Some(Switch::On) | None => packs,
    }
}

fn refuse_old_runtime(request: &Request, probe: &Probe) -> Result<(), String> {
    let first = Rocm::FIRST_WITH_COMPRESSION;
    match probe.hip_version {
        Some(hip) if !hip.loads_compressed_code() && request.settings.compress == Compress::Auto => Err(format!(
            "this compiler uses HIP {hip}, and runtimes older than ROCm {first} cannot load compressed GPU code.\n  \
             To build uncompressed code, give --guard-compress=off (HIPCC_GUARD_COMPRESS=off).\n  \
             If the code will run on ROCm {first} or later, give --guard-compress=on (HIPCC_GUARD_COMPRESS=on)."
        )),
        _ => Ok(()),
    }
}

fn level(request: &Request) -> Level {
    let call = &request.invocation;
    let given = call.value(Role::Level).and_then(OsStr::to_str).or(request.env.text(LEVEL_VARIABLE));
    let is_unoptimized = call.value(Role::Optimize).is_some_and(|level| level == "0" || level == "d");
    if let Some(value) = given.and_then(|text| text.parse::<i32>().ok()) {
        Level { value: value.clamp(*LEVELS.start(), *LEVELS.end()), source: "as given to the compiler" }
    } else if let Some(value) = request.settings.level {
        Level { value, source: "the guard's level setting" }
    } else if is_unoptimized || call.is_on(Role::Debug) {
        Level { value: DEBUG_LEVEL, source: "the default for debug builds" }
    } else {
        Level { value: Zstd::RELEASE_LEVEL, source: "the default for optimized builds" }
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
    if !call.is_on(Role::Compress) {
        flags.push("--offload-compress".into());
    }
    if let Some(level) = level
        && !call.has(Role::Level)
    {
        flags.push(format!("--offload-compression-level={level}").into());
    }
    flags
}

/// Whether the guard can read the bundles in the output, and replace them.
fn can_edit_output(call: &Invocation) -> bool {
    let is_stream = call.outputs().iter().any(|path| os::is_stream(path) && path != Path::new("/dev/null"));
    let is_bitcode = call.is_on(Role::Lto) && call.phase() == Phase::Object && call.side() == Side::Both;
    !is_stream && !is_bitcode
}

fn for_hip(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> Compression {
    let call = &request.invocation;
    let probe = &toolchain.probe;
    let Level { value: level, source } = level(request);
    let version = version(request);
    let linked = (call.links_host() || !call.compiles_hip()).then(|| link_inputs(call));
    let mut compression =
        Compression { check: Some(Check::Bundles { level, version, linked }), ..Compression::default() };
    let mut explain =
        |how: &str| remarks.reason(format!("compression: version {version}, level {level} ({source}); {how}"));

    if Route::of(request, toolchain) == Route::Opaque {
        let needs_compiler = probe.compresses && !can_edit_output(call);
        compression.concealment =
            if needs_compiler { Concealment::BypassLaunchers } else { Concealment::WithholdRequest };
    }
    if !probe.compresses {
        explain("done by the guard, because this clang writes no bundle that a runtime loads");
        if !can_edit_output(call) {
            remarks.notice(
                "this clang cannot compress, and the guard cannot edit this kind of output; \
                 use clang 19 or later, or run `hipcc-guard shrink` on the linked file",
            );
        }
        return compression;
    }
    if compression.concealment == Concealment::WithholdRequest {
        explain("done by the guard, because a launcher that sees the flag may return stale objects");
        return compression;
    }

    let level_to_give = if request.env.has(LEVEL_VARIABLE) { None } else { Some(level) };
    let driver = OffloadDriver::chosen_by(call).unwrap_or(OffloadDriver::default_of(probe.identity));
    if driver == OffloadDriver::New && call.links_host() && matches!(probe.identity, Identity::Clang { major: ..22 }) {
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

fn for_sycl(request: &Request, toolchain: &Toolchain, remarks: &mut Remarks) -> Compression {
    let call = &request.invocation;
    if !toolchain.probe.compresses || call.is_on(Role::NewDriver) {
        let cause = if toolchain.probe.compresses { "under --offload-new-driver" } else { "with this compiler" };
        remarks.notice(format!("SYCL images cannot be compressed {cause}; --guard-compress=off accepts that"));
        return Compression::default();
    }
    let Level { value: level, source } = level(request);
    remarks.reason(format!("compression: level {level} ({source}); this step packs SYCL images"));
    Compression {
        flags: missing_flags(call, Some(level)),
        env: Vec::new(),
        check: Some(Check::SyclImages),
        concealment: match Route::of(request, toolchain) {
            Route::Direct => Concealment::NotNeeded,
            Route::Ccache | Route::Opaque => Concealment::BypassLaunchers,
        },
    }
}

fn link_inputs(call: &Invocation) -> LinkInputs {
    let mut files: Vec<PathBuf> = call.inputs.iter().map(|input| call.resolve(&input.path)).collect();
    for list in call.values(Role::LinkerArgs) {
        files.extend(os::bytes(list).split_str(",").map(|word| call.resolve(os::from_bytes(word))));
    }
    LinkInputs {
        files,
        libraries: call.values(Role::Library).map(OsStr::to_owned).collect(),
        folders: call.values(Role::LibraryPath).map(|folder| call.resolve(folder)).collect(),
    }
}

/// The same command for a bundle that version 2 cannot hold, if the guard asked for version 2.
pub fn as_version_3(command: &Command) -> Option<Command> {
    let at = command.env.iter().position(|change| *change == EnvChange::set(VERSION_VARIABLE, "2"))?;
    let mut retry = command.clone();
    retry.env[at] = EnvChange::set(VERSION_VARIABLE, "3");
    Some(retry)
}

/// Takes the user's request for compression out of the environment, for a run that prints text.
pub fn without_compress_variables(request: &Request) -> Vec<EnvChange> {
    let is_request = |word: &&str| word.trim_matches(['"', '\'']) == "--offload-compress";
    let mut changes = Vec::new();
    for name in request.invocation.hipcc_variables() {
        let words = request.env.text(name).unwrap_or_default().split(' ');
        let (requests, kept): (Vec<&str>, Vec<&str>) = words.partition(is_request);
        if !requests.is_empty() {
            changes.push(EnvChange::set(name, kept.join(" ")));
        }
    }
    if request.env.has(COMPRESS_VARIABLE) {
        changes.push(EnvChange::remove(COMPRESS_VARIABLE));
    }
    changes
}
