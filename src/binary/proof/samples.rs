//! Small binaries with two bundles each, written byte by byte for the proof's tests.

use crate::binary::format::Format;

pub const BUNDLES_AT: usize = 0x1000;
pub const SECOND_BUNDLE_AT: usize = 0x4000;
/// Where the section of bundles ends in every sample.
pub const BUNDLES_END: usize = 0x7000;
pub const ELF_SEGMENTS_AT: usize = 0x40;
pub const ELF_SECTIONS_AT: usize = 0x7400;
pub const PE_HEADER_AT: usize = 0x58;
const RECORD: &[u8] = b"FPIH\x01\0\0\0";
const PE_BASE: u64 = 0x1_0000_0000;

pub struct Sample {
    pub format: Format,
    pub bytes: Vec<u8>,
}

impl Sample {
    fn new(format: Format, len: usize) -> Sample {
        let mut sample = Sample { format, bytes: vec![0; len] };
        sample.put(BUNDLES_AT, &bundle(0x2000));
        sample.put(SECOND_BUNDLE_AT, &bundle(0x2000));
        sample
    }

    pub fn put(&mut self, at: usize, bytes: &[u8]) {
        self.bytes[at..][..bytes.len()].copy_from_slice(bytes);
    }

    fn put_u32s(&mut self, at: usize, numbers: &[u32]) {
        self.put(at, &numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>());
    }

    pub fn put_u64s(&mut self, at: usize, numbers: &[u64]) {
        self.put(at, &numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>());
    }
}

/// A plain bundle with one entry of this size.
pub fn bundle(size: u64) -> Vec<u8> {
    let id = b"hipv4-amdgcn-amd-amdhsa--gfx90a";
    let table = [1, 56 + id.len() as u64, size, id.len() as u64].map(u64::to_le_bytes).concat();
    [b"__CLANG_OFFLOAD_BUNDLE__", &table[..], id, &vec![7; size as usize]].concat()
}

/// A library as lld lays it out: a read-only segment with the bundles in its middle, and two for data.
///
/// Its program headers are PHDR, three LOADs, DYNAMIC, a NOTE for the build id and STACK.
pub fn elf_library() -> Sample {
    let mut file = Sample::new(Format::Elf, ELF_SECTIONS_AT + 10 * 64);
    file.put(0, b"\x7fELF\x02\x01\x01");
    file.put(16, &[3, 0, 62, 0]);
    file.put_u64s(32, &[ELF_SEGMENTS_AT as u64, ELF_SECTIONS_AT as u64]);
    file.put(54, &[56, 0, 7, 0, 64, 0, 10, 0, 9, 0]);
    // The type, the flags, the offset, the address, and the sizes in the file and in memory.
    let segments = [
        [6, 4, 0x40, 0x40, 7 * 56, 7 * 56],
        [1, 4, 0, 0, 0x7020, 0x7020],
        [1, 6, 0x7100, 0x8100, 0x30, 0x40],
        [1, 6, 0x7140, 0x9140, 0x30, 0x100],
        [2, 6, 0x7100, 0x8100, 0x30, 0x30],
        [4, 4, 0x200, 0x200, 20, 20],
        [0x6474_E551, 6, 0, 0, 0, 0],
    ];
    for (index, [kind, flags, offset, address, stored, in_memory]) in segments.into_iter().enumerate() {
        let alignment = if kind == 1 { 0x1000 } else { 4 };
        let row = [kind | flags << 32, offset, address, address, stored, in_memory, alignment];
        file.put_u64s(ELF_SEGMENTS_AT + 56 * index, &row);
    }
    // The name, the type, the address, the offset, the size and the linked section.
    let sections = [
        (".note", 7, 0x200, 0x200, 20, 0),
        (".rela", 4, 0x300, 0x300, 48, 8),
        (".hip_fatbin", 1, 0x1000, 0x1000, 0x6000, 0),
        (".rodata", 1, 0x7010, 0x7010, 0x10, 0),
        (".dynamic", 6, 0x8100, 0x7100, 0x30, 0),
        (".hipFatBinSegment", 1, 0x9140, 0x7140, 0x30, 0),
        (".comment", 1, 0, 0x7180, 8, 0),
        (".symtab", 2, 0, 0x7200, 72, 9),
        (".strtab", 3, 0, 0x7300, 0x80, 0),
    ];
    let mut name_at = 1;
    for (index, (name, kind, address, offset, size, link)) in sections.into_iter().enumerate() {
        let flags = if address == 0 { 0 } else { 2 };
        let row = [name_at as u64 | kind << 32, flags, address, offset, size, link];
        file.put_u64s(ELF_SECTIONS_AT + 64 * (index + 1), &row);
        file.put(0x7300 + name_at, name.as_bytes());
        name_at += name.len() + 1;
    }
    file.put_u32s(0x200, &[4, 4, 3, u32::from_le_bytes(*b"GNU\0"), 0x1D]);
    file.put_u64s(0x300, &[0x9148, 8, 0x1000, 0x9160, 8, 0x4000]);
    file.put(0x7010, b"read-only data");
    file.put_u64s(0x7100, &[7, 0x300, 8, 48]);
    file.put(0x7140, RECORD);
    file.put(0x7158, RECORD);
    file.put(0x7180, b"comment");
    file.put(0x71C0, b"in a gap");
    // One symbol names the second bundle, and one the read-only data.
    file.put_u64s(0x7218, &[3 << 48, 0x4000, 0, 4 << 48, 0x7010, 0]);
    file
}

/// A DLL with a checksum, an exported bundle, and debug data after its last section.
pub fn pe_library() -> Sample {
    let mut file = Sample::new(Format::Pe, 0x7410);
    file.put(0, b"MZ");
    file.put_u32s(0x3C, &[0x40, u32::from_le_bytes(*b"PE\0\0"), 0x3_8664, 0, 0, 0, 0x2022_00F0, 0x20B, 0, 0x6400]);
    file.put_u64s(PE_HEADER_AT + 24, &[PE_BASE, 0x200 << 32 | 0x1000]);
    file.put_u32s(PE_HEADER_AT + 64, &[1]);
    file.put_u32s(PE_HEADER_AT + 108, &[16, 0x8000, 40]);
    file.put_u32s(PE_HEADER_AT + 112 + 6 * 8, &[0x8040, 28]);
    // The name, the size in memory, the address, the size in the file and the offset.
    let sections = [
        (".hip_fat", [0x5F00, 0x1000, 0x6000, 0x1000]),
        (".hipFatB", [48, 0x7000, 0x200, 0x7000]),
        (".rdata", [0x100, 0x8000, 0x200, 0x7200]),
    ];
    for (index, (name, numbers)) in sections.into_iter().enumerate() {
        let at = PE_HEADER_AT + 0xF0 + 40 * index;
        file.put(at, name.as_bytes());
        file.put_u32s(at + 8, &numbers);
    }
    for (at, bundle) in [(0x7000, 0x1000), (0x7018, 0x4000)] {
        file.put(at, RECORD);
        file.put_u64s(at + 8, &[PE_BASE + bundle]);
    }
    file.put_u32s(0x7200 + 20, &[1, 0, 0x8030, 0, 0, 0, 0, 0x4000]);
    file.put_u32s(0x7240 + 12, &[2, 16, 0, 0x7400]);
    file.put(0x7400, b"some debug data");
    file
}

/// An object whose records refer to the symbol of the section of bundles.
pub fn coff_object() -> Sample {
    let mut file = Sample::new(Format::Coff, 0x7080 + 3 * 18 + 4);
    file.put_u32s(0, &[0x2_8664, 0, 0x7080, 3]);
    file.put(20, b".hip_fat");
    file.put_u32s(36, &[0x6000, 0x1000]);
    file.put(60, b".hipFatB");
    file.put_u32s(76, &[48, 0x7000, 0x7040, 0, 2]);
    for (index, addend) in [0, 0x3000].into_iter().enumerate() {
        file.put(0x7000 + 24 * index, RECORD);
        file.put_u64s(0x7008 + 24 * index, &[addend]);
        file.put_u32s(0x7040 + 10 * index, &[8 + 24 * index as u32, 0, 1]);
    }
    file.put(0x7080, b".hip_fat\0\0\0\0\x01\0\0\0\x03\x01\0\x60");
    file.put(0x7080 + 36, b"second\0\0\0\x30\0\0\x01\0\0\0\x02\0\x04");
    file
}
