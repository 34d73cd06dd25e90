//! Whether a BLAS library finds a whole kernel folder: its own, with all that the tables in it name. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::{ReleaseTree, TreeBinary};
use super::tree_file::{Content, KernelCode, TreeFile};
use crate::gpu::kernel_dir::{self, KernelDir, OwnFolders};
use crate::gpu::target::{Mode, Target};
use crate::gpu::tensile::{Kernel, TensileTable};
use crate::support::key::NameHash;
use crate::support::{paths, phrases};

/// The kernel folder that a BLAS library will read.
pub struct KernelFolder<'a> {
    /// Its path from the library, as messages name it. Where there is none, that of the library's first choice.
    pub name: String,
    pub kernels: KernelDir,
    /// Its files, by their paths from it.
    files: BTreeMap<&'a str, &'a TreeFile>,
    /// The texts by which the library shows what it opens.
    texts: &'a BTreeSet<String>,
}

/// What is wrong in a kernel folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    Absent,
    /// A file is there, and is not the table or the code that its name promises.
    Unusable,
    /// A table names kernels that its code does not have.
    Mismatched,
    /// A table is in YAML, which is not read.
    Unread,
}

/// For each kind of flaw, the files that have it. Each comes with what a message says of it.
pub type Flaws = BTreeMap<Flaw, BTreeMap<String, String>>;

impl<'a> KernelFolder<'a> {
    /// The first that exists of the folders where a library in `home` looks. Before those come the ones that a launcher
    /// names, by their keys.
    pub fn of(
        tree: &'a ReleaseTree,
        library: TreeBinary<'a>,
        home: &str,
        blas: &'static str,
        named: &[String],
    ) -> KernelFolder<'a> {
        let texts = &library.binary.texts;
        let own_folders = OwnFolders::of(blas, texts);
        let own = own_folders.among(tree.names_in(&format!("{home}/{blas}")));
        let is_its_kind = |key: &&String| {
            let has_table = |name: &str| name.starts_with("TensileLibrary") || name.starts_with("gfx");
            KernelDir::at(key).library == blas && tree.names_in(key).into_iter().any(has_table)
        };
        let by_launcher = named.iter().filter(is_its_kind).map(|key| (paths::name_of(key).to_owned(), key.clone()));
        let by_path = own.iter().map(|name| (name.clone(), paths::normalise(&format!("{home}/{name}"))));
        let mut folder =
            KernelFolder { name: own_folders.usual(), kernels: KernelDir::new(blas), files: BTreeMap::new(), texts };
        if let Some((name, key)) = by_launcher.chain(by_path).find(|(_, key)| !tree.names_in(key).is_empty()) {
            folder.name = name;
            folder.files = tree.files_under(&key);
            folder.files.keys().for_each(|path| folder.kernels.add(path));
        }
        folder
    }

    /// Follows the tables from the one at which the library starts on this GPU, and adds what is wrong to `flaws`.
    pub fn follow_tables(&self, gpu: &Target, flaws: &mut Flaws) {
        let xnack = if gpu.xnack == Some(Mode::On) { "xnack+" } else { "xnack-" };
        let processor = &gpu.processor;
        let has_files = |start: &String| self.starting(start).next().is_some();
        let start = [format!("{processor}-{xnack}/"), format!("{processor}/")].into_iter().find(has_files);
        Reading { folder: self, start: start.unwrap_or_default(), gpu, flaws }.follow_index();
    }

    fn starting(&self, start: &str) -> impl Iterator<Item = (&'a str, &'a TreeFile)> {
        let from_start = self.files.range::<str, _>((std::ops::Bound::Included(start), std::ops::Bound::Unbounded));
        from_start.map(|(path, file)| (*path, *file)).take_while(move |(path, _)| path.starts_with(start))
    }

    fn is_named_by_library(&self, name: &str) -> bool {
        self.texts.iter().any(|text| text.ends_with(name))
    }
}

/// The library's way through its folder on one GPU.
struct Reading<'r, 'a> {
    folder: &'r KernelFolder<'a>,
    /// The GPU's own subfolder with a final slash, if it has one.
    start: String,
    gpu: &'r Target,
    flaws: &'r mut Flaws,
}

impl<'a> Reading<'_, 'a> {
    fn follow_index(&mut self) {
        let processor = &self.gpu.processor;
        let stems = [format!("TensileLibrary_lazy_{processor}"), format!("TensileLibrary_{processor}")];
        let stems = stems.into_iter().chain([kernel_dir::COMMON_TABLE.to_owned()]);
        let mut stems = stems.map(|stem| format!("{}{stem}", self.start)).peekable();
        let likeliest = stems.peek().cloned().unwrap_or_default();
        let stem = stems.find(|stem| self.table_file(stem).is_some()).unwrap_or(likeliest);
        self.follow_helpers();
        let Some(index) = self.solutions(&stem) else { return };
        let gpu = self.gpu;
        let serves_all = stem.ends_with(kernel_dir::COMMON_TABLE);
        let named: BTreeSet<String> =
            index.placeholders.iter().flat_map(|name| kernel_dir::archs_in_name(name)).collect();
        if !serves_all && !named.is_empty() && !named.iter().any(|arch| gpu.can_use(arch)) {
            return self.note(Flaw::Unusable, &format!("{stem}.dat"), format!("is for {}", phrases::list(named)));
        }
        for name in index.placeholders.iter().filter(|name| kernel_dir::is_for_any(name, std::slice::from_ref(gpu))) {
            let stem = format!("{}{name}", self.start);
            if let Some(table) = self.solutions(&stem) {
                let code = self.code_named(&stem);
                self.match_kernels(&stem, table.kernels.iter(), code);
            }
        }
        // Without placeholders, the library loads every file of code that has the GPU's name.
        let kernels: Vec<&Kernel> =
            index.kernels.iter().filter(|kernel| !serves_all || kernel.is_written_for(gpu)).collect();
        if !kernels.is_empty() {
            let names = self.folder.starting(&self.start).filter(|(path, _)| is_code_for(path, gpu)).collect();
            let code = self.code(names);
            self.match_kernels(&stem, kernels.into_iter(), code);
        }
    }

    /// The files that no index names, and that the library opens by names of its own.
    fn follow_helpers(&mut self) {
        let (folder, start, processor) = (self.folder, self.start.clone(), &self.gpu.processor);
        // These lie in the GPU's subfolder, or above it.
        let placed = |stem: &str| {
            let inner = format!("{start}{stem}");
            if folder.starting(&inner).next().is_some() { inner } else { stem.to_owned() }
        };
        if folder.is_named_by_library(kernel_dir::HELPER_KERNELS) {
            let stem = format!("{start}{}{processor}", kernel_dir::HELPER_KERNELS);
            let helpers = self.code_named(&stem);
            self.match_makers(&stem, helpers.unwrap_or_default());
        }
        if folder.is_named_by_library("hipblasltTransform.hsaco") {
            self.code_named(&placed("hipblasltTransform"));
        }
        if folder.is_named_by_library("TensileLiteLibrary_lazy_Mapping.dat") {
            self.table(&placed("TensileLiteLibrary_lazy_Mapping"));
        }
        if folder.is_named_by_library("hipblasltExtOpLibrary.dat")
            && self.table(&placed("hipblasltExtOpLibrary")).is_some_and(|table| table.gpus.contains(processor))
        {
            self.code_named(&placed(&format!("extop_{processor}")));
        }
    }

    /// No table names the helper kernels, and each version has others. But one compiler makes them and the GPU's other
    /// `.hsaco` files.
    fn match_makers(&mut self, stem: &str, helpers: Vec<&KernelCode>) {
        let makers = |code: &KernelCode| code.names.iter().flat_map(|names| names.makers.clone()).collect::<Vec<_>>();
        let own: BTreeSet<NameHash> = helpers.into_iter().flat_map(makers).collect();
        let mut others: BTreeSet<NameHash> = BTreeSet::new();
        for (path, file) in self.folder.starting(&format!("{}{}", self.start, kernel_dir::COMMON_TABLE)) {
            if let Content::Code(code) = &file.content
                && path.ends_with(".hsaco")
                && is_code_for(path, self.gpu)
            {
                others.extend(makers(code));
            }
        }
        if !own.is_empty() && !others.is_empty() && own.is_disjoint(&others) {
            self.note(Flaw::Mismatched, &format!("{stem}.hsaco"), "is from another compiler than the rest".to_owned());
        }
    }

    fn note(&mut self, flaw: Flaw, path: &str, what: String) {
        self.flaws.entry(flaw).or_default().insert(path.to_owned(), what);
    }

    fn table_file(&self, stem: &str) -> Option<(String, &'a TreeFile)> {
        let with_ending = |ending| format!("{stem}.{ending}");
        let file = |path: String| self.folder.files.get(path.as_str()).map(|file| (path, *file));
        ["dat", "dat.zlib", "yaml"].into_iter().map(with_ending).find_map(file)
    }

    /// The table with this name before its ending. If there is none, that is noted.
    fn table(&mut self, stem: &str) -> Option<&'a TensileTable> {
        match self.table_file(stem) {
            Some((_, TreeFile { content: Content::Table(table), .. })) => return Some(table),
            Some((path, TreeFile { content: Content::Other, .. })) if path.ends_with(".yaml") => {
                self.note(Flaw::Unread, &path, String::new());
            }
            Some((path, file)) => self.note(Flaw::Unusable, &path, file.content.flaw("a table")),
            None => self.note(Flaw::Absent, &format!("{stem}.dat"), String::new()),
        }
        None
    }

    fn solutions(&mut self, stem: &str) -> Option<&'a TensileTable> {
        let table = self.table(stem)?;
        if !table.has_solutions {
            self.note(Flaw::Unusable, &format!("{stem}.dat"), "is no table of solutions".to_owned());
        }
        table.has_solutions.then_some(table)
    }

    /// The code whose name is `stem`, then perhaps the GPU or its xnack mode, and then `.co` or `.hsaco`.
    fn code_named(&mut self, stem: &str) -> Option<Vec<&'a KernelCode>> {
        let gpu = self.gpu;
        let xnack = if gpu.xnack == Some(Mode::On) { "-xnack+" } else { "-xnack-" };
        let is_its_code = |(path, _): &(&str, &TreeFile)| {
            let middle = path[stem.len()..].strip_suffix(".co").or(path[stem.len()..].strip_suffix(".hsaco"));
            let mode = middle.map(|middle| middle.strip_prefix(&format!("_{}", gpu.processor)).unwrap_or(middle));
            mode.is_some_and(|mode| mode.is_empty() || mode == xnack)
        };
        let files: Vec<(&str, &TreeFile)> = self.folder.starting(stem).filter(is_its_code).collect();
        if files.is_empty() {
            self.note(Flaw::Absent, &format!("the code of {stem} for {gpu}"), String::new());
            return None;
        }
        self.code(files)
    }

    /// The code in these files; `None` if one has none for the GPU, which is noted.
    fn code(&mut self, files: Vec<(&str, &'a TreeFile)>) -> Option<Vec<&'a KernelCode>> {
        let mut all = Some(Vec::new());
        for (path, file) in files {
            let flaw = match &file.content {
                Content::Code(code) if code.archs.iter().any(|arch| self.gpu.can_use(arch)) => {
                    all.iter_mut().for_each(|all| all.push(code));
                    continue;
                }
                Content::Code(_) => format!("has no code for {}", self.gpu),
                other => other.flaw("GPU code"),
            };
            self.note(Flaw::Unusable, path, flaw);
            all = None;
        }
        all
    }

    fn match_kernels<'k>(
        &mut self,
        stem: &str,
        kernels: impl Iterator<Item = &'k Kernel>,
        code: Option<Vec<&KernelCode>>,
    ) {
        let names = code.and_then(|code| code.iter().map(|one| one.names.as_ref()).collect::<Option<Vec<_>>>());
        let Some(names) = names else { return };
        let lacking = kernels.filter(|kernel| !names.iter().any(|held| held.kernels.contains(&kernel.name))).count();
        if lacking > 0 {
            let what = format!("has {lacking} solutions whose kernels are not in the code for {}", self.gpu);
            self.note(Flaw::Mismatched, &format!("{stem}.dat"), what);
        }
    }
}

fn is_code_for(path: &str, gpu: &Target) -> bool {
    let device = Target { xnack: gpu.xnack.or(Some(Mode::Off)), ..gpu.clone() };
    let is_code = path.ends_with(".co") || path.ends_with(".hsaco");
    is_code && kernel_dir::archs_in_name(paths::name_of(path)).iter().any(|arch| device.can_use(arch))
}
