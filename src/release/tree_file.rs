//! What is read from one file in order to tell whether its release is whole.

use std::collections::BTreeSet;

use anyhow::Result;
use object::elf as abi;

use super::run_time;
use crate::binary::elf::Elf;
use crate::binary::elf::symbols::SymbolTable;
use crate::binary::exports::Symbols;
use crate::binary::format::Format;
use crate::binary::imports::Imports;
use crate::binary::rocm::{self, RocmRange};
use crate::binary::{Binary, find, strings};
use crate::container::walk::WalkedFile;
use crate::gpu::bundle::Bundle;
use crate::gpu::code::Code;
use crate::gpu::code_object::CodeObject;
use crate::gpu::kpack::{KpackReference, KpackTable};
use crate::gpu::tensile::{self, TensileTable};
use crate::support::key::NameHash;
use crate::support::paths;
use crate::support::span::Span;

/// How much is read from each file.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Detail {
    /// Its part in kpack's split packaging.
    #[default]
    Kpack,
    /// Also its [`Content`].
    Content,
    /// Also the names of the kernels in a file of code, which may have to be unpacked for that.
    KernelNames,
}

/// A file, with what has been read from it.
#[derive(Debug, Default)]
pub struct TreeFile {
    /// Its path as reports show it.
    pub shown_path: String,
    /// Whether anybody may run it; `None` where files have no such permission.
    pub is_executable: Option<bool>,
    pub content: Content,
    pub kpack: Option<Kpack>,
}

/// What a file is to those who load it.
#[derive(Debug, Default)]
pub enum Content {
    Binary(Box<HostBinary>),
    Table(TensileTable),
    Code(KernelCode),
    /// A 32-bit or big-endian ELF file, which the loader passes over.
    ForeignElf,
    Empty,
    /// What pip makes of a symbolic link in a wheel.
    LinkAsText,
    /// A binary, a table or code that cannot be read, and why.
    Damaged(String),
    #[default]
    Other,
}

/// A program or library.
#[derive(Debug)]
pub struct HostBinary {
    pub imports: Imports,
    pub symbols: Symbols,
    /// The [texts](run_time::telling_words) by which one of ROCm's libraries shows what it opens.
    pub texts: BTreeSet<String>,
    /// For the HIP runtime, the releases that it may be from.
    pub releases: Option<RocmRange>,
}

/// A file that is one code object or one bundle.
#[derive(Debug)]
pub struct KernelCode {
    pub archs: Vec<String>,
    /// What is in its code objects, if they have been read.
    pub names: Option<CodeNames>,
}

#[derive(Debug, Default)]
pub struct CodeNames {
    pub kernels: BTreeSet<NameHash>,
    /// The compilers and linkers that `.comment` names, with their versions.
    pub makers: BTreeSet<NameHash>,
}

/// A file's part in kpack's split packaging.
#[derive(Debug)]
pub enum Kpack {
    Library(KpackReference),
    Archive(KpackTable),
    /// An archive that the runtime cannot read either, and why.
    DamagedArchive(String),
    /// A library or archive that cannot be judged, and why.
    Unknown(String),
}

impl TreeFile {
    pub fn read(file: &WalkedFile, detail: Detail) -> TreeFile {
        let content = if detail >= Detail::Content { content_of(file, detail) } else { Ok(Content::Other) };
        TreeFile {
            shown_path: file.path.clone(),
            is_executable: file.mode.map(|mode| mode & 0o111 != 0),
            content: content.unwrap_or_else(|error| Content::Damaged(format!("{error:#}"))),
            kpack: kpack_of(file),
        }
    }

    pub fn binary(&self) -> Option<&HostBinary> {
        if let Content::Binary(binary) = &self.content { Some(binary) } else { None }
    }
}

impl Content {
    /// What a message says of a file that is not the `expected` thing, such as "a library".
    pub fn flaw(&self, expected: &str) -> String {
        match self {
            Content::Empty => "is empty".to_owned(),
            Content::LinkAsText => "is a symbolic link in a wheel, which pip installs as a text file".to_owned(),
            Content::Damaged(why) => format!("cannot be read ({why})"),
            _ => format!("is not {expected}"),
        }
    }
}

fn content_of(file: &WalkedFile, detail: Detail) -> Result<Content> {
    let name = paths::name_of(&file.path);
    Ok(match file.format {
        _ if file.data.len() == 0 => Content::Empty,
        Format::Elf | Format::Pe => {
            let binary = Binary::read(file.format, &file.data)?;
            let Some(imports) = Imports::read(&binary)? else { return Ok(Content::Other) };
            let texts = texts_of(&binary, imports.soname.as_deref().unwrap_or(name))?;
            let releases = if rocm::is_runtime(name) { rocm::shown_by(name, file.format, &file.data)? } else { None };
            let symbols = Symbols::read(&binary, &imports)?;
            Content::Binary(Box::new(HostBinary { imports, symbols, texts, releases }))
        }
        Format::CodeObject | Format::Bundle => Content::Code(kernel_code(file, detail)?),
        Format::Other if file.data.head(4)? == abi::ELFMAG => Content::ForeignElf,
        Format::Other if tensile::is_table_name(name) => Content::Table(TensileTable::read(&file.data)?),
        _ => Content::Other,
    })
}

/// The texts by which the library of this name shows what it opens.
pub fn texts_of(binary: &Binary, name: &str) -> Result<BTreeSet<String>> {
    let words = run_time::telling_words(name);
    if words.is_empty() { Ok(BTreeSet::new()) } else { strings::containing(binary, &words) }
}

fn kernel_code(file: &WalkedFile, detail: Detail) -> Result<KernelCode> {
    let mut names = (detail == Detail::KernelNames).then(CodeNames::default);
    if let Some(object) = CodeObject::from_header(&file.data.head(CodeObject::HEADER_SIZE)?) {
        names.iter_mut().try_for_each(|names| names.add(&file.data))?;
        return Ok(KernelCode { archs: vec![object.arch], names });
    }
    let bundle = Bundle::read(&file.data)?;
    let entries = bundle.code_by_position();
    if let Some(names) = &mut names {
        let mut payloads = bundle.payloads();
        entries.iter().try_for_each(|entry| names.add(&payloads.keep(entry)?))?;
    }
    Ok(KernelCode { archs: entries.iter().map(|entry| entry.arch()).collect(), names })
}

impl CodeNames {
    fn add(&mut self, code: &Span) -> Result<()> {
        if Format::of_span(code)? != Format::CodeObject {
            return Ok(());
        }
        let file = Elf::read(code)?;
        let comment = file.comment()?;
        self.makers.extend(comment.split(|&byte| byte == 0).filter(|text| !text.is_empty()).map(NameHash::of));
        if let Some(table) = SymbolTable::read(&file, abi::SHT_DYNSYM)? {
            // The runtime finds a kernel by its descriptor, whose name has an ending.
            let names = table.all()?.into_iter().map(|symbol| symbol.name.strip_suffix(b".kd").unwrap_or(symbol.name));
            self.kernels.extend(names.map(NameHash::of));
        }
        Ok(())
    }
}

/// A binary that cannot be read is the scan's to report.
fn kpack_of(file: &WalkedFile) -> Option<Kpack> {
    if file.format == Format::Kpack {
        return Some(match KpackTable::read(&file.data) {
            Ok(Some(table)) => Kpack::Archive(table),
            Ok(None) => Kpack::Unknown("this kpack archive is of a later version".to_owned()),
            Err(error) => Kpack::DamagedArchive(format!("{error:#}")),
        });
    }
    let binary = Binary::read(file.format, &file.data).ok()?;
    if matches!(&binary, Binary::Elf(elf) if elf.sections.is_empty()) {
        let mut is_split = false;
        let _ = find::gpu_code(file.format, &file.data, &mut |code| {
            is_split |= matches!(code, Code::Kpack);
            Ok(())
        });
        return is_split.then(|| Kpack::Unknown("it has no section table to find its kpack reference by".to_owned()));
    }
    match binary.kpack_reference() {
        Ok(reference) => reference.map(Kpack::Library),
        Err(error) => Some(Kpack::Unknown(format!("{error:#}"))),
    }
}
