//! The sections that have to do with GPU code, in any format of binary.

use bstr::ByteSlice;

use crate::support::span::Span;

/// How the names of those sections begin. A PE image cuts names to 8 bytes.
const GPU_NAME_STARTS: [&[u8]; 7] =
    [b".hip_fat", b".hipFatB", b"__CLANG_", b".llvm.offloading", b".tgtimg", b".rocm_kpack_ref", b".kpackrf"];

/// A section that has bytes in the file.
#[derive(Clone, Debug)]
pub struct Section {
    /// Its place in the file's section table, from zero.
    pub index: usize,
    pub name: Vec<u8>,
    /// Where it is loaded; zero in an object.
    pub address: u64,
    pub data: Span,
}

impl Section {
    /// Whether it holds HIP's bundles, one after another.
    pub fn holds_bundles(&self) -> bool {
        matches!(&self.name[..], b".hip_fatbin" | b".hip_fat")
    }

    /// Whether it holds the records through which a program hands its bundles to the runtime.
    pub fn holds_records(&self) -> bool {
        matches!(&self.name[..], b".hipFatBinSegment" | b".hipFatB")
    }

    /// The offset in the section of an address, if it is there.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        address.checked_sub(self.address).filter(|&offset| offset < self.data.len())
    }

    /// Whether it shows that the GPU code has been moved out to `.kpack` files.
    pub fn refers_to_kpack(&self) -> bool {
        matches!(&self.name[..], b".rocm_kpack_ref" | b".kpackrf")
            || (self.holds_records() && self.data.head(4).is_ok_and(|magic| magic == b"HIPK"))
    }
}

/// Whether a section by this name has to do with GPU code. No other is checked, or kept in memory.
pub fn is_gpu_section(name: &[u8]) -> bool {
    GPU_NAME_STARTS.iter().any(|start| name.starts_with(start))
}

/// The bytes before the first NUL, or all of them if there is none.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.find_byte(0).unwrap_or(bytes.len())]
}
