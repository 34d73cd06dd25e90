//! AMDGPU code objects: the ELF files that bundles hold.

use super::target::{Mode, Target, is_generic};

/// The ELF machine number of AMD's GPUs, as the header holds it.
const EM_AMDGPU: [u8; 2] = [224, 0];

/// The low byte of `e_flags`, from LLVM's `EF_AMDGPU_MACH` values.
#[rustfmt::skip]
const PROCESSORS: &[(u8, &str)] = &[
    (0x20, "600"), (0x21, "601"), (0x22, "700"), (0x23, "701"), (0x24, "702"), (0x25, "703"), (0x26, "704"),
    (0x28, "801"), (0x29, "802"), (0x2a, "803"), (0x2b, "810"), (0x2c, "900"), (0x2d, "902"), (0x2e, "904"),
    (0x2f, "906"), (0x30, "908"), (0x31, "909"), (0x32, "90c"), (0x33, "1010"), (0x34, "1011"), (0x35, "1012"),
    (0x36, "1030"), (0x37, "1031"), (0x38, "1032"), (0x39, "1033"), (0x3a, "602"), (0x3b, "705"), (0x3c, "805"),
    (0x3d, "1035"), (0x3e, "1034"), (0x3f, "90a"), (0x40, "940"), (0x41, "1100"), (0x42, "1013"), (0x43, "1150"),
    (0x44, "1103"), (0x45, "1036"), (0x46, "1101"), (0x47, "1102"), (0x48, "1200"), (0x49, "1250"), (0x4a, "1151"),
    (0x4b, "941"), (0x4c, "942"), (0x4e, "1201"), (0x4f, "950"), (0x51, "9-generic"), (0x52, "10-1-generic"),
    (0x53, "10-3-generic"), (0x54, "11-generic"), (0x55, "1152"), (0x58, "1153"), (0x59, "12-generic"),
    (0x50, "1310"), (0x57, "1154"), (0x5a, "1251"), (0x5b, "12-5-generic"), (0x5c, "1172"), (0x5d, "1170"),
    (0x5e, "1171"), (0x5f, "9-4-generic"), (0x62, "11-7-generic"), (0x63, "13-generic"),
    (0xeb, "1250-strict"),
];

/// What the ELF header of a code object says of it.
#[derive(Clone, Debug, PartialEq)]
pub struct CodeObject {
    pub arch: String,
    /// The code object version, which is not the bundle's.
    pub version: u8,
}

impl CodeObject {
    /// How many first bytes [`CodeObject::from_header`] needs.
    pub const HEADER_SIZE: u64 = 64;
    /// The offset of the byte that names the processor, which is the first of `e_flags`.
    pub const MACHINE_AT: usize = 48;

    /// Reads an ELF header; `None` if these are not the first bytes of a code object.
    pub fn from_header(head: &[u8]) -> Option<CodeObject> {
        let head: &[u8; CodeObject::HEADER_SIZE as usize] = head.first_chunk()?;
        if !head.starts_with(b"\x7fELF\x02\x01") || head[18..20] != EM_AMDGPU {
            return None;
        }
        // The ABI version counts from code object version 2.
        let version = head[8].saturating_add(2);
        let machine = head[CodeObject::MACHINE_AT];
        let features = head[CodeObject::MACHINE_AT + 1];
        let processor = match PROCESSORS.iter().find(|(code, _)| *code == machine) {
            Some((_, name)) => format!("gfx{name}"),
            None => format!("amdgpu-{machine:#04x}"),
        };
        let target = if version < 4 {
            Target { processor, xnack: one_bit_feature(features), sramecc: one_bit_feature(features >> 1) }
        } else {
            Target { processor, xnack: two_bit_feature(features), sramecc: two_bit_feature(features >> 2) }
        };
        Some(CodeObject { arch: target.to_string(), version })
    }
}

/// Whether a code object for this processor would be recognised by its header.
pub fn is_known_processor(name: &str) -> bool {
    machine_of(name).is_some()
}

/// The names of all GPUs that a header can name, without the generic targets.
pub fn known_gpus() -> impl Iterator<Item = String> {
    PROCESSORS.iter().map(|(_, number)| format!("gfx{number}")).filter(|name| !is_generic(name))
}

/// The byte by which a header names this processor.
pub fn machine_of(name: &str) -> Option<u8> {
    PROCESSORS.iter().find(|(_, number)| name.strip_prefix("gfx") == Some(number)).map(|(machine, _)| *machine)
}

/// A feature before version 4, where the lowest bit says "on".
fn one_bit_feature(bits: u8) -> Option<Mode> {
    if bits & 1 == 1 { Some(Mode::On) } else { None }
}

/// A feature from version 4 on, where the lowest two bits say "unsupported", "any", "off" or "on".
fn two_bit_feature(bits: u8) -> Option<Mode> {
    match bits & 3 {
        2 => Some(Mode::Off),
        3 => Some(Mode::On),
        _ => None,
    }
}
