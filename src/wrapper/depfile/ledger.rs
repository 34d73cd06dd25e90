//! The headers of outputs whose rules ask for no depfile. Under `run` the guard notes them here, and `run` makes the
//! build tool rebuild an output whose headers have changed.
//!
//!     ledger/KEY/folder    the directory that `run` was started in
//!     ledger/KEY/OUTPUT    an [`LedgerEntry`], named by a digest of the output's path
//!
//! Each entry is written when its compile ends, so a build that is killed loses none.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::support::folders;
use crate::support::key::Key;
use crate::support::stamp::{COARSEST_CLOCK, Stamp};
use crate::support::{atomic, os};

const DIR_FILE: &str = "folder";

/// Paths are absolute, and are `OsString`s because those can be stored whatever their encoding.
#[derive(Serialize, Deserialize)]
struct LedgerEntry {
    output: OsString,
    /// The output as it was made.
    made: FileVersion,
    /// The source first. The version is `None` for a file that was edited during the compile.
    inputs: Vec<(OsString, Option<FileVersion>)>,
}

/// A file as it was at one time.
#[derive(Clone, Serialize, Deserialize)]
struct FileVersion {
    stamp: Stamp,
    digest: String,
}

/// The inputs as they are now. Many outputs share each, so it is looked at only once.
#[derive(Default)]
struct CurrentInputs {
    stamps: HashMap<OsString, Option<Stamp>>,
    digests: HashMap<OsString, Option<String>>,
}

/// An output that was made from another version of a file.
pub struct StaleOutput {
    pub output: PathBuf,
    pub changed: PathBuf,
    /// An mtime before that of every input, and so of the one that its rule names.
    earlier_mtime: SystemTime,
}

fn name_for(path: &Path) -> String {
    let mut key = Key::default();
    key.add("path", path);
    key.finish()
}

fn digest_of(path: &Path) -> Option<String> {
    let mut key = Key::default();
    key.add_bytes("content", &fs::read(path).ok()?);
    Some(key.finish())
}

/// Makes, under `home`, the ledger of the builds that are started in `dir`, and returns its path.
pub fn open(home: &Path, dir: &Path) -> Result<PathBuf> {
    let ledger = home.join(name_for(dir));
    fs::create_dir_all(&ledger).with_context(|| atomic::cannot_write(&ledger))?;
    atomic::write(&ledger.join(DIR_FILE), os::bytes(dir))?;
    Ok(ledger)
}

/// Notes that the compile which began at `started` has made `outputs` from `inputs`, whose paths are absolute.
pub fn note(ledger: &Path, outputs: &[PathBuf], inputs: &[PathBuf], started: SystemTime) -> Result<()> {
    let during_compile = started..=SystemTime::now();
    let version_of = |path: &Path| FileVersion::of(path).filter(|it| !during_compile.contains(&it.stamp.modified()));
    let inputs: Vec<(OsString, Option<FileVersion>)> =
        inputs.iter().map(|path| (path.into(), version_of(path))).collect();
    for output in outputs.iter().filter(|output| output.is_file()) {
        let made = FileVersion::of(output).with_context(|| format!("cannot read {}", os::show(output)))?;
        LedgerEntry { output: dunce::canonicalize(output)?.into(), made, inputs: inputs.clone() }.store(ledger)?;
    }
    Ok(())
}

/// A rule may compile to one name and move the result to another. So the entry of an output that is gone passes to
/// those of the `written` files, each given with its size, that have its content.
pub fn follow_moves(ledger: &Path, written: &[(PathBuf, u64)]) -> Result<()> {
    let is_gone = |file: &PathBuf| read_output(file).is_some_and(|output| !output.exists());
    let gone: Vec<LedgerEntry> =
        folders::paths_in(ledger).filter(is_gone).filter_map(|file| LedgerEntry::read(&file)).collect();
    let sizes: HashSet<u64> = gone.iter().map(|entry| entry.made.stamp.size()).collect();
    for (path, _) in written.iter().filter(|(_, size)| sizes.contains(size)) {
        if let Some(made) = FileVersion::of(path)
            && let Some(entry) = gone.iter().find(|entry| entry.made.digest == made.digest)
        {
            LedgerEntry { output: path.into(), made, inputs: entry.inputs.clone() }.store(ledger)?;
        }
    }
    Ok(())
}

/// The stale outputs of a build that is started in `dirs[0]`, and writes under any of `dirs`. Entries whose
/// outputs are gone are dropped on the way.
pub fn find_stale(home: &Path, dirs: &[PathBuf]) -> Vec<StaleOutput> {
    let mut newest: HashMap<OsString, LedgerEntry> = HashMap::new();
    for ledger in folders::paths_in(home) {
        let started_in = PathBuf::from(os::from_bytes(fs::read(ledger.join(DIR_FILE)).unwrap_or_default()));
        let is_own = dirs.first() == Some(&started_in);
        for file in folders::paths_in(&ledger) {
            let Some(output) = read_output(&file) else { continue };
            if !is_own && !dirs.iter().any(|dir| output.starts_with(dir)) {
                forget_if_abandoned(&file, &output);
            } else if !output.exists() {
                let _ = fs::remove_file(file);
            } else if let Some(entry) = LedgerEntry::read(&file)
                && newest.get(&entry.output).is_none_or(|other| other.mtime_when_made() < entry.mtime_when_made())
            {
                newest.insert(entry.output.clone(), entry);
            }
        }
    }
    let mut inputs = CurrentInputs::default();
    let mut stale: Vec<StaleOutput> = newest.values().filter_map(|entry| entry.staleness(&mut inputs)).collect();
    stale.sort_by(|one, other| one.output.cmp(&other.output));
    stale
}

/// The first field of an entry, without reading the rest. `None` for any other file.
fn read_output(entry: &Path) -> Option<PathBuf> {
    let mut reader = BufReader::new(File::open(entry).ok()?);
    // MessagePack begins a short list with one byte.
    reader.seek_relative(1).ok()?;
    rmp_serde::from_read::<_, OsString>(reader).ok().map(PathBuf::from)
}

/// Another build's output may only be out of sight for now, as in a container.
fn forget_if_abandoned(entry: &Path, output: &Path) {
    const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
    let is_old = Stamp::of(entry).is_some_and(|stamp| stamp.modified().elapsed().is_ok_and(|age| age > KEPT_FOR));
    if is_old && !output.exists() {
        let _ = fs::remove_file(entry);
    }
}

impl FileVersion {
    fn of(path: &Path) -> Option<FileVersion> {
        Some(FileVersion { stamp: Stamp::of(path)?, digest: digest_of(path)? })
    }
}

impl CurrentInputs {
    fn stamp(&mut self, path: &OsString) -> Option<Stamp> {
        *self.stamps.entry(path.clone()).or_insert_with(|| Stamp::of(path.as_ref()))
    }

    /// Only the content tells a faithful copy from an edit that keeps the size and the mtime.
    fn is_still(&mut self, path: &OsString, then: &FileVersion) -> bool {
        let Some(now) = self.stamp(path).filter(|now| now.has_size_and_date_of(&then.stamp)) else { return false };
        // Elsewhere a stamp holds no more than the size and the mtime.
        if cfg!(unix) && now == then.stamp {
            return true;
        }
        self.digests.entry(path.clone()).or_insert_with(|| digest_of(path.as_ref())).as_ref() == Some(&then.digest)
    }
}

impl LedgerEntry {
    fn read(file: &Path) -> Option<LedgerEntry> {
        rmp_serde::from_slice(&fs::read(file).ok()?).ok()
    }

    fn store(&self, ledger: &Path) -> Result<()> {
        atomic::write(&ledger.join(name_for(self.output.as_ref())), &rmp_serde::to_vec(self)?)
    }

    fn mtime_when_made(&self) -> SystemTime {
        self.made.stamp.modified()
    }

    fn staleness(&self, now: &mut CurrentInputs) -> Option<StaleOutput> {
        let mtime = Stamp::of(self.output.as_ref())?.modified();
        let mut has_changed = |(path, then): &&(OsString, Option<FileVersion>)| {
            let differs = !then.as_ref().is_some_and(|then| now.is_still(path, then));
            // An output that was written again without the guard has seen any edit before that.
            differs
                && (mtime <= self.mtime_when_made() || now.stamp(path).is_some_and(|stamp| stamp.modified() > mtime))
        };
        // A rule may compile a copy of its source, and remove that. The build tool watches the real one itself.
        let skips_source = self.inputs.first().is_some_and(|(source, _)| !Path::new(source).exists());
        let changed = self.inputs.iter().skip(skips_source.into()).find(|input| has_changed(input))?;
        let oldest_input = self.inputs.iter().filter_map(|(path, _)| Some(now.stamp(path)?.modified())).min();
        let earlier_mtime = mtime.min(oldest_input.unwrap_or(mtime) - COARSEST_CLOCK).max(SystemTime::UNIX_EPOCH);
        Some(StaleOutput { output: (&self.output).into(), changed: (&changed.0).into(), earlier_mtime })
    }
}

impl StaleOutput {
    /// Makes any build tool that goes by mtimes build the output again.
    pub fn backdate(&self) -> Result<()> {
        filetime::set_file_mtime(&self.output, self.earlier_mtime.into()).with_context(|| os::show(&self.output))
    }
}
