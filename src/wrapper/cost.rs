//! Measures what a command takes, for the record, and remembers that so that a cache's hit can say what it has saved.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::args::response::ArgPiece;
use super::args::{Arg, OptionRole};
use super::build_log::Cost;
use super::process::Supervisor;
use super::request::Request;
use crate::support::key::Key;
use crate::support::{atomic, folders};

/// So many digits of a command's key name the file that remembers it. Commands that share one take turns in it, which
/// keeps the files from growing in number for ever.
const DIGITS_IN_NAME: usize = 4;

pub struct Stopwatch {
    started: Instant,
    cpu_before: Duration,
}

impl Stopwatch {
    pub fn start(supervisor: &Supervisor) -> Stopwatch {
        Stopwatch { started: Instant::now(), cpu_before: supervisor.usage().map(|usage| usage.cpu).unwrap_or_default() }
    }

    /// Only the wall time is known of a command whose work another process does, such as a cache's server.
    pub fn read(&self, supervisor: &Supervisor, is_done_elsewhere: bool) -> Cost {
        let usage = supervisor.usage().filter(|_| !is_done_elsewhere);
        Cost {
            wall_seconds: Some(rounded(self.started.elapsed().as_secs_f64())),
            cpu_seconds: usage.map(|usage| rounded(usage.cpu.saturating_sub(self.cpu_before).as_secs_f64())),
            peak_memory: usage.map(|usage| usage.peak_memory),
            ..Cost::default()
        }
    }
}

/// Seconds, to a thousandth.
pub fn rounded(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

/// The CPU time that the command would have taken with an empty cache.
pub fn without_cache(cost: &Cost) -> Option<f64> {
    Some(cost.cpu_seconds? + cost.cache_saved_seconds.unwrap_or(0.0))
}

/// Call it when a cache has missed. A file that cannot be written only leaves a later saving unknown.
pub fn remember(request: &Request, cost: &Cost) {
    if let (Some((file, key)), Some(seconds)) = (place_of(request), without_cache(cost))
        && fs::create_dir_all(atomic::folder_of(&file)).is_ok()
    {
        let _ = atomic::write(&file, &serde_json::to_vec(&(key, seconds)).unwrap_or_default());
    }
}

/// What a hit of this cost has saved, if the same command has missed on this machine while a record was kept.
pub fn saved_by_hit(request: &Request, cost: &Cost) -> Option<f64> {
    let (file, key) = place_of(request)?;
    let (stored_key, seconds): (String, f64) = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    (stored_key == key).then_some(rounded((seconds - cost.cpu_seconds?).max(0.0)))
}

/// The file and the key of a command, whatever it calls its outputs: those of a part are temporary.
fn place_of(request: &Request) -> Option<(PathBuf, String)> {
    let names_output = |arg: &Arg| arg.role == OptionRole::Output || arg.role.is_about_depfile();
    let mut key = Key::default();
    key.add("folder", std::env::current_dir().ok()?);
    key.add("compiler", &request.chain.compiler);
    key.add("twins", format!("{:?}", request.settings.twins));
    for piece in request.invocation.edited(names_output, &[]).args {
        match piece {
            ArgPiece::Word(word) => key.add("argument", word),
            ArgPiece::File(text) => key.add_bytes("arguments", &text),
        }
    }
    let key = key.finish();
    Some((folders::cache(&request.env)?.join("costs").join(&key[..DIGITS_IN_NAME]), key))
}
