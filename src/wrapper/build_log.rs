//! The record of a build: one line of JSON for each command that reached the guard. docs/run.md lists the fields.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// Later releases may add fields without changing it.
pub const SCHEMA: u32 = 1;
/// Far more than the paths of any command's outputs take.
const MAX_LINE: u64 = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub schema: u32,
    pub kind: Kind,
    pub outcome: Outcome,
    /// Why the command was passed on or refused, or why its GPU code is not compressed.
    #[serde(default)]
    pub reason: Option<String>,
    #[serde(default)]
    pub compiler: String,
    /// The guard's working directory.
    #[serde(default)]
    pub folder: String,
    #[serde(default)]
    pub outputs: Vec<String>,
    /// `None` if no cache is known to be at work.
    #[serde(default)]
    pub cache: Option<Cache>,
    /// The jobs that the compile was split into; zero if it was not split.
    #[serde(default)]
    pub parts: u64,
    #[serde(default)]
    pub cached_parts: u64,
    /// How many of the parts a Remote Execution server has made.
    #[serde(default)]
    pub remote_parts: u64,
    /// Why the compile, or a part of it, ran on this machine in spite of a launcher for others.
    #[serde(default)]
    pub not_remote: Option<String>,
    /// Why the compile was not split, if it was to be.
    #[serde(default)]
    pub not_split: Option<String>,
    /// The size of the bundles that the command wrote, unpacked.
    #[serde(default)]
    pub code_before: u64,
    /// Their size as stored.
    #[serde(default)]
    pub code_after: u64,
    /// How many files its depfile lists that clang's own would lack. `None` if the guard wrote no depfile.
    #[serde(default)]
    pub headers_gained: Option<u64>,
    #[serde(flatten)]
    pub cost: Cost,
    #[serde(flatten)]
    pub twins: TwinsNote,
}

/// What a command has taken. A figure is `None` if it is not known, as for a command that is passed on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cost {
    pub wall_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    /// The bytes of its largest process.
    pub peak_memory: Option<u64>,
    /// The CPU time of each GPU that had a part of its own, and was compiled.
    pub gpu_seconds: BTreeMap<String, f64>,
    /// The CPU time that it took to make what ccache has served.
    pub cache_saved_seconds: Option<f64>,
    /// The CPU time that the twins would have taken, going by the GPUs that they were made from.
    pub twins_saved_seconds: Option<f64>,
}

/// What has become of the GPUs that may get the same code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TwinsNote {
    /// How many GPUs the command names.
    pub gpus: u64,
    /// How many were not compiled.
    pub twins: u64,
    /// How many were compiled, and found to be what would have been written.
    pub twins_checked: u64,
    /// Those GPUs, each set after the one that it was made from.
    pub twin_sets: Vec<Vec<String>>,
    /// Why GPUs that might have been twins were not.
    pub not_twins: Vec<String>,
    /// With twins off: the sets that might have been twins.
    pub possible_twins: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    HipCompile,
    /// A link that packs GPU code, as under `-fgpu-rdc`.
    DeviceLink,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The guard saw to its compression, its depfile or both.
    Guarded,
    /// The guard had nothing to do for it.
    PassedOn,
    Refused,
    /// The compiler or the guard failed.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cache {
    Hit,
    Miss,
    /// The cache does not tell the guard, as sccache does not.
    #[serde(other)]
    Unknown,
}

impl Line {
    pub fn to_bytes(&self) -> Vec<u8> {
        // Only a map with keys that are no strings could fail.
        let mut bytes = serde_json::to_vec(self).unwrap_or_default();
        bytes.push(b'\n');
        bytes
    }
}

/// Adds whole lines to a file that is open for appending, and that other guards write to as well.
pub fn append(mut file: File, lines: &[u8]) -> io::Result<()> {
    // One write is enough on a local disk. The lock is for network file systems, some of which have none.
    let _ = file.lock();
    file.write_all(lines)
}

/// Hands each line to `visit`, and says which could not be read.
pub fn read(mut input: impl BufRead, visit: &mut dyn FnMut(Line)) -> Result<Damaged> {
    let mut damaged = Damaged::default();
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        if input.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        ensure!(
            (bytes.len() as u64) < MAX_LINE,
            "line {number} is over {} MiB long, so this is no record",
            MAX_LINE >> 20
        );
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).trim_ascii();
        match serde_json::from_slice::<Line>(text) {
            Ok(line) if line.schema == SCHEMA => visit(line),
            Ok(line) => bail!("line {number} has schema {}; update hipcc-guard to read it", line.schema),
            Err(_) if text.is_empty() => {}
            Err(_) => {
                damaged.count += 1;
                damaged.first.get_or_insert(number);
            }
        }
    }
    Ok(damaged)
}

/// The lines that could not be read.
#[derive(Debug, Default, PartialEq)]
pub struct Damaged {
    pub count: u64,
    /// The number of the first, from 1.
    pub first: Option<u64>,
}
