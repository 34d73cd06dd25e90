//! AMDGPU code objects: the ELF files that bundles hold.

use std::collections::HashSet;

use anyhow::Result;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};

use super::target::Target;

pub const HEADER_SIZE: u64 = 64;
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
    (0x5a, "1251"), (0x5f, "9-4-generic"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct CodeObject {
    pub arch: String,
    /// The code object version, which is not the bundle's.
    pub version: u8,
}

impl CodeObject {
    /// `None` if these are not the first bytes of a code object.
    pub fn from_header(head: &[u8]) -> Option<CodeObject> {
        let head: &[u8; HEADER_SIZE as usize] = head.first_chunk()?;
        if !head.starts_with(b"\x7fELF\x02\x01") || head[18..20] != EM_AMDGPU {
            return None;
        }
        let (version, machine, features) = (head[8].saturating_add(2), head[48], head[49]);
        let known: Option<String> =
            PROCESSORS.iter().find(|(code, _)| *code == machine).map(|(_, name)| format!("gfx{name}"));
        // From version 4, two bits each: unsupported, any, off, on. Before, one bit for on.
        let feature = |old_bit: u8, shift: u8| match version {
            ..4 => (features & old_bit != 0).then_some(true),
            _ => [None, None, Some(false), Some(true)][usize::from(features >> shift & 3)],
        };
        let processor: String = known.unwrap_or_else(|| format!("amdgpu-{machine:#04x}"));
        Some(CodeObject {
            arch: Target { processor, xnack: feature(1, 0), sramecc: feature(2, 2) }.to_string(),
            version,
        })
    }
}

/// The mangled name and code size of each kernel. Bitcode and SPIR-V have none that can be measured.
pub fn kernels(code: &[u8]) -> Result<Vec<(Vec<u8>, u64)>> {
    if CodeObject::from_header(code).is_none() {
        return Ok(Vec::new());
    }
    let file = ElfFile64::<LittleEndian>::parse(code)?;
    let symbols =
        || file.symbols().chain(file.dynamic_symbols()).filter_map(|symbol| Some((symbol.name_bytes().ok()?, symbol)));
    // A kernel is a function with a descriptor of the same name.
    let mut described: HashSet<&[u8]> = symbols().filter_map(|(name, _)| name.strip_suffix(b".kd")).collect();
    let functions = symbols().filter(|(name, symbol)| symbol.kind() == SymbolKind::Text && described.remove(name));
    Ok(functions.map(|(name, symbol)| (name.to_vec(), symbol.size().min(code.len() as u64))).collect())
}
