//! What an archive says of the files that were gathered into it: where each is from, and under what licence.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use super::licences::{self, Licence};
use crate::gpu::target::Target;
use crate::support::{atomic, os};
use crate::tools::gather::copies::{Copies, FileCopy};

const FILE: &str = "hipcc-guard-manifest.json";
const LICENCE_FOLDER: &str = "third-party-licenses";
const SCHEMA: u32 = 1;

/// The part that every family shares.
pub struct Manifest<'a> {
    libraries: Vec<(&'a FileCopy, Option<Licence>)>,
    /// Each root's real path, and its path as it was given.
    roots: Vec<(PathBuf, &'a Path)>,
}

#[derive(Serialize)]
struct StoredManifest {
    schema: u32,
    gpus: Vec<String>,
    libraries: Vec<GatheredFile>,
    data: Vec<GatheredFile>,
}

#[derive(Serialize)]
struct GatheredFile {
    /// From the top of the archive.
    path: String,
    from: String,
    /// For a library, its texts in the archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    licenses: Option<Vec<String>>,
}

impl<'a> Manifest<'a> {
    pub fn of(libraries: &'a Copies, roots: &'a [PathBuf]) -> Manifest<'a> {
        let found = licences::find(&Vec::from_iter(libraries.files.iter().map(|copy| copy.from.as_path())));
        let with_real_path = |root: &'a PathBuf| Some((dunce::canonicalize(root).ok()?, root.as_path()));
        Manifest {
            libraries: libraries.files.iter().zip(found).collect(),
            roots: roots.iter().filter_map(with_real_path).collect(),
        }
    }

    pub fn without_licence(&self) -> Vec<String> {
        let lacking = self.libraries.iter().filter(|(_, licence)| licence.is_none());
        lacking.map(|(copy, _)| os::show(copy.to.file_name().unwrap_or_default())).collect()
    }

    /// Writes itself and the texts into `top`. `place` gives a copy's path from there.
    pub fn write(
        &self,
        top: &Path,
        gpus: &[Target],
        data: &Copies,
        place: &dyn Fn(&Path) -> Option<PathBuf>,
    ) -> Result<()> {
        let mut texts: BTreeMap<PathBuf, &Path> = BTreeMap::new();
        // `shrink` may have dropped some of the data.
        let entry = |copy: &FileCopy, licenses: Option<Vec<String>>| {
            let path = place(&copy.to).filter(|path| top.join(path).exists())?;
            Some(GatheredFile { path: os::slashed(&path), from: self.as_given(&copy.from), licenses })
        };
        let mut libraries = Vec::new();
        for (copy, licence) in &self.libraries {
            let mut paths = Vec::new();
            for (component, text) in licence.iter().flat_map(|it| it.texts.iter().map(|text| (&it.component, text))) {
                let path = Path::new(LICENCE_FOLDER).join(component).join(text.file_name().unwrap_or_default());
                paths.push(os::slashed(&path));
                texts.insert(path, text);
            }
            libraries.extend(entry(copy, Some(paths)));
        }
        for (path, text) in texts.into_iter().map(|(path, text)| (top.join(path), text)) {
            fs::create_dir_all(atomic::folder_of(&path)).with_context(|| atomic::cannot_write(&path))?;
            atomic::write(&path, &fs::read(text).with_context(|| os::show(text))?)?;
        }
        let gpus = gpus.iter().map(ToString::to_string).collect();
        let data = data.files.iter().filter_map(|copy| entry(copy, None)).collect();
        let json = serde_json::to_string_pretty(&StoredManifest { schema: SCHEMA, gpus, libraries, data })?;
        atomic::write(&top.join(FILE), (json + "\n").as_bytes())
    }

    /// A path under a root as the user spelled that, so that a relative one tells nothing of the machine.
    fn as_given(&self, path: &Path) -> String {
        let under_root = self.roots.iter().find_map(|(real, given)| Some(given.join(path.strip_prefix(real).ok()?)));
        os::slashed(under_root.as_deref().unwrap_or(path))
    }
}
