//! The tables of a COFF object or a PE image.

use anyhow::Result;
use object::LittleEndian as LE;
use object::pe::{
    self, AnonObjectHeaderBigobj, ImageDataDirectory, ImageFileHeader, ImageRelocation, ImageSectionHeader,
};

use crate::formats::binary;
use crate::support::span::Span;

const MACHINES: [[u8; 2]; 2] = [[0x64, 0x86], [0x64, 0xAA]];
const MAX_SECTIONS: u64 = 4_000_000;
/// Where a DOS header says that the PE header is.
const PE_OFFSET_FIELD: usize = 0x3C;

pub struct Coff {
    pub data: Span,
    pub machine: pe::Machine,
    pub sections: Vec<Section>,
    /// `None` for an object.
    pub image: Option<Image>,
    /// Where the header holds the symbol table's offset.
    pub symbols_field: u64,
    symbol_count: u64,
    /// 18, or 20 in a "big" object.
    pub symbol_size: u64,
}

pub struct Image {
    pub base: u64,
    pub is_dll: bool,
    /// Of the optional header in the file.
    pub header_at: u64,
    /// Each with the offset of its entry in the file.
    pub directories: Vec<(u64, ImageDataDirectory)>,
}

#[derive(Clone, Debug)]
pub struct Section {
    pub header_at: u64,
    pub raw: ImageSectionHeader,
    pub rva: u64,
    pub offset: u64,
    /// Of its content in the file, without an image's padding.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Symbol {
    /// Of its record in the file.
    pub at: u64,
    /// From zero. `None` also for the records that only extend a symbol.
    pub section: Option<usize>,
    pub value: u64,
    /// It stands for its section, and the next record has that section's length.
    pub is_section: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Relocation {
    /// In the file. The addend is stored there.
    pub slot: u64,
    pub symbol: usize,
    pub is_absolute_64: bool,
}

/// A DOS program, or a text that begins with "MZ", has no PE header where this points.
pub fn starts_image(head: &[u8]) -> bool {
    let field: Option<&[u8; 4]> =
        head.get(PE_OFFSET_FIELD..).and_then(<[u8]>::first_chunk).filter(|_| head.starts_with(b"MZ"));
    field.map(|field| u32::from_le_bytes(*field) as usize).is_some_and(|at| {
        match head.get(at..).and_then(<[u8]>::first_chunk::<4>) {
            Some(signature) => signature == b"PE\0\0",
            None => at < 4096 && at % 8 == 0,
        }
    })
}

pub fn starts_object(head: &[u8]) -> bool {
    is_big(head) || (head.len() >= 20 && MACHINES.contains(&[head[0], head[1]]) && head[16..18] == [0, 0])
}

fn is_big(head: &[u8]) -> bool {
    head.starts_with(&[0, 0, 0xFF, 0xFF]) && head.get(12..28) == Some(&pe::ANON_OBJECT_HEADER_BIGOBJ_CLASS_ID.0)
}

impl Coff {
    pub fn read(data: &Span) -> Result<Coff> {
        let head: Vec<u8> = data.head(64)?;
        let (mut file, table_at, count): (Coff, u64, u64) =
            if is_big(&head) { big_header(data)? } else { header(data, &head)? };
        if count > MAX_SECTIONS {
            return Err(data.fault(table_at, "the section table has an absurd size"));
        }
        for record in
            data.part(table_at, count * size_of::<ImageSectionHeader>() as u64, "the section table")?.records()
        {
            let (header_at, raw): (u64, ImageSectionHeader) = record?;
            let offset: u64 = raw.pointer_to_raw_data.get(LE).into();
            let stored: u64 = if offset == 0 { 0 } else { raw.size_of_raw_data.get(LE).into() };
            let in_memory: u64 = raw.virtual_size.get(LE).into();
            let size: u64 = if file.image.is_some() && in_memory > 0 { stored.min(in_memory) } else { stored };
            if size > 0 {
                data.part(offset, size, "a section")?;
            }
            file.sections.push(Section { header_at, raw, rva: raw.virtual_address.get(LE).into(), offset, size });
        }
        Ok(file)
    }

    fn symbol_table(&self) -> Result<Span> {
        match self.data.u32(self.symbols_field, "the header")? {
            0 => Ok(Span::zeros(0)),
            at => self.data.part(at.into(), self.symbol_count * self.symbol_size, "the symbol table"),
        }
    }

    pub fn named(&self, wanted: fn(&[u8]) -> bool) -> Result<Vec<binary::Section>> {
        let mut found: Vec<binary::Section> = Vec::new();
        for (index, section) in self.sections.iter().enumerate().filter(|(_, section)| section.size > 0) {
            let name: Vec<u8> = match section.raw.name_offset() {
                Ok(Some(at)) => {
                    let table: Span = self.symbol_table()?;
                    let strings: u64 = u64::from(self.data.u32(self.symbols_field, "the header")?) + table.len();
                    let name: Vec<u8> = self.data.rest(strings + u64::from(at), "a section's name")?.head(512)?;
                    name.split(|&byte| byte == 0).next().unwrap_or_default().to_vec()
                }
                _ => section.raw.raw_name().to_vec(),
            };
            if wanted(&name) {
                let address: u64 = self.image.as_ref().map_or(0, |image| image.base.wrapping_add(section.rva));
                found.push(binary::Section {
                    index,
                    name,
                    address,
                    data: self.data.part(section.offset, section.size, "a section")?,
                });
            }
        }
        Ok(found)
    }

    pub fn at_rva(&self, rva: u64) -> Option<Span> {
        let section: &Section =
            self.sections.iter().find(|section| (section.rva..section.rva + section.size).contains(&rva))?;
        self.data.part(section.offset, section.size, "").and_then(|bytes| bytes.rest(rva - section.rva, "")).ok()
    }

    /// From the start of an image's directory to the end of its section, and the directory's size.
    pub fn directory(&self, index: usize) -> Result<Option<(Span, u64)>> {
        let entry = self.image.as_ref().and_then(|image| image.directories.get(index));
        let Some((at, entry)) = entry.filter(|(_, entry)| entry.virtual_address.get(LE) != 0) else { return Ok(None) };
        let bytes: Option<Span> = self.at_rva(entry.virtual_address.get(LE).into());
        Ok(Some((
            bytes.ok_or_else(|| self.data.fault(*at, "a directory is outside every section"))?,
            entry.size.get(LE).into(),
        )))
    }

    /// One for each record, so that a relocation's index applies.
    pub fn symbols(&self) -> Result<Vec<Symbol>> {
        let (table, size) = (self.symbol_table()?, self.symbol_size as usize);
        let (mut symbols, mut extensions) = (Vec::<Symbol>::new(), 0_u8);
        for (index, record) in table.to_vec()?.chunks_exact(size).enumerate() {
            if extensions > 0 {
                extensions -= 1;
                symbols.push(Symbol::default());
                continue;
            }
            let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum: u64, &byte| sum << 8 | u64::from(byte));
            let (value, section) = (number(&record[8..12]), number(&record[12..size - 4]) as usize);
            extensions = record[size - 1];
            symbols.push(Symbol {
                at: table.origin() + (index * size) as u64,
                section: section.checked_sub(1).filter(|&section| section < self.sections.len()),
                value,
                is_section: extensions > 0 && record[size - 2] == pe::IMAGE_SYM_CLASS_STATIC.0,
            });
        }
        Ok(symbols)
    }

    pub fn relocations(&self, section: &Section) -> Result<Vec<Relocation>> {
        let (at, size) = (u64::from(section.raw.pointer_to_relocations.get(LE)), size_of::<ImageRelocation>() as u64);
        // With more than 65,535, the first record holds the count.
        let (skipped, count): (usize, u64) = match section.raw.number_of_relocations.get(LE) {
            0 => return Ok(Vec::new()),
            u16::MAX if section.raw.characteristics.get(LE).0 & pe::IMAGE_SCN_LNK_NRELOC_OVFL.0 != 0 => {
                (1, self.data.u32(at, "a relocation table")?.into())
            }
            count => (0, count.into()),
        };
        let records =
            self.data.part(at, count * size, "a relocation table")?.records::<ImageRelocation>().skip(skipped);
        let convert = |raw: ImageRelocation| Relocation {
            slot: section.offset + u64::from(raw.virtual_address.get(LE)),
            symbol: raw.symbol_table_index.get(LE) as usize,
            is_absolute_64: self.machine == pe::IMAGE_FILE_MACHINE_AMD64
                && raw.typ.get(LE) == pe::IMAGE_REL_AMD64_ADDR64,
        };
        records.map(|record| Ok(convert(record?.1))).collect()
    }
}

/// The file without its sections, and the place and length of their table.
fn header(data: &Span, head: &[u8]) -> Result<(Coff, u64, u64)> {
    let is_image: bool = head.starts_with(b"MZ");
    let at: u64 = if is_image { u64::from(data.u32(PE_OFFSET_FIELD as u64, "the DOS header")?) + 4 } else { 0 };
    let raw: ImageFileHeader = data.get(at, "the COFF header")?;
    let optional: Span = data.part(
        at + size_of::<ImageFileHeader>() as u64,
        raw.size_of_optional_header.get(LE).into(),
        "the PE header",
    )?;
    let is_dll: bool = raw.characteristics.get(LE).0 & pe::IMAGE_FILE_DLL.0 != 0;
    let file = Coff {
        data: data.clone(),
        machine: raw.machine.get(LE),
        sections: Vec::new(),
        image: is_image.then(|| image(&optional, is_dll)).transpose()?,
        symbols_field: at + std::mem::offset_of!(ImageFileHeader, pointer_to_symbol_table) as u64,
        symbol_count: raw.number_of_symbols.get(LE).into(),
        symbol_size: 18,
    };
    Ok((file, at + size_of::<ImageFileHeader>() as u64 + optional.len(), raw.number_of_sections.get(LE).into()))
}

fn big_header(data: &Span) -> Result<(Coff, u64, u64)> {
    let raw: AnonObjectHeaderBigobj = data.get(0, "the COFF header")?;
    let file = Coff {
        data: data.clone(),
        machine: raw.machine.get(LE),
        sections: Vec::new(),
        image: None,
        symbols_field: std::mem::offset_of!(AnonObjectHeaderBigobj, pointer_to_symbol_table) as u64,
        symbol_count: raw.number_of_symbols.get(LE).into(),
        symbol_size: 20,
    };
    Ok((file, size_of::<AnonObjectHeaderBigobj>() as u64, raw.number_of_sections.get(LE).into()))
}

fn image(optional: &Span, is_dll: bool) -> Result<Image> {
    const HEADER: &str = "the PE header";
    let (base, size): (u64, usize) = match u16::from_le_bytes(optional.get(0, HEADER)?) {
        pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC => (optional.u64(24, HEADER)?, size_of::<pe::ImageOptionalHeader64>()),
        _ => (optional.u32(28, HEADER)?.into(), size_of::<pe::ImageOptionalHeader32>()),
    };
    let count: usize = optional.u32(size as u64 - 4, HEADER)? as usize;
    let directories = optional.rest(size as u64, HEADER)?.records().take(count).collect::<Result<_>>()?;
    Ok(Image { base, is_dll, header_at: optional.origin(), directories })
}
