//! Decides from the names in a folder or an archive what role each file has when it is shrunk.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Error;

use crate::binary::format::Format;
use crate::binary::rocm;
use crate::gpu::kernel_dir::{self, KernelDir, path_inside};
use crate::gpu::target::Target;
use crate::repack::old_runtime::{Neighbour, Runtime, Witness};
use crate::repack::options::{KernelFiles, ShrinkOptions};
use crate::repack::stats::ShrinkStats;
use crate::repack::{InputFile, Role};
use crate::support::paths;
use crate::support::phrases;
use crate::support::refusal::Refusal;
use crate::support::span::Span;

/// The ends of the names of files that vouch for others, in lower case.
const CHECKSUM_LISTS: [&str; 10] =
    ["sums", "sums.txt", ".sha256", ".sha512", ".md5", ".asc", ".sig", ".dist-info/record", "info/paths.json", ".cat"];
/// Where a container image keeps files under the hash of their content.
const CONTENT_ADDRESSED: &str = "blobs/sha256/";

/// A name in a folder or an archive.
#[derive(Clone, Copy)]
pub struct SurveyedName<'a> {
    /// Its path with slashes, with as much of what is around it as may tell a kernel folder.
    pub key: &'a str,
    /// Its path as messages show it.
    pub shown: &'a str,
}

/// What has been seen of the names so far.
#[derive(Default)]
pub struct RoleSurvey {
    folders: BTreeMap<String, SurveyedDir>,
    /// The links that lead to something with an architecture in its name.
    links: Vec<Link>,
    libraries: Libraries,
    /// Holds the notices about single files.
    stats: ShrinkStats,
}

struct SurveyedDir {
    /// Its path as messages show it.
    shown: String,
    kernels: KernelDir,
}

/// The key of each library that shows which runtime the release has, and what it shows.
#[derive(Default)]
struct Libraries(Vec<(String, Runtime)>);

impl Libraries {
    fn around(&self, key: &str) -> Vec<Neighbour> {
        let neighbour = |(library, runtime): &(String, Runtime)| Neighbour {
            runtime: *runtime,
            closeness: paths::shared_depth(paths::folder_of(library), key),
        };
        self.0.iter().map(neighbour).collect()
    }
}

struct Link {
    key: String,
    /// The last part of the path that it leads to.
    target_name: String,
}

pub struct Roles<'a> {
    keep: &'a [Target],
    folders: BTreeMap<String, Choice>,
    /// The names that a kept link leads to. Whatever has such a name stays, with all that is in it.
    linked_names: BTreeSet<String>,
    libraries: Libraries,
}

/// What stays of a kernel folder.
#[derive(Clone, Copy, PartialEq)]
enum Choice {
    /// The files that name a kept GPU, or none.
    Usable,
    /// Nothing: no kept GPU has code there, or needs it.
    Nothing,
    /// Everything, as it is.
    Refused,
}

impl RoleSurvey {
    /// Takes in a file or link.
    pub fn add(&mut self, name: SurveyedName) {
        if let Some(folder) = kernel_dir::blas_folder(name.key) {
            let inside = path_inside(name.key, &folder);
            let shown = name.shown.strip_suffix(inside).map_or(name.shown, |start| start.trim_end_matches('/'));
            let new = |key: &String| SurveyedDir { shown: shown.to_owned(), kernels: KernelDir::at(key) };
            self.folders.entry(folder).or_insert_with_key(new).kernels.add(inside);
        }
        let lower = name.key.to_lowercase();
        if CHECKSUM_LISTS.iter().any(|end| lower.ends_with(end)) {
            let text = "it may hold checksums or signatures of files that have changed; if so, make it again";
            self.stats.side_effects.about(name.shown, text);
        }
        if name.key.contains(CONTENT_ADDRESSED) {
            self.stats.skipped.about(name.shown, "a container image names its files by their content");
        }
    }

    /// Takes in what a symbolic or hard link leads to.
    pub fn add_link(&mut self, name: SurveyedName, target: &str) {
        if !kernel_dir::archs_in_name(target).is_empty() {
            let target_name = paths::name_of(target.trim_end_matches('/')).to_owned();
            self.links.push(Link { key: name.key.to_owned(), target_name });
        }
    }

    /// Notes the ROCm that a file shows, if it is a BLAS library or the HIP runtime. Only then is `open` called.
    pub fn add_library(&mut self, key: &str, open: impl FnOnce() -> Option<Span>) {
        let name = paths::name_of(key);
        let witness = match kernel_dir::blas_library(name) {
            Some(_) => Witness::BlasLibrary,
            None if rocm::is_runtime(name) => Witness::ShippedRuntime,
            None => return,
        };
        // A library that cannot be read is reported when its turn comes.
        if let Some(releases) =
            open().and_then(|data| rocm::shown_by(name, Format::of_span(&data).ok()?, &data).ok()?)
        {
            self.libraries.0.push((key.to_owned(), Runtime { releases, witness }));
        }
    }

    /// The roles, and what there is to say of them. The side effects hold only if something changes.
    pub fn finish<'a>(self, options: &ShrinkOptions<'a>) -> (Roles<'a>, ShrinkStats) {
        let RoleSurvey { folders, links, libraries, mut stats } = self;
        let mut roles =
            Roles { keep: options.keep, folders: BTreeMap::new(), linked_names: BTreeSet::new(), libraries };
        for (key, folder) in folders.into_iter().filter(|(_, folder)| folder.kernels.has_code()) {
            let mut said = ShrinkStats::default();
            let runtime = Runtime::of_loose_code(&roles.libraries.around(&key));
            let choice = choose(&folder, runtime, options, &mut said);
            let choice = match options.kernel_files {
                KernelFiles::Shrink => {
                    stats.add(said);
                    choice
                }
                // The choice then serves only for a forecast, so nothing is refused.
                KernelFiles::Leave if choice == Choice::Refused => Choice::Usable,
                KernelFiles::Leave => choice,
            };
            roles.folders.insert(key, choice);
        }
        roles.keep_what_is_linked(&links);
        (roles, stats)
    }
}

fn choose(folder: &SurveyedDir, runtime: Option<Runtime>, options: &ShrinkOptions, said: &mut ShrinkStats) -> Choice {
    let mut refuse = |cause: String| {
        said.failures.push(Error::new(Refusal(cause)).context(folder.shown.clone()));
        Choice::Refused
    };
    if let Some(cause) = runtime.and_then(|runtime| runtime.objection_to_compression(options)) {
        return refuse(cause);
    }
    let (gpus, kernels) = (options.keep, &folder.kernels);
    let library = kernels.library;
    let unserved: Vec<&Target> = gpus.iter().filter(|gpu| !kernels.coverage(gpu).has_code()).collect();
    let lacking = phrases::list(&unserved);
    // A folder that names no GPU at all loses nothing.
    if gpus.is_empty() || unserved.len() < gpus.len() || kernels.named_archs.is_empty() {
        if !unserved.is_empty() {
            said.notices.about(&folder.shown, format!("there are no kernel files for {lacking}"));
        }
        return Choice::Usable;
    }
    if kernels.is_needed_for(gpus) {
        let has = phrases::list(kernels.code_archs());
        return refuse(format!("keeping only {lacking} would leave {library} with no kernels; it has {has}"));
    }
    said.notices.about(&folder.shown, format!("{library} does not support {lacking}, so all its kernel files go"));
    Choice::Nothing
}

impl Roles<'_> {
    /// The role of a file, link or folder.
    pub fn role(&self, key: &str) -> Role {
        if key.contains(CONTENT_ADDRESSED) {
            return Role::Untouchable;
        }
        let Some(folder) = kernel_dir::blas_folder(key) else { return Role::Ordinary };
        let inside = path_inside(key, &folder);
        match self.folders.get(&folder) {
            None => Role::Ordinary,
            Some(Choice::Refused) => Role::Untouchable,
            Some(_) if inside.split('/').any(|part| self.linked_names.contains(part)) => Role::KernelFile,
            Some(Choice::Usable) if kernel_dir::is_for_any(inside, self.keep) => Role::KernelFile,
            Some(Choice::Usable | Choice::Nothing) => Role::UnusedKernelFile,
        }
    }

    /// Tells a file its role, and what is known of its surroundings.
    pub fn place(&self, key: &str, input: InputFile) -> InputFile {
        InputFile { role: self.role(key), neighbours: self.libraries.around(key), ..input }
    }

    /// Keeps the targets of the links that are kept, as when gfx1031 borrows gfx1030's files. A target may be a link.
    fn keep_what_is_linked(&mut self, links: &[Link]) {
        /// As many links in a row as Linux follows.
        const MAX_CHAIN: usize = 40;
        for _ in 0..MAX_CHAIN {
            let kept = links.iter().filter(|link| self.role(&link.key) != Role::UnusedKernelFile);
            let names: BTreeSet<String> = kept.map(|link| link.target_name.clone()).collect();
            if names == self.linked_names {
                return;
            }
            self.linked_names = names;
        }
    }
}
