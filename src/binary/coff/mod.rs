//! The tables of a COFF object or a PE image.

pub mod edit;
pub mod proof;

use std::mem::offset_of;

use anyhow::Result;
use object::LittleEndian as LE;
use object::pe::{
    self, AnonObjectHeaderBigobj, ImageDataDirectory, ImageDebugDirectory, ImageExportDirectory, ImageFileHeader,
    ImageRelocation, ImageSectionHeader,
};

use super::format::{PE_OFFSET_FIELD, starts_big_coff_object};
use super::{GpuSection, is_gpu_section, until_nul};
use crate::support::span::{Record, Span};

const MAX_SECTIONS: u64 = 4_000_000;
const MAX_NAME: u64 = 512;

/// The offset of the value in a symbol's row.
pub const SYMBOL_VALUE: u64 = 8;
/// The offset of the checksum in the row that follows a section's symbol. The row begins with the length.
pub const SECTION_CHECKSUM: u64 = 8;
/// The fields of a section's header that are file offsets.
pub const SECTION_OFFSET_FIELDS: [usize; 3] = [
    offset_of!(ImageSectionHeader, pointer_to_raw_data),
    offset_of!(ImageSectionHeader, pointer_to_relocations),
    offset_of!(ImageSectionHeader, pointer_to_linenumbers),
];

/// A COFF object or a PE image, with its section table read.
pub struct Coff {
    pub data: Span,
    pub machine: pe::Machine,
    pub sections: Vec<CoffSection>,
    /// What only a library or program has; `None` for an object.
    pub image: Option<Image>,
    /// Where the header holds the symbol table's offset.
    pub symbols_field: u64,
    symbol_count: u64,
    /// The size of a row of the symbol table: 18, or 20 in a "big" object.
    pub symbol_size: u64,
}

/// The parts of a PE image's optional header that are used here.
pub struct Image {
    /// The address that it prefers to be loaded at.
    pub base: u64,
    pub is_dll: bool,
    pub is_64_bit: bool,
    /// The offset of the optional header in the file.
    pub header_at: u64,
    /// The header's table of directories.
    pub directories: Vec<Record<ImageDataDirectory>>,
}

/// One row of the section table.
#[derive(Clone, Debug)]
pub struct CoffSection {
    pub header_at: u64,
    pub raw: ImageSectionHeader,
    /// Its address, relative to the image's base.
    pub rva: u64,
    pub offset: u64,
    /// The size of its content in the file, without an image's padding.
    pub size: u64,
}

/// One row of the symbol table.
#[derive(Clone, Copy, Debug, Default)]
pub struct CoffSymbol {
    /// The offset of this row in the file.
    pub at: u64,
    /// The index of its section, from zero; `None` also for the rows that only extend a symbol.
    pub section: Option<usize>,
    pub value: u64,
    /// Whether it stands for its section. The next row then has that section's length.
    pub is_section: bool,
}

/// One row of an object's relocation table.
#[derive(Clone, Copy, Debug)]
pub struct CoffRelocation {
    /// The file offset of the field that it fills in. The addend is stored there.
    pub slot: u64,
    pub symbol: usize,
    pub is_absolute_64: bool,
}

/// One of the tables that an image's header points to, such as its imports.
pub struct Directory {
    /// The bytes from its start to the end of its section.
    pub data: Span,
    /// Its size according to the header, which not every linker gets right.
    pub size: u64,
}

/// A file whose header is read, and whose section table is not yet.
struct CoffHeader {
    file: Coff,
    sections_at: u64,
    section_count: u64,
}

impl CoffSection {
    fn has_overflowing_relocations(&self) -> bool {
        self.raw.number_of_relocations.get(LE) == u16::MAX
            && self.raw.characteristics.get(LE).0 & pe::IMAGE_SCN_LNK_NRELOC_OVFL.0 != 0
    }
}

impl Coff {
    pub fn read(data: &Span) -> Result<Coff> {
        let head = data.head(64)?;
        let CoffHeader { mut file, sections_at, section_count } =
            if starts_big_coff_object(&head) { big_header(data)? } else { header(data, &head)? };
        if section_count > MAX_SECTIONS {
            return Err(data.fault(sections_at, "the section table has an absurd size"));
        }
        let table =
            data.part(sections_at, section_count * size_of::<ImageSectionHeader>() as u64, "the section table")?;
        for record in table.records::<ImageSectionHeader>() {
            let Record { at: header_at, value: raw } = record?;
            let offset: u64 = raw.pointer_to_raw_data.get(LE).into();
            let stored: u64 = if offset == 0 { 0 } else { raw.size_of_raw_data.get(LE).into() };
            let in_memory: u64 = raw.virtual_size.get(LE).into();
            let size = if file.image.is_some() && in_memory > 0 { stored.min(in_memory) } else { stored };
            if size > 0 {
                data.part(offset, size, "a section")?;
            }
            file.sections.push(CoffSection { header_at, raw, rva: raw.virtual_address.get(LE).into(), offset, size });
        }
        Ok(file)
    }

    fn symbol_table(&self) -> Result<Span> {
        match self.data.u32(self.symbols_field, "the header")? {
            0 => Ok(Span::zeros(0)),
            at => self.data.part(at.into(), self.symbol_count * self.symbol_size, "the symbol table"),
        }
    }

    /// The symbol table with the table of strings that follows it, which begins with its own length.
    pub fn symbols_and_strings(&self) -> Result<Span> {
        let symbols = self.symbol_table()?;
        let strings_at = symbols.origin() + symbols.len();
        if symbols.origin() == 0 || strings_at == self.data.len() {
            return Ok(symbols);
        }
        let strings_size = self.data.u32(strings_at, "the string table")?.max(4);
        self.data.part(symbols.origin(), symbols.len() + u64::from(strings_size), "the string table")
    }

    /// The sections that have to do with GPU code, in the order of the table.
    pub fn gpu_sections(&self) -> Result<Vec<GpuSection>> {
        let mut found = Vec::new();
        for (index, header) in self.sections.iter().enumerate() {
            let name = self.name(header)?;
            if is_gpu_section(&name) {
                let address = self.image.as_ref().map_or(0, |image| image.base.wrapping_add(header.rva));
                found.push(GpuSection { index, name, address, data: self.bytes_of(header)? });
            }
        }
        Ok(found)
    }

    /// A section's name. One of over 8 bytes is in the string table, which follows the symbols.
    fn name(&self, section: &CoffSection) -> Result<Vec<u8>> {
        let Ok(Some(at)) = section.raw.name_offset() else { return Ok(section.raw.raw_name().to_vec()) };
        let strings_at = self.symbol_table()?.len() + u64::from(self.data.u32(self.symbols_field, "the header")?);
        let bytes = self.data.rest(strings_at + u64::from(at), "a section's name")?.head(MAX_NAME)?;
        Ok(until_nul(&bytes).to_vec())
    }

    pub fn bytes_of(&self, section: &CoffSection) -> Result<Span> {
        self.data.part(section.offset, section.size, "a section")
    }

    /// What the loader maps from this relative address to the end of its section.
    pub fn at_rva(&self, rva: u64) -> Option<Span> {
        let section = self.sections.iter().find(|section| (section.rva..section.rva + section.size).contains(&rva))?;
        self.bytes_of(section).ok()?.rest(rva - section.rva, "").ok()
    }

    /// The directory with this `IMAGE_DIRECTORY_ENTRY_*` number, if the file has it.
    pub fn directory(&self, index: usize) -> Result<Option<Directory>> {
        let Some(entry) = self.image.as_ref().and_then(|image| image.directories.get(index)) else { return Ok(None) };
        let rva = entry.value.virtual_address.get(LE);
        if rva == 0 {
            return Ok(None);
        }
        let data =
            self.at_rva(rva.into()).ok_or_else(|| self.data.fault(entry.at, "a directory is outside every section"))?;
        Ok(Some(Directory { data, size: entry.value.size.get(LE).into() }))
    }

    /// The relative addresses that an image exports.
    pub fn exports(&self) -> Result<Vec<Record<u32>>> {
        let Some(directory) = self.directory(pe::IMAGE_DIRECTORY_ENTRY_EXPORT)? else { return Ok(Vec::new()) };
        let exports: ImageExportDirectory = directory.data.get(0, "the export table")?;
        let addresses = self.at_rva(exports.address_of_functions.get(LE).into()).unwrap_or(Span::zeros(0));
        let rows = addresses.records::<[u8; 4]>().take(exports.number_of_functions.get(LE) as usize);
        rows.map(|row| row.map(|Record { at, value }| Record { at, value: u32::from_le_bytes(value) })).collect()
    }

    /// The rows of an image's debug directory.
    pub fn debug_entries(&self) -> Result<Vec<Record<ImageDebugDirectory>>> {
        let Some(directory) = self.directory(pe::IMAGE_DIRECTORY_ENTRY_DEBUG)? else { return Ok(Vec::new()) };
        directory.data.part(0, directory.size, "the debug directory")?.records().collect()
    }

    /// What a row of the debug directory leads to by its file offset.
    pub fn debug_data(&self, entry: &ImageDebugDirectory) -> Result<Span> {
        match (entry.pointer_to_raw_data.get(LE), entry.size_of_data.get(LE)) {
            (0, _) | (_, 0) => Ok(Span::zeros(0)),
            (at, size) => self.data.part(at.into(), size.into(), "the debug data"),
        }
    }

    /// The symbols, one for each row of the table, so that a relocation's index applies.
    pub fn symbols(&self) -> Result<Vec<CoffSymbol>> {
        let table = self.symbol_table()?;
        let row_size = self.symbol_size as usize;
        let mut symbols = Vec::new();
        let mut extension_rows = 0_u8;
        for (index, row) in table.to_vec()?.chunks_exact(row_size).enumerate() {
            if extension_rows > 0 {
                extension_rows -= 1;
                symbols.push(CoffSymbol::default());
                continue;
            }
            // A row is a name (8 bytes), a value (4), a section number (2 or 4), a type (2), a class and a count.
            let section_number = little_endian(&row[12..row_size - 4]) as usize;
            let class = row[row_size - 2];
            extension_rows = row[row_size - 1];
            symbols.push(CoffSymbol {
                at: table.origin() + (index * row_size) as u64,
                section: section_number.checked_sub(1).filter(|&section| section < self.sections.len()),
                value: little_endian(&row[8..12]),
                is_section: extension_rows > 0 && class == pe::IMAGE_SYM_CLASS_STATIC.0,
            });
        }
        Ok(symbols)
    }

    /// The bytes of a section's relocation table. With more than 65,535 rows, the first holds their count.
    pub fn relocation_table(&self, section: &CoffSection) -> Result<Span> {
        const WHAT: &str = "a relocation table";
        let at = u64::from(section.raw.pointer_to_relocations.get(LE));
        let count = match section.raw.number_of_relocations.get(LE) {
            0 => return Ok(Span::zeros(0)),
            _ if section.has_overflowing_relocations() => self.data.u32(at, WHAT)?,
            stated => stated.into(),
        };
        self.data.part(at, u64::from(count) * size_of::<ImageRelocation>() as u64, WHAT)
    }

    pub fn relocations(&self, section: &CoffSection) -> Result<Vec<CoffRelocation>> {
        let table = self.relocation_table(section)?;
        let records = table.records::<ImageRelocation>().skip(usize::from(section.has_overflowing_relocations()));
        let convert = |raw: ImageRelocation| CoffRelocation {
            slot: section.offset + u64::from(raw.virtual_address.get(LE)),
            symbol: raw.symbol_table_index.get(LE) as usize,
            is_absolute_64: self.machine == pe::IMAGE_FILE_MACHINE_AMD64
                && raw.typ.get(LE) == pe::IMAGE_REL_AMD64_ADDR64,
        };
        records.map(|record| Ok(convert(record?.value))).collect()
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Reads the header of an image or of an ordinary object.
fn header(data: &Span, head: &[u8]) -> Result<CoffHeader> {
    let is_image = head.starts_with(b"MZ");
    let at = if is_image { u64::from(data.u32(PE_OFFSET_FIELD as u64, "the DOS header")?) + 4 } else { 0 };
    let raw: ImageFileHeader = data.get(at, "the COFF header")?;
    let optional = data.part(
        at + size_of::<ImageFileHeader>() as u64,
        raw.size_of_optional_header.get(LE).into(),
        "the PE header",
    )?;
    let file = Coff {
        data: data.clone(),
        machine: raw.machine.get(LE),
        sections: Vec::new(),
        image: if is_image { Some(image(&optional, &raw)?) } else { None },
        symbols_field: at + offset_of!(ImageFileHeader, pointer_to_symbol_table) as u64,
        symbol_count: raw.number_of_symbols.get(LE).into(),
        symbol_size: 18,
    };
    let sections_at = at + size_of::<ImageFileHeader>() as u64 + optional.len();
    Ok(CoffHeader { file, sections_at, section_count: raw.number_of_sections.get(LE).into() })
}

fn big_header(data: &Span) -> Result<CoffHeader> {
    let raw: AnonObjectHeaderBigobj = data.get(0, "the COFF header")?;
    let file = Coff {
        data: data.clone(),
        machine: raw.machine.get(LE),
        sections: Vec::new(),
        image: None,
        symbols_field: offset_of!(AnonObjectHeaderBigobj, pointer_to_symbol_table) as u64,
        symbol_count: raw.number_of_symbols.get(LE).into(),
        symbol_size: 20,
    };
    let sections_at = size_of::<AnonObjectHeaderBigobj>() as u64;
    Ok(CoffHeader { file, sections_at, section_count: raw.number_of_sections.get(LE).into() })
}

fn image(optional: &Span, header: &ImageFileHeader) -> Result<Image> {
    const HEADER: &str = "the PE header";
    let (base, size) = match u16::from_le_bytes(optional.get(0, HEADER)?) {
        pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC => (optional.u64(24, HEADER)?, size_of::<pe::ImageOptionalHeader64>()),
        _ => (optional.u32(28, HEADER)?.into(), size_of::<pe::ImageOptionalHeader32>()),
    };
    let count = optional.u32(size as u64 - 4, HEADER)? as usize;
    let directories = optional.rest(size as u64, HEADER)?.records().take(count).collect::<Result<_>>()?;
    let is_dll = header.characteristics.get(LE).0 & pe::IMAGE_FILE_DLL.0 != 0;
    let is_64_bit = size == size_of::<pe::ImageOptionalHeader64>();
    Ok(Image { base, is_dll, is_64_bit, header_at: optional.origin(), directories })
}
