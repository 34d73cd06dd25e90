//! The files that a part reads, and how a worker's clang finds them.
//!
//! They are sent under plain names of their own, so that no path of the user's meets recc's lists or the protocol's
//! UTF-8. An overlay for `-ivfsoverlay` gives them their real names back, and hides every file of the worker's.
//!
//!     sent/GROUP/0, 1, …   the files of one folder here
//!     sent/GROUP/names     their entries in the overlay, which the script joins
//!
//! Most groups are the same for every part and unit, and so are uploaded once.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::support::key::Key;
use crate::support::stamp::Stamp;
use crate::support::{atomic, os};

/// Their names must fit into one variable for recc, which holds 128 kB.
const MAX_FILES: usize = 6000;
const FOLDER: &str = "sent";
/// The script's copy of that folder.
const COPY: &str = "files";
/// Hexadecimal digits in a group's name. Folders that get the same one simply share it.
const GROUP_DIGITS: usize = 3;

pub struct Inputs {
    /// By the name of their group.
    groups: BTreeMap<String, Vec<Input>>,
}

/// One file, which clang may know by several names.
struct Input {
    path: PathBuf,
    /// Absolute, and without `.` and `..`, as the overlay looks them up.
    names: Vec<PathBuf>,
}

impl Inputs {
    /// `names` are those by which clang has opened files from the folder `here`.
    pub fn find(names: &[PathBuf], here: &Path) -> Result<Inputs> {
        ensure!(names.len() <= MAX_FILES, "the unit reads more than {MAX_FILES} files");
        let mut by_name: BTreeMap<PathBuf, (PathBuf, Stamp)> = BTreeMap::new();
        for name in names {
            let path = here.join(name);
            let file = fs::metadata(&path).ok().filter(Metadata::is_file);
            let stamp = Stamp::from(&file.with_context(|| format!("{} is not a regular file", os::show(name)))?);
            let (_, known) = by_name.entry(without_dots(&path)).or_insert((path, stamp));
            ensure!(*known == stamp, "{} cannot be told from another file without its links", os::show(name));
        }
        let mut inputs: Vec<Input> = Vec::new();
        // Links to one file have one stamp, and are one file to `#pragma once`.
        let mut indexes: HashMap<Stamp, usize> = HashMap::new();
        for (name, (path, stamp)) in by_name {
            let index = *indexes.entry(stamp).or_insert(inputs.len());
            match inputs.get_mut(index) {
                Some(input) => input.names.push(name),
                None => inputs.push(Input { path, names: vec![name] }),
            }
        }
        let mut groups: BTreeMap<String, Vec<Input>> = BTreeMap::new();
        for input in inputs {
            let mut key = Key::default();
            key.add("folder", atomic::folder_of(&input.names[0]));
            groups.entry(key.finish()[..GROUP_DIGITS].to_owned()).or_default().push(input);
        }
        Ok(Inputs { groups })
    }

    pub fn has(&self, name: &Path, here: &Path) -> bool {
        let name = without_dots(&here.join(name));
        self.groups.values().flatten().any(|input| input.names.contains(&name))
    }

    /// Writes the overlay into the job's folder, and links the files there. Returns the names that are to be sent.
    pub fn stage(&self, job_dir: &Path, here: &Path) -> Result<Vec<String>> {
        let mut sent: Vec<String> = Vec::new();
        let mut write = |name: String, content: &[u8]| {
            let path = job_dir.join(sent.push_mut(name));
            fs::create_dir_all(atomic::folder_of(&path))
                .and_then(|()| fs::write(&path, content))
                .with_context(|| atomic::cannot_write(&path))
        };
        // The host's job embeds the null device. Relative names are looked up only if their folder is there.
        let empty = format!("{FOLDER}/empty");
        let start = b"{version: 0, case-sensitive: true, use-external-names: false, redirecting-with: redirect-only, roots: [\n";
        let end = [
            &entry(os::NULL_DEVICE.as_ref(), &empty),
            &b"{type: directory, contents: [], name: "[..],
            &quoted(here),
            b"}]}\n",
        ];
        write(format!("{FOLDER}/start"), start)?;
        write(format!("{FOLDER}/end"), &end.concat())?;
        write(empty, b"")?;
        for (group, inputs) in &self.groups {
            let entries = inputs.iter().enumerate().flat_map(|(index, input)| {
                input.names.iter().flat_map(move |name| entry(name, &format!("{COPY}/{group}/{index}")))
            });
            write(format!("{FOLDER}/{group}/names"), &Vec::from_iter(entries))?;
        }
        // A short link takes no block of the disk, and is made several times faster. So each leads through one to its folder.
        let mut folders: HashMap<&Path, usize> = HashMap::new();
        for (group, inputs) in &self.groups {
            for (index, Input { path, .. }) in inputs.iter().enumerate() {
                let next = folders.len();
                let number = folders.entry(atomic::folder_of(path)).or_insert(next);
                let target = Path::new(&format!("../../in{number}")).join(path.file_name().unwrap_or_default());
                link(&target, &job_dir.join(sent.push_mut(format!("{FOLDER}/{group}/{index}"))))?;
            }
        }
        folders.into_iter().try_for_each(|(folder, number)| link(folder, &job_dir.join(format!("in{number}"))))?;
        Ok(sent)
    }
}

/// recc sends what a link leads to.
pub fn link(target: &Path, path: &Path) -> Result<()> {
    #[cfg(unix)]
    let made = std::os::unix::fs::symlink(target, path);
    #[cfg(not(unix))]
    let made = fs::hard_link(target, path);
    made.with_context(|| atomic::cannot_write(path))
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            Component::CurDir => {}
            _ => plain.push(component),
        }
    }
    plain
}

fn entry(name: &Path, stored: &str) -> Vec<u8> {
    [format!("{{type: file, external-contents: {stored}, name: ").as_bytes(), &quoted(name), b"},\n"].concat()
}

/// A string of YAML. LLVM's reader takes bytes that are not UTF-8 as they are, whereas an escape would give UTF-8.
fn quoted(path: &Path) -> Vec<u8> {
    let escaped = |&byte: &u8| match byte {
        b'"' | b'\\' | ..b' ' | 0x7f => format!("\\x{byte:02x}").into_bytes(),
        _ => vec![byte],
    };
    [b'"'].into_iter().chain(os::bytes(path).iter().flat_map(escaped)).chain([b'"']).collect()
}
