//! The libraries that a program or library asks its loader for.

use anyhow::Result;
use object::pe::{self, ImageDelayloadDescriptor, ImageImportDescriptor};
use object::read::pe::{DelayLoadImportTable, ImportTable};
use object::{LittleEndian as LE, elf as abi};

use super::coff::Coff;
use super::elf::{Dynamic, Elf};
use super::format::Format;
use super::{Binary, until_nul};
use crate::gpu::rocm_support;
use crate::support::os;
use crate::support::span::Span;

const MAX_IMPORTS: usize = 10_000;
/// Package managers write search paths far longer than any name.
const MAX_SEARCH_PATH: u64 = 1 << 20;

/// A kind of loader, with the processor's number in its format. A library serves only its own platform.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Platform {
    Elf(u16),
    Windows(u16),
}

/// What a program or library needs in order to be loaded.
#[derive(Clone, Debug)]
pub struct Imports {
    pub platform: Platform,
    pub is_program: bool,
    /// The path of the loader that an ELF program asks for.
    pub interpreter: Option<String>,
    /// The name that an ELF library gives itself.
    pub soname: Option<String>,
    /// The names of the libraries that it needs.
    pub needed: Vec<String>,
    /// The symbol versions that those libraries must have.
    pub versions: Vec<NeededVersion>,
    /// The folders where its loader looks, as the file gives them.
    pub search_path: Vec<Vec<u8>>,
    /// Whether the search path serves the libraries' own imports too, as an old-style RPATH does.
    pub path_is_inherited: bool,
}

/// A symbol version, such as `GLIBCXX_3.4.30`, and the library that must have it.
#[derive(Clone, Debug)]
pub struct NeededVersion {
    pub library: String,
    pub version: String,
    /// The number by which the file's symbols refer to it.
    pub index: u16,
    /// Whether the loader goes on without it.
    pub is_weak: bool,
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
    /// The imports of a library or program; `None` for an object.
    pub fn read(binary: &Binary) -> Result<Option<Imports>> {
        match binary {
            _ if !binary.is_linked() => Ok(None),
            Binary::Elf(file) => of_elf(file).map(Some),
            Binary::Coff(file) => of_pe(file).map(Some),
        }
    }

    /// The imports of a file of any format; `None` unless it is a library or program.
    pub fn of_file(format: Format, data: &Span) -> Result<Option<Imports>> {
        match format {
            Format::Elf | Format::Pe => Imports::read(&Binary::read(format, data)?),
            _ => Ok(None),
        }
    }

    /// The major version of the HIP runtime that it is linked against, itself or through one of ROCm's libraries.
    pub fn hip_runtime(&self) -> Option<u32> {
        rocm_support::major_by_imports(&self.needed)
    }
}

fn of_elf(file: &Elf) -> Result<Imports> {
    let dynamic = file.dynamic()?;
    let strings = file.dynamic_table(&dynamic, abi::DT_STRTAB).unwrap_or(Span::zeros(0));
    let runpath = dynamic.value(abi::DT_RUNPATH);
    let mut search_path = Vec::new();
    if let Some(at) = runpath.or(dynamic.value(abi::DT_RPATH)) {
        let bytes = strings.rest(at, "the search path")?.head(MAX_SEARCH_PATH)?;
        search_path = until_nul(&bytes).split(|&byte| byte == b':').map(<[u8]>::to_vec).collect();
    }
    let versions = needed_versions(file, &dynamic, &strings)?;
    let needed = dynamic.values(abi::DT_NEEDED).take(MAX_IMPORTS).map(|at| name_at(&strings, at));
    let soname = dynamic.value(abi::DT_SONAME).map(|at| name_at(&strings, at)).transpose()?;
    let interpreter = file.segments.iter().find(|segment| segment.kind == abi::PT_INTERP && !file.is_debug_file());
    Ok(Imports {
        platform: Platform::Elf(file.machine().0),
        // Some libraries can be run, to print their version.
        is_program: interpreter.is_some() && soname.is_none(),
        interpreter: interpreter.map(|segment| name_at(&file.data, segment.offset)).transpose()?,
        soname,
        needed: needed.collect::<Result<_>>()?,
        versions,
        search_path,
        path_is_inherited: runpath.is_none(),
    })
}

/// Reads the version requirements as the loader finds them, so that a file needs no section table.
fn needed_versions(file: &Elf, dynamic: &Dynamic, strings: &Span) -> Result<Vec<NeededVersion>> {
    let mut versions = Vec::new();
    let Some(table) = file.dynamic_table(dynamic, abi::DT_VERNEED) else { return Ok(versions) };
    let library_count = dynamic.value(abi::DT_VERNEEDNUM).unwrap_or(0).min(MAX_IMPORTS as u64);
    let mut library_at = 0;
    for _ in 0..library_count {
        let library: abi::Verneed<LE> = table.get(library_at, "a version requirement")?;
        let version_count = usize::from(library.vn_cnt.get(LE)).min(MAX_IMPORTS - versions.len());
        let mut version_at = library_at + u64::from(library.vn_aux.get(LE));
        for _ in 0..version_count {
            let version: abi::Vernaux<LE> = table.get(version_at, "a version requirement")?;
            versions.push(NeededVersion {
                library: name_at(strings, library.vn_file.get(LE).into())?,
                version: name_at(strings, version.vna_name.get(LE).into())?,
                index: version.vna_other.get(LE).0,
                is_weak: version.vna_flags.get(LE).0 & abi::VER_FLG_WEAK.0 != 0,
            });
            version_at += u64::from(version.vna_next.get(LE));
        }
        library_at += u64::from(library.vn_next.get(LE));
    }
    Ok(versions)
}

pub(super) fn name_at(strings: &Span, at: u64) -> Result<String> {
    Ok(os::lossless(&strings.c_string(at, "a library's name")?))
}

fn of_pe(file: &Coff) -> Result<Imports> {
    Ok(Imports {
        platform: Platform::Windows(file.machine.0),
        is_program: file.image.as_ref().is_some_and(|image| !image.is_dll),
        interpreter: None,
        soname: None,
        needed: dll_imports(file)?.into_iter().map(|import| import.name).collect(),
        versions: Vec::new(),
        // Windows looks in the program's folder for every library.
        search_path: vec![b"$ORIGIN".to_vec()],
        path_is_inherited: true,
    })
}

/// A DLL that an image imports, at once or with a delay.
pub(super) struct DllImport {
    pub name: String,
    /// The relative address of the list of the symbols that it takes.
    pub thunks: u32,
}

pub(super) fn dll_imports(file: &Coff) -> Result<Vec<DllImport>> {
    let imports = descriptors::<ImageImportDescriptor>(file, pe::IMAGE_DIRECTORY_ENTRY_IMPORT)?;
    let delayed = descriptors::<ImageDelayloadDescriptor>(file, pe::IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT)?;
    // A table that ends without its empty descriptor has no more to give.
    let imports = ImportTable::new(&imports, 0, 0).descriptors()?.flatten();
    let imports = imports.map(|entry| (entry.name.get(LE), entry.original_first_thunk.get(LE)));
    let delayed = DelayLoadImportTable::new(&delayed, 0, 0).descriptors()?.flatten();
    let delayed = delayed.map(|entry| (entry.dll_name_rva.get(LE), entry.import_name_table_rva.get(LE)));
    let is_named = |(name, _): &(u32, u32)| *name != 0;
    let all = imports.take_while(is_named).chain(delayed.take_while(is_named));
    all.map(|(name, thunks)| Ok(DllImport { name: name_at_rva(file, name)?, thunks })).collect()
}

/// The bytes from the start of a directory of import descriptors of type `T`; none if the file has no such.
fn descriptors<T>(file: &Coff, directory: usize) -> Result<Vec<u8>> {
    file.directory(directory)?.map_or(Ok(Vec::new()), |table| table.data.head((MAX_IMPORTS * size_of::<T>()) as u64))
}

pub(super) fn name_at_rva(file: &Coff, rva: u32) -> Result<String> {
    let name = file.at_rva(rva.into()).ok_or_else(|| file.data.fault(0, "a name is outside every section"))?;
    name_at(&name, 0)
}
