//! The tables of a 64-bit little-endian ELF file.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64};

use crate::formats::binary;
use crate::support::span::Span;

const MAX_SECTIONS: u64 = 4_000_000;
const MAX_NAME: usize = 512;

pub struct Elf {
    pub data: Span,
    pub header: FileHeader64<LE>,
    pub sections: Vec<Section>,
    pub segments: Vec<Segment>,
    names: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Section {
    name: u32,
    pub kind: elf::SectionType,
    pub is_loaded: bool,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: usize,
    pub info: usize,
}

#[derive(Clone, Debug)]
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

#[derive(Clone, Copy, Debug)]
pub struct Symbol {
    /// Of its record in the file.
    pub at: u64,
    /// `None` if it is undefined or absolute.
    pub section: Option<usize>,
    pub is_section: bool,
    pub value: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    /// Of its record in the file.
    pub at: u64,
    /// The address, or in an object the section offset, that it fills in.
    pub slot: u64,
    pub symbol: usize,
    pub kind: u32,
    pub addend: u64,
}

impl Section {
    pub fn has_bytes(&self) -> bool {
        self.kind != elf::SHT_NOBITS && self.kind != elf::SHT_NULL && self.size > 0
    }
}

impl Elf {
    pub fn read(data: &Span) -> Result<Elf> {
        let header: FileHeader64<LE> = data.get(0, "the ELF header")?;
        let table = |at: u64, count: u64, given: u16, size: usize, what: &str| match count {
            0 => Ok(Span::zeros(0)),
            _ if usize::from(given) != size || count > MAX_SECTIONS => {
                Err(data.fault(at, format_args!("{what} has an absurd size")))
            }
            _ => data.part(at, count * size as u64, what),
        };
        let sections_at: u64 = header.e_shoff.get(LE);
        // Counts too large for the header are in the first section.
        let first: Option<SectionHeader64<LE>> =
            (sections_at != 0).then(|| data.get(sections_at, "the section table")).transpose()?;
        let count: u64 = first.map_or(0, |first| {
            Some(header.e_shnum.get(LE).into()).filter(|&count| count > 0).unwrap_or(first.sh_size.get(LE))
        });
        let sections = table(
            sections_at,
            count,
            header.e_shentsize.get(LE),
            size_of::<SectionHeader64<LE>>(),
            "the section table",
        )?;
        let (segments_at, count) = (header.e_phoff.get(LE), header.e_phnum.get(LE).into());
        let segments = table(
            segments_at,
            count,
            header.e_phentsize.get(LE),
            size_of::<ProgramHeader64<LE>>(),
            "the segment table",
        )?;
        let mut file = Elf {
            data: data.clone(),
            header,
            sections: sections.records().map(|record| Ok(section(&record?.1))).collect::<Result<_>>()?,
            segments: segments.records().map(|record| Ok(segment(&record?.1))).collect::<Result<_>>()?,
            names: Vec::new(),
        };
        if let Some(first) = file.sections.first() {
            let index: u16 = header.e_shstrndx.get(LE).0;
            let names: &Section = file.section(if index == u16::MAX { first.link } else { index.into() })?;
            file.names = file.bytes_of(names)?.to_vec()?;
        }
        // A file of debug information alone keeps the program headers, and not what they describe.
        let is_debug_file: bool =
            file.sections.iter().any(|section| file.name(section) == b".text" && !section.has_bytes());
        for load in file.loads().filter(|load| load.file_size > 0 && !is_debug_file) {
            data.part(load.offset, load.file_size, "a segment")?;
        }
        Ok(file)
    }

    pub fn is_linked(&self) -> bool {
        self.header.e_type.get(LE) != elf::ET_REL
    }

    pub fn machine(&self) -> elf::Machine {
        self.header.e_machine.get(LE)
    }

    pub fn section(&self, index: usize) -> Result<&Section> {
        self.sections
            .get(index)
            .ok_or_else(|| self.data.fault(self.header.e_shoff.get(LE), format_args!("there is no section {index}")))
    }

    pub fn name(&self, section: &Section) -> &[u8] {
        let rest: &[u8] = self.names.get(section.name as usize..).unwrap_or_default();
        rest[..rest.len().min(MAX_NAME)].split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn bytes_of(&self, section: &Section) -> Result<Span> {
        if !section.has_bytes() {
            return Ok(Span::zeros(0));
        }
        self.data.part(
            section.offset,
            section.size,
            &format!("section {}", crate::support::os::printable(self.name(section))),
        )
    }

    pub fn named(&self, wanted: fn(&[u8]) -> bool) -> Result<Vec<binary::Section>> {
        let chosen = self.sections.iter().enumerate().filter(|(_, section)| wanted(self.name(section)));
        chosen
            .map(|(index, section)| {
                Ok(binary::Section {
                    index,
                    name: self.name(section).to_vec(),
                    address: section.address,
                    data: self.bytes_of(section)?,
                })
            })
            .collect()
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    pub fn at_address(&self, address: u64) -> Option<Span> {
        let load: &Segment =
            self.loads().find(|load| address >= load.address && address - load.address < load.file_size)?;
        self.data.part(load.offset, load.file_size, "").and_then(|bytes| bytes.rest(address - load.address, "")).ok()
    }

    /// Where the last thing that the tables describe ends.
    pub fn extent(&self) -> u64 {
        let table: u64 =
            self.header.e_shoff.get(LE).saturating_add((self.sections.len() * size_of::<SectionHeader64<LE>>()) as u64);
        let sections = self
            .sections
            .iter()
            .filter(|section| section.has_bytes())
            .map(|section| section.offset.saturating_add(section.size));
        let segments = self.segments.iter().map(|segment| segment.offset.saturating_add(segment.file_size));
        sections.chain(segments).fold(table.max(size_of::<FileHeader64<LE>>() as u64), u64::max)
    }

    /// The tags and values of the dynamic segment.
    pub fn dynamic(&self) -> Result<Vec<(elf::DynamicTag, u64)>> {
        let mut entries: Vec<(elf::DynamicTag, u64)> = Vec::new();
        let Some(segment) =
            self.segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC && segment.file_size > 0)
        else {
            return Ok(entries);
        };
        for record in self.data.part(segment.offset, segment.file_size, "the dynamic segment")?.records::<Dyn64<LE>>() {
            match record?.1 {
                entry if entry.d_tag.get(LE) == elf::DT_NULL => break,
                entry => entries.push((entry.d_tag.get(LE), entry.d_val.get(LE))),
            }
        }
        Ok(entries)
    }

    /// What the dynamic segment's `tag` points to.
    pub fn dynamic_table(&self, entries: &[(elf::DynamicTag, u64)], tag: elf::DynamicTag) -> Option<Span> {
        self.at_address(entries.iter().find(|entry| entry.0 == tag)?.1)
    }

    /// The symbols of the table that is section `table`.
    pub fn symbols(&self, table: usize) -> Result<Vec<Symbol>> {
        let overflow =
            self.sections.iter().find(|section| section.kind == elf::SHT_SYMTAB_SHNDX && section.link == table);
        let overflow: Option<Span> = overflow.map(|section| self.bytes_of(section)).transpose()?;
        let records = self.bytes_of(self.section(table)?)?.records::<Sym64<LE>>().enumerate();
        records
            .map(|(index, record)| {
                let (at, raw) = record?;
                let mut found: Symbol = symbol(at, &raw);
                if let (elf::SHN_XINDEX, Some(table)) = (raw.st_shndx.get(LE), &overflow) {
                    found.section = Some(table.u32(4 * index as u64, "a symbol's section")? as usize);
                }
                Ok(found)
            })
            .collect()
    }
}

pub fn symbol(at: u64, raw: &Sym64<LE>) -> Symbol {
    let index: u16 = raw.st_shndx.get(LE).0;
    let section: Option<usize> = (1..0xFF00).contains(&index).then_some(index.into());
    Symbol { at, section, is_section: raw.st_type() == elf::STT_SECTION, value: raw.st_value.get(LE) }
}

pub fn relocations(table: &Span) -> impl Iterator<Item = Result<Relocation>> + use<> {
    table.records::<Rela64<LE>>().map(|record| {
        let (at, raw) = record?;
        Ok(Relocation {
            at,
            slot: raw.r_offset.get(LE),
            symbol: (raw.r_info.get(LE) >> 32) as usize,
            kind: raw.r_info.get(LE) as u32,
            addend: raw.r_addend.get(LE) as u64,
        })
    })
}

fn section(raw: &SectionHeader64<LE>) -> Section {
    Section {
        name: raw.sh_name.get(LE),
        kind: raw.sh_type.get(LE),
        is_loaded: raw.sh_flags.get(LE).0 & elf::SHF_ALLOC.0 != 0,
        address: raw.sh_addr.get(LE),
        offset: raw.sh_offset.get(LE),
        size: raw.sh_size.get(LE),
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
