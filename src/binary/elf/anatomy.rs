//! What the bytes of a code object are: its kernels, and everything else by kind.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self, SectionHeader64};

use super::Elf;
use super::symbols::SymbolTable;
use crate::gpu::code_object::CodeObject;
use crate::support::span::Span;

/// The contents of one code object.
pub struct Anatomy {
    pub kernels: Vec<Kernel>,
    /// The bytes of each kind, which add up to the size of the code object.
    pub sizes: BTreeMap<ContentKind, u64>,
}

/// A function that the host can launch.
pub struct Kernel {
    pub mangled_name: Vec<u8>,
    pub code_size: u64,
}

/// A kind of bytes in GPU code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ContentKind {
    Kernels,
    /// The functions that kernels call, and the padding between functions.
    OtherCode,
    /// The notes that describe each kernel and its arguments to the runtime.
    Metadata,
    /// Symbol tables, with their names and hash tables.
    Symbols,
    /// Constants, variables and kernel descriptors.
    Data,
    DebugInformation,
    /// The tables of bundles and of ELF files, relocations, and the gaps between them.
    Headers,
    /// Code in another form than a code object: bitcode, SPIR-V or a SYCL image.
    Intermediate,
}

/// Where a function begins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FunctionStart {
    section: usize,
    /// Its offset in that section.
    offset: u64,
}

/// A kernel as its symbol gives it.
struct Declared {
    place: FunctionStart,
    /// Zero if the assembly source has no `.size` directive, as Tensile's has not.
    size: u64,
}

/// What both symbol tables say of the functions.
#[derive(Default)]
struct Functions {
    /// The kernels, by mangled name.
    kernels: BTreeMap<Vec<u8>, Declared>,
    /// Where each function begins, be it a kernel or not.
    starts: BTreeSet<FunctionStart>,
}

impl ContentKind {
    /// Its name in tables and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            ContentKind::Kernels => "kernels",
            ContentKind::OtherCode => "other code",
            ContentKind::Metadata => "metadata",
            ContentKind::Symbols => "symbols",
            ContentKind::Data => "data",
            ContentKind::DebugInformation => "debug information",
            ContentKind::Headers => "headers and padding",
            ContentKind::Intermediate => "bitcode, SPIR-V and SYCL",
        }
    }
}

impl Anatomy {
    /// Measures the code for one architecture. It reads the tables alone, so the code may be of any size.
    pub fn read(code: &Span) -> Result<Anatomy> {
        if CodeObject::from_header(&code.head(CodeObject::HEADER_SIZE)?).is_none() {
            return Ok(Anatomy { kernels: Vec::new(), sizes: [(ContentKind::Intermediate, code.len())].into() });
        }
        let file = Elf::read(code)?;
        let mut sizes: BTreeMap<ContentKind, u64> = BTreeMap::new();
        let mut unclaimed = code.len();
        let contents: Vec<ContentKind> =
            (0..file.sections.len()).map(|index| content_of(&file, index)).collect::<Result<_>>()?;
        for (section, content) in file.sections.iter().zip(&contents) {
            let size = file.bytes_of(section)?.len();
            unclaimed = unclaimed.checked_sub(size).ok_or_else(|| code.fault(0, "its sections overlap"))?;
            *sizes.entry(*content).or_default() += size;
        }
        *sizes.entry(ContentKind::Headers).or_default() += unclaimed;

        let kernels = Functions::read(&file, &contents)?.measure_kernels(&file);
        let kernel_bytes: u64 = kernels.iter().map(|kernel| kernel.code_size).sum();
        // Each kernel lies in a section that was counted as other code, and no two overlap.
        *sizes.entry(ContentKind::OtherCode).or_default() -= kernel_bytes;
        sizes.insert(ContentKind::Kernels, kernel_bytes);
        sizes.retain(|_, size| *size > 0);
        Ok(Anatomy { kernels, sizes })
    }
}

/// The kernels in bytes of any kind, for the property tests and the fuzzer.
#[cfg(any(test, fuzzing))]
pub fn kernels(code: &[u8]) -> Result<Vec<Kernel>> {
    let anatomy = Anatomy::read(&code.to_vec().into())?;
    assert_eq!(anatomy.sizes.values().sum::<u64>(), code.len() as u64);
    Ok(anatomy.kernels)
}

/// What a section holds. Code counts as other code until its kernels are found.
fn content_of(file: &Elf, index: usize) -> Result<ContentKind> {
    let section = file.section(index)?;
    let name = file.name(section);
    let header: SectionHeader64<LE> = file.data.get(file.section_header_at(index), "a section's header")?;
    Ok(match section.kind {
        elf::SHT_NOTE => ContentKind::Metadata,
        elf::SHT_SYMTAB | elf::SHT_DYNSYM | elf::SHT_STRTAB | elf::SHT_HASH | elf::SHT_GNU_HASH => ContentKind::Symbols,
        _ if name.starts_with(b".debug") || name.starts_with(b".rela.debug") => ContentKind::DebugInformation,
        _ if header.sh_flags.get(LE).contains(elf::SHF_EXECINSTR) => ContentKind::OtherCode,
        elf::SHT_PROGBITS if section.is_loaded => ContentKind::Data,
        _ => ContentKind::Headers,
    })
}

impl Functions {
    /// `contents` says what each section holds.
    fn read(file: &Elf, contents: &[ContentKind]) -> Result<Functions> {
        let mut functions = Functions::default();
        for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
            if let Some(table) = SymbolTable::read(file, kind)? {
                functions.add(file, contents, &table)?;
            }
        }
        Ok(functions)
    }

    fn add(&mut self, file: &Elf, contents: &[ContentKind], table: &SymbolTable) -> Result<()> {
        let symbols = table.of_kinds(&[elf::STT_FUNC, elf::STT_OBJECT])?;
        // A kernel is a function with a descriptor of the same name.
        let described: HashSet<&[u8]> = symbols.iter().filter_map(|symbol| symbol.name.strip_suffix(b".kd")).collect();
        for symbol in symbols.iter().filter(|symbol| symbol.kind == elf::STT_FUNC) {
            let code_section = symbol.section.filter(|index| contents.get(*index) == Some(&ContentKind::OtherCode));
            let Some(place) = code_section.and_then(|index| place_in(file, index, symbol.value)) else {
                continue;
            };
            self.starts.insert(place);
            if described.contains(symbol.name) {
                self.kernels.insert(symbol.name.to_vec(), Declared { place, size: symbol.size });
            }
        }
        Ok(())
    }

    /// A kernel ends where its symbol says, or else where the next function or its section's end is. Of several
    /// names for the same code, the first gets the bytes.
    fn measure_kernels(mut self, file: &Elf) -> Vec<Kernel> {
        let mut measured: BTreeSet<FunctionStart> = BTreeSet::new();
        let mut kernels = Vec::new();
        while let Some((mangled_name, Declared { place, size })) = self.kernels.pop_first() {
            let next = self.starts.range(place..).nth(1).filter(|next| next.section == place.section);
            let room = next.map_or(file.sections[place.section].size, |next| next.offset) - place.offset;
            let is_alias = !measured.insert(place);
            let code_size = match size {
                _ if is_alias => 0,
                0 => room,
                _ => size.min(room),
            };
            kernels.push(Kernel { mangled_name, code_size });
        }
        kernels
    }
}

/// The place of a symbol, if it lies inside the bytes of its section.
fn place_in(file: &Elf, index: usize, value: u64) -> Option<FunctionStart> {
    let section = file.sections.get(index)?;
    let offset = value.checked_sub(section.address)?;
    let is_inside = section.has_bytes() && offset < section.size;
    is_inside.then_some(FunctionStart { section: index, offset })
}
