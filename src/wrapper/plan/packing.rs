//! Whether a command packs GPU code into a binary bundle, which is where compression belongs.

use bstr::ByteSlice;

use crate::support::os;
use crate::wrapper::args::{Family, Invocation, Phase, Role, Side, Switch};
use crate::wrapper::toolchain::{OffloadDriver, Toolchain};

/// The option by which the host's job is handed a bundle, before clang 24 and from then on.
const EMBEDDING_OPTIONS: [&str; 2] = ["-fcuda-include-gpubinary", "-foffload-include-binary"];

/// What a command packs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packs {
    HipBundle,
    /// A HIP bundle that the compression flags may not reach, such as one handed to a host-only compile.
    UnreachableBundle,
    SyclImages,
    /// Nothing that can be compressed, for this reason.
    Nothing(&'static str),
}

/// The offload driver that the command's own options ask for.
pub fn chosen_driver(call: &Invocation) -> Option<OffloadDriver> {
    match call.switch(Role::NewDriver) {
        _ if call.has(Role::OffloadLink) => Some(OffloadDriver::New),
        Some(Switch::On) => Some(OffloadDriver::New),
        Some(Switch::Off) => Some(OffloadDriver::Old),
        None => None,
    }
}

/// What the command packs. Where clang's own list of jobs contradicts the guard's reading, the list is right.
pub fn packs(call: &Invocation, toolchain: &Toolchain) -> Packs {
    let read = packs_by_reading(call, toolchain.probe.default_driver);
    match (read, toolchain.jobs.as_ref().map(|jobs| jobs.may_pack_bundle())) {
        (Packs::HipBundle, Some(false)) => Packs::Nothing("the compiler says that it will write no bundle"),
        (Packs::Nothing(_), Some(true)) if !call.is_on(Role::Sycl) && !call.is_off(Role::BundleOutput) => {
            Packs::UnreachableBundle
        }
        _ => read,
    }
}

/// What the command packs, with a compiler whose driver is `default` unless the command says otherwise.
pub fn packs_by_reading(call: &Invocation, default: OffloadDriver) -> Packs {
    let rdc = call.is_on(Role::Rdc);
    let device_only = call.side() == Side::Device;
    if call.phase() < Phase::Object || call.has(Role::EmitLlvm) {
        Packs::Nothing("the output is text or bitcode, which the flag would turn into a binary bundle")
    } else if call.side() == Side::Host
        && call.values(Role::Cc1).any(|word| EMBEDDING_OPTIONS.iter().any(|name| word == *name))
    {
        Packs::UnreachableBundle
    } else if call.side() == Side::Host {
        Packs::Nothing("only the host side is compiled")
    } else if call.is_on(Role::Sycl) {
        packs_sycl(call)
    } else if call.value(Role::OffloadTriple).is_some_and(|triple| !os::bytes(triple).contains_str("amd")) {
        Packs::Nothing("the code is not for AMD's runtime")
    } else if !call.compiles_hip() && !links_device_code(call, default) {
        Packs::Nothing("no HIP source is compiled and no device code is linked")
    } else if call.phase() == Phase::Object && rdc {
        Packs::Nothing("with -fgpu-rdc the link writes the bundle")
    } else if device_only && call.is_off(Role::BundleOutput) {
        match chosen_driver(call).unwrap_or(default) {
            OffloadDriver::Old => Packs::Nothing("the output is a bare code object"),
            // That of clang 22 writes a bundle all the same.
            OffloadDriver::New => Packs::UnreachableBundle,
        }
    } else if device_only && (call.is_on(Role::Relocatable) || (rdc && call.compiles_hip())) {
        Packs::Nothing("the output is unlinked device code")
    } else {
        Packs::HipBundle
    }
}

fn links_device_code(call: &Invocation, default: OffloadDriver) -> bool {
    let chosen = chosen_driver(call);
    let asks_for_new_driver = chosen == Some(OffloadDriver::New) && !call.has(Role::Cuda);
    let is_hip_link = call.has(Role::HipLink) || call.family == Family::Hipcc;
    let has_device_step = call.is_on(Role::Rdc) || chosen.unwrap_or(default) == OffloadDriver::New;
    call.phase() == Phase::Link && (asks_for_new_driver || (is_hip_link && has_device_step))
}

fn packs_sycl(call: &Invocation) -> Packs {
    let targets = os::bytes(call.value(Role::SyclTargets).unwrap_or_default());
    let is_ahead_of_time = ["spir64_gen", "spir64_x86_64", "intel_"].iter().any(|name| targets.contains_str(name));
    // The HIP bundle inside a SYCL image must stay plain: the link compresses the image.
    let packs_before_link = call.is_off(Role::SyclRdc) && is_ahead_of_time && !targets.contains_str("amd");
    if call.side() == Side::Both && (call.phase() == Phase::Link || packs_before_link) {
        Packs::SyclImages
    } else {
        Packs::Nothing("SYCL images are compressed by the link")
    }
}
