//! The libraries that a program or library asks its loader for.

use anyhow::Result;
use object::LittleEndian as LE;
use object::elf as abi;
use object::pe::{self, ImageDelayloadDescriptor, ImageImportDescriptor};

use crate::formats::Binary;
use crate::formats::binary::coff::Coff;
use crate::formats::binary::elf::Elf;
use crate::support::os;
use crate::support::span::Span;

const MAX_IMPORTS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Platform {
    /// By ELF machine number.
    Elf(u16),
    Windows(u16),
}

#[derive(Clone, Debug)]
pub struct Imports {
    pub platform: Platform,
    pub is_program: bool,
    pub needed: Vec<String>,
    /// Each symbol version that is needed, after the library that must have it.
    pub versions: Vec<(String, String)>,
    pub search_path: Vec<String>,
    /// The search path is an old-style RPATH, which serves the libraries' own imports too.
    pub path_is_inherited: bool,
}

impl Platform {
    /// The form in which two names are compared: Windows ignores letter case.
    pub fn key(self, name: &str) -> String {
        if self.is_windows() { name.to_lowercase() } else { name.to_owned() }
    }

    pub fn is_windows(self) -> bool {
        matches!(self, Platform::Windows(_))
    }
}

impl Imports {
    /// `None` for an object.
    pub fn read(binary: &Binary) -> Result<Option<Imports>> {
        match binary {
            _ if !binary.is_linked() => Ok(None),
            Binary::Elf(file) => of_elf(file).map(Some),
            Binary::Coff(file) => of_pe(file).map(Some),
        }
    }

    /// The major version of the HIP runtime that it is linked against.
    pub fn hip_runtime(&self) -> Option<u32> {
        self.needed.iter().map(|name| name.to_lowercase()).find_map(|name| match name.split_once(".so.") {
            Some((stem, version)) if stem.starts_with("libamdhip64") => version.split('.').next()?.parse().ok(),
            // Windows had no number in the name before ROCm 6.
            _ if name == "amdhip64.dll" => Some(5),
            _ => name.strip_prefix("amdhip64_")?.split(['.', '-']).next()?.parse().ok(),
        })
    }
}

fn of_elf(file: &Elf) -> Result<Imports> {
    let dynamic: Vec<(abi::DynamicTag, u64)> = file.dynamic()?;
    let strings: Span = file.dynamic_table(&dynamic, abi::DT_STRTAB).unwrap_or(Span::zeros(0));
    let text = |at: u64| strings.c_string(at, "a library's name").map(|bytes| os::lossless(&bytes));
    let all = |tag: abi::DynamicTag| {
        dynamic.iter().filter(move |entry| entry.0 == tag).take(MAX_IMPORTS).map(|entry| entry.1)
    };
    let path_is_inherited: bool = all(abi::DT_RUNPATH).next().is_none();
    let mut search_path: Vec<String> = Vec::new();
    if let Some(at) = all(if path_is_inherited { abi::DT_RPATH } else { abi::DT_RUNPATH }).next() {
        // Package managers write paths far longer than any name.
        let list: Vec<u8> = strings.rest(at, "the search path")?.head(1 << 20)?;
        search_path.extend(
            os::lossless(list.split(|&byte| byte == 0).next().unwrap_or_default()).split(':').map(str::to_owned),
        );
    }
    let mut versions: Vec<(String, String)> = Vec::new();
    if let Some(table) = file.dynamic_table(&dynamic, abi::DT_VERNEED) {
        let mut at: u64 = 0;
        for _ in 0..all(abi::DT_VERNEEDNUM).next().unwrap_or(0).min(MAX_IMPORTS as u64) {
            let need: abi::Verneed<LE> = table.get(at, "a version requirement")?;
            let mut version_at: u64 = at + u64::from(need.vn_aux.get(LE));
            for _ in 0..usize::from(need.vn_cnt.get(LE)).min(MAX_IMPORTS - versions.len()) {
                let version: abi::Vernaux<LE> = table.get(version_at, "a version requirement")?;
                versions.push((text(need.vn_file.get(LE).into())?, text(version.vna_name.get(LE).into())?));
                version_at += u64::from(version.vna_next.get(LE));
            }
            at += u64::from(need.vn_next.get(LE));
        }
    }
    Ok(Imports {
        platform: Platform::Elf(file.machine().0),
        is_program: file.segments.iter().any(|segment| segment.kind == abi::PT_INTERP),
        needed: all(abi::DT_NEEDED).map(text).collect::<Result<_>>()?,
        versions,
        search_path,
        path_is_inherited,
    })
}

fn of_pe(file: &Coff) -> Result<Imports> {
    let mut needed: Vec<String> = Vec::new();
    names::<ImageImportDescriptor>(file, pe::IMAGE_DIRECTORY_ENTRY_IMPORT, |entry| entry.name.get(LE), &mut needed)?;
    names::<ImageDelayloadDescriptor>(
        file,
        pe::IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT,
        |entry| entry.dll_name_rva.get(LE),
        &mut needed,
    )?;
    Ok(Imports {
        platform: Platform::Windows(file.machine.0),
        is_program: file.image.as_ref().is_some_and(|image| !image.is_dll),
        needed,
        versions: Vec::new(),
        // Windows looks in the program's folder for every library.
        search_path: vec!["$ORIGIN".to_owned()],
        path_is_inherited: true,
    })
}

/// A table of descriptors ends with one that has no name.
fn names<T: object::Pod>(
    file: &Coff,
    directory: usize,
    name_of: fn(&T) -> u32,
    needed: &mut Vec<String>,
) -> Result<()> {
    let Some((table, _)) = file.directory(directory)? else { return Ok(()) };
    for entry in table.records::<T>().take(MAX_IMPORTS) {
        let (at, entry) = entry?;
        let rva @ 1.. = name_of(&entry) else { break };
        let name: Span =
            file.at_rva(rva.into()).ok_or_else(|| file.data.fault(at, "an import's name is outside every section"))?;
        needed.push(os::lossless(&name.c_string(0, "a library's name")?));
    }
    Ok(())
}
