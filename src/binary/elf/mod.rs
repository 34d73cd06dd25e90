//! The tables of a 64-bit little-endian ELF file.

pub mod anatomy;
pub mod edit;
pub mod grow;
pub mod grow_proof;
mod notes;
pub mod phdr;
pub mod proof;
pub mod relabel;
pub mod search_path;
pub mod strip;
pub mod strip_proof;
pub mod symbols;

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64};

use super::{GpuSection, is_gpu_section, until_nul};
use crate::support::os;
use crate::support::span::{Record, Span};

const MAX_SECTIONS: u64 = 4_000_000;
const MAX_NAME: usize = 512;
/// The most program headers that an editor accepts. Linkers write about a dozen.
const MAX_SEGMENTS: usize = 256;
const PAGE: u64 = 4096;

/// An ELF file with its section and segment tables read.
pub struct Elf {
    pub data: Span,
    pub header: FileHeader64<LE>,
    pub sections: Vec<ElfSection>,
    pub segments: Vec<Segment>,
    /// The string table that holds the names of the sections.
    names: Vec<u8>,
}

/// One row of the section table.
#[derive(Clone, Debug)]
pub struct ElfSection {
    /// The offset of its name in the table of names.
    name: u32,
    pub kind: elf::SectionType,
    pub is_loaded: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub alignment: u64,
    /// The section that it depends on, such as a relocation table's symbols.
    pub link: usize,
    /// For a relocation table, the section that it applies to.
    pub info: usize,
}

/// One row of the program header table.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub kind: elf::ProgramType,
    pub flags: elf::ProgramFlags,
    pub offset: u64,
    pub address: u64,
    pub physical_address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

/// One row of a symbol table.
#[derive(Clone, Copy, Debug)]
pub struct ElfSymbol {
    /// The offset of this row in the file.
    pub at: u64,
    /// The index of its section; `None` if it is undefined or absolute.
    pub section: Option<usize>,
    /// Whether it stands for its section as a whole.
    pub is_section: bool,
    pub value: u64,
}

/// One row of a relocation table.
#[derive(Clone, Copy, Debug)]
pub struct ElfRelocation {
    /// The offset of this row in the file.
    pub at: u64,
    /// The address, or in an object the section offset, that it fills in.
    pub slot: u64,
    pub symbol: usize,
    pub kind: u32,
    pub addend: u64,
}

/// The entries of the dynamic segment, which are the loader's instructions.
#[derive(Default)]
pub struct Dynamic(Vec<Dyn64<LE>>);

impl Dynamic {
    /// The value of each entry with this tag.
    pub fn values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        self.0.iter().filter(move |entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
    }

    /// The value of the first entry with this tag.
    pub fn value(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.values(tag).next()
    }
}

impl ElfSection {
    pub fn has_bytes(&self) -> bool {
        self.kind != elf::SHT_NOBITS && self.kind != elf::SHT_NULL && self.size > 0
    }

    pub fn is_symbol_table(&self) -> bool {
        matches!(self.kind, elf::SHT_SYMTAB | elf::SHT_DYNSYM)
    }
}

impl Segment {
    /// The address at which its bytes from the file end.
    pub fn file_end(&self) -> u64 {
        self.address.saturating_add(self.file_size)
    }

    /// The address at which it ends.
    pub fn memory_end(&self) -> u64 {
        self.address.saturating_add(self.memory_size)
    }

    /// The file offset of an address, if the segment takes it from the file.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.offset.checked_add(address.checked_sub(self.address).filter(|&skipped| skipped < self.file_size)?)
    }

    /// Its bytes in the program header table.
    fn row(&self) -> Vec<u8> {
        let numbers =
            [self.offset, self.address, self.physical_address, self.file_size, self.memory_size, self.alignment];
        [&self.kind.0.to_le_bytes(), &self.flags.0.to_le_bytes(), numbers.map(u64::to_le_bytes).as_flattened()].concat()
    }
}

impl Elf {
    pub fn read(data: &Span) -> Result<Elf> {
        let header: FileHeader64<LE> = data.get(0, "the ELF header")?;
        let section_table = section_table(data, &header)?;
        let segment_count = header.e_phnum.get(LE).into();
        let segment_table = table::<ProgramHeader64<LE>>(
            data,
            header.e_phoff.get(LE),
            segment_count,
            header.e_phentsize.get(LE),
            "the segment table",
        )?;
        let mut file = Elf {
            data: data.clone(),
            header,
            sections: section_table.records().map(|record| Ok(section(&record?.value))).collect::<Result<_>>()?,
            segments: segment_table.records().map(|record| Ok(segment(&record?.value))).collect::<Result<_>>()?,
            names: Vec::new(),
        };
        if let Some(first) = file.sections.first() {
            let index = header.e_shstrndx.get(LE).0;
            let names: &ElfSection = file.section(if index == u16::MAX { first.link } else { index.into() })?;
            file.names = file.bytes_of(names)?.to_vec()?;
        }
        let is_debug_file = file.is_debug_file();
        for load in file.loads().filter(|load| load.file_size > 0 && !is_debug_file) {
            data.part(load.offset, load.file_size, "a segment")?;
        }
        Ok(file)
    }

    /// Whether it holds debug information alone. Such a file keeps the program headers, and not what they describe.
    pub fn is_debug_file(&self) -> bool {
        let is_emptied = |section: &&ElfSection| section.kind == elf::SHT_NOBITS;
        self.sections.iter().filter(is_emptied).any(|section| matches!(self.name(section), b".text" | b".dynamic"))
    }

    /// Whether `PT_PHDR` gives an address for the program headers at which no segment maps them.
    pub fn has_unmapped_headers(&self) -> bool {
        let Some(headers) = self.segments.iter().find(|segment| segment.kind == elf::PT_PHDR) else { return false };
        let maps_headers = |load: &Segment| {
            let start = headers.address.checked_sub(load.address);
            start.is_some_and(|start| start.saturating_add(headers.file_size) <= load.file_size)
        };
        !self.loads().any(maps_headers) && !self.is_debug_file()
    }

    /// Whether it is a `PT_GNU_PROPERTY` that leads to no note. patchelf 0.14 moves the note without it.
    pub fn is_stale(&self, segment: &Segment) -> bool {
        let is_its_note = |section: &ElfSection| section.kind == elf::SHT_NOTE && section.offset == segment.offset;
        segment.kind == elf::PT_GNU_PROPERTY && !self.sections.iter().any(is_its_note)
    }

    /// Whether the loaded segments have sound sizes, and rise in address without overlapping.
    pub fn has_orderly_loads(&self) -> bool {
        let is_sound = |load: &Segment| load.file_size <= load.memory_size && load.memory_end() < u64::MAX;
        self.loads().all(is_sound)
            && self.loads().zip(self.loads().skip(1)).all(|(earlier, later)| earlier.memory_end() <= later.address)
    }

    /// Whether it is a library or program, as opposed to an object.
    pub fn is_linked(&self) -> bool {
        self.header.e_type.get(LE) != elf::ET_REL
    }

    pub fn machine(&self) -> elf::Machine {
        self.header.e_machine.get(LE)
    }

    pub fn section(&self, index: usize) -> Result<&ElfSection> {
        self.sections
            .get(index)
            .ok_or_else(|| self.data.fault(self.header.e_shoff.get(LE), format_args!("there is no section {index}")))
    }

    /// The file offset of a section's row in the section table.
    pub fn section_header_at(&self, index: usize) -> u64 {
        self.header.e_shoff.get(LE) + (index * size_of::<SectionHeader64<LE>>()) as u64
    }

    pub fn name(&self, section: &ElfSection) -> &[u8] {
        let rest = self.names.get(section.name as usize..).unwrap_or_default();
        until_nul(&rest[..rest.len().min(MAX_NAME)])
    }

    pub fn bytes_of(&self, section: &ElfSection) -> Result<Span> {
        if !section.has_bytes() {
            return Ok(Span::zeros(0));
        }
        self.data.part(section.offset, section.size, &format!("section {}", os::printable(self.name(section))))
    }

    /// The start of `.comment`, where the compilers and the linker name themselves.
    pub fn comment(&self) -> Result<Vec<u8>> {
        const MAX_COMMENT: u64 = 1 << 20;
        let section = self.sections.iter().find(|section| self.name(section) == b".comment");
        section.map_or(Ok(Vec::new()), |section| self.bytes_of(section)?.head(MAX_COMMENT))
    }

    /// The sections that have to do with GPU code, in the order of the table.
    pub fn gpu_sections(&self) -> Result<Vec<GpuSection>> {
        let mut found = Vec::new();
        for (index, header) in self.sections.iter().enumerate() {
            let name = self.name(header);
            if is_gpu_section(name) {
                let data = self.bytes_of(header)?;
                found.push(GpuSection { index, name: name.to_vec(), address: header.address, data });
            }
        }
        Ok(found)
    }

    /// The segments that the loader maps.
    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// What the loader maps from `address` to the end of its segment.
    pub fn at_address(&self, address: u64) -> Option<Span> {
        let load = self.loads().find(|load| address >= load.address && address - load.address < load.file_size)?;
        self.data.part(load.offset, load.file_size, "").and_then(|bytes| bytes.rest(address - load.address, "")).ok()
    }

    /// The largest page with which it can be loaded.
    pub fn page_size(&self) -> u64 {
        self.loads().map(|load| load.alignment).fold(PAGE, u64::max)
    }

    /// The file offset at which the last loaded byte ends.
    pub fn loaded_end(&self) -> u64 {
        self.loads().map(|load| load.offset.saturating_add(load.file_size)).fold(0, u64::max)
    }

    /// Where the last thing that the tables describe ends.
    pub fn extent(&self) -> u64 {
        let table =
            self.header.e_shoff.get(LE).saturating_add((self.sections.len() * size_of::<SectionHeader64<LE>>()) as u64);
        let sections = self
            .sections
            .iter()
            .filter(|section| section.has_bytes())
            .map(|section| section.offset.saturating_add(section.size));
        let segments = self.segments.iter().map(|segment| segment.offset.saturating_add(segment.file_size));
        sections.chain(segments).fold(table.max(size_of::<FileHeader64<LE>>() as u64), u64::max)
    }

    /// The entries of the dynamic segment; none if there is no such segment.
    pub fn dynamic(&self) -> Result<Dynamic> {
        let segment = self.segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC && segment.file_size > 0);
        let Some(segment) = segment.filter(|_| !self.is_debug_file()) else { return Ok(Dynamic::default()) };
        let mut entries = Vec::new();
        for record in self.data.part(segment.offset, segment.file_size, "the dynamic segment")?.records::<Dyn64<LE>>() {
            let entry = record?.value;
            if entry.d_tag.get(LE) == elf::DT_NULL {
                break;
            }
            entries.push(entry);
        }
        Ok(Dynamic(entries))
    }

    /// What the dynamic segment's `tag` points to.
    pub fn dynamic_table(&self, dynamic: &Dynamic, tag: elf::DynamicTag) -> Option<Span> {
        self.at_address(dynamic.value(tag)?)
    }

    /// The symbols of the table that is section `table`.
    pub fn symbols(&self, table: usize) -> Result<Vec<ElfSymbol>> {
        // A section index that is too large for a symbol's own field is in a table beside it.
        let overflow =
            self.sections.iter().find(|section| section.kind == elf::SHT_SYMTAB_SHNDX && section.link == table);
        let overflow = overflow.map(|section| self.bytes_of(section)).transpose()?;
        let mut symbols = Vec::new();
        for (index, record) in self.bytes_of(self.section(table)?)?.records::<Sym64<LE>>().enumerate() {
            let record = record?;
            let mut symbol = ElfSymbol::new(record.at, &record.value);
            if let Some(overflow) = &overflow
                && record.value.st_shndx.get(LE) == elf::SHN_XINDEX
            {
                symbol.section = Some(overflow.u32(4 * index as u64, "a symbol's section")? as usize);
            }
            symbols.push(symbol);
        }
        Ok(symbols)
    }
}

impl ElfSymbol {
    pub fn new(at: u64, raw: &Sym64<LE>) -> ElfSymbol {
        let section = match raw.st_shndx.get(LE).0 {
            // Zero is "undefined", and the highest numbers are reserved.
            0 | 0xFF00.. => None,
            index => Some(usize::from(index)),
        };
        ElfSymbol { at, section, is_section: raw.st_type() == elf::STT_SECTION, value: raw.st_value.get(LE) }
    }
}

/// The bytes of the section table; none if it is stripped.
fn section_table(data: &Span, header: &FileHeader64<LE>) -> Result<Span> {
    const WHAT: &str = "the section table";
    let at = header.e_shoff.get(LE);
    if at == 0 {
        return Ok(Span::zeros(0));
    }
    let first: SectionHeader64<LE> = data.get(at, WHAT)?;
    let count = match header.e_shnum.get(LE) {
        // A count that is too large for the header is in the first section.
        0 => first.sh_size.get(LE),
        count => count.into(),
    };
    table::<SectionHeader64<LE>>(data, at, count, header.e_shentsize.get(LE), WHAT)
}

/// The bytes of a table of `count` rows, for which the header gives `row_size`.
fn table<Row>(data: &Span, at: u64, count: u64, row_size: u16, what: &str) -> Result<Span> {
    if count == 0 {
        return Ok(Span::zeros(0));
    }
    if usize::from(row_size) != size_of::<Row>() || count > MAX_SECTIONS {
        return Err(data.fault(at, format_args!("{what} has an absurd size")));
    }
    data.part(at, count * u64::from(row_size), what)
}

/// The rows of a table of relocations with addends.
pub fn relocations(table: &Span) -> impl Iterator<Item = Result<ElfRelocation>> + use<> {
    table.records::<Rela64<LE>>().map(|record| {
        let Record { at, value: raw } = record?;
        Ok(ElfRelocation {
            at,
            slot: raw.r_offset.get(LE),
            symbol: (raw.r_info.get(LE) >> 32) as usize,
            kind: raw.r_info.get(LE) as u32,
            addend: raw.r_addend.get(LE) as u64,
        })
    })
}

fn section(raw: &SectionHeader64<LE>) -> ElfSection {
    ElfSection {
        name: raw.sh_name.get(LE),
        kind: raw.sh_type.get(LE),
        is_loaded: raw.sh_flags.get(LE).0 & elf::SHF_ALLOC.0 != 0,
        address: raw.sh_addr.get(LE),
        offset: raw.sh_offset.get(LE),
        size: raw.sh_size.get(LE),
        alignment: raw.sh_addralign.get(LE),
        link: raw.sh_link.get(LE) as usize,
        info: raw.sh_info.get(LE) as usize,
    }
}

fn segment(raw: &ProgramHeader64<LE>) -> Segment {
    Segment {
        kind: raw.p_type.get(LE),
        flags: raw.p_flags.get(LE),
        offset: raw.p_offset.get(LE),
        address: raw.p_vaddr.get(LE),
        physical_address: raw.p_paddr.get(LE),
        file_size: raw.p_filesz.get(LE),
        memory_size: raw.p_memsz.get(LE),
        alignment: raw.p_align.get(LE),
    }
}
